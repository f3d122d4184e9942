"""The model of cost: its counter, on a kernel whose answer is known."""

import numpy as np
import pytest
from simulator import library

_KERNEL = """
#include "device.hpp"
struct alignas(16) Four { float at[4]; };
struct Task { float* from; float* to; long step, shift, repeats, wide; };
static float staged[256];
extern "C" ENTRY void entry(const Task* task) {
    const long thread = blockIdx.x * 256 + threadIdx.x;
    if (task->wide) {
        reinterpret_cast<Four*>(task->to)[thread] = reinterpret_cast<const Four*>(task->from)[thread];
        return;
    }
    for (long turn = 0; turn < task->repeats; ++turn)
        staged[threadIdx.x] = task->from[thread * task->step + task->shift];
    __syncthreads();
    task->to[thread] = staged[255 - threadIdx.x];
}
"""


@pytest.mark.parametrize(
    "step, shift, repeats, wide, sectors",
    [
        (1, 0, 1, False, 4 + 4),
        (1, 1, 1, False, 5 + 4),  # the loads straddle a further sector
        (0, 0, 1, False, 1 + 4),
        (2, 0, 1, False, 8 + 4),
        (32, 0, 1, False, 32 + 4),
        (1, 0, 3, False, 3 * 4 + 4),  # no cache
        (1, 0, 1, True, 16 + 16),
    ],
)
def test_the_sectors_that_a_warp_moves(step, shift, repeats, wide, sectors):
    built, memory, blocks = library.build(_KERNEL, library.COUNTED), np.zeros(2**17, np.uint8), 2
    start = memory.ctypes.data // 256 * 256 + 256
    library.launch(built, "entry", blocks, np.array([start + 2**14, start, step, shift, repeats, wide]))
    assert library.bytes_moved(built) == blocks * 8 * sectors * 32
