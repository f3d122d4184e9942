"""The operation behind a defined op: cut the index space into tiles of bounded size, and merge what they give."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adjoint_kernels import dtypes
from adjoint_kernels.arrays.kinds import cast, namespace, resident_kind
from adjoint_kernels.dispatch import apply, copy_into
from adjoint_kernels.dtypes import FLOAT64, INT64
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.ops.notation.lowering import Lowering, Wanted
from adjoint_kernels.ops.notation.patterns import lowering_for
from adjoint_kernels.ops.notation.syntax import Access, Problem
from adjoint_kernels.ops.notation.tiles import Box, Tile
from adjoint_kernels.primitives import AxisReduce, Primitive
from adjoint_kernels.primitives.geometry import Array, Layout, Spec

CHUNK = 2**18  # the most values in a tile's temporary, unless the output has more


@dataclass(frozen=True)
class Evaluation:
    """A problem's output. With `positions`, also each slot's winner within the contested variables, or -1."""

    problem: Problem
    positions: bool = False

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.problem.operands

    @property
    def results(self) -> tuple[Spec, ...]:
        result = self.problem.result
        return (result, Spec(result.shape, INT64)) if self.positions else (result,)

    @property
    def algorithm(self) -> str:
        return self.schedule.algorithm if self.schedule else "nothing to compute"

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return self.schedule.primitives if self.schedule else ()

    @cached_property
    def schedule(self) -> "Schedule | None":
        return Schedule(self.problem, self.positions) if all(self.problem.sizes) else None

    def run(self, *operands: Array) -> Any:
        if not self.schedule:
            _check_lookups(self.problem, operands)
        found = self.schedule.run(operands) if self.schedule else [0, -1]
        return tuple(_fresh(array, spec, operands) for array, spec in zip(found, self.results, strict=False))


def _check_lookups(problem: Problem, operands: Sequence[Array]) -> None:
    """With no terms no kernel reads an index array, yet a bad one is refused, as it is by a gather of empty rows."""
    statement, whole = problem.statement, {name: range(size) for name, size in problem.ranges.items()}
    tile = Tile(problem, whole, dict(zip(problem.names, operands, strict=True)))
    for access in (statement.output, *statement.reads):
        shape = problem.spec_of(access).shape
        for axis, subscript in enumerate(access.subscripts):
            if isinstance(subscript, Access) and not subscript.computed:
                tile.check(access, axis, shape[axis])


def _fresh(values: Array, spec: Spec, operands: Sequence[Array]) -> Array:
    """`values` as a C-ordered array of `spec` with memory of its own."""
    kind = resident_kind(operands[0])
    if isinstance(values, kind.xp.ndarray) and (values.shape, values.dtype) == spec:
        owned = values.flags.c_contiguous and not any(kind.xp.may_share_memory(values, each) for each in operands)
        if owned and kind.writable(values):
            return values
    result = kind.empty(Layout.dense(spec), operands[0])
    copy_into(result, values)
    return result


class Schedule:
    """How to evaluate a problem that has terms."""

    def __init__(self, problem: Problem, positions: bool) -> None:
        self.first_sum, self.problem = _summed_first(problem)
        statement, dtype = problem.statement, problem.result.dtype
        self.lowering = lowering_for(self.problem)
        self.steps = _steps(self.problem, self.lowering)
        self.tile_count = math.prod(-(-size // self.steps[name]) for name, size in self.problem.ranges.items())
        self.merges = any(self.steps[name] < self.problem.ranges[name] for name in statement.contested)
        returns: Any = "both" if positions or (statement.selects and self.merges) else "values"
        self.wanted = Wanted(dtypes.working(dtype) if self.merges else dtype, returns)
        self.first_box = Box(self.problem, next(self.boxes()))
        is_whole = self.tile_count == 1 and returns == "values"
        self.shortcut = self.lowering.shortcut(self.first_box, self.wanted) if is_whole else None

    @property
    def algorithm(self) -> str:
        start = "sum, then " if self.first_sum else ""
        return start + self.lowering.algorithm + (f", in {self.tile_count} chunks" if self.tile_count > 1 else "")

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        return tuple(each for each in (self.first_sum, *self.lowering.primitives(self.first_box, self.wanted)) if each)

    def boxes(self) -> Iterator[dict[str, range]]:
        """In the order of the loops."""
        for number in range(self.tile_count):
            box = {}
            for name, size in reversed(self.problem.ranges.items()):
                step = self.steps[name]
                number, place = divmod(number, -(-size // step))
                box[name] = range(size)[place * step : (place + 1) * step]
            yield box

    def run(self, operands: Sequence[Array]) -> list[Array]:
        problem, statement, xp = self.problem, self.problem.statement, namespace(operands[0])
        arrays = dict(zip(problem.names, operands, strict=True))
        if self.first_sum:
            arrays[statement.factors[0].name] = apply(self.first_sum, arrays[statement.factors[0].name])
        if self.shortcut:
            primitive, views = self.shortcut
            pairs = zip(views, primitive.operands, strict=True)
            viewed = [arrays[name].transpose(order).reshape(spec.shape) for (name, order), spec in pairs]
            with contextlib.suppress(IndexError):  # a tile will find the fault again, and point at the text
                return [apply(primitive, *viewed).reshape(problem.result.shape)]
        tiles = (Tile(problem, box, arrays) for box in self.boxes())
        if self.tile_count == 1:
            return self.lowering.block(next(tiles), self.wanted)
        shape, dtype = problem.result.shape, self.wanted.dtype
        if self.merges and not statement.selects and dtypes.kind(dtype) in "fc":
            dtype = dtypes.promote(dtype, FLOAT64)  # so that accuracy does not depend on the number of tiles
        totals = [xp.zeros(shape, dtype), *([xp.full(shape, -1, INT64)] if self.wanted.returns == "both" else [])]
        for tile in tiles:
            parts, block = (
                [tile.part(statement.output, total) for total in totals],
                self.lowering.block(tile, self.wanted),
            )
            if not self.merges:
                for part, values in zip(parts, block, strict=True):
                    part[...] = values
            elif statement.selects:
                _contest(tile, *parts, *block)
            else:
                parts[0] += block[0]
        return totals


def _contest(tile: Tile, best: Array, winners: Array, values: Array, positions: Array) -> None:
    """Let a tile's winners take the slots in which they beat those of earlier tiles."""
    statement, offset = tile.statement, 0
    for name in statement.contested:
        offset = offset * tile.problem.ranges[name] + tile.values[name].start
    wins, values = positions >= 0, cast(values, best.dtype)
    if statement.reducer != "replace":
        better = {"max": operator.gt, "min": operator.lt}[statement.reducer](values, best)
        wins = wins & ((winners < 0) | better | ((values != values) & (best == best)))
    best[...], winners[...] = tile.xp.where(wins, values, best), tile.xp.where(wins, positions + offset, winners)


def _summed_first(problem: Problem) -> tuple[AxisReduce | None, Problem]:
    """Summing each row that is looked up is looking up the rows' sums, which is less work for a small table."""
    statement = problem.statement
    table, *others = statement.terms
    axes = tuple(axis for axis, name in table.sliced.items() if name in statement.reduced)
    shape, dtype = problem.specs[table.name]
    read_once = [access.name for access in statement.reads].count(table.name) == 1
    if statement.reducer != "sum" or others or not (axes and table.computed and read_once):
        return None, problem
    if math.prod(shape) > 2 * problem.count(table.variables):
        return None, problem
    total = AxisReduce(shape, axes, "sum", dtype, dtypes.working(problem.result.dtype), keepdims=True)
    ranges = problem.ranges | {table.sliced[axis]: 1 for axis in axes}
    operands = problem.specs | {table.name: total.results[0]}
    return total, replace(problem, operands=tuple(operands.values()), sizes=tuple(ranges.values()))


def _steps(problem: Problem, lowering: Lowering) -> dict[str, int]:
    """How many values of each variable a tile takes. Outer loops are cut first."""
    steps, temporaries = problem.ranges | dict.fromkeys(lowering.one_at_a_time, 1), lowering.temporaries()
    most = max(CHUNK, math.prod(problem.result.shape))
    if all(math.prod(steps[name] for name in variables) <= most for variables in temporaries):
        return steps
    if not problem.statement.output.computed:  # otherwise each tile costs as much as the whole output
        most = CHUNK
    for variables in temporaries:
        for name in problem.statement.variables:
            size = math.prod(steps[each] for each in variables)
            if name in variables and size > most:
                steps[name] = max(most // (size // steps[name]), 1)
    return steps
