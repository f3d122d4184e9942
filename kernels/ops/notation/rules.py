"""The gradient rule of defined ops. A statement's derivatives are statements, so they are lowered like any other."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from adjoint_kernels import dtypes
from adjoint_kernels.dispatch import apply
from adjoint_kernels.dispatch.gradients import Derivative, per_operation
from adjoint_kernels.dtypes import INT64
from adjoint_kernels.ops.indexing.rules import ScatterDerivative
from adjoint_kernels.ops.notation.evaluation import Evaluation
from adjoint_kernels.ops.notation.syntax import (
    Access,
    Arithmetic,
    Constant,
    Expression,
    Problem,
    Statement,
    Variable,
    groups_of,
)
from adjoint_kernels.primitives import Scatter
from adjoint_kernels.primitives.geometry import Array, Spec


class EvaluationDerivative(Derivative[Evaluation], of=Evaluation):
    @classmethod
    def recording(cls, operation: Evaluation) -> Evaluation:
        return _with_positions(operation) if operation.problem.statement.selects else operation

    @classmethod
    def ignores(cls, operation: Evaluation, places: Sequence[int]) -> Iterable[int]:
        problem = operation.problem
        read = [access.name for access in problem.statement.reads]
        return places if len(places) == 1 and read.count(problem.names[places[0]]) == 1 else ()

    def gradient(self, place: int, cotangent: Array) -> Array:
        problem = self.operation.problem
        if scatter := self.as_scatter():
            return scatter.gradient(len(scatter.given) - 1, cotangent)
        return self.total([(each, cotangent) for each in _gradients(problem, problem.names[place])])

    def tangent(self, tangents: Sequence[Array | None]) -> Array:
        problem = self.operation.problem
        moved = {name: tangent for name, tangent in zip(problem.names, tangents, strict=True) if tangent is not None}
        return self.total([(each, moved[name]) for name, each in _tangents(problem, tuple(moved))])

    def as_scatter(self) -> Derivative[Scatter] | None:
        """A selection that is just a scatter of its operands has the same positions, and a cheaper rule."""
        problem, schedule = self.operation.problem, self.operation.schedule
        if not (problem.statement.selects and schedule and schedule.shortcut):
            return None
        scatter, views = schedule.shortcut
        if not isinstance(scatter, Scatter) or any(list(order) != sorted(order) for _, order in views):
            return None
        operands = [self.given[problem.names.index(name)] for name, _ in views]
        return ScatterDerivative.specialised(scatter)(scatter, operands, self.outputs)

    def total(self, parts: Sequence[tuple[Evaluation, Array]]) -> Array:
        """The sum of derived statements, each of which reads one more array: its seed."""
        problem, found = self.operation.problem, []
        arrays = dict(zip((*problem.names, _POSITIONS), (*self.given, *self.outputs[1:]), strict=False))
        for evaluation, seed in parts:
            arrays[_seed_name(problem)] = seed
            found.append(apply(evaluation, *(arrays[name] for name in evaluation.problem.names)))
        return sum(found[1:], found[0])


_POSITIONS = "<positions>"  # no statement can spell such a name


def _seed_name(problem: Problem) -> str:
    return max(problem.names, key=len) + "'"


@per_operation
def _with_positions(operation: Evaluation) -> Evaluation:
    return replace(operation, positions=True)


@per_operation
def _gradients(problem: Problem, name: str) -> list[Evaluation]:
    """For each factor that reads the operand `name`, the sum in which it trades places with the output."""
    linear, seed = _as_sum(problem), _seed_name(problem)
    statement, cotangent = linear.statement, replace(linear.statement.output, name=seed)
    parts = [
        replace(statement, output=factor, factors=(cotangent, *statement.factors[:i], *statement.factors[i + 1 :]))
        for i, factor in enumerate(statement.factors)
        if factor.name == name
    ]
    result = Spec(problem.specs[name].shape, _part_dtype(problem, len(parts)))
    return [Evaluation(_problem(part, linear.specs | {seed: problem.result}, linear.ranges, result)) for part in parts]


@per_operation
def _tangents(problem: Problem, moved: tuple[str, ...]) -> list[tuple[str, Evaluation]]:
    """For each factor that reads one of `moved`, that operand's name and the sum with its tangent in its place."""
    linear, seed = _as_sum(problem), _seed_name(problem)
    factors, parts = linear.statement.factors, []
    places = [i for i, factor in enumerate(factors) if factor.name in moved]
    result = Spec(problem.result.shape, _part_dtype(problem, len(places)))
    for i in places:
        name = factors[i].name
        part = replace(linear.statement, factors=(*factors[:i], replace(factors[i], name=seed), *factors[i + 1 :]))
        specs = linear.specs | {seed: problem.specs[name]}
        parts.append((name, Evaluation(_problem(part, specs, linear.ranges, result))))
    return parts


def _part_dtype(problem: Problem, count: int) -> dtypes.DType:
    return problem.result.dtype if count == 1 else dtypes.working(problem.result.dtype)


def _problem(statement: Statement, specs: Mapping[str, Spec], ranges: Mapping[str, int], result: Spec) -> Problem:
    names = tuple(dict.fromkeys(access.name for access in statement.reads))
    names += tuple(group for name in names for group in groups_of(name) if group in specs)
    sizes = tuple(ranges[name] for name in statement.variables)
    return Problem(statement, names, tuple(specs[name] for name in names), sizes, result)


def _as_sum(problem: Problem) -> Problem:
    """A sum with the same derivative. A selection's has one term for each slot: the one at the recorded position."""
    statement = problem.statement
    if not statement.selects or 0 in problem.sizes:
        return replace(problem, statement=replace(statement, reducer="sum"))
    output = statement.output
    axes = [output.sliced.get(axis, f"<axis {axis}>") for axis in range(len(output.subscripts))]
    slot = tuple(map(Variable, axes))
    position, stride, winner = Access(_POSITIONS, slot), 1, {}
    for name in reversed(statement.contested):
        quotient = Arithmetic("//", position, Constant(stride)) if stride > 1 else position
        winner[name] = Arithmetic("%", quotient, Constant(problem.ranges[name]))  # valid even at position -1
        stride *= problem.ranges[name]
    factors = tuple(_substituted(factor, winner) for factor in statement.factors)
    guard = position if output.computed else None  # otherwise every slot has a winner
    summed = Statement(statement.text, replace(output, subscripts=slot), "sum", factors, guard)
    specs = problem.specs | {_POSITIONS: Spec(problem.result.shape, INT64)}
    return _problem(summed, specs, dict(zip(axes, problem.result.shape, strict=True)), problem.result)


def _substituted(access: Access, values: Mapping[str, Expression]) -> Access:
    def visit(expression: Expression) -> Expression:
        match expression:
            case Variable(name):
                return values.get(name, expression)
            case Arithmetic(_, left, right):
                return replace(expression, left=visit(left), right=visit(right))
            case Access():
                return _substituted(expression, values)
        return expression

    return replace(access, subscripts=tuple(map(visit, access.subscripts)))
