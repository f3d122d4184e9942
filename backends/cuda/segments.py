"""Number entries, sort them by their key, and reduce each run of equal keys."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from adjoint_kernels.backends.cuda import lookups, moves
from adjoint_kernels.backends.cuda.arguments import Fields, Pointer, blank
from adjoint_kernels.backends.cuda.catalogue import SORTED_WORDS, THREADS, WARP
from adjoint_kernels.backends.cuda.program import BUSY_THREADS, Program, count_of, cover, power_of_two, walk
from adjoint_kernels.backends.cuda.reducers import Reducer, Terms, key_for
from adjoint_kernels.backends.cuda.sorting import Cargo, Sort
from adjoint_kernels.plugin import Loop

_MOST_CHUNK = 64
_NARROW_ROW = 4  # of fewer columns, the threads of one chunk would read too little of each sector of keys
_LEAST_WARP_CHUNK, _LONE_WARP_CHUNK, _MOST_WARP_CHUNK = 256, 1024, 4096
_KEY_TILE = 4 * THREADS  # as cuda/groups.cu has it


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
    """Entries that are sorted by their keys, which are below `limit`. A packed index has its order at `order_at`.

    The sort is stable, so that no rounding depends on how threads are scheduled.
    """
    count = count_of(numbering.axes)
    if order_at is None:
        sort = Sort(program, reducer.key, count, limit)
        keys, sources = numbered(program, reducer.key, numbering, wants_sources, **sort.to_clear)
        keys, numbers = sort.launch(keys, Cargo(None, reducer.key[1]))
        return Entries(count, keys, 0, sources, numbers)
    order, given = program.scratch(count, reducer.key[1]), lookups.indices_at(program, order_at, "drop", count)
    fields = {"order": given, "order_stride": program.task.operands[order_at].strides[0], "sorted_order": order}
    keys, sources = numbered(program, reducer.key, numbering, wants_sources, **fields)
    return Entries(count, keys, 0, sources, order)


def can_carry(terms: Terms) -> bool:
    return terms.second is None and (terms.reducer.key[1], terms.dtype.itemsize) in SORTED_WORDS


def carried(program: Program, terms: Terms, stride: int, numbering: Numbering, limit: int) -> tuple[Terms, Entries]:
    """Sort entries that have one term each, along with their terms. That saves a read from anywhere for each."""
    key, count = terms.reducer.key, count_of(numbering.axes)
    sort = Sort(program, key, count, limit)
    keys, _ = numbered(program, key, numbering, False, **sort.to_clear)
    keys, values = sort.launch(keys, Cargo(terms.values, terms.dtype.itemsize, stride))
    assert values is not None
    return terms._replace(values=values), Entries(count, keys, 1, plane=count)


def _chunk(entries: Entries, packs: int, is_narrow: bool) -> int:
    """Long enough to leave few partial results, or none, and short enough to fill a GPU."""
    per_thread = entries.size * packs / BUSY_THREADS
    if is_narrow:
        least = _LONE_WARP_CHUNK if entries.size <= _LONE_WARP_CHUNK else _LEAST_WARP_CHUNK
        return power_of_two(per_thread * WARP, least, _MOST_WARP_CHUNK)
    least = _MOST_CHUNK if entries.size <= _MOST_CHUNK else 8 if entries.counts is None else 32
    return power_of_two(per_thread, least, _MOST_CHUNK)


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
    width = count_of(columns)
    is_narrow, closed = chunk is None and width < _NARROW_ROW, chunk is not None
    chunk = chunk or _chunk(entries, width if is_narrow else width // pack, is_narrow)
    pack = pack if program.streams(terms, slots.results) and not is_narrow else 1
    packs = [*outer, Loop(last.size // pack, tuple(stride * pack for stride in last.strides))]
    chunks = cover(entries.size, chunk)

    partials, keys, counts = None, None, None
    if chunks > 1 and not closed:
        partials, later = program.partials(terms, 2 * chunks * width)
        keys, counts = (program.scratch(2 * chunks, terms.reducer.key[1]) for _ in range(2))
    program.launch(
        f"narrow_segments<{terms.reducer.name}>" if is_narrow else f"segments<{terms.reducer.name}, {pack}>",
        chunks * count_of(packs) * (WARP if is_narrow else 1),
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
    (key, key_bytes), count = key_for(terms.dtype), count_of(columns)
    keys, width = program.scratch(count * entries.size, key_bytes), power_of_two(2 * count - 1, 1, WARP)
    depth, lanes = _KEY_TILE // width, team_for(entries.size / limit)
    program.launch(
        f"column_keys<{key}>",
        cover(count, width) * cover(entries.size, depth) * THREADS,
        **{name: getattr(entries, name) for name in ("order", "rows", "size", "row_stride")},
        terms=terms.fields,
        keys=keys,
        width=width,
        depth=depth,
        columns=count,
        across=cover(count, width),
        walk=walk(columns),
    )
    program.launch(
        f"segment_quantiles<{key}>",
        limit * count * lanes,
        **{name: getattr(entries, name) for name in ("keys", "order", "size", "plane")},
        terms=keys,
        source=terms.dtype.name,
        quantile=quantile,
        results=slots.results,
        slots=limit,
        lanes=lanes,
        slot_stride=slots.stride,
        columns=count,
        walk=walk(columns),
    )
