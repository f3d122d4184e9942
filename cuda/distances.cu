// Euclidean distances, an axis at a time. Along the first they are gaps between zeros. Along each later one, a step
// takes the lowest of the parabolas that stand on all the steps of its line.
#include "lines.cuh"

INLINE void store_square(const Squares& result, i64 offset, double square) {
    write_as(result.values, result.dtype, offset, result.takes_root ? sqrt(square) * result.unit : square);
}

INLINE void gaps(const Gaps& task) {
    const i64 offset = thread_number();
    if (offset >= task.count) return;
    const i64 step = modulo(divide(offset, task.inner), task.steps);
    const i64 since = read_index(task.since, task.dtype, offset), until = read_index(task.until, task.dtype, offset);
    const double back = since > step ? infinity() : since,
                 ahead = step + until >= task.steps.value ? infinity() : until;
    const double distance = lesser(back, ahead) * task.result.spacing;
    store_square(task.result, offset, distance * distance);
}

// The winner never moves back as the step moves on. So it lies between those of the nearest steps of a coarser launch,
// and a launch tries each parabola about REFINEMENT times, whatever the mask.
INLINE void envelope(const Envelope& task) {
    constexpr int REFINEMENT = 8;
    i64 outer = thread_number();
    if (outer >= task.count) return;
    const i64 inner = peel(outer, task.inner), output = peel(outer, task.outputs), stride = task.inner.value;
    i64 first = 0, last = task.steps - 1;
    if (task.coarser) {
        const i64 known = (task.outputs.value + REFINEMENT - 1) / REFINEMENT;
        const auto winner_at = [&](i64 at) {
            return read_index(task.coarser, task.dtype, (outer * known + at) * stride + inner);
        };
        const i64 next = (output + REFINEMENT - 1) / REFINEMENT;
        const i64 before = winner_at(output / REFINEMENT), after = next < known ? winner_at(next) : last;
        first = lesser(before, after);  // rounding can swap two that tie
        last = larger(before, after);
    }
    const double* square = task.squares + (outer * task.steps + first) * stride + inner;
    double lowest = infinity(), steps = first - output * task.pace;
    i64 winner = first;
#pragma unroll 4
    for (i64 step = first; step <= last; ++step, ++steps) {
        const double distance = steps * task.result.spacing,
                     height = square[(step - first) * stride] + distance * distance;
        winner = height < lowest ? step : winner;
        lowest = lesser(lowest, height);
    }
    if (task.winners) write_index(task.winners, task.dtype, thread_number(), winner);
    else store_square(task.result, thread_number(), lowest);
}
