// Turns terms of any dtype and stride into states.
#pragma once
#include "core/access.hpp"
#include "core/converter.hpp"
#include "core/reducers/state.hpp"

// Values that lie `stride` elements apart.
struct Strided {
    DType dtype;
    const char* data;
    i64 stride;
};

// Whether a lifted term has, in part `R::REMAINDERS` and one more for each further array, a 0 that counts as part of
// its value. What float64 rounds off a 64-bit integer goes there, so that differences are taken before any rounding.
template <class R>
constexpr bool TAKES_REMAINDERS = requires { R::REMAINDERS; };

// Writes what rounding to float64 takes from each value. It writes nothing for a dtype that float64 holds.
[[gnu::noinline]] inline void read_remainders(Strided from, double* to, i64 count) {
    const auto read = [&]<class Integer>(Integer) {
        for (i64 i = 0; i < count; i++) {
            Integer value;
            std::memcpy(&value, from.data + i * from.stride * i64(sizeof value), sizeof value);
            const Integer low = value & 0xffffffff;  // float64 holds both halves, and both steps are exact
            to[i] = (double(value - low) - double(value)) + double(low);
        }
    };
    if (from.dtype == DType::i64) read(i64{});
    if (from.dtype == DType::u64) read(u64{});
}

// Lifts `count` terms, from one source for each of the reducer's arrays. The parts of the states lie `pitch` apart.
template <class R, class T = typename R::Lane>
void lift_run(const Strided* sources, T* states, i64 pitch, i64 count) {
    for (int array = 0; array < R::ARRAYS; array++)
        read_as(sources[array].dtype, sources[array].data, sources[array].stride, states + array * pitch, count);
    if constexpr (R::LIFTS)
        each_vector<T>(count, [=](i64 i, auto access) INLINE_LAMBDA {
            store_state<R>(access, states + i, pitch, R::lift(load_term<R>(access, states + i, pitch)));
        });
    if constexpr (TAKES_REMAINDERS<R>)
        for (int array = 0; array < R::ARRAYS; array++)
            read_remainders(sources[array], states + (R::REMAINDERS + array) * pitch, count);
}
