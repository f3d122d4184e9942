"""The linear filters are as accurate as SciPy's, keep a flat image flat, and stay within the input's range."""

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.ndimage
import torch
from support import assert_same

import adjoint_kernels as K
from adjoint_kernels.dropin import ndimage

LAPLACIAN = np.array([[1, 4, 1], [4, -20, 4], [1, 4, 1]]) / 6
MODES = ("reflect", "nearest", "mirror", "wrap", "constant")
BLURS = [
    *(("gaussian_filter", {"sigma": sigma}) for sigma in (0.7, 2, 11, 300)),
    *(("uniform_filter", {"size": size}) for size in (3, 7, 41)),
    ("gaussian_filter1d", {"sigma": 3}),
    ("uniform_filter1d", {"size": 6}),
    ("correlate", {"weights": np.ones((3, 5)) / 15}),
]
DERIVATIVES = [
    *(("gaussian_filter", {"sigma": sigma, "order": order}) for sigma in (1.5, 25) for order in ((0, 1), (1, 0))),
    ("gaussian_filter1d", {"sigma": 2, "order": 1}),
    ("gaussian_gradient_magnitude", {"sigma": 2}),
    *((name, {"axis": axis}) for name in ("sobel", "prewitt") for axis in (0, 1)),
    ("correlate", {"weights": LAPLACIAN}),
    ("laplace", {}),
]
KINDS = {
    "torch": lambda call, x: call(torch.from_numpy(x)).numpy(),
    "jax": lambda call, x: np.asarray(call(jax.numpy.asarray(x))),
    "jit": lambda call, x: np.asarray(jax.jit(call)(x)),
    "dask": lambda call, x: call(da.from_array(x, 5)).compute(),
}


def drawn_filter(rng, name, rank):
    sigma, size = float(np.exp(rng.uniform(-0.7, 2.5))), int(rng.choice([2, 3, 9, 30]))
    line, block = rng.standard_normal(rng.integers(1, 12)), rng.standard_normal(rng.integers(1, 5, rank))
    line, block = (rng.choice([w, w - np.flip(w), w - w.mean(), abs(w) / abs(w).sum()]) for w in (line, block))
    axis = {"axis": int(rng.integers(rank))} if name.endswith(("1d", "sobel", "prewitt")) else {}
    if name.startswith("co"):
        return {"weights": line if axis else block, **axis}
    if name.startswith("gaussian_filter"):
        return {"sigma": sigma, "order": int(rng.integers(3)) if axis else rng.integers(0, 3, rank).tolist(), **axis}
    return {"sigma": sigma} if name.startswith("gaussian") else {"size": size, **axis} if "uniform" in name else axis


def drawn_image(rng, shape):
    noise, ramp = rng.standard_normal(shape), np.indices(shape).sum(0) / 64
    spikes = (rng.random(shape) < 0.01) * 1000.0
    return [noise, spikes, 101325 + ramp + np.sin(ramp), 1e4 + noise, rng.random(shape)][rng.integers(5)]


LINEAR = """convolve convolve1d correlate correlate1d gaussian_filter gaussian_filter1d gaussian_gradient_magnitude
gaussian_laplace laplace prewitt sobel uniform_filter uniform_filter1d"""


@pytest.mark.parametrize("name", LINEAR.split())
def test_float32_is_as_near_to_float64_as_in_scipy(cpu, rng, name):
    for _ in range(25):
        shape = [(700,), (37, 90), (9, 14, 3)][rng.integers(3)]
        x, options = drawn_image(rng, shape).astype("float32"), drawn_filter(rng, name, len(shape))
        options |= {"mode": str(rng.choice(MODES)), "cval": float(rng.choice([0, 3]))}
        exact = getattr(scipy.ndimage, name)(x.astype("float64"), **options)
        ours, theirs = (abs(getattr(each, name)(x, **options) - exact).max() for each in (ndimage, scipy.ndimage))
        last_place = np.spacing(np.float32(abs(exact).max()))
        noise_of_float64 = 1e-14 * abs(x).max()
        assert ours <= max(2 * theirs, 2 * last_place, noise_of_float64), options


@pytest.mark.parametrize(("name", "options"), DERIVATIVES[:-2])
def test_a_first_derivative_of_float64_loses_nothing_to_an_offset(backend, rng, name, options):
    x = np.round(rng.standard_normal((5, 7)) * 64) / 64
    with K.use_backend("reference"):
        want = getattr(ndimage, name)(x, **options)
    np.testing.assert_allclose(getattr(ndimage, name)(x + 2.0**30, **options), want, rtol=0, atol=1e-13)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_flat_image_stays_flat_and_has_no_derivative(cpu, rng, dtype):
    for value in (1, 0.1, 1013.25, -41325.3, np.finfo(dtype).min):
        flat, mode = np.full((21, 70), value, dtype), str(rng.choice(MODES[:-1]))
        for name, options in BLURS:
            assert_same(getattr(ndimage, name)(flat, **options, mode=mode), flat)
        for name, options in DERIVATIVES[: -1 if value == np.finfo("float64").min else None]:
            assert not getattr(ndimage, name)(flat, **options, mode=mode).any(), (name, options, value)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), BLURS)
def test_a_blur_stays_within_the_range_of_the_input(cpu, rng, dtype, name, options):
    for low, high in ((0, 1), (0.3, 0.7), (1 - np.finfo(dtype).eps, 1)):
        x = np.kron(rng.random((3, 3)) < 0.6, np.ones((45, 45))) * (high - low) + low
        found = getattr(ndimage, name)(x := x.astype(dtype), **options)
        assert x.min() <= found.min() and found.max() <= x.max()


def test_weights_cancel_on_integers_with_a_floating_output(backend):
    assert not ndimage.correlate(np.full((4, 4), 60_000, "uint16"), LAPLACIAN, output="float32").any()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_weight_of_zero_is_skipped_just_where_scipy_skips_it(backend, rng, bad):
    assert ndimage.convolve(np.array([2, bad, 4]), [0.5, 0, 0.5])[1] == 3
    x = rng.random((12, 40))
    x[rng.random(x.shape) < 0.03] = bad
    sparse = rng.random((4, 5)) * (rng.random((4, 5)) < 0.5)
    for name, arguments in [
        *(("correlate", (weights,)) for weights in (sparse, sparse - np.flip(sparse), 0 * sparse)),
        *(("correlate1d", (weights,)) for weights in ([0.5, 0, 0.5], [1, 0, -1], [0, 2, 1])),
        ("sobel", ()),
    ]:
        got, want = (getattr(each, name)(x, *arguments) for each in (ndimage, scipy.ndimage))
        np.testing.assert_allclose(got, want, atol=1e-14)


@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_of_array_are_as_accurate(kind):
    flat, run = np.full((8, 9), 101325.3, "float32"), KINDS[kind]
    assert not run(lambda x: ndimage.correlate(x, LAPLACIAN), flat).any()
    assert not run(lambda x: ndimage.gaussian_filter(x, 2, (0, 1)), flat).any()
    assert_same(run(lambda x: ndimage.gaussian_filter(x, 2), flat), flat)
    assert_same(run(lambda x: ndimage.uniform_filter(x, 30), flat), flat)
    assert run(lambda x: ndimage.convolve(x, [0.5, 0, 0.5]), np.float32([2, np.nan, 4]))[1] == 3


def test_jax_maps_and_differentiates_a_filter(rng):
    x = rng.random((3, 8, 9)).astype("float32")
    mapped = jax.vmap(lambda x: ndimage.gaussian_filter(x, 1, mode="wrap"))
    assert_same(np.asarray(mapped(x)), ndimage.gaussian_filter(x, 1, mode="wrap", axes=(1, 2)))
    np.testing.assert_allclose(jax.grad(lambda x: mapped(x).sum())(x), 1, rtol=1e-6)


def test_a_wide_mean_of_float64_is_bounded_and_keeps_its_gradient():
    flat = torch.full((50,), 0.1, dtype=torch.float64, requires_grad=True)
    found = ndimage.uniform_filter(flat, 47, mode="wrap")
    assert (found == 0.1).all()
    torch.testing.assert_close(torch.autograd.grad(found.sum(), flat)[0], torch.ones_like(flat))


def test_a_weight_of_zero_has_a_gradient():
    weights = torch.tensor([0.5, 0.0, 0.5], requires_grad=True)
    assert torch.autograd.grad(ndimage.correlate(torch.tensor([2.0, 7, 4]), weights)[1], weights)[0].tolist() == [
        2,
        7,
        4,
    ]


@pytest.mark.parametrize(("options", "words"), [({"order": 10**7}, "order must be"), ({"truncate": 1e9}, "radius")])
def test_a_vast_gaussian_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        ndimage.gaussian_filter(np.ones((5, 5)), 2, **options)


def test_a_vast_border_of_a_dask_array_is_refused_before_it_is_built():
    with pytest.raises(MemoryError, match="too vast"):
        ndimage.gaussian_filter(da.ones((12, 14), chunks=5), 1e4)
