"""What a backend is: something that turns a task into a plan, or declines it."""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple, Protocol, cast

from adjoint_kernels.primitives import Primitive
from adjoint_kernels.primitives.composites import each_quantile
from adjoint_kernels.primitives.geometry import Array, Layout

API_VERSION = 3


class BackendError(RuntimeError):
    """The backend that was asked for is unknown, or cannot be used here.

    >>> try:
    ...     use_backend("abacus")
    ... except BackendError as error:
    ...     print(str(error).partition(" (")[0])
    cannot use backend 'abacus': no backend has this name
    """


class Task(NamedTuple):
    """One primitive, on arrays of known layouts.

    Operands are in native byte order, with any strides, and aligned unless the backend `reads_unaligned`.
    Results are dense in some axis order, hold garbage, and overlap no operand.
    Only primitives with indices to check ever have empty results.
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


def plan_each_quantile(task: Task, plan: Callable[[Task], Plan]) -> Plan:
    """`plan(task)`, for a planner that takes one q at a time: a task of several becomes a task for each.

    >>> median = WindowReduce((Sliding(9, 1, 9),), "quantile", dtypes.FLOAT64, dtypes.FLOAT64)
    >>> quartiles = median._replace(statistic=Statistic(q=(0.25, 0.75)))
    >>> task = Task(quartiles, (Layout.dense(quartiles.operands[0]),), (Layout.dense(quartiles.results[0]),))
    >>> plan_each_quantile(task, lambda one: Plan(f"to shape {one.results[0].shape}", print)).algorithm
    'to shape (1,), for each q'
    """
    if not (primitives := each_quantile(task.primitive)):
        return plan(task)
    shape, dtype, strides = task.results[0]
    results = (Layout(shape[1:], dtype, strides[1:]),)
    parts = [plan(task._replace(primitive=each, results=results)) for each in primitives]

    def run(*arrays: Array) -> None:
        for number, part in enumerate(parts):
            part.run(*arrays[:-1], arrays[-1][number, ...])

    return Plan(f"{parts[0].algorithm}, for each q", run)


class Backend(Hashable, Protocol):
    name: str
    device: str
    """Where its arrays live: "cpu" for NumPy's, "cuda" for CuPy's."""

    def plan(self, task: Task) -> Plan | None:
        """A plan, or None to leave the task to the device's built-in backend."""


class Plugin(Backend, Protocol):
    """The class that an entry point names. It is called with no arguments, and may raise `BackendError`."""

    api_version: ClassVar[int]
    """The `API_VERSION` that it was written for, as a literal: the imported one would always match."""


def check_interface(backend: Any) -> Backend:
    """`backend`, or a `TypeError` that says what keeps it from being one.

    >>> check_interface(dict)
    Traceback (most recent call last):
    TypeError: a backend must be an instance, not the class dict
    """
    if isinstance(backend, type):
        raise TypeError(f"a backend must be an instance, not the class {backend.__name__}")
    if not callable(getattr(backend, "plan", None)):
        raise TypeError(f"a backend must be a name, such as 'cpu', or have a method plan(task), unlike {backend!r}")
    if not isinstance(name := getattr(backend, "name", None), str):
        raise TypeError(f"a backend's name must be a string, not {name!r}")
    if (device := getattr(backend, "device", None)) not in ("cpu", "cuda"):
        raise TypeError(f"a backend's device must be 'cpu' or 'cuda', not {device!r}")
    if not isinstance(backend, Hashable):
        raise TypeError(f"a backend must be hashable, as its plans are cached, and {type(backend).__name__} is not")
    return cast(Backend, backend)
