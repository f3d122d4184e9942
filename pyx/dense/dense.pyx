"""Matrix products."""

from libcpp cimport bool
from libcpp.vector cimport vector

from kernel cimport DType, Kernel, fields, i64, wrap


cdef extern from "dense/product.hpp":
    cpdef enum:
        VECTOR_BYTES, TILE_ROWS, HELD_ROWS, STREAMED_ROWS, LONGEST_CHAIN, SHORTEST_CHAIN, FEW_ROWS, FEWEST_ROWS
        GROUPED_ROWS, GROUPED_VECTORS, GROUPED_COLUMNS, SWEPT_ROWS

    cpdef enum class Method:
        tiles, dots, grouped_dots, short_rows, pair_tiles

    cpdef enum class WeightOrder:
        packed, along_n, other

    cdef struct RowAxis:
        i64 size, stride, result_stride

    cdef struct MatrixLayout:
        DType dtype
        vector[RowAxis] axes
        i64 step

    cdef struct Product:
        i64 m, k, n, k_slice, bias_stride
        MatrixLayout x, weights
        DType dtype
        bool packed, biased, swapped, cached, x_streams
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


def product(plan):
    """See product.hpp."""
    return wrap(make_product(fields(plan)))
