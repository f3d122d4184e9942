"""Plans products whose rows are so short that several share a vector."""

from adjoint_kernels.backends.cpu.dense.job import Job
from adjoint_kernels.backends.cpu.dense.sharing import Blocks, Tuning, planned
from adjoint_kernels.backends.cpu.planning import Kernel
from adjoint_kernels.plugin import Plan

_SSE2_BYTES = 16
_FEWEST_ROWS, _MOST_ROWS = 64, 4096  # that repay laying the weights out, and in one block
_BLOCK_COST = 1000  # in results, since each block lays the weights out again


def _plan(job: Job) -> Plan:
    lanes = job.lanes
    blocks = Blocks(_MOST_ROWS, lanes, lanes, lanes, row_cost=0, column_cost=0, block_cost=_BLOCK_COST)
    return planned(job, Tuning(job.compiled.Method.short_rows, lanes), blocks)


def _accepts(job: Job) -> bool:
    """Whether the rows, and their results, each fit in a vector. SSE2 cannot shuffle one by a variable."""
    product, x, vector_bytes = job.product, job.x, job.compiled.VECTOR_BYTES
    lanes = vector_bytes // job.item if vector_bytes > _SSE2_BYTES else 0
    is_dense = len(x.axes) == 1 and x.axes[0].strides[0] == product.k and x.step == 1
    return 0 < product.k <= min(lanes, product.k_slice) and product.n <= lanes and is_dense


KERNEL = Kernel("several rows to a vector", _plan, _accepts, lambda job: job.x.rows >= _FEWEST_ROWS)
