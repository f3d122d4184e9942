"""Plans the maximum or minimum over a footprint with heights."""

import math
from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import REDUCER_MEMBERS, Target, ceil_div
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles, dims_of
from adjoint_kernels.plugin import Array, Layout, Plan, WindowReduce, dtypes

EXACT_IN_FLOAT32 = 2**23  # a whole height up to this, added to a term of 16 bits
BLOCK_VECTORS = 4  # of outputs, which the kernel takes at once
WINNER_CYCLES = 4  # for each tap, if positions are kept


class Relief(NamedTuple):
    """The struct of pyx/window/tiled/kernels.hpp."""

    reducer: int
    taps: list[int]
    heights: bytes
    init: bytes
    is_unsigned: bool
    has_values: bool
    has_positions: bool


def _working(window: WindowReduce, heights: Array) -> dtypes.DType:
    """float32 has the most lanes, and is exact for the usual images of integers."""
    is_small = (
        not dtypes.is_float(window.source) and window.source.itemsize < dtypes.FLOAT32.itemsize and window.init is None
    )
    if is_small and heights.dtype.kind in "iu" and max(-int(heights.min()), int(heights.max())) <= EXACT_IN_FLOAT32:
        return dtypes.FLOAT32
    return heights.dtype  # type: ignore[no-any-return]


def plan(window: WindowReduce, source: Layout, result: Layout, target: Target) -> Plan:
    assert window.heights
    heights, has_positions = window.heights.values, window.returns != "values"
    working = _working(window, heights)
    dims = dims_of(window.axes, source, result, window.indexed if has_positions else ())
    tiles = Tiles(dims, dtypes.INT64 if working == dtypes.UINT64 else working, target)
    row, block = tiles.row_dim, BLOCK_VECTORS * tiles.lanes
    block_cycles = BLOCK_VECTORS * len(heights) * (WINNER_CYCLES if has_positions else 1)

    def cycles() -> float:
        blocks = math.prod(tiles.tile[:row]) * ceil_div(math.prod(tiles.tile[row:]), block)
        return 2 * tiles.loading() + blocks * block_cycles

    tiles.cut(target.machine.tile_bytes, cycles)
    tiling = tiles.tiling(window.border, window.source, window.dtype)
    # Ties go to the first tap in row-major order, which need not be the order of the dims.
    places = Layout.dense(window.operands[0]._replace(shape=window.mask.shape)).strides
    numbers = tiles.sums_by_tap(
        lambda d: np.arange(tiles.dims[d].axis.window) * places[tiles.dims[d].place], window.mask
    )
    relief = Relief(
        reducer=REDUCER_MEMBERS[window.reducer],
        taps=tiles.taps(window.mask)[np.argsort(numbers)].tolist(),
        heights=heights.astype(working).tobytes(),
        init=b"" if window.init is None else np.array(window.init, working).tobytes(),
        is_unsigned=working == dtypes.UINT64,
        has_values=window.returns != "positions",
        has_positions=has_positions,
    )
    return tiles.driven(tiles.compiled.raised_extremes(tiling, relief), f" in {working.type.__name__}")
