"""Cases for `Matmul`."""

import itertools
import math
from collections.abc import Iterator

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import FLOAT32, FLOAT64, DType
from adjoint_kernels.primitives import PANEL, Matmul
from adjoint_kernels.primitives.geometry import Shape
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.cases.draw import FLOATS, HALVES, Draw

_CLAMPS = (*[(-math.inf, math.inf)] * 3, (0.0, math.inf), (-math.inf, 0.5), (-1.0, 2.0))

# Rows, k and n: the edges, then each side of the usual tile sizes.
_PRODUCTS: list[tuple[Shape, int, int]] = [
    *(((), 1, 1), ((), 0, 3), ((4,), 0, 18), ((), 130, 35), ((1,), 67, 70), ((3,), 257, 5), ((2, 3), 16, 16)),
    *(((13,), 33, 49), ((31,), 9, 97), ((70,), 20, 1), ((50,), 1, 33), ((77,), 3, 2)),
]
_LARGE_PRODUCTS: list[tuple[Shape, int, int]] = [((100,), 300, 150), ((2,), 20_000, 3), ((1,), 400, 330)]


def _product(
    draw: Draw, sizes: tuple[Shape, int, int], sources: tuple[DType, DType], packed: bool, *words: str
) -> Case:
    (rows, k, n), biased = sizes, draw.coin()
    dtype = dtypes.promote(*sources, *([draw.one(FLOATS)] if biased and draw.between(0, 5) == 0 else []))
    k_slice = max(k // draw.one((1, 1, 2, 7)), 1)
    product = Matmul(rows, k, n, sources, dtype, k_slice, biased, draw.one(_CLAMPS), packed)
    flavour = draw.one(("plain", "plain", "plain", "nan"))
    operands = [draw.values(spec, "plain" if place else flavour) for place, spec in enumerate(product.operands)]
    if packed and n % PANEL:
        operands[1][-1, :, n % PANEL :] = 0
    layout = "contiguous" if "large" in words or draw.coin() else None
    return draw.case(product, operands, flavour, *words, "k-slices" if k_slice < k else "", layout=layout)


def products(draw: Draw) -> Iterator[Case]:
    for sizes in (*_PRODUCTS, ((20,), 1100, 40)):  # which CPUs have an instruction for
        yield _product(draw, sizes, (HALVES[-1], HALVES[-1]), draw.coin())
    for packed in (False, True):
        for x, weights, _ in itertools.product(FLOATS, FLOATS, range(2)):
            sizes = draw.shape(draw.between(0, 2)), draw.between(1, 80), draw.between(1, 50)
            yield _product(draw, sizes, (x, weights), packed)
        for sizes, dtype in itertools.product(_PRODUCTS, (FLOAT32, FLOAT32, FLOAT64)):
            yield _product(draw, sizes, (dtype, dtype), packed)
        for sizes in _LARGE_PRODUCTS:
            yield _product(draw, sizes, (FLOAT32, FLOAT32), packed, "large")
