// The coefficients of a cubic spline along one axis: a recursion each way.
//
// A value's effect shrinks by the pole with each step, so a thread starts its recursions only `reach` steps beyond its
// own run. A block stages its tile with that much of the extended line on each side.
#include "lines.cuh"
#include "splines.cuh"

INLINE void prefilter(const Prefilter& task) {
    constexpr int RUN = 7;  // odd, so that the lanes of a line read different banks
    constexpr int MOST_LINES = 64, MOST_REACH = 32;
    constexpr double GAIN = 1.7320508075688772;  // sqrt(3)
    __shared__ double cells[THREADS * RUN + MOST_LINES * 2 * MOST_REACH];
    const Lines& lines = task.lines;
    const Strip strip(lines, task.strips, blockIdx.x);
    const int side = task.strips.side.value, lanes = task.strips.lanes.value, reach = task.reach;
    const int span = lanes * RUN + 2 * reach, own = reach + strip.lane * RUN;
    const auto cell = [&](int step) -> double& {
        return cells[(strip.column - strip.beside) * span + step * side + strip.beside];
    };
    const auto is_end = [&](i64 step) { return step == 0 || step == lines.steps - 1; };
    const i64 first = strip.tile * lanes * RUN, start = visit(lines.walk, strip.line).at[0];

#pragma unroll 4
    for (int step = strip.lane; step < span && strip.is_busy; step += lanes) {
        const i64 place = first - reach + step, source = extended(task.extension, lines.steps, task.period, place);
        const double x = read_as<double>(task.source, task.source_dtype, start + source * lines.strides[0]);
        cell(step) = task.extension == PAD_CONSTANT && place != source ? task.constant
                     : is_end(source)                                  ? x * task.before
                                                                       : x;
    }
    __syncthreads();

    double sums[RUN];
    if (strip.is_busy) {
        double forwards = 0, backwards = 0;
        UNROLL_KNOWN
        for (int distance = reach; distance > 0; --distance) {
            forwards = fma(forwards, POLE, cell(own - distance));
            backwards = fma(backwards, POLE, cell(own + RUN - 1 + distance));
        }
#pragma unroll
        for (int i = 0; i < RUN; ++i) sums[i] = fma(i ? sums[i - 1] : forwards, POLE, cell(own + i));
#pragma unroll
        for (int i = RUN - 1; i >= 0; --i) {
            sums[i] = fma(backwards, POLE, sums[i]);
            backwards = fma(backwards, POLE, cell(own + i));
        }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUN; ++i)
        if (strip.is_busy) cell(own + i) = sums[i] * GAIN;
    __syncthreads();

    const i64 origin = origin_of(lines, strip.line, lines.steps);
    UNROLL_KNOWN
    for (int i = 0; i < RUN; ++i) {
        const int step = strip.lane + i * lanes;
        if (!strip.is_busy || first + step >= lines.steps) break;
        const double coefficient = cell(reach + step) * (is_end(first + step) ? task.after : 1);
        write_as(task.result, task.dtype, origin + (first + step) * lines.inner.value, coefficient);
    }
}
