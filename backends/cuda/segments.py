"""Number entries, sort them by their key, and reduce each run of equal keys."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cuda import lookups, moves
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer, blank
from adjoint_kernels.backends.cuda.catalogue import THREADS, WARP
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, Program, count_of, cover, power_of_two, walk
from adjoint_kernels.backends.cuda.reducers import Reducer, Terms
from adjoint_kernels.plugin import Loop

_SORT_TILE = 8 * THREADS
_MOST_SORT_BLOCKS = 1024
_SORT_GROUP = 32
_MOST_CHUNK = 64


class Entries(NamedTuple):
    """Entry i sends row `rows[order[i]]` of the terms to slot `keys[i]`. None is the identity."""

    size: int
    keys: Pointer
    row_stride: int
    rows: Pointer | None = None
    order: Pointer | None = None
    counts: Pointer | None = None
    weights: Fields | None = None
    weight_stride: int = 1
    plane: int = 1
    """An entry's position is its number before sorting, modulo this."""


class Slots(NamedTuple):
    """Key k stands for the row at `(first + k) * stride` in the results."""

    results: Fields
    stride: int
    first: int = 0
    include_self: bool = False


class Numbering(NamedTuple):
    """How to find the entries of an index. `axes` go through the index, the keys and the entries' sources."""

    indices: Fields
    axes: Sequence[Loop]
    options: Fields = {}  # noqa: RUF012
    """Other fields of the `entries` kernel."""


def numbered(
    program: Program, key: tuple[str, int], numbering: Numbering, wants_sources: bool, **fields: object
) -> tuple[Pointer, Pointer | None]:
    """Each entry's key and, if wanted, its source."""
    (index, itemsize), (indices, axes, options), count = key, numbering, count_of(numbering.axes)
    keys, sources = program.scratch(count, itemsize), program.scratch(count, itemsize) if wants_sources else None
    fields = {**blank("Entries"), "scale": 1, "per_bag": 1, **options, **fields, "slots": keys, "sources": sources}
    fields |= {"indices": indices, "count": count, "walk": walk(axes)}
    program.launch(f"entries<{index}>", moves.sharing(count), **fields)
    return keys, sources


def grouped(
    program: Program, reducer: Reducer, numbering: Numbering, wants_sources: bool, limit: int, order_at: int | None
) -> Entries:
    """Entries that are sorted by their keys, which are below `limit`. A packed index has its order at `order_at`."""
    count = count_of(numbering.axes)
    if order_at is None:
        return _sorted(program, reducer, numbering, wants_sources, limit)
    order, given = program.scratch(count, reducer.key[1]), lookups.indices_at(program, order_at, "drop", count)
    fields = {"order": given, "order_stride": program.task.operands[order_at].strides[0], "sorted_order": order}
    keys, sources = numbered(program, reducer.key, numbering, wants_sources, **fields)
    return Entries(count, keys, 0, sources, order)


def _sorted(program: Program, reducer: Reducer, numbering: Numbering, wants_sources: bool, limit: int) -> Entries:
    """Stably, so that no rounding depends on how threads are scheduled."""
    (index, itemsize), count = reducer.key, count_of(numbering.axes)
    per_block = cover(cover(count, _SORT_TILE), _MOST_SORT_BLOCKS) * _SORT_TILE
    blocks, shifts = cover(count, per_block), range(0, limit.bit_length(), 8)
    per_pass = cover(blocks, _SORT_GROUP) * THREADS if blocks > 1 else 0
    counts = program.scratch(blocks * THREADS, 4) if per_pass else None
    totals = program.scratch(len(shifts) * per_pass, 8) if per_pass else None
    cleared = {"totals": totals, "total_count": len(shifts) * per_pass}
    keys, sources = numbered(program, reducer.key, numbering, wants_sources, **cleared)
    entries = Entries(count, keys, 0, sources)
    # Each pass reads one pair of keys and order, and writes the other.
    pairs = [(program.scratch(count, itemsize), program.scratch(count, itemsize))]
    if len(shifts) > 1:
        pairs.append((keys, program.scratch(count, itemsize)))
    for number, shift in enumerate(shifts):
        keys, order = pairs[number % 2]
        for kernel in ("count_digits", "place_digits") if blocks > 1 else ("place_digits",):
            program.launch(
                f"{kernel}<{index}>",
                blocks * THREADS,
                keys=entries.keys,
                order=entries.order,
                sorted_keys=keys,
                sorted_order=order,
                counts=counts,
                totals=totals and totals._replace(offset=number * per_pass * 8),
                count=count,
                shift=shift,
                per_block=per_block,
                blocks=blocks,
            )
        entries = entries._replace(keys=keys, order=order)
    return entries


def reduce(
    program: Program, terms: Terms, entries: Entries, columns: list[Loop], slots: Slots, chunk: int | None = None
) -> None:
    """`columns` go through a row of the terms, of the results and of any weights.

    No run may cross the edge of a given `chunk`.
    """
    *outer, last = columns
    strides = (stride for axis in outer for stride in axis.strides[:2])
    fits = math.gcd(terms.reducer.pack, last.size, entries.row_stride, slots.stride, *strides)
    pack = fits if fits == terms.reducer.pack and last.strides in ((1, 1), (1, 1, 0)) else 1
    closed = chunk is not None or entries.size <= _MOST_CHUNK
    if chunk is None:
        least = _MOST_CHUNK if closed else 8 if entries.counts is None else 32
        chunk = power_of_two(entries.size * count_of(columns) / pack / BUSY_THREADS, least, _MOST_CHUNK)
    pack = pack if program.streams(terms, slots.results) else 1
    packs = [*outer, Loop(last.size // pack, tuple(stride * pack for stride in last.strides))]
    chunks, width = cover(entries.size, chunk), count_of(columns)

    partials, keys, counts = None, None, None
    if not closed:
        partials, later = program.partials(terms, 2 * chunks * width)
        keys, counts = (program.scratch(2 * chunks, terms.reducer.key[1]) for _ in range(2))
    program.launch(
        f"segments<{terms.reducer.name}, {pack}>",
        chunks * count_of(packs),
        **entries._asdict(),
        terms=terms.fields,
        rule=terms.rule,
        results=slots.results,
        partials=partials,
        partial_keys=keys,
        partial_counts=counts,
        chunk=chunk,
        slot_stride=slots.stride,
        first_slot=slots.first,
        include_self=slots.include_self,
        packs=count_of(packs),
        walk=walk(packs),
    )
    if keys is not None:
        dense = [Loop(size, (count_of(columns[i + 1 :]), strides[1])) for i, (size, strides) in enumerate(columns)]
        reduce(program, later, Entries(2 * chunks, keys, width, counts=counts), dense, slots)


def team_for(terms: float) -> int:
    """The threads that share so many terms of one quantile."""
    return THREADS if terms >= 8 * THREADS else WARP


def select(
    program: Program, terms: Terms, quantile: Fields, entries: Entries, columns: list[Loop], slots: Slots, limit: int
) -> None:
    """The quantile of each run of keys, which are below `limit`."""
    lanes = team_for(entries.size / limit)
    program.launch(
        "segment_quantiles",
        limit * count_of(columns) * lanes,
        **{name: getattr(entries, name) for name in ("keys", "order", "rows", "size", "row_stride", "plane")},
        terms=terms.fields,
        quantile=quantile,
        results=slots.results,
        slots=limit,
        lanes=lanes,
        slot_stride=slots.stride,
        columns=count_of(columns),
        walk=walk(columns),
    )
