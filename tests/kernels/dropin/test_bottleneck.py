"""The drop-in for Bottleneck, where Bottleneck's own tests do not reach."""

import itertools
import math

import bottleneck
import numpy as np
import pytest
from support import assert_same_bits_at_any_thread_count

from adjoint_kernels.dropin import bottleneck as dropin

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("window", [2, 5, 64, 401])
@pytest.mark.parametrize(("shape", "axis"), [((9000,), 0), ((30, 700), 1), ((700, 30), 0), ((2, 900, 3), 1)])
def test_the_drop_in_matches_bottleneck_at_any_thread_count(cpu, rng, shape, axis, window):
    x = np.where(rng.random(shape) < 0.1, NAN, np.round(rng.standard_normal(shape), 2))
    for name, min_count in itertools.product(dropin.RUNS_HERE, (None, window // 2)):
        got, want = (getattr(module, name)(x, window, min_count, axis) for module in (dropin, bottleneck))
        np.testing.assert_allclose(got, want, atol=1e-6 if "std" in name else 1e-11)
    assert_same_bits_at_any_thread_count(
        lambda: (dropin.move_std(x, window, 1, axis), dropin.move_median(x, window, 1, axis))
    )
