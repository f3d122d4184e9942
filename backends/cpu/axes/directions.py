"""Decides which way a cascade's inner loops run: along lines, across them, or across gathered ones."""

from adjoint_kernels.backends.cpu.axes.arithmetic import reads_in_place, subtracts, types_of
from adjoint_kernels.backends.cpu.axes.job import Job
from adjoint_kernels.backends.cpu.copies import RESULT, SOURCE
from adjoint_kernels.plugin import Loop, dtypes

# These count values.
_SMALLEST_PANEL = 32  # that are worth a call of an inner loop
_SMALLEST_TILE = 128  # that are worth one, if the longest kept axis could be read with a stride instead
_JOINED_LINE = 256  # in the lines of all the results, which a call takes as long as to copy
_SHORTEST_LINE = 8  # that is worth converting on its own
LINES_AT_ONCE = 4  # along lines; a lone line is read as so many
GATHERED_RESULTS = 128, 512  # in a tile whose terms are copied together: for many terms, and for few
_GATHERED_PANEL = 192  # in the largest panel of contiguous results that is better copied so
_GATHERED_LINE = 4  # and in the longest contiguous line of terms
STREAMS = 8  # lines that are read at once, across lines


def _follows(outer: Loop, inner: Loop) -> bool:
    """Whether two reduced loops' positions are those of one."""
    return outer.strides[RESULT] == inner.size * inner.strides[RESULT]


def joins_lines(job: Job) -> bool:
    """Whether a few results have so many short lines that those are better copied end to end."""
    line, *outer = job.reduced
    if not (outer and job.reduces_innermost and line.size >= _SHORTEST_LINE) or subtracts(job):
        return False
    return _follows(outer[0], line) and job.kept[0].size * line.size <= _JOINED_LINE and outer[0].size >= LINES_AT_ONCE


def arranged(job: Job) -> Job:
    """Where the innermost loops would make tiny panels, the longest loop is the faster, however it is strided."""
    panel = job.kept[0].size * job.reduced[0].size
    kept, reduced = (sorted(loops, key=lambda loop: -loop.size) for loops in (job.kept, job.reduced))
    if not job.reduces_innermost and job.kept[0].size >= _SMALLEST_PANEL and job.reduced[0].size < STREAMS:
        job = job._replace(reduced=reduced)  # long lines are read as fast in any order, and best several at once
        panel = job.kept[0].size * reduced[0].size
    if kept[0].size > reduced[0].size:
        lie_end_to_end = (
            job.reduces_innermost and job.kept[1].strides[SOURCE] == job.kept[0].size * job.kept[0].strides[SOURCE]
        )
        return job._replace(kept=kept) if panel < _SMALLEST_TILE and not lie_end_to_end else job
    return job._replace(reduced=reduced) if panel < _SMALLEST_PANEL and not joins_lines(job) else job


def suits_along(job: Job) -> bool:
    """Whether the inner loops should run along a reduced axis, as they mostly do if that is the innermost of all."""
    job = arranged(job)
    along = job.reduces_innermost
    line, other = (job.reduced[0], job.kept[0]) if along else (job.kept[0], job.reduced[0])
    if job.kept[0].size == 1 or not line.size < 2 * _SHORTEST_LINE <= other.size:
        return along
    # Very short lines with gaps between them would be converted one by one, so the other axis does better.
    has_gaps = other.strides[SOURCE] != line.size * line.strides[SOURCE]
    return along != (has_gaps and not reads_in_place(job, line))


def can_gather(job: Job) -> bool:
    """Whether either the terms or a few results are contiguous, and any positions are evenly spaced."""
    results, terms = job.kept[0], job.reduced[0]
    if not job.reducer.has_state or job.reducer.arrays > 1:
        return False
    has_runs = results.size <= GATHERED_RESULTS[0] if results.strides[SOURCE] == 1 else terms.strides[SOURCE] == 1
    return has_runs and all(map(_follows, job.reduced[1:], job.reduced))


def suits_gathering(job: Job) -> bool:
    results, terms, reducer = job.kept[0], job.reduced[0], job.reducer
    if results.size * job.kept[1].size < GATHERED_RESULTS[0]:
        return False
    if results.strides[SOURCE] == 1:
        return results.size * terms.size <= _GATHERED_PANEL
    if reducer.is_costly or job.has_positions:
        return terms.size <= 2 * _GATHERED_LINE
    return terms.size <= _GATHERED_LINE and not _has_short_loops(job)


def _has_short_loops(job: Job) -> bool:
    """As in pyx/axes/short_lines.hpp."""
    reducer, types = job.reducer, types_of(job)
    if reducer.skips_nan or (types.term, types.running) == (dtypes.FLOAT32, dtypes.FLOAT64):
        return False
    return reducer.adds or (reducer.compares and dtypes.is_float(types.running))
