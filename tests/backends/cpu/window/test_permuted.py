"""The permuting kernel, forced on every geometry that it accepts."""

import numpy as np
import pytest
from support import TINY_MACHINE, assert_close, assert_same, sample

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend

KERNEL = "one pass that permutes taps into lanes"
FLOATS = ["float32", "float32", "float64", "float16", "bfloat16"]


@pytest.fixture(params=[None, TINY_MACHINE], ids=["usual tiles", "tiny tiles"])
def forced(request, cpu):
    backend = CpuBackend(cpu, request.param, KERNEL)
    if not backend.target.compiled("window").HAS_PERMUTES:
        pytest.skip("the instruction set has no permutations")
    return backend


def on_both(forced, compute):
    with K.use_backend(forced):
        got = compute()
    with K.use_backend("reference"):
        return got, compute()


def draw_array(rng, dtype, **options):
    """Planes or pixels, which may be cropped so that their rows lie apart."""
    rank, last = int(rng.integers(1, 4)), bool(rng.integers(2))
    spatial = [*rng.integers(7, 12, rank - 1), rng.choice([7, 9, 16, 17, 33, 70, 301][: 8 - rank])]
    channels = rng.choice([1, 2, 3, 5, 8, 16, 19])
    x = sample(rng, (2, *spatial, channels) if last else (2, channels, *spatial), dtype, **options)
    return (x[..., :-1] if x.shape[-1] > 7 and rng.random() < 0.2 else x), rank, last


def draw_pool(rng, rank):
    window = rng.integers(1, 8 - rank, rank)
    strides = window if rng.random() < 0.4 else rng.integers(1, 6, rank)
    return window, strides, [tuple(rng.integers(0, size + 1, 2)) for size in window]


def test_maxima_and_their_positions(forced, rng):
    taken = 0
    for _ in range(60):
        x, rank, last = draw_array(rng, rng.choice(FLOATS), ties=True, special=rng.random() < 0.5)
        ops, arguments = (K.max_pool, K.max_pool_with_indices), draw_pool(rng, rank)
        if rng.random() < 0.25:
            ops, arguments = (K.adaptive_max_pool, K.adaptive_max_pool_with_indices), [rng.integers(2, 12, rank)]
        with K.use_backend(forced):
            taken += KERNEL in K.explain(ops[1], x, *arguments, channels_last=last).algorithm
            got = ops[0](x, *arguments, channels_last=last), *ops[1](x, *arguments, channels_last=last)
        with K.use_backend("reference"):
            values, positions = ops[1](x, *arguments, channels_last=last)
        for mine, theirs in zip(got, (values, values, positions), strict=True):
            assert_same(mine, theirs)
    assert taken > 50


def test_means_and_their_gradients(forced, rng):
    def both_ways(op, x, *arguments, **options):
        result, pullback = K.vjp(op, x, *arguments, **options)
        cotangent = np.cos(np.arange(result.size)).reshape(result.shape).astype(result.dtype)
        return result, *pullback(cotangent)

    for _ in range(60):
        x, rank, last = draw_array(rng, rng.choice(FLOATS))
        call = (K.avg_pool, x, *draw_pool(rng, rank))
        options = {"ceil_mode": bool(rng.integers(2)), "count_include_pad": bool(rng.integers(2))}
        if rng.random() < 0.25:
            call, options = (K.adaptive_avg_pool, x, rng.integers(2, 12, rank)), {}
        options["channels_last"] = last
        got, want = on_both(forced, lambda call=call, options=options: both_ways(*call, **options))
        for mine, theirs in zip(got, want, strict=True):
            assert_close(mine, theirs, 10)


@pytest.mark.parametrize("reducer", ["nanmean", "nansum", "min"])
def test_windows_with_holes_and_gaps(forced, rng, reducer):
    for _ in range(25):
        x = sample(rng, (9, int(rng.integers(20, 400)), int(rng.choice([1, 3]))), rng.choice(["f4", "f8"]))
        x[rng.random(x.shape) < 0.1] = np.nan
        window, strides = (2, int(rng.integers(1, 40))), (int(rng.integers(1, 3)), int(rng.integers(1, 40)))
        options = {name: rng.choice([1, 1, 2, 5], 2) for name in ("base_dilation", "window_dilation")}
        call = (x, reducer, window, strides, "same")
        got, want = on_both(forced, lambda call=call, options=options: K.reduce_window(*call, axis=(0, 1), **options))
        assert_close(got, want, 30)
