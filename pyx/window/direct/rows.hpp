// The fused kernel's arithmetic. A vector of neighbouring outputs takes the taps of its windows while their values,
// and their positions, stay in registers. Nothing branches on the data.
#pragma once
#include "core/reducers.hpp"
#include "window/direct/plane.hpp"

namespace window {

// Which output a lane holds. At stride 2, lanes stay within their 16 bytes until the result is stored.
template <class T>
constexpr int output_of_lane(int lane, i64 stride) {
    constexpr int HALF = 8 / sizeof(T);
    return stride == 1 ? lane : lane / (2 * HALF) * HALF + lane % HALF + lane / HALF % 2 * LANES<T> / 2;
}

// What a loop knows of the columns at compile time.
struct KnownColumns {
    int stride, count;     // a count of 0 is left to run time; at stride 2, known columns are adjacent
    bool guarded = false;  // an edge vector may load from the next row, but never from outside the array
};

// Taps go from last to first, so that the first of equal values, -inf included, is the one that stays.
// Every loop combines them in the same order, so they all give the same bits.
template <class Op, bool POSITIONS, KnownColumns COLUMNS>
struct RowFolder {
    using T = typename Op::Lane;
    using V = Vec<T>;
    using Mask = Vec<Bits<T>>;
    static constexpr int L = LANES<T>;
    static constexpr Bits<T> NOWHERE = std::numeric_limits<Bits<T>>::min() / 2;

    struct Best {
        V value;
        Mask where;
    };

    const Plane<T>& plane;
    const RowTile<T>& tile;

    ALWAYS_INLINE Best start() const { return {splat(plane.init), splat(NOWHERE)}; }

    template <class Masks>
    ALWAYS_INLINE Best fold_row(const T* row, Mask position, const Masks& masks) const {
        constexpr bool MASKED = !std::is_null_pointer_v<Masks>;
        const auto inside = [&](i64 j) INLINE_LAMBDA {
            if constexpr (MASKED) return masks[j];
            else return ~Mask{};
        };
        const auto term = [&](i64 j) INLINE_LAMBDA {
            if constexpr (!MASKED) return column(row, j);
            else if constexpr (Op::SELECTS) return select(inside(j), column(row, j), Op::identity());
            else return V(Mask(column(row, j)) & inside(j));
        };
        const auto place = [&](i64 j) INLINE_LAMBDA { return splat(Bits<T>(j * tile.column.position)); };
        i64 j = (COLUMNS.count ? COLUMNS.count : tile.columns) - 1;
        Best best{term(j), MASKED ? select(inside(j), place(j), splat(NOWHERE)) : place(j)};
        if constexpr (POSITIONS) {
            const auto take = [&](i64 j) INLINE_LAMBDA {
                if constexpr (MASKED) merge(best, {column(row, j), place(j)}, masks[j]);
                else merge(best, {column(row, j), place(j)});
            };
            if constexpr (COLUMNS.count == 3) {
                take(1);
                take(0);
            } else {
                for (; j > 0; j--) take(j - 1);
            }
        } else {
            for (; j > 1; j -= 2) best.value = combine_both<Op>(best.value, term(j - 1), term(j - 2));
            if (j) best.value = Op::combine(best.value, term(0));
        }
        return {best.value, best.where + position};
    }

    ALWAYS_INLINE static void merge(Best& best, Best earlier, auto... allowed) {
        if constexpr (POSITIONS) keep_largest(best.value, best.where, earlier.value, earlier.where, allowed...);
        else best.value = Op::combine(best.value, earlier.value);
    }

    template <int COUNT>
    ALWAYS_INLINE static void merge_rows(Best& best, const Best* earlier) {
        if constexpr (COUNT >= 2 && !POSITIONS) {
            best.value = combine_both<Op>(best.value, earlier[COUNT - 1].value, earlier[COUNT - 2].value);
            merge_rows<COUNT - 2>(best, earlier);
        } else if constexpr (COUNT) {
            merge(best, earlier[COUNT - 1]);
            merge_rows<COUNT - 1>(best, earlier);
        }
    }

    // Stores the outputs of `line` from x on, at `place` in the results.
    template <class Access>
    ALWAYS_INLINE void finish(Best best, i64 line, i64 x, const Results<T>& results, i64 place, Access access) const {
        V value = in_order(best.value);
        if constexpr (!Op::SELECTS)
            if (tile.divisors) value /= load(tile.divisors + x) * (plane.divisor * plane.divisors[line]);
        if (!POSITIONS || results.values) access.put(results.values + place, value);
        if constexpr (POSITIONS) {
            const Mask where = larger(in_order(best.where) + load(tile.positions + x), ~Mask{});
            put_positions(results.positions + place, where, access);
        }
    }

  private:
    ALWAYS_INLINE V vector(const T* from) const {
        if constexpr (COLUMNS.guarded) return load_within(from, plane.lowest, plane.highest);
        else return load(from);
    }

    ALWAYS_INLINE V column(const T* row, i64 j) const {
        if constexpr (COLUMNS.stride == 1) return vector(row + j * tile.column.source);
        if (COLUMNS.count && j)  // as the odd lanes of a load that the column before it may share
            return shuffle(vector(row + j - 1), vector(row + j - 1 + L),
                           [](int lane) { return 2 * output_of_lane<T>(lane, 2) + 1; });
        row += j * tile.column.source;
        return shuffle(vector(row), vector(row + L), [](int lane) { return 2 * output_of_lane<T>(lane, 2); });
    }

    template <class Vector>
    ALWAYS_INLINE static Vector in_order(Vector mixed) {
        if constexpr (COLUMNS.stride == 1) return mixed;
        constexpr int HALF = LANES<double> / 2;
        const auto chunks = Vec<double>(mixed);
        return Vector(shuffle(chunks, chunks, [](int i) { return i % HALF * 2 + i / HALF; }));
    }
};

}  // namespace window
