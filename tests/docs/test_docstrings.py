"""Every public function, and every class that users call, shows a working example."""

import doctest
import inspect

import numpy as np
import pytest

import adjoint_kernels as K
from adjoint_kernels import plugin, testing

NAMES = {name: getattr(module, name) for module in (plugin, testing, K) for name in module.__all__}


@pytest.mark.parametrize("name", [name for name in NAMES if name in K.__all__ or inspect.isfunction(NAMES[name])])
def test_public_name_has_a_working_example(name):
    test = doctest.DocTestParser().get_doctest(NAMES[name].__doc__, {"np": np, **NAMES}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed
