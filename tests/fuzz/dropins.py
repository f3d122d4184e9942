"""How to draw calls of the drop-ins, with the originals for oracles. Only their arrays get spoilt."""

import inspect
from functools import partial

import bottleneck
import numpy as np
import scipy.ndimage
from support.filters import NDIMAGE_FILTERS

from adjoint_kernels.arguments import array_argument
from adjoint_kernels.dropin import bottleneck as our_bottleneck
from adjoint_kernels.dropin import ndimage, torch_scatter
from fuzz.draw import FLOAT32, FLOAT64, INT64, Call

_MODES = ("reflect", "constant", "nearest", "mirror", "wrap")


def _beside(ours, theirs, name, x, options):
    return Call(partial(getattr(ours, name), **options), (x,), {}, lambda x: getattr(theirs, name)(x.copy(), **options))


def moving(draw):
    draw.flavour = "ties"  # which Bottleneck's running sums keep exact
    shape, name = (
        draw.shape(draw.randint(1, 3), least=1),
        draw.choice([f for f in our_bottleneck.RUNS_HERE if f.startswith("move_")]),
    )
    x, axis = draw.array(shape, draw.one(FLOAT64, FLOAT64, FLOAT32, INT64)).copy(), draw.randrange(len(shape))
    if x.dtype.kind == "f":
        x[draw.arrays.random(shape) < draw.one(0, 0.1, 0.7)] = np.nan
    window = draw.randint(1, min(shape[axis], max(1_000_000 // x.size, 1)))
    options = {"window": window, "min_count": draw.maybe(draw.randint(1, window), 0.7), "axis": axis}
    found = _beside(our_bottleneck, bottleneck, name, x, options)
    return found._replace(oracle=None) if name in ("move_std", "move_var") else found  # its variances drift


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
    return _beside(ndimage, scipy.ndimage, name, x, {key: value for key, value in choices.items() if key in takes})


def scattered(draw):
    shape, size = draw.shape(draw.randint(1, 3), least=1), max(draw.size(30), 1)
    dim, reduce = draw.randrange(len(shape)), draw.one("sum", "mean", "max", "min", "mul")
    src = draw.array(shape, draw.dtype("if"), "prod" if reduce == "mul" else "sum")
    index = draw.index(draw.one(shape, shape[: dim + 1], shape[dim : dim + 1]), size, "raise")
    scatter = partial(torch_scatter.scatter, index=index, dim=dim, dim_size=size, reduce=reduce)
    return Call(lambda src: scatter(array_argument("src", src)), (src,), {})


RECIPES = {"bottleneck": moving, "ndimage": image, "torch_scatter": scattered}
