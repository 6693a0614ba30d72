import json
import resource
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import biggan_tpu
from plumbing import storage
from plumbing.errors import Interrupted, UserError
from tests.cloud.fixtures import bucket, gcs, storage_server  # noqa: F401
from tests.evaluation.sampling_support import (
    assert_same_images,
    contents,
    documented_latents,
    made_run,
)
from tests.support import run_main, tiny_run
from training import checkpoints

SERVE = """
import numpy as np, tensorflow as tf
model = tf.saved_model.load("model")
serve, given, made = model.signatures["serving_default"], np.load("inputs.npz"), {}
for size in 1, 3, 70:
    parts = [
        serve(**{name: tf.constant(given[name][at : at + size]) for name in ("z", "labels")})
        for at in range(0, 70, size)
    ]
    made[str(size)] = np.concatenate([part["images"] for part in parts])
np.savez("served.npz", called=model(given["z"], given["labels"])["images"], **made)
"""


def sampled(run_dir, output, *flags):
    run_main("--mode=sample", f"--model_dir={run_dir}", f"--output={output}", *flags)
    return np.load(output)


@pytest.mark.portable
def test_a_fresh_process_with_only_tensorflow_makes_the_sampled_images(tmp_path):
    run = tiny_run(tmp_path)
    run_main("--mode=export", f"--model_dir={run}", f"--output={tmp_path}/model", "--checkpoint=2")
    samples = sampled(run, tmp_path / "x.npz", "--num_samples=70", "--checkpoint=2")
    about = json.loads((tmp_path / "model/generator.json").read_text())
    labels = np.eye(about["label_size"], dtype=np.float32)[samples["labels"]]
    np.savez(tmp_path / "inputs.npz", z=documented_latents(70, about["z_size"]), labels=labels)
    subprocess.run([sys.executable, "-I", "-c", SERVE], check=True, cwd=tmp_path)
    served = np.load(tmp_path / "served.npz")
    assert about["step"] == 2 and len(served) == 4
    for images in served.values():
        assert images.dtype == np.uint8
        assert_same_images(images, samples["images"])


def test_a_truncated_export_of_a_deep_grey_wide_attribute_run_with_attention(tmp_path):
    settings = {"architecture": "biggan_deep", "ch": 4, "attention_resolution": 8}
    run = made_run(tmp_path / "run [1]", "attributes", (16, 32), 1, **settings)
    run_main("--mode=export", f"--model_dir={run.path}", "--truncation=0.5")
    samples = sampled(run.path, tmp_path / "x.npz", "--num_samples=5", "--truncation=0.5")
    model = tf.saved_model.load(str((tmp_path / "run [1]/export").rename(tmp_path / "model")))
    serve = model.signatures["serving_default"]
    assert serve.structured_outputs["images"].shape.as_list() == [None, 16, 32, 1]
    images = serve(z=documented_latents(5, 128), labels=samples["labels"])["images"]
    assert_same_images(images.numpy(), samples["images"])


def test_an_export_replaces_only_what_an_export_wrote(tmp_path, bucket):  # noqa: F811
    run = tiny_run(tmp_path)
    flags, before = ("--mode=export", f"--model_dir={run}"), contents(run)
    with pytest.raises(UserError, match="is a run folder"):
        run_main(*flags, f"--output={run}", "--overwrite")
    storage.write_bytes(f"{bucket}/model/variables/variables.data-00001-of-00002", b"old")
    storage.write_bytes(f"{bucket}/model/assets/logo.png", b"mine")
    with pytest.raises(UserError, match="--overwrite"):
        run_main(*flags, f"--output={bucket}/model")
    run_main(*flags, f"--output={bucket}/model", "--overwrite")
    names = [entry.name for entry in storage.list_dir(f"{bucket}/model/variables")]
    assert names == ["variables.data-00000-of-00001", "variables.index"]
    assert storage.read_bytes(f"{bucket}/model/assets/logo.png") == b"mine"
    assert storage.exists(f"{bucket}/model/saved_model.pb") and contents(run) == before


def test_a_full_disk_is_explained_and_the_default_export_opens(tmp_path):
    generator = biggan_tpu.load(tiny_run(tmp_path, version=2))
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(Interrupted, match="no room"):
            generator.export(tmp_path / "generator")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before
    again = biggan_tpu.load(generator.export(tmp_path / "generator"))
    np.testing.assert_array_equal(again.sample(30).images, generator.sample(30).images)


IN_OTHER_RUNTIMES = """
import sys
import numpy as np, onnxruntime
from ai_edge_litert.interpreter import Interpreter
given, made = np.load("inputs.npz"), {}
session = onnxruntime.InferenceSession("x.onnx")
lite = Interpreter("models/generator.tflite").get_signature_runner()
for size in 1, 5:
    inputs = {name: given[name][:size] for name in ("z", "labels")}
    [made[f"onnx {size}"]] = session.run(["images"], inputs)
    made[f"tflite {size}"] = lite(**inputs)["images"]
assert "tensorflow" not in sys.modules
np.savez("served.npz", **made)
"""


@pytest.mark.portable
@pytest.mark.parametrize(
    ("architecture", "labels", "shape", "truncation"),
    [
        ("biggan", "classes", ((16, 16), 3), 0),
        ("biggan_deep", "attributes", ((16, 32), 1), 0.5),
        ("pyramid", "classes", ((16, 16), 4), 0),
    ],
)
def test_onnx_and_tflite_make_the_sampled_images_in_their_own_runtimes(
    tmp_path, architecture, labels, shape, truncation
):
    settings = {"architecture": architecture, "ch": 4, "attention_resolution": 8}
    if architecture == "pyramid":
        settings |= {"attention_resolution": 0, "traits": 4, "enlargement": "sharp", "shapes_ch": 4}
    run = made_run(tmp_path / "run", labels, *shape, **settings)
    arrays, random = checkpoints.load(run.path, 1), np.random.RandomState(0)
    for name, value in arrays.items():
        if name.endswith("/ema") and not value.any():  # Zeros would hide attention, and more.
            arrays[name] = random.uniform(-0.2, 0.2, value.shape).astype(np.float32)
    arrays["generator/attention/gamma/ema"] = np.float32([2])
    checkpoints.save(run.path, 2, arrays)
    generator = biggan_tpu.load(run.path)
    generator.export(tmp_path / "x.onnx", truncation=truncation)
    generator.export(tmp_path / "models", export_format="tflite", truncation=truncation)
    samples = generator.sample(5, truncation=truncation)
    about = json.loads((tmp_path / "x.onnx.json").read_text())
    vectors = np.eye(4, dtype="f4")[samples.labels] if labels == "classes" else samples.labels
    np.savez(tmp_path / "inputs.npz", z=documented_latents(5, about["z_size"]), labels=vectors)
    subprocess.run([sys.executable, "-I", "-c", IN_OTHER_RUNTIMES], check=True, cwd=tmp_path)
    served = np.load(tmp_path / "served.npz")
    assert len(served) == 4
    for images in served.values():
        assert images.dtype == np.uint8
        assert_same_images(images, samples.images[: len(images)])


def test_a_file_is_not_replaced_unasked_and_a_missing_extra_is_named(tmp_path, monkeypatch):
    flags = "--mode=export", f"--model_dir={tiny_run(tmp_path)}"
    (tmp_path / "x.tflite.json").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="--overwrite"):
        run_main(*flags, f"--output={tmp_path}/x.tflite")
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(UserError, match="pip install tf2onnx"):
        run_main(*flags, "--export_format=onnx")
    assert contents(tmp_path) == before
