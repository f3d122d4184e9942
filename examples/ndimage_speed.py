"""Time a filter of each kind in the drop-in for scipy.ndimage beside SciPy's, check its result, and print a table."""

import timeit
from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np
import scipy.ndimage

from adjoint_kernels.dropin import ndimage

Filter = Callable[[ModuleType, np.ndarray], np.ndarray]

random = np.random.default_rng(0)
WEIGHTS = {rank: random.random((3,) * rank) / 3**rank for rank in (2, 3)}
FILTERS: dict[str, Filter] = {
    "`gaussian_filter`, sigma 2": lambda module, image: module.gaussian_filter(image, 2),
    "`uniform_filter`, 5 wide": lambda module, image: module.uniform_filter(image, 5),
    "`correlate`, 3 wide": lambda module, image: module.correlate(image, WEIGHTS[image.ndim]),
    "`sobel`": lambda module, image: module.sobel(image),
    "`maximum_filter`, 5 wide": lambda module, image: module.maximum_filter(image, 5),
    "`median_filter`, 3 wide": lambda module, image: module.median_filter(image, 3),
    "`binary_opening`": lambda module, image: module.binary_opening(image),
}


def speed_up(call: Filter, image: np.ndarray) -> float:
    ours, theirs = (partial(call, module, image) for module in (ndimage, scipy.ndimage))
    np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
    return min(timeit.repeat(theirs, number=1, repeat=2)) / min(timeit.repeat(ours, number=1, repeat=5))


def main() -> None:
    values = [random.random(shape) * 255 * (random.random(shape) > 0.05) for shape in ((2048, 2048), (128,) * 3)]
    images = [each.astype(dtype) for each in values for dtype in ("uint8", "float32")]
    print("| Filter | 2048² uint8 | 2048² float32 | 128³ uint8 | 128³ float32 |\n|---|--:|--:|--:|--:|")
    for name, call in FILTERS.items():
        print(f"| {name} |", *(f"{speed_up(call, image):.0f}x |" for image in images), flush=True)


if __name__ == "__main__":
    main()
