"""Plans moving statistics that count their terms, along one axis."""

from adjoint_kernels.backends.cpu.large_integers import LARGEST_EXACT
from adjoint_kernels.backends.cpu.planning import FLOAT32_COUNTS
from adjoint_kernels.backends.cpu.window.problem import working_dtype
from adjoint_kernels.backends.cpu.window.tiled.records import Tiling
from adjoint_kernels.backends.cpu.window.tiled.sliding import SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.tiles import Tiles
from adjoint_kernels.plugin import REDUCERS, Layout, Plan, Sliding, WindowReduce, dtypes

_MEAN_TAPS = range(3, 257)  # with fewer or more, a pass for each axis finds a mean that skips NaN faster
_CYCLES_PER_PART = 4  # to take a term into a state
_STEPS_PER_OUTPUT = 3  # a term into a suffix, another into a prefix, and their join


def accepts(window: WindowReduce) -> bool:
    reducer = REDUCERS[window.reducer]
    if not (reducer.skips_nan or reducer.is_moment):
        return False
    if window.footprint or window.init is not None or window.returns != "values" or len(window.touched) != 1:
        return False
    if window.border and dtypes.outgrows_floats(window.source) and abs(window.border.value) > LARGEST_EXACT:
        return False
    axis = window.axes[window.touched[0]]
    return isinstance(axis, Sliding) and axis.stride == axis.dilation == axis.base_dilation == 1


def suits(job: SlidingJob) -> bool:
    if job.reducer.is_moment or job.reducer.picks_an_end or job.window.statistic.min_count:
        return True
    return job.reducer.divides and job.taps in _MEAN_TAPS


def plan(job: SlidingJob) -> Plan:
    working = working_dtype(job.window) if job.taps <= FLOAT32_COUNTS else dtypes.FLOAT64
    cycles = _CYCLES_PER_PART * len(job.reducer.state)
    route = job.in_columns(working, cycles * job.taps, _STEPS_PER_OUTPUT * cycles)
    others = [_tiling_of(job.second, job.window, route.tiles)] if job.second else []
    return job.plan(route, job.compiled.moving, job.taps, others)


def _tiling_of(second: Layout, window: WindowReduce, tiles: Tiles) -> Tiling:
    """The same tiles, of the second array of a pair."""
    tiling = tiles.tiling(window.border, second.dtype, window.dtype)
    pairs = zip(tiling.dims, tiles.dims, strict=True)
    return tiling._replace(dims=[own._replace(source_stride=dim.strides[-1]) for own, dim in pairs])
