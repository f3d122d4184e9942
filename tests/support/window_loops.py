"""Windows in plain Python loops, straight from their definition: the oracle for the window and pool tests."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st


class Geometry(NamedTuple):
    shape: tuple
    window: tuple
    strides: tuple
    padding: tuple
    base_dilation: tuple
    window_dilation: tuple

    @property
    def options(self):
        return {name: value for name, value in self._asdict().items() if name != "shape"}

    def taps(self):
        """For each axis, for each output, the inputs that it reads."""
        per_axis = []
        for size, window, stride, (low, high), base, dilation in zip(*self, strict=True):
            line = dict(zip(itertools.count(low, base), range(size)))
            length = low + max((size - 1) * base + 1, 0) + high
            starts = range(0, length - (window - 1) * dilation, stride)
            per_axis.append([[line[p] for p in range(s, s + window * dilation, dilation) if p in line] for s in starts])
        return per_axis

    def windows(self):
        """The output's shape, and each output's place with the places of its terms in row-major order."""
        taps = self.taps()
        shape = tuple(map(len, taps))
        return shape, [(o, list(itertools.product(*map(list.__getitem__, taps, o)))) for o in np.ndindex(shape)]


@st.composite
def geometries(draw, ranks=(0, 3), largest=7):
    def axis():
        size = draw(st.integers(0, largest) if draw(st.integers(0, 9)) == 0 else st.integers(1, largest))
        if draw(st.integers(0, 3)) == 0:
            return size, 1, 1, (0, 0), 1, 1
        step, pad = st.sampled_from([1, 1, 1, 2, 2, 3]), st.integers(-1, 4)
        return size, draw(st.integers(1, 4)), draw(step), (draw(pad), draw(pad)), draw(step), draw(step)

    axes = [axis() for _ in range(draw(st.integers(*ranks)))]
    return Geometry(*(tuple(each[field] for each in axes) for field in range(6)))


def _first_extreme(terms, pick):
    nans = [place for place, term in enumerate(terms) if term != term]
    return nans[0] if nans else terms.index(pick(terms))


def _logsumexp(terms):
    top = terms[_first_extreme(terms, max)] if terms else -math.inf
    return top + math.log(sum(math.exp(term - top) for term in terms)) if math.isfinite(top) else top


def reduce_terms(reducer, terms, dtype):
    """The value, or for an arg reducer the winner's place among the terms."""
    if reducer.startswith("nan"):
        terms = [term for term in terms if term == term]
        if not terms and reducer != "nansum" and dtype.kind not in "bui":
            return math.nan
        reducer = reducer[3:]
    pick = max if reducer.endswith("max") else min
    if reducer.startswith("arg"):
        return _first_extreme(terms, pick) if terms else -1
    if reducer in ("max", "min"):
        if terms:
            return terms[_first_extreme(terms, pick)]
        ends = (False, True) if dtype.kind == "b" else (-math.inf, math.inf)
        ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "ui" else ends
        return ends[reducer == "min"]
    if reducer == "mean":
        return sum(terms) / len(terms) if terms else math.nan * (1 + 1j if dtype.kind == "c" else 1)
    return {"sum": sum, "prod": math.prod, "any": any, "all": all, "logsumexp": _logsumexp}[reducer](terms)


def loop_windows(x, reducer, geometry, dtype, init=None):
    """The result in `dtype` if that is exact, and otherwise in 64-bit floats."""
    shape, windows = geometry.windows()
    exact = dtype.kind in "bui"
    values = x.astype(np.float64) if x.dtype.kind in "fV" else x
    result = np.empty(shape, dtype if exact else np.complex128 if dtype.kind == "c" else np.float64)
    for place, taps in windows:
        value = reduce_terms(reducer, ([] if init is None else [init]) + [values[tap].item() for tap in taps], x.dtype)
        if reducer.startswith("arg") and value >= 0:
            value = np.ravel_multi_index(taps[value], x.shape) if x.ndim else 0
        result[place] = np.array(int(value) % 2**64, np.uint64).astype(dtype) if exact else value
    return result
