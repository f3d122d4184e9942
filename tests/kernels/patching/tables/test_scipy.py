"""Drawn calls of `scipy.ndimage`, odd and faulty ones among them, give the same with and without the patch."""

import functools

import cloudpickle
import dask.array
import numpy as np
import pandas as pd
import pytest
import skimage
from dask_image import ndfilters
from scipy import ndimage
from support import EXAMPLES, LAYOUTS, sample
from support.patched import assert_alike, one, rarely, share_taken

import adjoint_kernels as K
from adjoint_kernels.dropin.originals import SCIPY

MODES = "reflect", "constant", "nearest", "mirror", "wrap"
DTYPES = (
    "bool",
    "uint8",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "uint32",
    "int64",
    "float32",
    "float64",
    "float64",
)


def draw_image(rng, dtypes=DTYPES):
    rank = one(rng, 1, 2, 2, 3)
    shape = [int(rarely(rng, rng.integers(3, (90, 45, 12)[rank - 1]), 0, 1, 1, 2, 2)) for _ in range(rank)]
    dtype = np.dtype(rarely(rng, one(rng, *dtypes), "float16", "complex64", "uint64"))
    x = sample(rng, shape, dtype, ties=rng.random() < 0.3, special=rng.random() < 0.1)
    if dtype.kind in "iu" and rng.random() < 0.7:
        x = x % 100 + 10
    if x.size and rng.random() < 0.3:  # flat parts show how sums are truncated
        x[: len(x) // 2 + 1] = x.flat[0]
    return one(rng, *LAYOUTS.values())(x)


def draw_output(rng, x):
    dtype = one(rng, x.dtype, x.dtype, "float32", "float64", "int16", "uint8", "bool")
    return one(
        rng,
        None,
        None,
        None,
        None,
        np.dtype(dtype),
        np.ones(x.shape, dtype, order=one(rng, *"CF")),
        rarely(rng, None, x, x, x[::-1], "f4"),
    )


def draw_filter(name, rng):
    x = draw_image(rng, ("bool", "bool", "uint8", "float32") if name.startswith("binary") else DTYPES)
    options, rank, args = {"output": draw_output(rng, x)}, x.ndim, []
    if name.endswith("1d") or name in ("sobel", "prewitt"):
        options["axis"], rank = int(rarely(rng, rng.integers(-rank, rank), 3)), 1
    elif rng.random() < 0.25:
        axes = rng.permutation(rank)[: rng.integers(1, rank + 1)].tolist()
        options["axes"], rank = one(rng, axes, sorted(axes)), len(axes)

    def each(draw):
        return draw() if name.endswith("1d") or rng.random() < 0.7 else [draw() for _ in range(rarely(rng, rank, 4))]

    def size():
        return rarely(rng, int(rng.integers(1, 7)), 0, -1, 3.0, 31, 100)

    shape = rng.integers(1, 7, rarely(rng, rank, 2))
    footprint = rng.random(shape) < one(rng, 0.6, 0.9, 1)
    if name.startswith("binary"):
        options |= {"structure": one(rng, None, footprint, footprint * 0.5)}
        if name not in ("binary_fill_holes", "binary_propagation"):
            options["iterations"] = rarely(rng, one(rng, 1, 1, 2, 3, 7), 2.0)
            options["brute_force"] = rarely(rng, False, True)
        else:
            options["structure"] = one(rng, None, np.ones([3] * rank))
        if name != "binary_fill_holes":
            mask = rng.random(x.shape) < 0.8
            options |= {
                "mask": one(rng, None, None, rarely(rng, mask, mask * 0.5, mask.T)),
                "border_value": rarely(rng, one(rng, 0, 1), 2, 1.0),
            }
    else:
        options["mode"] = (each if rng.random() < 0.3 else lambda draw: draw())(
            lambda: rarely(rng, one(rng, *MODES), "grid-wrap", "grid-constant", "grid-mirror", "Wrap")
        )
        options["cval"] = one(rng, 0, 0.0, 1, rarely(rng, 17, 2.5, -3, 300, np.nan, np.inf, 1j, "1"))
    if name.startswith("gaussian"):
        args = [each(lambda: rarely(rng, one(rng, 1, 2, rng.uniform(0.3, 3)), 0, -1, np.float32(1.1), 20))]
        options |= one(rng, {}, {"truncate": rarely(rng, 2.5, -2)}, {"radius": rarely(rng, 3, 0, 1.5, -1)})
        if name.startswith("gaussian_filter"):
            options["order"] = each(lambda: rarely(rng, one(rng, 0, 0, 0, 1, 2), -1, 1.0))
    elif name.startswith(("correlate", "convolve")):
        weights = one(rng, rng.standard_normal(shape), rng.integers(-2, 4, shape), np.full(shape, 1 / shape.prod()))
        weights = weights + one(rng, 0, 0, 1, -1) * np.flip(weights)
        args = [rarely(rng, weights, weights * 1e-16, weights * 1e9, weights * 1j, weights + np.inf, weights.tolist())]
    elif name.endswith("1d") or name == "uniform_filter":
        args = [each(size)]
    elif name not in ("sobel", "prewitt", "laplace") and not name.startswith("binary"):
        options |= rarely(
            rng, one(rng, {"size": each(size)}, {"footprint": footprint}), {}, {"size": 3, "footprint": footprint}
        )
        if not name.endswith("filter") and footprint.any() and rng.random() < 0.3:
            options["structure"] = rng.integers(-3, 4, shape) * one(rng, 0, 1, 1, 0.5)
        args = {
            "rank_filter": [int(rng.integers(-4, 6))],
            "percentile_filter": [rarely(rng, one(rng, 10, 33.3, -20, 75, 100), 101)],
        }.get(name, [])
    if (
        not name.startswith(("gaussian", "sobel", "prewitt", "laplace", "binary_fill", "binary_prop"))
        and rng.random() < 0.3
    ):
        options["origin"] = (
            each(lambda: int(rng.integers(-1, 2)))
            if name.startswith("binary")
            else each(lambda: rarely(rng, int(rng.integers(-1, 2)), 0.0, 2))
        )
    if name in ("median_filter", "rank_filter", "percentile_filter") and x.ndim == 1:
        x, options["output"] = x if len(x) > 8 else np.resize(x, 9), None  # SciPy may write out of bounds otherwise
    if name.startswith("binary") and min(shape) < 3:  # SciPy does not check it, and goes out of bounds
        options.pop("origin", None)
    if name.startswith("binary") and min(x.shape) < 6:  # as its other way does here
        options["brute_force"] = True
        if name in ("binary_fill_holes", "binary_propagation"):
            name, options = "binary_hit_or_miss", {}
    return getattr(ndimage, name), [x, *args], options


SAME_BITS = """
    correlate1d convolve1d correlate convolve sobel prewitt laplace gaussian_filter gaussian_filter1d gaussian_laplace
    gaussian_gradient_magnitude minimum_filter1d maximum_filter1d minimum_filter maximum_filter median_filter
    rank_filter percentile_filter binary_erosion binary_dilation binary_opening binary_closing binary_fill_holes
    binary_propagation
""".split()  # noqa: SIM905
TO_ROUNDING = """
    uniform_filter uniform_filter1d grey_erosion grey_dilation grey_opening white_tophat morphological_gradient
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", SAME_BITS + TO_ROUNDING)
def test_filters(name):
    assert share_taken("scipy", functools.partial(draw_filter, name), EXAMPLES, 8 * (name in TO_ROUNDING)) > 0.15


def draw_resampling(name, rng):
    rank = rarely(rng, one(rng, 1, 2, 2, 3), 4)
    shape = [
        one(rng, rng.integers(1, 9), rng.integers(30, 45)) if rank < 3 else rng.integers(2, 9) for _ in range(rank)
    ]
    x = sample(rng, shape, rarely(rng, one(rng, *DTYPES), "float16", "complex64"), special=rng.random() < 0.05)
    x = one(rng, *LAYOUTS.values())(x % 100 if x.dtype.kind in "iu" and (x.itemsize > 2 or rng.random() < 0.5) else x)

    def numbers(*shape):
        """Halves, thirds and tenths put points on ties and on the edges."""
        return one(rng, rng.uniform(-2, 2, shape), *(rng.integers(-2 * n, 2 * n, shape) / n for n in (1, 2, 3, 10)))

    options = {
        "order": rarely(rng, one(rng, 0, 1, 3), 2, 6, 1.0),
        "mode": rarely(rng, one(rng, *MODES, "constant", "grid-wrap", "grid-constant"), "Wrap"),
    }
    options["output"] = one(rng, None, None, None, np.dtype(one(rng, "float32", "float64", "int16", "uint8", "bool")))
    if (options["order"], options["mode"]) == (3, "nearest") and name != "zoom":  # SciPy is off by 1e-7 out there
        options["output"] = one(rng, np.float32, np.int16)
    options |= {"cval": one(rng, 0.0, 0, rarely(rng, 7, 2.5, -3, np.nan)), "prefilter": rarely(rng, True, False)}
    if name == "map_coordinates":
        points = (numbers(rank, 7, 9).T * shape).T * one(rng, 0.5, 1)
        points.flat[3] = rarely(rng, 0, 1e3)
        args = [one(rng, points, points.astype("float32"), rarely(rng, points, points.tolist(), points[1:]))]
    elif name == "affine_transform":
        args = [
            one(rng, numbers(rank, rank), numbers(rank, rank + 1), abs(numbers(rank)) + 0.5),
            one(rng, 0.0, 5 * numbers(rank)),
        ]
        options["output_shape"] = one(rng, None, tuple(rng.integers(1, 12, rank)))
    elif name == "shift":
        args = [one(rng, 3 * numbers(rank), float(numbers()), [1] * rank)]
    elif name == "zoom":
        args, options["grid_mode"] = (
            [one(rng, 2, 0.5, rarely(rng, 1.5, 1, 0, -1), tuple(abs(numbers(rank)) + 0.2))],
            rng.random() < 0.4,
        )
    else:
        args, options["reshape"] = [one(rng, 30, 45, 90, -60, rng.uniform(0, 360))], rng.random() < 0.5
    if name in ("shift", "affine_transform") and options["mode"] != "nearest" and rng.random() < 0.2:
        options["output"] = rarely(rng, np.ones(shape, x.dtype.char), x)
    return getattr(ndimage, name), [x, *args], options


def draw_distances(name, rng):
    x = draw_image(rng, ("bool", "bool", "uint8", "float32"))
    x = one(rng, x, rng.random(x.shape) < one(rng, 0.9, 0.99, 1))
    options = {
        "sampling": one(rng, None, None, 0.7, rng.uniform(0.5, 3, x.ndim), rarely(rng, [2] * x.ndim, 0, -1, [1] * 4))
    }
    options |= rarely(rng, {}, {"return_indices": True}, {"return_distances": False}, {"distances": np.ones(x.shape)})
    return getattr(ndimage, name), [x], options


def draw_regions(name, rng):
    x, count = draw_image(rng), one(rng, 2, 3, 6, rarely(rng, 4, 255))
    labels = rng.integers(rarely(rng, 0, 1, -1), count + 1, x.shape)
    labels = one(rng, *LAYOUTS.values())(
        labels.astype(rarely(rng, one(rng, "int32", "int64", "uint8"), "bool", "float32", "uint64"))
    )
    indices = np.arange(1, count + 1), range(count), [2, 1, 2], np.array([[1, 2], [0, 1]])
    index = rarely(rng, one(rng, *indices), None, 1, [], [-1], [count + 3], [1.0], np.array(1))
    return getattr(ndimage, name), [x, rarely(rng, labels, None, labels[:1]), index], {}


MEASUREMENTS = """
    sum mean variance standard_deviation center_of_mass minimum maximum median minimum_position maximum_position extrema
"""
OTHERS = [
    (draw_resampling, ["map_coordinates", "affine_transform", "shift", "zoom", "rotate"], 200),
    (draw_distances, ["distance_transform_edt"], 2),
    (draw_regions, MEASUREMENTS.split(), 1000),
]


@pytest.mark.parametrize(
    ("name", "draw", "tolerance"), [(name, draw, most) for draw, names, most in OTHERS for name in names]
)
def test_interpolation_and_measurements(name, draw, tolerance):
    assert share_taken("scipy", functools.partial(draw, name), EXAMPLES, tolerance) > 0.1


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "float32", "float64"])
def test_weighted_sums_have_scipys_bits_across_tiles(backend, rng, dtype):
    shapes = [(6, 7, 9)] if backend == "reference" else [(300, 411), (40, 70, 90), (200, 300, 3)]
    for shape in shapes:
        x = rng.uniform(0, 250, shape).astype(dtype)
        x[: len(x) // 2] = 201
        weights = rng.standard_normal((3,) * x.ndim)

        def filtered(x=x, weights=weights):
            blurs = [ndimage.gaussian_filter(y, sigma, mode="mirror") for y in (x, x.T) for sigma in (0.8, 6)]
            lines = [ndimage.correlate1d(x, weights.ravel()[:n], 0, mode="constant", cval=7) for n in (4, 5)]
            return (
                *blurs,
                *lines,
                ndimage.sobel(x, 1),
                ndimage.convolve(x.T, weights),
                ndimage.gaussian_filter1d(x, 2, order=1),
            )

        want = filtered()
        with K.patch("scipy", always=True) as patched:
            assert_alike(filtered(), want, 0)
        assert not any(passed for _, passed in patched.report(raw=True).values())


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "int32"])
@pytest.mark.parametrize("size", [3, 7, 25, 49, 300])
def test_means_of_integers_are_truncated_as_scipys(cpu, rng, dtype, size):
    """Terms that cancel leave a small mean, which rounding could take below a whole number."""
    x = sample(rng, (700, 60), dtype) // 2
    x[1::3], x[2::3] = 3 - x[:-1:3], 0
    want = ndimage.uniform_filter(x, size)
    with K.patch("scipy", always=True) as patched:
        assert_alike(ndimage.uniform_filter(x, size), want, 0)
    assert patched.report(raw=True) == {"scipy.ndimage.uniform_filter": (1, 0)}


@pytest.mark.parametrize("order", [1, 3])
@pytest.mark.parametrize("mode", ["constant", "mirror", "reflect", "wrap", "grid-wrap"])
def test_interpolated_integers_on_a_half_round_as_scipys(rng, order, mode):
    x = np.add.outer(np.arange(90), rng.integers(0, 3, 100) * 10 + np.arange(100) * 5).astype("int16")
    x[:, 50:] = np.arange(50) * 5
    options, matrix = {"order": order, "mode": mode}, np.array([[0.9, 0.1, 0.3], [-0.3, 1.1, 0.7], [0, 0, 1]])

    def resampled():
        return [
            ndimage.shift(x, (2, 1.3), **options),
            ndimage.zoom(x, (91 / 90, 1.11), **options),
            ndimage.zoom(x, 2.5, order=order, mode="reflect", grid_mode=True),
            ndimage.affine_transform(x, matrix, **options),
            ndimage.affine_transform(x, matrix[:2, :2], (0.1, 4.9), **options),
            ndimage.affine_transform(x, (0.7, 0.3), 0.1, **options),
            ndimage.map_coordinates(x, np.indices(x.shape) * 0.7, **options),
        ]

    want = resampled()
    with K.patch("scipy", always=True) as patched:
        assert_alike(resampled(), want, 0)
    assert not any(passed for _, passed in patched.report(raw=True).values())


def test_bools_of_other_bytes_are_read_as_scipy_reads_them(rng):
    mask = (rng.integers(0, 2, (9, 9), "uint8") * 255).view(bool)
    assert share_taken("scipy", lambda _: (ndimage.gaussian_filter1d, (mask, 1), {"output": float}), 1) == 0
    assert share_taken("scipy", lambda _: (ndimage.binary_erosion, (mask,), {}), 1) == 1


def test_only_calls_that_repay_their_plan_are_taken(rng):
    with K.patch("scipy") as patched:
        for side in (8, 300):
            ndimage.white_tophat(rng.random((side, side)), 3)
        assert set(patched.report(raw=True).values()) == {(1, 1)}
        for _ in range(30):
            ndimage.gaussian_filter(rng.random((61, 67)), 1)
    assert min(patched.report(raw=True)["scipy.ndimage.gaussian_filter"]) > 5


def test_labelled_arrays_give_plain_ones(rng):
    frame = pd.DataFrame(rng.random((9, 8)))
    want = ndimage.median_filter(frame, 3)
    with K.patch("scipy", always=True) as patched:
        assert_alike(ndimage.median_filter(frame, 3), want, 0)
    assert patched.report(raw=True) == {"scipy.ndimage.median_filter": (1, 0)}


def test_a_dropin_forwards_to_the_true_original():
    with K.patch("scipy", always=True) as patched:
        assert SCIPY.call("minimum_filter1d", np.arange(4), 2).tolist() == [0, 0, 1, 2]
    assert not patched.report(raw=True)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_scikit_image_gains(rng, dtype):
    image, disk = (rng.random((60, 70)) * 255).astype(dtype), skimage.morphology.disk(2)
    filters = [
        lambda: skimage.filters.gaussian(image, 2),
        lambda: skimage.filters.median(image, disk),
        lambda: skimage.filters.sobel(image),
        lambda: skimage.feature.canny(image),
        lambda: skimage.feature.peak_local_max(image, 3),
        lambda: skimage.morphology.closing(image, disk),
        lambda: skimage.morphology.white_tophat(image, disk),
    ]
    for function in filters:
        assert share_taken("scipy", lambda _, function=function: (function, (), {}), 1) == 1


def test_dask_image_gains_on_threads_and_its_graph_does_not_need_the_patch(rng):
    image = (rng.random((80, 90)) * 255).astype("uint8")
    want = ndimage.median_filter(ndimage.gaussian_filter(image, 2), 3)
    with K.patch("scipy", always=True) as patched:
        lazy = ndfilters.median_filter(ndfilters.gaussian_filter(dask.array.from_array(image, 40), 2), 3)
        assert_alike(lazy.compute(scheduler="threads"), want, 0)
        assert b"adjoint" not in cloudpickle.dumps(lazy)
    assert patched.report(raw=True)["scipy.ndimage.median_filter"][0] >= 4


@pytest.mark.filterwarnings("error")
def test_weights_of_0_and_an_infinite_constant_give_no_warning():
    x = np.ones((9, 9), "uint8")
    with K.patch("scipy", always=True):
        assert not ndimage.correlate1d(x, np.zeros(3), mode="wrap", cval=np.inf).any()
