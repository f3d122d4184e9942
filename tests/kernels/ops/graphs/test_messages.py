"""`aggregate` and `edge_dot` against plain loops, and what holds for every op on graphs."""

import sys
import tracemalloc

import numpy as np
import pytest
from support import LAYOUTS, assert_close, assert_gradients, assert_same, assert_same_bits_at_any_thread_count, sample
from support.index_loops import MODES, random_index, resolve

import adjoint_kernels as K

REDUCERS = ("sum", "mean", "max", "min")


def by_loops(x, source, target, size, reducer="sum", weights=None, mode="raise"):
    messages = [[] for _ in range(size)]
    for edge, (start, end) in enumerate(zip(source, target, strict=True)):
        start, end = resolve(start, len(x), mode), resolve(end, size, mode)
        if start is not None and end is not None:
            messages[end].append(x[start] if weights is None else (x[start].T * weights[edge].T).T)
    return np.array([getattr(np, reducer)(each, 0) if each else np.zeros(x.shape[1:]) for each in messages])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("reducer", REDUCERS)
@pytest.mark.parametrize(("row", "heads"), [((), ()), ((37,), ()), ((4, 8), (4,)), ((2, 3, 5), (2, 3)), ((9,), (9,))])
def test_aggregate(backend, rng, mode, reducer, row, heads):
    x, weights = rng.standard_normal((7, *row)), rng.standard_normal((40, *heads))
    source, target = random_index(rng, 40, 7, mode), random_index(rng, 40, 12, mode, "int16")
    packed = K.pack_index(source, 7, mode=mode), K.pack_index(target, 12, mode=mode)
    for scales in (None, weights):
        want = by_loops(x, source, target, 12, reducer, scales, mode)
        assert_close(K.aggregate(x, source, target, 12, reducer, weights=scales, mode=mode), want)
        assert_close(K.aggregate(x, *packed, 12, reducer, weights=scales), want)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same(backend, rng, layout):
    held, x, weights = LAYOUTS[layout], sample(rng, (9, 3, 5), ties=True), sample(rng, (30, 3), ties=True)
    source, target = rng.integers(0, 9, (2, 30))
    assert_same(
        K.aggregate(*map(held, (x, source, target)), 9, weights=held(weights)),
        K.aggregate(x, source, target, 9, weights=weights),
    )
    assert_same(K.edge_dot(*map(held, (x, x, source, target))), (x[source] * x[target]).sum(-1))
    assert_same(K.segment_softmax(held(weights), held(target), 9), K.segment_softmax(weights, target, 9))


def test_result_dtypes(backend):
    small, ends = np.full((1, 2), 100, np.int8), ([0, 0], [0, 0])
    assert_same(K.aggregate(small, *ends, 1), np.array([[200, 200]]))
    assert_same(K.aggregate(small, *ends, 1, "mean"), np.array([[100.0, 100.0]]))
    assert_same(K.aggregate(small, *ends, 1, "max"), small)
    assert_same(K.aggregate([[1 + 2j]], *ends, 1, weights=[1j, 2]), np.array([[5j]]))
    assert_same(K.edge_dot(small, small, *ends), np.array([20_000, 20_000]))
    assert_same(K.edge_dot(small.astype("float16"), small.astype("float32"), *ends), np.float32([20_000, 20_000]))
    assert_same(K.segment_softmax([3, 3], [0, 0], 1), np.array([0.5, 0.5]))


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("mode", ["raise", "wrap", "drop"])
def test_gradients(backend, rng, mode, packs):
    x, other, weights = (rng.standard_normal(shape) for shape in ((5, 2, 3), (9, 2, 3), (14, 2)))
    ends = [random_index(rng, 14, size, mode) for size in (5, 9)]
    ends = [K.pack_index(end, size, mode=mode) for end, size in zip(ends, (5, 9), strict=True)] if packs else ends
    assert_gradients(rng, K.edge_dot, (x, other, *ends), [0, 1], mode=mode)
    for log in (False, True):
        assert_gradients(rng, K.segment_softmax, (weights, ends[0], 5), [0], mode=mode, log=log)
    for reducer in REDUCERS:
        assert_gradients(rng, K.aggregate, (x, *ends, 9, reducer), [0], mode=mode)
        for scales in (weights, weights[:, 0]):
            tangents, cotangent = (rng.standard_normal(x.shape), rng.standard_normal(scales.shape)), other
            _, pushed = K.jvp(K.aggregate, tangents, x, *ends, 9, reducer, weights=scales, mode=mode)
            ahead, behind = (
                K.aggregate(x + h * tangents[0], *ends, 9, reducer, weights=scales + h * tangents[1], mode=mode)
                for h in (1e-7, -1e-7)
            )
            np.testing.assert_allclose(pushed, (ahead - behind) / 2e-7, 1e-4, 1e-6)
            pulled = K.vjp(K.aggregate, x, *ends, 9, reducer, weights=scales, mode=mode)[1](cotangent)
            assert sum(map(np.vdot, pulled, tangents)) == pytest.approx(np.vdot(cotangent, pushed))


def test_the_first_edge_wins_a_tie(backend):
    _, pullback = K.vjp(K.aggregate, [1.0, 1.0], [1, 0], [0, 0], 2, "max")
    assert pullback([5, np.nan])[0].tolist() == [0, 5]


def test_a_large_means_gradient(cpu, rng):
    x, (source, target) = rng.standard_normal((3000, 32)), rng.integers(0, 3000, (2, 5000))
    shares = x / np.maximum(np.bincount(target, minlength=3000), 1)[:, None]
    assert_close(
        K.vjp(K.aggregate, x, source, target, 3000, "mean")[1](x)[0], K.segment_sum(shares[target], source, 3000)
    )


def hub(rng, edges=300_000, nodes=2000):
    """Most edges lead to one node."""
    return rng.integers(0, nodes, edges), rng.integers(0, nodes, edges) * (rng.random(edges) < 0.1), nodes


def test_the_same_bits_at_any_thread_count(cpu, rng):
    source, target, nodes = hub(rng, 60_000)
    x, scores = rng.standard_normal((nodes, 2, 8), "float32"), rng.standard_normal((len(source), 2), "float32")

    def both_ways(op, *args, **options):
        result, pullback = K.vjp(op, *args, **options)
        return result, *pullback(result)

    assert_same_bits_at_any_thread_count(lambda: both_ways(K.aggregate, x, source, target, nodes, weights=scores))
    assert_same_bits_at_any_thread_count(lambda: both_ways(K.segment_softmax, scores, target, nodes))


@pytest.mark.parametrize("width", [5, 16, 32, 100])
@pytest.mark.parametrize("sorted_end", [0, 1, None])
def test_packed_edges_in_any_order(cpu, rng, width, sorted_end):
    nodes, count = 1500, 6000
    ends = (nodes * rng.random((3, count)) ** 4).astype(int) - (rng.random((3, count)) < 0.01) * nodes
    target, *sources = ends if sorted_end is None else ends[:, np.argsort(ends[sorted_end], kind="stable")]
    (x, y), weights = rng.integers(-9, 9, (2, nodes, width)).astype("float32"), rng.integers(-9, 9, count, "int8")
    packed_target = K.pack_index(target, nodes, mode="drop")
    for source in sources:  # what is kept for the first must not serve the second
        packed, is_kept = (K.pack_index(source, nodes, mode="drop"), packed_target), (source >= 0) & (target >= 0)
        want = np.zeros_like(x)
        np.add.at(want, target, x[source] * (weights * is_kept)[:, None])
        for _ in range(2):
            assert_same(K.aggregate(x, *packed, nodes, weights=weights.astype("float32")), want)
        assert_same(K.edge_dot(x, y, *packed), np.where(is_kept, (x[source] * y[target]).sum(1), 0))


def test_a_hub_is_summed_accurately(cpu):
    edges = np.zeros(3_000_000, np.int32)
    assert K.aggregate(np.float32([0.1]), edges, edges, 1) == pytest.approx(300_000, 1e-5)
    assert K.segment_softmax(np.ones(len(edges), "float32"), edges, 1)[-1] == pytest.approx(1 / 3e6, 1e-5)


def test_no_gradient_builds_the_messages(cpu, rng):
    source, target, nodes = hub(rng, 100_000, 200)
    x, weights = rng.standard_normal((nodes, 128), "float32"), rng.standard_normal(len(source), "float32")
    tracemalloc.start()
    for reducer in REDUCERS:
        K.vjp(K.aggregate, x, source, target, nodes, reducer, weights=weights)[1](x)
    K.vjp(K.edge_dot, x, x, source, target)[1](weights)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(source) * x[0].nbytes / 10


@pytest.mark.parametrize(
    ("source", "target", "named"), [([0, 3], [0, 0], r"source\[1\] is 3"), ([0, 0], [-1, 0], r"target\[0\] is -1")]
)
def test_a_bad_edge_is_named_and_nothing_is_written(backend, source, target, named):
    x, rows, dots = np.ones((3, 2)), np.full((3, 2), 7.0), np.full(2, 7.0)
    with pytest.raises(IndexError, match=named):
        K.aggregate(x, source, target, 3, out=rows)
    with pytest.raises(IndexError, match=named):
        K.edge_dot(x, x, source, target, out=dots)
    assert (rows == 7).all() and (dots == 7).all()


def test_a_bad_source_is_found_even_on_a_dropped_edge(backend):
    with pytest.raises(IndexError, match=r"source\[1\] is 3"):
        K.aggregate(np.ones(3), [0, 3], K.pack_index([0, 9], 2, mode="drop"), 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: K.aggregate(x, [0], [0, 1], 3), ValueError, r"source has shape \(1,\) and target has \(2,\)"),
        (lambda x: K.aggregate(x, [0.0], [0], 3), TypeError, "source has dtype float64"),
        (lambda x: K.aggregate(x, [0], [0], 3, weights=[[1, 2, 3]]), ValueError, r"weights has shape \(1, 3\)"),
        (lambda x: K.aggregate(x, [0], [0], 3, weights=1), ValueError, r"weights has shape \(\)"),
        (lambda x: K.aggregate(x, [0], [0], 3, "prod"), ValueError, "reducer must be one of"),
        (lambda x: K.aggregate(1.0, [0], [0], 3), ValueError, r"x has shape \(\)"),
        (lambda x: K.edge_dot(x, x[:, :1], [0], [0]), ValueError, "may differ only on axis 0"),
        (lambda x: K.segment_softmax(x, [0], 3), ValueError, r"data has shape \(3, 2\)"),
        (lambda x: K.segment_softmax(x * 1j, [0, 0, 0], 3), TypeError, "data has dtype complex128"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((3, 2)))


STATEMENTS = {
    "O(T(e), h, f) +=! X(S(e), h, f) * W(e, h)": lambda x, s, t, w: K.aggregate(x, s, t, 6, weights=w),
    "O(T(e), h, f) max=! W(e, h) * X(S(e), h, f)": lambda x, s, t, w: K.aggregate(x, s, t, 6, "max", weights=w),
    "O(f, T(e), h) +=! X(S(e), h, f) * W(e, h)": lambda x, s, t, w: K.aggregate(x, s, t, 6, weights=w).transpose(
        2, 0, 1
    ),
    "O(T(e), h, f) min=! X(S(e), h, f)": lambda x, s, t: K.aggregate(x, s, t, 6, "min"),
    "O(e, h) +=! X(S(e), h, f) * X(T(e), h, f)": lambda x, s, t: K.edge_dot(x, x, s, t),
    "O(e) +=! X(S(e), h, f) * X(5 - T(e), h, f)": lambda x, s, t: K.edge_dot(x, x[::-1], s, t).sum(1),
}


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_statements_run_as_these_kernels(backend, rng, statement, packs):
    ends = [K.pack_index(end, 6) if packs else end for end in rng.integers(0, 6, (2, 20))]
    names = "XSTW" if "W" in statement else "XST"
    operands = (rng.standard_normal((6, 2, 3)), *ends, rng.standard_normal((20, 2)))[: len(names)]
    op, want = K.define(statement, *names), STATEMENTS[statement](*operands)
    assert "along edges" in K.explain(op, *operands, shape=want.shape).algorithm
    assert_close(op(*operands, shape=want.shape), want)
    assert_gradients(rng, op, operands, [0, 3][: len(names) - 2], shape=want.shape)


def test_a_statements_bad_edge_is_pointed_at():
    with pytest.raises(IndexError, match=r"at e=1, S\(e\) is 4, outside the valid range \[0, 2\) of axis 0 of X"):
        K.define("O(T(e), f) +=! X(S(e), f)", "X", "S", "T")(np.ones((2, 2)), [0, 4], [0, 0], shape=(1, 2))


def test_the_gradients_of_a_weighted_maximum_take_a_few_times_the_inputs_memory(cpu, rng):
    x, (source, target) = sample(rng, (4000, 64)), rng.integers(0, 4000, (2, 16000))
    _, pullback = K.vjp(K.aggregate, x, source, target, 4000, "max", weights=sample(rng, 16000))
    tracemalloc.start()
    pullback(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (3.5 + (sys.platform == "win32")) * x.nbytes  # there NumPy reuses no temporary for a product
