// Interpolates few channels, with a point to each lane.
//
// What each corner of each point reads is first copied to a buffer, since a plain load of a whole run is faster than
// a gather instruction is for one value. The buffer keeps the table's order: point, then tap, then channel.
#pragma once
#include <bit>

#include "core/lanes.hpp"
#include "resample/kernels.hpp"
#include "resample/vectors.hpp"

namespace resample {

// The runs of a block at one corner, or at two, which then share the loads of the offsets.
template <class Offset>
struct Fetch {
    const Offset* offsets;
    i64 count, bytes;
    const char* end;  // of the table's memory
    const char* from[2];
    char* to[2];
};

// A run has at most BYTES. It is copied with what follows it, which the next run then overwrites; unless it is the
// last, or that lies beyond the table's memory.
template <int BYTES, int CORNERS, class Offset>
void copy_runs(const Fetch<Offset>& given) {
    const Fetch<Offset> fetch = given;  // in registers, where no store can change it
    const auto copy = [&](i64 offset, i64 place, i64 bytes) INLINE_LAMBDA {
        unrolled<CORNERS>([&](int corner) INLINE_LAMBDA {
            std::memcpy(fetch.to[corner] + place, fetch.from[corner] + offset, bytes);
        });
    };
    if (fetch.bytes == BYTES) {
#pragma GCC unroll 8
        for (i64 i = 0; i < fetch.count; i++) copy(fetch.offsets[i], i * BYTES, BYTES);
        return;
    }
    const i64 last_whole = fetch.end - std::max(fetch.from[0], fetch.from[CORNERS - 1]) - BYTES;
    Vec<Offset> most = load(fetch.offsets);
    for (i64 at = 0; at < fetch.count; at += LANES<Offset>) most = larger(most, load(fetch.offsets + at));
    const i64 last = fetch.count - 1;
    if (combine_halves<1>(most, [](auto a, auto b) INLINE_LAMBDA { return a > b ? a : b; })[0] <= last_whole) {
#pragma GCC unroll 8
        for (i64 i = 0; i < last; i++) copy(fetch.offsets[i], i * fetch.bytes, BYTES);
    } else {
        for (i64 i = 0; i < last; i++) {
            if (fetch.offsets[i] <= last_whole) copy(fetch.offsets[i], i * fetch.bytes, BYTES);
            else copy(fetch.offsets[i], i * fetch.bytes, fetch.bytes);
        }
    }
    copy(fetch.offsets[last], last * fetch.bytes, fetch.bytes);
}

constexpr int LONGEST_RUN = 4 * 4 * 8;  // bytes: four taps of four channels of doubles

template <class Offset, int BYTES = 1>
auto run_copier(i64 bytes, i64 corners) {
    if constexpr (BYTES < LONGEST_RUN)
        if (bytes > BYTES) return run_copier<Offset, 2 * BYTES>(bytes, corners);
    return corners == 2 ? copy_runs<BYTES, 2, Offset> : copy_runs<BYTES, 1, Offset>;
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

// What the corners of a block have read, and their weights.
template <class T>
struct Runs {
    const void* values;  // [corner][point][tap][channel]
    const T *corner_weights, *tap_weights;
    i64 corners, count;
    i64 pitch;  // in points, of all three
};

// Sums the corners' runs, and then the taps of the sum.
template <class T, class From, int CHANNELS, int TAPS>
void weigh_runs(const Runs<T> runs, T* to) {
    using V = Vec<T>;
    constexpr int RUN = CHANNELS * TAPS;
    const auto add = [](V sum, V weights, V values) INLINE_LAMBDA {
        return std::is_integral_v<From> ? multiply_add(weights, values, sum) : add_term(sum, weights, values);
    };
    for (i64 at = 0; at < runs.count; at += LANES<T>) {
        V sums[RUN]{};
        for (i64 first = at; first < runs.corners * runs.pitch; first += runs.pitch) {
            const V weights = load(runs.corner_weights + first);
            unrolled<RUN>([&](auto part) INLINE_LAMBDA {
                const V values =
                    load_as<T>(Whole{}, static_cast<const From*>(runs.values) + first * RUN + part * LANES<T>);
                sums[part] = add(sums[part], repeated<RUN, part>(weights), values);
            });
        }
        unrolled<CHANNELS>([&](auto part) INLINE_LAMBDA {
            V sum{};
            if constexpr (TAPS == 1) sum = sums[part];
            else
                unrolled<TAPS>([&](auto tap) INLINE_LAMBDA {
                    constexpr int PART = decltype(part)::value;
                    const V weights = repeated<CHANNELS, PART>(load(runs.tap_weights + tap * runs.pitch + at));
                    sum = add(sum, weights, ChannelsOfTap<CHANNELS, TAPS, tap, PART, V>::from(sums));
                });
            store(to + at * CHANNELS + part * LANES<T>, sum);
        });
    }
}

// Adds `value`, times each point's weight, to its channels.
template <class T, int CHANNELS>
void add_constant(const T* weights, T value, i64 count, T* to) {
    for (i64 at = 0; at < count; at += LANES<T>)
        unrolled<CHANNELS>([&](auto part) INLINE_LAMBDA {
            T* const place = to + at * CHANNELS + part * LANES<T>;
            store(place, add_term(load(place), repeated<CHANNELS, part>(load(weights + at)), splat(value)));
        });
}

// Puts `value` in the channels of each point whose mark, a small whole number, is not 0.
// They hold the bits of a T, or a narrower whole number.
template <class T, class Held, int CHANNELS>
void replace_marked(const T* marks, T value, i64 count, void* to) {
    using Values = Vec<Held, LANES<T>>;
    const Values values =
        splat<Held, LANES<T>>(sizeof(Held) == sizeof(T) ? Held(std::bit_cast<Bits<T>>(value)) : Held(value));
    for (i64 at = 0; at < count; at += LANES<T>)
        unrolled<CHANNELS>([&](auto part) INLINE_LAMBDA {
            Held* const place = static_cast<Held*>(to) + at * CHANNELS + part * LANES<T>;
            const Vec<T> own = repeated<CHANNELS, part>(load(marks + at));
            const Values before = load<Held, LANES<T>>(place);
            if constexpr (sizeof(Held) == sizeof(T)) store(place, own != 0 ? values : before);
            else store(place, narrow_lanes<Held>(__builtin_convertvector(own, Vec<Bits<T>>)) != 0 ? values : before);
        });
}

template <class T>
struct PackedLoops {
    using Replace = void (*)(const T*, T, i64, void*);

    void (*weigh)(Runs<T>, T*);
    bool converts;  // whether the runs must first be made of type T
    void (*add)(const T*, T, i64, T*);
    Replace replace, replace_stored;  // in values of type T, and in those that are only moved

    template <int CHANNELS = 1>
    static PackedLoops of(i64 channels, i64 taps, DType dtype) {
        if constexpr (CHANNELS < MOST_PACKED)
            if (channels > CHANNELS) return of<CHANNELS + 1>(channels, taps, dtype);
        const auto weigh = taps == 1   ? weigh_runs<T, T, CHANNELS, 1>
                           : taps == 2 ? weigh_runs<T, T, CHANNELS, 2>
                                       : weigh_runs<T, T, CHANNELS, 4>;
        const Replace replace = replace_marked<T, Bits<T>, CHANNELS>;
        PackedLoops loops{weigh, !stores<T>(dtype), add_constant<T, CHANNELS>, replace, replace};
        if constexpr (std::is_same_v<T, float>) {  // photographs, and images of labels
            if (dtype == DType::u8) loops.replace_stored = replace_marked<T, std::uint8_t, CHANNELS>;
            if (dtype == DType::u16) loops.replace_stored = replace_marked<T, std::uint16_t, CHANNELS>;
            if (dtype == DType::u8 && taps == 2) {
                loops.weigh = weigh_runs<T, std::uint8_t, CHANNELS, 2>;
                loops.converts = false;
            }
        }
        return loops;
    }
};

}  // namespace resample
