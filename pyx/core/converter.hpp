// Copies a line of values from any dtype to any other. A family that calls it lists converter.cpp among its sources.
#pragma once
#include "core/dtypes.hpp"

// Strides count elements. Each value is converted as `convert` does it: integers wrap, and floats saturate.
using Convert = void (*)(const void* from, i64 from_stride, void* to, i64 to_stride, i64 count);

Convert converter(DType from, DType to);

// The dtype that T stores.
template <class T>
consteval DType dtype_for() {
    int member = 0;
    while (!stores<T>(DType(member))) member++;
    return DType(member);
}

// Whether converting changes no bit.
inline bool same_bits(DType a, DType b) {
    return a == b || (!is_float(a) && !is_float(b) && size_of(a) == 8 && size_of(b) == 8);
}

// Reads `count` values of any dtype, `stride` elements apart, as T.
template <class T>
void read_as(DType dtype, const void* from, i64 stride, T* to, i64 count) {
    converter(dtype, dtype_for<T>())(from, stride, to, 1, count);
}

// Writes `count` values as any dtype, `stride` elements apart.
template <class T>
void write_as(DType dtype, const T* from, void* to, i64 stride, i64 count) {
    converter(dtype_for<T>(), dtype)(from, 1, to, stride, count);
}
