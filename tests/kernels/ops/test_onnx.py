"""The node tests that the installed `onnx` package generates, with each operator spelled in ours."""

import contextlib
import importlib

import numpy as np
import pytest

import adjoint_kernels as K

_INTEGER_MEAN = "a mean needs a floating target here, while ONNX rounds an integer one down"
EXCLUDED = {
    "test_scatter_elements_mean_integer": _INTEGER_MEAN,
    "test_scatternd_mean_integer": _INTEGER_MEAN,
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "its divisor counts ceil_mode's overhang, which ours leaves out, as PyTorch's does"
    ),
}

_PADDINGS = {b"VALID": "valid", b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower"}
_REDUCERS = {b"none": "replace", b"add": "sum", b"mul": "prod", b"max": "max", b"min": "min", b"mean": "mean"}


def pool(op, x, kernel_shape, strides=1, pads=(0, 0), auto_pad=None, dilations=1, **options):
    pairs = np.broadcast_to(np.reshape(pads, (2, -1)).T, (len(kernel_shape), 2))
    return op(x, kernel_shape, strides, _PADDINGS[auto_pad] if auto_pad else pairs, dilations, **options)


def plane_starts(shape):
    """ONNX counts positions through the whole array, and we count them within a plane."""
    planes = np.arange(shape[0] * shape[1]).reshape(*shape[:2], *[1] * len(shape[2:]))
    return planes * np.prod(shape[2:])


def max_pool(x, storage_order=0, **options):
    values, indices = pool(K.max_pool_with_indices, x, **options)
    np.testing.assert_array_equal(pool(K.max_pool, x, **options), values)
    if storage_order:
        indices = np.ravel_multi_index(np.unravel_index(indices, x.shape[2:]), x.shape[2:], order="F")
    return values, indices + plane_starts(x.shape)


def average_pool(x, count_include_pad=0, **options):
    return pool(K.avg_pool, x, count_include_pad=count_include_pad, **options)


def max_unpool(values, indices, shape=None, *, kernel_shape, strides):
    if shape is None:
        shape = (*values.shape[:2], *(np.subtract(values.shape[2:], 1) * strides + kernel_shape))
    return K.max_unpool(values, indices - plane_starts(shape), shape)


def gemm(a, b, c=None, alpha=1.0, beta=1.0, transA=0, transB=0):
    x, weights = alpha * (a.mT if transA else a), b if transB else b.T
    if c is None:
        return K.fully_connected(x, weights)
    if np.prod(c.shape[:-1]) > 1:  # a bias cannot differ from row to row
        return K.fully_connected(x, weights) + beta * c
    return K.fully_connected(x, weights, np.broadcast_to(beta * c.ravel(), len(weights)))


def gather(x, index, axis=0):
    return K.gather(x, index, axis=axis, mode="wrap")


def gather_elements(x, index, axis=0):
    return K.gather_along_axis(x, index, axis, mode="wrap")


def gather_nd(x, index, batch_dims=0):
    batches = np.indices(index.shape[:-1], sparse=True)[:batch_dims]
    return gather(x, (*batches, *np.moveaxis(index, -1, 0)))


def scatter_elements(target, index, updates, axis=0, reduction=b"none"):
    return K.scatter_along_axis(target, index, updates, axis, _REDUCERS[reduction], mode="wrap")


def scatter_nd(target, index, updates, reduction=b"none"):
    return K.scatter_reduce(target, tuple(np.moveaxis(index, -1, 0)), updates, _REDUCERS[reduction], mode="wrap")


def over_axes(op):
    def reduce(x, axes=(), keepdims=1, noop_with_empty_axes=0):
        return op(x, axes if len(axes) or noop_with_empty_axes else None, keepdims=keepdims)

    return reduce


OPERATORS = {
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "GlobalMaxPool": lambda x: K.adaptive_max_pool(x, (1,) * (x.ndim - 2)),
    "GlobalAveragePool": lambda x: K.adaptive_avg_pool(x, (1,) * (x.ndim - 2)),
    "MaxUnpool": max_unpool,
    "Gemm": gemm,
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "ReduceSum": over_axes(K.sum),
    "ReduceMean": over_axes(K.mean),
}


def node_tests(operator):
    """Importing an operator's module makes its cases. `collect_testcases` would make those of every operator.

    An "expanded" case repeats another's data for a graph of other operators.
    """
    from onnx.backend.test.case import node

    importlib.import_module(f"{node.__name__}.{operator.lower()}")
    return [case for case in node._NodeTestCases if [each.op_type for each in case.model.graph.node] == [operator]]


def check(case):
    from onnx.helper import get_attribute_value

    (node,) = case.model.graph.node
    for inputs, outputs in case.data_sets:
        results = OPERATORS[node.op_type](*inputs, **{each.name: get_attribute_value(each) for each in node.attribute})
        for got, want in zip(results if isinstance(results, tuple) else [results], outputs, strict=False):
            np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name, strict=True)


@pytest.mark.parametrize("operator", OPERATORS)
def test_node(backend, operator):
    cases = node_tests(operator)
    assert cases
    for case in cases:
        with pytest.raises((TypeError, AssertionError)) if case.name in EXCLUDED else contextlib.nullcontext():
            check(case)
