"""Plans the order of rows by group, and the starts of trailing windows. pyx/ranges/ describes the records' fields."""

from typing import NamedTuple

from adjoint_kernels.backends.cpu.copies import via_dense_copy
from adjoint_kernels.backends.cpu.planning import Target, dtype_member
from adjoint_kernels.plugin import GroupOrder, Plan, Task, Trailing, dtypes

_LEAST_DIGIT_BITS, _MOST_DIGIT_BITS = 4, 16  # each value of a digit has a line of the cache that is being written
_ROWS_PER_COUNT = 32  # so that the counts of as many threads take no longer to add up than the rows do
# Of work, for each row.
_LABEL_BYTES, _TIME_BYTES, _ROW_BYTES = 32, 64, 4


class Flat(NamedTuple):
    place: int = -1
    dtype: int = dtype_member(dtypes.INT64)
    stride: int = 1


class Ordering(NamedTuple):
    labels: Flat
    length: int
    place: int
    tasks: int
    digit_bits: int


class Trail(NamedTuple):
    times: Flat
    firsts: Flat
    length: int
    place: int
    whole_reach: int
    reach: float
    is_strict: bool
    has_nat: bool
    tasks: int


def flat(task: Task, place: int, is_given: bool = True) -> Flat:
    if not is_given:
        return Flat()
    return Flat(place, dtype_member(task.operands[place].dtype), task.operands[place].strides[0])


def plan_order(task: Task, target: Target) -> Plan:
    order, machine = task.primitive, target.machine
    assert isinstance(order, GroupOrder)
    work = order.length * _LABEL_BYTES
    bits = min(max((order.length // _ROWS_PER_COUNT).bit_length(), _LEAST_DIGIT_BITS), _MOST_DIGIT_BITS)
    ordering = Ordering(flat(task, 0), order.length, dtype_member(order.dtype), machine.tasks(work), bits)
    return target.driven(target.compiled("ranges").group_order(ordering), work)


def plan_starts(task: Task, target: Target) -> Plan:
    trailing, machine = task.primitive, target.machine
    assert isinstance(trailing, Trailing)
    has_times = trailing.has_times
    if has_times and trailing.length > 1 and task.operands[0].strides != (1,):
        return via_dense_copy(task, 0, target, plan_starts)
    work = trailing.length * (_TIME_BYTES if has_times else _ROW_BYTES)
    trail = Trail(
        times=flat(task, 0, has_times),
        firsts=flat(task, has_times, trailing.grouped),
        length=trailing.length,
        place=dtype_member(trailing.dtype),
        whole_reach=0 if trailing.source == dtypes.FLOAT64 else int(trailing.reach),
        reach=trailing.reach,
        is_strict=trailing.strict,
        has_nat=trailing.has_nat,
        tasks=machine.tasks(work),
    )
    return target.driven(target.compiled("ranges").trailing(trail), work)
