"""How to draw calls of the drop-ins, with the originals for oracles. Only their arrays get spoilt."""

import inspect
from functools import partial

import bottleneck
import numpy as np
import scipy.ndimage
from support.filters import NDIMAGE_FILTERS

from adjoint_kernels.dropin import bottleneck as our_bottleneck
from adjoint_kernels.dropin import ndimage
from fuzz.draw import FLOAT32, FLOAT64, INT64, Call

_MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
_GRID_MODES = ("grid-constant", "grid-mirror", "grid-wrap")
_MEASURES = (
    *("sum", "sum_labels", "mean", "variance", "standard_deviation", "median", "center_of_mass", "minimum", "maximum"),
    *("minimum_position", "maximum_position", "extrema", "distance_transform_edt", "distance_transform_edt"),
)


def _as_array(found, x):
    """Of a number, a list of points, or several of those. Bottleneck's types depend on the order of x's bytes."""
    if isinstance(found, tuple):
        return np.concatenate([[], *map(np.ravel, found)])
    dtype = getattr(x, "dtype", FLOAT64)
    found = np.asarray(found, FLOAT32 if type(found) is float and dtype == FLOAT32 else None)
    return found.astype(np.int32) if dtype.char == "i" and found.dtype.kind == "i" else found


def _beside(ours, theirs, name, x, options):
    ours, theirs = (partial(getattr(module, name), **options) for module in (ours, theirs))

    @np.errstate(all="ignore")
    def run(function, x):
        return _as_array(function(x), x)

    return Call(partial(run, ours), (x,), {}, lambda x: run(theirs, x.copy()))


def _refusing_alike(found):
    """An error in another library's words counts as a refusal if the original raises its like."""

    def raised(x):
        try:
            found.oracle(np.asarray(x))
        except Exception as error:
            return type(error)

    def run(x):
        try:
            return found.op(x)
        except (TypeError, ValueError, IndexError, RuntimeError, UserWarning) as error:
            if raised(x) is not type(error):
                raise
            return error

    return found._replace(op=run)


def series(draw):
    draw.flavour = "ties"  # which Bottleneck's running sums keep exact
    shape, name = draw.shape(draw.randint(1, 3), least=1), draw.choice(our_bottleneck.RUNS_HERE)
    x = draw.array(shape, draw.one(FLOAT64, FLOAT64, FLOAT32, INT64, np.dtype("int32"))).copy()
    axis = draw.randrange(len(shape))
    if x.dtype.kind == "f":
        x[draw.arrays.random(shape) < draw.one(0, 0.1, 0.7)] = np.nan
    options = {"axis": draw.axis(axis, len(shape))}
    if name.startswith("move_"):
        window = draw.randint(1, min(shape[axis], max(1_000_000 // x.size, 1)))
        options |= {"window": window, "min_count": draw.maybe(draw.randint(1, window), 0.7)}
    elif name == "push":
        options["n"] = draw.maybe(draw.size(shape[axis]), 0.7)
    elif draw.chance(0.3):
        options["axis"] = None
    if name.startswith("nanarg"):  # a slice of NaN is an error
        x.swapaxes(0, axis)[draw.randrange(shape[axis])] = 0
    if name.endswith(("std", "var")):
        options["ddof"] = draw.randint(0, 1)
    found = _refusing_alike(_beside(our_bottleneck, bottleneck, name, x, options))
    drifts = name in ("move_std", "move_var") or (name in ("nanstd", "nanvar") and x.dtype == FLOAT32)
    return found._replace(oracle=None) if drifts else found


def image(draw):
    draw.flavour = "ties"
    name, rank = draw.choice(NDIMAGE_FILTERS), draw.randint(1, 3)
    shape = tuple(max(n, 5) for n in draw.shape(rank, elements=min(draw.elements, 3000)))  # SciPy reflects only once
    is_rounded = name.startswith(("gaussian", "uniform"))
    x = draw.array(shape, draw.one(FLOAT64, FLOAT32, *[np.dtype("uint8"), np.dtype("int16")] * (not is_rounded)))
    takes = inspect.signature(getattr(ndimage, name)).parameters
    sizes = tuple(draw.randint(1, 4) for _ in range(1 if name.endswith("1d") else rank))
    mask = draw.arrays.random(sizes) < 0.7
    mask.flat[0] = True
    choices = {"mode": draw.choice(_MODES), "cval": draw.one(0, 2), "axis": draw.randrange(rank), "rank": -1}
    choices |= {"sigma": draw.one(0.5, 1), "percentile": 30, "weights": draw.arrays.integers(0, 4, sizes)}
    choices |= {"iterations": draw.randint(1, 3), "border_value": draw.randint(0, 1), "brute_force": True}
    if name.startswith("binary"):
        choices["structure"] = mask
    elif "footprint" in takes and rank > 1 and draw.chance(0.5):  # in one axis, SciPy's ranks ignore the holes
        choices["footprint"] = mask
    else:
        choices["size"] = sizes[0] if name.endswith("1d") else sizes
    if "structure" in takes and "footprint" in choices and x.dtype.kind != "u" and draw.chance(0.5):
        choices["structure"] = draw.arrays.integers(-3, 4, sizes)
    if min(sizes) > 2 and draw.chance(0.3):
        choices["origin"] = draw.one(-1, 1)
    return _beside(ndimage, scipy.ndimage, name, x, {key: value for key, value in choices.items() if key in takes})


def resampled(draw):
    """SciPy's splines are inexact on short axes and under some modes, and its integers may round either way."""
    name = draw.one("zoom", "shift", "rotate", "affine_transform", "map_coordinates", "spline_filter")
    order, rank = 3 if name == "spline_filter" else draw.one(0, 1, 3), draw.randint(1 + (name == "rotate"), 3)
    draw.flavour, shape = "ties", draw.shape(rank, least=1, elements=min(draw.elements, 1500))
    x = draw.array(shape, draw.one(FLOAT64, FLOAT32, np.dtype("int16") if order == 0 else FLOAT64))
    modes = ("constant", "mirror", "wrap", "grid-wrap") if order == 3 else (*_MODES, *_GRID_MODES)
    options = {"order": order, "mode": draw.choice(modes), "output": x.dtype if order else None}
    if name != "spline_filter":
        options |= {"cval": draw.one(0, -2), "prefilter": draw.chance(0.8)}

    def numbers(*shape):
        return draw.arrays.uniform(-2, 2, shape)

    match name:
        case "zoom":
            options["zoom"] = tuple(draw.one(1, 2, draw.uniform(0.6, 2)) for _ in shape)
            options["grid_mode"] = options["mode"] not in ("constant", "wrap") and draw.chance(0.5)
        case "shift":
            options["shift"] = tuple(draw.one(0, 1, -2.5, draw.uniform(-9, 9)) for _ in shape)
        case "rotate":
            options |= {"angle": draw.one(90, draw.uniform(-360, 360)), "axes": draw.sample(range(rank), 2)}
            options["reshape"] = draw.chance(0.5)
        case "affine_transform":
            options["matrix"] = draw.one(numbers(rank, rank), numbers(rank, rank + 1))
            options |= {"offset": numbers(rank), "output_shape": draw.maybe(draw.shape(rank, 1, 40))}
        case "map_coordinates":
            options["coordinates"] = (numbers(*draw.shape(2, elements=40), rank) * shape).T
    return _refusing_alike(_beside(ndimage, scipy.ndimage, name, x, options))


def measured(draw):
    """No two values are equal, so that each extreme has one position."""
    shape, name = draw.shape(draw.randint(1, 3), least=1, elements=min(draw.elements, 20_000)), draw.choice(_MEASURES)
    x = 1 + draw.arrays.permutation(np.prod(shape)).reshape(shape).astype(draw.one(FLOAT64, INT64, "uint16"))
    if name == "distance_transform_edt":
        options = {"sampling": draw.one(None, 0.7, [draw.uniform(0.5, 3) for _ in shape])}
        return _refusing_alike(_beside(ndimage, scipy.ndimage, name, x % draw.one(2, 20, 500), options))
    labels = draw.index(shape, draw.one(2, 7, 100), "raise")
    labels.flat[0] = 1
    present = np.unique(labels).tolist()
    index = draw.one(None, 1, present, draw.choices(present, k=3))
    options = {"labels": labels, "index": index} if draw.chance(0.9) else {}
    return _refusing_alike(_beside(ndimage, scipy.ndimage, name, x, options))


RECIPES = {"bottleneck": series, "ndimage": image, "ndimage_resampling": resampled, "ndimage_regions": measured}
