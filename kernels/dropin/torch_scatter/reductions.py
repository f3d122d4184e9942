"""What each of torch_scatter's reducers gives, and how it meets `out`."""

import adjoint_kernels as K
from adjoint_kernels.dropin.torch_scatter.slots import (
    Slots,
    can_fill,
    cast_like,
    check_out,
    floor_mean,
    functions_of,
    is_floating,
    is_whole,
)
from adjoint_kernels.primitives.geometry import Array

SEGMENT_REDUCERS = ("sum", "add", "mean", "min", "max")
_FOLDS = {"add": "sum", "mean": "sum", "mul": "prod"}


def stored(values: Array, out: Array | None) -> Array:
    if out is None or values is out:
        return values
    check_out(out, tuple(values.shape))
    out[...] = values
    return out


def _sum(slots: Slots, out: Array | None) -> Array:
    sums = slots.reduce("sum")
    return cast_like(sums, slots.src) if out is None else stored(out + cast_like(sums, out), out)


def _mul(slots: Slots, out: Array | None) -> Array:
    products = slots.reduce("prod")
    return cast_like(products, slots.src) if out is None else stored((out * True) * cast_like(products, out), out)


def _mean(slots: Slots, out: Array | None) -> Array:
    if is_whole(slots.src):
        return stored(cast_like(floor_mean(slots.reduce("sum"), slots.counts().clip(1), out), slots.src), out)
    means = slots.reduce("mean", fill_value=0)
    return means if out is None else stored(cast_like(out / slots.counts().clip(1) + means, out), out)


def extreme(reducer: str, slots: Slots, out: Array | None) -> tuple[Array, Array]:
    places, nowhere = slots.places(reducer), slots.src.shape[slots.dim]
    values = K.gather_along_axis(slots.src, places, slots.dim, mode="drop")
    if out is None:
        return values, places
    loses = values <= out if reducer == "max" else values >= out
    wins, where = (places != nowhere) & ~loses & (out == out), functions_of(out).where
    return stored(where(wins, values, out), out), where(wins, places, nowhere)


def reduced(reduce: str, slots: Slots, out: Array | None, offered: tuple[str, ...]) -> Array:
    if reduce not in offered:
        raise ValueError(f"reduce must be one of {', '.join(map(repr, offered))}, not {reduce!r}")
    holds_sums = reduce != "mean" or (is_floating(slots.src) and slots.src.itemsize > 2)  # a half type may overflow
    if holds_sums and can_fill(out, slots.src):
        totals = slots.fold_into(out, _FOLDS.get(reduce, reduce))
        if reduce == "mean":
            totals /= slots.counts().clip(1)
        return totals
    if reduce in ("min", "max"):
        return slots.reduce(reduce, fill_value=0) if out is None else extreme(reduce, slots, out)[0]
    return {"sum": _sum, "add": _sum, "mul": _mul, "mean": _mean}[reduce](slots, out)


def check_floating(name: str, src: Array) -> None:
    if not is_floating(src):
        raise ValueError(f"{name} needs a floating src, not one of {src.dtype}")
