"""Filter a noisy photograph in four ways, and save a picture of them.

The photograph is scikit-image's coffee cup, by Rachel Michetti (CC0).
"""

from pathlib import Path

import numpy as np
import skimage.data
from matplotlib.figure import Figure

import kernels

PICTURE = Path(__file__).resolve().parents[1] / "build" / "demo" / "filters.jpg"
EACH_COLOUR = {"padding": "same", "axis": (0, 1), "pad_mode": "reflect"}


def filtered(noisy: np.ndarray) -> dict[str, np.ndarray]:
    """The images, by title. All stay in uint8."""
    clean = kernels.reduce_window(noisy, "median", 5, dtype="uint8", **EACH_COLOUR)

    bell = np.exp(-(np.linspace(-3, 3, 25) ** 2) / 2)
    blurred = kernels.correlate(clean, (bell / bell.sum(),) * 2, dtype="uint8", **EACH_COLOUR)

    slope, smooth = [-1.0, 0.0, 1.0], [0.5, 1.0, 0.5]
    down, across = (kernels.correlate(clean, pair, **EACH_COLOUR) for pair in ((slope, smooth), (smooth, slope)))
    edges = np.hypot(down, across).clip(0, 255).astype(np.uint8)

    disk = kernels.Footprint(np.hypot(*np.mgrid[-7:8, -7:8]) <= 7)
    dilated = kernels.reduce_window(clean, "max", disk, **EACH_COLOUR)
    return {
        "Noisy": noisy,
        "5 x 5 median": clean,
        "Gaussian blur": blurred,
        "Edges": edges,
        "Maximum over a disk": dilated,
    }


def main(picture: Path = PICTURE) -> None:
    photograph, random = skimage.data.coffee()[10:370, 120:480], np.random.default_rng(0)
    specks = random.integers(256, size=photograph.shape, dtype=np.uint8)
    images = filtered(np.where(random.random((*photograph.shape[:2], 1)) < 0.15, specks, photograph))

    figure = Figure((12.5, 2.8), layout="constrained")
    for panel, (title, pixels) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        panel.imshow(pixels)
        panel.set_title(title)
        panel.set_axis_off()
    picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(picture, dpi=100)
    print(f"Filtered a photograph. The results are in {picture}")


if __name__ == "__main__":
    main()
