"""Ranges by plain loops."""

from fractions import Fraction

import numpy as np


def trailing_rows(window, times=None, by=None, closed="right"):
    """For each row, the rows that count for it. Times are exact numbers."""
    by = [0] * len(times) if by is None else list(by)
    times = [by[:row].count(label) for row, label in enumerate(by)] if times is None else list(times)

    def counts(j, i):
        age = Fraction(times[i]) - Fraction(times[j])
        is_recent = window is None or (age <= window if closed in ("left", "both") else age < window)
        return by[j] == by[i] and is_recent and (age > 0 or closed in ("right", "both"))

    return [[j for j in range(i + 1) if counts(j, i)] for i in range(len(by))]


def rows_of(ranges):
    """For each result, the rows that it reduces."""
    rows = [list(range(start, end)) for start, end in zip(ranges.starts, ranges.ends, strict=True)]
    order = ranges.order
    return rows if order is None else [order[rows[place]].tolist() for place in np.argsort(order)]


def random_bounds(rng, length, count):
    """Short and long ranges, empty ones, repeated ones, and jumps."""
    ends = np.sort(rng.integers(0, length + 1, count))
    starts = ends - rng.integers(0, rng.choice([2, 6, 40, length + 1]), count)
    return np.maximum.accumulate(starts.clip(0)), ends
