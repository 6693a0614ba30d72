import numpy as np

from input import read_spread
from tests.support import run_main
from training.run import open_run


def test_a_tiny_model_learns_the_drawn_shapes(tmp_path):
    """Samples must lie nearest to a real image of the class asked for, and must vary."""
    run_main(
        f"--model_dir={tmp_path / 'run'}", "--config=demo", "--resolution=16", "--batch_size=16",
        "--train_steps=400", "--mode=train", "--precision=float32", "--on_collapse=stop",
        "--save_checkpoints_steps=100", "--standing_passes=4",
    )  # fmt: skip
    output = tmp_path / "samples.npz"
    run_main(
        f"--model_dir={tmp_path / 'run'}",
        "--mode=sample",
        "--num_samples=200",
        f"--output={output}",
    )
    run = open_run(str(tmp_path / "run"))
    reals, classes = read_spread(run.open_dataset(), run.input_options, 400)
    with np.load(output) as samples:
        fakes, asked = samples["images"].astype(np.float32), samples["labels"]

    distances = np.array([np.abs(reals - fake).mean((1, 2, 3)) for fake in fakes])
    # Chance is 0.25, and a grey image lies 80 from the reals.
    assert (classes.argmax(1)[distances.argmin(1)] == asked).mean() > 0.6
    assert distances.min(1).mean() < 35
    for label in range(4):
        assert (
            fakes[asked == label].std(0).mean() > 0.25 * reals[classes[:, label] > 0].std(0).mean()
        )
