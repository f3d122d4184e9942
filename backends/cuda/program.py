"""A task as a list of launches, with the scratch memory that they need. Planning touches no device."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from adjoint_kernels.backends.cuda.arguments import Argument, Fields, Pointer
from adjoint_kernels.backends.cuda.catalogue import KERNELS, THREADS
from adjoint_kernels.backends.cuda.reducers import Terms, destination
from adjoint_kernels.plugin import Loop, Shape, Task, dtypes, merged_loops

VECTOR_BYTES = 16
SECTOR = 8  # the float32 values that memory moves as one
BUSY_THREADS = 2**18  # enough to fill a large GPU. It is no property of the device, so that bits are not either.
MOST_FLOAT32_TERMS = 1024  # that are added one after another, which bounds a float32 sum's error
WORKSPACE_BYTES = 32 * 2**20  # for cuBLAS, whose manual advises this much for an H100


class Launch(NamedTuple):
    kernel: str
    blocks: int
    argument: Argument


class Matrix(NamedTuple):
    """An operand of cuBLAS, which takes columns to be contiguous."""

    values: Pointer
    transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    """`result = a @ b`, or `result += a @ b`, with a dense result of `m` rows and `n` columns for each batch."""

    a: Matrix
    b: Matrix
    result: Pointer
    m: int
    n: int
    k: int
    batches: int
    source: dtypes.DType
    dtype: dtypes.DType
    adds: bool
    workspace: Pointer

    @property
    def kernel(self) -> str:
        return "cuBLAS"


def cover(count: int, by: int) -> int:
    return -(-count // by)


def power_of_two(limit: float, least: int, most: int) -> int:
    """The largest up to `limit`, kept within the bounds."""
    return max(least, min(most, 1 << max(int(limit), 1).bit_length() - 1))


def extents(shape: Shape, *strides: Sequence[int], order: Iterable[int] | None = None) -> list[Loop]:
    """The fewest axes, outermost first, that visit the same elements in the same order. There is at least one."""
    axes = range(len(shape)) if order is None else order
    loops = merged_loops(Loop(shape[axis], tuple(array[axis] for array in strides)) for axis in axes)
    return loops or [Loop(1, (0,) * len(strides))]


def count_of(axes: Iterable[Loop]) -> int:
    return math.prod(axis.size for axis in axes)


def walk(axes: Sequence[Loop]) -> Fields:
    return {"rank": len(axes), "extents": [{"size": size, "strides": strides} for size, strides in reversed(axes)]}


class Program:
    def __init__(self, task: Task, misaligned: Shape, has_cublas: Callable[[], bool]) -> None:
        self.task, self.has_cublas = task, has_cublas
        self._misaligned = misaligned
        self.checks: list[Launch | Gemm] = []
        """These run first, and set a flag that lies where the first scratch memory otherwise does."""
        self.launches: list[Launch | Gemm] = []
        self.scratch_bytes: list[int] = []
        self.first_result = len(task.operands)
        self.first_scratch = len(task.operands) + len(task.results)

    @property
    def algorithm(self) -> str:
        return ", ".join(dict.fromkeys(launch.kernel for launch in (*self.checks, *self.launches))) or "no kernel"

    def aligned(self, *pointers: Pointer | None) -> bool:
        """Whether they all start on a vector's boundary. This must never change how a result is rounded."""
        return not any(pointer and pointer.place in self._misaligned for pointer in pointers)

    def streams(self, terms: Terms, results: Fields) -> bool:
        """Whether a pass from `terms` to `results` may use vector loads and stores."""
        return self.aligned(terms.values, terms.extra, results["values"], results["extra"])

    def result(self, number: int = 0) -> Pointer:
        return Pointer(self.first_result + number)

    def values_and_positions(self, returns: str) -> tuple[Pointer | None, Pointer | None]:
        first, second = self.result(0), self.result(1)
        return {"values": (first, None), "positions": (None, first), "both": (first, second)}[returns]

    def scratch(self, count: int, itemsize: int) -> Pointer:
        self.scratch_bytes.append(count * itemsize)
        return Pointer(self.first_scratch + len(self.scratch_bytes) - 1)

    def partials(self, terms: Terms, count: int, average: str = "total") -> tuple[Fields, Terms]:
        """Where a pass over `terms` leaves its results, and what the next pass makes of them."""
        values = self.scratch(count, terms.reducer.partial.itemsize)
        extra = self.scratch(count, 8) if terms.carries else None
        return destination(values, extra, terms.reducer.partial, average), terms.continued(values, extra)

    def launch(self, kernel: str, threads: int, /, **fields: Any) -> None:
        blocks = cover(threads, THREADS)
        if blocks >= 2**31:
            raise MemoryError(f"the task needs {threads} threads, which is more than a GPU can start")
        if blocks:  # CuPy would make a grid of no blocks into one of one
            queue = self.checks if kernel == "check" else self.launches
            queue.append(Launch(kernel, blocks, Argument(KERNELS[kernel].struct, fields)))
