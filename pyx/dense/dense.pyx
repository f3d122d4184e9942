"""Matrix products."""

from libcpp.vector cimport vector

from kernel cimport DType, Kernel, i64, wrap


cdef extern from "dense/product.hpp":
    cpdef enum:
        VECTOR_BYTES, TILE_ROWS, HELD_ROWS, STREAMED_ROWS, LONGEST_CHAIN, SHORTEST_CHAIN, FEW_ROWS, FEWEST_ROWS

    cpdef enum class Method:
        tiles, swapped_tiles, dots, short_rows, pair_tiles

    cpdef enum class WeightOrder:
        packed, along_n, other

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
        bint packed, biased, cached, x_streams
        double low, high
        Method method
        WeightOrder order
        i64 chain, block_rows, block_columns, longest_part, parts_at_once, parts_per_task

    bint has_pairs "has_pair_tiles"()
    int tile_vectors(i64 rows)
    Kernel* make_product(const Product& product) except +


def has_pair_tiles():
    return has_pairs()


def tile_bytes(i64 rows):
    """The width of a register tile of so many rows."""
    return tile_vectors(rows) * VECTOR_BYTES


cdef int describe(MatrixLayout* layout, matrix) except -1:
    layout.dtype, axes, layout.step = matrix
    for size, (stride, result_stride) in axes:
        layout.axes.push_back(RowAxis(size, stride, result_stride))
    return 0


def product(sizes, x, weights, dtype, is_packed, bias_stride, clamp, tuning, cuts):
    """See product.hpp."""
    cdef Product made
    made.m, made.k, made.n, made.k_slice = sizes
    describe(&made.x, x)
    describe(&made.weights, weights)
    made.dtype, made.packed = dtype, is_packed
    made.biased, made.bias_stride = bias_stride is not None, bias_stride or 0
    made.low, made.high = clamp
    made.method, made.chain, made.cached, made.order, made.x_streams = tuning
    made.block_rows, made.block_columns, made.longest_part, made.parts_at_once, made.parts_per_task = cuts
    return wrap(make_product(made))
