"""`define`: ops from statements in Tensor Comprehensions notation. The rest of this package loads on first use."""

from collections.abc import Callable
from typing import Any

from adjoint_kernels.lazy import import_module


def define(statement: str, *operand_names: str) -> Callable[..., Any]:
    """An op, `op(*operands, shape=None)`, that evaluates one statement. `vjp`, `jvp` and `explain` work on it.

    The operator is `=`, `+=!`, `max=!` or `min=!`, and the right side is a product of operands. A subscript on either
    side is an integer expression of variables, constants and lookups. A variable's range comes from its bare uses or
    from `shape`, which must give the size of each output axis that has a computed subscript. Unwritten slots are 0.

    >>> lut = define("O(b, n) +=! M(I(b, n), r)", "M", "I")
    >>> lut([[1, 2], [10, 20], [100, 200]], [[2, 0, 2]])
    array([[300,   3, 300]])
    >>> grad = define("G(I(b, n), r) +=! D(b, n)", "I", "D")
    >>> grad([[2, 0, 2]], [[1, 5, 1]], shape=(3, 2))
    array([[5, 5],
           [0, 0],
           [2, 2]])
    """
    defined: Callable[..., Any] = import_module(f"{__name__}.defined").DefinedOp(statement, *operand_names)
    return defined
