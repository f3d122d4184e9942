"""Asking what would run."""

import numpy as np
import pytest
from support.spies import Recording

import adjoint_kernels as K
from adjoint_kernels.dropin import bottleneck

X = np.arange(6.0)


def test_explain_prints_one_line_and_runs_nothing():
    backend = Recording()
    with K.use_backend(backend):
        explanation = K.explain(K.gather, X, [99])
    assert (explanation.backend, explanation.algorithm, backend.ran) == ("recording", "Gather", [])
    assert str(explanation) == "gather on recording: Gather"


IMAGE = np.ones((2, 3, 4, 6), "float32")


@pytest.mark.parametrize(
    ("op", "arguments", "options"),
    [
        (K.max_pool, (IMAGE[..., ::2], 2), {}),
        (K.max_pool, (np.asfortranarray(IMAGE).astype(">f4"), 2), {}),
        (K.sum, (IMAGE,), {"axis": 0, "out": np.empty((3, 4, 6), "float32")}),
        (K.sum, ([1j, 2],), {}),
        (K.scatter_add, (X, [0, 1], 2), {}),
        (K.scatter_add, (IMAGE, [0, 1], np.asfortranarray(IMAGE).astype("float64")), {}),
        (K.scatter_add, (IMAGE, [0, 1], np.ones(6)), {}),
        (K.scatter_add, (X, [0], [0.0]), {"out": X}),
    ],
)
def test_explain_describes_the_very_task_that_runs(op, arguments, options):
    explaining, running = Recording(), Recording()
    with K.use_backend(explaining):
        K.explain(op, *arguments, **options)
    with K.use_backend(running):
        op(*arguments, **options)
    assert set(explaining.planned) == set(running.ran)


def test_explain_checks_its_arguments():
    with pytest.raises(ValueError, match="reducer"):
        K.explain(K.reduce_window, X, "mode", 2)
    with pytest.raises(TypeError, match="op must be one of this library's ops"):
        K.explain(np.sum, X)


@pytest.mark.parametrize("transform", [K.explain, K.vjp])
def test_the_public_functions_that_are_no_ops_say_why(transform):
    for function in (K.pack_index, K.pack_weights):
        with pytest.raises(TypeError, match=f"{function.__name__} only prepares an argument"):
            transform(function, X)
    with pytest.raises(TypeError, match="move_sum is a drop-in"):
        transform(bottleneck.move_sum, X, 2)
