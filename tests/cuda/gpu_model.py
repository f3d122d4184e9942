"""A model of what the workloads of the GPU race cost, which needs no GPU: `make gpu-model`.

Each argument picks the workloads whose names hold it. It fails if one misses its target.
"""

import collections
import contextlib
import math
import sys
from typing import NamedTuple
from unittest import mock

import machine_code
import numpy as np
from gpu_workloads import MODELLED, Workload, raced
from simulator import library, stand_in

from adjoint_kernels.backends.cuda import catalogue, program
from asv_benchmarks.work import Job, Work

MOST_TRAFFIC = 1.5  # over the least, for the targets below, whose kernels may also use no stack
HELD_TARGETS = ("stream", "filter")
_SIMULATED_ELEMENTS = 2**18
_ALIGNMENT = 256  # of what a GPU allocates
_COUNTED = library.Library((), options=library.COUNTED)


class Plan(NamedTuple):
    steps: list
    launches: int
    """With those of CuPy's own functions."""
    scratch: int
    """The most bytes that any one primitive holds."""


def _aligned(size):
    block = np.zeros(size + _ALIGNMENT, np.uint8)
    return stand_in.Memory(block[-block.ctypes.data % _ALIGNMENT :][:size], 0)


def _to_device(array):
    moved = stand_in.ndarray(array.shape, array.dtype, _aligned(array.nbytes), None)
    moved._values[...] = array
    return moved


@contextlib.contextmanager
def _modelling(run_queue, shrink=1):
    """A GPU that is `shrink` times smaller cuts a task that much smaller in the same way."""
    from adjoint_kernels.backends.cuda import backend, blas, device  # noqa: F401, which imports every planner

    planners = [module for name, module in sys.modules.items() if ".cuda." in name and hasattr(module, "BUSY_THREADS")]
    busy = max(round(program.BUSY_THREADS / shrink), 1)
    with contextlib.ExitStack() as stack:
        for owner, name, value in (
            *((module, "BUSY_THREADS", busy) for module in planners),
            (stand_in.module.cuda, "alloc", _aligned),
            (blas, "is_installed", lambda: True),
            (device.Queue, "run", run_queue),
        ):
            stack.enter_context(mock.patch.object(owner, name, value))
        yield


def planned(work):
    """Nothing is run, so the operands' pages are never touched."""
    queues = []
    with (
        _modelling(lambda queue, addresses: queues.append(queue)),
        mock.patch.object(Work, "values", lambda work, random, shape: np.zeros(shape, work.dtype)),
    ):
        workload = Workload("", "", Job(work, lambda array: stand_in.wrapped(array, 0)))
        queues.clear()
        stand_in.machine.forwarded.clear()
        workload.ours()
    steps = [step for queue in queues for step in queue.steps]
    scratch = max(sum(queue.scratch_bytes) for queue in queues)
    return Plan(steps, len(steps) + stand_in.machine.forwarded["launches"], scratch)


def _product_bytes(gemm):
    result = gemm.m * gemm.n * gemm.dtype.itemsize
    return gemm.batches * ((gemm.m + gemm.n) * gemm.k * gemm.source.itemsize + result * (1 + gemm.adds))


def traffic(work, shrink=1):
    """The bytes that each kernel moves, over the least that the work needs. CuPy and cuBLAS move each array once."""
    moved = collections.Counter()

    def run(queue, addresses):
        scratch = list(map(_aligned, queue.scratch_bytes))
        addresses = [*addresses, *(memory.ptr for memory in scratch)]
        for step in queue.steps:
            if isinstance(step, program.Gemm):
                moved[step.kernel] += _product_bytes(step)
            else:
                _COUNTED.launch(step.kernel, step.blocks, step.argument.bound(addresses), False)
                moved[step.kernel] += library.bytes_moved(_COUNTED.find(step.kernel)[0])

    with _modelling(run, shrink):
        job = Job(work, _to_device)
        moved.clear()
        stand_in.machine.forwarded.clear()
        results = Workload("", "", job).ours()
    moved["CuPy"] = stand_in.machine.forwarded["bytes"]
    job.operands, job.run = [operand.get() for operand in job.operands], lambda: results
    return {kernel: count / job.bytes_moved() for kernel, count in moved.items() if count}


def code_of(launch):
    return machine_code.examine(catalogue.variant_source(launch.kernel, launch.argument.known))


def report(name, target, work):
    """Print a workload's lines. Returns whether it meets its target, or has none."""
    smaller = MODELLED.get(name) or work.scaled(_SIMULATED_ELEMENTS / math.prod(work.shape))
    plan, shares = planned(work), traffic(smaller, math.prod(work.shape) / math.prod(smaller.shape))
    codes = collections.defaultdict(list)
    for step in plan.steps:
        if isinstance(step, program.Launch):
            codes[step.kernel].append(code_of(step))
    worst = {kernel: machine_code.Code(*map(max, zip(*each, strict=True))) for kernel, each in codes.items()}
    is_met = sum(shares.values()) <= MOST_TRAFFIC and not any(code.stack for code in worst.values())
    verdict = "" if target not in HELD_TARGETS else "met" if is_met else "MISSED"
    print(f"{name:48}{plan.launches:9}{plan.scratch / 2**20:12.1f}{sum(shares.values()):9.2f}  {verdict}")
    counts = collections.Counter(step.kernel for step in plan.steps)
    for kernel in {**counts, **shares}:
        figures = "".join(f"{figure:13}" for figure in worst.get(kernel, ()))
        print(f"    {kernel:44}{counts.get(kernel, ''):9}{'':12}{shares.get(kernel, 0):9.2f}{figures}", flush=True)
    return verdict != "MISSED"


def main(wanted):
    print("These figures are a model's. None is a GPU's speed. Traffic is over the least that the work needs.")
    heads = "".join(f"{field.replace('_', ' '):>13}" for field in machine_code.Code._fields)
    print(f"{'':48}{'launches':>9}{'scratch MiB':>12}{'traffic':>9}{heads}")
    verdicts = [report(*each) for each in raced() if not wanted or any(part in each[0] for part in wanted)]
    return all(verdicts)


if __name__ == "__main__":
    stand_in.install(None)
    sys.exit(not main(sys.argv[1:]))
