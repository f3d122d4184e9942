"""What a backend is: something that turns a task into a plan, or declines it."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

from adjoint_kernels.geometry import Layout
from adjoint_kernels.primitives import Primitive

API_VERSION = 1


class BackendError(RuntimeError):
    """The backend that was asked for is unknown, or cannot be used here."""


class Task(NamedTuple):
    """One primitive, on arrays of known layouts.

    Operands are aligned and in native byte order, with any strides. Results are dense in some axis order,
    hold garbage, and overlap no operand. Only primitives with indices to check ever have empty results.
    """

    primitive: Primitive
    operands: tuple[Layout, ...]
    results: tuple[Layout, ...]
    protected: bool = False
    """The results are the caller's own arrays: a bad index must be raised before anything is written."""
    in_place: bool = False
    """A scatter's result is its target, strides and all: touch only the slots that the indices name."""


class Plan(NamedTuple):
    """`run(*operands, *results)` fills the results. It is called many times, and from many threads at once."""

    algorithm: str
    run: Callable[..., object]


class Backend(Hashable, Protocol):
    name: str
    device: str
    """Where its arrays live: "cpu" for NumPy's, "cuda" for CuPy's."""

    def plan(self, task: Task) -> Plan | None:
        """A plan, or None to leave the task to the device's built-in backend."""
