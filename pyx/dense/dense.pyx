"""Matrix products."""

from libcpp.vector cimport vector

from kernel cimport Kernel, i64, wrap


cdef extern from "dense/product.hpp":
    const int VECTOR_BYTES

    cdef enum class DType:
        pass

    cdef enum class Method:
        pass

    cdef struct RowAxis:
        i64 size, stride, result_stride

    cdef cppclass MatrixLayout:
        DType dtype
        vector[RowAxis] axes
        i64 step

    cdef cppclass Product:
        i64 m, k, n, k_slice, bias_stride
        MatrixLayout x, weights
        DType dtype
        bint packed, biased
        double low, high
        Method method

    Kernel* plan_product(const Product& product) except +


vector_bytes = VECTOR_BYTES


cdef int describe(MatrixLayout* layout, int dtype, axes, i64 step) except -1:
    layout.dtype, layout.step = <DType> dtype, step
    for size, stride, result_stride in axes:
        layout.axes.push_back(RowAxis(size, stride, result_stride))
    return 0


def product(int method, sizes, x, weights, int dtype, bint packed, bias_stride, clamp):
    """`sizes` is `(m, k, n, k_slice)`, and each matrix is `(dtype code, row axes, step)`. See product.hpp."""
    cdef Product described
    described.method = <Method> method
    described.m, described.k, described.n, described.k_slice = sizes
    describe(&described.x, x[0], x[1], x[2])
    describe(&described.weights, weights[0], weights[1], weights[2])
    described.dtype, described.packed = <DType> dtype, packed
    described.biased, described.bias_stride = bias_stride is not None, bias_stride or 0
    described.low, described.high = clamp
    return wrap(plan_product(described))
