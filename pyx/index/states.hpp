// The states of a reducer for some slots: how they start, merge, and become results.
#pragma once
#include "index/folding.hpp"
#include "index/moves.hpp"

// Calls visit(R{}) with the struct of the problem's reducer, for arithmetic in `type`.
template <class Visit>
auto with_struct(const Problem& problem, DType type, Visit visit) {
    using Result = decltype(visit(Sum<float>{}));
    const auto in = [&]<class T>(T) {
        return with_reducer<T>(problem.reducer, [&]<class R>(R) -> Result {
            constexpr bool REPLACES = std::is_same_v<R, Replace<T>>;
            // Narrow types only ever move bits, uint64 only compares, and float32 cannot count far enough.
            if constexpr (sizeof(T) < 4 ? !REPLACES : std::is_same_v<T, u64> && !(R::IS_EXTREME || REPLACES)) return {};
            else if constexpr (std::is_same_v<R, Count<float>>) return {};
            else if constexpr (!R::COMMUTES && !REPLACES)
                return problem.has_positions ? visit(WithPosition<R>{}) : Result{};
            else if constexpr (R::SELECTS && sizeof(T) >= 4)
                return problem.has_positions ? visit(WithPosition<R>{}) : visit(R{});
            else return problem.has_positions ? Result{} : visit(R{});
        });
    };
    switch (type) {
        case DType::u8: return in(std::uint8_t{});
        case DType::u16: return in(std::uint16_t{});
        case DType::i64: return in(i64{});
        case DType::u64: return in(u64{});
        case DType::f32: return in(float{});
        case DType::f64: return in(double{});
        default: throw std::invalid_argument("the index kernels do no arithmetic in that dtype");
    }
}

// A dense tile of states. Their parts lie `pitch` values apart.
struct StateTile {
    char* data;
    i64 pitch;
};

struct StateLoops {
    i64 parts;
    void (*clear)(StateTile states, i64 count);
    void (*lift)(StateTile states, i64 count);  // of the terms that the first part holds
    void (*merge)(StateTile states, StateTile later, i64 count);
    void (*finish)(StateTile states, i64 rows, i64 width, const i64* counts, const Problem&);  // into the first part

    template <class R, class T = typename R::Lane>
    static const StateLoops* of(R) {
        static constexpr auto at = [](StateTile states, i64 i) { return reinterpret_cast<T*>(states.data) + i; };
        static constexpr auto clear = [](StateTile states, i64 count) {
            // Adding -0.0 changes nothing, where adding 0.0 would lose the sign of a slot that has no update.
            const auto identity = R::template identity<T>();
            for (int p = 0; p < R::PARTS; p++) {
                const T value = part_of<R>(identity, p);
                fill(at(states, p * states.pitch), count, value == 0 ? T(-value) : value);
            }
        };
        static constexpr auto lift = [](StateTile states, i64 count) {
            if constexpr (R::LIFTS && R::ARRAYS == 1)
                each_vector<T>(count, [=](i64 i, auto access) INLINE_LAMBDA {
                    store_state<R>(access, at(states, i), states.pitch, R::lift(access.get(at(states, i))));
                });
        };
        static constexpr auto merge = [](StateTile states, StateTile later, i64 count) {
            each_vector<T>(count, [=](i64 i, auto access) INLINE_LAMBDA {
                const auto own = load_state<R>(access, at(states, i), states.pitch);
                const auto merged = R::combine(own, load_state<R>(access, at(later, i), later.pitch));
                store_state<R>(access, at(states, i), states.pitch, merged);
            });
        };
        static constexpr auto finish = [](StateTile states, i64 rows, i64 width, const i64* counts,
                                          const Problem& problem) {
            const auto finish_run = [=](i64 first, i64 count, auto count_at) INLINE_LAMBDA {
                each_vector<T>(count, [=](i64 i, auto access) INLINE_LAMBDA {
                    T* const place = at(states, first + i);
                    access.put(place, R::finish(load_state<R>(access, place, states.pitch), count_at(i, access)));
                });
            };
            if constexpr (R::NEEDS_COUNT && std::is_floating_point_v<T>) {
                const i64 more = problem.starts_from_background;
                if (width >= LANES<T>) {
                    for (i64 row = 0; row < rows; row++)
                        finish_run(row * width, width,
                                   [terms = splat(T(counts[row] + more))](i64, auto) { return terms; });
                    return;
                }
                T terms[TILE + LANES<T>];  // a slot with none is overwritten later, and dividing by 0 is slow
                if (width == 1) convert_run(counts, 1, terms, 1, rows);
                else
                    for (i64 row = 0; row < rows; row++) store(terms + row * width, splat(T(counts[row])));
                finish_run(0, rows * width,
                           [&](i64 i, auto access) { return larger(access.get(terms + i) + T(more), splat(T(1))); });
            } else if constexpr (R::FINISHES && !R::NEEDS_COUNT)
                finish_run(0, rows * width, [ddof = splat(T(problem.ddof))](i64, auto) { return ddof; });
        };
        static constexpr StateLoops loops{R::PARTS, clear, lift, merge, finish};
        return &loops;
    }
};

// Turns the numbers of rows into positions within the index, and any negative number into -1.
inline void rows_to_positions(const Problem& problem, i64* rows, i64 count) {
    const i64 plane_rows = problem.plane_rows, lanes = problem.lanes;
    // Exact below 2**51, and several times as fast as dividing integers.
    const auto divided = [](Vec<i64> x, double inverse) INLINE_LAMBDA {
        return __builtin_convertvector((__builtin_convertvector(x, Vec<double>) + 0.5) * inverse, Vec<i64>);
    };
    const bool has_planes = plane_rows < problem.lookup.rows;
    each_vector<i64>(count,
                     [&, per_plane = 1.0 / plane_rows, per_lane = 1.0 / lanes](i64 i, auto access) INLINE_LAMBDA {
                         const Vec<i64> row = access.get(rows + i);
                         const Vec<i64> within = has_planes ? row - divided(row, per_plane) * plane_rows : row;
                         access.put(rows + i, (lanes > 1 ? divided(within, per_lane) : within) | row >> 63);
                     });
}

// Opens and closes states of one type.
class States {
  public:
    [[gnu::cold]] States(const Problem& problem, DType type)
        : loops(*with_struct(problem, type, [](auto reducer) { return StateLoops::of(reducer); })),
          item(size_of(type)),
          problem_(problem),
          background_(problem.background, type),
          result_(problem.result, type),
          winners_(problem.winners, DType::i64),
          round_(converter(type, problem.result.dtype)) {}

    StateTile after(StateTile states, i64 count) const { return {states.data + count * item, states.pitch}; }

    void open(char* const* arrays, Tile tile, StateTile states) const {
        if (!problem_.starts_from_background) return loops.clear(states, tile.size());
        background_.copy(arrays, tile, states.data);
        loops.lift(states, tile.size());
    }

    // Writes the results, and spoils the states. Each row's count of updates is needed if `problem.counts`.
    void close(char* const* arrays, Tile tile, StateTile states, const i64* counts) const {
        const i64 width = tile.columns.count, height = TILE / width;
        for (i64 done = 0; done < tile.rows.count; done += height)
            close_tile(arrays, {tile.rows.from(tile.rows.first + done, height), tile.columns},
                       after(states, done * width), problem_.counts ? counts + done : nullptr);
    }

    const StateLoops& loops;
    const i64 item;

  private:
    [[gnu::noinline]] void close_tile(char* const* arrays, Tile tile, StateTile states, const i64* counts) const {
        const i64 rows = tile.rows.count, width = tile.columns.count;
        if (problem_.winners.given()) write_winners(arrays, tile, states.data + states.pitch * item);
        if (!problem_.result.given()) return;
        loops.finish(states, rows, width, counts, problem_);
        if (!counts || all_nonzero(counts, rows)) return result_.write(arrays, tile, states.data);
        u64 values[TILE];
        if (problem_.in_place) {
            round_(states.data, 1, values, 1, tile.size());
            return result_.write_marked(arrays, tile, values, counts);
        }
        background_.copy(arrays, tile, values);
        with_size(item, [&]<class T>(T) {
            T* const finished = reinterpret_cast<T*>(states.data);
            const T* const choices[2] = {reinterpret_cast<const T*>(values), finished};  // needs no branch
            for (i64 row = 0; row < rows; row++)
                if (width == 1) finished[row] = choices[counts[row] != 0][row];
                else if (!counts[row]) std::copy_n(choices[0] + row * width, width, finished + row * width);
        });
        result_.write(arrays, tile, states.data);
    }

    static bool all_nonzero(const i64* counts, i64 rows) {
        return std::find(counts, counts + rows, 0) == counts + rows;
    }

    void write_winners(char* const* arrays, Tile tile, const char* rows) const {
        i64 positions[TILE];
        converter(item == 4 ? DType::i32 : DType::i64, DType::i64)(rows, 1, positions, 1, tile.size());
        rows_to_positions(problem_, positions, tile.size());
        winners_.write(arrays, tile, positions);
    }

    const Problem& problem_;
    const Access background_, result_, winners_;
    const Convert round_;
};
