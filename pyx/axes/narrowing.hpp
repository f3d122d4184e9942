// Stores whole vectors as a type that may be narrower.
#pragma once
#include "core/access.hpp"

// The inverse of `load_as`, for a type that is as wide as the lanes or half as wide.
template <class To, class V>
ALWAYS_INLINE void put_as(auto access, To* to, V values) {
    const auto narrow = __builtin_convertvector(values, Vec<To, WIDTH<V>>);
    if constexpr (sizeof narrow == VECTOR_BYTES || std::is_same_v<decltype(access), Whole>) access.put(to, narrow);
    else access.put(to, join(narrow, narrow));
}
