// Arithmetic on offsets, and loads and stores of every dtype.
#pragma once
#include "hardware.cuh"
#include "index_arguments.cuh"
#include "resampling_arguments.cuh"
#include "window_arguments.cuh"

using u16 = unsigned short;
using u32 = unsigned;

constexpr int THREADS = 256;  // in every block
constexpr int WARP = 32;
constexpr u32 WHOLE_WARP = 0xffffffff;

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

template <class T>
INLINE T lesser(T a, T b) {
    return b < a ? b : a;
}
template <class T>
INLINE T clipped(T x, T low, T high) {
    return lesser(x < low ? low : x, high);
}

template <class To, class From>
INLINE To bits_as(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

INLINE i64 thread_number() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

// Joins the values of each `lanes` neighbours in a warp, all of which get the result.
template <class T, class Join>
INLINE T over_lanes(T own, int lanes, Join join) {
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        own = join(own, __shfl_xor_sync(WHOLE_WARP, own, distance));
    return own;
}

template <class T>
INLINE T sum_of_lanes(T own, int lanes = WARP) {
    return over_lanes(own, lanes, [](T a, T b) { return a + b; });
}

// The first of the places from `low` up to `high` that passes a test, which all later ones pass too.
template <class Test>
INLINE i64 first_that(i64 low, i64 high, Test passes) {
    while (low < high) {
        const i64 middle = low + (high - low) / 2;
        if (passes(middle)) high = middle;
        else low = middle + 1;
    }
    return low;
}

// These take n >= 0.
INLINE int divide(int n, const Divisor& by) { return (__umulhi(n, u32(u64(by.magic) >> 32) + 1) + n) >> by.shift; }
INLINE i64 divide(i64 n, const Divisor& by) { return (__umul64hi(n, u64(by.magic) + 1) + n) >> by.shift; }

// Returns the remainder, and leaves the quotient in n.
template <class Index>
INLINE Index peel(Index& n, const Divisor& by) {
    const Index whole = n;
    n = divide(whole, by);
    return whole - n * Index(by.value);
}

template <class Index>
INLINE Index modulo(Index n, const Divisor& by) {
    return peel(n, by);
}

// N values that move as one, in up to 16 bytes at a time.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

template <int N, class T>
INLINE Pack<T, N> load_pack(const T* from) {
    return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T>
INLINE void store_pack(T* to, const Pack<T, N>& pack) {
    *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// Calls `body(item, number)` for the first `count` items of an array in the argument. The array's length bounds the
// loop too: with any other index into it, a variant would copy its whole argument to the stack.
template <class Item, int LENGTH, class Body>
INLINE void each_of(const Item (&items)[LENGTH], i64 count, Body body) {
    UNROLL_KNOWN
    for (int number = 0; number < LENGTH && number < int(count); ++number) body(items[number], number);
}

struct Offsets {
    i64 at[3];
};

INLINE Offsets visit(const Walk& walk, i64 number) {
    Offsets offsets = {};
    each_of(walk.extents, walk.rank, [&](const Extent& extent, int axis) {
        const i64 coordinate = axis + 1 < int(walk.rank) ? peel(number, extent.size) : number;
        for (int array = 0; array < 3; ++array) offsets.at[array] += coordinate * extent.strides[array];
    });
    return offsets;
}

// ---- How values are stored. A tuned kernel knows their size; the dtype itself is known only at run time.

struct Half {  // float16 or bfloat16
    u16 bits;
};

template <class Value>
struct Any {};  // any dtype, read as Value

template <class Stored>
struct Widened {
    using Type = Stored;
};
template <>
struct Widened<Half> {
    using Type = float;
};
template <>
struct Widened<u8> {
    using Type = int;
};
template <class Value>
struct Widened<Any<Value>> {
    using Type = Value;
};
template <class Stored>
using Wide = typename Widened<Stored>::Type;

INLINE float widen(Half x, int dtype) {
    return dtype == BFLOAT16 ? bits_as<float>(u32(x.bits) << 16) : from_float16(x.bits);
}

INLINE int widen(u8 x, int dtype) { return lesser<int>(x, dtype == BOOL ? 1 : 255); }

template <class T>
INLINE T widen(T x, int) {
    return x;
}

INLINE Half to_half(float x, int dtype) {
    const u32 bits = bits_as<u32>(x), to_even = 0x7fff + (bits >> 16 & 1);
    return {dtype == FLOAT16 ? to_float16(x) : u16(x != x ? 0x7fc0 : (bits + to_even) >> 16)};
}

OUTLINE i64 read_integer(const void* from, int dtype, i64 offset) {
    switch (dtype) {
        case BOOL: return static_cast<const u8*>(from)[offset] != 0;
        case INT8: return static_cast<const signed char*>(from)[offset];
        case UINT8: return static_cast<const u8*>(from)[offset];
        case INT16: return static_cast<const short*>(from)[offset];
        case UINT16: return static_cast<const u16*>(from)[offset];
        case INT32: return static_cast<const int*>(from)[offset];
        case UINT32: return static_cast<const u32*>(from)[offset];
        default: return static_cast<const i64*>(from)[offset];
    }
}

OUTLINE double read_real(const void* from, int dtype, i64 offset) {
    if (dtype == FLOAT64) return static_cast<const double*>(from)[offset];
    if (dtype == FLOAT32) return static_cast<const float*>(from)[offset];
    if (dtype >= FLOAT16) return widen(static_cast<const Half*>(from)[offset], dtype);
    const i64 integer = read_integer(from, dtype, offset);
    return dtype == UINT64 ? double(u64(integer)) : double(integer);
}

OUTLINE void write_any(void* to, int dtype, i64 offset, i64 value) {
    if (dtype <= UINT8) static_cast<u8*>(to)[offset] = value;
    else if (dtype <= UINT16) static_cast<u16*>(to)[offset] = value;
    else if (dtype <= UINT32) static_cast<u32*>(to)[offset] = value;
    else static_cast<i64*>(to)[offset] = value;
}

INLINE bool is_signed(int dtype) { return dtype == INT8 || dtype == INT16 || dtype == INT32 || dtype == INT64; }

// The largest value of an integer dtype.
INLINE u64 highest(int dtype) { return dtype == BOOL ? 1 : ~0ull >> (64 - (8 << (dtype - 1) / 2) + is_signed(dtype)); }

// What the dtype keeps of the value.
INLINE i64 wrapped(u64 value, int dtype) {
    const u64 most = highest(dtype);
    return is_signed(dtype) && value & (most + 1) ? value | ~most : value & most;
}

INLINE i64 saturated(i64 value, int dtype) {
    if (value >= 0) return lesser<u64>(value, highest(dtype));
    return is_signed(dtype) ? larger<i64>(value, ~highest(dtype)) : 0;
}

// With ties to even, saturated, and 0 for NaN.
INLINE i64 nearest_integer(double value, int dtype) {
    const double whole = value == value ? rint(value) : 0;
    if (whole >= double(highest(dtype))) return highest(dtype);
    return whole >= 0 ? i64(u64(whole)) : saturated(i64(larger(whole, -0x1p63)), dtype);
}

INLINE double not_a_number() { return bits_as<double>(0x7ff8ull << 48); }
INLINE double infinity() { return bits_as<double>(0x7ffull << 52); }

OUTLINE void write_any(void* to, int dtype, i64 offset, double value) {
    if (dtype < FLOAT16) write_any(to, dtype, offset, nearest_integer(value, dtype));
    else if (dtype == FLOAT64) static_cast<double*>(to)[offset] = value;
    else if (dtype == FLOAT32) static_cast<float*>(to)[offset] = value;
    else static_cast<Half*>(to)[offset] = to_half(value, dtype);
}

// Any dtype, as a Value. Where that is float, float32 takes no call and no detour through double.
template <class Value>
INLINE Value read_as(const void* from, int dtype, i64 offset) {
    if constexpr (same<Value, int> || same<Value, i64>) return read_integer(from, dtype, offset);
    else if (dtype == (same<Value, float> ? FLOAT32 : FLOAT64)) return static_cast<const Value*>(from)[offset];
    else return read_real(from, dtype, offset);
}

template <class Value>
INLINE void write_as(void* to, int dtype, i64 offset, Value value) {
    if constexpr (same<Value, i64>) write_any(to, dtype, offset, value);
    else if (dtype == (same<Value, float> ? FLOAT32 : FLOAT64)) static_cast<Value*>(to)[offset] = value;
    else write_any(to, dtype, offset, double(value));
}

// Integers wrap.
INLINE i64 multiply_add(i64 a, i64 b, i64 c) { return u64(a) * b + c; }
INLINE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
INLINE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

template <class Stored, int N>
INLINE Pack<Wide<Stored>, N> read(const void* from, int dtype, i64 offset) {
    if constexpr (same<Stored, Any<i64>>) {
        return {read_integer(from, dtype, offset)};
    } else if constexpr (same<Stored, Any<double>>) {
        return {read_real(from, dtype, offset)};
    } else {
        const auto stored = load_pack<N>(static_cast<const Stored*>(from) + offset);
        Pack<Wide<Stored>, N> values;
#pragma unroll
        for (int i = 0; i < N; ++i) values.at[i] = widen(stored.at[i], dtype);
        return values;
    }
}

// What is computed as float may be stored as a half type, whatever its terms were.
template <class Stored, int N>
INLINE Pack<Wide<Stored>, N> read_result(const void* from, int dtype, i64 offset) {
    if constexpr (same<Wide<Stored>, float>)
        return dtype == FLOAT32 ? read<float, N>(from, dtype, offset) : read<Half, N>(from, dtype, offset);
    else return read<Stored, N>(from, dtype, offset);
}

template <class Stored, int N>
INLINE void write_result(void* to, int dtype, i64 offset, const Pack<Wide<Stored>, N>& values) {
    const auto write_each = [&](auto narrow) {
        Pack<decltype(narrow(values.at[0])), N> stored;
#pragma unroll
        for (int i = 0; i < N; ++i) stored.at[i] = narrow(values.at[i]);
        store_pack(static_cast<decltype(narrow(values.at[0]))*>(to) + offset, stored);
    };
    if constexpr (same<Stored, Any<Wide<Stored>>>) write_any(to, dtype, offset, values.at[0]);
    else if constexpr (!same<Wide<Stored>, float>) write_each([](auto x) { return Stored(x); });
    else if (dtype == FLOAT32) write_each([](float x) { return x; });
    else write_each([=](float x) { return to_half(x, dtype); });
}
