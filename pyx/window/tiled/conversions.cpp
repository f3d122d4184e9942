// Stores floats as integers by truncating them.
#include "window/tiled/tiles.hpp"

namespace window {
namespace {

template <class From, class To>
void truncate_values(const void* from, i64, void* to, i64 stride, i64 count) {
    using Whole = std::conditional_t<sizeof(From) == 4, std::int32_t, i64>;
    constexpr int L = LANES<From>;
    const From* const values = static_cast<const From*>(from);
    To* const results = static_cast<To*>(to);
    const bool in_vectors = stride == 1 && count >= L;
    for (i64 i = 0; in_vectors && i < count; i += L) {
        const i64 at = std::min(i, count - L);
        store(results + at, narrow_lanes<To>(__builtin_convertvector(load(values + at), Vec<Whole>)));
    }
    for (i64 i = 0; !in_vectors && i < count; i++)
        results[i * stride] = To(__builtin_convertvector(splat(values[i]), Vec<Whole>)[0]);
}

}  // namespace

Convert truncator(DType from, DType to) {
    return with_size(size_of(to), [&]<class To>(To) -> Convert {
        return from == DType::f32 ? truncate_values<float, To> : truncate_values<double, To>;
    });
}

}  // namespace window
