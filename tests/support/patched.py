"""Comparing a call under `patch` with the same call without it."""

import warnings

import numpy as np

import adjoint_kernels as K


def outcome(draw, seed):
    """What it returned or raised, its warnings, and its arguments afterwards."""
    function, args, kwargs = draw(np.random.default_rng(seed))
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            found = function(*args, **kwargs)
        except Exception as error:
            return (type(error), str(error)), [], []
    arrays = [each for each in (*args, *kwargs.values()) if isinstance(each, np.ndarray)]
    said = [(each.category, str(each.message), each.filename) for each in caught]
    return found, said, [(each is found, each) for each in arrays]


def assert_alike(got, want, tolerance):
    assert type(got) is type(want), (got, want)
    if isinstance(want, tuple | list):
        assert len(got) == len(want), (got, want)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair, tolerance)
    elif isinstance(want, np.ndarray | np.generic | float):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        for flag in ("C_CONTIGUOUS", "F_CONTIGUOUS", "WRITEABLE"):
            assert got.flags[flag] == want.flags[flag], flag
        if want.dtype.kind in "fc" and tolerance:
            allowed = tolerance * np.finfo(want.dtype).eps * abs(want[np.isfinite(want)]).max(initial=100)
            np.testing.assert_allclose(got, want, rtol=0, atol=allowed)
        else:
            np.testing.assert_array_equal(got, want)
    else:
        assert got == want


def was_taken(patched, route=None):
    """By that route, or else by any."""
    return any(calls for name, (calls, _) in patched.report(raw=True).items() if route in (None, name))


def share_taken(library, draw, count, tolerance=0, route=None):
    """Asserts that patching changes nothing but floats, by `tolerance` roundings, in the calls of `draw(rng)`."""
    wanted, taken = [outcome(draw, seed) for seed in range(count)], 0
    with K.patch(library, always=True):
        for seed, want in enumerate(wanted):
            with K.patch(library) as patched:
                got = outcome(draw, seed)
            try:
                assert_alike(got, want, tolerance)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}: {draw(np.random.default_rng(seed))}") from error
            taken += was_taken(patched, route)
    return taken / count


def one(rng, *choices):
    return choices[rng.integers(len(choices))]


def rarely(rng, usual, *others):
    return usual if rng.random() < 0.93 else one(rng, *others)
