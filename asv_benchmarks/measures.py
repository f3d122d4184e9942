"""What asv measures of a piece of work: time, peak memory and throughput."""

import importlib
import statistics
import timeit
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from asv_benchmarks.work import Job, Work, public


class UnavailableError(NotImplementedError):
    """This machine cannot run the trial. asv skips it, as it does any whose setup raises NotImplementedError."""


class Trial(NamedTuple):
    """`threads=None` leaves the library's default."""

    work: Work
    backend: str = "cpu"
    threads: int | None = None


def configure(trial: Trial, settings: ExitStack) -> None:
    try:
        settings.enter_context(public("use_backend")(trial.backend))
    except public("BackendError") as error:
        raise UnavailableError(str(error)) from error
    if trial.threads:
        default = public("get_num_threads")()
        if trial.threads > default:
            raise UnavailableError(f"only {default} threads are available")
        settings.callback(public("set_num_threads"), default)
        public("set_num_threads")(trial.threads)


class Timed(ABC):
    """A subclass gives asv's `params` and `param_names`, and the trial that each combination stands for."""

    version = "1"  # by default asv drops a benchmark's history whenever its source changes
    number, repeat, warmup_time = 1, (3, 40, 0.15), 0.05
    params: Sequence[Sequence[Any]]
    prepared: Trial | None = None
    settings = ExitStack()  # an empty one, for the teardown that asv calls after a skipped setup

    @abstractmethod
    def trial(self, *params: Any) -> Trial: ...

    def setup(self, *params: Any) -> None:
        """asv calls this before every sample, so the operands are kept, and stay as warm as in a real loop."""
        trial = self.trial(*params)
        with ExitStack() as settings:
            configure(trial, settings)
            if trial != self.prepared:
                self.prepare(trial)
                self.prepared = trial
            self.settings = settings.pop_all()

    def teardown(self, *params: Any) -> None:
        self.settings.close()

    def prepare(self, trial: Trial) -> None:
        cupy = importlib.import_module("cupy") if trial.backend == "cuda" else None
        self.device = cupy and cupy.cuda.Device()
        try:
            self.job = Job(trial.work, (cupy or np).asarray)
            self.run()
        except ModuleNotFoundError as error:
            if not str(error.name).startswith("adjoint_kernels.backends."):
                raise
            raise NotImplementedError(f"this commit has the op, but no {error.name}") from error

    def run(self) -> None:
        self.job.run()
        if self.device:
            self.device.synchronize()

    def time_call(self, *params: Any) -> None:
        self.run()


class Measured(Timed):
    """Throughput counts the bytes of operands and results, unless a subclass has another `unit` and `amount`."""

    unit = "GB/s"
    throughput_seconds = 0.1

    def amount(self) -> int:
        return self.job.bytes_moved()

    def peakmem_call(self, *params: Any) -> None:
        self.run()

    def track_throughput(self, *params: Any) -> float:
        samples: list[float] = []
        while not samples or sum(samples) < self.throughput_seconds:
            samples.append(timeit.timeit(self.run, number=1))
        return self.amount() / statistics.median(samples) / 1e9
