"""Every workload, on the cpu backend with the default number of threads."""

from typing import Any, cast

from asv_benchmarks.measures import Measured, Trial
from asv_benchmarks.work import Linear
from asv_benchmarks.workloads import FAMILIES


class _Family(Measured):
    param_names = ("workload",)

    def __init__(self) -> None:
        self.members = FAMILIES[type(self).__name__.lower()]
        self.params = [list(self.members)]

    def trial(self, *params: Any) -> Trial:
        return Trial(self.members[params[0]])


class Window(_Family):
    pass


class Statistics(_Family):
    pass


class Ranges(_Family):
    pass


class Image(_Family):
    pass


class Scans(_Family):
    pass


class Resampling(_Family):
    pass


class Pool(_Family):
    pass


class Index(_Family):
    pass


class Groups(_Family):
    pass


class Graph(_Family):
    pass


class Dense(_Family):
    unit = "GFLOP/s"

    def amount(self) -> int:
        return cast(Linear, self.job.work).flops


class Axes(_Family):
    pass
