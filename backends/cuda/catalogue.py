"""Every kernel that can be launched. The list is closed, so that the tests can compile and run all of it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cuda.reducers import STRUCTS, Reducer

THREADS = 256
WARP = 32
GATHERED_WORDS = {1: "u8, 1", 2: "u16, 1", 4: "u32, 1", 8: "u64, 1", 16: "u64, 2"}  # by their size
SORTED_WORDS = {(4, 4): "int, u32", (4, 8): "int, u64", (8, 8): "i64, u64"}  # by the sizes of a key and its cargo
NETWORKS = (9, 25)  # the numbers of taps that are sorted in registers
STAGED_REDUCERS = ("Sum<float>", "Max<float>", "MaxBytes")  # the tuned ones that take footprints


class Kernel(NamedTuple):
    file: str
    struct: str
    resident_blocks: int = 4
    """How many blocks must fit on a multiprocessor. The compiler spends the registers that this leaves on keeping
    loads in flight; left to itself it would spill, or load one at a time, to fit eight."""


def _lookups() -> Iterator[tuple[str, Kernel]]:
    yield from ((name.lower(), Kernel("lookup.cu", name)) for name in ("Check", "Locate", "Convert", "Inscribe"))
    yield from ((f"gather<{word}>", Kernel("lookup.cu", "Gather")) for word in GATHERED_WORDS.values())
    for index in ("int", "i64"):
        yield f"entries<{index}>", Kernel("lookup.cu", "Entries")
        yield f"count_digits<{index}>", Kernel("sort.cu", "Sort")
    for (_, cargo_bytes), words in SORTED_WORDS.items():
        yield f"place_digits<{words}>", Kernel("sort.cu", "Sort", 4 if cargo_bytes == 4 else 3)


def _groups() -> Iterator[tuple[str, Kernel]]:
    for key in ("u32", "u64"):
        yield f"column_keys<{key}>", Kernel("groups.cu", "ColumnKeys")
        yield f"segment_quantiles<{key}>", Kernel("groups.cu", "SegmentQuantiles", 3)
    yield from ((f"softmax<{value}>", Kernel("groups.cu", "Softmax")) for value in ("float", "double"))
    for stored in ("Half", "float", "Any<double>", "Any<i64>"):
        yield f"row_dots<{stored}>", Kernel("groups.cu", "RowDots")


def _stencils() -> Iterator[tuple[str, Kernel]]:
    general = [reducer.name for reducer in STRUCTS.values() if reducer.general and reducer.name != "Comoments"]
    yield from ((f"reduce_taps<{name}, Staged>", Kernel("stencil.cu", "Staged")) for name in STAGED_REDUCERS)
    for reader in ("Staged", "Far"):
        yield from ((f"reduce_taps<{name}, {reader}>", Kernel("stencil.cu", reader, 2)) for name in general)
    for key, blocks in (("u32", 4), ("u64", 2)):
        yield f"select_taps<{key}>", Kernel("stencil.cu", "Staged", 2)
        yield from ((f"sort_taps<{key}, {taps}>", Kernel("stencil.cu", "Staged", blocks)) for taps in NETWORKS)
    yield from ((name, Kernel("stencil.cu", "Far", 2)) for name in ("select_far_taps", "reduce_pair_taps"))
    yield from _correlations()


def _correlations() -> Iterator[tuple[str, Kernel]]:
    for value in ("float", "double", "i64"):
        yield f"correlate<{value}, Staged>", Kernel("correlate.cu", "Staged", 2)
        yield f"separable<{value}>", Kernel("correlate.cu", "Staged", 4 if value == "float" else 2)
    yield from ((f"correlate<{value}, Far>", Kernel("correlate.cu", "Far", 2)) for value in ("double", "i64"))
    yield "window_dots", Kernel("correlate.cu", "Far")


def _products() -> Iterator[tuple[str, Kernel]]:
    yield from ((f"total<{value}>", Kernel("product.cu", "Total")) for value in ("float", "double"))
    for weights in ("Half", "float", "double"):
        kernel = Kernel("product.cu", "Product", 1 if weights == "double" else 2)
        yield f"tiles<{weights}>", kernel
        yield from ((f"panels<{weights}, {rows}>", kernel) for rows in (1, 4))
        yield from ((f"dots<{weights}, {form}>", kernel) for form in ("1, true", "8, true", "8, false"))


def _series() -> Iterator[tuple[str, Kernel]]:
    general = ["General<double>", "General<i64>"]
    moments = [reducer.name for reducer in STRUCTS.values() if not reducer.tiles]
    for kind in (*(f"Running<{name}>" for name in ("Sum<double>", *general)), "Recurring"):
        yield f"scan<{kind}>", Kernel("scan.cu", "Scan", 3)
    for kind in (*(f"Running<{name}>" for name in moments), "Smoothing"):
        yield f"scan<{kind}>", Kernel("scan.cu", "Scan", 1 if "Comoments" in kind else 2)
    yield "recur_in_order", Kernel("scan.cu", "Scan")
    for name in (*general, "WeightedPowers", *moments):
        yield f"reduce_ranges<{name}>", Kernel("ranges.cu", "RangeTree", 2 if name in moments else 4)
    yield from ((f"{step}_ranks", Kernel("ranges.cu", "WaveletLevel")) for step in ("mark", "move"))
    yield "rank_ranges", Kernel("ranges.cu", "RangeRanks")
    yield "line_keys", Kernel("ranges.cu", "LineKeys")
    yield "group_starts", Kernel("ranges.cu", "GroupStarts")
    yield "trail", Kernel("ranges.cu", "Trail")


def _resampling() -> Iterator[tuple[str, Kernel]]:
    yield "sample<float>", Kernel("sample.cu", "Sampling", 3)
    yield "sample<double>", Kernel("sample.cu", "Sampling", 2)
    yield "deposit", Kernel("sample.cu", "Deposit", 2)
    yield "settle", Kernel("sample.cu", "Settle")
    yield "sample_slopes", Kernel("sample.cu", "SampleSlopes", 2)
    yield "matrix_slopes", Kernel("sample.cu", "MatrixSlopes")
    yield "prefilter", Kernel("prefilter.cu", "Prefilter")
    yield from ((name.lower(), Kernel("distances.cu", name)) for name in ("Gaps", "Envelope"))


def _reductions(reducer: Reducer) -> Iterator[tuple[str, Kernel]]:
    for pack in sorted({1, reducer.pack}):
        direct = Kernel(
            "window.cu", "Direct", 2 if not reducer.tiles else 3 if reducer.general else 4 if pack > 1 else 5
        )
        yield f"direct<{reducer.name}, {pack}>", direct
        if reducer.scatters:
            blocks = 2 if not reducer.tiles else 3 if pack > 1 or reducer.general else 4
            yield f"segments<{reducer.name}, {pack}>", Kernel("segments.cu", "Segments", blocks)
    if reducer.scatters:
        yield f"narrow_segments<{reducer.name}>", Kernel("segments.cu", "Segments", 2 if reducer.general else 4)
    if reducer.next:
        fold = Kernel("window.cu", "Fold", 4 if reducer.tiles else 2)
        yield from ((f"fold<{reducer.name}, {pack}>", fold) for pack in sorted({1, reducer.fold_pack}))
        blocks = {4: 4, 8: 4, 16: 2}.get(reducer.state_bytes, 1)  # a thread holds a run of states
        yield f"tile<{reducer.name}>", Kernel("tile.cu", "Tile", blocks)


KERNELS = dict(itertools.chain(_lookups(), _groups(), _stencils(), _products(), *map(_reductions, STRUCTS.values())))
KERNELS.update(itertools.chain(_series(), _resampling()))
KERNELS["censor"] = Kernel("window.cu", "Censor")
KERNELS |= {f"winners<{stored}>": Kernel("tile.cu", "Tile") for stored in ("Half", "float")}


def _entry_point(kernel: str, number: int, parameter: str) -> str:
    _, struct, resident_blocks = KERNELS[kernel]
    bounds = f"__launch_bounds__(THREADS, {resident_blocks})"
    return f'extern "C" __global__ void {bounds} kernel_{number}(const __grid_constant__ {struct} {parameter})'


def source(kernels: Sequence[str]) -> str:
    """A translation unit whose entry points are kernel_0, kernel_1 and so on."""
    lines = [f'#include "{file}"' for file in dict.fromkeys(KERNELS[kernel].file for kernel in kernels)]
    lines += [f"{_entry_point(kernel, number, 'task')} {{ {kernel}(task); }}" for number, kernel in enumerate(kernels)]
    return "\n".join(lines)


def variant_source(kernel: str, known: str) -> str:
    """The same kernel_0 as `source` gives, but the compiler knows the fields of its argument that `known` sets."""
    (file, struct, _), head = KERNELS[kernel], _entry_point(kernel, 0, "given")
    return f'#define VARIANT\n#include "{file}"\n{head} {{\n{struct} task = given;\n{known}\n{kernel}(task); }}'
