"""Builds the task graph of one operation, block by block."""

import functools
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from adjoint_kernels import registry
from adjoint_kernels.arrays.conversion import to_numpy, unlabelled
from adjoint_kernels.dispatch import apply
from adjoint_kernels.primitives.composites import Operation, as_tuple
from adjoint_kernels.primitives.geometry import Array, Shape
from adjoint_kernels.pyx import runtime

Key: TypeAlias = tuple[Any, ...]
Box: TypeAlias = tuple[range, ...]  # a part of an array
Cuts: TypeAlias = list[range]  # the parts of one axis

FAN_IN = 4


def between(edges: Sequence[int], size: int) -> Cuts:
    """An axis cut at `edges`, with no empty part unless the axis is empty."""
    inner = sorted({edge for edge in edges if 0 < edge < size})
    return list(itertools.starmap(range, itertools.pairwise([0, *inner, size])))


def cuts(size: int, *chunkings: Sequence[int]) -> Cuts:
    """The finest of these ways to chunk an axis, apart from those of operands that broadcast along it."""
    finest = max((chunks for chunks in chunkings if sum(chunks) == size), key=len, default=())
    return between(list(itertools.accumulate(finest)), size)


def boxes(axes: Sequence[Cuts]) -> Iterator[Box]:
    return itertools.product(*axes)


def extent(box: Box) -> Shape:
    return tuple(map(len, box))


def in_whole(positions: Array, box: Box, shape: Shape) -> Array:
    """Row-major positions within `box`, as positions within `shape`. -1 stays."""
    if extent(box) == shape or 0 in extent(box):
        return positions
    whole, rest, stride = np.zeros_like(positions), positions, 1
    for part, size in zip(reversed(box), reversed(shape), strict=True):
        rest, place = np.divmod(rest, len(part))
        whole += (place + part.start) * stride
        stride *= size
    return np.where(positions < 0, -1, whole)


def held_values(flat: Array) -> Array:
    """The values of a flat array, if its graph holds them, as that of a NumPy array does. Otherwise None."""
    chunks = [flat.dask[key] for key in flat.__dask_keys__()]
    return np.concatenate(chunks) if all(type(chunk) is np.ndarray for chunk in chunks) else None


def plain_chunk(chunk: Any) -> Array:
    """A Dask array need not know the class of its chunks, so each is checked as it is read."""
    return chunk if type(chunk) is np.ndarray else to_numpy("a chunk of a Dask array", unlabelled(chunk))


def _task(backend: str, function: Callable[..., Any], are_chunks: Sequence[bool], *values: Any) -> Any:
    """Dask already runs a task on each core, so a kernel takes one thread."""
    limit = runtime.limit_threads(1)
    try:
        with registry.use_backend(backend), runtime.standard_arithmetic():
            return function(
                *(plain_chunk(x) if is_chunk else x for x, is_chunk in zip(values, are_chunks, strict=True))
            )
    finally:
        runtime.limit_threads(limit)


def results_of(operation: Operation, *chunks: Array) -> tuple[Array, ...]:
    """The task of a block that needs nothing but the operation."""
    return as_tuple(apply(operation, *chunks))


def _piece(box: Box, chunk: Array) -> Array:
    """A copy, so that a halo does not keep its whole chunk in memory."""
    return chunk[(..., *_slices(box))].copy(order="K")


def _result(place: int, box: Box | None, results: Sequence[Array]) -> Array:
    return results[place] if box is None else _piece(box, results[place])


def _slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(part.start, part.stop) for part in box)


def _joined(shape: Shape, places: Sequence[Box], *pieces: Array) -> Array:
    whole = np.empty_like(max(pieces, key=np.size), shape=shape)
    for place, piece in zip(places, pieces, strict=True):
        whole[_slices(place)] = piece
    return whole


def _reduced(combine: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return functools.reduce(combine, parts)


def _shifted(part: range, origin: int) -> range:
    return range(part.start - origin, part.stop - origin)


class Graph:
    def __init__(self, operation: Operation, operands: Sequence[Array]) -> None:
        backend = registry.requested()
        self.operation, self.operands, self.backend = operation, operands, backend.name if backend else "auto"
        self.label = type(operation).__name__.lower()
        self.token = tokenize(repr(operation), getattr(operation, "reducer", None), self.backend, *operands)
        self.tasks: dict[Key, Any] = {}
        self.regions: dict[tuple[str, Box], Key] = {}
        self.edges = {x.name: [[0, *itertools.accumulate(chunks)] for chunks in x.chunks] for x in operands}

    def add(self, step: str, function: Callable[..., Any], constants: Sequence[Any], *keys: Key) -> Key:
        """The task `function(*constants, *the values of keys)`."""
        key = (f"{self.label}-{step}-{self.token}", len(self.tasks))
        are_chunks, bound = [name in self.edges for name, *_ in keys], functools.partial(function, *constants)
        self.tasks[key] = (functools.partial(_task, self.backend, bound, are_chunks), *keys)
        return key

    def tree(self, combine: Callable[[Any, Any], Any], keys: Sequence[Key]) -> Key:
        """Combines them in order, and in a fixed grouping."""
        while len(keys) > 1:
            groups = (keys[start : start + FAN_IN] for start in range(0, len(keys), FAN_IN))
            keys = [self.add("combine", _reduced, [combine], *group) for group in groups]
        return keys[0]

    def region(self, array: Array, box: Box) -> Key:
        """That part of an operand, from however many chunks it takes. An axis of length 1 broadcasts."""
        box = tuple(range(1) if size == 1 and part else part for part, size in zip(box, array.shape, strict=True))
        if (array.name, box) not in self.regions:
            self.regions[array.name, box] = self._assembled(array, box)
        return self.regions[array.name, box]

    def _assembled(self, array: Array, box: Box) -> Key:
        if 0 in extent(box):
            return self.add("empty", np.empty, [extent(box), array.dtype])
        edges, pieces, places = self.edges[array.name], [], []
        spans = [range(bisect_right(e, p.start) - 1, bisect_left(e, p.stop)) for e, p in zip(edges, box, strict=True)]
        for number in itertools.product(*spans):
            chunk = tuple(range(e[i], e[i + 1]) for e, i in zip(edges, number, strict=True))
            shared = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(chunk, box, strict=True))
            key = (array.name, *number)
            if shared != chunk:
                key = self.add("piece", _piece, [tuple(map(_shifted, shared, (c.start for c in chunk)))], key)
            pieces.append(key)
            places.append(tuple(map(_shifted, shared, (part.start for part in box))))
        return pieces[0] if len(pieces) == 1 else self.add("join", _joined, [extent(box), places], *pieces)

    def arrays(
        self, axes: Sequence[Cuts], block: Callable[[Box], Key], batch_of: Callable[[Box], Box] = tuple
    ) -> list[Array]:
        """The operation's results. `block(box)` is the task that gives a tuple with that part of each.

        A chunk is cut from the block `batch_of` its own box. A first axis that `axes` lacks, that of q, stays whole.
        """
        names = [f"{self.label}-{place}-{self.token}" for place in range(len(self.operation.results))]
        block, blocks = functools.cache(block), {}
        for number, box in zip(itertools.product(*(range(len(parts)) for parts in axes)), boxes(axes), strict=True):
            batch = batch_of(box)
            blocks[number] = block(batch), None if batch == box else tuple(map(_shifted, box, (b.start for b in batch)))
        work, chunks, results = f"{self.label}-{self.token}", tuple(tuple(map(len, parts)) for parts in axes), []
        shared = HighLevelGraph.from_collections(work, self.tasks, self.operands)
        for place, (name, spec) in enumerate(zip(names, self.operation.results, strict=True)):
            whole = spec.shape[: len(spec.shape) - len(axes)]
            layer = {
                (name, *[0] * len(whole), *number): (functools.partial(_result, place, box), key)
                for number, (key, box) in blocks.items()
            }
            graph = HighLevelGraph({**shared.layers, name: layer}, {**shared.dependencies, name: {work}})
            results.append(
                da.Array(graph, name, (*zip(whole), *chunks), meta=np.empty((0,) * len(spec.shape), spec.dtype))
            )
        return results
