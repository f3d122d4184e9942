"""The drop-ins and the statistics under `torch.compile`: one whole graph for every length."""

import sys

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import adjoint_kernels as K
from adjoint_kernels.dropin import bottleneck, ndimage, torch_scatter

CALLS = {
    "quantile": lambda x, index: K.reduce_window(x, K.Quantile(0.4, "lower"), 3, axis=0),
    "move_std": lambda x, index: bottleneck.move_std(x, 3, axis=0),
    "move_rank": lambda x, index: bottleneck.move_rank(x, 3, 1, 0),
    "nanstd": lambda x, index: bottleneck.nanstd(x, 0, ddof=1),
    "ss": lambda x, index: bottleneck.ss(x),
    "move_argmax": lambda x, index: bottleneck.move_argmax(x, 3, 1, 0),
    "gaussian": lambda x, index: ndimage.gaussian_filter(x, 1.0),
    "median": lambda x, index: ndimage.median_filter(x, footprint=[[0, 1, 0], [1, 1, 1], [0, 1, 0]]),
    "tophat": lambda x, index: ndimage.white_tophat(x, 3),
    "opening": lambda x, index: ndimage.binary_opening(x > 0),
    "mean": lambda x, index: ndimage.mean(x[:, 0], index, [1, 4]),
    "map_coordinates": lambda x, index: ndimage.map_coordinates(x, x.T[:2] + 2),
    "scatter_max": lambda x, index: torch_scatter.scatter_max(x, index, 0, dim_size=7),
    "packed": lambda x, index: K.segment_sum(x, K.pack_index(index, 7), 7),
}


@pytest.mark.parametrize("name", CALLS)
def test_one_graph_serves_every_length(name):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(CALLS[name], backend=counter, fullgraph=True, dynamic=True)
    for length in (9, 12, 20):
        given = torch.randn(length, 5, generator=torch.manual_seed(0)), torch.arange(length) % 6
        torch.testing.assert_close(compiled(*given), CALLS[name](*given), equal_nan=True)
    assert counter.frame_count == 1


def test_an_array_for_a_footprint_breaks_the_graph_and_still_works():
    torch.compiler.reset()
    x, footprint = torch.arange(9.0).sin(), np.array([1, 0, 1])
    compiled = torch.compile(lambda x: ndimage.maximum_filter(x, None, footprint) + 1, backend="aot_eager")
    torch.testing.assert_close(compiled(x), ndimage.maximum_filter(x, footprint=footprint) + 1)


def test_correlate_follows_autocast_but_the_drop_in_keeps_its_dtype():
    with torch.autocast("cpu"):
        assert K.correlate(torch.ones(5), torch.ones(3)).dtype == torch.bfloat16
        assert ndimage.gaussian_filter(torch.ones(5), 1).dtype == torch.float32


def test_the_compiler_never_lists_the_imported_modules(monkeypatch):
    """It would fail whenever an import came meanwhile."""
    torch.compiler.reset()
    builder, listed = torch._dynamo.variables.builder, []
    usual = builder.enumerate_items_with_dict_position
    monkeypatch.setattr(builder, "enumerate_items_with_dict_position", lambda each: listed.append(each) or usual(each))
    for name in ("move_std", "scatter_max", "packed"):
        torch.compile(CALLS[name], backend="eager", fullgraph=True)(torch.ones(9, 5), torch.arange(9) % 6)
    assert listed and not any(each is sys.modules for each in listed)


def test_the_letter_case_of_a_mode_changes_nothing():
    x = torch.arange(9.0).reshape(3, 3)
    torch.testing.assert_close(*(ndimage.sobel(x, mode=mode, cval=5) for mode in ("CONSTANT", "constant")))
