"""Plans register tiles: of the product, of its transpose, or of bfloat16 pairs."""

from adjoint_kernels.backends.cpu.dense.job import Job, Matrix
from adjoint_kernels.backends.cpu.dense.sharing import BLOCK_COST, Blocks, Tuning, planned
from adjoint_kernels.backends.cpu.planning import Kernel, ceil_div, round_up
from adjoint_kernels.plugin import PANEL, Plan, dtypes

_MOST_BLOCK_ROWS, _MOST_BLOCK_COLUMNS = 264, 4096
_MOST_PAIR_COLUMNS = 1024  # in a block of bfloat16 pairs, whose weights are copied again for each chain
_STREAMED_DEPTH = 4096  # values of k in the panels that one block reads from end to end
_STREAMED_ROW_BYTES = 512  # a longer row of x is worth fetching a tile at a time
_SHORTEST_PAIRS_DEPTH, _FEWEST_PAIR_COLUMNS = 16, 4  # that repay copying into pairs
_SWAPPED_COLUMNS, _SWAPPED_STRIDED_COLUMNS = 12, 48  # at most; the second if x needs no transposing when swapped
_SWAPPED_ROWS_PER_COLUMN, _SWAPPED_SPARE_ROWS = 4, 16  # at least, to repay transposing the result

# Weights that lie along n are swept along if their runs have so many bytes: for few rows, and for more.
_SWEPT_BYTES_FOR_FEW, _SWEPT_BYTES_FOR_MORE = 256, 1024
_SWEEP_CHAIN, _SLOW_SWEEP_CHAIN, _SHORT_SWEEP = 16, 32, 512  # fewer columns, or more rows, can afford more streams

# The costs of a block, in results.
_ROW_COST, _ROW_DEPTH_COST = 16, 4096  # a row is read again, and starts a stream of stores, which a short k notices
_PACKED_COLUMN_COST, _CACHED_COLUMN_COST, _COLUMN_COST = 2, 12, 24  # each block fetches its weights afresh
_SWEEP_BLOCK_COST = 4000  # narrow blocks cut a sweep short


def _tiles(job: Job, x: Matrix, weights: Matrix, method: int) -> tuple[Tuning, Blocks]:
    compiled, m, n, k, packed = job.compiled, x.rows, weights.rows, job.product.k, weights.in_panels
    cached, chain, order = job.is_cached(n, weights.dtype.itemsize), compiled.LONGEST_CHAIN, compiled.WeightOrder.other
    swept_rows = compiled.SWEPT_ROWS if weights.dtype.itemsize == job.item else compiled.FEW_ROWS
    if packed:
        order = compiled.WeightOrder.packed
    elif (
        not job.product.packed
        and weights.step != 1
        and weights.axes[0].strides[0] == 1
        and n * job.item > (_SWEPT_BYTES_FOR_FEW if m <= swept_rows else _SWEPT_BYTES_FOR_MORE)
    ):
        # A short chain lets a group hold long runs of n, which is what matters while the rows are few.
        order, chain = compiled.WeightOrder.along_n, round_up(2 * min(m, chain // 2), compiled.SHORTEST_CHAIN)
        if m <= compiled.FEW_ROWS and n >= _SHORT_SWEEP:
            chain = compiled.SHORTEST_CHAIN if m <= compiled.FEWEST_ROWS else _SWEEP_CHAIN
        elif m <= swept_rows:
            chain = _SLOW_SWEEP_CHAIN
    unit, most_columns = max(PANEL, compiled.tile_bytes(m) // job.item), _MOST_BLOCK_COLUMNS
    if packed and m <= compiled.FEWEST_ROWS and not cached:  # memory is the limit, so read each panel from end to end
        most_columns = min(unit * ceil_div(_STREAMED_DEPTH, k), most_columns)
    x_streams = x.step == 1 and k * job.item > _STREAMED_ROW_BYTES and not job.is_cached(m, job.item)
    block_cost = _SWEEP_BLOCK_COST if chain < compiled.LONGEST_CHAIN else BLOCK_COST
    row_cost = _ROW_COST + _ROW_DEPTH_COST / k
    column_cost = (_PACKED_COLUMN_COST if packed else _CACHED_COLUMN_COST) if cached else _COLUMN_COST
    blocks = Blocks(_MOST_BLOCK_ROWS, most_columns, compiled.TILE_ROWS, unit, row_cost, column_cost, block_cost)
    return Tuning(method, chain, cached, order, x_streams), blocks


def _plan_tiles(job: Job) -> Plan:
    return planned(job, *_tiles(job, job.x, job.weights, job.compiled.Method.tiles))


def _plan_swapped_tiles(job: Job) -> Plan:
    tuning, blocks = _tiles(job, job.weights, job.x, job.compiled.Method.tiles)
    return planned(job, tuning._replace(swapped=True), blocks.swapped())


def _swapped_tiles_suit(job: Job) -> bool:
    n = job.weights.rows
    most = _SWAPPED_COLUMNS if job.x.step == 1 else _SWAPPED_STRIDED_COLUMNS
    return n <= most and job.x.rows >= _SWAPPED_ROWS_PER_COLUMN * n + _SWAPPED_SPARE_ROWS


def _plan_pair_tiles(job: Job) -> Plan:
    compiled = job.compiled
    cached, x_streams = job.is_cached(job.weights.rows, job.item), not job.is_cached(job.x.rows, job.item)
    tuning = Tuning(compiled.Method.pair_tiles, compiled.LONGEST_CHAIN, cached, x_streams=x_streams)
    unit = compiled.tile_bytes(job.x.rows) // job.item
    blocks = Blocks(_MOST_BLOCK_ROWS, _MOST_PAIR_COLUMNS, compiled.TILE_ROWS, unit, _ROW_COST, _COLUMN_COST, BLOCK_COST)
    return planned(job, tuning, blocks)


def _multiplies_pairs(job: Job) -> bool:
    is_bfloat16 = job.x.dtype == job.weights.dtype and job.x.dtype.name == "bfloat16"
    return is_bfloat16 and job.depth > 0 and job.item == dtypes.FLOAT32.itemsize and bool(job.compiled.has_pair_tiles())


def _pair_tiles_suit(job: Job) -> bool:
    """With packed weights no choice may depend on the batch, so that a row has the same bits in any."""
    is_large = job.x.rows > job.compiled.FEW_ROWS and job.depth >= _SHORTEST_PAIRS_DEPTH
    return job.weights.rows >= _FEWEST_PAIR_COLUMNS and (job.product.packed or is_large)


PLAIN: Kernel[Job] = Kernel("register tiles", _plan_tiles, accepts=lambda job: job.depth)
SWAPPED: Kernel[Job] = Kernel(
    "register tiles of the transpose",
    _plan_swapped_tiles,
    accepts=lambda job: job.depth and not job.product.packed and len(job.x.axes) == 1,
    suits=_swapped_tiles_suit,
)
OF_PAIRS = Kernel("register tiles of bfloat16 pairs", _plan_pair_tiles, _multiplies_pairs, _pair_tiles_suit)
