"""Plans the gradient of a correlation for its weights."""

from adjoint_kernels.backends.cpu.window.tiled.correlation.job import Job
from adjoint_kernels.backends.cpu.window.tiled.records import Segment, TileDim
from adjoint_kernels.plugin import Plan, dtypes

WORK_PER_TOTAL_BYTE = 10  # each task has float64 totals of its own, which must stay a small part of the work


def _of_outputs(dim: TileDim) -> TileDim:
    """For loading the same tiles of an array that is laid out as the result is."""
    return TileDim(
        size=dim.outputs,
        outputs=dim.outputs,
        stride=1,
        low=0,
        base_dilation=1,
        source_stride=dim.result_stride,
        result_stride=0,
        position_stride=0,
        order_stride=0,
        tile=dim.tile,
        segments=[Segment(0, dim.tile)],
    )


def plan(job: Job) -> Plan:
    own = job.correlation
    if job.result.size == 0:
        return Plan("", lambda x, y, result: result.fill(0))
    tiles, machine = job.tiles, job.target.machine
    tiling = tiles.tiling(own.border, own.source, tiles.working)
    room = int(max(tiles.work / WORK_PER_TOTAL_BYTE, machine.tile_bytes))
    tasks = max(min(tiling.tasks, 2 * machine.least_tasks, room // (dtypes.FLOAT64.itemsize * job.weights[0].size)), 1)
    seeds = tiles.tiling(None, own.dtype, tiles.working)._replace(
        dims=list(map(_of_outputs, tiling.dims)),
        row_pitch=tiles.tile[tiles.row_dim] * tiles.pixel,
        prefetches=False,
        tasks=tasks,
    )
    (only,) = job.filters()
    kernel = tiles.compiled.window_dots(tiling._replace(tasks=tasks), seeds, only, job.channels())
    return tiles.driven(kernel, f" in {tiles.working.type.__name__}")
