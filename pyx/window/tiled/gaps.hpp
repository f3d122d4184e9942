// Padding and holes are usually zeros in a weighted sum. But 0 times an infinity is NaN, and they must contribute
// nothing. Beside a factor that is not finite they are therefore marked, and slower loops pass over them.
#pragma once
#include <bit>

#include "window/lanes.hpp"

namespace window {

// A NaN that arithmetic never makes.
template <class T>
inline constexpr T GAP = std::bit_cast<T>(Bits<T>(-0x1235));

template <class T>
ALWAYS_INLINE auto is_gap(Vec<T> values) {
    return std::bit_cast<Vec<Bits<T>>>(values) == std::bit_cast<Bits<T>>(GAP<T>);
}

// A sum may start as a gap, and stays one until it has a term.
template <bool SKIPS_GAPS, class T>
ALWAYS_INLINE Vec<T> add_product(Vec<T> term, Vec<T> factor, Vec<T> sum) {
    if constexpr (SKIPS_GAPS)
        return is_gap<T>(term) ? sum : multiply_add(term, factor, is_gap<T>(sum) ? Vec<T>{} : sum);
    else return multiply_add(term, factor, sum);
}

template <class T>
bool are_finite(const T* values, i64 count) {
    Vec<T> zeros{};
    for (i64 i = 0; i < count; i += LANES<T>) zeros += load_first(values + i, std::min<i64>(count - i, LANES<T>)) * 0;
    return !any_lane(zeros != 0);
}

}  // namespace window
