"""The operation that runs a `Reducer` over windows, and its gradient rule."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.arguments import check_cast, dtype_argument, is_sequence, operand, scalar
from adjoint_kernels.arrays.kinds import cast, kind_of, namespace, spec_of
from adjoint_kernels.dispatch.gradients import Derivative
from adjoint_kernels.dtypes import DType, Scalar
from adjoint_kernels.lazy import cached_property
from adjoint_kernels.op import Call
from adjoint_kernels.ops.reducer import Reducer
from adjoint_kernels.ops.reducer.shaped import Nothing, Require, border_steps, footprint_steps
from adjoint_kernels.ops.reducer.steps import Arrays, Monoid, Step, steps
from adjoint_kernels.ops.reducer.tiles import Tape, Tile, cut, part_of, tile_sizes
from adjoint_kernels.primitives import WindowReduce
from adjoint_kernels.primitives.borders import Border
from adjoint_kernels.primitives.composites import as_tuple, packed
from adjoint_kernels.primitives.geometry import Array, Shape, Spec, WindowAxis, unpacked_bits
from adjoint_kernels.pyx.runtime import standard_arithmetic


class Fold(NamedTuple):
    """A `Reducer` over windows. `dtypes`, `identity`, `init` and any `borders` have an entry for each component."""

    axes: tuple[WindowAxis, ...]
    reducer: Reducer
    dtypes: tuple[DType, ...]
    identity: tuple[Scalar, ...]
    init: tuple[Scalar, ...] | None
    footprint: str = ""
    borders: tuple[Border, ...] = ()
    min_count: int = 0

    @property
    def variadic(self) -> bool:
        return isinstance(self.reducer.identity, tuple)

    @property
    def operands(self) -> tuple[Spec, ...]:
        return tuple(Spec(tuple(axis.size for axis in self.axes), dtypes.working(dtype)) for dtype in self.dtypes)

    @property
    def results(self) -> tuple[Spec, ...]:
        return tuple(Spec(tuple(axis.outputs for axis in self.axes), dtype) for dtype in self.dtypes)

    @property
    def algorithm(self) -> str:
        return "whole-array calls of combine, doubling the span along each axis"

    @property
    def primitives(self) -> tuple[()]:
        return ()

    def tiles(self, like: Array) -> list[Tile]:
        """NumPy's arrays are taken a tile at a time, which stays in cache. Other kinds pay too much for each call."""
        monoid, sizes = Monoid(self._combine, self._pullback), [axis.outputs for axis in self.axes]
        if 0 in sizes:
            return [Tile([Nothing(tuple(sizes))])]
        mask = self.footprint and unpacked_bits(self.footprint, tuple(getattr(a, "window", 1) for a in self.axes))

        @functools.cache
        def steps_of(axes: tuple[WindowAxis, ...]) -> list[Step]:
            found, axes = border_steps(axes, self.borders)
            if self.footprint:
                found += footprint_steps(axes, mask, monoid, self.identity, self.init)
            else:
                found += steps(axes, monoid, self.identity, self.init)
            if self.min_count:
                counting = WindowReduce(axes, "sum", dtypes.BOOL, dtypes.INT64, footprint=self.footprint)
                found.append(Require(counting, self.min_count))
            return found

        if type(like) is np.ndarray:
            sizes = tile_sizes(self.axes, int(np.count_nonzero(mask)))
        return cut(self.axes, sizes, steps_of, bool(self.borders))

    def run(self, *operands: Array) -> Any:
        folded = self.assembled(self.tiles(operands[0]), lambda tile: tile.tape(operands, keeps=False)[1])
        return packed(self, self.finished(folded, operands))

    def assembled(self, tiles: Sequence[Tile], compute: Callable[[Tile], Arrays]) -> Arrays:
        if len(tiles) == 1:
            return compute(tiles[0])
        results = tuple(np.empty(*spec) for spec in self.results)
        for tile in tiles:
            for result, part in zip(results, compute(tile), strict=True):
                result[tile.outputs] = part
        return results

    def finished(self, folded: Arrays, operands: Sequence[Array]) -> list[Array]:
        return [kind_of(x).owned(cast(x, dtype), operands) for x, dtype in zip(folded, self.dtypes, strict=True)]

    def _combine(self, a: Arrays, b: Arrays) -> Arrays:
        return self._checked("combine", self.reducer.combine(packed(self, a), packed(self, b)), a)

    def _pullback(self, a: Arrays, b: Arrays, cotangent: Arrays) -> tuple[Arrays, Arrays]:
        assert self.reducer.pullback is not None
        pair = self.reducer.pullback(packed(self, a), packed(self, b), packed(self, cotangent))
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"the reducer's pullback must return a pair (da, db), not {type(pair).__name__}")
        return self._checked("pullback", pair[0], a), self._checked("pullback", pair[1], a)

    def _checked(self, function: str, returned: Any, like: Arrays) -> Arrays:
        name = f"the result of the reducer's {function}"
        parts = []
        for part, model in zip(_components(name, returned, len(like), self.variadic), like, strict=True):
            (shape, dtype), given = spec_of(model), operand(name, part, "buifc", weak=spec_of(model).dtype)
            check_cast(name, given.dtype, dtype)
            if given.shape != shape and (function == "combine" or given.shape):
                raise ValueError(f"{name} has shape {given.shape} for arrays of shape {shape}: it must be elementwise")
            array = cast(given.beside(model), dtype)
            parts.append(array if given.shape == shape else namespace(array).broadcast_to(array, shape))
        return tuple(parts)


def _components(name: str, value: Any, count: int, variadic: bool) -> Sequence[Any]:
    if not variadic:
        return (value,)
    if not isinstance(value, tuple | list) or len(value) != count:
        raise TypeError(f"{name} must be a tuple of {count}, like the reducer's identity")
    return value


def describe_fold(
    x: Any, reducer: Reducer, geometry: Callable[[Shape], tuple[WindowAxis, ...]], init: Any, dtype: Any
) -> Call:
    if not callable(reducer.combine) or not (reducer.pullback is None or callable(reducer.pullback)):
        raise TypeError(f"the reducer's combine and pullback must be functions, but it is {reducer!r}")
    variadic = isinstance(reducer.identity, tuple)
    count = len(reducer.identity) if variadic else 1
    if count == 0:
        raise ValueError("the reducer's identity is an empty tuple, but needs an entry for each array of x")
    parts = _components("x", x, count, variadic)
    operands = tuple(operand(f"x[{place}]" if variadic else "x", part) for place, part in enumerate(parts))
    if any(given.shape != operands[0].shape for given in operands):
        raise ValueError(f"the arrays of x must have one shape, but have {[given.shape for given in operands]}")
    results = tuple(given.dtype if dtype is None else dtype_argument(dtype) for given in operands)
    for given, result in zip(operands, results, strict=True):
        check_cast(given.name, given.dtype, result)

    def numbers(name: str, values: Any) -> tuple[Scalar, ...]:
        values = list(values) if variadic and is_sequence(values) else values
        return tuple(map(functools.partial(scalar, name), _components(name, values, count, variadic), results))

    start = None if init is None else numbers("init", init)
    return Call(
        Fold(geometry(operands[0].shape), reducer, results, numbers("identity", reducer.identity), start), operands
    )


class FoldDerivative(Derivative[Fold], of=Fold):
    """Runs the steps' derivatives over what went into each. That is kept for a lone tile, and otherwise made again."""

    @cached_property
    def tiles(self) -> list[Tile]:
        if self.operation.reducer.pullback is None:
            raise TypeError("the reducer has no pullback, so it has no gradient; give Reducer a third argument")
        return self.operation.tiles(self.operands[0])

    @cached_property
    def only_tape(self) -> tuple[Tape, Arrays]:
        return self.tiles[0].tape(self.operands)

    def tape(self, tile: Tile) -> Tape:
        return (self.only_tape if len(self.tiles) == 1 else tile.tape(self.operands))[0]

    def forward(self) -> Sequence[Array]:
        with standard_arithmetic():
            if len(self.tiles) > 1:
                return self.operation.assembled(self.tiles, lambda tile: tile.tape(self.operands, keeps=False)[1])
            entries, folded = self.only_tape
            return self.operation.finished(folded, [*self.given, *(x for _, saved in entries for x in saved)])

    def gradients(self, places: Sequence[int], cotangent: Any) -> Sequence[Array]:
        specs = self.operation.operands

        def pulled(tile: Tile) -> Arrays:
            flowing = tuple(map(cast, part_of(as_tuple(cotangent), tile.outputs), (spec.dtype for spec in specs)))
            for step, x in reversed(self.tape(tile)):
                flowing = step.pull(x, flowing)
            return tuple(flowing[place] for place in places)

        if len(self.tiles) == 1:
            return pulled(self.tiles[0])
        totals = [np.zeros(*specs[place]) for place in places]
        for tile in self.tiles:
            for total, part in zip(totals, pulled(tile), strict=True):
                total[tile.inputs] += part
        return totals

    def tangent(self, tangents: Sequence[Array | None]) -> Any:
        pairs = zip(tangents, self.operands, strict=True)
        seeds = [namespace(x).zeros_like(x) if tangent is None else tangent for tangent, x in pairs]

        def pushed(tile: Tile) -> Arrays:
            flowing = part_of(seeds, tile.inputs)
            for step, x in self.tape(tile):
                flowing = step.push(x, flowing)
            return flowing

        return packed(self.operation, self.operation.assembled(self.tiles, pushed))
