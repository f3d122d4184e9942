"""How to draw calls of the torch_scatter drop-in. The original is tied to one build of PyTorch, so loops stand in."""

from functools import partial

import numpy as np
import scipy.special

from adjoint_kernels.arguments import array_argument
from adjoint_kernels.dropin import torch_scatter as dropin
from adjoint_kernels.dtypes import is_float
from fuzz.draw import FLOAT64, Call

_OF_A_SLOT = {
    **{"sum": np.sum, "add": np.sum, "mul": np.prod, "mean": np.mean, "min": np.min, "max": np.max},
    **{"std": lambda terms: terms.std(ddof=min(len(terms) - 1, 1)), "logsumexp": np.logaddexp.reduce},
    **{"softmax": scipy.special.softmax, "log_softmax": scipy.special.log_softmax},
}


def _by_loops(reduce, index, dim, size, with_places, src):
    """`index` broadcasts to `src`."""
    src, index = (np.moveaxis(each, dim, -1) for each in np.broadcast_arrays(src.astype(FLOAT64), index))
    values = np.full((*src.shape[:-1], size), float(reduce == "mul"))
    places, shares = np.full(values.shape, src.shape[-1]), np.empty(src.shape)
    for *line, slot in np.ndindex(values.shape):
        if not (rows := np.flatnonzero(index[*line] == slot)).size:
            continue
        found = _OF_A_SLOT[reduce](terms := src[*line][rows])
        if reduce.endswith("softmax"):
            shares[*line][rows] = found
        else:
            values[*line, slot], places[*line, slot] = found, rows[np.argmax(terms == found)]
    if with_places:
        return np.concatenate([np.moveaxis(each, -1, dim) for each in (values, places)])
    return np.moveaxis(shares if reduce.endswith("softmax") else values, -1, dim)


def _run(function, src):
    found = function(array_argument("src", src))
    return np.concatenate([part.astype(FLOAT64) for part in found]) if isinstance(found, tuple) else found


def torch_scatter(draw):
    name, shape = draw.choice(dropin.RUNS_HERE), draw.shape(draw.randint(1, 3), least=1)
    dim, size = draw.randrange(len(shape)), max(draw.size(30), 1)
    is_scatter, trailing = name.startswith("scatter"), (1,) * (len(shape) - dim - 1)
    reduce = name.partition("_")[2] if is_scatter else name.partition("_")[2][:-4]
    with_places, options = reduce in ("min", "max"), {"dim": dim} if is_scatter else {}
    if not reduce and not name.startswith("gather"):
        reduce = options["reduce"] = draw.one("sum", "mean", "min", "max", "mul" if is_scatter else "add")

    forms = (shape, shape[: dim + 1], shape[dim : dim + 1]) if is_scatter else (shape[: dim + 1],)
    index = draw.index(draw.choice(forms), size, "raise")
    index = index if is_scatter else np.sort(index)
    if name.endswith("csr"):
        options["indptr"] = (index[..., None] < np.arange(size + 1)).sum(-2)
    else:
        options |= {"index": index} if name == "gather_coo" else {"index": index, "dim_size": size}
    index = index if index.ndim == len(shape) else index.reshape(index.shape + trailing)

    if name.startswith("gather"):
        src = draw.array((*shape[:dim], size, *shape[dim + 1 :]), draw.dtype("if"))
        oracle = partial(np.take_along_axis, indices=index.astype(int), axis=dim)
    else:
        dtype = draw.dtype("f" if reduce in ("std", "logsumexp", "softmax", "log_softmax") else "if")
        src = draw.array(shape, dtype, "prod" if reduce == "mul" else "sum")
        is_exact = draw.flavour != "special" and (is_float(dtype) or (draw.flavour == "ties" and reduce != "mean"))
        oracle = partial(_by_loops, reduce, index, dim, size, with_places) if is_exact and src.size < 300 else None
    return Call(partial(_run, partial(getattr(dropin, name), **options)), (src,), {}, oracle)
