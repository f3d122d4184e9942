"""Check the cuda backend on a real GPU: `make gpu-check`. With a stage's name as its argument, it runs just that.

Each stage is a process of its own with a time limit, so that a hang or a device fault costs only that stage. What it
prints goes to a file as it is printed, in the folder that RESULTS names.
"""

import concurrent.futures
import functools
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gpu_frameworks
import public_calls
import tuned_cases

from adjoint_kernels import BackendError, registry
from adjoint_kernels.backends.cuda.catalogue import KERNELS, source
from adjoint_kernels.testing import Report, check_case, select_cases

# In seconds from the start, which leaves the build a minute of the eight.
DEADLINES = {"compile": 60, "checks": 250, "race": 420}
SANITIZERS = ("memcheck", "racecheck", "synccheck")
FRAMEWORKS = {"torch": "torch", "torch.compile": "torch", "jax": "jax"}  # each stage's package


def results():
    folder = Path(os.environ.get("RESULTS", "build/gpu-results"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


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

    architecture = device._architecture(cupy.cuda.runtime.getDevice())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        codes = list(pool.map(lambda kernel: device.machine_code(source([kernel]), architecture), KERNELS))
    print(f"{len(codes)} kernels for sm_{architecture}")
    return all(codes)


def conformance():
    return _passes([*select_cases(), *own_cases()])


def cupy_arrays():
    """The public ops, their gradients and the drop-ins."""
    import cupy

    def check(op, args, options, differentiable):
        found = public_calls.outcomes(op, *public_calls.mapped(cupy.asarray, (args, options)), differentiable)
        public_calls.assert_like_the_reference(cupy, found, op, args, options, differentiable)

    return public_calls.all_pass(check, public_calls.EVERY)


def graphs():
    """Each call that needs no check is captured with its operands zeroed, and replayed on their values."""
    import cupy

    def check(op, args, options, differentiable):
        with cupy.cuda.Stream() as stream, cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
            moved = public_calls.mapped(lambda x: cupy.zeros(x.shape, x.dtype), (args, options))
            op(*moved[0], **moved[1])
            stream.begin_capture()
            try:
                found = public_calls.outcomes(op, *moved, False)
            finally:
                graph = stream.end_capture()
            for array, values in zip(*map(public_calls.arrays_in, (moved, (args, options))), strict=True):
                array[...] = cupy.asarray(values)
            for _ in range(2):
                graph.launch(stream)
            stream.synchronize()
            public_calls.assert_like_the_reference(cupy, found, op, args, options, False)

    return public_calls.all_pass(check, public_calls.capturable())


def unpooled():
    """For compute-sanitizer, which cannot see the ends of arrays that share a pool's block."""
    import cupy

    cupy.cuda.set_allocator(None)
    return _passes(own_cases())


def race():
    import gpu_race

    return gpu_race.run(gpu_race.on_gpu(), results() / "race.jsonl")


STAGES = {
    "compile": compile_all,
    "conformance": conformance,
    "cupy": cupy_arrays,
    "graphs": graphs,
    "torch": functools.partial(gpu_frameworks.tensors, "cuda"),
    "torch.compile": functools.partial(gpu_frameworks.compiled_tensors, "cuda", mode="reduce-overhead"),
    "jax": functools.partial(gpu_frameworks.jax_arrays, "gpu"),
    "unpooled": unpooled,
    "race": race,
}


def report(name, verdict, output=""):
    with (results() / "summary.txt").open("a") as summary:
        print(f"{name}: {verdict}", file=summary)
    print(f"== {name}: {verdict}\n{output}", flush=True)


def attempt(name, command, seconds):
    """Run a command and report what it said. Returns whether it succeeded in time."""
    start, log = time.monotonic(), results() / f"{name}.txt"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, start_new_session=True) as process,
    ):
        try:
            verdict = "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # with the program that a sanitizer started
            verdict = "FAILED: out of time"
    report(name, f"{verdict} ({time.monotonic() - start:.0f} s)", log.read_text(errors="replace"))
    return verdict == "passed"


def main():
    """The timings come last, with the device to themselves."""
    stage, start = [sys.executable, "-u", __file__], time.monotonic()
    (results() / "summary.txt").write_text("")

    def left(name):
        return DEADLINES[name] - (time.monotonic() - start)

    passed = [attempt("compile", [*stage, "compile"], left("compile"))]
    checks = {name: [*stage, name] for name in ("conformance", "cupy", "graphs")}
    for name, package in FRAMEWORKS.items():
        if importlib.util.find_spec(package):
            checks[name] = [*stage, name]
        else:
            report(name, f"skipped: {package} is not installed")
    if sanitizer := shutil.which("compute-sanitizer"):
        for tool in SANITIZERS:
            checks[tool] = [sanitizer, "--tool", tool, "--error-exitcode", "1", *stage, "unpooled"]
    else:
        report("compute-sanitizer", "FAILED: it is not on PATH; the CUDA Toolkit has it")
        passed.append(False)
    with concurrent.futures.ThreadPoolExecutor(len(checks)) as pool:
        passed += pool.map(lambda name: attempt(name, checks[name], left("checks")), checks)
    passed.append(attempt("race", [*stage, "race"], left("race")))
    return all(passed)


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    try:
        registry.named("cuda")
    except BackendError as error:
        sys.exit(str(error))
    sys.exit(0 if (STAGES[sys.argv[1]] if sys.argv[1:] else main)() else 1)
