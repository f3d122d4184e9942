"""The figures of the machine that every planner cuts work by."""

from typing import NamedTuple

from adjoint_kernels.pyx import runtime

# Beyond many tasks, each is made so many times longer before there are more.
_MANY_TASKS, _LONGER, _MOST_TASKS = 64, 4, 512


class Machine(NamedTuple):
    """Sizes are in bytes. Work is measured in the bytes that it moves, or in arithmetic that takes as long."""

    # These decide where sums are cut, and so how they round. They are therefore the same on every CPU.
    task_bytes: int = 64 << 10
    """The least work that is worth a task of its own."""
    large_bytes: int = 8 << 20
    """So much work must be cut into `least_tasks`, even by a kernel that is slower on a few cores."""
    least_tasks: int = 32
    first_cache_bytes: int = 32 << 10
    tile_bytes: int = 64 << 10
    """A buffer that is passed over several times. A few of them share a core's own cache."""
    table_bytes: int = 1 << 20
    """The most that a core's own cache holds of a table that is updated at random."""
    run_bytes: int = 16 << 10
    """A shorter run of memory wastes the hardware's prefetching."""
    scratch_bytes: int = 4 << 20
    """What a task may take beyond its caches."""

    # These never change a result.
    thread_bytes: int = 96 << 10
    """The least work that repays waking another thread."""
    core_cache_bytes: int = 1 << 20
    """An array that is larger is prefetched."""
    shared_cache_bytes: int = 32 << 20
    """A call that moves more would not leave its results in cache, so it writes them past it."""

    def tasks(self, work: float) -> int:
        """Enough for many cores to end together, and few enough that each is long."""
        tasks = int(work / self.task_bytes)
        return (tasks or 1) if tasks <= _MANY_TASKS else min(max(tasks // _LONGER, _MANY_TASKS), _MOST_TASKS)

    def workers(self, work: float) -> int:
        return int(min(work / self.thread_bytes, 1 << 20)) or 1


def this_machine() -> Machine:
    """A share of a server's last-level cache is all that one process can count on."""
    usual = Machine()
    core, shared = runtime.cache_bytes(2), runtime.cache_bytes(3)
    return Machine(
        core_cache_bytes=core or usual.core_cache_bytes,
        shared_cache_bytes=min(shared or usual.shared_cache_bytes, usual.shared_cache_bytes),
    )
