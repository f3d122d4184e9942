"""Defined ops against plain loops, on every lowering, whole and in chunks."""

import itertools
import pickle
import re
import tracemalloc

import numpy as np
import pytest
from support import COMPLEXES, FLOATS, LAYOUTS, REALS, assert_close, assert_gradients, assert_same, sample
from support.index_loops import scattered

import adjoint_kernels as K
from adjoint_kernels.dtypes import for_sum
from adjoint_kernels.ops.notation import evaluation, patterns
from adjoint_kernels.pyx import runtime

RANGES = {"b": 2, "n": 3, "r": 4, "k": 5}
# A statement, its operands' shapes, the output's shape, and how its `+=!` form is lowered. I and J hold 0 to 2.
STATEMENTS = [
    ("O(b, n, r) = M(I(b, n), r)", {"M": (3, 4), "I": (2, 3)}, (2, 3, 4), "gather"),
    ("O(r, k) = M(I(k), r, J(k))", {"M": (3, 4, 3), "I": (5,), "J": (5,)}, (4, 5), "gather"),
    ("O(b, k) = M(b, I(b, J(k)))", {"M": (2, 3), "I": (2, 3), "J": (5,)}, (2, 5), "gather"),
    ("O(n, b) = A(b, n)", {"A": (2, 3)}, (3, 2), "copy"),
    ("O(n, r) = A(2 - n, 1)", {"A": (3, 2)}, (3, 4), "gather"),
    ("O(n, n) = A(n) * S", {"A": (3,), "S": ()}, (3, 3), "multiply, scatter"),
    ("O(I(k), r) = A(k, r)", {"I": (5,), "A": (5, 4)}, (4, 4), "scatter"),
    ("O(b, (n + k) // 2) = A(k, b) * B(n)", {"A": (5, 2), "B": (3,)}, (2, 5), "transposed"),
    ("O(1, r) = A(r)", {"A": (4,)}, (2, 4), "scatter"),
    ("O(b, n) +=! M(I(b, n), r)", {"M": (3, 4), "I": (2, 3)}, (2, 3), "sum, then gather"),
    ("O(b) +=! M(I(b), r)", {"M": (9, 4), "I": (2,)}, (2,), "gather, reduce"),
    ("O(I(b, n), r) +=! D(b, n)", {"I": (2, 3), "D": (2, 3)}, (4, 4), "scatter"),
    ("O(b, r) +=! M(I(b, k), r)", {"M": (3, 4), "I": (2, 5)}, (2, 4), "embedding bag"),
    ("O(r, b) +=! W(k, b) * M(r, I(b, k))", {"W": (5, 2), "M": (4, 3), "I": (2, 5)}, (4, 2), "embedding bag"),
    ("O(b, r) +=! M((I(b, k) * n + 1) % 3, r) * W(n)", {"M": (3, 4), "I": (2, 5), "W": (3,)}, (2, 4), "embedding bag"),
    ("O(b, r) +=! M(I(k, n) + b, r)", {"M": (4, 4), "I": (5, 3)}, (2, 4), "embedding bag"),
    ("O(I(b, k), r) +=! D(b, r)", {"I": (2, 5), "D": (2, 4)}, (4, 4), "transposed"),
    ("O(r, I(b, k) // 2) +=! W(b, k) * D(b, r)", {"W": (2, 5), "D": (2, 4), "I": (2, 5)}, (4, 2), "transposed"),
    ("O(I(k), r) +=! X(J(k), r) * W(k)", {"I": (5,), "X": (3, 4), "J": (5,), "W": (5,)}, (3, 4), "aggregation"),
    ("O(I(k), r, J(k)) +=! A(k, r, n)", {"I": (5,), "J": (5,), "A": (5, 4, 3)}, (3, 4, 3), "reduce, scatter"),
    ("O(I(k) + J(b) % 2) +=! A(n, r) * B(k)", {"I": (5,), "A": (3, 4), "B": (5,), "J": (2,)}, (4,), "multiply"),
    ("O(n, r) +=! B(k, r) * A(n, k)", {"A": (3, 5), "B": (5, 4)}, (3, 4), "matrix product"),
    ("O(n, b, r) +=! A(b, n, k) * B(b, k, r)", {"A": (2, 3, 5), "B": (2, 5, 4)}, (3, 2, 4), "matrix product"),
    ("O(k, r) +=! X(k + n, b) * W(n, b, r)", {"X": (7, 2), "W": (3, 2, 4)}, (5, 4), "matrix product"),
    ("O(I(k), r) +=! X(k, n) * W(r, n)", {"I": (5,), "X": (5, 3), "W": (4, 3)}, (3, 4), "matrix product"),
    ("O(k, b) +=! X(2 * k + n + 1, b) * W(n, b)", {"X": (13, 2), "W": (3, 2)}, (5, 2), "correlation"),
    ("O(r, k) +=! W(b, n) * X(k - 2 * n + 4, (r + b) * 1)", {"W": (2, 3), "X": (9, 5)}, (4, 5), "correlation"),
    ("O(r, k) +=! X(r + b, k + n) * A(n) * B(b)", {"X": (5, 7), "A": (3,), "B": (2,)}, (4, 5), "correlation"),
    ("O(k, r) +=! X(1, k + n, b, r) * W(n, b)", {"X": (2, 7, 2, 4), "W": (3, 2)}, (5, 4), "correlation"),
    ("O(b, 2 * k - n + 2) +=! D(k, b) * W(n)", {"D": (5, 2), "W": (3,)}, (2, 12), "transposed correlation"),
    ("O(n) +=! D(b, k) * X(b, k + 2 - n)", {"D": (2, 5), "X": (2, 7)}, (3,), "dot products of windows"),
    ("O() +=! A(k, n) * A(k, n)", {"A": (5, 3)}, (), "matrix product"),
    ("O +=! A(k, k)", {"A": (5, 5)}, (), "gather, reduce"),
    ("O(b) +=! A(b, n) * B(n, r) * C(-r % 3) * I(r)", {"A": (2, 3), "B": (3, 4), "C": (3,), "I": (4,)}, (2,), "gather"),
]


def variants():
    """Each statement under every operator that it can have."""
    for text, shapes, shape, _ in STATEMENTS:
        for operator in ("+=!", "max=!", "min=!", *["="] * (" = " in text)):
            yield re.sub(r"\+=!|=", operator, text), shapes, shape


def operands(rng, shapes, dtype="float64", **options):
    return {
        n: np.asarray(rng.integers(0, 3, s)) if n in "IJ" else sample(rng, s, dtype, **options)
        for n, s in shapes.items()
    }


def loops(text, arrays, shape, dtype):
    """Python itself evaluates both sides, at each point in turn."""
    left, operator, right = re.split(r" (\S*=!?) ", text)
    variables = list(dict.fromkeys(re.findall(r"\b[a-z]\b", text)))
    scope = {
        name: (lambda *at, array=array: array[at].item()) if array.ndim else array.item()
        for name, array in arrays.items()
    }
    routes, terms = [], []
    for point in itertools.product(*(range(RANGES[name]) for name in variables)):
        scope |= {"O": lambda *at: at, **dict(zip(variables, point, strict=True))}
        routes.append((len(terms), eval(left, scope) if "(" in left else (), 0))
        terms.append(eval(right, scope))
    reducer = {"=": "replace", "+=!": "sum"}.get(operator, operator[:3])
    return scattered(np.zeros(shape, dtype), routes, np.array(terms, object), reducer)


@pytest.fixture(params=[evaluation.CHUNK, 7], ids=["whole", "chunks"], autouse=True)
def chunk(request, monkeypatch):
    monkeypatch.setattr(evaluation, "CHUNK", request.param)
    monkeypatch.setattr(patterns, "_SMALLEST_BATCHED_PRODUCT", 1)
    yield
    runtime.forget()


def test_values_match_loops(backend, rng):
    for text, shapes, shape in variants():
        arrays = operands(rng, shapes, ties=True, special="+" not in text)
        got = K.define(text, *arrays)(*arrays.values(), shape=shape)
        assert got.flags.c_contiguous and not any(np.shares_memory(got, array) for array in arrays.values())
        assert_same(got, loops(text, arrays, shape, got.dtype))


def test_gradients(rng):
    for text, shapes, shape in variants():
        arrays = operands(rng, shapes)
        floating = [place for place, name in enumerate(arrays) if name not in "IJ"]
        assert_gradients(rng, K.define(text, *arrays), list(arrays.values()), floating, shape=shape)


def test_lowerings(rng):
    for text, shapes, shape, algorithm in STATEMENTS:
        arrays = operands(rng, shapes)
        defined = K.define(re.sub(" = ", " +=! ", text), *arrays)
        assert K.explain(defined, *arrays.values(), shape=shape).algorithm.startswith(algorithm), text


def test_every_dtype_and_layout(rng):
    cases = zip(variants(), itertools.cycle(REALS + COMPLEXES), itertools.cycle(LAYOUTS.values()))
    for (text, shapes, shape), dtype, held in cases:
        if dtype in COMPLEXES and ("max" in text or "min" in text):
            continue
        arrays = operands(rng, shapes, dtype, ties=True)
        if dtype.kind in "iu":
            arrays = {name: np.asarray(array % 3) for name, array in arrays.items()}
        got = K.define(text, *arrays)(*map(held, arrays.values()), shape=shape)
        if "* I" not in text:
            assert got.dtype == (for_sum(dtype) if "+=!" in text or ") * " in text else dtype)
        assert_close(got, loops(text, arrays, shape, got.dtype), 30)


@pytest.mark.parametrize(
    ("text", "winner"),
    [
        ("O(0) max=! A(n, k)", (0, 1)),
        ("O min=! A(n, k) * S", (0, 1)),
        ("O(0 * (k + n)) max=! A(n, k)", (1, 0)),
        ("O(0 * k) max=! A(n, k)", (1, 0)),
        ("O(0 * (k + n)) = A(n, k)", (2, 4)),
    ],
)
def test_a_tie_goes_by_the_order_of_the_loops(backend, text, winner):
    tied, scale = np.ones((3, 5)), [-1.0] * ("S" in text)
    tied[0, 0] = 0
    defined = K.define(text, "A", *"S"[: len(scale)])
    gradient = K.vjp(defined, tied, *scale, shape=() if scale else 1)[1](1.0)[0]
    assert np.argwhere(gradient).tolist() == [list(winner)]


def test_an_unwritten_slot_is_zero_and_passes_no_gradient(backend):
    result, pullback = K.vjp(K.define("O(I(k)) max=! A(k) * B(k)", *"IAB"), [2, 0], [-1.0, 3.0], [2.0, np.inf], shape=3)
    assert result.tolist() == [np.inf, 0, -2]
    assert [gradient.tolist() for gradient in pullback([1.0, np.nan, 10.0])] == [[20, np.inf], [-10, 3]]


@pytest.mark.parametrize("operator", ["+=!", "max=!"])
def test_an_empty_range_gives_zeros(backend, operator):
    result, pullback = K.vjp(K.define(f"O(n) {operator} A(n, k) * B(n)", "A", "B"), np.ones((3, 0)), np.ones(3))
    assert_same(result, np.zeros(3))
    assert [gradient.tolist() for gradient in pullback(1.0)] == [[[], [], []], [0, 0, 0]]


@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_half_types_round_once(backend, dtype):
    ones = np.ones(600, dtype)
    total, pullback = K.vjp(K.define("O +=! A(k) * B(k) * S", *"ABS"), ones, ones, 5.0)
    assert_same(total, np.array(3000, dtype))
    assert_same(pullback(1.0)[2], np.array(600, dtype))


def test_memory_is_bounded(cpu, rng, monkeypatch):
    monkeypatch.setattr(evaluation, "CHUNK", 2**14)
    table, index, points = sample(rng, (9000, 256)), rng.integers(0, 9000, (64, 64)), sample(rng, (100, 100))
    lut, nearest = K.define("O(b, n) +=! M(I(b, n), r)", "M", "I"), K.define("O(i, j) min=! A(i, k) * A(k, j)", "A")
    tracemalloc.start()
    sums, least = lut(table, index), nearest(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20
    assert_close(sums, table.sum(1, np.float64)[index], 256)
    assert_same(least, (points[:, :, None] * points).min(1))


def test_a_defined_op_can_be_pickled():
    defined = pickle.loads(pickle.dumps(K.define("O(i) = A(I(i))", "A", "I")))
    assert defined([5, 6], [1, 1, 0]).tolist() == [6, 6, 5]
    assert repr(defined) == "define('O(i) = A(I(i))', 'A', 'I')"
