"""What the families' planners share: the form of a list of kernels, and the names that the compiled code takes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from adjoint_kernels.backends.cpu.machine import Machine
from adjoint_kernels.lazy import import_module
from adjoint_kernels.plugin import Array, Layout, Plan, Statistic, dtypes
from adjoint_kernels.pyx import runtime

LINE_BYTES = 64  # of a cache
FLOAT32_COUNTS = 2**24  # it holds every whole number up to this

Job = TypeVar("Job")


def always(job: object) -> bool:
    return True


class Kernel(NamedTuple, Generic[Job]):
    """One entry of a family's list. The first that both accepts and suits a job runs it."""

    name: str
    plan: Callable[[Job], Plan]
    """Its `algorithm` holds any details that `explain` shows after the name."""
    accepts: Callable[[Job], object] = always
    """Whether it gives the right result."""
    suits: Callable[[Job], object] = always
    """Whether it is faster than those after it. Only asked of a job that it accepts."""


class Target(NamedTuple):
    """What to plan for."""

    isa: str
    machine: Machine
    forced: str | None = None
    """The name of a kernel to use wherever it accepts the job, for tests and for timing."""

    def compiled(self, family: str) -> Any:
        return _compiled(self.isa, family)

    def choose(self, kernels: Sequence[Kernel[Job]], job: Job) -> Plan:
        if self.forced:
            kernels = [*(each._replace(suits=always) for each in kernels if each.name == self.forced), *kernels]
        for name, plan, accepts, suits in kernels:
            if accepts(job) and suits(job):
                details, run = plan(job)
                return Plan(name + details, run)
        raise AssertionError("the last kernel of a list takes every job")

    def driven(
        self,
        kernel: object,
        work: float,
        details: str = "",
        on_fault: Callable[[tuple[Array, ...]], bool | None] | None = None,
        table_bytes: int = 0,
    ) -> Plan:
        """The plan that runs a kernel on as many threads as its work repays. `Driver` describes the arguments."""
        workers = self.machine.workers(work)
        if workers == 1 and callable(kernel):  # so that the plan of a small call keeps nothing else alive
            kernel = kernel(1)
        return Plan(details, runtime.Driver(kernel, workers, on_fault, table_bytes))


def through(between: Layout, first: Callable[..., object], then: Callable[..., object]) -> Callable[..., None]:
    """A run in which `first` makes a temporary array of the first operand, and `then` takes that in its place."""

    def run(x: Array, *others: Array) -> None:
        held = runtime.empty(*between)
        first(x, held)
        then(held, *others)

    return run


@functools.cache
def _compiled(isa: str, family: str) -> Any:
    return import_module(f"adjoint_kernels.pyx.{isa}.{family}")


@functools.cache
def dtype_member(dtype: dtypes.DType) -> int:
    """Its member of the C++ `DType`."""
    if dtype == dtypes.BOOL:
        return runtime.DType["boolean"]
    return runtime.DType["bf16" if dtype.name == "bfloat16" else f"{dtype.kind}{8 * dtype.itemsize}"]


REDUCER_MEMBERS = dict(runtime.Reducer.__members__)


class Quantile(NamedTuple):
    """The struct of pyx/core/quantiles.hpp."""

    q: float
    method: int


def quantiles_of(statistic: Statistic) -> list[Quantile]:
    return [Quantile(q, runtime.Interpolation[statistic.method]) for q in statistic.qs]


def first_layer(result: Layout, statistic: Statistic) -> Layout:
    """The results of the first q, if there is an axis of them."""
    return Layout(result.shape[1:], result.dtype, result.strides[1:]) if statistic.q_axis else result


def widest_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """The type of 64 bits that keeps the order of such values."""
    return dtypes.FLOAT64 if dtypes.is_float(dtype) else dtype if dtype == dtypes.UINT64 else dtypes.INT64


def ranking_dtype(dtype: dtypes.DType) -> dtypes.DType:
    """The narrowest that holds every such value, of those that vectors of terms are ranked in."""
    return dtype if dtypes.outgrows_floats(dtype) else dtypes.promote(dtype, dtypes.FLOAT32)


def ceil_div(count: int, by: int) -> int:
    return -(-count // by)


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def even_piece(count: int, most: int, unit: int = 1) -> int:
    """The length of the fewest near-equal pieces that are at most `most`, as a multiple of `unit`."""
    return round_up(count if count <= most else ceil_div(count, ceil_div(count, most)), unit)
