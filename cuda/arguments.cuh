// Each kernel's one argument. backends/cuda/arguments.py reads this file to pack them, so it holds only enums and
// structs of 8-byte fields. Offsets and strides count elements. A pointer that is not needed is null.
#pragma once

using i64 = long long;
using u64 = unsigned long long;
using u8 = unsigned char;

// Marks the fields that a kernel's variants are compiled for, along with which pointers are null. Sizes and strides
// of arrays are not among them, so that one variant serves arrays of many sizes.
#define KNOWN

enum DType { BOOL, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 };
enum Operation { SUM, PROD, LOGSUMEXP, MAX, REPLACE, FIRST };
enum Lift { ITSELF, NONZERO, NOT_NAN, SIGNED_BITS, UNSIGNED_BITS };
enum Statistic { VAR, STD, SKEW, KURTOSIS, COV, CORR };
enum Wanted { OF_QUANTILE, OF_RANK, OF_SIGNEDRANK };
enum Method { LINEAR, MIDPOINT, LOWER, HIGHER, NEAREST };
enum Stage { EXPONENTIALS, PRODUCTS, SOFTMAX, LOG_SOFTMAX, GRADIENT, LOG_GRADIENT };
enum Mode { DROP, WRAP, CLIP, LOCATED };
enum Average { TOTAL, BY_COUNT, BY_TERMS };

// Division as a multiplication and a shift.
struct Divisor {
    i64 value, magic, shift;
};

struct Extent {
    Divisor size;
    i64 strides[3];
};

// Numbers the elements of a shape, innermost extent first, and gives each one's offset in three arrays.
struct Walk {
    KNOWN i64 rank;
    Extent extents[32];
};

// ---- Reductions

struct Rule {
    KNOWN i64 operation;
    KNOWN i64 flip;  // bits to invert in each term and result, which turns a minimum into a maximum
    KNOWN i64 skips_nan, lift;
    KNOWN i64 empty;  // a number: the bits of a double, or an integer
};

// `extra` holds the positions or counts that an earlier pass left beside its values.
// With no dtype, which is -1, the values are a reducer's whole states.
struct Terms {
    const void* values;
    const i64* extra;
    const void* second;  // of a pair of arrays, which have the same strides
    KNOWN i64 dtype, second_dtype;
};

struct Results {
    void* values;
    i64* extra;
    KNOWN i64 dtype, average, has_init, statistic;
    i64 init;  // a number
    i64 min_count;
    double ddof;
};

// Or the rank of the last term.
struct Quantile {
    KNOWN double q;
    KNOWN i64 wanted, method, skips_nan;
};

// Makes the results that have too few terms missing.
struct Censor {
    Results results;
    const i64* counts;
    i64 count;
};

// ---- Products

// k is cut into slices, those into parts, and those into pieces. Each part has a result of its own.
struct Product {
    const void* x;
    const void* weights;
    const void* bias;
    void* result;
    KNOWN i64 weights_dtype, bias_dtype, dtype;
    i64 m, n, k;
    i64 x_row, x_k, weights_panel, weights_n, weights_k, bias_stride;
    i64 slice, part, piece, parts;
    Divisor slice_parts, down, across;
    double low, high;
};

struct Total {
    const void* parts;
    void* result;
    const void* bias;
    KNOWN i64 dtype, lanes;
    KNOWN i64 is_lone;  // there is one part
    i64 count, size, bias_stride;
    Divisor columns;
    double low, high;
};
