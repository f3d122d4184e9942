"""Plans window reductions: one pass for small windows, and a pass for each axis for the rest."""

from typing import Any

from adjoint_kernels.backends.cpu import large_integers
from adjoint_kernels.backends.cpu.axes import series
from adjoint_kernels.backends.cpu.planning import Kernel, Target, always
from adjoint_kernels.backends.cpu.window import edges, operands, permuted, repeats, splits, whole_axes
from adjoint_kernels.backends.cpu.window.bands import reductions
from adjoint_kernels.backends.cpu.window.direct import fused, unpool
from adjoint_kernels.backends.cpu.window.planes import in_lanes
from adjoint_kernels.backends.cpu.window.problem import Job, job_for
from adjoint_kernels.backends.cpu.window.separable.passes import Passes
from adjoint_kernels.backends.cpu.window.tiled import (
    heights,
    histograms,
    moving,
    nested_merges,
    ranked_tiles,
    ranks,
    runs,
    sorted_windows,
    square_median,
)
from adjoint_kernels.backends.cpu.window.tiled.sliding import SlidingJob
from adjoint_kernels.backends.cpu.window.tiled.tiles import SHORT_ROW
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.plugin import REDUCERS, Plan, Sliding, Task, WindowReduce

_MODEST_WINDOW = 256  # taps along an axis; longer ones take too many tables of runs


class Choice:
    """A task, and the jobs that the kernels would make of it."""

    def __init__(self, task: Task, window: WindowReduce, target: Target) -> None:
        self.task, self.window, self.target = task, window, target

    @cached_property
    def job(self) -> Job:
        return job_for(self.window, self.task.operands[0], self.task.results[0], self.target)

    @cached_property
    def in_lanes(self) -> Job | None:
        return in_lanes(self.job)

    @cached_property
    def permuting(self) -> permuted.Permuting:
        return permuted.Permuting(self.job)

    @cached_property
    def passes(self) -> Passes:
        return Passes(self.job)

    @cached_property
    def on_bands(self) -> reductions.Job:
        return reductions.Job(self.window, self.task.operands[0], self.task.results[0], self.target)

    @cached_property
    def sliding(self) -> SlidingJob:
        source, *second = self.task.operands
        return SlidingJob(self.window, source, self.task.results[0], self.target, *second)


def plan(task: Task, target: Target) -> Plan:
    window = task.primitive
    assert isinstance(window, WindowReduce)
    if window.heights:
        return target.choose((_MIN_COUNT, _HEIGHTS), Choice(task, window, target))
    window = edges.simplified(window)
    reducer = REDUCERS[window.reducer]
    if 0 in task.operands[0].shape and not window.border:  # then no window has a tap, however vast the other axes are
        empty = tuple(axis if axis.untouched else Sliding(0, axis.outputs) for axis in window.axes)
        divides_by_taps = reducer.divides and not (reducer.skips_nan or window.footprint)
        counted = window.counted or (window.axes if divides_by_taps else None)
        window = window._replace(axes=empty, counted=counted, footprint="")
    choice = Choice(task, window, target)
    if whole_axes.accepts(window):
        return target.choose((_WHOLE_AXES,), choice)
    if not reducer.has_state:
        if _ONCE.accepts(choice):
            return target.choose((_ONCE,), choice)
        return target.choose(ranks.KERNELS if reducer.ranks else _OF_QUANTILES, choice.sliding)

    def for_any_geometry() -> Plan:
        return operands.plan_made_ready(task._replace(primitive=window), target, _plan_general)

    if not moving.accepts(window):
        return for_any_geometry()
    usual = target.choose(
        (_LONG_SUMS, _MOVING, *_general(window)) if operands.are_ready(task, window) else (_MOVING,), choice
    )
    return large_integers.unless_large(task, 0, target, usual, for_any_geometry)


def _general(window: WindowReduce) -> tuple[Kernel[Choice], ...]:
    return _WITH_OPTIONS if window.footprint or window.border or edges.needs_counting(window) else _PLAIN


def _plan_general(task: Task, target: Target) -> Plan:
    assert isinstance(task.primitive, WindowReduce)
    return target.choose((_LONG_SUMS, *_general(task.primitive)), Choice(task, task.primitive, target))


def _runs_suit(choice: Choice) -> bool:
    """Doubling across the ends of rows beats transposing them, for a modest window and tiny rows."""
    window, axes = choice.window, choice.window.axes
    if window.returns != "values" or not REDUCERS[window.reducer].selects or window.source != choice.job.working:
        return False
    if not all(
        isinstance(a, Sliding) and a.stride == a.base_dilation == a.dilation == 1 and a.window <= _MODEST_WINDOW
        for a in axes
    ):
        return False
    last = choice.job.dims[-1]
    return last.axis.size <= SHORT_ROW and last.source_stride == 1 and max(choice.passes.interleave) > 1


def _permuting_suits(choice: Choice) -> bool:
    """Three narrower kernels are faster on some of their work."""
    job = choice.job
    if (fused.accepts(job) and fused.excels(job)) or (unpool.accepts(job) and unpool.excels(job)):
        return False
    if repeats.accepts(choice.window) and repeats.excels(job):
        return False
    return choice.permuting.has_few_reads() and (choice.permuting.saves_a_pass() or bool(choice.in_lanes))


def _is_box(choice: Choice) -> bool:
    return not (choice.window.footprint or edges.needs_counting(choice.window))


_OF_QUANTILES = (
    *square_median.KERNELS,
    histograms.KERNEL,
    nested_merges.KERNEL,
    sorted_windows.KERNEL,
    ranked_tiles.KERNEL,
)
_WHOLE_AXES: Kernel[Choice] = Kernel(
    "whole axes", lambda choice: whole_axes.plan(choice.task, choice.window, choice.target)
)
_ONCE: Kernel[Choice] = Kernel(
    "one of the equal windows",
    lambda choice: splits.plan_once(choice.task, choice.window, choice.target, plan),
    accepts=lambda choice: splits.has_equal_windows(choice.window),
)
_LONG_SUMS: Kernel[Choice] = Kernel(
    "van Herk scans along each series",
    lambda choice: series.plan_sums(choice.task, choice.window, choice.target),
    accepts=lambda choice: series.accepts_sums(choice.window),
    suits=lambda choice: series.suits_sums(choice.window),
)
_MOVING: Kernel[Choice] = Kernel(
    "van Herk scans with counts",
    lambda choice: moving.plan(choice.sliding),
    accepts=lambda choice: moving.accepts(choice.window),
    suits=lambda choice: moving.suits(choice.sliding),
)
_RUNS: Kernel[Choice] = Kernel(
    "tables of runs",
    lambda choice: runs.plan(choice.window, choice.task.operands[0], choice.task.results[0], choice.target),
    accepts=lambda choice: runs.accepts(choice.window),
    suits=_runs_suit,
)
_BANDS: Kernel[Choice] = Kernel(
    "bands of lines",
    lambda choice: reductions.plan(choice.on_bands),
    accepts=lambda choice: reductions.accepts(choice.on_bands),
    suits=lambda choice: reductions.suits(choice.on_bands),
)
_HEIGHTS: Kernel[Choice] = Kernel(
    "every tap with its height",
    lambda choice: heights.plan(choice.window, choice.task.operands[0], choice.task.results[0], choice.target),
)
_MIN_COUNT: Kernel[Choice] = Kernel(
    "the windows, then those with too few terms",
    lambda choice: edges.plan_min_count(choice.task, choice.window, choice.target, plan),
    accepts=lambda choice: edges.needs_counting(choice.window),
)
_WITH_OPTIONS: tuple[Kernel[Choice], ...] = (
    _MIN_COUNT,
    _BANDS,
    Kernel(
        "one axis, then the others",
        lambda choice: splits.plan_in_turn(choice.task, choice.window, choice.target, plan),
        accepts=lambda choice: splits.is_separable(choice.window) and 0 not in choice.task.operands[0].shape,
        suits=lambda choice: splits.dwarfs_its_arrays(choice.window.axes, choice.target),
    ),
    Kernel(
        "the windows, then those on the border",
        lambda choice: edges.plan_border(choice.task, choice.window, choice.target, plan),
        accepts=lambda choice: _is_box(choice) and 0 not in choice.task.operands[0].shape,
        suits=lambda choice: edges.border_is_thin(choice.window, choice.target),
    ),
    _RUNS._replace(suits=always),
)
_PLAIN: tuple[Kernel[Choice], ...] = (
    Kernel(
        "one pass that permutes taps into lanes",
        lambda choice: choice.permuting.plan(),
        accepts=lambda choice: permuted.accepts(choice.job) and choice.permuting.is_modest,
        suits=_permuting_suits,
    ),
    Kernel(
        "repeats of each input",
        lambda choice: repeats.plan(choice.task, choice.window, choice.target),
        accepts=lambda choice: repeats.accepts(choice.window),
        suits=lambda choice: not (unpool.accepts(choice.job) and unpool.suits(choice.job)),
    ),
    Kernel(
        "one pass over the windows that meet at each input",
        lambda choice: unpool.plan(choice.job),
        accepts=lambda choice: unpool.accepts(choice.job),
        suits=lambda choice: unpool.suits(choice.job),
    ),
    Kernel(
        "one fused pass with a plane in each lane",
        lambda choice: fused.plan(choice.in_lanes or choice.job),
        accepts=lambda choice: choice.in_lanes and fused.accepts(choice.in_lanes),
        suits=lambda choice: choice.in_lanes and fused.suits(choice.in_lanes),
    ),
    Kernel(
        "a pass for each axis with a plane in each lane",
        lambda choice: Passes(choice.in_lanes or choice.job).plan(),
        accepts=lambda choice: choice.in_lanes,
    ),
    _BANDS._replace(suits=lambda choice: _BANDS.suits(choice) and not fused.outruns_bands(choice.job)),
    Kernel(
        "one fused pass over every tap",
        lambda choice: fused.plan(choice.job),
        accepts=lambda choice: fused.accepts(choice.job),
        suits=lambda choice: fused.suits(choice.job),
    ),
    _RUNS,
    Kernel("a pass for each axis", lambda choice: choice.passes.plan()),
)
KERNELS: tuple[Kernel[Any], ...] = (
    _WHOLE_AXES,
    _ONCE,
    *_OF_QUANTILES,
    *ranks.KERNELS,
    _HEIGHTS,
    _LONG_SUMS,
    _MOVING,
    *[each for each in _WITH_OPTIONS[:-1] if each is not _BANDS],
    *_PLAIN,
)
