import doctest

import numpy as np
import pytest

import adjoint_kernels as K


@pytest.mark.parametrize("name", [name for name in K.__all__ if name != "BackendError"])
def test_public_name_has_a_working_example(name):
    names = {"np": np, **{each: getattr(K, each) for each in K.__all__}}
    test = doctest.DocTestParser().get_doctest(getattr(K, name).__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
