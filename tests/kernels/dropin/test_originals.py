"""Every public name of an original exists, and what does not run here reaches that original."""

import importlib
import inspect
import pickle

import bottleneck
import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import torch
from support import assert_same, python

from adjoint_kernels.dropin import bottleneck as bn
from adjoint_kernels.dropin import ndimage

WITHOUT_ORIGINALS = "import sys, numpy as np; sys.modules['scipy'] = sys.modules['bottleneck'] = None\n"


@pytest.mark.parametrize(("ours", "theirs"), [(ndimage, scipy.ndimage), (bn, bottleneck)])
def test_every_public_name_exists(ours, theirs):
    assert [name for name in dir(theirs) if not name.startswith("_") and not hasattr(ours, name)] == []
    assert set(getattr(theirs, "__all__", ())) <= set(ours.__all__) <= set(dir(theirs))
    assert not hasattr(ours, "no_such_name")


def test_a_name_that_does_not_run_here_is_the_original_s():
    assert ndimage.label([1, 0, 1])[1] == 2
    assert_same(bn.rankdata([3, 1, 2]), np.array([3.0, 1.0, 2.0]))
    assert bn.__version__ == bottleneck.__version__
    assert inspect.signature(ndimage.label) == inspect.signature(scipy.ndimage.label)
    assert pickle.loads(pickle.dumps(ndimage.label)) is ndimage.label


@pytest.mark.parametrize("array", [torch.ones(3, requires_grad=True), da.ones(3)], ids=["torch", "dask"])
def test_only_numpy_arrays_are_forwarded(array):
    with pytest.raises(TypeError, match=r"label does not run in adjoint-kernels.*only NumPy"):
        ndimage.label(array)
    with pytest.raises(TypeError, match="only NumPy"):
        ndimage.histogram(np.ones(3), 0, 1, 2, labels=array)


def test_a_rebound_name_still_reaches_the_true_original():
    code = """
from adjoint_kernels.dropin import bottleneck as bn, ndimage
import sys, scipy.ndimage
scipy.ndimage.label = ndimage.label
sys.modules["bottleneck"] = bn
import bottleneck
print(scipy.ndimage.label([1, 0, 1])[1], bottleneck.rankdata([5, 4]), bottleneck.__version__, bottleneck is bn)
"""
    assert python(code).split() == ["2", "[2.", "1.]", bottleneck.__version__, "True"]


def test_without_the_original_only_a_call_that_needs_it_fails():
    code = """
from adjoint_kernels.dropin.ndimage import *
from adjoint_kernels.dropin import bottleneck as bn
print(binary_dilation([0, 1, 0, 0], generate_binary_structure(1, 1), -1).sum(), bn.__version__)
for call in (label, bn.rankdata):
    try:
        call([1])
    except ImportError as error:
        print(error)
"""
    works, scipy_s, bottleneck_s = python(code, prelude=WITHOUT_ORIGINALS).splitlines()
    assert works == "4 1.6.0"
    assert "label does not run in adjoint-kernels, so it needs scipy.ndimage, which is not installed" in scipy_s
    assert "it needs bottleneck" in bottleneck_s


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("composite", "scatter_softmax"),
        ("composite.logsumexp", "scatter_logsumexp"),
        ("composite.softmax", "scatter_log_softmax"),
        ("composite.std", "scatter_std"),
        ("scatter", "scatter_add"),
        ("segment_coo", "gather_coo"),
        ("segment_csr", "segment_csr"),
    ],
)
def test_torch_scatter_has_its_submodules(module, name):
    package = importlib.import_module("adjoint_kernels.dropin.torch_scatter")
    assert getattr(importlib.import_module(f"{package.__name__}.{module}"), name) is getattr(package, name)


def test_torch_scatter_s_helpers():
    from adjoint_kernels.dropin import torch_scatter
    from adjoint_kernels.dropin.torch_scatter.testing import tensor

    index = tensor([0, 1], torch.int64, "cpu")
    assert torch_scatter.utils.broadcast(index, torch.ones(1, 2, 2), -2).tolist() == [[[0, 0], [1, 1]]]
    assert torch_scatter.__version__.startswith("2.1")


@pytest.mark.parametrize("rank", range(-1, 4))
def test_generate_binary_structure(rank):
    for connectivity in range(5):
        want = scipy.ndimage.generate_binary_structure(rank, connectivity)
        assert_same(ndimage.generate_binary_structure(rank, connectivity), want)
