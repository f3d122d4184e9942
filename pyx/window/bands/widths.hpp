// The types that bands are in, and moves between their widths that take an instruction or two for a whole vector.
#pragma once
#include "window/lanes.hpp"

namespace window {

// Calls visit(T{}), or gives a null result. A bool is compared as its byte.
template <class Visit>
auto with_band_type(DType dtype, Visit visit) -> decltype(visit(float{})) {
    switch (dtype) {
        case DType::boolean:
        case DType::u8: return visit(std::uint8_t{});
        case DType::i16: return visit(std::int16_t{});
        case DType::u16: return visit(std::uint16_t{});
        case DType::i32: return visit(std::int32_t{});
        case DType::f32: return visit(float{});
        case DType::f64: return visit(double{});
        default: return nullptr;
    }
}

template <class T, class V>
ALWAYS_INLINE Vec<T, WIDTH<V>> widened(V values) {
    if constexpr (std::is_same_v<Element<V>, T>) return values;
    else if constexpr (std::is_unsigned_v<Element<V>> && sizeof(T) == 2 * sizeof(Element<V>) && std::is_integral_v<T>)
        return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
            return Vec<T, WIDTH<V>>(__builtin_shufflevector(values, V{}, (I / 2 + I % 2 * WIDTH<V>)...));
        }(std::make_integer_sequence<int, 2 * WIDTH<V>>{});
    else return widen_lanes<T>(values);
}

template <int HALF, class V>
ALWAYS_INLINE auto half_of(V values) {
    return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
        return __builtin_shufflevector(values, values, (I + HALF * WIDTH<V> / 2)...);
    }(std::make_integer_sequence<int, WIDTH<V> / 2>{});
}

// The low bits of the integers of a, then of those of b.
template <class To, class V>
ALWAYS_INLINE Vec<To, 2 * WIDTH<V>> low_bits(V a, V b) {
    if constexpr (2 * sizeof(To) == sizeof(Element<V>)) {
        return unzip<0>(Vec<To>(a), Vec<To>(b));
    } else if constexpr (VECTOR_BYTES == 16) {
        const auto halves = low_bits<std::uint16_t>(a, b);
        return half_of<0>(low_bits<To>(halves, halves));
    } else {  // bytes move only within their groups of 16, and then words between those
        constexpr int GROUPS = VECTOR_BYTES / 16;
        const auto mixed = Vec<To>((a & 0xff) | b << 8);
        const V words = V(shuffle(mixed, mixed, [](int i) { return i / 16 * 16 + i % 4 * 4 + i % 16 / 4; }));
        return half_of<0>(Vec<To>(shuffle(words, words, [](int i) { return i % GROUPS * 4 + i / GROUPS; })));
    }
}

}  // namespace window
