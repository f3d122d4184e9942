// Windows of stride 1 over one or two axes: down the columns into shared memory, and then along its rows.
#include "reducers.cuh"
#include "spans.cuh"

constexpr int RUN = 8;
template <class R>
constexpr int UNROLL = is_general<R> ? 1 : 2 * RUN;  // the general reducer is calls anyway

// RUN neighbouring windows, which share all but their first and last few taps. Nothing is subtracted.
// `core` stands for any further taps that all of them share. `tap` may be asked for a few beyond the last window.
template <class R, class Tap>
INLINE void run(const Rule& rule, int window, typename R::State core, Tap tap, typename R::State (&results)[RUN]) {
    const int middle = window > RUN ? window - RUN : 0;
    typename R::State ends[2 * RUN - 1];
#pragma unroll(UNROLL<R>)
    for (int i = 0; i < 2 * RUN - 1; ++i) ends[i] = tap(i < RUN ? i : i + middle);
    if (window < RUN) {
#pragma unroll(UNROLL<R>)
        for (int i = 0; i < RUN; ++i) results[i] = ends[i];
#pragma unroll(UNROLL<R>)
        for (int step = 1; step < RUN - 1; ++step) {
            if (step >= window) continue;
#pragma unroll(UNROLL<R>)
            for (int i = 0; i < RUN; ++i) results[i] = R::combine(rule, results[i], ends[i + step]);
        }
        return;
    }
#pragma unroll 1
    for (int batch = RUN; batch < window; batch += 4)
#pragma unroll(UNROLL<R>)
        for (int i = 0; i < 4; ++i) {
            const auto state = tap(batch + i);
            core = R::combine(rule, core, batch + i < window ? state : R::none(rule));
        }
    results[RUN - 1] = R::combine(rule, ends[RUN - 1], core);
#pragma unroll(UNROLL<R>)
    for (int i = RUN - 2; i >= 0; --i) results[i] = R::combine(rule, ends[i], results[i + 1]);
    auto tail = R::none(rule);
#pragma unroll(UNROLL<R>)
    for (int i = 1; i < RUN; ++i) {
        tail = R::combine(rule, tail, ends[RUN - 1 + i]);
        results[i] = R::combine(rule, results[i], tail);
    }
}

// Where a column of shared memory lies in the result.
template <class Index>
struct Place {
    Index plane, row, column;  // those of its strip's first output
    int within;
    bool busy;

    INLINE Place(const Tile& task, int shared_column) {
        within = peel(shared_column, task.width);
        plane = Index(blockIdx.x) * Index(task.strips) + shared_column;
        column = peel(plane, task.across) * Index(task.kept);
        row = peel(plane, task.down) * RUN;
        busy = shared_column < task.strips && plane < task.planes;
    }
    INLINE Index column_in(const Tile& task, int i) const { return column + within + (row + i) * Index(task.shear); }
    INLINE Index row_in(const Tile& task, int i) const { return task.shear ? 0 : row + i; }
    INLINE bool has_output(const Tile& task, int i) const {
        const bool inside = row_in(task, i) < task.rows.outputs && column_in(task, i) < task.columns.outputs;
        return busy && within < task.kept && inside;
    }
};

template <class R, bool Bordered = false>
INLINE void tile(const Tile& task) {
    using Index = Int<R>;
    using State = typename R::State;
    using Next = typename R::Next;
    __shared__ State shared[RUN][THREADS + 1];  // with the odd pitch, neither direction has bank conflicts
    const Line &rows = task.rows, &columns = task.columns;
    const Rule& rule = task.rule;
    const Place<Index> own(task, threadIdx.x);
    const auto core_at = [&](i64 offset) { return load<Next, 1>(task.cores, plain(rule), offset, 0, 0).at[0]; };
    State states[RUN];

    if (own.busy) {
        // With cores along the rows, a strip holds the windows' first taps and then their last ones.
        const bool late = columns.skipped && own.within >= task.kept;
        const Index shift = (late ? Index(columns.skipped - task.kept) + RUN : 0) - Index(columns.low);
        const Index top = own.row_in(task, 0) - Index(rows.low);
        const Index last_row = clipped<Index>(top + Index(rows.window + rows.skipped) + RUN - 2, 0, rows.size - 1);
        const State constant = Bordered ? state_of<R>(rule, task.constant) : R::none(rule);
        const auto term = [&](Index row, Index column) {
            const Index y = clipped<Index>(row, 0, last_row), x = clipped<Index>(column, 0, columns.size - 1);
            const Index along = divide(x, task.channels);
            const auto down = source_of<Bordered>(rows.border, y), across = source_of<Bordered>(columns.border, along);
            const Index input = x + (across.input - along) * Index(task.channels.value);
            const Index offset = down.input * Index(rows.stride) + input * Index(columns.stride);
            const Index position = y * Index(rows.weight) + along * Index(columns.weight);
            const State state = load<R, 1>(task.terms, rule, own.plane * task.plane_stride, offset, position).at[0];
            const State filled = down.outside | across.outside ? constant : state;
            return (y == row) & (x == column) ? filled : R::none(rule);
        };
        if (rows.window == 1) {
#pragma unroll(UNROLL<R>)
            for (int i = 0; i < RUN; ++i) states[i] = term(top + (task.shear ? 0 : i), own.column_in(task, i) + shift);
        } else {
            const Index column = own.column_in(task, 0);
            State core = R::none(rule);
            if (rows.skipped && column < columns.outputs)
                core = core_at((own.plane * task.down.value + own.row / RUN) * columns.outputs + column);
            const auto tap = [&](int i) { return term(top + i + (i < RUN ? 0 : Index(rows.skipped)), column + shift); };
            run<R>(rule, rows.window, core, tap, states);
        }
#pragma unroll(UNROLL<R>)
        for (int i = 0; i < RUN; ++i) shared[i][threadIdx.x] = states[i];
    }

    if (columns.window > 1) {
        int unit = threadIdx.x / RUN;
        const int row = threadIdx.x % RUN, step = task.step.value, phase = peel(unit, task.step);
        const int first = unit * step * RUN + phase, jump = columns.skipped ? int(task.kept) - RUN : 0;
        const Place<Index> place(task, first);
        const bool busy = place.has_output(task, row);
        __syncthreads();
        if (busy) {
            State core = R::none(rule);
            const i64 line = place.plane * rows.outputs + place.row_in(task, row);
            if (columns.skipped)
                core = core_at(line * ((columns.outputs + RUN - 1) / RUN) + place.column_in(task, row) / RUN);
            const int last = columns.window + RUN - 2;
            const auto tap = [&](int i) {
                return shared[row][first + (i < RUN ? i * step : lesser(i, last) * step + jump)];
            };
            run<R>(rule, columns.window, core, tap, states);
        }
        __syncthreads();
        if (busy) {
#pragma unroll(UNROLL<R>)
            for (int i = 0; i < RUN; ++i) shared[row][first + i * step] = states[i];
        }
        __syncthreads();
    }

    if (!own.has_output(task, 0)) return;
    const Index shear = task.shear, row = own.row_in(task, 0), column = own.column_in(task, 0);
    const Index pitch = shear ? shear : Index(columns.outputs);
    const Index room = shear ? Index(columns.outputs) - column : lesser<Index>(Index(rows.outputs) - row, RUN) * pitch;
    const i64 origin = (own.plane * rows.outputs + row) * columns.outputs + column;
#pragma unroll 1
    for (int i = 0; i < RUN && i * pitch < room; ++i) {
        typename R::Value count = 1;
        if (R::sums && task.results.average == BY_COUNT) {
            count = span_of(rows.counted, shear ? 0 : row + i).count;
            count *= span_of(columns.counted, divide(column + i * shear, task.channels)).count;
        }
        store<R, 1>(task.results, rule, origin + i * pitch, {shared[i][threadIdx.x]}, count);
    }
}

// One axis with no shared memory, for states that are too large for a tile of them.
template <class R>
INLINE void slide(const Slide& task) {
    using State = typename R::State;
    const Line& line = task.line;
    i64 plane = thread_number();
    const i64 channel = peel(plane, task.channels), first = peel(plane, task.runs) * RUN;
    if (plane >= task.planes) return;

    const i64 origin = plane * task.plane_stride + channel * task.channel_stride;
    const State constant = state_of<R>(task.rule, task.constant);
    const auto tap = [&](int i) {
        const i64 place = first - line.low + i + (i < RUN ? 0 : line.skipped);
        if (place < 0 || place >= line.size) return R::none(task.rule);
        const auto [input, outside] = source_of<true>(line.border, place);
        return outside ? constant : load<R, 1>(task.terms, task.rule, origin, input * line.stride, 0).at[0];
    };
    State core = R::none(task.rule), states[RUN];
    if (line.skipped) core = load<R, 1>(task.cores, plain(task.rule), thread_number(), 0, 0).at[0];
    run<R>(task.rule, line.window, core, tap, states);
#pragma unroll 1
    for (int i = 0; i < RUN && first + i < line.outputs; ++i) {
        const i64 offset = (plane * line.outputs + first + i) * task.channels.value + channel;
        store<R, 1>(task.results, task.rule, offset, {states[i]}, 1);
    }
}
