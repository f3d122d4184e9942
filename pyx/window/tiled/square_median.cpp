// The median of a small square, by merging networks that neighbouring windows share, after Adams (2021).
//
// Each row of taps is sorted once. Two windows, one above the other, have all rows but one in common, and those are
// merged once for both. The compiler drops every comparison that cannot reach the median.
#include "window/tiled/quantile_columns.hpp"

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
class SquareMedian : public QuantileColumns<T> {
    using V = Vec<T>;
    using Row = List<V, SIDE>;
    static constexpr int PAIRS = SIDE / 2, RING = 4;
    static_assert(PAIRS < RING);

  public:
    SquareMedian(Tiling tiling, Slide slide, Statistic statistic)
        : QuantileColumns<T>(std::move(tiling), std::move(slide), statistic) {}

  private:
    void run_columns(const Tile& tile, const typename QuantileColumns<T>::Scratch& scratch, bool) const override {
        this->each_column(tile, scratch, [&](const T* in, T* out, i64 pitch, i64 outputs) {
            run_column(in, out, pitch, outputs, this->slide_.taps[1], tile.prefetcher);
        });
    }

    // `middle` is what can still be the median, of the rows that two windows share.
    ALWAYS_INLINE static V median(const List<V, SIDE + 1>& middle, const Row& own) {
        V least = middle.at[SIDE];
        WHOLLY_UNROLLED for (int i = 0; i < SIDE; i++) least =
            smaller(least, larger(middle.at[i], own.at[SIDE - 1 - i]));
        return least;
    }

    [[gnu::noinline]] static void run_column(const T* in, T* out, i64 pitch, i64 outputs, i64 step,
                                             Prefetcher& prefetcher) {
        Prefetcher::Cursor ahead(prefetcher);
        Row tops[RING], last{};  // a ring of the even rows, and the latest odd one
        List<V, 2 * SIDE> pairs[RING];
        const auto sorted_row = [=](i64 number) INLINE_LAMBDA {
            Row row;
            const T* const first = in + std::min(number, outputs + SIDE - 2) * pitch;
            WHOLLY_UNROLLED for (int i = 0; i < SIDE; i++) row.at[i] = load(first + i * step);
            return sorted(row);
        };
        for (i64 turn = 0, output = 1 - SIDE; output < outputs; turn++, output += 2) {
            List<V, 2 * SIDE> shared[PAIRS];
            const Row top = sorted_row(output + SIDE - 1);
            shared[0] = merged(last, top);
            keep(tops[turn % RING], top);
            keep(pairs[turn % RING], shared[0]);
            last = sorted_row(output + SIDE);
            if (output < 0) continue;
            ahead.fetch(4 * VECTOR_BYTES);
            WHOLLY_UNROLLED for (int i = 1; i < PAIRS; i++) keep(shared[i], pairs[(turn - i) & (RING - 1)]);
            const auto middle = slice<SIDE * SIDE / 2 - SIDE, 1, SIDE + 1>(merged_all<PAIRS>(shared));
            store(out + output * pitch, median(middle, tops[(turn - PAIRS) & (RING - 1)]));
            if (output + 1 < outputs) store(out + (output + 1) * pitch, median(middle, last));
        }
    }
};

}  // namespace

Kernel* make_square_median(Tiling tiling, Slide slide, Statistic statistic) {
    return with_compared_type(tiling.working, [&]<class T>(T) -> Kernel* {
        switch (slide.taps.size()) {
            case 9: return new SquareMedian<T, 3>(std::move(tiling), std::move(slide), statistic);
            case 25: return new SquareMedian<T, 5>(std::move(tiling), std::move(slide), statistic);
            case 49: return new SquareMedian<T, 7>(std::move(tiling), std::move(slide), statistic);
            default: throw std::invalid_argument("there is no merging network for a square of that size");
        }
    });
}

}  // namespace window
