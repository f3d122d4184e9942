"""Pool a photograph, unpool it, and save a picture of the stages.

The photograph is scikit-image's cat, by Stefan van der Walt (CC0).
"""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

import kernels

WINDOW, SLIDING_WINDOW = 2, 5
DETAIL = 52, 86, 84, 118  # left, top, right and bottom of the glint in an eye
PANEL, MARGIN, HEADING = 288, 12, 48  # in pixels
PICTURE = Path(__file__).resolve().parents[1] / "build" / "demo" / "pooling.png"


def stages(photograph: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
    """The images, by title and caption."""
    x = photograph[None]  # a batch of one, still in uint8
    pooled, indices = kernels.max_pool_with_indices(x, WINDOW, channels_last=True)
    unpooled = kernels.max_unpool(pooled, indices, x.shape, channels_last=True)

    # Each window passes its gradient to its maximum, so a pixel's gradient is the number of windows that it won.
    grey = kernels.mean(photograph, axis=-1)
    peaks, pullback = kernels.vjp(kernels.reduce_window, grey, "max", SLIDING_WINDOW, padding="same", axis=(0, 1))
    (wins,) = pullback(np.ones_like(peaks))
    shaded = (255 * np.sqrt(wins / wins.max())).astype(np.uint8)

    return {
        ("The photograph", "with the square enlarged below"): photograph,
        ("max_pool_with_indices", f"each colour's maximum over {WINDOW} x {WINDOW} pixels"): pooled[0],
        ("max_unpool", "each maximum back where it was found"): unpooled[0],
        ("A sliding maximum's gradient", "brighter where a pixel wins more windows"): shaded,
    }


def draw(images: dict[tuple[str, str], np.ndarray]) -> Image.Image:
    """A column for each stage: the whole image, and under it the detail."""
    step = PANEL + MARGIN
    sheet = Image.new("RGB", (MARGIN + len(images) * step, MARGIN + HEADING + 2 * step), "white")
    pen = ImageDraw.Draw(sheet)
    for column, ((title, caption), pixels) in enumerate(images.items()):
        left = MARGIN + column * step
        whole = Image.fromarray(pixels).resize((PANEL, PANEL), Image.Resampling.NEAREST)
        detail = whole.crop(DETAIL).resize((PANEL, PANEL), Image.Resampling.NEAREST)
        ImageDraw.Draw(whole).rectangle(DETAIL, outline="white")
        pen.text((left, MARGIN), title, "black", ImageFont.load_default(18))
        pen.text((left, MARGIN + 24), caption, "dimgray", ImageFont.load_default(14))
        sheet.paste(whole, (left, MARGIN + HEADING))
        sheet.paste(detail, (left, MARGIN + HEADING + step))
    return sheet


def main(picture: Path = PICTURE) -> None:
    photograph = skimage.data.chelsea()[6 : 6 + PANEL, 100 : 100 + PANEL]
    picture.parent.mkdir(parents=True, exist_ok=True)
    draw(stages(photograph)).save(picture)
    print(f"Pooled and unpooled a photograph. The stages are in {picture}")


if __name__ == "__main__":
    main()
