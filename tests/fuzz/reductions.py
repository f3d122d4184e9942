"""How to draw the arguments that windows, segments, ranges, scans and whole axes share."""

import numpy as np

import adjoint_kernels as K
from adjoint_kernels.dtypes import is_float
from adjoint_kernels.reducers import REDUCERS
from fuzz.draw import call, kinds


def reduction(draw, op, name, shape, *args, most_terms, **options):
    """A call of `op` by the reducer of that name, or for a median by any quantile."""
    record, x = REDUCERS[name], draw.array(shape, draw.dtype(kinds(name)), name)
    terms, reducer = (x,), name
    if record.arrays > 1:
        other = draw.array(draw.narrowed(shape), draw.one(x.dtype, draw.dtype()), name)
        terms = draw.one((x, other), (other, x))
    if record.combine == "quantile" and draw.chance(0.6):
        method = draw.one("linear", "lower", "higher", "nearest", "midpoint")
        reducer = K.Quantile(draw.one(0, 0.25, 0.5, 0.875, 1, (0.75, 0.25), (0, 0.5, 0.5, 1)), method, record.skips_nan)
    if record.is_moment:
        options["ddof"] = draw.maybe(draw.one(1, 1, 2, 0.5) if record.formula.lost == 1 else 1, 0.5)
    if options.get("pad_mode") == "constant" and name != "prod":
        options["pad_value"] = draw.pad_value(x.dtype if record.arrays == 1 else np.dtype(bool))
    if op is K.segment_reduce:
        kind = x.dtype if record.result in ("same", "widened") and name != "prod" else np.dtype(bool)
        options["fill_value"] = draw.maybe(draw.scalar(kind))
    elif name in ("mean", "median") and x.dtype.kind in "iu" and x.itemsize < 8 and draw.chance(0.4):
        options["dtype"] = x.dtype
    elif record.gradient or record.ranks:
        options["dtype"] = draw.wider(x.dtype)
    if record.ranks or (is_float(x.dtype) and record.gradient):
        options["min_count"] = draw.maybe(draw.one(draw.randint(0, 4), draw.size(most_terms)), 0.4)
    data = terms if record.arrays > 1 else x
    found = call(op, data, *((*args, reducer) if op is K.segment_reduce else (reducer, *args)), **options)
    return found._replace(cancelling=terms) if record.is_moment and draw.flavour == "smooth" else found
