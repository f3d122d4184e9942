// The loops of a rule, on panels whose inputs and values are of the type `Stored`.
#pragma once
#include "core/caches.hpp"
#include "scan/rule.hpp"
#include "scan/scan.hpp"

namespace scan {

// Reads and writes a panel, a vector or less at a time.
template <class R, class Stored>
class Cursor {
    using Lane = typename R::Lane;
    using V = Vec<Lane>;
    static constexpr int N = LANES<Lane>;

  public:
    ALWAYS_INLINE explicit Cursor(const Panel& panel) {
        const auto open = [&](int array) INLINE_LAMBDA {
            start_[array] = panel.start[array];
            pitch_[array] = panel.pitch[array];
        };
        unrolled<ARRAYS>(open);
    }

    // With `flips`, the first lane is the last in memory.
    ALWAYS_INLINE Parts<V, R::INPUTS> read(i64 row, i64 column, i64 count, bool flips) const {
        Parts<V, R::INPUTS> inputs;
        unrolled<R::INPUTS>([&](auto i) INLINE_LAMBDA {
            inputs.part[i] = V{};
            if (i >= R::NEEDED_INPUTS && !start_[i]) return;
            const Stored* const from = at<Stored>(i, row, column);
            const V values = count == N ? load_as<Lane>(Whole{}, from) : load_as<Lane>(Partial{count}, from);
            inputs.part[i] = flips ? flipped(values, count) : values;
        });
        return inputs;
    }

    ALWAYS_INLINE void write(const R& rule, i64 row, i64 column, i64 count, bool flips, State<R> states) const {
        if constexpr (R::FINDS_POSITIONS) {
            if (start_[POSITIONS]) put(at<i64>(POSITIONS, row, column), rule.positions(states), count, flips);
            if (!start_[VALUES]) return;
        }
        put(at<Stored>(VALUES, row, column), rule.finish(states), count, flips);
    }

    template <Cache CACHE>
    ALWAYS_INLINE void fetch_inputs(i64 row, i64 column) const {
        unrolled<R::NEEDED_INPUTS>(
            [&](int i) INLINE_LAMBDA { prefetch<CACHE>(at<Stored>(i, 0, 0), row * pitch_[i] + column); });
    }

    ALWAYS_INLINE void fetch_values(i64 row, i64 column) const {
        prefetch(at<Stored>(VALUES, 0, 0), row * pitch_[VALUES] + column);
    }

  private:
    template <class T>
    ALWAYS_INLINE T* at(int array, i64 row, i64 column) const {
        return reinterpret_cast<T*>(start_[array]) + row * pitch_[array] + column;
    }

    template <class T>
    ALWAYS_INLINE static void put(T* to, auto values, i64 count, bool flips) {
        const auto stored = __builtin_convertvector(flips ? flipped(values, count) : values, Vec<T, N>);
        if (count == N) store(to, stored);
        else if constexpr (sizeof stored < VECTOR_BYTES) Partial{count}.put(to, join(stored, stored));
        else Partial{count}.put(to, stored);
    }

    char* start_[ARRAYS];
    i64 pitch_[ARRAYS];
};

// Advances the state of each step's group, and leaves a copy in the place of the step's lifted state.
template <class R>
[[gnu::noinline]] void advance_groups(typename R::Lane* parts, i64 pitch, i64 count, bool reverse,
                                      const std::uint32_t* groups, typename R::Lane* table) {
    using M = typename R::Monoid;
    const i64 direction = reverse ? -1 : 1, end = reverse ? -1 : count;
    for (i64 step = reverse ? count - 1 : 0; step != end; step += direction) {
        const auto state = R::advance(load_state<M>(Exactly<1>{}, table + groups[step] * R::PARTS, 1),
                                      load_state<M>(Exactly<1>{}, parts + step, pitch));
        store_state<M>(Exactly<1>{}, table + groups[step] * R::PARTS, 1, state);
        store_state<M>(Exactly<1>{}, parts + step, pitch, state);
    }
}

template <class R, class Stored>
class LoopsOf final : public Loops {
    using M = typename R::Monoid;
    using Lane = typename R::Lane;
    using S = State<M>;
    using Single = State<M, Lane>;
    using Position = Bits<Lane>;
    static constexpr i64 N = LANES<Lane>;

  public:
    explicit LoopsOf(R rule) : rule_(rule) {
        stored = dtype_for<Stored>();
        lanes = N;
        state_bytes = sizeof(S);
    }

    void along(Pass pass, const Panel& panel, char* states) const override {
        if (pass == Pass::scan) scan_along(panel, reinterpret_cast<S*>(states));
        else total_along(panel, reinterpret_cast<S*>(states));
    }

    void across(Pass pass, const Panel& panel, char* states) const override {
        if (pass == Pass::scan) go_across<Pass::scan>(panel, reinterpret_cast<S*>(states));
        else go_across<Pass::total>(panel, reinterpret_cast<S*>(states));
    }

    // Only the advance is scalar. Steps are lifted and finished in vectors.
    void among_groups(const Panel& panel, char* table) const override {
        constexpr i64 BATCH = 256;
        const R rule = rule_;
        const Cursor<R, Stored> cursor(panel);
        alignas(CACHE_LINE) Lane parts[R::PARTS * BATCH];
        for (i64 done = 0; done < panel.columns; done += BATCH) {
            const i64 steps = std::min(BATCH, panel.columns - done);
            const i64 first = panel.reverse ? panel.columns - done - steps : done;
            for (i64 i = 0; i < steps; i += N) {
                const auto inputs = cursor.read(0, first + i, std::min(N, steps - i), false);
                store_state<M>(Whole{}, parts + i, BATCH, lift(rule, inputs, positions(panel, first + i, N, false)));
            }
            advance_groups<R>(parts, BATCH, steps, panel.reverse, panel.groups + first, reinterpret_cast<Lane*>(table));
            for (i64 i = 0; i < steps; i += N)
                cursor.write(rule, 0, first + i, std::min(N, steps - i), false,
                             load_state<M>(Whole{}, parts + i, BATCH));
        }
    }

    void clear(char* states, i64 count, bool are_vectors) const override {
        const S start = R::start();
        if (are_vectors) std::fill_n(reinterpret_cast<S*>(states), count, start);
        else std::fill_n(reinterpret_cast<Single*>(states), count, each_part<M>([](auto v) { return v[0]; }, start));
    }

    bool follow(const char* before, const char* totals, const char* scanned, char* after, i64 count) const override {
        for (i64 i = 0; i < count; i++) {
            const S carried = reinterpret_cast<const S*>(before)[i], total = reinterpret_cast<const S*>(totals)[i];
            S next = R::IS_FRAGILE ? R::advance(carried, total) : M::combine(carried, total);
            if constexpr (R::IS_FRAGILE) {
                const auto is_trusted = R::trusts(carried, total);
                if (scanned) next = choose<M>(is_trusted, next, reinterpret_cast<const S*>(scanned)[i]);
                else if (any_lane(is_trusted == 0)) return false;
            }
            reinterpret_cast<S*>(after)[i] = next;
        }
        return true;
    }

  private:
    ALWAYS_INLINE static Vec<Position> positions(const Panel& panel, i64 column, i64 count, bool flips) {
        const Position first = Position(panel.position + column);
        return flips ? Position(first + count - 1) - iota<Position>() : first + iota<Position>();
    }

    template <Pass PASS>
    void go_across(const Panel& given, S* all_states) const {
        const R rule = rule_;
        const Panel panel = given;
        const Cursor<R, Stored> cursor(panel);
        const i64 vectors = ceil_div(panel.columns, N), direction = panel.reverse ? -1 : 1;
        for (i64 done = 0; done < panel.rows; done += panel.depth) {
            const i64 first = panel.reverse ? panel.rows - 1 - done : done;
            const i64 end = first + direction * std::min(panel.depth, panel.rows - done);
            S* const states = all_states + (panel.groups ? panel.groups[first] * vectors : 0);
            const auto go_down = [&](i64 column, i64 count) INLINE_LAMBDA {
                S state = done || !panel.is_fresh ? states[column / N]
                          : PASS == Pass::scan    ? R::start()
                                                  : M::identity();
                for (i64 row = first; row != end; row += direction) {
                    cursor.template fetch_inputs<Cache::first>(row + direction * panel.depth, column);
                    const S lifted =
                        lift(rule, cursor.read(row, column, count, false), splat(Position(panel.position + row)));
                    if constexpr (PASS == Pass::total) state = M::combine(state, R::summary(lifted));
                    else {
                        cursor.fetch_values(row + direction * panel.depth, column);
                        if (panel.ahead) cursor.template fetch_inputs<Cache::second>(row + panel.ahead, column);
                        state = R::advance(state, lifted);
                        cursor.write(rule, row, column, count, false, state);
                    }
                }
                states[column / N] = state;
            };
            i64 column = 0;
            if constexpr (R::IS_TUNED && PASS == Pass::scan)
                for (; column + N <= panel.columns; column += N) go_down(column, N);
            for (; column < panel.columns; column += N) go_down(column, std::min(N, panel.columns - column));
        }
    }

    void scan_along(const Panel& given, S* states) const {
        const R rule = rule_;
        const Panel panel = given;
        const Cursor<R, Stored> cursor(panel);
        for (i64 row = 0; row < panel.rows; row++) {
            S carried = panel.is_fresh ? R::start() : states[row];
            const auto take = [&](i64 done, i64 count, bool flips) INLINE_LAMBDA {
                const i64 column = flips ? panel.columns - done - count : done;
                if (panel.ahead) cursor.template fetch_inputs<Cache::second>(row, column + panel.ahead);
                const auto write = [&](S found) INLINE_LAMBDA { cursor.write(rule, row, column, count, flips, found); };
                run_along(rule, carried, cursor.read(row, column, count, flips), positions(panel, column, count, flips),
                          done, write);
            };
            i64 done = 0;
            if constexpr (R::IS_TUNED) {
                if (panel.reverse)
                    for (; done + N <= panel.columns; done += N) take(done, N, true);
                else
                    for (; done + N <= panel.columns; done += N) take(done, N, false);
            }
            for (; done < panel.columns; done += N) take(done, std::min(N, panel.columns - done), panel.reverse);
            states[row] = carried;
        }
    }

    // The total of the BLOCK_UNIT steps after the first `done`. A tree of pairs takes one `combine` for each vector,
    // and has no long chain of them.
    ALWAYS_INLINE static S unit_total(const R& rule, const Panel& panel, i64 row, i64 done, auto flips) {
        constexpr int IN_REGISTERS = R::IS_TUNED ? 8 : 2, BRANCHES = BLOCK_UNIT / (N * IN_REGISTERS);
        const Cursor<R, Stored> cursor(panel);
        const auto column = [&](i64 vector) INLINE_LAMBDA {
            return flips ? panel.columns - done - (vector + 1) * N : done + vector * N;
        };
        const auto read = [&](i64 vector) INLINE_LAMBDA { return cursor.read(row, column(vector), N, flips); };
        if constexpr (R::HAS_QUICK_TOTAL) {
            const S total = rule.quick_total(read);
            if (std::isfinite(total.part[0][0])) return total;
        }
        const auto summary = [&](i64 vector) INLINE_LAMBDA {
            return R::summary(lift(rule, read(vector), positions(panel, column(vector), N, flips)));
        };
        S branches[BRANCHES];
        for (int b = 0; b < BRANCHES; b++) branches[b] = folded<M, IN_REGISTERS>(summary, b * IN_REGISTERS);
        return total_of<M>(branches, BRANCHES);
    }

    void total_along(const Panel& given, S* totals) const {
        const R rule = rule_;
        const Panel panel = given;
        for (i64 row = 0; row < panel.rows; row++) {
            if (panel.is_fresh) totals[row] = M::identity();
            for (i64 done = 0; done < panel.columns; done += BLOCK_UNIT) {
                S more;
                if constexpr (!R::IS_TUNED) more = unit_total(rule, panel, row, done, panel.reverse);
                else if (panel.reverse) more = unit_total(rule, panel, row, done, std::true_type{});
                else more = unit_total(rule, panel, row, done, std::false_type{});
                totals[row] = M::combine(totals[row], more);
            }
        }
    }

    const R rule_;
};

// For a rule that computes in float64, on values of either width.
template <class R>
Loops* on_floats(R rule, DType stored) {
    if (stored == DType::f32) return new LoopsOf<R, float>(rule);
    return new LoopsOf<R, double>(rule);
}

}  // namespace scan
