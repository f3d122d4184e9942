// The inner loop of the scatters that take updates as they come: each is folded into its row of a table in cache.
#pragma once
#include "index/states.hpp"

// Consecutive updates. Pitches count bytes.
struct Updates {
    const char* places;  // each an int32: the row of the table, or negative for an update that is dropped
    const char* terms;
    i64 place_pitch, term_pitch, count;
    i64 position;  // of the first

    ALWAYS_INLINE i64 place(i64 k) const {
        std::int32_t value;
        std::memcpy(&value, places + k * place_pitch, sizeof value);
        return value;
    }
};

struct TableLoops {
    void (*fold)(StateTile table, i64 width, const Updates& updates);
    // If any, it folds dense terms of one column by runs that have one place. Run r begins at `starts[r]`.
    void (*fold_runs)(StateTile table, const Updates& updates, const i64* starts, i64 runs);
    // The parts of each state lie side by side, so an update touches one line of the cache.
    bool interleaves;
};

// Terms of type Term are widened to R's own type.
template <class R, class Term>
class TableFold {
    using T = typename R::Lane;
    static constexpr bool INTERLEAVES = R::PARTS > 1 && !R::SELECTS;  // if there is one column
    static constexpr bool COMMUTES = !HAS_POSITIONS<R> && !std::is_same_v<R, Replace<T>>;

  public:
    static TableLoops for_width(i64 width) {
        if constexpr (std::is_same_v<R, Sum<T>> && std::is_floating_point_v<T>)
            if (width >= 2 && width <= 4) return {width == 2 ? fold<2> : width == 3 ? fold<3> : fold<4>};
        if (width > 1) return {fold<0>};
        if constexpr (COMMUTES) return {fold<1>, fold_runs, INTERLEAVES};
        else return {fold<1>};
    }

  private:
    ALWAYS_INLINE static void add(auto access, T* row, i64 pitch, const char* terms, i64 position) {
        const auto term = load_as<T>(access, reinterpret_cast<const Term*>(terms));
        store_state<R>(access, row, pitch, absorb<R>(load_state<R>(access, row, pitch), term, position));
    }

    // Where the state of a table of one column lies, and the distance between its parts.
    ALWAYS_INLINE static std::pair<T*, i64> single(StateTile table, i64 place) {
        return {reinterpret_cast<T*>(table.data) + place * (INTERLEAVES ? R::PARTS : 1), INTERLEAVES ? 1 : table.pitch};
    }

    // Rows take whole vectors and then halves of them, since a masked store is slow to be read back.
    template <int N = LANES<T>>
    ALWAYS_INLINE static void add_row(T* row, i64 pitch, const char* terms, i64 width, i64 position) {
        const auto add_columns = [&](auto access, i64 count) INLINE_LAMBDA {
            add(access, row, pitch, terms, position);
            row += count, terms += count * sizeof(Term);
        };
        if constexpr (N == LANES<T>) {
            for (; width >= N; width -= N) prefetch(terms, 2048), add_columns(Whole{}, N);
            if (width == 0) return;
            if constexpr (R::PARTS > 1) add_columns(Partial{width}, 0);
        } else if (width & N) add_columns(Exactly<N>{}, N);
        if constexpr (N > 1 && R::PARTS == 1) add_row<N / 2>(row, pitch, terms, width, position);
    }

    // WIDTH is 0 for any.
    template <int WIDTH>
    static void fold(StateTile table, i64 any_width, const Updates& given) {
        constexpr int BATCH = WIDTH == 0 || R::PARTS > 1 ? 1 : WIDTH == 1 ? 8 : 4;
        const Updates updates = given;  // a copy that no store can change
        const i64 width = WIDTH ? WIDTH : any_width;
        const auto add_update = [&](i64 k, i64 place) INLINE_LAMBDA {
            const char* const terms = updates.terms + k * updates.term_pitch;
            if constexpr (WIDTH == 1) {
                const auto [state, pitch] = single(table, place);
                add(Exactly<1>{}, state, pitch, terms, updates.position + k);
            } else
                add_row(reinterpret_cast<T*>(table.data) + place * width, table.pitch, terms, width,
                        updates.position + k);
        };
        in_batches<BATCH>(updates.count, [&](i64 k, auto n) INLINE_LAMBDA {
            i64 places[n], signs = 0;
            unrolled<n>([&](int i) INLINE_LAMBDA { signs |= places[i] = updates.place(k + i); });
            prefetch(updates.terms, k * updates.term_pitch + 2048);
            if (signs >= 0) [[likely]]
                unrolled<n>([&](int i) INLINE_LAMBDA { add_update(k + i, places[i]); });
            else if constexpr (n > 1)
                for (i64 i = k; i < k + n; i++)
                    if (updates.place(i) >= 0) add_update(i, updates.place(i));
        });
    }

    // Through memory, each update of a run would wait for the one before.
    static void fold_runs(StateTile table, const Updates& given, const i64* starts, i64 runs) {
        const Updates updates = given;
        const Term* const terms = reinterpret_cast<const Term*>(updates.terms);
        prefetch_bytes(terms + updates.count, updates.count * sizeof(Term));
        for (i64 r = 0; r < runs; r++) {
            const i64 place = updates.place(starts[r]);
            if (place < 0) continue;
            const auto [state, pitch] = single(table, place);
            const auto run = state_of_run<R>(terms + starts[r], starts[r + 1] - starts[r]);
            store_state<R>(Exactly<1>{}, state, pitch, R::combine(load_state<R>(Exactly<1>{}, state, pitch), run));
        }
    }
};

using ChooseLoops = TableLoops (*)(i64 width);

inline ChooseLoops table_folds(const Problem& problem) {
    return with_struct(problem, problem.total, [&]<class R>(R) -> ChooseLoops {
        using T = typename R::Lane;
        if constexpr (std::is_same_v<T, double> && !R::SELECTS && R::PARTS <= 2 && !std::is_same_v<R, Count<T>>)
            if (problem.term == DType::f32) return TableFold<Folding<R>, float>::for_width;
        return problem.term == problem.total ? TableFold<Folding<R>, T>::for_width : nullptr;
    });
}

// Lists where the runs of equal places begin, and then `count`. Returns their number, or 0 if they are mostly short.
inline i64 find_runs(const i64* places, i64 count, i64* starts) {
    constexpr i64 SAMPLE = 32, SHORTEST = 6;
    if (count < SAMPLE) return 0;
    i64 runs = 1;
    starts[0] = 0;
    for (i64 k = 1; k < count; k += SAMPLE) {
        const i64 end = std::min(k + SAMPLE, count);
        if (places[k - 1] == places[end - 1] && ascends(places + k - 1, end - k + 1)) continue;
        for (i64 i = k; i < end; i++) starts[runs] = i, runs += places[i] != places[i - 1];
        if (runs * SHORTEST > end + SAMPLE) return 0;
    }
    starts[runs] = count;
    return runs;
}
