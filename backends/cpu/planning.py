"""What the families' planners share: the form of a list of kernels, and the names that the compiled code takes."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from adjoint_kernels.backends.cpu.machine import Machine
from adjoint_kernels.lazy import import_module
from adjoint_kernels.plugin import Plan, Statistic, dtypes
from adjoint_kernels.pyx import runtime

LINE_BYTES = 64  # of a cache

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


def ceil_div(count: int, by: int) -> int:
    return -(-count // by)


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def even_piece(count: int, most: int, unit: int = 1) -> int:
    """The length of the fewest near-equal pieces that are at most `most`, as a multiple of `unit`."""
    return round_up(count if count <= most else ceil_div(count, ceil_div(count, most)), unit)
