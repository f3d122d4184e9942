"""Seeded dtypes, values and layouts for the cases."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from adjoint_kernels import dtypes
from adjoint_kernels.dtypes import BOOL, FLOAT32, FLOAT64, DType
from adjoint_kernels.primitives import Matmul, OnBags, Primitive
from adjoint_kernels.primitives.geometry import Array, Shape, Spec
from adjoint_kernels.primitives.statistics import Statistic
from adjoint_kernels.reducers import REDUCERS
from adjoint_kernels.testing.case import Case
from adjoint_kernels.testing.memory import Placement, in_order

Option = TypeVar("Option")

FLOAT16 = np.dtype("float16")
HALVES: list[DType] = [FLOAT16]
with contextlib.suppress(ImportError):
    import ml_dtypes

    HALVES.append(np.dtype(ml_dtypes.bfloat16))
FLOATS = [*HALVES, FLOAT32, FLOAT64]
INTEGERS: list[DType] = [np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")]
REALS = [BOOL, *INTEGERS, *FLOATS]

LAYOUTS = ("contiguous", "contiguous", "fortran", "permuted", "sliced", "cropped", "reversed", "broadcast", "mixed")
FLAVOURS = ("plain", "plain", "ties", "nan", "outliers", "subnormal")

# What `dtype=` and the gradient rules ask for, beside each dtype's own result.
_CONVERSIONS = [
    *((half, FLOAT32) for half in HALVES),
    *((FLOAT32, half) for half in HALVES),
    (FLOAT32, FLOAT64),
    (FLOAT64, FLOAT32),
    *((np.dtype(a), np.dtype(b)) for a, b in (("i1", "i1"), ("u1", "i4"), ("i8", "i2"), ("i2", "f4"), ("?", "f4"))),
]


def typings(reducer: str) -> list[tuple[DType, DType]]:
    """The source and result dtypes to try a reducer on, with the most used ones several times."""
    record = REDUCERS[reducer]
    sources = [*(FLOATS if record.plain is not record else REALS), FLOAT32, FLOAT32, FLOAT64]
    if record.selects:
        return [(source, source) for source in sources]
    converted = [
        (source, dtype)
        for source, dtype in _CONVERSIONS
        if source in sources
        and (record.result == "widened" or dtypes.is_float(dtype))
        and (record.combine != "prod" or dtypes.is_float(source) == dtypes.is_float(dtype))
    ]
    return [*((source, dtypes.for_result(reducer, source)) for source in sources), *converted]


def returns_of(reducer: str) -> Sequence[Any]:
    return ("values", "positions", "both") if REDUCERS[reducer].selects else ("values",)


def variants(*reducers: str) -> Iterator[tuple[str, DType, DType, Any]]:
    """Every reducer with every typing and every `returns` that it has."""
    for reducer in reducers:
        for source, dtype in typings(reducer):
            for returns in returns_of(reducer):
                yield reducer, source, dtype, returns


class Draw:
    def __init__(self, seed: int, stream: int) -> None:
        self.arrays = np.random.default_rng([seed, stream])
        self._choices = random.Random(f"{seed} {stream}")

    def one(self, options: Sequence[Option]) -> Option:
        return self._choices.choice(options)

    def between(self, least: int, most: int) -> int:
        return self._choices.randint(least, most)

    def coin(self) -> bool:
        return self.one((False, True))

    def subset(self, options: Sequence[int]) -> Shape:
        return tuple(option for option in options if self.coin())

    def shape(self, rank: int) -> Shape:
        """Short axes, and sometimes one that is longer than a vector or two."""
        long = self.between(0, rank)
        return tuple(self.between(15, 70) if axis == long else self.between(1, 5) for axis in range(rank))

    def flavour(self, dtype: DType, reducer: str = "sum") -> str:
        if not dtypes.is_float(dtype):
            return self.one(("plain", "ties"))
        if REDUCERS[reducer].skips_nan or reducer == "prod":
            return self.one(("plain", "nan", "nan"))
        return self.one((*FLAVOURS, "ties", "nan") if reducer in ("max", "min") else FLAVOURS)

    def values(self, spec: Spec, flavour: str = "plain", reducer: str = "sum") -> Array:
        (shape, dtype), rng = spec, self.arrays
        if dtype == BOOL:
            return np.asarray(rng.random(shape) < self.one((0.05, 0.5, 0.95)))
        if not dtypes.is_float(dtype):
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            if flavour == "ties":
                return np.asarray(rng.choice(np.array([least, least, 0, 1, most - 1, most], dtype), shape))
            whole = rng.integers(least, most, shape, dtype, endpoint=True)
            return np.asarray(whole | 1 if reducer == "prod" else whole)  # even factors soon wrap to 0
        values = rng.standard_normal(shape)
        if reducer == "prod":  # near 1, so that no order of multiplying overflows
            values = np.copysign(np.exp(values / 16), rng.standard_normal(shape))
        elif flavour in ("ties", "nan"):
            values = np.round(values)  # which gives -0.0 too
        elif flavour == "subnormal":
            values *= float(np.spacing(np.zeros((), dtype))) * (32 if dtype.itemsize == 2 else 2**20)
        rare = {"nan": [np.nan, np.nan, np.inf, -np.inf, -np.inf, 0], "outliers": [1e4 if dtype == FLOAT16 else 1e17]}
        if flavour in rare:
            values = np.where(rng.random(shape) < self.one((0.01, 0.1, 0.6)), rng.choice(rare[flavour], shape), values)
        return np.asarray(values).astype(dtype)

    def statistic(self, reducer: str, source: DType) -> Statistic:
        """The options of a statistic of moments."""
        record = REDUCERS[reducer]
        if not record.is_moment:
            return Statistic()
        is_mixed = record.arrays > 1 and dtypes.outgrows_floats(source) and self.coin()
        ddof = self.one((0, 1, 1.5) if record.formula.lost == 1 else (0, 1))
        return Statistic(ddof=ddof, second=FLOAT64 if is_mixed else None)

    def placement(self, layout: str, rank: int) -> Placement:
        axes, ones = tuple(range(rank)), (1,) * rank
        match layout:
            case "fortran":
                return in_order(axes[::-1])
            case "permuted":
                return in_order(tuple(self._choices.sample(axes, rank)))
            case "sliced":
                return Placement(axes, tuple(self.between(1, 3) for _ in axes), margin=1)
            case "cropped":
                return Placement(axes, ones, margin=1)
            case "reversed":
                return Placement(axes, tuple(self.one((-1, -1, 1)) for _ in axes))
            case "broadcast":
                return Placement(axes, tuple(self.one((0, 1)) for _ in axes))
            case "mixed":
                return self.placement("permuted", rank)._replace(steps=tuple(self.one((1, -1, 2, -2)) for _ in axes))
        return in_order(axes)

    def case(
        self,
        primitive: Primitive,
        operands: Sequence[Array],
        *words: str,
        layout: str | None = None,
        protected: bool | None = None,
        in_place: bool = False,
        known: tuple[Any, ...] | None = None,
    ) -> Case:
        """A case in `layout`, by default a random one, in which each operand after the first may be contiguous."""
        layout = layout or self.one(LAYOUTS)
        packed = isinstance(primitive, Matmul) and primitive.packed
        offsets = isinstance(primitive, OnBags) and primitive.bags.offsets_dtype is not None
        placements = []
        for place, array in enumerate(operands):
            exempt = (packed and place == 1) or (place > 0 and self.between(0, 2) == 0)
            exempt |= layout == "broadcast" and ((in_place and place == 0) or (offsets and place == 2))
            placements.append(self.placement("contiguous" if exempt else layout, array.ndim))
        held = tuple(np.broadcast_to(p.held(x), x.shape) for x, p in zip(operands, placements, strict=True))
        protected = in_place or (self.between(0, 3) == 0 if protected is None else protected)
        task = "in-place" if in_place else "protected" if protected else ""
        name = " ".join(dict.fromkeys(filter(None, (*_words(primitive), *words, layout, task))))
        return Case(name, primitive, held, tuple(placements), protected, in_place, known)


def _words(primitive: Any) -> Iterator[str]:
    yield type(primitive).__name__
    primitive = getattr(primitive, "of", primitive)
    yield "footprint" if getattr(primitive, "footprint", "") else ""
    yield "border" if getattr(primitive, "border", None) else ""
    yield getattr(primitive, "reducer", "")
    for dtype in (*getattr(primitive, "sources", ()), getattr(primitive, "source", primitive.dtype), primitive.dtype):
        yield dtype.type.__name__
    yield getattr(primitive, "returns", "")
    yield from (flag for flag in ("include_self", "weighted", "biased", "packed") if getattr(primitive, flag, False))
    if lookup := getattr(primitive, "lookup", None) or getattr(primitive, "bags", None):
        yield from (type(lookup).__name__, lookup.mode)
    shapes = [spec.shape for spec in (*primitive.operands, *primitive.results)]
    yield "empty" if any(0 in shape for shape in shapes) else ""
    yield "rank-0" if () in shapes else ""
