"""Drawn calls of Bottleneck, odd and faulty ones among them, give the same with and without the patch."""

import functools
import pickle

import bottleneck
import numpy as np
import pytest
from bottleneck import move_max
from support import EXAMPLES, LAYOUTS, sample
from support.patched import one, rarely, share_taken

import adjoint_kernels as K
from adjoint_kernels.dropin import bottleneck as dropin
from adjoint_kernels.patching.tables.bottleneck import ROUTES


def draw(name, rng):
    shape = [int(rarely(rng, rng.integers(2, 25), 0, 1)) for _ in range(rarely(rng, one(rng, 1, 2, 3), 0))]
    dtype = rarely(rng, one(rng, "float32", "float64", "float64", "int32", "int64"), "float16", "uint8", "bool", "q")
    a = sample(rng, shape, dtype, ties=rng.random() < 0.3, special=rng.random() < 0.1)
    if a.dtype.kind == "f":
        a[rng.random(shape) < one(rng, 0, 0, 0.2, 0.9)] = np.nan
    elif a.dtype.kind == "i" and rng.random() < 0.7:
        a = np.asarray(a % 100)
    options = {"axis": rarely(rng, one(rng, 0, -1), None, 1, 3, 0.0)}
    if name.startswith("move"):
        options["window"] = rarely(rng, int(rng.integers(1, 8)), 0, 2.0, 30)
        options["min_count"] = rarely(rng, one(rng, None, 1, 2), 0, 9)
    elif name == "push":
        options["n"] = rarely(rng, one(rng, None, 1, 3), 0, -1, 1.5, 40)
    elif rng.random() < 0.3:
        del options["axis"]
    if name.endswith(("std", "var")):
        options["ddof"] = rarely(rng, one(rng, 0, 1), -1, 5, 0.5)

    def function(*args, **kwargs):
        found = getattr(bottleneck, name)(*args, **kwargs)
        if type(found) is float and a.dtype == "float32":  # it has only float32's digits
            return float, np.float32(found)
        return np.square(found) if name == "move_std" else found  # a root magnifies the running sums' error

    return function, [one(rng, *LAYOUTS.values())(a)], options


@pytest.mark.parametrize("name", [route.seam.path for route in ROUTES])
def test_drawn_calls(name):
    assert share_taken("bottleneck", functools.partial(draw, name), EXAMPLES, 200) > 0.15


@pytest.mark.parametrize("dtype", ["i", "l", "q", ">f8"])
def test_equal_dtypes_that_bottleneck_tells_apart(dtype):
    want = bottleneck.nanmax(a := np.arange(9, dtype=dtype))
    with K.patch("bottleneck", always=True):
        assert repr(bottleneck.nanmax(a)) == repr(want)


def test_whatever_the_dropin_runs_is_routed():
    assert {route.seam.path for route in ROUTES} == set(dropin.RUNS_HERE)


def test_a_function_that_was_imported_earlier_is_patched_and_looks_the_same():
    original, pickled = move_max, pickle.dumps(move_max)
    with K.patch("bottleneck", always=True) as patched:
        holder = type("Holder", (), {"function": move_max})()
        np.testing.assert_array_equal(holder.function(np.array([1.0, 3, 2]), 2), [np.nan, 3, 3])
        assert (pickle.dumps(move_max), move_max.__name__, move_max.__doc__) == (pickled, "move_max", original.__doc__)
    assert patched.report(raw=True) == {"bottleneck.move_max": (1, 0)}
    assert move_max is bottleneck.move_max is bottleneck.move.move_max is original
