"""Intel IPP's image filters, through ctypes. They have no threads, so each also enters with a band for each core."""

import ctypes
import functools
import importlib.metadata
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from adjoint_kernels import get_num_threads
from asv_benchmarks.tools import machine
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Array, Blur, Bordered, Filter, Job, Work

BUILDS = {"baseline": "y8", "avx2": "l9", "avx512": "k0"}
SUFFIXES, TYPE_CODES = {"uint8": "8u", "float32": "32f"}, {"uint8": 1, "float32": 13}
REPLICATE, CONSTANT, IN_MEMORY_ABOVE, IN_MEMORY_BELOW = 1, 6, 0x10, 0x20  # of IppiBorderType


class Size(ctypes.Structure):
    _fields_ = (("width", ctypes.c_int), ("height", ctypes.c_int))


# From the size and the border of a band, the arguments that follow its size.
Options = Callable[[Size, int], tuple[Any, ...]]


@functools.cache
def libraries() -> list[ctypes.CDLL]:
    """Those for this CPU. The wheel leaves out the links by which IPP would find them itself."""
    files = {file.name.split(".")[0]: str(file.locate()) for file in importlib.metadata.files("ipp") or ()}
    ctypes.CDLL(files["libippcore"]).ippInit()
    return [ctypes.CDLL(files[f"libipp{part}{BUILDS[machine.instruction_set()]}"]) for part in ("i", "cv")]


@functools.cache
def ipp(name: str) -> Callable[..., None]:
    function = next(getattr(library, f"ippi{name}") for library in libraries() if hasattr(library, f"ippi{name}"))

    def checked(*arguments: Any) -> None:
        if status := function(*arguments):
            raise RuntimeError(f"ippi{name} gave the status {status}")

    return checked


def workspaces(query: str, *arguments: Any, count: int = 1) -> list[Any]:
    sizes = [ctypes.c_int() for _ in range(count)]
    ipp(query)(*arguments, *map(ctypes.byref, sizes))
    return [ctypes.create_string_buffer(size.value) for size in sizes]


def zero(x: Array) -> Any:
    return ctypes.c_float() if x.dtype.kind == "f" else ctypes.c_uint8()


@functools.cache
def other_cores() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_num_threads())


def in_bands(name: str, x: Array, options: Options, border: int, count: int) -> Callable[[], Array]:
    function, step = ipp(f"{name}_{SUFFIXES[x.dtype.name]}_C1R"), x.strides[0]

    def band(top: int, end: int) -> Callable[[int], None]:
        size, source = Size(x.shape[1], end - top), ctypes.c_void_p(x[top:].ctypes.data)
        rest = options(size, border | IN_MEMORY_ABOVE * (top > 0) | IN_MEMORY_BELOW * (end < len(x)))
        return lambda result: function(source, step, ctypes.c_void_p(result + top * step), step, size, *rest)

    own, *others = itertools.starmap(band, itertools.pairwise(len(x) * n // count for n in range(count + 1)))

    def run() -> Array:
        result = np.empty_like(x)
        address = result.ctypes.data
        running = [other_cores().submit(other, address) for other in others]
        own(address)
        for other in running:
            other.result()
        return result

    return run


def filters(name: str, x: Array, rows: int, options: Options, border: int = REPLICATE) -> Entries:
    """`rows` are those of the window."""
    yield Entry("IPP", in_bands(name, x, options, border, 1))
    if (count := min(get_num_threads(), len(x) // rows)) > 1:
        yield Entry("IPP in bands", in_bands(name, x, options, border, count))


def box(reducer: str, x: Array, window: tuple[int, ...]) -> Entries:
    name = {"max": "FilterMaxBorder", "median": "FilterMedianBorder", "mean": "FilterBoxBorder", "sum": "SumWindow"}
    mask, fill = Size(*window[::-1]), ctypes.pointer(zero(x)) if reducer in ("mean", "sum") else zero(x)

    def options(size: Size, border: int) -> tuple[Any, ...]:
        scratch = workspaces(f"{name[reducer]}GetBufferSize", size, mask, TYPE_CODES[x.dtype.name], 1)
        return mask, border, fill, *scratch

    return filters(name[reducer], x, window[0], options, CONSTANT if reducer == "sum" else REPLICATE)


def dilation(x: Array, footprint: Array) -> Entries:
    mask, kind = Size(*footprint.shape[::-1]), f"{SUFFIXES[x.dtype.name]}_C1R"

    def options(size: Size, border: int) -> tuple[Any, ...]:
        state, scratch = workspaces(f"MorphologyBorderGetSize_{kind}", size, mask, count=2)
        ipp(f"MorphologyBorderInit_{kind}")(size, footprint.tobytes(), mask, state, scratch)
        return border, zero(x), state, scratch

    return filters("DilateBorder", x, len(footprint), options)


def blur(x: Array, bell: Array) -> Entries:
    mask, code = Size(len(bell), len(bell)), TYPE_CODES[x.dtype.name]

    def options(size: Size, border: int) -> tuple[Any, ...]:
        (state,) = workspaces("FilterSeparableGetSpecSize", mask, code, 1)
        ipp("FilterSeparableInit_32f")(bell.tobytes(), bell.tobytes(), mask, code, 1, state)
        return border, zero(x), state, *workspaces("FilterSeparableGetBufferSize", size, mask, code, code, 1)

    return filters("FilterSeparable", x, len(bell), options)


def entries(work: Work, job: Job) -> Entries:
    x = job.operands[0]
    if work.gradient or x.ndim != 2 or work.dtype not in SUFFIXES:
        return
    match work:
        case Filter():
            yield from box(work.reducer, x, work.window)
        case Bordered(is_disk=False):
            yield from box(work.reducer, x, work.mask.shape)
        case Bordered(reducer="max"):
            yield from dilation(x, work.mask)
        case Blur():
            yield from blur(x, work.bell)
