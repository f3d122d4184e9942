"""The borders and footprints that the tests of filters share."""

import numpy as np

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
SCIPY_MODES = dict(zip(MODES, ("constant", "nearest", "mirror", "reflect", "wrap"), strict=True))


def disk(radius, rank=2):
    return (np.mgrid[(slice(-radius, radius + 1),) * rank] ** 2).sum(0) <= radius**2
