"""The kernel on bands against the reference, at sizes that cross its strips, bands, slabs and tasks."""

import numpy as np
import pytest
from support import EXAMPLES, TINY_MACHINE, assert_close, assert_same, assert_same_bits_at_any_thread_count, sample
from support.filters import MODES

import adjoint_kernels as K
from adjoint_kernels.backends.cpu import CpuBackend

NARROW = ["uint8", "uint8", "int16", "uint16"]


def picture(rng, dtype, rank, special=False):
    """With a batch or channels at times, and cropped or upside down. Returns its spatial axes too."""
    sides = [
        *rng.integers(1, 24 if rank == 2 else 12, rank - 1),
        rng.choice([3, 15, 33, 64, 70, 150, 300][: 11 - 2 * rank]),
    ]
    batch, channels = [2] * (rng.random() < 0.2), [3] * (rng.random() < 0.3)
    shape = [*batch, *sides, *channels]
    if np.dtype(dtype).kind in "iu":
        x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    else:
        x = sample(rng, shape, dtype, special=special)
    axes = tuple(range(len(batch), len(batch) + rank))
    if rng.random() < 0.2:
        x = np.flip(x, axes[0]) if rng.random() < 0.5 else np.concatenate([x, x], axes[-1])[tuple(map(slice, shape))]
    return x, axes


def geometry(rng, window, axes):
    border = {"pad_mode": str(rng.choice(MODES))} if rng.random() < 0.75 else {}
    padding = "same" if rng.random() < 0.6 else [tuple(rng.integers(0, taps, 2)) for taps in window]
    return {"axis": axes, "padding": padding, **border}


def compare(cpu, rng, kernel, op, *args, scale=None, **options):
    """Returns whether the kernel took the call."""
    with K.use_backend(CpuBackend(cpu, TINY_MACHINE if rng.random() < 0.5 else None, kernel)):
        algorithm = K.explain(op, *args, **options).algorithm
        if not algorithm.startswith(kernel):
            return False
        got = op(*args, **options)
    with K.use_backend("reference"):
        want = op(*args, **options)
    try:
        assert_same(got, want) if scale is None else assert_close(got, want, scale)
    except AssertionError as error:
        raise AssertionError(f"{args[0].shape} {args[0].dtype}, {args[1:]}, {options}: {algorithm}") from error
    return True


@pytest.mark.parametrize("reducer", ["max", "min", "sum", "mean"])
def test_boxes_and_footprints(cpu, rng, reducer):
    ran, selects = 0, reducer in ("max", "min")
    for _ in range(EXAMPLES):
        rank, dtype = rng.choice([2, 2, 3]), rng.choice([*NARROW, "float32", "float64", *["bool"] * selects])
        x, axes = picture(rng, dtype, rank, special=rng.random() < 0.3)
        window = tuple(rng.choice([2, 3, 3, 4, 5, 6, 7, 10, 13, 20][: 16 - 3 * rank], rank))
        options = geometry(rng, window, axes)
        if rank == 2 and rng.random() < 0.3:
            window = K.Footprint((rng.random(window) < 0.8) | np.eye(*window, dtype=bool))
        if not selects and x.dtype.kind != "f" and rng.random() < 0.7:
            options["dtype"] = x.dtype if reducer == "mean" else "int32"
        scale = 100 if x.dtype.kind == "f" and not selects else None
        ran += compare(cpu, rng, "bands of lines", K.reduce_window, x, reducer, window, scale=scale, **options)
    assert ran > EXAMPLES / 3


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16"])
@pytest.mark.parametrize(
    "window", [(3, 2), (3, 3), (4, 4), (7, 9), (8, 8), (11, 11), (15, 15), (16, 16), (41, 41), (60, 70)]
)
def test_means_of_integers_round_exactly_at_every_size(cpu, dtype, window):
    """The sums lie just below a tie, at it or beside it, and just above, for the lowest, middling and highest means."""
    limits, (height, width) = np.iinfo(dtype), window
    steps = np.arange(height * width).reshape(window) < np.arange(3)[:, None, None] + height * width // 2 - 1
    for base in (limits.min, limits.min + 1, limits.max // 2, limits.max - 2, limits.max - 1):
        x = np.tile(base + steps, (1, 1, 64 // width + 2)).astype(dtype)
        with K.use_backend(CpuBackend(cpu, forced="bands of lines")):
            got = K.reduce_window(x, "mean", window, axis=(1, 2), dtype=dtype)
        assert (got == np.rint(base + steps.mean((1, 2), keepdims=True))).all()


def test_any_byte_but_zero_is_true(cpu, rng):
    raw = rng.choice(np.array([0, 1, 2, 255], np.uint8), (20, 200))
    for reducer in ("max", "min"):
        got, want = (K.reduce_window(x, reducer, (3, 3), padding="same") for x in (raw.view(bool), raw != 0))
        assert_same(got.view(np.uint8), want.view(np.uint8))


def test_medians(cpu, rng):
    ran = 0
    for _ in range(EXAMPLES):
        x, axes = picture(rng, rng.choice([*NARROW, "float16", "float32", "float64"]), 2, special=rng.random() < 0.4)
        window = (rng.choice([3, 5, 7]),) * 2
        options = geometry(rng, window, axes) | {"dtype": x.dtype}
        ran += compare(cpu, rng, "merging networks on bands of lines", K.reduce_window, x, "median", window, **options)
    assert ran > EXAMPLES / 3


def test_weights(cpu, rng):
    """They are multiples of a quarter, so every sum of integers is exact, and ties are common."""
    ran = 0
    for _ in range(EXAMPLES):
        rank, dtype = rng.choice([2, 2, 3]), rng.choice([*NARROW, "float32", "float64"])
        x, axes = picture(rng, dtype, rank, special=rng.random() < 0.3)
        window = tuple(rng.choice([3, 3, 4, 5, 8, 11][: 12 - 3 * rank], rank))
        window = (rng.choice([3, 5, 7]),) * rank if rng.random() < 0.5 else window  # these can stay in registers
        weights = tuple((rng.integers(-1, 3, shape) / 4).astype("float32") for shape in window)
        options = geometry(rng, window, axes) | ({"dtype": x.dtype} if rng.random() < 0.7 else {})
        scale = 100 if x.dtype.kind == "f" else None
        ran += compare(cpu, rng, "weighted bands of lines", K.correlate, x, weights, scale=scale, **options)
    assert ran > EXAMPLES / 3


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("weight", [np.inf, -np.inf, np.nan, 1e30])
@pytest.mark.parametrize("border", [{}, {"pad_mode": "edge"}])
def test_padding_is_no_term_beside_a_weight_that_is_not_finite(cpu, rng, dtype, weight, border):
    x, weights = rng.integers(1, 9, (9, 70)).astype(dtype), (np.ones(3, "float32"), np.ones(3, "float32"))
    weights[1][0] = weight
    assert compare(
        cpu, rng, "weighted bands of lines", K.correlate, x, weights, padding="same", dtype=dtype, scale=1, **border
    )


@pytest.mark.parametrize("shape", [(700, 900), (50, 70, 90)])
@pytest.mark.parametrize("taps", [3, 13])
def test_same_bits_at_any_thread_count(cpu, rng, shape, taps):
    x, bell, options = sample(rng, shape), rng.random(taps, "float32"), {"padding": "same", "pad_mode": "reflect"}
    for terms in (x, (x * 50).astype("int16")):
        assert_same_bits_at_any_thread_count(lambda: K.reduce_window(terms, "mean", (taps,) * x.ndim, **options))  # noqa: B023
    assert_same_bits_at_any_thread_count(lambda: K.correlate(x, (bell,) * x.ndim, **options))
