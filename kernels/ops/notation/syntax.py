"""A parsed statement, and a statement whose sizes and dtypes are known."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from adjoint_kernels.lazy import cached_property
from adjoint_kernels.primitives.geometry import Shape, Spec

Names: TypeAlias = tuple[str, ...]
Span: TypeAlias = tuple[int, int]  # where in the text

_SHOWN = 60  # characters on each side of a fault


def distinct(groups: Iterable[Names]) -> Names:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def groups_of(name: str) -> Names:
    """The names of a packed index's order and starts among the operands. No statement can spell them."""
    return f"{name}'s order", f"{name}'s starts"


def pointing(text: str, span: Span, message: str) -> str:
    """`message`, then the text with `span` underlined."""
    start, end = span[0], min(span[1], span[0] + _SHOWN)
    first = max(start - _SHOWN, 0)
    line = "".join(c if c.isprintable() else " " for c in text[first : end + _SHOWN])
    return f"{message}\n    {line}\n    {' ' * (start - first)}{'^' * max(end - start, 1)}"


@dataclass(frozen=True)
class Variable:
    name: str
    span: Span = (0, 0)

    @property
    def variables(self) -> Names:
        return (self.name,)


@dataclass(frozen=True)
class Constant:
    value: int
    span: Span = (0, 0)

    @property
    def variables(self) -> Names:
        return ()


@dataclass(frozen=True)
class Arithmetic:
    operator: str
    left: "Expression"
    right: "Expression"
    span: Span = (0, 0)

    @cached_property
    def variables(self) -> Names:
        return distinct([self.left.variables, self.right.variables])


@dataclass(frozen=True)
class Access:
    """An element of an operand or of the output."""

    name: str
    subscripts: tuple["Expression", ...]
    span: Span = (0, 0)

    @cached_property
    def variables(self) -> Names:
        return distinct(subscript.variables for subscript in self.subscripts)

    @cached_property
    def sliced(self) -> dict[int, str]:
        """The axes that are merely run along: their subscript is a bare variable that no other one uses."""
        uses = [name for subscript in self.subscripts for name in subscript.variables]
        bare = {axis: each.name for axis, each in enumerate(self.subscripts) if isinstance(each, Variable)}
        return {axis: name for axis, name in bare.items() if uses.count(name) == 1}

    @cached_property
    def computed(self) -> Shape:
        """The other axes, which need an index array."""
        return tuple(axis for axis in range(len(self.subscripts)) if axis not in self.sliced)

    @cached_property
    def order(self) -> Shape:
        """The axes, with the computed ones brought together at the first of them."""
        first = self.computed[0] if self.computed else 0
        return (*range(first), *self.computed, *(axis for axis in self.sliced if axis >= first))


Expression: TypeAlias = Variable | Constant | Arithmetic | Access


def accesses(expression: Expression) -> Iterator[Access]:
    """Those in an expression, itself included, from left to right."""
    if isinstance(expression, Access):
        yield expression
        for subscript in expression.subscripts:
            yield from accesses(subscript)
    elif isinstance(expression, Arithmetic):
        yield from accesses(expression.left)
        yield from accesses(expression.right)


@dataclass(frozen=True)
class Statement:
    """`output = reducer(the product of factors)`, over all values of the variables. `=` is the reducer "replace"."""

    text: str
    output: Access
    reducer: str
    factors: tuple[Access, ...]
    guard: Access | None = None
    """Only gradients have one: a term is 0 where it is negative."""

    @cached_property
    def terms(self) -> tuple[Access, ...]:
        """What is read to make a term."""
        return self.factors if self.guard is None else (*self.factors, self.guard)

    @cached_property
    def reads(self) -> tuple[Access, ...]:
        """Every access to an operand."""
        return tuple(access for part in (*self.output.subscripts, *self.terms) for access in accesses(part))

    @cached_property
    def variables(self) -> Names:
        """In order of first appearance, which is the order of the loops."""
        return distinct(access.variables for access in (self.output, *self.terms))

    @cached_property
    def reduced(self) -> Names:
        return self.variables[len(self.output.variables) :]

    @cached_property
    def contested(self) -> Names:
        """The variables that can differ between the terms of one slot. A position counts row-major through them."""
        return tuple(name for name in self.variables if name not in self.output.sliced.values())

    @cached_property
    def selects(self) -> bool:
        """Whether a slot keeps one of several terms."""
        return self.reducer != "sum" and bool(self.contested)

    def points(self, access: Access) -> Names:
        """The variables of its computed subscripts, in the order of the loops."""
        return tuple(name for name in self.variables if name in access.variables and name not in access.sliced.values())


@dataclass(frozen=True)
class Problem:
    """A statement, with the spec of each operand, the range of each variable, and the spec of the output."""

    statement: Statement
    names: Names
    operands: tuple[Spec, ...]
    sizes: Shape
    result: Spec

    @cached_property
    def specs(self) -> dict[str, Spec]:
        return dict(zip(self.names, self.operands, strict=True))

    @cached_property
    def ranges(self) -> dict[str, int]:
        return dict(zip(self.statement.variables, self.sizes, strict=True))

    def spec_of(self, access: Access) -> Spec:
        return self.result if access is self.statement.output else self.specs[access.name]

    def count(self, variables: Iterable[str]) -> int:
        return math.prod(self.ranges[name] for name in variables)
