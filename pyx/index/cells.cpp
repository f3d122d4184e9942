#include "index/cells.hpp"

namespace {

template <class Op, class Term>
class CellFold {
    using Cell = std::conditional_t<std::is_same_v<Term, float>, double, Term>;

  public:
    static CellLoops loops(i64 width, bool lanes, bool marked) {
        auto fold = marked ? (lanes ? by_lanes<true> : width == 1 ? marked_scalars : marked_rows) : lanes ? by_lanes<false> : width == 1 ? scalars : any_rows;
        if constexpr (std::is_same_v<Op, Sum> && std::is_floating_point_v<Term>) {
            if (fold == any_rows && width <= 4) fold = width == 2 ? short_rows<2> : width == 3 ? short_rows<3> : short_rows<4>;
        }
        return {fold, merge, std::bit_cast<u64>(Op::template IDENTITY<Cell>)};
    }

  private:
    // Keeps a window's bounds in registers.
    class Bounds {
      public:
        explicit Bounds(Window& window) : window_(window), low_(window.low), span_(window.span), shift_(window.shift), mask_(window.mask) {}

        ALWAYS_INLINE bool has(i64 slot) const { return u64(slot - low_) < span_; }
        ALWAYS_INLINE bool admit(i64 slot) {
            if (has(slot)) [[likely]] return true;
            const bool admitted = window_.admit(slot);
            low_ = window_.low, span_ = window_.span;
            return admitted;
        }
        ALWAYS_INLINE i64 row(i64 slot) const { return (slot + shift_) & mask_; }

        // Calls add(row of cells, k) for each of `count` slots that is admitted, and coming(k) at the start of each batch.
        template <int BATCH, class Add, class Coming>
        ALWAYS_INLINE void each(const i64* slots, i64 count, Add add, Coming coming) {
            for (i64 k = 0; k < count;) {
                for (; BATCH > 1 && k + BATCH <= count; k += BATCH) {  // see in_batches
                    i64 batch[BATCH];
                    const bool inside = [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
                        return (has(batch[I] = load_slot(slots + k + I)) && ...);
                    }(std::make_integer_sequence<int, BATCH>{});
                    if (!inside) [[unlikely]] break;
                    coming(k);
                    unrolled<BATCH>([&](int i) INLINE_LAMBDA { add(row(batch[i]), k + i); });
                }
                for (const i64 end = BATCH > 1 ? std::min(k + BATCH, count) : count; k < end; k++) {
                    if (BATCH == 1) coming(k);
                    if (const i64 slot = load_slot(slots + k); admit(slot)) add(row(slot), k);
                }
            }
        }

      private:
        Window& window_;
        i64 low_;
        u64 span_;
        const i64 shift_, mask_;
    };

    // Calls add(first cell, first term, number of the update) for each update that is admitted.
    template <int BATCH, bool MARKED, class Add>
    ALWAYS_INLINE static void each_row(Window& window, const Updates& updates, i64 width, Add add) {
        constexpr i64 AHEAD = 32;
        Bounds bounds(window);
        Cell* const cells = static_cast<Cell*>(window.cells);
        const Term* const terms = static_cast<const Term*>(updates.terms);
        const i64 *const slots = updates.slots, *const marks = window.marks;
        const i64 prefetches = window.far ? updates.rows - AHEAD - BATCH : 0;
        const auto coming = [&](i64 k) INLINE_LAMBDA {
            if (k < prefetches)
                unrolled<BATCH>([&](int i) INLINE_LAMBDA {
                    const i64 at = bounds.row(slots[k + AHEAD + i]) * width;
                    prefetch(cells, at);
                    if (width > 2) prefetch(cells, at + width - 1);
                    if (MARKED) prefetch(marks, at);
                });
        };
        bounds.template each<BATCH>(slots, updates.rows, [&](i64 row, i64 k) INLINE_LAMBDA { add(cells + row * width, terms + k * width, k); }, coming);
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

    template <int N>
    static void short_rows(Window& window, const Updates& updates) {
        each_row<4, false>(window, updates, N, [](Cell* cells, const Term* terms, i64) INLINE_LAMBDA { fold_block<Op, N>(cells, terms); });
    }

    // A long run of one slot, as in a sorted index, stays in a register: through memory, each step would wait for the last.
    static void scalars(Window& window, const Updates& updates) {
        const i64* const slots = updates.slots;
        const i64 rows = updates.rows;
        if (rows < 256 || slots[0] != slots[24] || slots[128] != slots[152]) return short_rows<1>(window, updates);
        Bounds bounds(window);
        const Term* const terms = static_cast<const Term*>(updates.terms);
        for (i64 k = 0; k < rows;) {
            const i64 slot = load_slot(slots + k++);
            if (!bounds.admit(slot)) continue;
            Cell& cell = static_cast<Cell*>(window.cells)[bounds.row(slot)];
            Cell value = Op::combine(cell, Cell(terms[k - 1]));
            for (; k < rows && slots[k] == slot; k++) value = Op::combine(value, Cell(terms[k]));
            cell = value;
        }
    }

    static void any_rows(Window& window, const Updates& updates) {
        const i64 width = window.width;
        each_row<1, false>(window, updates, width, [=](Cell* cells, const Term* terms, i64) INLINE_LAMBDA { fold_row<Op>(cells, terms, width); });
    }

    template <int BATCH>
    ALWAYS_INLINE static void each_marked(Window& window, const Updates& updates, i64 width) {
        const i64 position = updates.position;
        const bool seeded = window.seeded;
        const Cell* const first = static_cast<Cell*>(window.cells);
        each_row<BATCH, true>(window, updates, width, [=, marks = window.marks](Cell* cells, const Term* terms, i64 k) INLINE_LAMBDA {
            for (i64 c = 0; c < width; c++) add_marked(cells[c], marks[cells - first + c], terms[c], mark_of(position + k), seeded);
        });
    }

    static void marked_scalars(Window& window, const Updates& updates) { each_marked<std::is_same_v<Op, Product> ? 1 : 4>(window, updates, 1); }
    static void marked_rows(Window& window, const Updates& updates) { each_marked<1>(window, updates, window.width); }

    // Each column has its own slot.
    template <bool MARKED>
    static void by_lanes(Window& window, const Updates& updates) {
        Bounds bounds(window);
        Cell* const cells = static_cast<Cell*>(window.cells);
        i64* const marks = window.marks;
        const Term* terms = static_cast<const Term*>(updates.terms);
        const i64* slots = updates.slots;
        const i64 width = window.width;
        const bool seeded = window.seeded;
        for (i64 position = updates.position, end = position + updates.rows; position < end; position++, slots += width, terms += width) {
            const auto add = [&](i64 row, i64 c) INLINE_LAMBDA {
                if constexpr (MARKED) add_marked(cells[row * width + c], marks[row * width + c], terms[c], mark_of(position), seeded);
                else fold_block<Op, 1>(cells + c + row * width, terms + c);
            };
            bounds.template each<MARKED || std::is_same_v<Op, Product> ? 1 : 4>(slots, width, add, [](i64) {});
        }
    }

    static void merge(void* earlier_cells, i64* marks, const void* later_cells, const i64* later_marks, i64 count, bool seeded) {
        Cell* const cells = static_cast<Cell*>(earlier_cells);
        const Cell* const later = static_cast<const Cell*>(later_cells);
        if (!marks) return fold_row<Op>(cells, later, count);
        for (i64 i = 0; i < count; i++)
            if (later_marks[i]) add_marked(cells[i], marks[i], later[i], later_marks[i], seeded);
    }
};

}  // namespace

ChooseLoops cell_loops(const Problem& problem) {
    return with_reducer(problem.reducer, working_type(problem), problem.result.dtype, []<class Op, class T>(Op, T) { return &CellFold<Op, T>::loops; });
}
