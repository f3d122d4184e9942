"""Backends that note what they are asked to run."""

from adjoint_kernels.backends.cpu import CpuBackend
from adjoint_kernels.backends.reference import ReferenceBackend
from adjoint_kernels.plugin import Plan
from support import ISAS


class Counting(CpuBackend):
    def __init__(self):
        super().__init__(ISAS[0])
        self.runs = []

    def plan(self, task):
        plan = super().plan(task)
        return plan._replace(run=lambda *arrays: (self.runs.append(task.primitive), plan.run(*arrays)))


class Recording(ReferenceBackend):
    name = "recording"

    def __init__(self):
        self.planned, self.ran = [], []

    def plan(self, task):
        self.planned.append(task)
        right = super().plan(task).run
        return Plan(type(task.primitive).__name__, lambda *arrays: (self.ran.append(task), right(*arrays)))
