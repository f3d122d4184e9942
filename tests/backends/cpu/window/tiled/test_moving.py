"""Moving moments of series with gaps, where a window may hold no term of the block in which it starts."""

import numpy as np
import pytest
from support import assert_same

import adjoint_kernels as K


@pytest.mark.parametrize("reducer", ["nanstd", "nankurtosis", "nancorr"])
@pytest.mark.parametrize("window", [7, 8, 13, 40])
@pytest.mark.parametrize("gaps", [0.1, 0.8])
def test_a_term_beside_a_window_leaves_no_trace(cpu, rng, reducer, window, gaps):
    x, y = 1e6 + rng.standard_normal((2, 150, 9))
    x[rng.random(x.shape) < gaps], x[:, 0], y[::11] = np.nan, np.nan, np.nan

    def moving(x):
        return K.reduce_window(
            (x, y) if reducer == "nancorr" else x, reducer, window, padding="causal", axis=0, min_count=3
        )

    found = moving(x)
    with K.use_backend("reference"):
        np.testing.assert_allclose(found, moving(x), rtol=1e-9, atol=1e-9)
    for place in range(30, 70):
        changed = x.copy()
        changed[place] = np.resize([1e17, np.inf, np.nan], 9)
        assert_same(*(np.delete(each, range(place, place + window), 0) for each in (moving(changed), found)))
