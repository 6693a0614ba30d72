"""SWD and MS-SSIM as their definitions read, in plain NumPy and SciPy.

The benchmark's baseline, and the tests' reference at sizes that have no golden values.
"""

import numpy as np
import scipy.ndimage
import scipy.signal


def pyramid(images: np.ndarray) -> list[np.ndarray]:
    def blur(x: np.ndarray) -> np.ndarray:
        kernel = np.array([1, 4, 6, 4, 1]) / 16
        x = scipy.ndimage.convolve1d(x, kernel, axis=1, mode="mirror")
        return scipy.ndimage.convolve1d(x, kernel, axis=2, mode="mirror")

    fine, levels = images.astype(np.float32), []
    while min(fine.shape[1:3]) >= 32:
        coarse = blur(fine)[:, ::2, ::2]
        spread = np.zeros_like(fine)
        spread[:, ::2, ::2] = coarse
        levels.append(fine - 4 * blur(spread))
        fine = coarse
    return [*levels, fine]


def swd(reals: np.ndarray, fakes: np.ndarray, seed: int = 0) -> list[float]:
    """Two uint8 [N, H, W, 3] -> the distance x 1000 at each level."""
    rng = np.random.default_rng(seed)

    def descriptors(level: np.ndarray) -> np.ndarray:
        count, height, width, _ = level.shape
        image = np.repeat(np.arange(count), 128)[:, None, None]
        y = rng.integers(height - 6, size=image.shape) + np.arange(7)[:, None]
        x = rng.integers(width - 6, size=image.shape) + np.arange(7)
        patches = level[image, y, x]
        patches -= patches.mean(axis=(0, 1, 2), dtype=np.float64)
        patches /= patches.std(axis=(0, 1, 2), dtype=np.float64)
        return patches.reshape(len(patches), -1)

    distances = []
    for real_level, fake_level in zip(pyramid(reals), pyramid(fakes), strict=True):
        a, b = descriptors(real_level), descriptors(fake_level)
        repeats = []
        for _ in range(4):
            directions = rng.standard_normal([128, a.shape[1]], np.float32)
            directions /= np.linalg.norm(directions, axis=1, keepdims=True)
            repeats.append(np.abs(np.sort(directions @ a.T) - np.sort(directions @ b.T)).mean())
        distances.append(1000 * float(np.mean(repeats)))
    return distances


def msssim(images: np.ndarray) -> np.ndarray:
    """uint8 [2P, H, W, C] -> [P]."""
    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    x, y = images[0::2].astype(np.float64), images[1::2].astype(np.float64)
    product = np.ones(len(x))
    for scale, exponent in enumerate([0.0448, 0.2856, 0.3001, 0.2363, 0.1333]):
        side = min(11, *x.shape[1:3])
        line = scipy.signal.windows.gaussian(side, 1.5 * side / 11)
        window = (np.outer(line, line) / line.sum() ** 2)[None, :, :, None]
        mx, my, xx, yy, xy = (
            scipy.signal.fftconvolve(z, window, "valid", axes=(1, 2))
            for z in (x, y, x * x, y * y, x * y)
        )
        score = (2 * (xy - mx * my) + c2) / (xx - mx**2 + yy - my**2 + c2)
        if scale == 4:
            score *= (2 * mx * my + c1) / (mx**2 + my**2 + c1)
        product *= score.mean(axis=(1, 2, 3)).clip(min=0) ** exponent
        x, y = _halve(x), _halve(y)
    return product


def _halve(x: np.ndarray) -> np.ndarray:
    x = np.pad(x, [(0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)], mode="edge")
    return (x[:, ::2, ::2] + x[:, 1::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, 1::2]) / 4


def textures(count: int, height: int, width: int, channels: int = 3, seed: int = 0) -> np.ndarray:
    """uint8 [N, H, W, C], with structure at every scale."""
    rng = np.random.default_rng(seed)
    steps = rng.standard_normal([count, height, width, channels], np.float32)
    waves = np.sin(0.1 * steps.cumsum(axis=1).cumsum(axis=2))
    return (127.5 + 90 * waves + 8 * steps).clip(0, 255).astype(np.uint8)
