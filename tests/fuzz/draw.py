"""The random choices that make up one call."""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from support import COMPLEXES, FLOATS, INTEGERS

import adjoint_kernels as K
from adjoint_kernels.dtypes import is_float
from adjoint_kernels.op import bind

FLOAT32, FLOAT64, INT64 = map(np.dtype, ("float32", "float64", "int64"))
_DTYPES = {"b": [np.dtype(bool)], "i": INTEGERS, "f": [*FLOATS, *[FLOAT32] * 6, FLOAT64, FLOAT64], "c": COMPLEXES}
PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
LAST = K.Reducer(lambda a, b: b, 0, lambda a, b, cotangent: (0, cotangent))

# About how many elements an operand has, and how often: within a vector, many vectors, and enough for threads.
_ELEMENTS = {40: 600, 1500: 392, 120_000: 8}


class Call(NamedTuple):
    op: Callable
    args: tuple
    kwargs: dict
    oracle: Callable | None = None
    """Gives the values from the same arguments, where the backends share too much to check each other."""
    valid: bool = True
    cancelling: tuple = ()
    """The operands whose terms cancel in a gradient, which is smooth in them."""

    def run(self):
        return self.op(*self.args, **self.kwargs)


def call(op, *args, **kwargs):
    return Call(op, args, {name: value for name, value in kwargs.items() if value is not None})


def kinds(reducer):
    return "bifc" if reducer in ("sum", "mean") else "bif"


def summed_shape(shape, *geometry, **options):
    return bind(K.reduce_window, (np.empty(shape), "sum", *geometry), options)[0].operation.results[0].shape


class Draw(random.Random):
    """Values either add up exactly or have one sign, so that a result hardly depends on the order of its terms."""

    def __init__(self, seed, elements=None):
        super().__init__(seed)
        self.arrays = np.random.default_rng(self.getrandbits(64))
        (usual,) = self.choices(list(_ELEMENTS), _ELEMENTS.values())
        self.elements = elements or usual
        self.differentiates = self.chance(0.2)
        self.flavour = self.one("ties", "spread", "spread", "special", "smooth")

    def one(self, *options):
        return self.choice(options)

    def chance(self, probability):
        return self.random() < probability

    def maybe(self, value, probability=0.3):
        return value if self.chance(probability) else None

    def size(self, most):
        """Evenly spread over the orders of magnitude, and sometimes 0."""
        return 0 if self.chance(0.02) else round(max(most, 1) ** self.random())

    def shape(self, rank, least=0, elements=None):
        shares, total = [self.random() + 0.1 for _ in range(rank)], elements or self.elements
        sizes = [round(total ** (share / sum(shares)) * self.uniform(0.6, 1.4)) for share in shares]
        rare = (least, 1, 1, 3) if self.elements < 1000 else (1, 3, 16, 32)
        return tuple(self.choice(rare) if self.chance(0.1) else max(size, 1) for size in sizes)

    def narrowed(self, shape):
        """Usually `shape`, and otherwise one that broadcasts to it."""
        return shape if self.chance(0.8) else tuple(self.one(n, 1) for n in shape[self.randint(0, len(shape)) :])

    def axis(self, place, rank):
        return place - rank if self.chance(0.3) else place

    def axes(self, rank):
        return tuple(self.axis(place, rank) for place in self.sample(range(rank), self.randint(0, rank)))

    def dtype(self, kinds="bif"):
        if self.differentiates and "f" in kinds and self.chance(0.97):
            return FLOAT64 if self.flavour == "smooth" else self.choice(_DTYPES["f"])
        return self.choice([dtype for kind in kinds for dtype in _DTYPES[kind]])

    def wider(self, dtype):
        """Now and then, a `dtype=` that any reducer which takes one allows."""
        return self.maybe(np.dtype(complex) if dtype.kind == "c" else self.one(FLOAT32, FLOAT64), 0.1)

    def array(self, shape, dtype, reducer="sum"):
        if shape and self.flavour != "smooth" and self.chance(0.04):
            return np.broadcast_to(self.array(tuple(self.one(n, 1) for n in shape), dtype, reducer), shape)
        size = math.prod(shape)
        if dtype.kind == "c":
            return self._values(2 * size, FLOAT32, reducer).astype(dtype.char.lower()).view(dtype).reshape(shape)
        return self._values(size, dtype, reducer).astype(dtype).reshape(shape)

    def _values(self, size, dtype, reducer):
        uniform = self.arrays.random(size)
        if dtype.kind == "b":
            return uniform < self.one(0.03, 0.5, 0.97)
        if reducer == "prod":  # mostly units, so that no order of multiplying overflows
            values = np.where(uniform < 0.2 * (dtype.kind != "u"), -1.0, 1.0)
            values[self.arrays.integers(0, max(size, 1), min(size, 3))] = self.choices((0, 2, 2, 3), k=min(size, 3))
        elif not is_float(dtype):
            ends = np.iinfo(dtype)
            if self.flavour == "special":
                return np.array([ends.min, ends.max, ends.max - 1, 0, 1], dtype)[(uniform * 5).astype(int)]
            if self.flavour == "spread":
                return self.arrays.integers(ends.min, ends.max, size, dtype, endpoint=True)
            return uniform * 4
        elif self.flavour == "smooth":
            return uniform + 0.5
        else:
            values = np.rint((uniform - 0.5) * (120 if self.flavour == "spread" else 4))
        if self.flavour == "special" and is_float(dtype):
            rare = self.arrays.random(size) < self.one(2 / (size + 2), 0.05, 0.6)
            values[rare] = self.arrays.choice(self.sample([np.nan, np.inf, -np.inf], self.randint(1, 3)), rare.sum())
        return values

    def scalar(self, dtype):
        if dtype.kind in "bui":
            return self.chance(0.5) if dtype.kind == "b" else self.one(0, 1, 3)
        return self.one(0.0, 1, -2.0, 0.5, 1 + 2j if dtype.kind == "c" else 3.0, self.one(np.inf, -np.inf, np.nan))

    def pad_value(self, dtype):
        value = self.scalar(dtype)
        return self.maybe(value, 0.5) if np.isfinite(value) else None

    def mode(self, *sizes):
        """One that can serve tables of these sizes."""
        return self.one("raise", "raise", "wrap", "clip", "drop") if all(sizes) else "drop"

    def index(self, shape, size, mode):
        dtype = self.one(INT64, INT64, np.dtype("int32"), self.choice(INTEGERS))
        ends, margin = np.iinfo(dtype), 0 if mode == "raise" else self.one(0, 2, size)
        low, high = max(-margin, ends.min), min(max(size + margin, 1), ends.max)
        uniform = self.arrays.random(math.prod(shape))
        match self.one("uniform", "uniform", "skewed", "sorted", "nearly sorted"):
            case "skewed":
                uniform **= 8
            case "sorted":
                uniform.sort()
            case "nearly sorted":
                uniform = 0.98 * np.sort(uniform) + 0.02 * uniform
        index = np.minimum(np.floor(low + uniform * (high - low)), high - 1).astype(dtype)
        if margin and index.size and self.chance(0.3):
            index[self.randrange(index.size)] = self.one(ends.min, ends.max)
        return index.reshape(shape)
