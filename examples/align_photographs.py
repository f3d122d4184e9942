"""Align two photographs by gradient descent on the matrix of a warp, and save a picture of them.

The first is scikit-image's coffee cup, by Rachel Michetti (CC0). The second stands for another shot of the same scene:
it is turned, nearer, off centre and noisy.
"""

from pathlib import Path

import numpy as np
import skimage.data
import skimage.transform
from matplotlib.figure import Figure

import kernels

PICTURE = Path(__file__).resolve().parents[1] / "build" / "demo" / "alignment.jpg"
EACH_COLOUR = {"axis": (0, 1), "pad_mode": "edge"}
SIDE = 256


def two_shots() -> tuple[np.ndarray, np.ndarray]:
    """The second shows more of the scene, so that the first can be found within it."""
    scene = skimage.data.coffee() / np.float32(255)
    turned = skimage.transform.rotate(scene, 14, mode="edge")[20:380, 130:490]
    noise = np.random.default_rng(0).normal(0, 0.03, (SIDE, SIDE, 3))
    moving = (skimage.transform.resize(turned, (SIDE, SIDE)) + noise).clip(0, 1)
    return skimage.transform.resize(scene[50:330, 150:430], (SIDE, SIDE)), moving.astype("float32")


def align(fixed: np.ndarray, moving: np.ndarray, steps: int = 100) -> np.ndarray:
    """The matrix that warps `moving` onto `fixed`. Blurred copies come first, since their slopes reach further."""
    # A step is taken as if the index ran from -1 to 1, where all six entries move the image about as much.
    half = SIDE / 2
    centred = np.array([[1 / half, 0, -1], [0, 1 / half, -1], [0, 0, 1]])
    matrix = np.eye(2, 3, dtype="float32")
    for blur in (31, 11, 3):
        target, source = (
            kernels.reduce_window(x, "mean", blur, padding="same", **EACH_COLOUR) for x in (fixed, moving)
        )
        velocity = np.zeros((2, 3))
        for _ in range(steps):
            warped, pullback = kernels.vjp(kernels.warp, source, matrix, wrt=1, **EACH_COLOUR)
            _, gradient = pullback((warped - target) / target.size)  # of half the mean squared difference
            velocity = 0.9 * velocity - 200 * blur * gradient @ centred.T @ centred
            matrix += velocity
    return matrix


def main(picture: Path = PICTURE) -> None:
    fixed, moving = two_shots()
    aligned = kernels.warp(moving, align(fixed, moving), **EACH_COLOUR)
    images = {
        "First": fixed,
        "Second": moving,
        "Their difference": abs(moving - fixed),
        "Second, aligned": aligned,
        "Difference after": abs(aligned - fixed),
    }
    figure = Figure((12.5, 2.8), layout="constrained")
    for panel, (title, pixels) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        panel.imshow(pixels.clip(0, 1))
        panel.set_title(title)
        panel.set_axis_off()
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=80)
    before, after = (abs(image - fixed).mean() for image in (moving, aligned))
    print(f"The mean difference of two photographs fell from {before:.3f} to {after:.3f}. They are in {picture}")


if __name__ == "__main__":
    main()
