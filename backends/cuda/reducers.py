"""The reducers of cuda/reducers.cuh, and which of them serves a reduction."""

from typing import NamedTuple

import numpy as np

from adjoint_kernels.backends.cuda.arguments import ENUMS, Fields, Pointer, bits
from adjoint_kernels.plugin import REDUCERS, Reduction, Statistic, WindowReduce, dtypes

_FLOAT32, _FLOAT64, _INT64, _UINT8 = dtypes.FLOAT32, dtypes.FLOAT64, dtypes.INT64, np.dtype("uint8")
_SIGN = -(2**63)

# For each `combine` of the table of reducers, its member of `Operation`. A minimum is the maximum of flipped values.
_OPERATIONS = {
    **{name: name for name in ("sum", "prod", "logsumexp", "max", "replace", "first")},
    **{"min": "max", "last": "replace", "count": "sum", "moments": "sum", "quantile": "sum", "rank": "sum"},
}

STORED = {"float16": "Half", "bfloat16": "Half", "float32": "float", "float64": "double"}


class Reducer(NamedTuple):
    name: str
    partial: dtypes.DType
    """The dtype in which it leaves values for a later pass."""
    next: str
    """The reducer of that pass."""
    pack: int = 1
    """How many neighbouring channels a thread takes, where the layout allows."""
    fold_pack: int = 1
    scatters: bool = True

    @property
    def general(self) -> bool:
        return self.name.startswith("General") or not self.tiles

    @property
    def tiles(self) -> bool:
        """Whether its state is no more than a value and a position or a count."""
        return self.partial.kind != "V"

    @property
    def counts(self) -> bool:
        return self.name.startswith("Counted")

    @property
    def state_bytes(self) -> int:
        has_extra = self.name.startswith(("General", "Counted", "ArgMax"))
        return max(self.partial.itemsize, 4) * (1 + has_extra)

    @property
    def key(self) -> tuple[str, int]:
        """The type of its coordinates and keys, and their size."""
        return ("i64", 8) if self.general else ("int", 4)


def _moments(record: Reduction) -> Reducer:
    """It leaves whole states, which have no dtype. An odd order takes the next one's, which fill whole vectors."""
    order = record.order + record.order % 2
    name, parts = ("Comoments", 8) if record.arrays > 1 else (f"Moments<{order}>", order + 2)
    return Reducer(name, np.dtype((np.void, 8 * parts)), name)


def has_kernels(record: Reduction) -> bool:
    return record.plain.name.upper() in ENUMS if record.is_moment else record.combine in _OPERATIONS


STRUCTS = {
    reducer.name: reducer
    for reducer in (
        Reducer("Sum<Half>", _FLOAT32, "Sum<float>", 8, 8),
        Reducer("Sum<float>", _FLOAT32, "Sum<float>", 4, 4),
        Reducer("Sum<double>", _FLOAT64, "Sum<double>", 2),
        Reducer("Precise", _FLOAT64, "Precise", scatters=False),
        Reducer("Max<Half>", _FLOAT32, "Max<float>", 8),
        Reducer("Max<float>", _FLOAT32, "Max<float>", 4),
        Reducer("Max<double>", _FLOAT64, "Max<double>"),
        Reducer("MaxBytes", _UINT8, "MaxBytes", scatters=False),
        Reducer("ArgMax<Half>", _FLOAT32, "ArgMax<float, true>", 4),
        Reducer("ArgMax<float>", _FLOAT32, "ArgMax<float, true>", 4),
        Reducer("ArgMax<float, true>", _FLOAT32, "ArgMax<float, true>"),
        Reducer("Chosen<Half>", _FLOAT32, "", 4, scatters=False),
        Reducer("Chosen<float>", _FLOAT32, "", 4, scatters=False),
        Reducer("Counted<float>", _FLOAT32, "Counted<float>", scatters=False),
        Reducer("Counted<double>", _FLOAT64, "Counted<double>", scatters=False),
        Reducer("General<double>", _FLOAT64, "General<double>"),
        Reducer("General<i64>", _INT64, "General<i64>"),
        *(_moments(record) for record in REDUCERS.values() if record.is_moment),
    )
}


def fits_32_bits(*numbers: int) -> bool:
    """With room for the threads and the taps that overshoot."""
    return max(numbers, default=0) < 2**31 - 2**24


def number(value: dtypes.Scalar, dtype: dtypes.DType) -> int:
    """A value of `dtype` as a kernel takes it: the bits of a double, or a 64-bit integer."""
    assert not isinstance(value, complex)
    return bits(value) if dtypes.is_float(dtype) else (int(value) - _SIGN) % 2**64 + _SIGN


def _named(dtype: dtypes.DType) -> str | int:
    return -1 if dtype.kind == "V" and not dtypes.is_float(dtype) else dtype.name


class Second(NamedTuple):
    """Of a pair of arrays, which have the same strides."""

    values: Pointer
    dtype: dtypes.DType


def operand(values: Pointer, dtype: dtypes.DType, extra: Pointer | None = None, second: Second | None = None) -> Fields:
    """An array as a kernel's `Terms`."""
    pair = {"second": second and second.values, "second_dtype": second and second.dtype.name}
    return {"values": values, "extra": extra, "dtype": _named(dtype), **pair}


class Terms(NamedTuple):
    """What a pass reads, with the reducer and the rule to read it by."""

    reducer: Reducer
    rule: Fields
    values: Pointer
    dtype: dtypes.DType
    extra: Pointer | None = None
    carries: bool = False
    """Whether a later pass needs positions or counts beside the values."""
    second: Second | None = None

    @property
    def fields(self) -> Fields:
        return operand(self.values, self.dtype, self.extra, self.second)

    def continued(self, values: Pointer, extra: Pointer | None) -> "Terms":
        lift = "itself" if self.reducer.tiles else self.rule["lift"]  # whole states need none, but a constant does
        rule = {**self.rule, "skips_nan": False, "lift": lift}
        return Terms(STRUCTS[self.reducer.next], rule, values, self.reducer.partial, extra, self.carries)


def destination(
    values: Pointer | None, extra: Pointer | None, dtype: dtypes.DType, average: str = "total", init: int | None = None
) -> Fields:
    fields = {"values": values, "extra": extra, "dtype": _named(dtype), "average": average}
    return {**fields, "has_init": init is not None, "init": init, "min_count": 0, "statistic": None, "ddof": 0}


def average_of(reducer: str) -> str:
    """What a total is divided by: nothing, the number of entries or taps, or the count in its state."""
    record = REDUCERS[reducer]
    return "total" if not record.divides else "by_terms" if record.skips_nan else "by_count"


def with_statistic(results: Fields, reducer: str, statistic: Statistic) -> Fields:
    """For the last pass of a reduction."""
    options = {"min_count": min(statistic.min_count, 2**62), "ddof": statistic.ddof}
    record = REDUCERS[reducer]
    return {**results, **options, "statistic": record.plain.name if record.is_moment else None}


def window_results(window: WindowReduce, values: Pointer | None, extra: Pointer | None, average: str) -> Fields:
    reducer, init = REDUCERS[window.reducer], window.init
    init = None if reducer.selects and reducer.skips_nan and init != init else init
    results = destination(values, extra, window.dtype, average, None if init is None else number(init, window.dtype))
    return with_statistic(results, window.reducer, window.statistic)


def key_for(dtype: dtypes.DType) -> tuple[str, int]:
    """The unsigned type in which its values are ordered, and the size of that."""
    return ("u64", 8) if dtype.itemsize == 8 else ("u32", 4)


def quantile_fields(reducer: str, statistic: Statistic) -> Fields:
    record = REDUCERS[reducer]
    wanted = f"of_{(record if record.ranks else record.plain).name}"
    return {"wanted": wanted, "q": statistic.q, "method": statistic.method, "skips_nan": record.skips_nan}


def _tuned(operation: str, source: dtypes.DType, dtype: dtypes.DType, positions: bool) -> str:
    stored = STORED.get(source.name)
    if operation == "sum" and stored and dtypes.working(source) == dtypes.working(dtype):
        return f"Sum<{stored}>"
    if operation == "max" and source == dtype and stored:
        return f"ArgMax<{stored}>" if positions else f"Max<{stored}>"
    return "MaxBytes" if operation == "max" and source == dtype and dtype.char in "?B" and not positions else ""


def takes_bits(record: Reduction, source: dtypes.DType) -> bool:
    """Whether its terms are the bits of integers, in doubles, to be subtracted before they are rounded."""
    return record.is_moment and dtypes.outgrows_floats(source)


def _lift(record: Reduction, source: dtypes.DType, dtype: dtypes.DType) -> str:
    if takes_bits(record, source):
        return "unsigned_bits" if source == dtypes.UINT64 else "signed_bits"
    return "not_nan" if record.counts else "nonzero" if dtype == dtypes.BOOL and source != dtype else "itself"


def terms_of(
    values: Pointer, reducer: str, source: dtypes.DType, dtype: dtypes.DType, positions: bool, tunable: bool
) -> Terms:
    """`tunable` says that the task's coordinates fit 32 bits, and that it needs nothing of the general reducer."""
    record = REDUCERS[reducer]
    dtype = _FLOAT64 if record.divides and not dtypes.is_float(dtype) else dtype  # rounded only when it is stored
    operation, floating = _OPERATIONS[record.combine], dtypes.is_float(dtype)
    tuned = _tuned(operation, source, dtype, positions) if tunable and not record.skips_nan else ""
    chosen = STRUCTS.get(tuned) or STRUCTS["General<double>" if floating else "General<i64>"]
    if record.is_moment:
        chosen = _moments(record)
    flip = 0 if record.combine != "min" else _SIGN if floating else -1
    if operation == "max" and dtype == dtypes.UINT64:
        flip ^= _SIGN
    rule = {
        "operation": operation,
        "flip": flip,
        "skips_nan": record.skips_nan,
        "lift": _lift(record, source, dtype),
        "empty": number(dtypes.identity(record.combine if record.divides else reducer, dtype), dtype),
    }
    carries = positions or (chosen.general and chosen.tiles and (record.selects or record.keeps_count))
    return Terms(chosen, rule, values, source, None, carries)
