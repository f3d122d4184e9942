"""Plans the passes that turn values into the coefficients of the cubic spline through them.

Along an axis they solve `(c[i - 1] + 4 c[i] + c[i + 1]) / 6 = x[i]`, where the border says what c is beyond the ends.
Once the first and the last equation are scaled, every border gives a symmetric matrix, so the transpose only scales
after solving instead of before. That matrix differs from a zero border's in its corners alone. The kernel solves for
a zero border, and corrects the solution by Woodbury's identity.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels.backends.cpu.planning import through
from adjoint_kernels.backends.cpu.resample.lines import Lines, Pass, plan_passes
from adjoint_kernels.backends.cpu.resample.records import Job, check_size
from adjoint_kernels.plugin import POLE, Array, Border, Layout, Plan, Spec, dtypes
from adjoint_kernels.pyx import runtime

_COST = 4  # times a value's bytes


class _Ends(NamedTuple):
    """The first equation is `diagonal * c[0] + c[1] + corner * c[-1] = 6 * scale * x[0]`, and the last its mirror."""

    diagonal: float
    corner: float = 0
    scale: float = 1


_ENDS = {
    "constant": _Ends(4 + POLE),
    "edge": _Ends(4 + POLE, scale=(POLE - 1) / POLE / 6),
    "reflect": _Ends(2, scale=0.5),
    "symmetric": _Ends(5),
    "wrap": _Ends(4, corner=1),
}


class Prefilter(NamedTuple):
    lines: Lines
    end_scale_before: float
    end_term: float
    end_scale_after: float
    near_end: float
    far_end: float
    horizon: int


def _prefilter(lines: Lines, border: Border, transposed: bool, working: dtypes.DType) -> Prefilter:
    # A single value is copied alike by all the borders that copy.
    diagonal, corner, scale = _ENDS["symmetric" if lines.length == 1 and border.copies else border.mode]
    change, response, reach = diagonal - _ENDS["constant"].diagonal, 1 / math.sqrt(12), POLE ** (lines.length - 1)

    def ripple(sign: int) -> float:
        """For a solution whose two ends are equal, or opposite."""
        gain = (change + sign * corner) * response
        return gain / (1 + gain * (1 + sign * reach))

    horizon = math.ceil(math.log(np.finfo(working).eps / 4, -POLE)) if change or corner else 0
    return Prefilter(
        lines,
        end_scale_before=1 if transposed else scale,
        end_term=border.value.real * (POLE - 1) / 6,
        end_scale_after=scale if transposed else 1,
        near_end=(ripple(1) + ripple(-1)) / 2,
        far_end=(ripple(1) - ripple(-1)) / 2,
        horizon=min(horizon, lines.length),
    )


def plan_prefilter(
    job: Job,
    border: Border,
    axes: Sequence[int],
    source: Layout,
    result: Layout,
    working: dtypes.DType,
    transposed: bool = False,
    spoils: bool = False,
) -> Callable[[Array, Array], None]:
    def make(lines: Lines) -> Any:
        return job.compiled.prefilter(_prefilter(lines, border, transposed, working))

    passes = [Pass(axis, make, _COST * working.itemsize) for axis in source.order if axis in axes]
    return plan_passes(job, passes, source, result, working, spoils)


def on_coefficients(
    job: Job, border: Border, axes: Sequence[int], working: dtypes.DType, plan: Callable[[Layout], Plan]
) -> Plan:
    """`plan` is given the layout of the first operand; or, if it is filtered along any axes, of its coefficients."""
    given = job.task.operands[0]
    if not axes or not given.size:
        return plan(given)
    check_size(given)
    coefficients = Layout.dense(Spec(given.shape, working), given.order)
    solve, (details, then) = plan_prefilter(job, border, axes, given, coefficients, working), plan(coefficients)
    return Plan(f"{details}, after a spline's prefilter", through(coefficients, solve, then))


def into_coefficients(
    job: Job, border: Border, axes: Sequence[int], working: dtypes.DType, plan: Callable[[Layout], Plan]
) -> Plan:
    """The transpose of that: `plan` is given the layout that it must fill."""
    (wanted,) = job.task.results
    if not axes:
        return plan(wanted)
    coefficients = wanted._replace(dtype=working)
    details, first = plan(coefficients)
    solve = plan_prefilter(job, border, axes, coefficients, wanted, working, transposed=True, spoils=True)

    def run(*arrays: Array) -> None:
        held = arrays[-1] if coefficients == wanted else runtime.empty(*coefficients)
        first(*arrays[:-1], held)
        solve(held, arrays[-1])

    return Plan(f"{details}, before the transpose of a spline's prefilter", run)
