"""What NVRTC makes of a kernel for sm_90, as NVIDIA's disassembler shows it."""

import functools
import importlib.metadata
import re
import subprocess
import tempfile
from typing import NamedTuple
from unittest import mock

from cupy_backends.cuda.libs import nvrtc

_LINE = r"^(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/\s+(?!NOP)([^;]+);"
_DETOURS = r"\b(I2F\S*\.RP|BRX|CALL)"  # the start of a division of integers, a switch, and a call


class Code(NamedTuple):
    registers: int
    stack: int
    instructions: int
    inner_loop: int
    """The instructions of the longest loop that holds no other, or 0 if there is no loop."""
    detours: int
    """The divisions of integers, switches and calls, but for those of a division or root of floats."""


def _disassembled(cubin):
    (tool,) = (file.locate() for file in importlib.metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin + b"\0")  # CuPy drops the last byte, as if it ended a string
        file.flush()
        return subprocess.run([tool, "--print-code", file.name], capture_output=True, text=True, check=True).stdout


@functools.cache
def examine(text):
    from adjoint_kernels.backends.cuda import device

    with mock.patch.object(device, "nvrtc", nvrtc):  # the real one, even beside the stand-in for CuPy
        cubin, log = device.compile_source(text, 90, "--ptxas-options=-v")
    instructions, labels, loops = [], {}, []
    for label, instruction in re.findall(_LINE, _disassembled(cubin), re.MULTILINE):
        if label:
            labels[label] = len(instructions)
            continue
        target = re.search(r"BRA.*(\.L_x_\d+)", instruction)
        if target and labels.get(target[1], len(instructions)) < len(instructions):
            loops.append(range(labels[target[1]], len(instructions) + 1))
        instructions.append(instruction)
    inner = [
        loop for loop in loops if not any(other != loop and other[0] in loop and other[-1] in loop for other in loops)
    ]
    detours = [
        each for each in instructions if re.search(_DETOURS, each) and not re.search(r"slowpath|_f64|sqrt|rcp", each)
    ]
    registers, stack = (int(re.search(pattern, log)[1]) for pattern in (r"(\d+) registers", r"(\d+) bytes stack frame"))
    return Code(registers, stack, len(instructions), max(map(len, inner), default=0), len(detours))
