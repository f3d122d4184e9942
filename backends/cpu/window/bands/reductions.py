"""Plans the extremes, sums and means of boxes and footprints on bands."""

import numpy as np

from adjoint_kernels.backends.cpu.planning import Target, ceil_div
from adjoint_kernels.backends.cpu.window.bands.geometry import LEAST_SHARED, NARROW, Arithmetic, Bands, Image, image_of
from adjoint_kernels.backends.cpu.window.bands.records import Divisor
from adjoint_kernels.backends.cpu.window.problem import working_dtype
from adjoint_kernels.backends.cpu.window.separable.stages import doublings
from adjoint_kernels.backends.cpu.window.steps import Steps
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.plugin import REDUCERS, Layout, Plan, WindowReduce, dtypes

_UINT8, _UINT16 = map(np.dtype, ("uint8", "uint16"))
_FLOATS = dtypes.FLOAT32, dtypes.FLOAT64
_SHORT_BITS = 16
_LONGEST_IN_FOURS, _LONGEST_SUM_IN_FOURS = 9, 5  # windows; longer ones go in eights, or for integers by running sums
_MOST_DIRECT_TAPS = 13  # that take one step, with no table of runs
_SHORTEST_BATCHED_ROW = 2  # vectors
_DOWN_CYCLES = 3  # for a vector, in a pass down the lines or through the planes


def _divisor(terms: int) -> Divisor | None:
    """For a sum of so many bytes, if a 16-bit multiplier divides every one of them exactly."""
    shift = (terms - 1).bit_length() - 1
    scale, largest = 1 << _SHORT_BITS + shift, np.iinfo(_UINT8).max * terms + terms // 2
    multiplier = ceil_div(scale, terms)
    is_exact = terms > 1 and largest < 1 << _SHORT_BITS and largest * (multiplier * terms - scale) < scale
    return Divisor(terms, multiplier, shift) if is_exact else None


class Job:
    def __init__(self, window: WindowReduce, source: Layout, result: Layout, target: Target) -> None:
        self.window, self.source, self.result, self.target = window, source, result, target
        self.reducer = REDUCERS[window.reducer]

    @cached_property
    def image(self) -> Image | None:
        return image_of(self.window.axes, self.source, self.result)

    @cached_property
    def arithmetic(self) -> Arithmetic | None:
        window, reducer = self.window, self.reducer
        if window.returns != "values" or window.init is not None or window.statistic.min_count or reducer.skips_nan:
            return None
        return self._of_extremes() if reducer.compares else self._of_sums() if reducer.adds else None

    def _of_extremes(self) -> Arithmetic | None:
        window, is_max = self.window, self.reducer.prefers_largest
        compared = _UINT8 if window.source == dtypes.BOOL else window.source
        if window.source != window.dtype or compared not in NARROW + _FLOATS:
            return None
        dtype, gap = window.dtype, dtypes.identity(window.reducer, window.dtype)
        return Arithmetic("max" if is_max else "min", compared, compared, dtype, dtype, window.border, gap)

    def _of_sums(self) -> Arithmetic | None:
        window, divides, working = self.window, self.reducer.divides, working_dtype(self.window)
        source, dtype, border = window.source, window.dtype, window.border
        terms = window.constant_count if divides else window.most_taps
        if not terms or (border and not border.copies and border.value):
            return None
        if source in _FLOATS and source == working:
            finished = working
        elif source in NARROW and working == dtypes.INT32:
            finished = working if not divides else dtype if dtype == source else dtypes.FLOAT64
        else:
            return None
        divisor = _divisor(terms) if source == _UINT8 and finished != dtypes.FLOAT64 else None
        working = _UINT16 if divisor else working
        finished, divisor = _UINT16 if working == dtype == _UINT16 else finished, divisor or Divisor(terms)
        return Arithmetic("mean" if divides else "sum", source, working, finished, dtype, border, 0, divisor)


def _is_separable(job: Job, image: Image, working: dtypes.DType) -> bool:
    lanes = job.target.compiled("window").VECTOR_BYTES // working.itemsize
    return not job.window.footprint and image.is_separable and image.fills(lanes)


def accepts(job: Job) -> bool:
    if not ((arithmetic := job.arithmetic) and (image := job.image)):
        return False
    return not image.is_volume or _is_separable(job, image, arithmetic.working)


def suits(job: Job) -> bool:
    """Plain windows have other kernels too, which are better for tiny planes and tall windows of floats."""
    image, arithmetic = job.image, job.arithmetic
    assert image and arithmetic
    if job.window.border or job.window.footprint or image.is_volume:
        return True
    row_bytes, lines = image.row * arithmetic.working.itemsize, image.lines.axis
    if image.batch > 1 and row_bytes < _SHORTEST_BATCHED_ROW * job.target.compiled("window").VECTOR_BYTES:
        return False
    is_tall = lines.window > _LONGEST_IN_FOURS and dtypes.is_float(arithmetic.working)
    return not is_tall or row_bytes * lines.size <= job.target.machine.table_bytes


def _sharing(taps: int, adds_integers: bool) -> str:
    if taps == LEAST_SHARED:
        return "three_taps"
    if adds_integers:
        return "fours" if taps <= _LONGEST_SUM_IN_FOURS else "running"
    return "fours" if taps <= _LONGEST_IN_FOURS else "eights"


def _doubled(taps: int, pixel: int, may_overlap: bool) -> Steps:
    steps, table = Steps(may_overlap), 0
    for _, of_last, of_row in doublings(taps, may_overlap):
        table = steps.add([(table, tap * pixel) for tap in of_last] + [(0, tap * pixel) for tap in of_row])
    return steps


def _plan_passes(job: Job, image: Image, arithmetic: Arithmetic) -> Plan:
    steps = _doubled(image.columns.axis.window, image.pixel, job.reducer.selects)
    adds_integers = job.reducer.adds and not dtypes.is_float(arithmetic.working)
    planes, lines = (_sharing(dim.axis.window, adds_integers) for dim in (image.planes, image.lines))
    cycles = sum(len(terms) + 1 for terms in steps.steps) + _DOWN_CYCLES * (1 + image.is_volume)
    sharing, band_bytes = (planes if image.is_volume else "none", lines), job.target.machine.first_cache_bytes // 2
    return Bands(image, arithmetic, sharing, cycles, band_bytes, job.target).plan(steps)


def _plan_taps(job: Job, image: Image, arithmetic: Arithmetic) -> Plan:
    """Runs lie along the longer side, or else down the lines, where their tables are made by loads of whole vectors."""
    window, machine, count = job.window, job.target.machine, job.window.most_taps
    is_one_step = count <= _MOST_DIRECT_TAPS
    cycles = _DOWN_CYCLES + min(count, 2 * image.columns.axis.window + image.lines.axis.window)
    band_bytes = machine.first_cache_bytes if is_one_step else machine.tile_bytes
    bands = Bands(image, arithmetic, ("none", "none"), cycles, band_bytes, job.target)
    steps, taps = Steps(job.reducer.selects), bands.taps(window.mask if window.footprint else None)
    if is_one_step:
        steps.add_taps(taps)
    else:
        steps.reduce(0, taps, image.pixel if image.columns.axis.window > image.lines.axis.window else bands.pitch)
    return bands.plan(steps)


def plan(job: Job) -> Plan:
    image, arithmetic = job.image, job.arithmetic
    assert image and arithmetic
    return (_plan_passes if _is_separable(job, image, arithmetic.working) else _plan_taps)(job, image, arithmetic)
