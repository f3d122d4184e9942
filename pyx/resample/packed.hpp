// Interpolates few channels, with a point to each lane.
//
// What each corner of each point reads is first copied to a buffer, since a plain load of a whole run is faster than
// a gather instruction is for one value. The buffer keeps the table's order: point, then tap, then channel.
#pragma once
#include "resample/kernels.hpp"
#include "resample/vectors.hpp"

namespace resample {

// Copies `bytes` from each offset. The last copy may overrun by BYTES.
template <int BYTES, class Offset>
void copy_runs(const char* table, const Offset* offsets, i64 count, i64 bytes, const char* end, char* to) {
    if (bytes == BYTES) {
#pragma GCC unroll 8
        for (i64 i = 0; i < count; i++) std::memcpy(to + i * BYTES, table + offsets[i], BYTES);
        return;
    }
    const i64 last_whole = end - table - BYTES;
#pragma GCC unroll 4
    for (i64 i = 0; i < count; i++) {
        if (offsets[i] <= last_whole) [[likely]]
            std::memcpy(to + i * bytes, table + offsets[i], BYTES);
        else std::memcpy(to + i * bytes, table + offsets[i], bytes);
    }
}

constexpr int LONGEST_RUN = 4 * 4 * 8;  // bytes: four taps of four channels of doubles

template <class Offset, int BYTES = 1>
auto run_copier(i64 bytes) {
    if constexpr (BYTES < LONGEST_RUN)
        if (bytes > BYTES) return run_copier<Offset, 2 * BYTES>(bytes);
    return &copy_runs<BYTES, Offset>;
}

// Vector PART of what has each lane of `values` TIMES over.
template <int TIMES, int PART, class V>
ALWAYS_INLINE V repeated(V values) {
    return shuffle(values, values, [](int lane) { return (PART * WIDTH<V> + lane) / TIMES; });
}

// Vector PART of the channels of one tap, from runs of TAPS.
template <int CHANNELS, int TAPS, int TAP, int PART, class V>
struct ChannelsOfTap {
    static constexpr int N = WIDTH<V>;

    static constexpr int source(int lane) {
        const int place = PART * N + lane;
        return (place / CHANNELS * TAPS + TAP) * CHANNELS + place % CHANNELS;
    }

    static constexpr int FIRST = source(0) / N, LAST = source(N - 1) / N;

    // Keeps the lanes that came from the vectors before NEXT, and takes those that lie in it.
    template <int NEXT>
    struct Merge {
        constexpr int operator()(int lane) const {
            const int vector = source(lane) / N, within = source(lane) % N;
            return vector == NEXT ? N + within : NEXT <= FIRST + 1 ? within : lane;
        }
    };

    template <int NEXT = std::min(FIRST + 1, LAST)>
    ALWAYS_INLINE static V from(const V* runs, V found) {
        if constexpr (NEXT > LAST) return found;
        else return from<NEXT + 1>(runs, shuffle(found, runs[NEXT], Merge<NEXT>{}));
    }

    ALWAYS_INLINE static V from(const V* runs) { return from(runs, runs[FIRST]); }
};

// Sums the corners' runs, and then the taps of the sum. Both arrays of weights have rows of `block`.
template <class T, int CHANNELS, int TAPS>
void weigh_runs(const T* runs, i64 corners, const T* corner_weights, const T* tap_weights, i64 block, i64 count,
                T* to) {
    using V = Vec<T>;
    constexpr int RUN = CHANNELS * TAPS;
    for (i64 at = 0; at < count; at += LANES<T>) {
        V sums[RUN]{};
        for (i64 first = at; first < corners * block; first += block) {
            const V weights = load(corner_weights + first);
            unrolled<RUN>([&](auto part) INLINE_LAMBDA {
                const V values = load(runs + first * RUN + part * LANES<T>);
                sums[part] = add_term(sums[part], repeated<RUN, part>(weights), values);
            });
        }
        unrolled<CHANNELS>([&](auto part) INLINE_LAMBDA {
            V sum{};
            if constexpr (TAPS == 1) sum = sums[part];
            else
                unrolled<TAPS>([&](auto tap) INLINE_LAMBDA {
                    constexpr int PART = decltype(part)::value;
                    const V weights = repeated<CHANNELS, PART>(load(tap_weights + tap * block + at));
                    sum = add_term(sum, weights, ChannelsOfTap<CHANNELS, TAPS, tap, PART, V>::from(sums));
                });
            store(to + at * CHANNELS + part * LANES<T>, sum);
        });
    }
}

// Adds `value` times each point's weight to its channels; or, if it `replaces`, puts it there unless the weight is 0.
template <class T, int CHANNELS>
void apply_constant(const T* weights, T value, bool replaces, i64 count, T* to) {
    const Vec<T> values = Vec<T>(splat(__builtin_bit_cast(Bits<T>, value)));  // no arithmetic, which could change a NaN
    for (i64 at = 0; at < count; at += LANES<T>)
        unrolled<CHANNELS>([&](auto part) INLINE_LAMBDA {
            T* const place = to + at * CHANNELS + part * LANES<T>;
            const Vec<T> shares = repeated<CHANNELS, part>(load(weights + at)), before = load(place);
            store(place, replaces ? (shares != 0 ? values : before) : add_term(before, shares, values));
        });
}

template <class T>
struct PackedLoops {
    decltype(&weigh_runs<T, 1, 1>) weigh;
    decltype(&apply_constant<T, 1>) apply;

    template <int CHANNELS = 1>
    static PackedLoops of(i64 channels, i64 taps) {
        if constexpr (CHANNELS < MOST_PACKED)
            if (channels > CHANNELS) return of<CHANNELS + 1>(channels, taps);
        return {taps == 1   ? weigh_runs<T, CHANNELS, 1>
                : taps == 2 ? weigh_runs<T, CHANNELS, 2>
                            : weigh_runs<T, CHANNELS, 4>,
                apply_constant<T, CHANNELS>};
    }
};

}  // namespace resample
