// The inner loop of bags and of sorted scatters: folds rows from anywhere into one, a register tile of columns at a time.
#pragma once
#include "index/reducers.hpp"
#include "index/tiles.hpp"

// How many rows ahead are prefetched, across the ends of groups too.
constexpr i64 AHEAD = 64;
inline const i64 TUNE = getenv("TUNE") ? atoi(getenv("TUNE")) : 16;

// An integer as wide as T, which numbers a row within one fold.
template <class T>
using Ordinal = std::conditional_t<sizeof(T) == 4, std::int32_t, i64>;

template <class T>
struct RowList {
    const char* base;
    const i64* offsets;  // in bytes; AHEAD more can be read
    const T* weights;
    i64 count, width;
    const T* start;       // the first term, if any; it may be `folded`
    T* folded;
    Ordinal<T>* winners;  // -1 where `start` won
};

template <class T>
using FoldRows = void (*)(const RowList<T>& rows);

enum class Extra { none, weights, winners };

// Stored is the type that callers hold T as, which differs in sign at most.
template <class Op, class Source, class T, Extra EXTRA, class Stored>
class RowFold {
    static constexpr int N = LANES<T>;
    static constexpr int MOST = EXTRA == Extra::winners ? REGISTERS / 4 : 8;

  public:
    static void fold(const RowList<Stored>& rows) {
        if (rows.width < N) return tile<1>(rows, 0, rows.width);
        for (i64 column = 0, width; column < rows.width; column += width) {
            const i64 left = rows.width - column;
            width = left <= MOST * N ? left : left < (MOST + 1) * N ? MOST / 2 * N : MOST * N;  // never leave less than a vector
            if (width > 4 * N) tile<MOST>(rows, column, width);
            else if (width > 2 * N) tile<4>(rows, column, width);
            else tile<2>(rows, column, width);
        }
    }

  private:
    template <class From>
    ALWAYS_INLINE static Vec<T> whole(const From* from) {
        if constexpr (IS_HALF<From>) return widen<From>(load<std::uint16_t, N>(&from->bits));
        else return Vec<T>(load(from));
    }

    template <class From>
    ALWAYS_INLINE static Vec<T> partial(const From* from, i64 count) {
        if constexpr (IS_HALF<From>) {
            Vec<std::uint16_t, N> bits{};
            for (i64 i = 0; i < count; i++) bits[i] = from[i].bits;
            return widen<From>(bits);
        } else return Vec<T>(load_first(from, count));
    }

    // Half of the vectors line up with each end of the tile, so they cover any width from half of theirs up, by
    // overlapping. A tile of one vector is narrower than it.
    template <int V>
    static void tile(const RowList<Stored>& rows, i64 column, i64 width) {
        const auto place = [=](int v) INLINE_LAMBDA { return V == 1 ? 0 : v < V / 2 ? v * N : width - (V - v) * N; };
        const auto get = [=](const auto* row, int v) INLINE_LAMBDA { return V == 1 ? partial(row, width) : whole(row + place(v)); };
        const auto put = [=](auto* row, int v, auto value) INLINE_LAMBDA { V == 1 ? store_first(row, value, width) : store(row + place(v), value); };
        Vec<T> values[V];
        Vec<Ordinal<T>> winners[V];
        unrolled<V>([&](int v) INLINE_LAMBDA {
            values[v] = rows.start ? get(rows.start + column, v) : splat(Op::template IDENTITY<T>);
            winners[v] = splat<Ordinal<T>>(rows.start ? -1 : 0);
        });
        const uintptr_t base = uintptr_t(rows.base) + column * sizeof(Source);
        const i64* const offsets = rows.offsets;
        const i64* const later = offsets + TUNE;
        for (i64 k = 0, count = rows.count; k < count; k++) {
            const Source *const row = reinterpret_cast<const Source*>(base + offsets[k]), *const coming = reinterpret_cast<const Source*>(base + later[k]);
            unrolled<V>([&](int v) INLINE_LAMBDA {
                if (v * N * sizeof(Source) % CACHE_LINE == 0) prefetch(coming, place(v));
            });
            prefetch(coming, width - 1);
            unrolled<V>([&](int v) INLINE_LAMBDA {
                const Vec<T> term = get(row, v);
                if constexpr (EXTRA == Extra::weights) {
                    values[v] = multiply_add(splat<T>(rows.weights[k]), term, values[v]);
                } else if constexpr (EXTRA == Extra::winners) {
                    const auto wins = Op::beats(term, values[v]);
                    values[v] = wins ? term : values[v];
                    winners[v] = wins ? splat<Ordinal<T>>(k) : winners[v];
                } else values[v] = Op::combine(values[v], term);
            });
        }
        Stored* const folded = rows.folded + column;
        unrolled<V>([&](int v) INLINE_LAMBDA {
            put(folded, v, Vec<Stored>(values[v]));
            if constexpr (EXTRA == Extra::winners) put(rows.winners + column, v, winners[v]);
        });
    }
};

// The loop that reads rows of `source` as they are, or null if they must be converted first.
// `working` is T's own dtype, or uint64 to compare without signs.
template <class T>
FoldRows<T> row_fold(Reducer reducer, Extra extra, DType source, DType working);
