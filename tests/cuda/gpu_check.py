"""Check the cuda backend on a real GPU: `make gpu-check`. With a stage's name as its argument, it runs just that.

Each stage is a process of its own with a time limit, so that a hang or a device fault costs only that stage.
"""

import concurrent.futures
import os
import shutil
import signal
import subprocess
import sys
import time

import public_calls
import tuned_cases

from adjoint_kernels import BackendError, registry
from adjoint_kernels.backends.cuda.catalogue import KERNELS
from adjoint_kernels.testing import Report, check_case, select_cases

# In seconds from the start, which leaves the build a minute of the eight.
DEADLINES = {"compile": 90, "checks": 260, "race": 420}
SANITIZERS = ("memcheck", "racecheck", "synccheck")


def own_cases():
    return [case for family in tuned_cases.FAMILIES for case in tuned_cases.cases_of(family)]


def _passes(cases):
    report = Report("cuda", tuple(check_case(registry.named("cuda"), case) for case in cases))
    print(report)
    return bool(report)


def compile_all():
    """Into the cache on disk, for the later stages."""
    import cupy

    from adjoint_kernels.backends.cuda import device

    architecture = int(cupy.cuda.Device(cupy.cuda.runtime.getDevice()).compute_capability)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        codes = list(pool.map(lambda kernel: device.machine_code(kernel, architecture), KERNELS))
    print(f"{len(codes)} kernels for sm_{architecture}")
    return all(codes)


def conformance():
    import cupy

    passed = _passes([*select_cases(), *own_cases()])
    public_calls.check_all(cupy)
    return passed


def unpooled():
    """For compute-sanitizer, which cannot see the ends of arrays that share a pool's block."""
    import cupy

    cupy.cuda.set_allocator(None)
    return _passes(own_cases())


def race():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import gpu_race

    return gpu_race.run(gpu_race.on_gpu())


STAGES = {"compile": compile_all, "conformance": conformance, "unpooled": unpooled, "race": race}


def attempt(name, command, seconds):
    """Run a command and print what it said. Returns whether it succeeded in time."""
    start = time.monotonic()
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(command, **options) as process:
        try:
            output, verdict = process.communicate(timeout=seconds)[0], "FAILED" if process.returncode else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # with the program that a sanitizer started
            output, verdict = process.communicate()[0], "FAILED: out of time"
    print(f"== {name}: {verdict} ({time.monotonic() - start:.0f} s)\n{output}", flush=True)
    return verdict == "passed"


def main():
    """The timings come last, with the device to themselves."""
    stage, start = [sys.executable, "-u", __file__], time.monotonic()

    def left(name):
        return DEADLINES[name] - (time.monotonic() - start)

    passed = [attempt("compile", [*stage, "compile"], left("compile"))]
    checks = {"conformance": [*stage, "conformance"]}
    if sanitizer := shutil.which("compute-sanitizer"):
        for tool in SANITIZERS:
            checks[tool] = [sanitizer, "--tool", tool, "--error-exitcode", "1", *stage, "unpooled"]
    else:
        print("== compute-sanitizer: FAILED: it is not on PATH; the CUDA Toolkit has it\n")
        passed.append(False)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        passed += pool.map(lambda name: attempt(name, checks[name], left("checks")), checks)
    passed.append(attempt("race", [*stage, "race"], left("race")))
    return all(passed)


if __name__ == "__main__":
    try:
        registry.named("cuda")
    except BackendError as error:
        sys.exit(str(error))
    sys.exit(0 if (STAGES[sys.argv[1]] if sys.argv[1:] else main)() else 1)
