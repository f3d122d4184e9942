// Two ways to hand a kernel the terms of its windows, tap by tap: from a patch, and from global memory.
//
// `read(from, dtype, offset)` makes a Cell of an element. `window.each(visit)` calls `visit(cell, tap)` for each term.
#pragma once
#include "patches.cuh"

template <class Value>
struct ReadAs {
    INLINE Value operator()(const void* from, int dtype, i64 offset) const {
        return read_as<Value>(from, dtype, offset);
    }
};

template <class Index>
INLINE bool in_footprint(const Filter& filter, Index tap) {
    if (filter.footprint) return filter.footprint[tap >> 3] & 0x80 >> (tap & 7);
    return tap >= 128 || !((tap < 64 ? filter.holes[0] : filter.holes[1]) >> (tap & 63) & 1);
}

template <class Read>
INLINE auto border_cell(const Filter& filter, Read read) {
    if (filter.border_term) return read(filter.border_term, filter.terms.dtype, 0);
    return read(&filter.constant, filter.terms.dtype, 0);
}

// Replaces the number of the tap that won, which this thread has just stored, with its position.
template <class Window>
INLINE void store_position(const Results& results, i64 output, const Window& window) {
    if (!results.extra || results.extra[output] < 0) return;
    const auto spot = window.spot_of(results.extra[output]);
    results.extra[output] = spot.outside ? -1 : spot.position;
}

// ---- From global memory, for windows of any size and rank

// The taps of one lane. Only the outer loop, which takes the window's rows along one axis, looks at the other axes.
template <class Read>
struct FarWindow {
    using Index = i64;
    const Far& task;
    Read read;
    i64 output, lane = 0;

    INLINE Spot<i64> spot_of(i64 tap) const {
        Spot<i64> spot;
        i64 rest = output;
        each_of(task.axes, task.rank, [&](const FarAxis& axis, int) {
            const i64 own = peel(rest, axis.outputs), step = modulo(divide(tap, axis.place), axis.window);
            spot.move(axis.track, own * axis.pace + step * axis.dilation);
        });
        return spot;
    }

    INLINE auto at(const Spot<i64>& spot) const {
        const Terms& terms = task.filter.terms;
        return spot.outside ? border_cell(task.filter, read) : read(terms.values, terms.dtype, spot.offset);
    }
    INLINE auto at(const Tap<i64>& tap) const { return at(spot_of(tap.number)); }

    template <class Value>
    INLINE Value companion(const Tap<i64>& tap) const {
        return read_as<Value>(task.filter.companion.values, task.filter.companion.dtype, tap.companion);
    }

    template <class Visit>
    INLINE void each(Visit visit) const {
        const FarAxis& along = task.along;
        i64 row = lane;
        const i64 first_step = peel(row, task.lanes_along);
#pragma unroll 1
        for (; row < task.rows; row += task.lanes_across) {
            Spot<i64> start;
            i64 outputs = output, steps = row, number = 0, companion = 0, first_place = 0;
            each_of(task.axes, task.rank, [&](const FarAxis& axis, int a) {
                const i64 own = peel(outputs, axis.outputs);
                companion += own * axis.by_output;
                if (a == int(task.inner)) {
                    first_place = own * axis.pace;
                    return;
                }
                const i64 step = peel(steps, axis.window);
                start.move(axis.track, own * axis.pace + step * axis.dilation);
                number += step * axis.place.value;
                companion += step * axis.by_tap;
            });
#pragma unroll 1
            for (i64 step = first_step; step < along.window.value; step += task.lanes_along.value) {
                const Tap<i64> tap{number + step * along.place.value, companion + step * along.by_tap};
                Spot<i64> spot = start;
                spot.move(along.track, first_place + step * along.dilation);
                if (in_footprint(task.filter, tap.number) && (task.filter.fills || !spot.outside)) visit(at(spot), tap);
            }
        }
    }
};

// Calls `body(output, window)` for this thread's output.
template <class Read, class Body>
INLINE void each_window(const Far& task, Read read, Body body) {
    if (thread_number() < task.outputs.value) body(thread_number(), FarWindow<Read>{task, read, thread_number()});
}

// ---- From a patch

template <class Cell>
struct StagedWindow {
    using Index = int;
    const Staged& task;
    const Box<int>& box;
    int first = 0, first_companion = 0;
    bool has_gaps = false;  // otherwise a tap that reads nothing is taken for a term

    INLINE Cell at(const Tap<int>& tap) const { return in_patch<Cell>()[first + tap.cell]; }
    INLINE bool has(const Tap<int>& tap) const {
        return !has_gaps || in_patch<bool>(task.present_at)[first + tap.cell];
    }

    template <class Value>
    INLINE Value companion(const Tap<int>& tap) const {
        return in_patch<Value>(task.companions_at)[first_companion + tap.companion];
    }

    INLINE Spot<int> spot_of(int tap) const {
        int line = first;
#pragma unroll
        for (const TapLoop& loop : task.patch.loops) line += peel(tap, loop.taps) * int(loop.pitch);
        const int column = peel(line, task.patch.places.width);
        return box.spot_at(column, line);
    }

    template <class Visit>
    INLINE void each(Visit visit) const {
        each_tap(task.patch, [&](const Tap<int>& tap) {
            if (in_footprint(task.filter, tap.number) && has(tap)) visit(at(tap), tap);
        });
    }
};

// Stages the terms, and the companions that the box reads, as Cells. The caller adds the barrier.
template <class Read>
INLINE void stage_terms(const Staged& task, const Box<int>& box, Read read) {
    const Terms &terms = task.filter.terms, &companion = task.filter.companion;
    const auto constant = border_cell(task.filter, read);
    using Cell = decltype(read(nullptr, 0, 0));
    box.stage([&](const Spot<int>& spot) { return read(terms.values, terms.dtype, spot.offset); },
              [&](int cell, Cell term, bool is_outside) {
                  in_patch<Cell>()[cell] = is_outside ? constant : term;
                  if (task.present_at) in_patch<bool>(task.present_at)[cell] = !is_outside;
              });
    if (!companion.values) return;
    each_point(task.companions, [&](const Point& point) {
        int offset = 0;
        box.each_axis([&](const PatchAxis& axis, int a) {
            offset += point.at[a] * int(axis.by_tap);
            offset += lesser(box.own(point, a), int(axis.outputs) - 1) * int(axis.by_output);
        });
        const Cell value = read_as<Cell>(companion.values, companion.dtype, offset);
        in_patch<Cell>(task.companions_at)[cell_of(task.companions, point)] = value;
    });
}

template <class Cell, class Body>
INLINE void each_staged_window(const Staged& task, const Box<int>& box, Body body) {
    box.each_output([&](i64 output, const Point& point, int first) {
        int companion = 0;
        box.each_axis([&](const PatchAxis& axis, int a) { companion += point.at[a] * int(axis.companion_pitch); });
        body(output, StagedWindow<Cell>{task, box, first, companion, task.present_at != 0});
    });
}

// Calls `body(output, window)` for each of this thread's outputs.
template <class Read, class Body>
INLINE void each_window(const Staged& task, Read read, Body body) {
    const Box<int> box(task.patch);
    stage_terms(task, box, read);
    __syncthreads();
    each_staged_window<decltype(read(nullptr, 0, 0))>(task, box, body);
}
