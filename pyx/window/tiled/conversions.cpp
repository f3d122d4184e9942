// The conversions between arrays and tiles.
#include <stdexcept>

#include "window/tiled/tiles.hpp"

namespace window {
namespace {

template <class T, class... Others>
constexpr bool IS_AMONG = (std::is_same_v<T, Others> || ...);

template <class From, class To>
constexpr bool IS_WIDENING = (IS_AMONG<To, float, double>) || (std::is_same_v<To, i64> && !IS_HALF<From>) ||
                             (std::is_same_v<From, Bool> && std::is_same_v<To, std::uint8_t>) ||
                             (std::is_same_v<From, std::int8_t> && std::is_same_v<To, std::int16_t>);

template <class From, class To>
void convert_values(const char* from, i64 from_stride, char* to, i64 to_stride, i64 count) {
    convert_run(reinterpret_cast<const From*>(from), from_stride, reinterpret_cast<To*>(to), to_stride, count);
}

template <class From, class To>
void truncate_values(const char* from, i64, char* to, i64 stride, i64 count) {
    using Whole = std::conditional_t<sizeof(From) == 4, std::int32_t, i64>;
    constexpr int L = LANES<From>;
    const From* const values = reinterpret_cast<const From*>(from);
    To* const results = reinterpret_cast<To*>(to);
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

Convert converter(DType from, DType to) {
    if (from == to) return nullptr;
    const Convert found = with_type(from, [&]<class From>(From) {
        return with_type(to, []<class To>(To) -> Convert {
            if constexpr (IS_WIDENING<From, To> || IS_WIDENING<To, From>) return convert_values<From, To>;
            else return nullptr;
        });
    });
    if (!found) throw std::invalid_argument("tiles are never converted between those dtypes");
    return found;
}

}  // namespace window
