"""The cpu backend's gathers, scatters and bags against the reference backend, on seeded random problems."""

import math

import numpy as np
import pytest
from support import FLOATS, INTEGERS, REALS, assert_close, assert_same, held, pick, sample
from support.index_loops import random_index

import adjoint_kernels as K
from adjoint_kernels import dtypes
from adjoint_kernels.dispatch import apply
from adjoint_kernels.primitives import BagReduce, BagScatter, Gather, Scatter
from adjoint_kernels.primitives.composites import as_tuple
from adjoint_kernels.primitives.geometry import Along, Bags, Rows

MODES = ("raise", "wrap", "clip", "drop", "skip")
SELECTING = ("max", "min", "replace")
WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 33, 64, 67, 100, 129, 150, 1030)
ROUNDS = 80


def any_dtype(rng):
    return pick(rng, REALS + FLOATS * 2 + FLOATS[2:3] * 4)


def given(rng, array):
    """The array in a random layout, or the first of its slices along some axes, broadcast."""
    firsts = (slice(1 if rng.random() < 0.5 else None) for _ in array.shape)
    return np.broadcast_to(array[(*firsts, ...)], array.shape) if rng.random() < 0.15 else held(rng, array)


def random_shape(rng, rank, largest):
    """Small extents, and often one large one."""
    shape = [int(n) for n in rng.integers(rng.random() > 0.04, 5, rank)]
    if rank and rng.random() < 0.7:
        shape[rng.integers(rank)] = pick(rng, [n for n in WIDTHS if n <= largest])
    return tuple(shape)


def random_lookup(rng):
    while True:
        before, after = random_shape(rng, pick(rng, (0, 0, 1, 2)), 33), random_shape(rng, pick(rng, (0, 1, 1, 2)), 2000)
        mode, count = pick(rng, MODES), pick(rng, (1, 1, 2, 3))
        limits = random_shape(rng, count, 2000)
        table, axes = (*before, *limits, *after), tuple(range(len(before), len(before) + count))
        index_dtypes = tuple(pick(rng, INTEGERS + [dtypes.INT64] * 8) for _ in axes)
        if rng.random() < 0.6:
            lookup = Rows(table, axes, random_shape(rng, pick(rng, (0, 1, 1, 2)), 2000), index_dtypes, mode)
        else:
            lookup = Along(table, axes, (*before, *random_shape(rng, count, 2000), *after), index_dtypes[0], mode)
        if max(math.prod(table), math.prod(lookup.shape)) <= 20_000:
            pairs = zip(lookup.indices, lookup.limits, strict=True)
            return lookup, [given(rng, random_index(rng, spec.shape, limit, mode, spec.dtype)) for spec, limit in pairs]


def terms(rng, shape, dtype, reducer):
    """Values whose sums and products are exact in any order, so that results can be compared for equality."""
    if reducer == "prod" and dtypes.is_float(dtype):
        return np.asarray(rng.choice([-1.0, 1.0], shape)).astype(dtype)
    return sample(rng, shape, dtype, ties=dtypes.is_float(dtype) or rng.random() < 0.5, special=rng.random() < 0.2)


def random_bags(rng):
    size, width, count = pick(rng, (0, 1, 5, 100, 100, 300)), pick(rng, (0, *WIDTHS)), pick(rng, (0, 1, 2, 7, 40))
    per_bag, mode, dtype = (
        min(pick(rng, (0, 1, 3, 20, 600)), 30_000 // (count * width + 1)),
        pick(rng, MODES[:4]),
        pick(rng, INTEGERS),
    )
    if rng.random() < 0.5:
        index = given(rng, random_index(rng, (count, per_bag), size, mode, dtype))
        return Bags(size, width, count, index.shape, dtype, None, mode), [index]
    index = given(rng, random_index(rng, (max(count, 1) * per_bag,), size, mode, dtype))
    offsets = np.sort(rng.integers(index.size + 1, size=count)).astype(pick(rng, INTEGERS[2:]))
    offsets[:1] = 0
    return Bags(size, width, count, index.shape, dtype, offsets.dtype, mode), [index, held(rng, offsets)]


def assert_as_reference(primitive, *operands):
    """Returns the results, or None where both backends refuse the index."""
    try:
        with K.use_backend("reference"):
            wanted = as_tuple(apply(primitive, *operands))
    except IndexError:
        with pytest.raises(IndexError, match="outside the valid range"):
            apply(primitive, *operands)
        return None
    results = as_tuple(apply(primitive, *operands))
    compare = assert_close if getattr(primitive, "reducer", "") in ("mean", "logsumexp") else assert_same
    try:
        for got, want in zip(results, wanted, strict=True):
            compare(got, want)
    except AssertionError as error:
        error.add_note(f"{primitive} with strides {[array.strides for array in operands]}")
        raise
    return results


def test_gather(cpu, rng):
    for _ in range(4 * ROUNDS):
        (lookup, indices), dtype = random_lookup(rng), pick(rng, [*REALS, np.dtype(np.complex64)])
        assert_as_reference(Gather(lookup, dtype), given(rng, sample(rng, lookup.table, dtype)), *indices)


@pytest.mark.parametrize("reducer", ["sum", "prod", "mean", "logsumexp", *SELECTING])
def test_scatter_without_a_target(cpu, rng, reducer):
    for _ in range(ROUNDS):
        (lookup, indices), source = random_lookup(rng), any_dtype(rng)
        dtype, returns = source, "values"
        if reducer in SELECTING:
            returns = pick(rng, ("values", "positions", "both"))
        elif reducer in ("mean", "logsumexp"):
            dtype = dtypes.for_mean(source)
        else:
            dtype = pick(rng, (source, dtypes.for_sum(source), dtypes.working(source)))
        fill = pick(rng, (dtypes.identity(reducer, dtype), 1))
        updates = (
            terms(rng, lookup.shape, source, reducer)
            if source.kind not in "iu" or dtype.kind in "iu"
            else sample(rng, lookup.shape, "uint8").astype(source)
        )
        assert_as_reference(
            Scatter(lookup, reducer, source, dtype, fill, returns=returns), *indices, given(rng, updates)
        )


@pytest.mark.parametrize("reducer", ["sum", "prod", "mean", "logsumexp", *SELECTING])
def test_scatter_into_a_target_and_in_place(cpu, rng, reducer):
    for _ in range(ROUNDS):
        lookup, indices = random_lookup(rng)
        dtype = pick(rng, FLOATS) if reducer in ("mean", "logsumexp") else any_dtype(rng)
        returns = pick(rng, ("values", "values", "positions", "both")) if reducer in SELECTING else "values"
        scatter = Scatter(lookup, reducer, dtype, dtype, None, bool(rng.integers(2)), returns)
        target, updates = (given(rng, terms(rng, shape, dtype, reducer)) for shape in (lookup.table, lookup.shape))
        results = assert_as_reference(scatter, target, *indices, updates)
        if results and returns == "values" and target.flags.writeable:
            apply(scatter, target, *indices, updates, out=(target,))
            assert_same(target.astype(dtype), results[0])  # it may be byte-swapped


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
def test_bag_reduce(cpu, rng, reducer):
    for _ in range(ROUNDS):
        (bags, members), weighted = random_bags(rng), bool(rng.integers(2))
        source = pick(rng, FLOATS) if reducer == "mean" else any_dtype(rng)
        dtype = dtypes.for_sum(source) if reducer == "sum" else source
        returns = pick(rng, ("values", "positions", "both")) if reducer in SELECTING else "values"
        table = given(rng, terms(rng, (bags.size, bags.width), source, reducer))
        weights = [given(rng, sample(rng, bags.index_shape, dtype, ties=True))] if weighted else []
        assert_as_reference(BagReduce(bags, reducer, source, dtype, weighted, returns), table, *members, *weights)


def test_bag_scatter(cpu, rng):
    for _ in range(2 * ROUNDS):
        (bags, members), weighted, source = random_bags(rng), bool(rng.integers(2)), any_dtype(rng)
        rows = given(rng, terms(rng, (bags.bags, bags.width), source, "sum"))
        weights = [given(rng, sample(rng, bags.index_shape, source, ties=True))] if weighted else []
        assert_as_reference(BagScatter(bags, source, dtypes.for_sum(source), weighted), rows, *members, *weights)
