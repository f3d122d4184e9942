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

    // Asked about each slot outside [low, low + span). Returns true once the slot is inside.
    virtual bool admit(i64 slot) = 0;
};

// Consecutive updates of one plane.
struct Updates {
    const i64* slots;
    const void* terms;
    i64 rows, position;
};

struct CellLoops {
    void (*fold)(Window& window, const Updates& updates);
    // Folds in the cells of a later stretch of updates.
    void (*merge)(void* cells, i64* marks, const void* later, const i64* later_marks, i64 count, bool seeded);
    u64 identity;
};

template <class Op, class Term>
class CellFold {
    using Cell = std::conditional_t<std::is_same_v<Term, float>, double, Term>;

  public:
    static CellLoops loops(i64 width, bool lanes, bool marked) {
        const auto fold = marked       ? (lanes || width == 1 ? by_lanes<true> : marked_rows)
                          : lanes      ? by_lanes<false>
                          : width == 1 ? scalars
                          : width == 2 ? short_rows<2>
                          : width == 3 ? short_rows<3>
                          : width == 4 ? short_rows<4>
                                       : long_rows;
        return {fold, merge, std::bit_cast<u64>(Op::template IDENTITY<Cell>)};
    }

  private:
    // Keeps a window's bounds in registers.
    class Bounds {
      public:
        explicit Bounds(Window& window) : window_(window), low_(window.low), span_(window.span), shift_(window.shift), mask_(window.mask) {}

        ALWAYS_INLINE bool admit(i64 slot) {
            if (u64(slot - low_) < span_) [[likely]] return true;
            const bool admitted = window_.admit(slot);
            low_ = window_.low, span_ = window_.span;
            return admitted;
        }
        ALWAYS_INLINE i64 row(i64 slot) const { return (slot + shift_) & mask_; }

      private:
        Window& window_;
        i64 low_;
        u64 span_;
        const i64 shift_, mask_;
    };

    // Calls add(row of cells, row of terms, number of the update) for each update that is admitted.
    template <class Add>
    ALWAYS_INLINE static void each_row(Window& window, const Updates& updates, i64 width, Add add) {
        Bounds bounds(window);
        Cell* const cells = static_cast<Cell*>(window.cells);
        const Term* const terms = static_cast<const Term*>(updates.terms);
        const i64* const slots = updates.slots;
        for (i64 k = 0, rows = updates.rows; k < rows; k++)
            if (const i64 slot = load_slot(slots + k); bounds.admit(slot)) add(cells + bounds.row(slot) * width, terms + k * width, k);
    }

    template <int N>
    ALWAYS_INLINE static void add_block(Cell* cells, const Term* terms) {
        if constexpr (N == 1) {
            *cells = Op::combine(*cells, Cell(*terms));
        } else if constexpr (std::has_single_bit(unsigned(N)) && N <= LANES<Cell>) {
            const auto widened = [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA { return Vec<Cell, N>{Cell(terms[I])...}; };
            store(cells, Op::combine(load<Cell, N>(cells), widened(std::make_integer_sequence<int, N>{})));
        } else {
            add_block<2>(cells, terms);
            add_block<N - 2>(cells + 2, terms + 2);
        }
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
        each_row(window, updates, N, [](Cell* cells, const Term* terms, i64) INLINE_LAMBDA { add_block<N>(cells, terms); });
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

    static void long_rows(Window& window, const Updates& updates) {
        const i64 width = window.width;
        each_row(window, updates, width, [=](Cell* cells, const Term* terms, i64) INLINE_LAMBDA {
            i64 c = 0;
            for (; c + LANES<Cell> <= width; c += LANES<Cell>) add_block<LANES<Cell>>(cells + c, terms + c);
            if (LANES<Cell> > 4 && c + 4 <= width) add_block<4>(cells + c, terms + c), c += 4;
            for (; c < width; c++) add_block<1>(cells + c, terms + c);
        });
    }

    static void marked_rows(Window& window, const Updates& updates) {
        const i64 width = window.width, position = updates.position;
        const bool seeded = window.seeded;
        each_row(window, updates, width, [&](Cell* cells, const Term* terms, i64 k) INLINE_LAMBDA {
            i64* const marks = window.marks + (cells - static_cast<Cell*>(window.cells));
            for (i64 c = 0; c < width; c++) add_marked(cells[c], marks[c], terms[c], mark_of(position + k), seeded);
        });
    }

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
        for (i64 position = updates.position, end = position + updates.rows; position < end; position++, slots += width, terms += width)
            for (i64 c = 0; c < width; c++)
                if (const i64 slot = load_slot(slots + c); bounds.admit(slot)) {
                    const i64 at = bounds.row(slot) * width + c;
                    if constexpr (MARKED) add_marked(cells[at], marks[at], terms[c], mark_of(position), seeded);
                    else add_block<1>(cells + at, terms + c);
                }
    }

    static void merge(void* earlier_cells, i64* marks, const void* later_cells, const i64* later_marks, i64 count, bool seeded) {
        Cell* const cells = static_cast<Cell*>(earlier_cells);
        const Cell* const later = static_cast<const Cell*>(later_cells);
        i64 i = 0;
        if (marks) {
            for (; i < count; i++)
                if (later_marks[i]) add_marked(cells[i], marks[i], later[i], later_marks[i], seeded);
            return;
        }
        for (; i + LANES<Cell> <= count; i += LANES<Cell>) store(cells + i, Op::combine(load(cells + i), load(later + i)));
        for (; i < count; i++) cells[i] = Op::combine(cells[i], later[i]);
    }
};
