import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from support import COMPLEXES, FLOATS, LAYOUTS, REALS, assert_close, assert_gradients, assert_same, sample
from support.window_loops import Geometry, loop_windows

import adjoint_kernels as K

seeds = st.integers(0, 2**32)
INF = np.inf


@st.composite
def torch_pools(draw):
    """A shape, and arguments that PyTorch accepts and gets right."""
    rank = draw(st.integers(1, 3))
    kernel = [draw(st.integers(1, 4)) for _ in range(rank)]
    stride, dilation = ([draw(st.sampled_from(steps)) for _ in kernel] for steps in ([1, 2, 2, 3], [1, 1, 1, 2]))
    spatial = [(k - 1) * d + draw(st.integers(1, 40 // rank)) for k, d in zip(kernel, dilation, strict=True)]
    shape = (draw(st.integers(1, 2)), draw(st.sampled_from([1, 3, 17])), *spatial)
    return shape, kernel, stride, [draw(st.integers(0, k // 2)) for k in kernel], dilation


def assert_matches_torch(ours, theirs, x, layout, rng):
    """Results and the gradient, with `x` held as C order, as channels last, or as a channels-first view of that."""
    last = layout == "last"

    def held(array):
        moved = np.ascontiguousarray(np.moveaxis(array, 1, -1))
        return array if layout == "first" else moved if last else np.moveaxis(moved, -1, 1)

    leaf = torch.tensor(x, requires_grad=True)
    want = theirs(leaf)
    got, pullback = K.vjp(ours[0], held(x), *ours[1:-1], **ours[-1], channels_last=last)
    want, got = (part if isinstance(part, tuple) else (part,) for part in (want, got))
    cotangent = sample(rng, tuple(want[0].shape), x.dtype)
    want = (*want, *torch.autograd.grad(want[0], leaf, torch.tensor(cotangent)))
    for mine, tensor in zip((*got, *pullback(held(cotangent))), want, strict=True):
        assert mine.dtype == tensor.detach().numpy().dtype
        assert_close(mine, held(tensor.detach().numpy()), scale=8)


layouts, floats = st.sampled_from(["first", "last", "view"]), st.sampled_from(["float32", "float64"])


@given(torch_pools(), st.booleans(), layouts, floats, seeds)
def test_max_pool_matches_torch(backend, pool, ceil, layout, dtype, seed):
    rng, (shape, *arguments) = np.random.default_rng(seed), pool
    x, function = sample(rng, shape, dtype, ties=True), getattr(F, f"max_pool{len(shape) - 2}d")
    assume(np.isfinite(K.max_pool(x, *arguments, ceil_mode=ceil)).all())  # PyTorch mishandles empty windows
    for op, indices in [(K.max_pool, False), (K.max_pool_with_indices, True)]:
        theirs = lambda t: function(t, *arguments, ceil_mode=ceil, return_indices=indices)  # noqa: B023, E731
        assert_matches_torch((op, *arguments, {"ceil_mode": ceil}), theirs, x, layout, rng)


@given(torch_pools(), st.booleans(), st.booleans(), layouts, floats, seeds)
def test_avg_pool_matches_torch(backend, pool, ceil, counts_padding, layout, dtype, seed):
    rng, (shape, *arguments, _) = np.random.default_rng(seed), pool
    options, function = (
        {"ceil_mode": ceil, "count_include_pad": counts_padding},
        getattr(F, f"avg_pool{len(shape) - 2}d"),
    )
    x = sample(rng, shape, dtype)
    assert_matches_torch(
        (K.avg_pool, *arguments, options), lambda t: function(t, *arguments, **options), x, layout, rng
    )


@given(torch_pools(), layouts, floats, seeds)
def test_adaptive_pools_match_torch(backend, pool, layout, dtype, seed):
    rng, shape = np.random.default_rng(seed), pool[0]
    x, rank = sample(rng, shape, dtype, ties=True), len(shape) - 2
    size = [int(rng.integers(1, n + 3)) if rank == 1 or rng.random() < 0.8 else None for n in shape[2:]]
    maximum, average = (getattr(F, f"adaptive_{kind}_pool{rank}d") for kind in ("max", "avg"))
    assert_matches_torch((K.adaptive_max_pool_with_indices, size, {}), lambda t: maximum(t, size, True), x, layout, rng)
    assert_matches_torch((K.adaptive_max_pool, size, {}), lambda t: maximum(t, size), x, layout, rng)
    assert_matches_torch((K.adaptive_avg_pool, size, {}), lambda t: average(t, size), x, layout, rng)


@given(st.integers(1, 4), st.sampled_from(REALS), st.sampled_from(list(LAYOUTS)), seeds)
def test_any_padding_rank_and_dtype_matches_plain_loops(backend, rank, dtype, layout, seed):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = rng.integers(1, 4 if rank < 3 else 3, (3, rank)).tolist()
    padding = rng.integers(0, 4 if rank < 3 else 2, (rank, 2)).tolist()
    spatial = [(k - 1) * d + int(rng.integers(1, 1 + 12 // rank**2 + 1)) for k, d in zip(kernel, dilation, strict=True)]
    x = sample(rng, (1, 2, *spatial), dtype, ties=True, special=True)
    geometry = Geometry(
        x.shape, (1, 1, *kernel), (1, 1, *stride), [(0, 0)] * 2 + padding, (1,) * x.ndim, (1, 1, *dilation)
    )
    values, indices = K.max_pool_with_indices(LAYOUTS[layout](x), kernel, stride, padding, dilation)
    everywhere = loop_windows(x, "argmax", geometry, indices.dtype)
    assert_same(indices, np.where(everywhere < 0, -1, everywhere % np.prod(spatial)))
    assert_same(values, loop_windows(x, "max", geometry, dtype).astype(dtype))
    assert_same(K.max_pool(LAYOUTS[layout](x), kernel, stride, padding, dilation), values)


@pytest.mark.parametrize(
    ("x", "arguments", "options", "values", "indices"),
    [
        ([5, 6], (2, 2, 1, 3), {}, [-INF], [-1]),
        ([9, 1, 2, 3], (2, 1, 1, 2), {}, [1, 9, 3, 2], [1, 0, 3, 2]),
        ([-INF] * 4, (2,), {}, [-INF, -INF], [0, 2]),
        ([1, 2, 3, 4, 5], (2, 2, 1), {"ceil_mode": True}, [1, 3, 5], [0, 2, 4]),
        ([1, np.nan, np.nan, INF], (4,), {}, [np.nan], [1]),
        ([1, 2, 3], (2, 1, "same"), {}, [2, 3, 3], [1, 2, 2]),
    ],
)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("channels", "last"), [(1, False), (3, True), (40, True)])
def test_known_maxima(backend, x, arguments, options, values, indices, dtype, channels, last):
    def batch(row, dtype):
        return np.tile(np.array(row, dtype)[None, :, None], channels) if last else np.array([[row]], dtype)

    got = K.max_pool_with_indices(batch(x, dtype), arguments[:1], *arguments[1:], **options, channels_last=last)
    assert_same(got[0], batch(values, dtype))
    assert_same(got[1], batch(indices, np.int64))


def test_known_averages(backend):
    x = [[[1.0, 2, 3, 4]]]
    assert K.avg_pool(x, (3,), 2, 1, ceil_mode=True).tolist() == [[[1, 3, 2]]]
    assert K.avg_pool(x, (3,), 2, 1, ceil_mode=True, count_include_pad=False).tolist() == [[[1.5, 3, 4]]]
    assert K.avg_pool(x, (2,), 1, 1, 2).tolist() == [[[1, 2, 3, 1.5]]]
    assert K.avg_pool(x, (2,), 4, 2).tolist() == [[[0, 3.5]]]
    assert_same(K.avg_pool(x, (2,), 4, 2, count_include_pad=False), np.array([[[np.nan, 3.5]]]))


@pytest.mark.parametrize("dtype", REALS + COMPLEXES)
def test_averages_of_every_dtype(backend, rng, dtype):
    x = sample(rng, (2, 3, 6, 40), dtype, ties=True)
    want = x.astype(np.result_type(x.dtype, np.float64)).reshape(2, 3, 3, 2, 20, 2).mean((3, 5))
    assert K.avg_pool(x, 2).dtype == (np.float64 if dtype.kind in "bui" else dtype)
    assert_close(K.avg_pool(x, 2), want, scale=np.abs(want).max())


def test_an_empty_window_passes_no_gradient(backend):
    assert K.vjp(K.max_pool, [[[5.0, 6.0]]], (2,), 2, 1, 3)[1](1)[0].tolist() == [[[0, 0]]]


def test_duplicates_add_up_in_backward_but_not_in_unpool(backend):
    (values, indices), pool_pullback = K.vjp(K.max_pool_with_indices, [[[1.0, 9.0, 2.0]]], (2,), 1)
    unpooled, unpool_pullback = K.vjp(K.max_unpool, values, indices, (1, 1, 3))
    assert unpooled.tolist() == [[[0, 9, 0]]]
    assert pool_pullback(*unpool_pullback(1))[0].tolist() == [[[0, 1, 0]]]
    assert K.max_unpool([[[1, 2, 3]]], [[[1, 1, -1]]], (1, 1, 2)).tolist() == [[[0, 2]]]
    assert_same(K.max_pool_backward(np.int8([[[100, 100, 3]]]), [[[1, 1, -1]]], (1, 1, 2)), np.int64([[[0, 200]]]))


@pytest.mark.parametrize("last", [False, True])
def test_jvp_and_vjp_of_every_pool(backend, rng, last):
    x = sample(rng, (2, 5, 6, 5), "float64")
    for op in (K.max_pool, K.max_pool_with_indices, K.avg_pool):
        assert_gradients(rng, op, (x, 3, 2, (1, (0, 2)), (1, 2)), [0], ceil_mode=True, channels_last=last)
    for op in (K.adaptive_max_pool, K.adaptive_max_pool_with_indices, K.adaptive_avg_pool):
        assert_gradients(rng, op, (x, (4, 7)), [0], channels_last=last)
    pooled = K.max_pool_with_indices(x, 3, 1, channels_last=last)
    for op in (K.max_pool_backward, K.max_unpool):
        assert_gradients(rng, op, (*pooled, x.shape), [0], channels_last=last)


def test_a_channels_last_view_stays_one(backend):
    x = np.ones((2, 8, 8, 5), np.float32).transpose(0, 3, 1, 2)
    values, indices = K.max_pool_with_indices(x, 2)
    for result in (values, indices, K.max_pool_backward(values, indices, x.shape)):
        assert result.transpose(0, 2, 3, 1).flags.c_contiguous


def test_an_empty_batch(backend):
    assert K.max_pool_with_indices(np.ones((0, 3, 4, 4)), 2)[1].shape == (0, 3, 2, 2)


@pytest.mark.parametrize("index", [-2, 4])
@pytest.mark.parametrize("op", [K.max_pool_backward, K.max_unpool])
def test_an_index_outside_the_plane_writes_nothing(backend, op, index):
    out = np.full((1, 2, 4), 7.0)
    with pytest.raises(IndexError, match=rf"indices\[0, 1, 1\] is {index}, outside the valid range \[0, 4\)"):
        op(np.ones((1, 2, 2)), [[[0, 1], [2, index]]], out.shape, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"kernel_size=\(2,\) for sequences.*batch axis", lambda x: K.max_pool(x[0], 2)),
        (r"output_size=\(2,\) for sequences", lambda x: K.adaptive_avg_pool(x[0], 2)),
        ("at least one spatial axis", lambda x: K.max_pool(x[0, 0], 2)),
        ("output would be empty", lambda x: K.avg_pool(x, 5)),
        ("padding must be at least 0", lambda x: K.max_pool(x, 2, padding=-1)),
        ("output_size must be at least 1", lambda x: K.adaptive_max_pool(x, 0)),
        ("whole shape", lambda x: K.max_unpool(x, x.astype(int), (8, 8))),
        ("indices has shape", lambda x: K.max_pool_backward(x, x[:1].astype(int), x.shape)),
    ],
)
def test_bad_arguments(message, call):
    with pytest.raises(ValueError, match=message):
        call(np.ones((2, 3, 4, 4)))
