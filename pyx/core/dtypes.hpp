// Run-time dtypes, and conversion of runs of values to and from the few types that kernels compute in.
#pragma once
#include <cmath>
#include <limits>

#include "core/casts.hpp"
#include "core/names.hpp"

struct Bool {
    std::uint8_t byte;
};
struct Float16 {
    std::uint16_t bits;
};
struct BFloat16 {
    std::uint16_t bits;
};

template <class T>
constexpr bool IS_HALF = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// Calls visit(T{}) with the type that stores `dtype`.
template <class Visit>
ALWAYS_INLINE constexpr auto with_type(DType dtype, Visit visit) {
    switch (dtype) {
        case DType::boolean: return visit(Bool{});
        case DType::i8: return visit(std::int8_t{});
        case DType::u8: return visit(std::uint8_t{});
        case DType::i16: return visit(std::int16_t{});
        case DType::u16: return visit(std::uint16_t{});
        case DType::i32: return visit(std::int32_t{});
        case DType::u32: return visit(std::uint32_t{});
        case DType::i64: return visit(std::int64_t{});
        case DType::u64: return visit(std::uint64_t{});
        case DType::f16: return visit(Float16{});
        case DType::bf16: return visit(BFloat16{});
        case DType::f32: return visit(float{});
        case DType::f64: break;
    }
    return visit(double{});
}

// The same, for a dtype that is known to be floating.
template <class Visit>
ALWAYS_INLINE auto with_float_type(DType dtype, Visit visit) {
    switch (dtype) {
        case DType::f16: return visit(Float16{});
        case DType::bf16: return visit(BFloat16{});
        case DType::f32: return visit(float{});
        default: return visit(double{});
    }
}

// The same, with the unsigned type of `item` bytes.
template <class Visit>
ALWAYS_INLINE auto with_size(i64 item, Visit visit) {
    return item == 1   ? visit(std::uint8_t{})
           : item == 2 ? visit(std::uint16_t{})
           : item == 4 ? visit(std::uint32_t{})
                       : visit(u64{});
}

inline i64 size_of(DType dtype) {
    return with_type(dtype, [](auto value) { return i64(sizeof value); });
}

inline bool is_float(DType dtype) { return dtype >= DType::f16; }

template <class T>
constexpr bool stores(DType dtype) {
    return with_type(dtype, [](auto value) { return std::is_same_v<decltype(value), T>; });
}

template <class Half>
ALWAYS_INLINE Vec<float> widen(Vec<std::uint16_t, LANES<float>> bits) {
    return std::is_same_v<Half, Float16> ? from_float16(bits) : from_bfloat16(bits);
}

template <class Half>
ALWAYS_INLINE Vec<std::uint16_t, LANES<float>> narrow(Vec<float> value) {
    return std::is_same_v<Half, Float16> ? to_float16(value) : to_bfloat16(value);
}

// The nearest integer of that type, with ties to even, and 0 for NaN.
template <class To, class From>
ALWAYS_INLINE To saturate(From value) {
    using Limits = std::numeric_limits<To>;
    const From whole = std::rint(value);
    if constexpr (sizeof(To) <= 2)
        return To(int(whole != whole ? 0 : std::min(std::max(whole, From(Limits::min())), From(Limits::max()))));
    else
        return whole >= From(Limits::max())  ? Limits::max()
               : whole > From(Limits::min()) ? To(whole)
               : whole == whole              ? Limits::min()
                                             : 0;
}

// Each integer's low bits. Without AVX-512, GCC would make bytes one at a time.
template <class To, class V>
ALWAYS_INLINE Vec<To, WIDTH<V>> narrow_lanes(V values) {
    if constexpr (VECTOR_BYTES < 64 && sizeof(To) == 1 && sizeof(Element<V>) == 4) {
        const auto bytes = Vec<To, 4 * WIDTH<V>>(values);
        return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
            return __builtin_shufflevector(bytes, bytes, 4 * I...);
        }(std::make_integer_sequence<int, WIDTH<V>>{});
    } else return __builtin_convertvector(values, Vec<To, WIDTH<V>>);
}

// `saturate` for a vector, to one or two bytes.
template <class To, class From>
ALWAYS_INLINE Vec<To, LANES<From>> saturate_lanes(Vec<From> values) {
    constexpr From WHOLE = From(1.5) / std::numeric_limits<From>::epsilon();  // adding it leaves no fraction
    const Vec<From> lowest = splat(From(std::numeric_limits<To>::min())),
                    highest = splat(From(std::numeric_limits<To>::max()));
    values = values > lowest ? (values < highest ? values : highest) : values == values ? lowest : Vec<From>{};
    return narrow_lanes<To>(__builtin_convertvector(values + WHOLE - WHOLE, Vec<std::int32_t, LANES<From>>));
}

template <class To, class From>
ALWAYS_INLINE To convert(From value) {
    if constexpr (std::is_same_v<To, From>) return value;
    else if constexpr (std::is_same_v<From, Bool>) return convert<To>(std::uint8_t(value.byte != 0));
    else if constexpr (IS_HALF<From>) return convert<To>(widen<From>(Vec<std::uint16_t, LANES<float>>{value.bits})[0]);
    else if constexpr (std::is_same_v<To, Bool>) return {value != 0};
    else if constexpr (IS_HALF<To>) return {narrow<To>(Vec<float>{float(value)})[0]};
    else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) return saturate<To>(value);
    else return To(value);
}

template <class To, class From>
void convert_run(const From* __restrict from, i64 from_stride, To* __restrict to, i64 to_stride, i64 count) {
    constexpr bool WIDENS = std::is_arithmetic_v<From> && std::is_arithmetic_v<To> && sizeof(From) < sizeof(To) &&
                            (std::is_integral_v<From> || std::is_floating_point_v<To>) && sizeof(To) >= 4 &&
                            LANES<To> >= 8;
    constexpr bool SATURATES = std::is_floating_point_v<From> && std::is_integral_v<To> && sizeof(To) <= 2;
    constexpr int BLOCK = IS_HALF<From> || IS_HALF<To> ? LANES<float>
                          : WIDENS                     ? LANES<To>
                          : SATURATES                  ? LANES<From>
                                                       : 32;
    if (from_stride == 1 && to_stride == 1 && count >= BLOCK) {
        for (i64 start = 0; start < count; start += BLOCK) {
            const i64 i = std::min(start, count - BLOCK);  // the last block overlaps the one before
            if constexpr (IS_HALF<From> && std::is_floating_point_v<To>)
                store(to + i,
                      __builtin_convertvector(widen<From>(load<std::uint16_t, BLOCK>(&from[i].bits)), Vec<To, BLOCK>));
            else if constexpr (IS_HALF<To> && std::is_floating_point_v<From>)
                store(&to[i].bits, narrow<To>(__builtin_convertvector((load<From, BLOCK>(from + i)), Vec<float>)));
            else if constexpr (WIDENS) store(to + i, widen_lanes<To>(load<From, BLOCK>(from + i)));
            else if constexpr (SATURATES) store(to + i, saturate_lanes<To, From>(load(from + i)));
            else  // a fixed length, so that the compiler vectorises it with no remainder loop
                for (int j = 0; j < BLOCK; j++) to[i + j] = convert<To>(from[i + j]);
        }
        return;
    }
    if (from_stride == 1 && to_stride == 1) {
        if constexpr (IS_HALF<From> && std::is_same_v<To, float>)
            return store_first(to, widen<From>(first_lanes<BLOCK>(load_first(&from->bits, count))), count);
        if constexpr (IS_HALF<To> && std::is_same_v<From, float>) {
            const auto halves = narrow<To>(load_first(from, count));
            return store_first(&to->bits, join(halves, halves), count);
        }
    }
    for (i64 i = 0; i < count; i++) to[i * to_stride] = convert<To>(from[i * from_stride]);
}
