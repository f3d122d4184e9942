// The median of a small square, by merging networks that neighbouring windows share, after Adams (2021).
//
// Each row of taps is sorted once. Two windows, one above the other, have all rows but one in common, and those are
// merged once for both. The compiler drops every comparison that cannot reach the median.
#include <bit>
#include <stdexcept>

#include "window/bands/loops.hpp"
#include "window/bands/widths.hpp"

#define WHOLLY_UNROLLED _Pragma("GCC unroll 64")

namespace window {
namespace {

template <class V, int N>
struct List {
    V at[N ? N : 1];
};

template <int FIRST, int STEP, int COUNT, class V, int N>
ALWAYS_INLINE List<V, COUNT> slice(const List<V, N>& list) {
    List<V, COUNT> part;
    WHOLLY_UNROLLED for (int i = 0; i < COUNT; i++) part.at[i] = list.at[FIRST + i * STEP];
    return part;
}

// A vector at a time, where an assignment would call memcpy.
template <class V, int N>
ALWAYS_INLINE void keep(List<V, N>& to, const List<V, N>& from) {
    WHOLLY_UNROLLED for (int i = 0; i < N; i++) to.at[i] = from.at[i];
}

// Batcher's odd-even merge.
template <class V, int N, int M>
ALWAYS_INLINE List<V, N + M> merged(const List<V, N>& a, const List<V, M>& b) {
    if constexpr (N == 0) return b;
    else if constexpr (M == 0) return a;
    else if constexpr (N + M == 2) return {smaller(a.at[0], b.at[0]), larger(a.at[0], b.at[0])};
    else {
        constexpr int ODD = N / 2 + M / 2, EVEN = N + M - ODD;
        const auto even = merged(slice<0, 2, N - N / 2>(a), slice<0, 2, M - M / 2>(b));
        const auto odd = merged(slice<1, 2, N / 2>(a), slice<1, 2, M / 2>(b));
        List<V, N + M> all;
        all.at[0] = even.at[0];
        all.at[N + M - 1] = EVEN == ODD ? odd.at[ODD - 1] : even.at[EVEN - 1];
        WHOLLY_UNROLLED for (int i = 0; i < (N + M - 1) / 2; i++) {
            all.at[2 * i + 1] = smaller(odd.at[i], even.at[i + 1]);
            all.at[2 * i + 2] = larger(odd.at[i], even.at[i + 1]);
        }
        return all;
    }
}

template <class V, int N>
ALWAYS_INLINE List<V, N> sorted(const List<V, N>& list) {
    if constexpr (N == 1) return list;
    else return merged(sorted(slice<0, 1, N / 2>(list)), sorted(slice<N / 2, 1, N - N / 2>(list)));
}

template <int COUNT, class V, int N>
ALWAYS_INLINE List<V, COUNT * N> merged_all(const List<V, N>* lists) {
    if constexpr (COUNT == 1) return *lists;
    else return merged(merged_all<COUNT / 2>(lists), merged_all<COUNT - COUNT / 2>(lists + COUNT / 2));
}

template <class T, int SIDE>
class SquareMedian {
    using V = Vec<T>;
    using Row = List<V, SIDE>;
    static constexpr bool IS_FLOAT = std::is_floating_point_v<T>;
    static constexpr int PAIRS = SIDE / 2, RING = std::bit_ceil(unsigned(PAIRS));

  public:
    static void run(const Across& given) {
        Across job = given;  // a copy, which no store can be thought to change
        for (i64 x = 0; x < job.width; x += LANES<T>) {
            const i64 start = std::min(x, job.width - LANES<T>) * sizeof(T);
            if (const bool has_nan = run_column(job, job.from + start, job.to + start); has_nan)
                propagate_nans(given, job.from + start, job.to + start);
        }
    }

  private:
    ALWAYS_INLINE static V get(const char* at) { return loaded_once(load(reinterpret_cast<const T*>(at))); }

    // `middle` is what can still be the median, of the rows that two windows share.
    ALWAYS_INLINE static V median(const List<V, SIDE + 1>& middle, const Row& own) {
        V least = middle.at[SIDE];
        WHOLLY_UNROLLED for (int i = 0; i < SIDE; i++) least =
            smaller(least, larger(middle.at[i], own.at[SIDE - 1 - i]));
        return least;
    }

    // Returns whether it met a NaN.
    ALWAYS_INLINE static bool run_column(Across& job, const char* in, char* out) {
        const i64 step = job.shifts[1];
        Row tops[RING], last;  // a ring of the even rows, and the latest odd one
        List<V, 2 * SIDE> pairs[RING];
        V nans{};
        const auto sorted_row = [&](i64 number) INLINE_LAMBDA {
            Row row;
            WHOLLY_UNROLLED for (int i = 0; i < SIDE; i++) row.at[i] = get(in + number * job.from_pitch + i * step);
            if constexpr (IS_FLOAT) {
                WHOLLY_UNROLLED for (int i = 0; i < SIDE; i += 2) nans =
                    with_nans_of(nans, row.at[i], row.at[std::min(i + 1, SIDE - 1)]);
            }
            return sorted(row);
        };
        last = Row{};
        tops[0] = Row{};
        for (i64 turn = 0, output = 1 - SIDE; output < job.lines; turn++, output += 2) {
            List<V, 2 * SIDE> shared[PAIRS];
            const Row top = sorted_row(output + SIDE - 1);
            shared[0] = merged(last, top);
            if (output >= 0) {
                WHOLLY_UNROLLED for (int i = 1; i < PAIRS; i++) keep(shared[i], pairs[(turn - i) & (RING - 1)]);
                const auto middle = slice<SIDE * SIDE / 2 - SIDE, 1, SIDE + 1>(merged_all<PAIRS>(shared));
                store(reinterpret_cast<T*>(out + output * job.to_pitch),
                      median(middle, tops[(turn - PAIRS) & (RING - 1)]));
                if (output + 1 == job.lines) break;
                last = sorted_row(output + SIDE);
                store(reinterpret_cast<T*>(out + (output + 1) * job.to_pitch), median(middle, last));
                job.ahead.advance<T, 2>();
            } else {
                last = sorted_row(output + SIDE);
            }
            keep(tops[turn & (RING - 1)], top);
            keep(pairs[turn & (RING - 1)], shared[0]);
        }
        return IS_FLOAT && any_lane(nans != nans);
    }

    // Every window that has a NaN gives one.
    [[gnu::noinline]] static void propagate_nans(const Across& job, const char* in, char* out) {
        if constexpr (IS_FLOAT)
            for (i64 line = 0; line < job.lines; line++, in += job.from_pitch, out += job.to_pitch) {
                V result = get(out);
                for (i64 tap = 0; tap < job.taps; tap++) result = with_nans_of(result, get(in + job.shifts[tap]), V{});
                store(reinterpret_cast<T*>(out), result);
            }
    }
};

}  // namespace

AcrossLoop square_median_loop(DType working, i64 taps) {
    const AcrossLoop found = with_band_type(working, [&]<class T>(T) -> AcrossLoop {
        if constexpr (!std::is_same_v<T, std::int32_t>) {
            if (taps == 3 * 3) return SquareMedian<T, 3>::run;
            if (taps == 5 * 5) return SquareMedian<T, 5>::run;
            if (taps == 7 * 7) return SquareMedian<T, 7>::run;
        }
        return nullptr;
    });
    if (!found) throw std::invalid_argument("there is no merging network for that square and dtype");
    return found;
}

}  // namespace window
