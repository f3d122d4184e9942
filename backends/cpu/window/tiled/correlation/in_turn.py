"""Plans a wide separable correlation as one pass and then the others. In one tile, most of the work would be halo."""

import functools
from collections.abc import Callable

from adjoint_kernels.backends.cpu.window.splits import replaced
from adjoint_kernels.backends.cpu.window.tiled.correlation.job import STORE_CYCLES, Job
from adjoint_kernels.backends.cpu.window.tiled.tiles import BYTES_PER_CYCLE
from adjoint_kernels.plugin import Array, Border, Correlate, Layout, Plan, Sliding
from adjoint_kernels.pyx import runtime

MOVE_CYCLES = 12  # to load a vector into a tile from outside the core's cache, and to store one there
CALL_CYCLES = 20_000  # for the further calls that it takes
LEAST_PLANES, LEAST_COLUMNS = 16, 256  # of a slab, across an outer axis or the innermost; fewer would be mostly halo


def accepts(job: Job) -> bool:
    return len(job.weights) > 1


def suits(job: Job) -> bool:
    vectors = job.result.size / job.tiles.lanes
    apart = vectors * sum(taps + STORE_CYCLES + MOVE_CYCLES for taps in job.taps) + CALL_CYCLES
    return job.tiles.work > apart * BYTES_PER_CYCLE


def _split(job: Job, number: int) -> tuple[Correlate, Correlate]:
    """The pass of one array of weights, and the rest."""
    own, (place,) = job.correlation, job.correlation.weights[number].axes
    # A constant must be filtered too. So the first pass keeps one value of it at each end, which the rest repeat.
    has_constant = bool(own.border and own.border.value)
    margins = [int(has_constant and not axis.untouched) for axis in own.axes]
    before = [Sliding(a.size, a.size + 2 * margin, low=margin) for a, margin in zip(own.axes, margins, strict=True)]
    after = [a._replace(size=b.outputs, low=a.low - b.low) for a, b in zip(own.axes, before, strict=True)]
    between = own.dtype if own.stepwise else job.working
    first = own._replace(
        axes=replaced(tuple(before), place, own.axes[place]),
        weights=own.weights[number : number + 1],
        dtype=between,
        saturates=False,
    )
    rest = own._replace(
        axes=tuple(after),
        weights=own.weights[:number] + own.weights[number + 1 :],
        source=between,
        border=Border("edge") if has_constant else own.border,
    )
    return first, rest


def plan(job: Job, plan_job: Callable[[Job], Plan]) -> Plan:
    """It goes slab by slab of the first pass's outputs, which repeats no work and keeps what lies between small."""
    number, order = job.passes(job.tiles)[0][0], job.result.order
    (place,), (first, rest) = job.correlation.weights[number].axes, _split(job, number)
    others, outputs = job.weights[:number] + job.weights[number + 1 :], first.axes[place].outputs
    plane_bytes = job.result.size // outputs * job.working.itemsize
    least = LEAST_COLUMNS if place == order[-1] else LEAST_PLANES
    thickness = max(job.target.machine.scratch_bytes // plane_bytes, least)

    @functools.cache
    def plan_rest(middle: Layout) -> Plan:
        length = middle.shape[place]
        own = rest._replace(axes=replaced(rest.axes, place, Sliding(length, length)))
        return plan_job(Job(own, middle, job.result._replace(shape=own.results[0].shape), others, job.target))

    @functools.cache  # as they are reached, so that a result that is too large is refused first
    def plan_slab(start: int) -> tuple[Plan, Layout, Plan, tuple[slice, ...]]:
        part = range(start, min(start + thickness, outputs))
        own = first._replace(axes=replaced(first.axes, place, first.axes[place].only(part)))
        middle = Layout.dense(own.results[0], order)
        begin = plan_job(Job(own, job.source, middle, job.weights[number : number + 1], job.target))
        return begin, middle, plan_rest(middle), (*[slice(None)] * place, slice(part.start, part.stop))

    def run(x: Array, *arrays: Array) -> None:
        *weights, result = arrays
        leading = weights.pop(number)
        for begin, middle, end, box in map(plan_slab, range(0, outputs, thickness)):
            between = runtime.empty(*middle)
            begin.run(x, leading, between)
            end.run(between, *weights, result[box])
            del between  # so that the next slab takes its memory

    return Plan(f": {plan_slab(0)[0].algorithm}", run)
