"""Symbolic sizes as Python integers, so that an op's own checks work out the shapes of its results for a compiler."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

from adjoint_kernels.arguments import Symbolic

_UNKNOWN = 1009  # stands for a size that depends on data
_LIMIT = 2**31  # a comparison with more only checks for overflow, which the real call does again


def example(size: Any) -> int:
    """Its value in the call that is being traced."""
    if isinstance(size, torch.SymInt):
        return _UNKNOWN if size.node.hint is None else int(size.node.hint)
    return operator.index(size)


def sized(size: Any) -> int:
    return Size(size) if isinstance(size, torch.SymInt) and not size.node.expr.is_number else int(size)


def symbol(size: Any) -> Any:
    return size.symbol if isinstance(size, Size) else size


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def forward(a: Any, b: Any) -> Any:
        return sized(function(symbol(a), symbol(b)))

    return forward, lambda a, b: forward(b, a)


def _guarded(compare: Callable[[Any, Any], Any]) -> Any:
    def method(a: Any, b: Any) -> Any:
        holds = compare(operator.index(a), operator.index(b))
        if abs(operator.index(b)) >= _LIMIT:
            return holds
        return (guard_or_true if holds else guard_or_false)(compare(symbol(a), symbol(b)))

    return method


class Size(Symbolic):
    """Arithmetic keeps the symbol, and an ordering becomes a guard of the compiled program.

    Equality is that of the examples. Ops test it to check their arguments, and the real call checks them again.
    """

    symbol: torch.SymInt

    def __new__(cls, symbol: torch.SymInt) -> "Size":
        size = super().__new__(cls, example(symbol))
        size.symbol = symbol
        return size

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __lt__, __le__, __gt__, __ge__ = map(_guarded, (operator.lt, operator.le, operator.gt, operator.ge))

    def __neg__(self) -> int:
        return sized(-self.symbol)

    def __abs__(self) -> int:
        return sized(abs(self.symbol))

    def __bool__(self) -> bool:
        return bool(_guarded(operator.ne)(self, 0))

    def __int__(self) -> int:
        """Fixes it, for this compilation."""
        return int(self.symbol)

    def __hash__(self) -> int:
        return id(self)  # or a cache would take it for its example
