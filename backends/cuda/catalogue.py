"""Every kernel that can be launched. The list is closed, so that the tests can compile and run all of it."""

from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cuda.reducers import REDUCERS

THREADS = 256
WARP = 32


class Kernel(NamedTuple):
    file: str
    struct: str
    resident_blocks: int = 1
    """How many blocks must fit on a multiprocessor, which caps the registers."""


KERNELS: dict[str, Kernel] = {
    "check": Kernel("lookup.cu", "Check"),
    "locate": Kernel("lookup.cu", "Locate"),
    "convert": Kernel("lookup.cu", "Convert"),
    **{f"gather<{word}>": Kernel("lookup.cu", "Gather") for word in ("u8, 1", "u16, 1", "u32, 1", "u64, 1", "u64, 2")},
    **{f"total<{value}>": Kernel("product.cu", "Total") for value in ("float", "double")},
}
for _index in ("int", "i64"):
    KERNELS[f"entries<{_index}>"] = Kernel("lookup.cu", "Entries")
    KERNELS[f"count_digits<{_index}>"] = KERNELS[f"place_digits<{_index}>"] = Kernel("sort.cu", "Sort")
for _weights in ("Half", "float", "double"):
    KERNELS[f"tiles<{_weights}>"] = Kernel("product.cu", "Product", 1 if _weights == "double" else 2)
    for _call in ("panels<{}, 1>", "panels<{}, 4>", "dots<{}, 1, true>", "dots<{}, 8, true>", "dots<{}, 8, false>"):
        KERNELS[_call.format(_weights)] = Kernel("product.cu", "Product")
for _name, _reducer in REDUCERS.items():
    for _pack in {1, _reducer.pack}:
        for _side in _reducer.sides:
            KERNELS[f"direct<{_name}, {_pack}, {_side}>"] = Kernel("window.cu", "Direct")
        if _reducer.scatters:
            KERNELS[f"segments<{_name}, {_pack}>"] = Kernel("segments.cu", "Segments")
    if _reducer.next:
        KERNELS[f"tile<{_name}>"] = Kernel("tile.cu", "Tile")
        for _pack in {1, _reducer.fold_pack}:
            KERNELS[f"fold<{_name}, {_pack}>"] = Kernel("window.cu", "Fold")


def source(kernels: Sequence[str]) -> str:
    """A translation unit whose entry points are kernel_0, kernel_1 and so on."""
    lines = [f'#include "{file}"' for file in dict.fromkeys(KERNELS[kernel].file for kernel in kernels)]
    for number, kernel in enumerate(kernels):
        _, struct, resident_blocks = KERNELS[kernel]
        bounds = "THREADS" if resident_blocks == 1 else f"THREADS, {resident_blocks}"
        lines.append(
            f'extern "C" __global__ void __launch_bounds__({bounds}) '
            f"kernel_{number}(const __grid_constant__ {struct} task) {{ {kernel}(task); }}"
        )
    return "\n".join(lines)
