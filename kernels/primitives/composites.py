"""An operation is a primitive, or a composite that is written in primitives."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.geometry import Array, Spec

Inner = TypeVar("Inner", bound=Primitive)


class Composite(Protocol):
    """An operation that is written in primitives and elementwise functions, so every backend has it.

    `run` is given `Resident` arrays: other kinds treat the operation as a whole, with its own rule, unless
    `adapters.operations` lists it as portable.
    """

    def __hash__(self) -> int: ...

    @property
    def operands(self) -> tuple[Spec, ...]: ...

    @property
    def results(self) -> tuple[Spec, ...]: ...

    @property
    def algorithm(self) -> str: ...

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        """Those that do its main work, for `explain`."""

    def run(self, *operands: Array) -> Any: ...


class Wrapper(NamedTuple, Generic[Inner]):
    """The base of a composite that stands in for one primitive, with the same operands and results."""

    inner: Inner
    argument: Any = None
    """The op's argument that the primitive cannot take."""

    @property
    def operands(self) -> tuple[Spec, ...]:
        return self.inner.operands

    @property
    def results(self) -> tuple[Spec, ...]:
        return self.inner.results

    @property
    def primitives(self) -> tuple[Inner, ...]:
        return (self.inner,)


Operation: TypeAlias = Primitive | Composite


def is_variadic(operation: Operation) -> bool:
    """Whether its values, and so their cotangents, come as a tuple."""
    return getattr(operation, "variadic", False)


def is_ragged(operation: Operation) -> bool:
    """Whether its operands' values decide how long its results are. `results` then gives the most they can be."""
    return getattr(operation, "ragged", False)


def each_quantile(operation: Any) -> list[Any]:
    """For an operation of several q, the same for each of them. For any other, nothing."""
    if isinstance(operation, Wrapper):
        return [operation._replace(inner=each) for each in each_quantile(operation.inner)]
    statistic = getattr(operation, "statistic", None)
    if statistic is None or not statistic.q_axis:
        return []
    return [operation._replace(statistic=statistic._replace(q=q)) for q in statistic.qs]


def packed(operation: Operation, results: Sequence[Array]) -> Any:
    return tuple(results) if len(results) > 1 or is_variadic(operation) else results[0]


def as_tuple(result: Any) -> tuple[Array, ...]:
    return result if isinstance(result, tuple) else (result,)
