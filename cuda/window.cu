// Windows whose taps are read straight from global memory.
#include "reducers.cuh"
#include "spans.cuh"

// A thread computes a pack of N outputs in each of its planes, over up to three axes, loading K x K taps at a time.
template <class R, int N>
INLINE void direct(const Direct& task) {
    using Index = Int<R>;
    constexpr int K = is_general<R> ? 1 : 2;
    constexpr bool looks_back = R::reads_extra && !R::has_extra;  // Chosen, which wants the output's own position
    Index rest = thread_number();
    const Index place = peel(rest, task.plane_packs), first_plane = rest * Index(task.repeat);
    if (first_plane >= Index(task.planes)) return;

    rest = place;
    i64 origin = peel(rest, task.packs) * task.pack_stride;
    Index counts[3], strides[3], weights[3], position = 0;
    typename R::Value divisor = 1;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        counts[axis] = 1, strides[axis] = weights[axis] = 0;
        if (axis >= int(task.rank)) continue;
        const Window& window = task.windows[axis];
        const Index output = peel(rest, window.outputs), step = window.axis.step.value;
        const Span<Index> span = span_of(window.axis, output);
        counts[axis] = span.count;
        strides[axis] = step * Index(window.stride);
        weights[axis] = looks_back ? 0 : step * Index(window.weight);
        origin += span.first * Index(window.stride);
        position += (looks_back ? output : span.first) * Index(window.weight);
        if (R::sums && !looks_back && task.results.average == BY_COUNT)
            divisor *= span_of(window.counted, output).count;
    }

    const Index last_plane = lesser<Index>(first_plane + Index(task.repeat), task.planes);
#pragma unroll 1
    for (Index plane = first_plane; plane < last_plane; ++plane) {
        const i64 start = origin + plane * task.plane_stride;
        auto states = nothing<R, N>(task.rule);
#pragma unroll 1
        for (Index z = 0; z < counts[2]; ++z)
#pragma unroll 1
            for (Index y0 = 0; y0 < counts[1]; y0 += K)
#pragma unroll 1
                for (Index x0 = 0; x0 < counts[0]; x0 += K)
#pragma unroll
                    for (int tap = 0; tap < K * K; ++tap) {
                        const Index y = lesser(y0 + tap / K, counts[1] - 1), x = lesser(x0 + tap % K, counts[0] - 1);
                        const Index offset = z * strides[2] + y * strides[1] + x * strides[0];
                        const Index at = position + z * weights[2] + y * weights[1] + x * weights[0];
                        // A maximum may see a tap twice.
                        const bool real = !R::sums || (y0 + tap / K < counts[1] && x0 + tap % K < counts[0]);
                        absorb<R>(task.rule, states, load<R, N>(task.terms, task.rule, start, offset, at), real);
                    }
        store<R>(task.results, task.rule, (plane * task.plane_packs.value + place) * N, states, divisor);
    }
}

// Long windows along one axis, and whole axes. Lanes take the taps in turn, and then combine as a tree.
template <class R, int N>
INLINE void fold(const Fold& task) {
    using Index = Int<R>;
    constexpr int BATCH = is_general<R> ? 1 : N == 1 ? 8 : 4;
    __shared__ States<R, N> shared[THREADS];
    const Window& window = task.window;
    const int width = task.width.value, lanes = task.lanes.value;

    int team = threadIdx.x;
    const int column = peel(team, task.width), lane = peel(team, task.lanes);
    Index plane = Index(blockIdx.x) * Index(task.teams) + team;
    const Index pack = peel(plane, task.tiles) * width + column, result = plane;
    const Index part = peel(plane, task.parts), output = peel(plane, window.outputs);
    const bool busy = team < task.teams && plane < task.planes && pack < task.packs;

    auto states = nothing<R, N>(task.rule);
    if (busy) {
        const Span<Index> span = span_of(window.axis, output);
        const Index begin = part * Index(task.chunk), end = lesser<Index>(begin + Index(task.chunk), span.count);
        const i64 origin = plane * task.plane_stride + pack * task.pack_stride;
        const bool bordered = N == 1 && task.bordered;
        const auto constant = bordered ? state_of<R>(task.rule, task.constant) : R::none(task.rule);
#pragma unroll 1
        for (Index batch = begin + lane; batch < end; batch += BATCH * lanes)
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const Index tap = batch + i * lanes;
                const Index place = span.first + lesser(tap, end - 1) * Index(window.axis.step.value);
                const auto [input, outside] = bordered ? source_of<true>(window.border, place) : Source<Index>{place};
                const Index offset = input * Index(window.stride), position = input * Index(window.weight);
                auto terms = load<R, N>(task.terms, task.rule, origin, offset, position);
                if (outside) terms.at[0] = constant;
                absorb<R>(task.rule, states, terms, tap < end);
            }
    }
#pragma unroll 1
    for (int half = lanes / 2; half > 0; half /= 2) {
        if (lane >= half && lane < 2 * half) shared[threadIdx.x] = states;  // each thread writes at most once
        __syncthreads();
        if (busy && lane < half) absorb<R>(task.rule, states, shared[threadIdx.x + half * width]);
    }
    if (!busy || lane > 0) return;
    const Index count = R::sums && task.results.average == BY_COUNT ? span_of(window.counted, output).count : 1;
    store<R>(task.results, task.rule, (result * task.packs + pack) * N, states, count);
}

INLINE void censor(const Censor& task) {
    const i64 output = thread_number();
    if (output < task.count && task.counts[output] < task.results.min_count) store_missing(task.results, output);
}
