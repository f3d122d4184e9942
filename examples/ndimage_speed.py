"""Time each function of the drop-in for scipy.ndimage beside SciPy's, check its result, and print a table."""

import timeit
from functools import partial

import numpy as np
import scipy.ndimage

from adjoint_kernels.dropin import ndimage

random = np.random.default_rng(0)


def arguments(name: str, rank: int) -> tuple[object, ...]:
    """Windows are 5 wide, or 3 for ranks and for weights in several axes. A Gaussian has a sigma of 2.

    The binary and the edge filters keep their defaults.
    """
    if name.startswith("co"):
        return (random.random(5) / 5 if name.endswith("1d") else random.random((3,) * rank) / 3**rank,)
    if name.startswith(("binary", "sobel", "prewitt", "laplace")):
        return ()
    return {"gaussian": (2,), "rank": (2, 3), "percentile": (25, 3), "median": (3,)}.get(name.split("_")[0], (5,))


def speed_up(name: str, image: np.ndarray) -> float:
    given = arguments(name, image.ndim)
    ours, theirs = (partial(getattr(module, name), image, *given) for module in (ndimage, scipy.ndimage))
    found = []
    seconds = min(timeit.repeat(lambda: found.append(theirs()), number=1, repeat=2))
    np.testing.assert_allclose(ours(), found[0], atol=1e-3)
    return seconds / min(timeit.repeat(ours, number=1, repeat=5))


def main() -> None:
    values = [random.random(shape) * 255 * (random.random(shape) > 0.05) for shape in ((2048, 2048), (128,) * 3)]
    images = [each.astype(dtype) for each in values for dtype in ("uint8", "float32")]
    print("| Function | 2048² uint8 | 2048² float32 | 128³ uint8 | 128³ float32 |\n|---|--:|--:|--:|--:|")
    for name in sorted(set(ndimage.RUNS_HERE) - {"generate_binary_structure"}):
        print(f"| `{name}` |", *(f"{speed_up(name, image):.0f}x |" for image in images), flush=True)


if __name__ == "__main__":
    main()
