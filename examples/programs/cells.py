"""Measures the bright cells in noisy frames from a microscope, with SciPy and scikit-image."""

import time

import numpy as np
from scipy import ndimage
from skimage import filters, morphology

SIDE, SPACING = 1536, 48


def make_frame(seed: int) -> np.ndarray:
    """Round cells of many sizes, under a lamp that is brighter on the right."""
    rng = np.random.default_rng(seed)
    y, x = np.ogrid[:SIDE, :SIDE]
    radii = np.kron(rng.uniform(5, 16, (SIDE // SPACING,) * 2), np.ones((SPACING, SPACING)))
    cells = np.hypot(y % SPACING - SPACING / 2, x % SPACING - SPACING / 2) < radii
    return rng.poisson(100 + x / 20 + 80 * cells).astype(np.uint16)


def measure(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's radius, and its mean brightness."""
    flat = ndimage.white_tophat(filters.median(frame, morphology.disk(2)), 51)
    smooth = ndimage.gaussian_filter(flat, 2)
    mask = ndimage.binary_opening(smooth > filters.threshold_otsu(smooth), iterations=2)
    labels, count = ndimage.label(mask)
    cells = np.arange(1, count + 1)
    return ndimage.maximum(ndimage.distance_transform_edt(mask), labels, cells), ndimage.mean(flat, labels, cells)


frames = [make_frame(seed) for seed in range(4)]
start = time.perf_counter()
radii, brightness = np.concatenate([measure(frame) for frame in frames], axis=1)
print(f"{len(radii)} cells, of mean radius {radii.mean():.4f} and brightness {brightness.mean():.4f}")
print(f"{time.perf_counter() - start:.3f} s")
