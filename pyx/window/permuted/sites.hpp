// The permuting kernel's inner loop. Each chunk of a group is folded down the rows of the window, and then permuted
// into the lanes of its outputs. Nothing but the results is stored.
#pragma once
#include <span>

#include "core/caches.hpp"
#include "core/lanes.hpp"
#include "window/direct/linewise.hpp"
#include "window/lanes.hpp"
#include "window/nest.hpp"
#include "window/permuted/groups.hpp"

namespace window {

// The rule of a reducer whose terms combine in any order. A `Column` is what it keeps on the way down the rows.
template <class R>
struct AnyOrder {
    using T = typename R::Lane;
    using Monoid = R;
    using Column = State<R>;

    ALWAYS_INLINE static Column start(Vec<T> term, i64) { return R::lift(term); }
    ALWAYS_INLINE static Column with(Column later, Vec<T> term, i64) { return R::combine(later, R::lift(term)); }
    ALWAYS_INLINE static State<R> state(Column column, Vec<Bits<T>>) { return column; }
    ALWAYS_INLINE static Vec<T> value(State<R> state) { return R::finish(state, Vec<T>{}); }
};

// The rule of the first maximum and its position. Rows come in order, but the columns' winners do not, so those are
// compared as a rank, which is an integer that orders as the values do, and then a position.
template <class Float>
struct FirstMaximum {
    using T = Float;
    using Mask = Vec<Bits<T>>;
    using Key = Parts<Mask, 2>;
    static constexpr Bits<T> HIGHEST = std::numeric_limits<Bits<T>>::max();

    struct Column {
        Vec<T> value;
        Mask row;
    };

    struct Monoid : Reduces<Bits<T>, Monoid> {
        static constexpr int PARTS = 2;
        static constexpr bool SELECTS = true;

        // As an unsigned number, the position of no term comes after all others.
        ALWAYS_INLINE static Key identity() {
            return {by_sign(Mask(splat(-std::numeric_limits<T>::infinity()))), ~Mask{}};
        }
        ALWAYS_INLINE static Key combine(Key a, Key b) {
            using Unsigned = Vec<std::make_unsigned_t<Bits<T>>>;
            const Mask earlier = Mask(smaller(Unsigned(a.part[1]), Unsigned(b.part[1])));
            const Mask unless_b = a.part[0] == b.part[0] ? earlier : a.part[1];
            return {larger(a.part[0], b.part[0]), b.part[0] > a.part[0] ? b.part[1] : unless_b};
        }
    };

    ALWAYS_INLINE static Mask by_sign(Mask bits) { return bits ^ ((bits >> (8 * sizeof(T) - 1)) & HIGHEST); }

    ALWAYS_INLINE static Column start(Vec<T> term, i64 row) { return {term, splat(Bits<T>(row))}; }
    ALWAYS_INLINE static Column with(Column later, Vec<T> term, i64 row) {
        keep_largest(later.value, later.row, term, splat(Bits<T>(row)));
        return later;
    }
    ALWAYS_INLINE static Key state(Column column, Mask positions) {
        const Mask rank = by_sign(Mask(column.value + T(0)));  // -0.0 + 0.0 is 0.0
        return {column.value != column.value ? splat(HIGHEST) : rank, column.row + positions};
    }
    ALWAYS_INLINE static Vec<T> value(Key key) { return Vec<T>(by_sign(key.part[0])); }
};

// A place where a group is computed: offsets into the source, the results and the positions.
struct Site {
    i64 from, to, position;
};

// What the sites of a box of outputs have in common.
struct Shared {
    const Arrays& arrays;
    i64 source_size;
    Site lead;                     // from this tile to the next, for prefetching
    std::span<const Offset> rows;  // the taps on all dims but the last, in order
    i64 divisor;                   // their count, for a mean
    Loop copies;                   // of each result, along a dim on which the window stays put
    bool divides, prefetches;
};

template <class Rule, class From, class To>
class Sites {
    using T = typename Rule::T;
    using Op = typename Rule::Monoid;
    using S = State<Op>;
    using Chunk = typename Group<T>::Chunk;
    static constexpr int BLOCK =
        REGISTERS >= 16 * Op::PARTS ? 4 : 2;  // sites side by side, which share the loops' cost

  public:
    static void fold(const Shared& shared, const Group<T>& group, const Site& origin, const Loop& along) {
        const i64 reach = shared.rows.empty() ? 0 : origin.from + shared.rows.back().source + group.reach;
        i64 safe = along.count;  // the sites whose loads stay inside the source
        while (safe && reach + (safe - 1) * std::max<i64>(along.from, 0) > shared.source_size) safe--;
        if (safe >= BLOCK) fold_blocks<BLOCK>(shared, group, origin, along, {0, safe});
        else safe = 0;
        if (safe < along.count) fold_blocks<1>(shared, group, origin, along, {safe, along.count});
    }

  private:
    // The last block overlaps the one before it. A lone site loads nothing beyond its taps.
    template <int N>
    [[gnu::noinline]] static void fold_blocks(const Shared& shared, const Group<T>& group, const Site& origin,
                                              const Loop& along, Interval sites) {
        // Copies, which no store can be thought to change.
        const Loop loop = along;
        const Site start = origin;
        const std::span<const Offset> rows = shared.rows;
        const std::span<const Chunk> chunks(group.chunks.data(), rows.empty() ? 0 : group.chunks.size());
        const From* const source = reinterpret_cast<const From*>(shared.arrays.source) + origin.from;
        To* const values = reinterpret_cast<To*>(shared.arrays.values);
        i64* const positions = shared.arrays.positions;
        const Vec<T> divisors = group.divisors * T(shared.divisor);
        const Partial access{group.count};
        for (i64 done = sites.begin; done < sites.end; done += N) {
            const i64 first = std::min(done, sites.end - N);
            if (shared.prefetches) [[unlikely]]
                prefetch_next_tile<N>(shared, chunks, start, loop, first);
            S totals[N];
            unrolled<N>([&](int n) INLINE_LAMBDA { totals[n] = Op::identity(); });
            for (const Chunk& chunk : chunks) {
                S columns[N];
                fold_rows<N>(source + first * loop.from + chunk.offset, loop.from, rows, chunk, columns);
                for (const auto& picks : chunk.picks)
                    unrolled<N>([&](int n) INLINE_LAMBDA {
                        totals[n] = Op::combine(totals[n], picked(columns[n], picks.words, picks.words >= 0));
                    });
            }
            for (i64 apart = group.width; apart < LANES<T>; apart *= 2) {
                const Words picks = iota<std::int32_t>() ^ int(apart * Group<T>::WORDS);
                unrolled<N>([&](int n) INLINE_LAMBDA {
                    totals[n] = Op::combine(totals[n], picked(totals[n], picks, ~Words{}));
                });
            }
            if constexpr (std::is_same_v<Op, Sum<T>>)
                if (shared.divides)
                    unrolled<N>([&](int n) INLINE_LAMBDA { totals[n] = quotient(totals[n], divisors); });
            i64 place = start.to + first * loop.to, copies = shared.copies.count;
            do {
                unrolled<N>([&](int n) INLINE_LAMBDA {
                    if (!HAS_POSITIONS<Op> || values) put(values + place + n * loop.to, Rule::value(totals[n]), access);
                    if constexpr (HAS_POSITIONS<Op>) {
                        const auto found = totals[n].part[1];
                        const auto own = Bits<T>(start.position + (first + n) * loop.position);
                        put_positions(positions + place + n * loop.to, found < 0 ? found : found + own, access);
                    }
                });
                place += shared.copies.to;
                copies--;
            } while (copies);
        }
    }

    template <int N>
    ALWAYS_INLINE static void prefetch_next_tile(const Shared& shared, std::span<const Chunk> chunks, Site origin,
                                                 Loop loop, i64 first) {
        const auto each_site = [&](const auto* array, i64 place, i64 step) INLINE_LAMBDA {
            unrolled<N>([&](int n) INLINE_LAMBDA { prefetch<Cache::second>(array, place + (first + n) * step); });
        };
        const Arrays& arrays = shared.arrays;
        const i64 from = origin.from + shared.lead.from, to = origin.to + shared.lead.to;
        for (const Offset& row : shared.rows)
            for (const Chunk& chunk : chunks)
                each_site(reinterpret_cast<const From*>(arrays.source), from + row.source + chunk.offset, loop.from);
        for (i64 copy = 0; arrays.values && copy < shared.copies.count; copy++)
            each_site(reinterpret_cast<const To*>(arrays.values), to + copy * shared.copies.to, loop.to);
        for (int lane = 0; HAS_POSITIONS<Op> && lane < LANES<T>; lane += LANES<i64>)
            each_site(arrays.positions, to + lane, loop.to);
    }

    // Rows go from last to first, so that the first of equal values is the one that stays.
    template <int N>
    ALWAYS_INLINE static void fold_rows(const From* source, i64 step, std::span<const Offset> rows, const Chunk& chunk,
                                        S* columns) {
        const auto get = [&](const Offset* row, int n) INLINE_LAMBDA {
            const From* const start = opaque(source + row->source);
            if constexpr (N == 1) return load_as<T>(Partial{chunk.count}, start);
            else return loaded_once(load_as<T>(Whole{}, start + n * step));
        };
        typename Rule::Column running[N];
        const Offset* row = &rows.back();
        unrolled<N>([&](int n) INLINE_LAMBDA { running[n] = Rule::start(get(row, n), row->position); });
        while (row != rows.data()) {
            row--;
            unrolled<N>([&](int n) INLINE_LAMBDA { running[n] = Rule::with(running[n], get(row, n), row->position); });
        }
        unrolled<N>([&](int n) INLINE_LAMBDA { columns[n] = Rule::state(running[n], chunk.positions); });
    }

    ALWAYS_INLINE static S picked(S state, Words picks, Words wanted) {
        return make_state<Op>([&](int p) INLINE_LAMBDA {
            const auto identity = part_of<Op>(Op::identity(), p);
            return decltype(identity)(wanted ? permute(Words(part_of<Op>(state, p)), picks) : Words(identity));
        });
    }

    ALWAYS_INLINE static void put(To* to, Vec<T> values, Partial access) {
        if constexpr (IS_HALF<To>) {
            const auto halves = narrow<To>(values);
            access.put(&to->bits, join(halves, halves));
        } else access.put(to, values);
    }
};

}  // namespace window
