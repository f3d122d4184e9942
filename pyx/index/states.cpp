#include "index/states.hpp"

#include "index/folding.hpp"

namespace {

template <class R, class T = typename R::Lane>
const StateLoops* loops_of(R) {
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
                    finish_run(row * width, width, [terms = splat(T(counts[row] + more))](i64, auto) { return terms; });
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

bool all_nonzero(const i64* counts, i64 rows) { return std::find(counts, counts + rows, 0) == counts + rows; }

}  // namespace

void rows_to_positions(const Problem& problem, i64* rows, i64 count) {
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

States::States(const Problem& problem, DType type)
    : loops(*with_struct(problem, type, [](auto reducer) { return loops_of(reducer); })),
      item(size_of(type)),
      problem_(problem),
      background_(problem.background, type),
      result_(problem.result, type),
      winners_(problem.winners, DType::i64),
      round_(converter(type, problem.result.dtype)) {}

void States::close_tile(char* const* arrays, Tile tile, StateTile states, const i64* counts) const {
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

void States::write_winners(char* const* arrays, Tile tile, const char* rows) const {
    i64 positions[TILE];
    converter(item == 4 ? DType::i32 : DType::i64, DType::i64)(rows, 1, positions, 1, tile.size());
    rows_to_positions(problem_, positions, tile.size());
    winners_.write(arrays, tile, positions);
}
