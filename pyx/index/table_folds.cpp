#include "index/table_folds.hpp"

#include "index/cells.hpp"

namespace {

// Terms of type Term are widened to R's own type.
template <class R, class Term>
class TableFold {
    using T = typename R::Lane;
    using Own = Cell<R>;
    // Cells and runs take terms in any order. A cell of several parts cannot start from a target.
    static constexpr bool HAS_CELLS =
        !HAS_POSITIONS<R> && !std::is_same_v<R, Replace<T>> && !std::is_same_v<R, LogSumExp<T>>;
    static constexpr bool IS_COMMON = HAS_CELLS && !std::is_same_v<R, Prod<T>>;

  public:
    static TableLoops for_width(i64 width) {
        if constexpr (std::is_same_v<R, Sum<T>> && std::is_floating_point_v<T>)
            if (width >= 2 && width <= 4) return {width == 2 ? fold<2> : width == 3 ? fold<3> : fold<4>};
        if constexpr (HAS_POSITIONS<R> && R::IS_EXTREME)
            if (width <= 2 * LANES<T>) return {width == 1 ? fold<1> : fold<0>, fold_runs};
        if (width > 1) return {fold<0>};
        if constexpr (!HAS_CELLS) return {fold<1>};
        else if constexpr (R::PARTS == 1) return {fold<1>, fold_runs};
        else return {fold<1>, fold_runs, clear_cells, read_cells};
    }

  private:
    ALWAYS_INLINE static void add(auto access, T* row, i64 pitch, const char* terms, i64 position) {
        const auto term = load_as<T>(access, reinterpret_cast<const Term*>(terms));
        store_state<R>(access, row, pitch, absorb<R>(load_state<R>(access, row, pitch), term, position));
    }

    // Rows take whole vectors and then halves of them, since a masked store is slow to be read back.
    template <int N = LANES<T>>
    ALWAYS_INLINE static void add_row(T* row, i64 pitch, const char* terms, i64 width, i64 position, i64 ahead = 0) {
        const auto add_columns = [&](auto access, i64 count) INLINE_LAMBDA {
            add(access, row, pitch, terms, position);
            row += count;
            terms += count * sizeof(Term);
        };
        if constexpr (N == LANES<T>) {
            for (; width >= N; width -= N) {
                prefetch(terms, ahead);
                add_columns(Whole{}, N);
            }
            if (width == 0) return;
            if constexpr (R::PARTS > 1) add_columns(Partial{width}, 0);
        } else if (width & N) add_columns(Exactly<N>{}, N);
        if constexpr (N > 1 && R::PARTS == 1) add_row<N / 2>(row, pitch, terms, width, position);
    }

    // WIDTH is 0 for any.
    template <int WIDTH>
    static void fold(StateTile table, i64 width, const Updates& updates) {
        if constexpr (WIDTH == 1 && IS_COMMON)
            if (updates.is_dense) return fold_as<WIDTH, true>(table, width, updates);
        fold_as<WIDTH, false>(table, width, updates);
    }

    template <int WIDTH, bool DENSE>
    ALWAYS_INLINE static void fold_as(StateTile table, i64 any_width, const Updates& given) {
        const Updates updates = given;  // a copy that no store can change
        const i64 width = WIDTH ? WIDTH : any_width, ahead = updates.rows ? 0 : PAGE / 2;
        if (WIDTH && !updates.rows) prefetch_next(updates);
        constexpr int EARLY = WIDTH == 0 ? 1 : R::PARTS > 1 || WIDTH > 1 ? 4 : 8;  // as many as there are registers for
        fetching_ahead<EARLY>(
            updates.count,
            [&](i64 k)
                INLINE_LAMBDA { return DENSE ? reinterpret_cast<const i64*>(updates.places)[k] : updates.place(k); },
            [&](i64 k, i64 place) INLINE_LAMBDA {
                const i64 row = !DENSE && updates.rows ? updates.rows[k] : k;
                const char* const own = updates.terms + row * (DENSE ? i64(sizeof(Term)) : updates.term_pitch);
                if (WIDTH != 1 && updates.far) {
                    const T* const later = reinterpret_cast<T*>(table.data) +
                                           updates.place(std::min(k + AHEAD / 2, updates.count - 1)) * width;
                    if constexpr (WIDTH == 0) {
                        prefetch_bytes(later, width * sizeof(T));
                    } else {
                        prefetch(later, 0);
                        prefetch(later, width - 1);
                    }
                }
                if (!DENSE && place < 0) [[unlikely]]
                    return;
                if constexpr (WIDTH == 1 && HAS_CELLS)
                    cells(table)[place].add(load_as<T>(Exactly<1>{}, reinterpret_cast<const Term*>(own)));
                else if constexpr (WIDTH == 1)
                    add(Exactly<1>{}, reinterpret_cast<T*>(table.data) + place, table.pitch, own,
                        updates.position + row);
                else
                    add_row(reinterpret_cast<T*>(table.data) + place * width, table.pitch, own, width,
                            updates.position + row, ahead);
            });
        if constexpr (WIDTH == 1) recentre_some(table, updates);
    }

    // Through memory, each update of a run would wait for the one before.
    static void fold_runs(StateTile table, i64 width, const Updates& given, const i64* starts, i64 runs) {
        const Updates updates = given;
        const Term* const terms = reinterpret_cast<const Term*>(updates.terms);
        const i64 pitch = updates.term_pitch / i64(sizeof(Term));
        prefetch_next(updates);
        for (i64 r = 0; r < runs; r++) {
            const i64 first = starts[r], length = starts[r + 1] - first, place = updates.place(first);
            if (place < 0) continue;
            if constexpr (HAS_CELLS) cells(table)[place].add_run(terms + first, length);
            else
                absorb_run(R{}, reinterpret_cast<T*>(table.data) + place * width, table.pitch, terms + first * pitch,
                           pitch, width, {updates.position + first, length});
        }
        recentre_some(table, updates);
    }

    ALWAYS_INLINE static Own* cells(StateTile table) { return reinterpret_cast<Own*>(table.data); }

    ALWAYS_INLINE static void prefetch_next(const Updates& updates) {
        if (const i64 bytes = updates.count * updates.term_pitch; u64(bytes) <= 4 * TILE * sizeof(Term))
            prefetch_bytes<Cache::second>(displaced(updates.terms, bytes), bytes);
    }

    // Of each batch, two updates at scattered places have their cells recentred. So a cell takes a few hundred terms
    // between one time and the next, however many cells there are, and the loop has no test for it.
    static void recentre_some(StateTile table, const Updates& updates) {
        if constexpr (requires(Own cell) { cell.recentre(); })
            for (u64 pick = 1; pick <= 2 && updates.count; pick++) {
                const u64 scattered = (2 * u64(updates.position) + pick) * 0x9e3779b97f4a7c15;
                const i64 place = updates.place((scattered >> 32) * updates.count >> 32);
                if (place >= 0) cells(table)[place].recentre();
            }
    }

    static void clear_cells(char* cells, i64 count) { std::fill_n(reinterpret_cast<Own*>(cells), count, Own{}); }

    static void read_cells(const char* cells, StateTile states, i64 count) {
        Own::read(reinterpret_cast<const Own*>(cells), reinterpret_cast<T*>(states.data), states.pitch, count);
    }
};

}  // namespace

ChooseLoops table_folds(const Problem& problem, DType held) {
    return with_struct(problem, held, [&]<class R>(R) -> ChooseLoops {
        using T = typename R::Lane;
        if constexpr (std::is_same_v<T, double> && !R::SELECTS && R::PARTS <= 2 && !std::is_same_v<R, Count<T>>)
            if (problem.term == DType::f32) return TableFold<Folding<R>, float>::for_width;
        if constexpr (R::ARRAYS == 1)
            if (problem.term == held && !problem.lifts) return TableFold<Folding<R>, T>::for_width;
        return nullptr;
    });
}
