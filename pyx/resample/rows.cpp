#include "resample/rows.hpp"

#include "core/converter.hpp"
#include "resample/vectors.hpp"

namespace resample {
namespace {

template <class T>
void copy(const T* from, T* to, i64 count) {
    each_vector<T>(count, [=](i64 at, auto access) INLINE_LAMBDA { access.put(to + at, access.get(from + at)); });
}

// With TERMS of 0, their number is known only at run time.
template <class T, class From, int TERMS>
void blend_as_stored(const WeightedRow<T>* given, i64 terms, T start, T* to, i64 count) {
    WeightedRow<T> held[TERMS + !TERMS];  // in registers, where no store can change them
    unrolled<TERMS>([&](int term) INLINE_LAMBDA { held[term] = {given[term].start, given[term].weight}; });
    each_vector<T>(count, [&](i64 at, auto access) INLINE_LAMBDA {
        Vec<T> sum = splat(start);
        const auto add = [&](WeightedRow<T> row) INLINE_LAMBDA {
            sum =
                multiply_add(splat(row.weight), load_as<T>(access, reinterpret_cast<const From*>(row.start) + at), sum);
        };
        if constexpr (TERMS) unrolled<TERMS>([&](int term) INLINE_LAMBDA { add(held[term]); });
        else std::for_each(given, given + terms, add);
        access.put(to + at, sum);
    });
}

// False unless the rows hold values of type From.
template <class T, class From>
bool blend_if_stored_as(DType dtype, const WeightedRow<T>* rows, i64 terms, T start, T* to, i64 count) {
    if (!stores<From>(dtype)) return false;
    const auto blend = terms == 2   ? blend_as_stored<T, From, 2>
                       : terms == 4 ? blend_as_stored<T, From, 4>
                                    : blend_as_stored<T, From, 0>;
    blend(rows, terms, start, to, count);
    return true;
}

}  // namespace

template <class T>
void Rows<T>::read(DType dtype, const char* from, i64 stride, T* to, i64 count) {
    if (stores<T>(dtype) && stride == 1) return copy(reinterpret_cast<const T*>(from), to, count);
    read_as(dtype, from, stride, to, count);
}

template <class T>
void Rows<T>::write(DType dtype, T* from, char* to, i64 stride, i64 count, bool rounds_away) {
    if (stores<T>(dtype) && stride == 1) return copy(from, reinterpret_cast<T*>(to), count);
    if (rounds_away)
        each_vector<T>(count, [=](i64 at, auto access) INLINE_LAMBDA {
            const Vec<T> values = access.get(from + at), whole = rounded_down(magnitude(values) + T(0.5));
            access.put(from + at, values < 0 ? -whole : whole);
        });
    write_as(dtype, from, to, stride, count);
}

template <class T>
void Rows<T>::blend(DType dtype, const WeightedRow<T>* rows, i64 terms, i64 stride, T start, T* to, i64 count,
                    T* spare) {
    const auto blend_if_among = [&]<class... From>(From...) {
        return (blend_if_stored_as<T, From>(dtype, rows, terms, start, to, count) || ...);
    };
    if (stride == 1 && blend_if_among(T{}, float{}, std::uint8_t{}, std::uint16_t{}, std::int16_t{})) return;
    fill(to, count, start);
    for (i64 term = 0; term < terms; term++) {
        read(dtype, rows[term].start, stride, spare, count);
        const WeightedRow<T> pair[] = {{reinterpret_cast<char*>(to), 1},
                                       {reinterpret_cast<char*>(spare), rows[term].weight}};
        blend_as_stored<T, T, 2>(pair, 2, 0, to, count);
    }
}

template struct Rows<float>;
template struct Rows<double>;

}  // namespace resample
