"""What is derived from immutable arrays is made once, and lives no longer than they do."""

import weakref

import numpy as np
import pytest

from adjoint_kernels.arrays.derived import derived_once, mark_immutable


def immutable_pair():
    pair = [np.arange(6), np.ones(6, int)]
    for array in pair:
        mark_immutable(array)
    return pair


@pytest.mark.parametrize("freed", [0, 1])
def test_it_is_kept_until_either_array_is_freed(freed):
    pair = immutable_pair()
    kept = weakref.ref(derived_once(np.add, *pair))
    assert derived_once(np.add, pair[0][:], pair[1]) is kept()
    assert kept().tolist() == [1, 2, 3, 4, 5, 6]
    del pair[freed]
    assert kept() is None


def test_nothing_is_derived_from_other_arrays():
    first, second = immutable_pair()
    assert derived_once(np.add, first.copy(), second) is None
    assert derived_once(np.add, first[:3], second[:3]) is None
