"""Plans dot products, in which the rows of one operand are held while those of the other stream past."""

from adjoint_kernels.backends.cpu.dense.job import Job, Matrix
from adjoint_kernels.backends.cpu.dense.sharing import BLOCK_COST, Blocks, Tuning, planned
from adjoint_kernels.backends.cpu.planning import LINE_BYTES, Kernel, round_up
from adjoint_kernels.plugin import PANEL, Plan

# Dot products end in a sum across lanes, which so many values of k repay for each held row.
DEPTH_PER_HELD_ROW = 16
_MOST_HELD_ROWS, _MOST_PACKED_HELD = 24, 12  # beyond which other kernels are faster, for plain and for packed weights
_LONG_DOT = 48  # vectors, after which the sum across all of a vector's lanes costs less than idle groups do
_LARGE_BATCH = 1024  # rows, which stand for any batch where the weights are packed
_MANY_ROWS = 64  # that stream past the held ones of a dot product, and repay care over those
# Long chains read memory fastest, but the held rows share a cache. Vectors of a whole line need the first level.
_FEW_HELD_ROWS, _LONG_CHAIN_BYTES, _SHORT_CHAIN_BYTES = 12, 16 << 10, 4 << 10
_HELD_KILOBYTES, _LEAST_CHAIN_KILOBYTES = 16, 2  # of all the held rows in the first level, and of each
_MOST_HELD_BLOCK, _MOST_STREAMED_BLOCK = 48, 1024  # rows

# Grouped dot products hold up to so many rows, in chains that the second cache holds of them all.
_MOST_GROUPED_ROWS, _GROUPED_CHAIN_BYTES = 72, 3 << 10
_GROUPED_RESULTS = 6 << 10  # in a block of a few rows, which the first cache holds until they are transposed
_LEAST_GROUPED_DEPTH = 12
# These count vector multiply-adds that take as long.
_GROUPED_RESULT_COST = 4  # summing a result's group, and storing it
_TRANSPOSING_COST = 6  # for each vector of weights that register tiles must transpose

# The costs of a block, in results.
_DOT_ROW_COST = 8
_GROUPED_ROW_COST = 16  # each block lays its held rows side by side again


def _plan_dots(job: Job) -> Plan:
    compiled, (held, streamed) = job.compiled, sorted((job.x.rows, job.weights.rows))
    if job.product.packed:  # the chains must suit every batch
        held, streamed = job.weights.rows, max(job.x.rows, _MANY_ROWS)
    chain_bytes = _LONG_CHAIN_BYTES if held <= _FEW_HELD_ROWS else _SHORT_CHAIN_BYTES
    if compiled.VECTOR_BYTES == LINE_BYTES and streamed >= _MANY_ROWS:
        chain_bytes = max(_HELD_KILOBYTES // held, _LEAST_CHAIN_KILOBYTES) << 10
    tuning = Tuning(compiled.Method.dots, chain_bytes // job.item, job.is_cached(streamed, job.item))
    blocks = Blocks(
        _MOST_HELD_BLOCK,
        _MOST_STREAMED_BLOCK,
        compiled.HELD_ROWS,
        compiled.STREAMED_ROWS,
        _DOT_ROW_COST,
        _DOT_ROW_COST,
        BLOCK_COST,
    )
    return planned(job.plain(), tuning, blocks if job.x.rows <= job.weights.rows else blocks.swapped())


def _plan_grouped_dots(job: Job) -> Plan:
    compiled, chain = job.compiled, _GROUPED_CHAIN_BYTES // job.item
    # The transpose adds the bias after the last chain, so that a batch may choose it only if there is just one.
    swapped = job.x.rows > job.weights.rows or (job.product.packed and job.depth > chain)
    tuning = Tuning(compiled.Method.grouped_dots, chain, swapped=swapped)
    unit = compiled.GROUPED_ROWS * compiled.GROUPED_VECTORS
    most_streamed = max(_MOST_STREAMED_BLOCK, _GROUPED_RESULTS // min(job.x.rows, job.weights.rows))
    blocks = Blocks(_MOST_GROUPED_ROWS, most_streamed, unit, PANEL, _GROUPED_ROW_COST, _DOT_ROW_COST, BLOCK_COST)
    return planned(job.plain(), tuning, blocks.swapped() if swapped else blocks)


def _dots_accept(job: Job) -> bool:
    return job.depth == 0 or not job.product.packed or job.weights.rows <= PANEL


def _held_and_streamed(job: Job) -> tuple[Matrix, Matrix]:
    """With packed weights no choice may depend on the batch, so it is taken to be large."""
    if job.product.packed:
        return job.weights, job.x._replace(rows=max(_LARGE_BATCH, job.weights.rows), step=1)
    return (job.x, job.weights) if job.x.rows <= job.weights.rows else (job.weights, job.x)


def _dots_suit(job: Job) -> bool:
    """They end in a sum across lanes, which only a long row pays for. They also serve a k of 0."""
    held, streamed = _held_and_streamed(job)
    most = min(job.depth // DEPTH_PER_HELD_ROW, _MOST_PACKED_HELD if job.product.packed else _MOST_HELD_ROWS)
    widens = streamed.dtype.itemsize < job.item and held.rows <= job.compiled.HELD_ROWS
    is_long = job.depth >= _LONG_DOT * job.lanes or (job.depth > job.lanes and (held.rows == 1 or widens))
    return job.depth == 0 or (streamed.step == 1 and held.rows <= most and is_long)


def _grouped_dots_suit(job: Job) -> bool:
    """They are faster than register tiles where those would transpose the weights, or leave lanes idle."""
    compiled, (held, streamed) = job.compiled, _held_and_streamed(job)
    most = _MOST_PACKED_HELD if job.product.packed else _MOST_GROUPED_ROWS
    # A large batch of rows that each fit in a vector has a kernel of its own, with the tiles' bits.
    if streamed.step != 1 or held.rows > most or job.depth <= max(_LEAST_GROUPED_DEPTH, job.lanes):
        return False
    m, n = streamed.rows if job.product.packed else job.x.rows, job.weights.rows
    vectors = job.depth / job.lanes
    grouped = streamed.rows * (round_up(held.rows, compiled.GROUPED_ROWS) * vectors + held.rows * _GROUPED_RESULT_COST)
    transposed = n * _TRANSPOSING_COST if job.weights.step == 1 and not job.product.packed else 0
    return bool(grouped < (m * round_up(n, LINE_BYTES // job.item) + transposed) * vectors)


PLAIN = Kernel("dot products", _plan_dots, _dots_accept, _dots_suit)
GROUPED: Kernel[Job] = Kernel(
    "several dot products to a vector",
    _plan_grouped_dots,
    accepts=lambda job: job.depth and _dots_accept(job),
    suits=_grouped_dots_suit,
)
