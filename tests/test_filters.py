"""Borders, footprints and weighted windows, against padded copies, plain loops, SciPy and PyTorch."""

import pickle
import tracemalloc

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from support import LAYOUTS, assert_close, assert_gradients, assert_same, assert_same_bits_at_any_thread_count, sample
from window_loops import geometries, reduce_terms

import adjoint_kernels as K
from adjoint_kernels.dropin import ndimage
from adjoint_kernels.reducers import offered_by

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
SCIPY_MODES = dict(zip(MODES, ("constant", "nearest", "mirror", "reflect", "wrap"), strict=True))
DIGITS = K.Reducer(lambda a, b: (a[0] * b[1] + b[0], a[1] * b[1]), (0, 1))  # it does not commute


def disk(radius, rank=2):
    return (np.mgrid[(slice(-radius, radius + 1),) * rank] ** 2).sum(0) <= radius**2


def padded(x, padding, mode, value=0):
    filled = np.pad(x, np.maximum(padding, 0), mode, **({"constant_values": value} if mode == "constant" else {}))
    return filled[
        tuple(
            slice(max(-low, 0), max(n + min(high, 0), 0)) for n, (low, high) in zip(filled.shape, padding, strict=True)
        )
    ]


@given(geometries((1, 3)), st.sampled_from(MODES), st.sampled_from(offered_by("windows")), st.integers(0, 99))
def test_a_border_is_what_np_pad_gives(backend, geometry, mode, reducer, seed):
    if 0 in geometry.shape:
        return
    x = sample(np.random.default_rng(seed), geometry.shape, "float64", ties=True, special=seed % 2)
    options, value = geometry.options | {"base_dilation": 1}, 1 * (mode == "constant")
    got = K.reduce_window(x, reducer, **options, pad_mode=mode, pad_value=value)
    want = K.reduce_window(padded(x, geometry.padding, mode, value), reducer, **options | {"padding": 0})
    if "arg" in reducer:
        sources = padded(np.arange(x.size).reshape(x.shape), geometry.padding, mode, -1)
        want = np.append(sources, -1)[want]
    assert_close(got, want, 100)


@given(
    geometries((1, 3)),
    st.sampled_from(["sum", "prod", "max", "argmin", "mean", "nanmean", "logsumexp", "any"]),
    st.integers(0, 99),
)
def test_a_footprint_takes_just_its_taps(backend, geometry, reducer, seed):
    rng = np.random.default_rng(seed)
    x, mask = sample(rng, geometry.shape, "float64", ties=True, special=seed % 2), rng.random(geometry.window) < 0.6
    mask.flat[seed % mask.size] = True
    got = K.reduce_window(x, reducer, **geometry.options | {"window": K.Footprint(mask)})
    digits = K.reduce_window(
        (np.nan_to_num(x, posinf=1, neginf=1), x * 0 + 1.5 if seed % 2 == 0 else np.full_like(x, 1.5)),
        DIGITS,
        **geometry.options | {"window": K.Footprint(mask)},
    )[0]
    for place in np.ndindex(got.shape):
        _, _, strides, padding, base, dilation = map(np.array, geometry)
        sources, holes = np.divmod(place * strides - padding[:, 0] + np.argwhere(mask) * dilation, base)
        taps = [tuple(tap) for tap in sources[((holes == 0) & (sources >= 0) & (sources < x.shape)).all(1)]]
        want = reduce_terms(reducer, [x[tap].item() for tap in taps], x.dtype)
        want = np.ravel_multi_index(taps[want], x.shape) if reducer == "argmin" and want >= 0 else want
        np.testing.assert_allclose(got[place], want, 1e-13, 1e-13)
        np.testing.assert_allclose(
            digits[place],
            np.polyval([0, *(np.nan_to_num(x[tap], posinf=1, neginf=1) for tap in taps)], 1.5),
            1e-12,
            1e-9,
        )


@given(geometries((1, 3)), st.sampled_from(MODES), st.integers(0, 99))
def test_the_transpose_is_exact(backend, geometry, mode, seed):
    if 0 in geometry.shape:
        return
    rng = np.random.default_rng(seed)
    x, mask = rng.integers(-9, 9, geometry.shape), rng.random(geometry.window) < 0.8
    window = K.Footprint(mask) if mask.any() else geometry.window
    options = geometry.options | {"window": window, "base_dilation": 1, "pad_mode": mode}
    sums = K.reduce_window(x, "sum", **options)
    seeds = rng.integers(-9, 9, sums.shape)
    assert np.vdot(sums, seeds) == np.vdot(x, K.reduce_window_transpose(seeds, x.shape, **options))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize(("shape", "radius"), [((300, 350), 1), ((150, 210), 9), ((30, 35, 70), 2)])
def test_large_filters_match_scipy(cpu, rng, dtype, shape, radius):
    x, mask = (rng.random(shape) * 250).astype(dtype), disk(radius, len(shape))
    for mode, box in zip(MODES, (False, True, False, True, True), strict=True):
        window, options = mask.shape if box else K.Footprint(mask), {"padding": "same", "pad_mode": mode}
        theirs = {"footprint": mask | box, "mode": SCIPY_MODES[mode]}
        assert_same(K.reduce_window(x, "max", window, **options), scipy.ndimage.maximum_filter(x, **theirs))
        sums = scipy.ndimage.correlate(x.astype(float), mask | box, mode=SCIPY_MODES[mode])
        np.testing.assert_allclose(K.reduce_window(x, "mean", window, **options), sums / (mask | box).sum(), 1e-5)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "int32", "uint64", "float32", "float64"])
@pytest.mark.parametrize("window", [(3, 3), (5, 5), (7, 7), (3, 9), (13, 13), (3, 3, 3)])
def test_medians_match_sorted_windows(cpu, rng, dtype, window):
    x = sample(rng, (41, 83) if len(window) == 2 else (9, 11, 37), dtype)
    windows = sliding_window_view(np.pad(x, [(n // 2,) * 2 for n in window], "edge"), window).reshape(*x.shape, -1)
    got = K.reduce_window(x, "median", window, padding="same", pad_mode="edge", dtype=x.dtype)
    assert_same(got, np.sort(windows)[..., windows.shape[-1] // 2])


def test_a_nan_spoils_only_its_own_medians(cpu, rng):
    x = rng.standard_normal((40, 60, 3)).astype("float32")
    x[rng.random(x.shape) < 0.004] = np.nan
    for side in (3, 5, 9, 15):
        want = np.median(sliding_window_view(x, (side, side), (0, 1)), (3, 4))
        assert_same(K.reduce_window(x, "median", side, axis=(0, 1)), want)


def test_large_borders_give_the_positions_of_their_sources(cpu, rng):
    x = rng.integers(0, 3, (300, 400)).astype("float32")
    for mode in MODES:
        sources = padded(np.arange(x.size).reshape(x.shape), [(2, 2)] * 2, mode, -1)
        want = sources.ravel()[K.reduce_window(padded(x, [(2, 2)] * 2, mode), "argmin", (5, 5))]
        assert_same(K.reduce_window(x, "argmin", (5, 5), padding="same", pad_mode=mode), want)


def test_no_padded_copy_is_made(cpu, rng):
    x = rng.standard_normal((1500, 1500), "float32")
    out = np.empty_like(x)
    tracemalloc.start()
    for reducer in ("sum", "median", "std"):
        K.reduce_window(x, reducer, (3, 3), padding="same", pad_mode="wrap", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_the_same_bits_at_any_thread_count(cpu, rng):
    x, weights = rng.standard_normal((3, 200, 300), "float32"), rng.standard_normal((3, 5, 5), "float32")
    options = {"padding": "same", "axis": (1, 2), "pad_mode": "reflect"}
    assert_same_bits_at_any_thread_count(lambda: K.reduce_window(x, "sum", K.Footprint(disk(4)), **options))
    assert_same_bits_at_any_thread_count(lambda: K.vjp(K.correlate, x, weights, **options)[1](x))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", MODES)
def test_correlations_match_scipy(backend, rng, layout, mode):
    x, rows, columns = rng.standard_normal((23, 70, 3)), rng.standard_normal(4), rng.standard_normal(7)
    options = {"padding": "same_lower", "pad_mode": mode, "pad_value": 2 * (mode == "constant")}
    want = scipy.ndimage.correlate(x, np.outer(rows, columns)[..., None], mode=SCIPY_MODES[mode], cval=2)
    for weights, axis in (
        ((rows, columns), (0, 1)),
        (np.outer(columns, rows), (1, 0)),
        (np.outer(rows, columns)[..., None], (0, 1)),
    ):
        assert_close(K.correlate(LAYOUTS[layout](x), weights, axis=axis, **options), want, 50)


@pytest.mark.parametrize("shape", [(2, 5, 30, 41), (3, 40, 7, 6), (1, 70, 12, 13)])
@pytest.mark.parametrize(("side", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (5, 3, 2), (2, 3, 1)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_depthwise_convolutions_and_their_gradients_match_pytorch(
    cpu, rng, shape, side, stride, dilation, channels_last
):
    x, weights = rng.standard_normal(shape, "float32"), rng.standard_normal((1, shape[1], side, side), "float32")
    x = x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2) if channels_last else x
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in (x, weights)]
    want = torch.conv2d(tensors[0], tensors[1].transpose(0, 1), None, stride, 2, dilation, shape[1])
    got, pullback = K.vjp(K.correlate, x, weights, stride, 2, window_dilation=dilation, axis=(2, 3))
    seeds = rng.standard_normal(got.shape, "float32")
    for mine, theirs in zip(
        (got, *pullback(seeds)), (want, *torch.autograd.grad(want, tensors, torch.tensor(seeds))), strict=True
    ):
        assert_close(mine, theirs.detach().numpy(), 50)


@pytest.mark.parametrize(
    "options", [{"base_dilation": 2}, {"pad_mode": "wrap"}, {"pad_mode": "constant", "pad_value": 3}]
)
def test_gradients_of_correlations(backend, rng, options):
    x, parts = rng.standard_normal((5, 2, 6)), (rng.standard_normal(3), rng.standard_normal(2))
    options = options | {"strides": (2, 1), "padding": ((3, 1), (0, 7)), "axis": (2, 0)}
    assert_gradients(rng, K.correlate, [x, np.outer(*parts)], [0, 1], **options)
    result, pullback = K.vjp(K.correlate, x, parts, **options)
    seeds = rng.standard_normal(result.shape)
    for_x, for_outer = K.vjp(K.correlate, x, np.outer(*parts), **options)[1](seeds)
    got_x, (first, second) = pullback(seeds)
    for got, want in ((got_x, for_x), (first, for_outer @ parts[1]), (second, parts[0] @ for_outer)):
        assert_close(got, want, 100)
    assert_close(K.jvp(K.correlate, (None, (parts[0], None)), x, parts, **options)[1], result, 100)
    assert K.vjp(K.correlate, x, parts, wrt=0, **options)[1](seeds)[1] is None


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "prod", "logsumexp", "std", "median"])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_gradients_of_footprints(backend, rng, reducer, mode):
    window = K.Footprint([[1, 0, 1], [0, 1, 1]])
    assert_gradients(
        rng, K.reduce_window, [rng.standard_normal((4, 5)), reducer, window, 1, (1, 2)], [0], pad_mode=mode
    )


@pytest.mark.parametrize("options", [{"padding": 2}, {"base_dilation": 2, "padding": 1}])
@pytest.mark.parametrize("shapes", [[(3, 3, 1)], [(3, 3, 20)], [(3,), (3,)]])
def test_padding_contributes_nothing_beside_an_infinite_factor(cpu, rng, options, shapes):
    x, weights = rng.uniform(1, 2, (9, 40, 20)), [rng.uniform(1, 2, shape) for shape in shapes]
    for each in weights:
        each.flat[0] = np.inf

    def found():
        y, pullback = K.vjp(K.correlate, x, tuple(weights) if weights[1:] else weights[0], axis=(0, 1), **options)
        cotangent = np.ones_like(y)
        cotangent[0, 0] = np.inf
        return (y, *pullback(cotangent)) if len(weights) == 1 else (y,)

    with K.use_backend("reference"):
        expected = found()
    for got, wanted in zip(found(), expected, strict=True):
        assert not np.isnan(wanted).any()
        np.testing.assert_allclose(got, wanted)


def test_dtypes_of_correlations(backend):
    x = np.uint8([250, 251, 3, 4])
    assert_same(K.correlate(x, [1, -1]), np.array([-1, 248, -1]))
    assert_same(K.correlate(x, x[2:]), np.uint64([1754, 765, 25]))
    assert_same(K.correlate(x, [2, -1], dtype="uint8"), np.uint8([249, 255, 2]))
    assert_same(K.correlate(x, np.float32([0.5, 0.5]), dtype="uint8"), np.uint8([250, 127, 4]))
    assert_same(K.correlate([2**53 + 1, 0], [1, 1]), np.array([2**53 + 1]))
    assert_same(K.correlate([1j, 2], [1j, 1], padding=[(1, 0)], pad_mode="constant", pad_value=3), np.array([4j, 1]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: K.Footprint(np.zeros((2, 2))), ValueError, "needs a tap"),
        (lambda x: K.reduce_window(x, "max", K.Footprint([1, 0, 1])), ValueError, r"mask has shape \(3,\)"),
        (
            lambda x: K.reduce_window(x, "max", (2, 2), pad_mode="mirror"),
            ValueError,
            "pad_mode must be one of.*'mirror'",
        ),
        (lambda x: K.reduce_window(x, "max", (2, 2), base_dilation=2, pad_mode="edge"), ValueError, "base_dilation"),
        (lambda x: K.reduce_window(x, "max", (2, 2), padding=1, pad_value=3), ValueError, "pad_mode='constant'"),
        (lambda x: K.reduce_window(x[:0], "max", (1, 1), padding=1, pad_mode="wrap"), ValueError, "axis 0 is empty"),
        (lambda x: K.correlate(x, np.ones(3)), ValueError, r"weights has shape \(3,\), but must have rank 2"),
        (lambda x: K.correlate(x, (np.ones(3),)), ValueError, "separable filter takes 2"),
        (lambda x: K.correlate(x, np.ones((3, 2)), axis=1), ValueError, "does not broadcast"),
        (lambda x: K.correlate(x, np.ones((0, 2))), ValueError, "needs a tap"),
        (lambda x: K.correlate(x, np.ones((2, 2)), dtype="int32"), TypeError, "does not cast"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call(np.ones((4, 5)))


def test_a_footprint_is_an_immutable_value():
    mask = disk(2)
    footprint = K.Footprint(mask)
    mask[0, 0] = True
    assert footprint == pickle.loads(pickle.dumps(footprint)) == K.Footprint(disk(2) * 0.5) != K.Footprint(mask)
    assert len({footprint, K.Footprint(disk(2).tolist())}) == 1 and not footprint.mask.flags.writeable
    with pytest.raises(AttributeError):
        footprint.shape = (25,)


@pytest.mark.parametrize("name", ndimage.__all__)
def test_the_drop_in_takes_tensors_and_keeps_their_gradients(rng, name):
    x = np.round(rng.standard_normal((9, 8)), 1)
    needs = (
        {"1d": [1.0, 2.0, 4.0], "ve": np.ones((2, 3)), "te": np.ones((2, 3))}.get(name[-2:])
        if name.startswith("co")
        else 3
    )
    args = (
        ()
        if name.startswith(("binary", "sobel", "prewitt", "laplace"))
        else (2, 3)
        if name.startswith(("rank", "perc"))
        else (needs,)
    )
    tensor = torch.tensor(x, requires_grad=True)
    got, want = getattr(ndimage, name)(tensor, *args), getattr(scipy.ndimage, name)(x, *args)
    assert_close(got.detach().numpy(), want, 10)
    assert name.startswith("binary") or torch.autograd.grad((got * got).sum(), tensor)[0].any()


def test_the_drop_in_keeps_a_flat_image_of_integers_flat():
    for value in (1, 100, 255):
        flat = np.full((30, 30), value, np.uint8)
        assert_same(ndimage.uniform_filter(ndimage.gaussian_filter(flat, 1.7), 7), flat)


@pytest.mark.parametrize("options", [{"pad_mode": "constant", "pad_value": 2}, {"pad_mode": "reflect"}, {}])
def test_separable_weights_in_other_kinds_of_array(rng, options):
    def filtered(x, rows, columns):
        return K.correlate(x, (rows, columns), padding="same", **options)

    arrays = [rng.standard_normal(shape) for shape in ((4, 5), 3, 2)]
    assert torch.autograd.gradgradcheck(filtered, [torch.tensor(each, requires_grad=True) for each in arrays])
    assert_close(filtered(da.from_array(arrays[0], 2), *arrays[1:]).compute(), filtered(*arrays), 10)
    for_x, for_weights = K.vjp(K.correlate, arrays[0], tuple(arrays[1:]), padding="same", **options)[1](1.0)
    found = jax.jit(jax.grad(lambda *each: filtered(*each).sum(), (0, 1, 2)))(*arrays)
    for got, want in zip(found, (for_x, *for_weights), strict=True):
        assert_close(np.asarray(got), want, 10)
