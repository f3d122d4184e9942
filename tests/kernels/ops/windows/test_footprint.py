"""Windows of any shape, against plain loops."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_gradients, sample
from support.filters import MODES, disk
from support.window_loops import geometries, reduce_terms

import adjoint_kernels as K

DIGITS = K.Reducer(lambda a, b: (a[0] * b[1] + b[0], a[1] * b[1]), (0, 1))  # it does not commute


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


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "prod", "logsumexp", "std", "median"])
@pytest.mark.parametrize("mode", [None, *MODES])
def test_gradients_of_footprints(backend, rng, reducer, mode):
    window = K.Footprint([[1, 0, 1], [0, 1, 1]])
    assert_gradients(
        rng, K.reduce_window, [rng.standard_normal((4, 5)), reducer, window, 1, (1, 2)], [0], pad_mode=mode
    )


def test_a_footprint_is_an_immutable_value():
    mask = disk(2)
    footprint = K.Footprint(mask)
    mask[0, 0] = True
    assert footprint == pickle.loads(pickle.dumps(footprint)) == K.Footprint(disk(2) * 0.5) != K.Footprint(mask)
    assert len({footprint, K.Footprint(disk(2).tolist())}) == 1 and not footprint.mask.flags.writeable
    with pytest.raises(AttributeError):
        footprint.shape = (25,)
