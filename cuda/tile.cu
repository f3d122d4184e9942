// Windows of up to three axes, on a patch of states. An axis of stride 1 is reduced by a sweep, and any other tap by
// tap.
#include "patches.cuh"
#include "reducers.cuh"

// RUN neighbouring windows of at least RUN taps share all but their first and last few. Nothing is subtracted.
// `core` stands for any further taps that all of them share.
template <class R, class State>
INLINE Pack<State, RUN> shared_run(const Rule& rule, const Sweep& sweep, const State* first, State core) {
    const int window = sweep.window, pitch = sweep.tap_pitch;
    const State* const later = first + int(sweep.jump);
    Pack<State, RUN> results;
#pragma unroll(IS_VARIANT && sizeof(State) <= 16 ? 8 : 1)
    for (int tap = RUN; tap < window; ++tap) core = R::combine(rule, core, later[tap * pitch]);
#pragma unroll
    for (int i = RUN - 1; i >= 0; --i) {
        core = R::combine(rule, first[i * pitch], core);
        results.at[i] = core;
    }
    State tail = later[window * pitch];
#pragma unroll
    for (int i = 1; i < RUN; ++i) {
        if (i > 1) tail = R::combine(rule, tail, later[(window + i - 1) * pitch]);
        results.at[i] = R::combine(rule, results.at[i], tail);
    }
    return results;
}

template <class R, class State>
INLINE Pack<State, RUN> separate_run(const Rule& rule, const Sweep& sweep, const State* first) {
    Pack<State, RUN> results;
#pragma unroll
    for (int i = 0; i < RUN; ++i) results.at[i] = first[i * int(sweep.output_pitch)];
#pragma unroll(IS_VARIANT && sizeof(State) <= 8 ? RUN : 1)
    for (int tap = 1; tap < int(sweep.window); ++tap)
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const int cell = i * int(sweep.output_pitch) + tap * int(sweep.tap_pitch);
            results.at[i] = R::combine(rule, results.at[i], first[cell]);
        }
    return results;
}

template <class R>
INLINE typename R::State core_of(const Tile& task, const Box<Int<R>>& box, const Lattice& runs, const Point& run) {
    using Index = Int<R>;
    if (!task.cores.values) return R::none(task.rule);
    Index offset = 0;
    box.each_axis([&](const PatchAxis&, int a) {
        const Index own = box.numbers[a] * Index(runs.sizes[a].value) + run.at[a];
        offset += lesser(own, Index(task.last_cores[a])) * Index(task.core_strides[a]);
    });
    return load<typename R::Next, 1>(task.cores, plain(task.rule), 0, offset, 0).at[0];
}

template <class R>
INLINE void tile(const Tile& task) {
    using Index = Int<R>;
    using State = typename R::State;
    const Rule& rule = task.rule;
    const Box<Index> box(task.patch);
    State* const cells = in_patch<State>();

    const State constant = state_of<R>(rule, task.constant);
    box.stage(
        [&](const Spot<Index>& spot) { return load<R, 1>(task.terms, rule, 0, spot.offset, spot.position).at[0]; },
        [&](int cell, State state, bool is_outside) { cells[cell] = is_outside ? constant : state; });
    __syncthreads();

    each_of(task.patch.sweeps, task.patch.swept, [&](const Sweep& sweep, int) {
        sweep_in_place(sweep, cells, [&](const State* first, const Point& run) {
            if (sweep.window < RUN || sweep.tap_pitch != sweep.output_pitch) return separate_run<R>(rule, sweep, first);
            return shared_run<R>(rule, sweep, first, core_of<R>(task, box, sweep.runs, run));
        });
    });

    box.each_output([&](i64 output, const Point& point, int first) {
        State state = cells[first];
        each_tap(task.patch, [&](const Tap<int>& tap) {
            if (tap.number > 0) state = R::combine(rule, state, cells[first + tap.cell]);
        });
        typename R::Value count = 1;
        if (R::sums && task.results.average == BY_COUNT)
            box.each_axis([&](const PatchAxis&, int a) { count *= span_of(task.counted[a], box.own(point, a)).count; });
        store<R, 1>(task.results, rule, output, {state}, count);
    });
}

// The gradient of a window maximum: each input adds up the terms of the windows that chose it. The inputs of one stride
// share their cells, since a window that does not hold one of them cannot have chosen it.
template <class Stored>
INLINE void winners(const Tile& task) {
    struct alignas(8) Choice {
        float term;
        int position;
    };
    const Box<int> box(task.patch);
    Choice* const cells = in_patch<Choice>();
    const auto load = [&](const Spot<int>& spot) {
        const float term = read<Stored, 1>(task.terms.values, task.terms.dtype, spot.offset).at[0];
        return Choice{term, int(task.terms.extra[spot.offset])};
    };
    box.stage(load, [&](int cell, Choice choice, bool is_outside) { cells[cell] = is_outside ? Choice{} : choice; });
    __syncthreads();

    box.each_output([&](i64 output, const Point& point, int first) {
        int position = 0;
        box.each_axis([&](const PatchAxis& axis, int a) { position += box.own(point, a) * int(axis.track.weight); });
        float sum = 0;
        each_tap(task.patch, [&](const Tap<int>& tap) {
            const Choice choice = cells[first + tap.cell];
            sum += choice.position == position ? choice.term : 0;
        });
        write_result<Stored, 1>(task.results.values, task.results.dtype, output, {sum});
    });
}
