"""Times BigGAN-PyTorch's own training function. Runs in an environment that has torch.

peer_step.py CHECKOUT RESOLUTION CH BATCH ATTENTION PRECISION STEPS -> seconds a step
"""

import importlib
import os
import statistics
import sys
import time
from unittest import mock


def main(checkout: str, *numbers: str) -> None:
    torch = importlib.import_module("torch")
    resolution, ch, batch, attention = map(int, numbers[:4])
    precision, steps = numbers[4], int(numbers[5])
    sys.path[0] = os.path.abspath(checkout)
    # Imported by its data loading, which is not timed.
    for unused in ("torchvision", "torchvision.transforms", "datasets"):
        sys.modules[unused] = mock.MagicMock()
    networks, functions, utils = map(importlib.import_module, ("BigGAN", "train_fns", "utils"))

    config = vars(utils.prepare_parser().parse_args([]))
    config.update(resolution=resolution, n_classes=10, batch_size=batch, num_D_steps=1, ema=True)
    config.update(G_activation=torch.nn.ReLU(), D_activation=torch.nn.ReLU())
    for name in "GD":
        config.update({f"{name}_ch": ch, f"{name}_attn": str(attention), f"{name}_init": "N02"})
    g, d = networks.Generator(**config), networks.Discriminator(**config)
    average = utils.ema(g, networks.Generator(**{**config, "skip_init": True, "no_optim": True}))
    z, y = utils.prepare_z_y(batch, g.dim_z, 10, device="cpu")
    state = {"itr": 0}
    step = functions.GAN_training_function(g, d, networks.G_D(g, d), z, y, average, state, config)

    images = torch.rand(batch, 3, resolution, resolution) * 2 - 1
    labels, seconds = torch.arange(batch) % 10, []
    for _ in range(steps + 1):
        began = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            step(images, labels)
        seconds.append(time.perf_counter() - began)
    print(statistics.median(seconds[1:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
