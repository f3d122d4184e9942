"""The borders and footprints that the tests of filters share."""

import numpy as np

from adjoint_kernels.dropin import ndimage

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
SCIPY_MODES = dict(zip(MODES, ("constant", "nearest", "mirror", "reflect", "wrap"), strict=True))


def disk(radius, rank=2):
    return (np.mgrid[(slice(-radius, radius + 1),) * rank] ** 2).sum(0) <= radius**2


# The filters and the morphology among the drop-in's functions.
NDIMAGE_FILTERS = [
    name
    for name in ndimage.RUNS_HERE
    if getattr(ndimage, name).__module__.endswith(("binary", "gaussian", "grey", "linear", "ranks"))
    and name != "generate_binary_structure"
]
