"""Plans bags and their two transposes."""

from typing import NamedTuple

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.index import problem
from adjoint_kernels.backends.cpu.index.groups import Grouped, for_threads, plan_dots, plan_sorted
from adjoint_kernels.backends.cpu.index.problem import Axis, Lookup, Problem, View, flat_view
from adjoint_kernels.backends.cpu.planning import Kernel, Target, dtype_member
from adjoint_kernels.plugin import REDUCERS, BagDots, BagReduce, BagScatter, Loop, OnBags, Plan, Reduction, Task


class Job(NamedTuple):
    task: Task
    primitive: OnBags
    target: Target

    def matrix(self, place: int) -> View:
        (rows, _), dtype, (pitch, step) = (*self.task.operands, *self.task.results)[place]
        return View(place, dtype_member(dtype), [Axis(rows, pitch)], step)

    @property
    def offsets(self) -> View:
        bags = self.primitive.bags
        place = len(bags.indices)
        return View() if bags.offsets_dtype is None else flat_view(place, self.task.operands[place])

    def lookup(self, slot_stride: int) -> Lookup:
        bags = self.primitive.bags
        return problem.flat_lookup(self.task, 1, bags.size, bags.mode, slot_stride)

    def folded(self, reducer: Reduction, returns: str, slot_stride: int) -> tuple[Problem, Grouped]:
        task, primitive, _ = self
        assert not isinstance(primitive, BagDots)
        bags, count, has_positions = primitive.bags, len(task.operands), returns != "values"
        grouped = Grouped.of(reducer, primitive.source, primitive.dtype, has_positions * bags.members)
        zeros = problem.filled(0, primitive.dtype)
        folded = Problem(
            self.lookup(slot_stride),
            bags.size,
            bags.width,
            source=self.matrix(0),
            result=zeros if returns == "positions" else self.matrix(count),
            guarded=task.protected,
            winners=self.matrix(count + len(task.results) - 1) if has_positions else View(),
            background=zeros,
            weights=flat_view(count - 1, task.operands[-1]) if primitive.weighted else View(),
            offsets=self.offsets,
            bags=bags.bags,
            head_width=bags.width,
        )
        return grouped.from_zeros(folded), grouped


def plan(task: Task, target: Target) -> Plan:
    primitive = task.primitive
    assert isinstance(primitive, OnBags)
    job, bags = Job(task, primitive, target), primitive.bags
    if 0 in task.results[0].shape:
        return problem.plan_check(task, target, 1, [bags.size], bags.mode, offsets=job.offsets, bags=bags.bags)
    rows = task.operands[0]
    if rows.strides[1] not in (0, 1) and bags.width > 1 and 0 < rows.shape[0] <= 2 * bags.members:
        return via_dense_copy(task, 0, target, plan)  # most rows are read, and each value would cost a cache line
    return target.choose(KERNELS, job)


def _plan_reduction(job: Job) -> Plan:
    task, reduction, target = job
    assert isinstance(reduction, BagReduce)
    folded, grouped = job.folded(
        REDUCERS[reduction.reducer], reduction.returns, task.operands[0].strides[0] * reduction.source.itemsize
    )
    schedule = grouped.schedule(folded, folded.bags, folded.slots, target)
    work = grouped.work(folded, folded.bags)
    kernel = for_threads(target.compiled("index").bag_reduction, folded, schedule, work, target.machine)
    return problem.driven(kernel, task, target, work)


def _plan_transpose(job: Job) -> Plan:
    task, (bags, *_), target = job
    folded, grouped = job.folded(problem.SUM, "values", 1)
    if bags.offsets_dtype is None:  # a bag's row, broadcast to each of its members
        members = [Loop(bags.bags, task.operands[0].strides), Loop(bags.index_shape[1], (0,))]
        folded = folded._replace(source=job.matrix(0)._replace(rows=problem.row_axes(members, 0)), bags=0)
    folded = folded.grouped_as(bags, task, 1)
    kernel, work = plan_sorted(folded, grouped, bags.bags, bags.size > problem.SPARSE * bags.members, target)
    return problem.driven(kernel, task, target, work, problem.how_grouped(folded))


def _plan_dots(job: Job) -> Plan:
    task, target, bags, dtype = job.task, job.target, job.primitive.bags, job.primitive.dtype
    table, last = task.operands[0], len(task.operands) - 1
    if bags.bags == 0 or bags.width == 0:
        check = problem.plan_check(task, target, 1, [bags.size], bags.mode, offsets=job.offsets, bags=bags.bags).run
        return Plan("", lambda *arrays: (check(*arrays), arrays[-1].fill(0)))
    folded = Problem(
        job.lookup(table.strides[0] * table.dtype.itemsize),
        bags.size,
        bags.width,
        source=job.matrix(0),
        result=flat_view(last + 1, task.results[0]),
        guarded=task.protected,
        term=dtype_member(dtype),
        head_width=bags.width,
        background=job.matrix(last),
        offsets=job.offsets,
        bags=bags.bags,
    )
    schedule, work = plan_dots(folded, bags.size, (table.dtype, task.operands[last].dtype), dtype, target)
    return problem.driven(target.compiled("index").bag_dots(folded, schedule), task, target, work)


KERNELS: tuple[Kernel[Job], ...] = (
    Kernel("reduce each bag in registers", _plan_reduction, lambda job: isinstance(job.primitive, BagReduce)),
    Kernel("sort the bags' members by row", _plan_transpose, lambda job: isinstance(job.primitive, BagScatter)),
    Kernel("gather and dot", _plan_dots, lambda job: isinstance(job.primitive, BagDots)),
)
