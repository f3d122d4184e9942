"""Costs that do not depend on the data: a call, and the import."""

import time
from dataclasses import replace
from typing import Any

from asv_benchmarks.measures import Timed, Trial
from asv_benchmarks.workloads import FAMILIES

CALLS_PER_SAMPLE = 500


class Call(Timed):
    """The time of one warm call on a few hundred numbers."""

    param_names = ("workload", "pass")
    params = (list(FAMILIES["tiny"]), ["forward", "gradient"])

    @staticmethod
    def timer() -> float:
        """Runs slow by the number of calls in a sample, since one call is too short to time."""
        return time.perf_counter() / CALLS_PER_SAMPLE

    def trial(self, *params: Any) -> Trial:
        name, passes = params
        return Trial(replace(FAMILIES["tiny"][name], gradient=passes == "gradient"))

    def time_call(self, *params: Any) -> None:
        run = self.job.run
        for _ in range(CALLS_PER_SAMPLE):
            run()


class Import:
    version, repeat, warmup_time = "1", 5, 0

    def timeraw_beyond_numpy(self) -> tuple[str, str]:
        return "import adjoint_kernels", "import numpy"
