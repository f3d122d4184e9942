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
    // Other reducers are rare or slow anyway, and have fewer loops, to compile sooner.
    static constexpr bool IS_COMMON =
        HAS_CELLS && R::PARTS <= 4 && !std::is_same_v<R, Prod<T>> && !std::is_same_v<T, u64>;
    static constexpr bool MAY_CARRY = std::is_same_v<R, Sum<float>>;
    static constexpr int MOST_BATCHED = 8;  // updates, whose places there are registers for
    using FoldBatches = i64 (*)(const Table& table, const Updates& updates, i64 k);
    static constexpr i64 LINE = CACHE_LINE / sizeof(T);

  public:
    static TableLoops for_width(i64 width) {
        TableLoops loops{width == 1 ? fold<1> : fold<0>};
        if constexpr (std::is_same_v<R, Sum<T>> && std::is_floating_point_v<T>)
            if (width >= 2 && width <= 4) loops.fold = width == 2 ? fold<2> : width == 3 ? fold<3> : fold<4>;
        if constexpr (HAS_CELLS || (HAS_POSITIONS<R> && R::IS_EXTREME))
            if (width <= (HAS_CELLS ? 1 : 2 * LANES<T>)) loops.fold_runs = fold_runs;
        if constexpr (HAS_RUNNING<R>) {
            loops.read = read_running;
            loops.recentre = recentre;
        }
        if constexpr (HAS_CELLS && R::PARTS > 1)
            if (width == 1) {
                loops.clear_cells = clear_cells;
                loops.read = read_cells;
            }
        return loops;
    }

  private:
    ALWAYS_INLINE static void add(auto access, T* row, i64 pitch, const Term* terms, i64 position) {
        const auto term = load_as<T>(access, terms);
        auto state = load_state<R>(access, row, pitch);
        if constexpr (HAS_RUNNING<R>) {
            using Running = typename R::Running;
            auto& shift = state.part[Running::SHIFT];
            if (!R::SKIPS_NAN) shift = state.part[Running::COUNT] > 0 ? shift : term;
            state = Running::absorb(state, term);
        } else state = absorb<R>(state, term, position);
        store_state<R>(access, row, pitch, state);
    }

    // The rows of a table that some updates name. WIDTH is 0 for any.
    template <int WIDTH>
    struct Rows {
        ALWAYS_INLINE Rows(const Table& table, const Updates& updates, bool may_count = true)
            : first(updates.slots.first),
              pitch(table.states.pitch),
              any_width(table.tile.columns.count),
              states(reinterpret_cast<T*>(table.states.data) + first * values()),
              counts(may_count && table.counts ? table.counts + first : nullptr) {}

        ALWAYS_INLINE i64 width() const { return WIDTH ? WIDTH : any_width; }
        ALWAYS_INLINE i64 values() const { return WIDTH == 1 && HAS_CELLS ? R::PARTS : width(); }

        ALWAYS_INLINE void fetch(i64 place) const {
            prefetch(states, place * values());
            if constexpr (WIDTH != 1) {
                for (i64 column = LINE; column < width(); column += LINE) prefetch(states, place * width() + column);
                if (!std::has_single_bit(unsigned(WIDTH))) prefetch(states, place * width() + width() - 1);
            }
            if (counts) prefetch(counts, place);
        }

        // Takes COUNT updates, whose terms lie `term_pitch` bytes apart.
        template <int COUNT>
        ALWAYS_INLINE void take(const i64 (&places)[COUNT], const char* terms, i64 term_pitch, i64 position,
                                i64 lead) const {
            const char* coming = displaced(terms, lead);
            const auto fetch_terms = [&](auto columns) INLINE_LAMBDA {
                constexpr int BYTES = COUNT * columns * sizeof(Term);
                unrolled<ceil_div(BYTES, CACHE_LINE)>([&](int line)
                                                          INLINE_LAMBDA { prefetch(coming, line * CACHE_LINE); });
                coming += BYTES;
            };
            if constexpr (WIDTH == 1) {
                fetch_terms(std::integral_constant<int, 1>{});
                unrolled<COUNT>([&](int i) INLINE_LAMBDA {
                    const Term* const term = reinterpret_cast<const Term*>(terms + i * term_pitch);
                    if constexpr (HAS_CELLS)
                        reinterpret_cast<Own*>(states)[places[i]].add(load_as<T>(Exactly<1>{}, term));
                    else add(Exactly<1>{}, states + places[i], pitch, term, position + i);
                });
            } else {
                T* rows[COUNT];
                unrolled<COUNT>([&](int i) INLINE_LAMBDA { rows[i] = states + places[i] * width(); });
                each_span(width(), [&](i64 column, auto access, auto columns) INLINE_LAMBDA {
                    fetch_terms(columns);
                    unrolled<COUNT>([&](int i) INLINE_LAMBDA {
                        const Term* const own = reinterpret_cast<const Term*>(terms + i * term_pitch);
                        add(access, rows[i] + column, pitch, own + column, position + i);
                    });
                });
            }
        }

        // Whether that row may be due for a carry within so many more updates.
        ALWAYS_INLINE bool nears_carry(i64 place, i64 updates) const {
            return u64(counts[place]) % Carries::PERIOD >= u64(Carries::PERIOD - updates);
        }

        const i64 first, pitch, any_width;
        T* const states;
        i64* const counts;
    };

    // Calls visit(column, access, the most columns) for whole vectors of a row, and then for halves of them, since a
    // masked store is slow to be read back.
    ALWAYS_INLINE static void each_span(i64 width, auto visit) {
        constexpr int N = LANES<T>;
        i64 column = 0;
        for (; column + N <= width; column += N) visit(column, Whole{}, std::integral_constant<int, N>{});
        if (column == width) return;
        if constexpr (R::PARTS > 1 && !IS_COMMON)
            visit(column, Partial{width - column}, std::integral_constant<int, N>{});
        else
            unrolled<std::countr_zero(unsigned(N))>([&](auto halvings) INLINE_LAMBDA {
                constexpr int SPAN = N / 2 >> halvings;
                if (!(width & SPAN)) return;
                visit(column, Exactly<SPAN>{}, std::integral_constant<int, SPAN>{});
                column += SPAN;
            });
    }

    template <int WIDTH>
    static bool fold(const Table& table, const Updates& updates) {
        if (table.far && !updates.later)  // or else an earlier call has asked for them
            for (i64 k = 0; k < std::min(updates.count, AHEAD); k++)
                Rows<WIDTH>(table, updates).fetch(updates.places[k]);
        const FoldBatches batches = updates.rows ? nullptr : batches_for<WIDTH>(table, updates);
        bool took_all = true;
        for (Range singles{0, 0}; singles.end() < updates.count;) {
            const Range all{0, updates.count};
            singles = batches ? all.from(batches(table, updates, singles.end()), MOST_BATCHED) : all;
            if (singles.count) took_all &= fold_singly<WIDTH == 1>(table, updates, singles);
        }
        return took_all;
    }

    // If any.
    template <int WIDTH>
    static FoldBatches batches_for(const Table& table, const Updates& updates) {
        const Places places = updates.places;
        if constexpr (WIDTH != 0 && IS_COMMON)
            if (!table.counts && updates.term_pitch == WIDTH * sizeof(Term) && places.pitch == 4 << places.are_long)
                return places.are_long ? fold_batches<WIDTH, i64> : fold_batches<WIDTH, std::int32_t>;
        // The gradients of pools and of extremes replace single values.
        constexpr bool REPAYS =
            WIDTH == 1 ? IS_COMMON || R::IS_EXTREME || std::is_same_v<R, Replace<T>> : IS_COMMON && R::PARTS == 1;
        if constexpr (REPAYS) return fold_batches<WIDTH == 1, void>;
        else return nullptr;
    }

    template <int WIDTH>
    [[gnu::noinline]] static bool fold_singly(const Table& table, const Updates& given, Range some) {
        const Updates updates = given;  // a copy that no store can change
        const Rows<WIDTH> rows(table, updates);
        const i64 fetched = table.far ? updates.count + updates.later - AHEAD : 0;
        bool took_all = true;
        const auto take = [&](i64 k, i64 place) INLINE_LAMBDA {
            if (k < fetched) rows.fetch(updates.places[k + AHEAD]);
            if (!updates.has(place)) [[unlikely]] {
                took_all = false;
                return;
            }
            const i64 row = updates.rows ? updates.rows[k] : k;
            rows.take({place}, updates.terms + row * updates.term_pitch, 0, updates.position + row, updates.lead);
            if (!rows.counts) return;
            const i64 count = ++rows.counts[place];
            if (MAY_CARRY && u64(count) % Carries::PERIOD == 0 && table.carries) [[unlikely]]
                table.carries.carry(reinterpret_cast<float*>(table.states.data), rows.first + place, count);
        };
        i64 next = some.count ? updates.places[some.first] : 0;  // loaded before the stores that come before its use
        for (i64 k = some.first; k < some.end(); k++)
            take(k, std::exchange(next, updates.places[std::min(k + 1, some.end() - 1)]));
        return took_all;
    }

    // Takes updates from the k-th on, until too few are left or one needs care, and returns where that is. With a type
    // of `Place`, the places and the terms have no gaps, and there are no counts.
    //
    // A batch's places are all loaded before any row is stored. A CPU that may not let loads pass stores of unknown
    // address, as is usual in the cloud, would otherwise take the updates one at a time. Its rows also share one loop
    // over the columns.
    template <int WIDTH, class Place>
    static i64 fold_batches(const Table& table, const Updates& given, i64 k) {
        constexpr bool DENSE = !std::is_void_v<Place>;
        constexpr int BATCH = DENSE && WIDTH * R::PARTS == 1 ? MOST_BATCHED : MOST_BATCHED / 2;
        const Updates updates = given;
        const Rows<WIDTH> rows(table, updates, !DENSE);
        const i64 term_pitch = DENSE ? WIDTH * sizeof(Term) : updates.term_pitch, lead = DENSE ? LEAD : updates.lead;
        const i64 fetched = table.far ? updates.count + updates.later - AHEAD - BATCH : -1;
        const bool carries = MAY_CARRY && !DENSE && table.carries;
        Places places = updates.places;
        if constexpr (DENSE) places = {places.data, sizeof(Place), std::is_same_v<Place, i64>};
        places.data += k * places.pitch;
        const char* terms = updates.terms + k * term_pitch;
        for (const i64 last = updates.count - BATCH; k <= last; k += BATCH) {
            if (k <= fetched)  // the low half of an int64 will do for a hint
                unrolled<BATCH>([&](int i) INLINE_LAMBDA { rows.fetch(places.at<std::int32_t>(AHEAD + i)); });
            i64 batch[BATCH];
            if (places.are_long) unrolled<BATCH>([&](int i) INLINE_LAMBDA { batch[i] = places.at<i64>(i); });
            else unrolled<BATCH>([&](int i) INLINE_LAMBDA { batch[i] = places.at<std::int32_t>(i); });
            if (!all_of(batch, [&](i64 place) INLINE_LAMBDA { return updates.has(place); })) break;
            if (carries && !all_of(batch, [&](i64 place) INLINE_LAMBDA { return !rows.nears_carry(place, BATCH); }))
                break;
            prefetch(places.data, lead);
            rows.take(batch, terms, term_pitch, updates.position + k, lead);
            if (rows.counts) unrolled<BATCH>([&](int i) INLINE_LAMBDA { rows.counts[batch[i]]++; });
            places.data += BATCH * places.pitch;
            terms += BATCH * term_pitch;
        }
        return k;
    }

    template <int COUNT>
    ALWAYS_INLINE static bool all_of(const i64 (&places)[COUNT], auto holds) {
        return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
            return (... && __builtin_expect(holds(places[I]), true));
        }(std::make_integer_sequence<int, COUNT>{});
    }

    static void fold_runs(const Table& table, const Updates& given, const i64* starts, i64 runs) {
        const Updates updates = given;
        const Rows<HAS_CELLS> rows(table, updates);
        const Term* const terms = reinterpret_cast<const Term*>(updates.terms);
        const i64 pitch = updates.term_pitch / i64(sizeof(Term));
        if (const i64 bytes = updates.count * updates.term_pitch; u64(bytes) <= 4 * TILE * sizeof(Term))
            prefetch_bytes<Cache::second>(displaced(updates.terms, bytes), bytes);
        for (i64 r = 0; r < runs; r++) {
            const i64 first = starts[r], length = starts[r + 1] - first, place = updates.places.at<i64>(first);
            if (!updates.has(place)) continue;
            if constexpr (HAS_CELLS) reinterpret_cast<Own*>(rows.states)[place].add_run(terms + first, length);
            else
                absorb_run(R{}, rows.states + place * rows.width(), rows.pitch, terms + first * pitch, pitch,
                           rows.width(), {updates.position + first, length});
            if (rows.counts) rows.counts[place] += length;
        }
    }

    static void clear_cells(char* cells, i64 count) { std::fill_n(reinterpret_cast<Own*>(cells), count, Own{}); }

    static void read_cells(const Table& table, Range rows, StateTile states) {
        Own::read(reinterpret_cast<const Own*>(table.states.data) + rows.first, reinterpret_cast<T*>(states.data),
                  states.pitch, rows.count);
    }

    // Writes change(sums) to `to`, for the running sums of some rows of several columns.
    ALWAYS_INLINE static void each_running(const Table& table, Range rows, T* to, i64 pitch, auto change) {
        const i64 width = table.tile.columns.count;
        const T* const from = reinterpret_cast<const T*>(table.states.data) + rows.first * width;
        each_vector<T>(rows.count * width, [&](i64 i, auto access) INLINE_LAMBDA {
            store_state<R>(access, to + i, pitch, change(load_state<R>(access, from + i, table.states.pitch)));
        });
    }

    static void read_running(const Table& table, Range rows, StateTile states) {
        each_running(table, rows, reinterpret_cast<T*>(states.data), states.pitch,
                     [](State<R> sums) INLINE_LAMBDA { return R::Running::state(sums); });
    }

    static void recentre(const Table& table, i64 row) {
        const i64 width = table.tile.columns.count;
        if (width == 1) return reinterpret_cast<Own*>(table.states.data)[row].recentre();
        each_running(table, {row, 1}, reinterpret_cast<T*>(table.states.data) + row * width, table.states.pitch,
                     [](State<R> sums) INLINE_LAMBDA { return R::Running::centred(sums); });
    }
};

}  // namespace

ChooseLoops table_folds(const Problem& problem, DType held) {
    return with_struct(problem, held, [&]<class R>(R) -> ChooseLoops {
        using T = typename R::Lane;
        if constexpr (std::is_same_v<T, double> && !R::SELECTS && R::PARTS <= 2 && !std::is_same_v<R, Count<T>>)
            if (problem.term == DType::f32) return TableFold<Folding<R>, float>::for_width;
        // A replacement without positions only moves bits, so integers serve for these.
        if constexpr (R::ARRAYS == 1 && !IS_AMONG<R, Replace<double>, Replace<u64>>)
            if (problem.term == held && !problem.lifts) return TableFold<Folding<R>, T>::for_width;
        return nullptr;
    });
}
