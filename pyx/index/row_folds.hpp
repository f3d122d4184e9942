// The inner loop of bags and of sorted scatters: folds rows from anywhere into one, a register tile of columns at a
// time.
#pragma once
#include "index/reducers.hpp"
#include "index/tiles.hpp"

// How many rows ahead, across the ends of groups too, a row is first asked for.
constexpr i64 AHEAD = 32;

// An integer as wide as T, which numbers a row within one fold.
template <class T>
using Ordinal = std::conditional_t<sizeof(T) == 4, std::int32_t, i64>;

template <class T>
struct RowList {
    const char* base;
    const i64* offsets;  // in bytes; AHEAD more can be read
    const T* weights;
    i64 count, width;
    const T* start;  // the first term, if any; it may be `folded`
    T* folded;
    Ordinal<T>* winners;   // -1 where `start` won
    bool far = false;      // the rows may have to come from memory
    bool streams = false;  // `folded` is whole cache lines that will not be read soon

    // With no start and no winners, later groups of rows may follow the first `count`, each for a later row of
    // `folded`.
    const i64* later_counts = nullptr;
    i64 later_groups = 0, pitch = 0;
};

template <class T>
using FoldRows = void (*)(const RowList<T>& rows);

enum class Extra { none, weights, winners };

// Stored is the type that callers hold T as, which differs in sign at most.
template <class Op, class Source, class T, Extra EXTRA, class Stored>
class RowFold {
    static constexpr int N = LANES<T>;
    // The most vectors in a tile. Rare reductions have few sizes of tile, to compile sooner.
    static constexpr bool RARE =
        std::is_same_v<Op, Product> || (std::is_integral_v<T> && (Op::SELECTS || EXTRA != Extra::none));
    static constexpr bool COMMON = std::is_same_v<Op, Sum> && std::is_same_v<T, float>;
    static constexpr int MOST = RARE ? 2 : EXTRA == Extra::winners ? 4 : 8;

  public:
    static void fold(const RowList<Stored>& rows) {
        if (rows.width == 1 && EXTRA != Extra::winners) return scalars(rows);
        if (rows.width < N) return tile<1>(rows, 0, rows.width);
        for (i64 column = 0, width; column < rows.width; column += width) {
            const i64 left = rows.width - column;
            width = left <= MOST * N        ? left
                    : left < (MOST + 1) * N ? MOST / 2 * N
                                            : MOST * N;  // never leave less than a vector
            if (width > 6 * N) tile<MOST>(rows, column, width);
            else if (width > 4 * N) tile<COMMON ? 6 : MOST>(rows, column, width);
            else if (width > 3 * N) tile<std::min(MOST, 4)>(rows, column, width);
            else if (width > 2 * N) tile<COMMON ? 3 : std::min(MOST, 4)>(rows, column, width);
            else tile<2>(rows, column, width);
        }
    }

  private:
    // Calls visit(first row, end, where they fold to) for each group.
    template <class Visit>
    ALWAYS_INLINE static void each_group(const RowList<Stored>& rows, Visit visit) {
        const i64 *counts = rows.later_counts, *const last = counts + rows.later_groups, pitch = rows.pitch;
        Stored* folded = rows.folded;
        for (i64 first = 0, end = rows.count;; first = end, end += *counts++, folded += pitch) {
            visit(first, end, folded);
            if (EXTRA == Extra::winners || counts == last) return;
        }
    }

    static void scalars(const RowList<Stored>& rows) {
        each_group(rows, [&](i64 k, i64 end, Stored* folded) INLINE_LAMBDA {
            T value = rows.start ? *rows.start : Op::template IDENTITY<T>;
            for (; k < end; k++) {
                prefetch(rows.base, rows.offsets[k + AHEAD]);
                const T term = convert<T>(*reinterpret_cast<const Source*>(rows.base + rows.offsets[k]));
                value = Op::combine(value, EXTRA == Extra::weights ? rows.weights[k] * term : term);
            }
            *folded = value;
        });
    }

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

    template <int V, Cache CACHE>
    ALWAYS_INLINE static void ask(const Source* row, auto place, i64 width) {
        unrolled<V>([&](int v) INLINE_LAMBDA {
            if (v * N * sizeof(Source) % CACHE_LINE == 0) prefetch<CACHE>(row, place(v));
        });
        prefetch<CACHE>(row, width - 1);
    }

    // Half of the vectors line up with each end of the tile, so they cover any width from half of theirs up, by
    // overlapping. A tile of one vector is narrower than it.
    template <int V>
    [[gnu::noinline]] static void tile(const RowList<Stored>& rows, i64 column, i64 width) {
        const auto place = [=](int v) INLINE_LAMBDA { return V == 1 ? 0 : v < V / 2 ? v * N : width - (V - v) * N; };
        const auto get = [=](const auto* row, int v)
                             INLINE_LAMBDA { return V == 1 ? partial(row, width) : whole(row + place(v)); };
        const auto put = [=](auto* row, int v, auto value)
                             INLINE_LAMBDA { V == 1 ? store_first(row, value, width) : store(row + place(v), value); };
        const uintptr_t base = uintptr_t(rows.base) + column * sizeof(Source);
        const i64* const offsets = rows.offsets;
        const bool far = rows.far && !FETCHES_IN_ONE_STEP;
        // The rows on their way must fit in the first-level cache.
        const i64 near = FETCHES_IN_ONE_STEP && rows.width * sizeof(Source) <= 512 ? AHEAD : AHEAD / 3;
        each_group(rows, [&](i64 k, i64 end, Stored* whole_row) INLINE_LAMBDA {
            Vec<T> values[V];
            Vec<Ordinal<T>> winners[V];
            unrolled<V>([&](int v) INLINE_LAMBDA {
                values[v] = rows.start ? get(rows.start + column, v) : splat(Op::template IDENTITY<T>);
                winners[v] = splat<Ordinal<T>>(rows.start ? -1 : 0);
            });
            for (; k < end; k++) {
                const auto row_at = [=](i64 at)
                                        INLINE_LAMBDA { return reinterpret_cast<const Source*>(base + offsets[at]); };
                if (far) ask<V, Cache::second>(row_at(k + AHEAD), place, width);
                ask<V, Cache::first>(row_at(k + near), place, width);
                const Source* const row = row_at(k);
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
            Stored* const folded = whole_row + column;
            if (V > 1 && EXTRA != Extra::winners && rows.streams)
                return unrolled<V>([&](int v) INLINE_LAMBDA { stream(folded + place(v), Vec<Stored>(values[v])); });
            unrolled<V>([&](int v) INLINE_LAMBDA {
                put(folded, v, Vec<Stored>(values[v]));
                if constexpr (EXTRA == Extra::winners) put(rows.winners + column, v, winners[v]);
            });
        });
    }
};

template <class Source, class T, class Stored = T>
FoldRows<Stored> extreme_fold(bool largest, Extra extra) {
    const auto of = [&]<class Op>(Op) -> FoldRows<Stored> {
        if constexpr (!IS_HALF<Source>) {
            if (extra == Extra::winners) return RowFold<Op, Source, T, Extra::winners, Stored>::fold;
        }
        return extra == Extra::none ? RowFold<Op, Source, T, Extra::none, Stored>::fold : nullptr;
    };
    return largest ? of(Extreme<true>{}) : of(Extreme<false>{});
}

template <class Source, class T>
FoldRows<T> typed_fold(Reducer reducer, Extra extra) {
    if (reducer == Reducer::max || reducer == Reducer::min)
        return extreme_fold<Source, T>(reducer == Reducer::max, extra);
    if (reducer == Reducer::prod) {
        if constexpr (IS_HALF<Source>) return nullptr;
        else return RowFold<Product, Source, T, Extra::none, T>::fold;
    }
    return extra == Extra::weights ? RowFold<Sum, Source, T, Extra::weights, T>::fold
                                   : RowFold<Sum, Source, T, Extra::none, T>::fold;
}

// The loop that reads rows of `source` as they are, or null if they must be converted first.
// `working` is T's own dtype, or uint64 to compare without signs.
template <class T>
FoldRows<T> row_fold(Reducer reducer, Extra extra, DType source, DType working);

template <>
inline FoldRows<float> row_fold(Reducer reducer, Extra extra, DType source, DType) {
    return source == DType::f16    ? typed_fold<Float16, float>(reducer, extra)
           : source == DType::bf16 ? typed_fold<BFloat16, float>(reducer, extra)
                                   : typed_fold<float, float>(reducer, extra);
}

template <>
inline FoldRows<double> row_fold(Reducer reducer, Extra extra, DType source, DType) {
    return source == DType::f64 ? typed_fold<double, double>(reducer, extra) : nullptr;
}

template <>
inline FoldRows<i64> row_fold(Reducer reducer, Extra extra, DType source, DType working) {
    if (source != DType::i64 && source != DType::u64) return nullptr;
    const bool compares = reducer == Reducer::max || reducer == Reducer::min;
    return compares && working == DType::u64 ? extreme_fold<u64, u64, i64>(reducer == Reducer::max, extra)
                                             : typed_fold<i64, i64>(reducer, extra);
}
