// The inner loops of a scatter that takes its updates as they come, into 8-byte accumulators: the cells.
// Being float64, those keep a float32 sum accurate however many terms it has.
#pragma once
#include <bit>

#include "index/reducers.hpp"
#include "index/slots.hpp"

// The slots that have cells at the moment. Slot s has row (s + shift) & mask of them.
struct Window {
    void* cells;
    i64* marks;  // if any: a cell's count of terms, or for a reducer that selects, one more than the winner's position
    i64 width, mask, shift;
    i64 low;
    u64 span;
    bool seeded;  // a cell's first value is a term
    bool far;     // the cells are no ring, and outgrow the second-level cache

    u64 limit;  // of all slots, open or not

    i64 dropped = 0;       // the count of slots outside [0, limit)
    bool strayed = false;  // one of those was not -1
};

// Consecutive updates of one plane.
struct Updates {
    const i64* slots;
    const void* terms;
    i64 rows, position;
};

struct CellLoops {
    // Starts at slot number `first`, and returns the number of the first slot that has no cell, or the count of all.
    i64 (*fold)(Window& window, const Updates& updates, i64 first);
    // Folds in the cells of a later stretch of updates.
    void (*merge)(void* cells, i64* marks, const void* later, const i64* later_marks, i64 count, bool seeded);
    u64 identity;
};

using ChooseLoops = CellLoops (*)(i64 width, bool lanes, bool marked);

template <class Op, class Term>
class CellFold {
    using Cell = std::conditional_t<std::is_same_v<Term, float>, double, Term>;

  public:
    static CellLoops loops(i64 width, bool lanes, bool marked) {
        auto fold = marked       ? (lanes        ? by_lanes<true>
                                    : width == 1 ? marked_rows<1>
                                                 : marked_rows<0>)
                    : lanes      ? by_lanes<false>
                    : width == 1 ? scalars
                                 : any_rows;
        if constexpr (std::is_same_v<Op, Sum> && std::is_floating_point_v<Term>) {
            if (fold == any_rows && width <= 4)
                fold = width == 2 ? short_rows<2> : width == 3 ? short_rows<3> : short_rows<4>;
        }
        return {fold, merge, std::bit_cast<u64>(Op::template IDENTITY<Cell>)};
    }

  private:
    static constexpr int BATCH = std::is_same_v<Op, Product> ? 1 : 4;

    // Calls add(row of cells, k) for slots from `k` on, until one has no cell or `end`.
    // Calls coming(k, its size) before each batch.
    template <int N, class Add, class Coming>
    ALWAYS_INLINE static i64 each_slot(Window& window, const i64* slots, i64 k, i64 end, Add add, Coming coming) {
        const u64 low = window.low, span = window.span, base = low + window.shift, mask = window.mask;
        const auto batches = [&](u64 first, u64 origin, u64 wrap) INLINE_LAMBDA {
            const auto take = [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {  // see in_batches
                u64 batch[N];
                if (!(((batch[I] = load_slot(slots + k + I) - first) < span) && ...)) [[unlikely]]
                    return false;
                (add((batch[I] + origin) & wrap, k + I), ...);
                return k += N, true;
            };
            constexpr auto EACH = std::make_integer_sequence<int, N>{};
            for (const i64 last = end - 2 * N; k <= last;)
                if (coming(k, std::integral_constant<int, 2 * N>{}); !take(EACH) || !take(EACH)) return;
        };
        while (true) {
            if (N > 1 && low == 0 && base == 0) batches(0, 0, -1);  // each slot is its own row
            else if (N > 1) batches(low, base, mask);
            for (const i64 stop = N > 1 ? std::min(k + 4 * N, end) : end; k < stop; k++) {
                if (N == 1) coming(k, std::integral_constant<int, 1>{});
                const u64 slot = load_slot(slots + k);
                if (slot - low < span) [[likely]]
                    add((slot - low + base) & mask, k);
                else if (slot < window.limit) return k;
                else window.dropped++, window.strayed |= slot != u64(-1);
            }
            if (k == end) return k;
        }
    }

    // Calls add(first cell, first term, number of the update) for rows that share a slot.
    template <int N, bool MARKED, class Add>
    ALWAYS_INLINE static i64 each_row(Window& window, const Updates& updates, i64 first, i64 width, Add add) {
        constexpr i64 AHEAD = 64, LINE = CACHE_LINE / sizeof(Term);
        Cell* const cells = static_cast<Cell*>(window.cells);
        const Term* const terms = static_cast<const Term*>(updates.terms);
        const i64* const slots = updates.slots;
        const i64 prefetches = window.far ? updates.rows - AHEAD - 2 * N : 0, shift = window.shift;
        const auto coming = [&](i64 k, auto n) INLINE_LAMBDA {
            // These keep the updates from pushing the cells out of the caches.
            prefetch<Cache::once>(slots, k + 8 * AHEAD);
            prefetch<Cache::once>(terms, k * width + 64 * LINE);
            if (n * width > LINE) prefetch<Cache::once>(terms, k * width + 65 * LINE);
            if (k >= prefetches) return;
            unrolled<n>([&](int i) INLINE_LAMBDA {
                const i64 at = (slots[k + AHEAD + i] + shift) * width;
                prefetch(cells, at);
                if (width > 2) prefetch(cells, at + width - 1);
                if (MARKED) prefetch(window.marks, at);
            });
        };
        return each_slot<N>(
            window, slots, first, updates.rows,
            [&](i64 row, i64 k) INLINE_LAMBDA { add(cells + row * width, terms + k * width, k); }, coming);
    }

    ALWAYS_INLINE static void add_marked(Cell& cell, i64& mark, Cell term, i64 term_mark, bool seeded) {
        if constexpr (Op::SELECTS) {
            const bool wins = Op::beats(term, cell) | (mark == 0 && !seeded);
            const u64 taken = -u64(wins);  // masks, since a branch here is unpredictable
            cell = std::bit_cast<Cell>((std::bit_cast<u64>(term) & taken) | (std::bit_cast<u64>(cell) & ~taken));
            mark = (term_mark & taken) | (mark & ~taken);
        } else {
            cell = Op::combine(cell, term);
            mark += term_mark;
        }
    }

    static i64 mark_of(i64 position) { return Op::SELECTS ? position + 1 : 1; }

    template <int WIDTH>
    [[gnu::noinline]] static i64 short_rows(Window& window, const Updates& updates, i64 first) {
        return each_row<BATCH, false>(window, updates, first, WIDTH,
                                      [](Cell* cells, const Term* terms, i64)
                                          INLINE_LAMBDA { fold_block<Op, WIDTH>(cells, terms); });
    }

    // A long run of one slot, as in a sorted index, stays in a register: through memory, each step would wait for the
    // last.
    static i64 scalars(Window& window, const Updates& updates, i64 k) {
        const i64* const slots = updates.slots + k;
        if (updates.rows - k < 256 || slots[0] != slots[24] || slots[128] != slots[152])
            return short_rows<1>(window, updates, k);
        const Term* const terms = static_cast<const Term*>(updates.terms);
        for (const i64 rows = updates.rows; k < rows;) {
            const i64 slot = load_slot(updates.slots + k);
            if (u64(slot - window.low) >= window.span) return short_rows<1>(window, updates, k);
            Cell& cell = static_cast<Cell*>(window.cells)[(slot + window.shift) & window.mask];
            Cell value = cell;
            do value = Op::combine(value, Cell(terms[k]));
            while (++k < rows && updates.slots[k] == slot);
            cell = value;
        }
        return k;
    }

    static i64 any_rows(Window& window, const Updates& updates, i64 first) {
        const i64 width = window.width;
        return each_row<1, false>(window, updates, first, width,
                                  [=](Cell* cells, const Term* terms, i64)
                                      INLINE_LAMBDA { fold_row<Op>(cells, terms, width); });
    }

    // WIDTH is 1, or 0 for the window's.
    template <int WIDTH>
    static i64 marked_rows(Window& window, const Updates& updates, i64 first) {
        const i64 width = WIDTH ? WIDTH : window.width, position = updates.position;
        const bool seeded = window.seeded;
        const Cell* const origin = static_cast<Cell*>(window.cells);
        constexpr int N = WIDTH && std::is_floating_point_v<Term> ? BATCH : 1;
        return each_row<N, true>(window, updates, first, width,
                                 [=, marks = window.marks](Cell* cells, const Term* terms, i64 k) INLINE_LAMBDA {
                                     for (i64 c = 0; c < width; c++)
                                         add_marked(cells[c], marks[cells - origin + c], terms[c],
                                                    mark_of(position + k), seeded);
                                 });
    }

    // Each column has its own slot.
    template <bool MARKED>
    static i64 by_lanes(Window& window, const Updates& updates, i64 first) {
        Cell* const cells = static_cast<Cell*>(window.cells);
        const i64 width = window.width;
        for (i64 k = first / width, column = first % width; k < updates.rows; k++, column = 0) {
            const Term* const terms = static_cast<const Term*>(updates.terms) + k * width;
            const i64* const slots = updates.slots + k * width;
            const auto add = [&](i64 row, i64 c) INLINE_LAMBDA {
                if constexpr (MARKED)
                    add_marked(cells[row * width + c], window.marks[row * width + c], terms[c],
                               mark_of(updates.position + k), window.seeded);
                else fold_block<Op, 1>(cells + row * width + c, terms + c);
            };
            column = each_slot<MARKED ? 1 : BATCH>(window, slots, column, width, add, [=](i64 c, int) INLINE_LAMBDA {
                prefetch(slots, c + 256);
                prefetch(terms, c + 256);
            });
            if (column < width) return k * width + column;
        }
        return updates.rows * width;
    }

    static void merge(void* earlier_cells, i64* marks, const void* later_cells, const i64* later_marks, i64 count,
                      bool seeded) {
        Cell* const cells = static_cast<Cell*>(earlier_cells);
        const Cell* const later = static_cast<const Cell*>(later_cells);
        if (!marks) return fold_row<Op>(cells, later, count);
        for (i64 i = 0; i < count; i++)
            if (later_marks[i]) add_marked(cells[i], marks[i], later[i], later_marks[i], seeded);
    }
};

inline ChooseLoops cell_loops(const Problem& problem) {
    return with_reducer(problem.reducer, working_type(problem), problem.result.dtype,
                        []<class Op, class T>(Op, T) { return &CellFold<Op, T>::loops; });
}
