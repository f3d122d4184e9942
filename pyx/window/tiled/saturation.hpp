// Brings 64-bit results within the range of a narrower integer dtype, where storing them as they are would wrap.
#pragma once
#include "core/arithmetic.hpp"
#include "core/dtypes.hpp"

namespace window {

// It takes whole vectors, so up to one may lie beyond `count`.
inline void saturate_to(DType dtype, i64* values, i64 count) {
    with_type(dtype, [&]<class To>(To) {
        if constexpr (std::is_integral_v<To>) {
            const auto lowest = splat<i64>(std::numeric_limits<To>::min());
            const auto highest = splat<i64>(std::min<u64>(std::numeric_limits<To>::max(), INT64_MAX));
            for (i64 i = 0; i < count; i += LANES<i64>)
                store(values + i, smaller(larger(load(values + i), lowest), highest));
        }
    });
}

}  // namespace window
