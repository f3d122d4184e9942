// Two ways to hand a kernel the terms of its windows, tap by tap.
//
// Each takes `read(from, dtype, offset)`, which makes a Cell of an element, and calls `body(output, window)` for a
// thread's outputs. `window.each(visit)` calls `visit(cell, tap, offset in the companion)` for each term.
#pragma once
#include "spans.cuh"

// Where a tap lies.
template <class Index>
struct Spot {
    Index offset = 0, position = 0, companion = 0;
    bool outside = false;

    INLINE void move(const StencilAxis& axis, Index place) {
        Source<Index> source = source_of<true>(axis.border, place);
        outside |= source.outside;
        if (axis.base.value > 1 && !source.outside) outside |= peel(source.input, axis.base) != 0;
        offset += source.input * Index(axis.stride);
        position += source.input * Index(axis.weight);
    }
};

INLINE Spot<i64> spot_of(const Stencil& task, i64 output, i64 tap) {
    Spot<i64> spot;
#pragma unroll 1
    for (int number = 0; number < int(task.rank); ++number) {
        const StencilAxis& axis = task.axes[number];
        const i64 own = peel(output, axis.outputs), step = modulo(divide(tap, axis.place), axis.window);
        spot.move(axis, own * axis.pace + step * axis.dilation);
        spot.companion += own * axis.by_output + step * axis.by_tap;
    }
    return spot;
}

template <class Index>
INLINE bool in_footprint(const Stencil& task, Index tap) {
    return !task.footprint || task.footprint[tap >> 3] & 0x80 >> (tap & 7);
}

template <class Read>
INLINE auto border_cell(const Stencil& task, Read read) {
    return read(task.border_term ? task.border_term : &task.constant, task.terms.dtype, 0);
}

// Replaces the number of the tap that won, which this thread has just stored, with its position.
INLINE void store_position(const Stencil& task, i64 output) {
    if (!task.results.extra || task.results.extra[output] < 0) return;
    const Spot<i64> spot = spot_of(task, output, task.results.extra[output]);
    task.results.extra[output] = spot.outside ? -1 : spot.position;
}

// ---- From global memory, for windows of any size and rank

template <class Read>
struct FarWindow {
    const Stencil& task;
    Read read;
    i64 output;
    int lane, lanes;

    template <class Visit>
    INLINE void each(Visit visit) const {
#pragma unroll 1
        for (i64 tap = lane; tap < task.taps.value; tap += lanes) {
            if (!in_footprint(task, tap)) continue;
            const Spot<i64> spot = spot_of(task, output, tap);
            if (!spot.outside) visit(read(task.terms.values, task.terms.dtype, spot.offset), tap, spot.companion);
            else if (task.fills) visit(border_cell(task, read), tap, spot.companion);
        }
    }
};

struct Far {
    template <class Cell, class Read, class Body>
    static INLINE void windows(const Stencil& task, Read read, Body body) {
        if (thread_number() < task.outputs) body(thread_number(), FarWindow<Read>{task, read, thread_number(), 0, 1});
    }
};

// ---- From shared memory. A block stages the padded patch that its box of outputs reads, so that borders, holes
// and dtypes are dealt with once for each element and not for each tap.

constexpr int PATCH_BYTES = 1 << 15;

template <class Cell>
struct StagedWindow {
    const Stencil& task;
    const Cell* cells;  // from the window's first tap on
    const bool* present;
    int companion;

    INLINE bool has(int cell) const { return task.gapless || present[cell]; }

    template <class Visit>
    INLINE void each(Visit visit) const {
        const Sweep &inner = task.sweeps[0], &middle = task.sweeps[1], &outer = task.sweeps[2];
        const int taps = inner.taps, pitch = inner.pitch, by_tap = inner.by_tap;
#pragma unroll 1
        for (int z = 0, tap = 0; z < int(outer.taps); ++z)
#pragma unroll 1
            for (int y = 0; y < int(middle.taps); ++y, tap += taps) {
                const int cell = z * int(outer.pitch) + y * int(middle.pitch);
                const int offset = companion + z * int(outer.by_tap) + y * int(middle.by_tap);
                const auto take = [&](int x) { visit(cells[cell + x * pitch], tap + x, offset + x * by_tap); };
                if (task.gapless && !task.footprint) {
#pragma unroll 4
                    for (int x = 0; x < taps; ++x) take(x);
                } else {
#pragma unroll 1
                    for (int x = 0; x < taps; ++x)
                        if (in_footprint(task, tap + x) && has(cell + x * pitch)) take(x);
                }
            }
    }
};

struct Staged {
    static constexpr int BATCH = 4;  // loads that a thread has in flight. A full patch is a whole number of batches.

    template <class Cell, class Read, class Body>
    static INLINE void windows(const Stencil& task, Read read, Body body) {
        __shared__ Cell cells[PATCH_BYTES / sizeof(Cell)];
        __shared__ bool present[PATCH_BYTES / sizeof(Cell)];
        __shared__ int corner[sizeof task.axes / sizeof task.axes[0]];  // the box's first output
        const int rank = task.rank;
        if (threadIdx.x == 0)
            for (int number = 0, block = blockIdx.x; number < rank; ++number)
                corner[number] = peel(block, task.axes[number].boxes) * int(task.axes[number].box.value);
        __syncthreads();

        const Cell constant = border_cell(task, read);
#pragma unroll 1
        for (int first = threadIdx.x; first < int(task.patch); first += BATCH * THREADS) {
            Spot<int> spots[BATCH];
            int rest[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i) rest[i] = first + i * THREADS, spots[i].outside = rest[i] >= task.patch;
#pragma unroll 1
            for (int number = 0; number < rank; ++number) {
                const StencilAxis& axis = task.axes[number];
#pragma unroll
                for (int i = 0; i < BATCH; ++i)
                    spots[i].move(axis, corner[number] * int(axis.pace) + peel(rest[i], axis.patch));
            }
            Cell loaded[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; ++i)
                loaded[i] = spots[i].outside ? constant : read(task.terms.values, task.terms.dtype, spots[i].offset);
#pragma unroll
            for (int i = 0; i < BATCH; ++i)
                cells[first + i * THREADS] = loaded[i], present[first + i * THREADS] = !spots[i].outside;
        }
        __syncthreads();

#pragma unroll 1
        for (int within = threadIdx.x; within < int(task.box); within += THREADS) {
            int output = 0, cell = 0, companion = 0;
            bool exists = true;
#pragma unroll 1
            for (int number = 0, rest = within, outputs = 1, pitch = 1; number < rank && exists; ++number) {
                const StencilAxis& axis = task.axes[number];
                const int step = peel(rest, axis.box), own = corner[number] + step;
                exists = own < int(axis.outputs.value);
                output += own * outputs, outputs *= int(axis.outputs.value);
                cell += step * int(axis.pace) * pitch, pitch *= int(axis.patch.value);
                companion += own * int(axis.by_output);
            }
            if (exists) body(output, StagedWindow<Cell>{task, cells + cell, present + cell, companion});
        }
    }
};
