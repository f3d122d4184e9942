// A block takes a box of outputs, and stages the patch that they read in shared memory. So each input is loaded about
// once, and borders, holes and dtypes are dealt with once for each element and not for each tap.
#pragma once
#include "spans.cuh"

constexpr int PATCH_AXES = 5, PATCH_BYTES = 48 << 10;
constexpr int RUN = 7;  // neighbouring windows that a thread takes. It is odd, so that lanes use different banks.

INLINE char* patch_memory() {
    __shared__ Pack<u64, 2> memory[PATCH_BYTES / 16];
    return reinterpret_cast<char*>(memory);
}

template <class T>
INLINE T* in_patch(int byte = 0) {
    return reinterpret_cast<T*>(patch_memory() + byte);
}

// Where a place lies in the operand.
template <class Index>
struct Spot {
    Index offset = 0, position = 0;
    bool outside = false;

    INLINE void move(const Track& track, Index place) {
        Source<Index> source = source_of<true>(track.border, place);
        outside |= source.outside;
        if (track.base.value > 1) outside |= peel(source.input, track.base) != 0;
        offset += source.input * Index(track.stride);
        position += source.input * Index(track.weight);
    }
};

struct Point {
    int at[PATCH_AXES];
};

INLINE Point point_of(const Lattice& lattice, int column, int line) {
    const int fixed = lattice.fixed, last = lattice.last;
    Point point;
#pragma unroll
    for (int axis = 0; axis < PATCH_AXES; ++axis) {
        if (axis > last) point.at[axis] = 0;
        else if (axis < fixed) point.at[axis] = peel(column, lattice.sizes[axis]);
        else point.at[axis] = axis < last ? peel(line, lattice.sizes[axis]) : line;
    }
    return point;
}

INLINE int cell_of(const Lattice& lattice, const Point& point) {
    int cell = lattice.first;
#pragma unroll
    for (int axis = 0; axis < PATCH_AXES; ++axis) cell += point.at[axis] * int(lattice.pitches[axis]);
    return cell;
}

// This thread's column of a lattice, and its first line. What depends on the column alone is computed once.
struct Seat {
    int column, line = threadIdx.x;

    INLINE Seat(const Lattice& lattice) {
        column = peel(line, lattice.width);
        if (line >= int(lattice.step)) line = lattice.lines;
    }
};

template <class Body>
INLINE void each_point(const Lattice& lattice, Body body) {
    const Seat seat(lattice);
#pragma unroll 1
    for (int line = seat.line; line < int(lattice.lines); line += int(lattice.step))
        body(point_of(lattice, seat.column, line));
}

template <class Index>
struct Box {
    const Patch& patch;
    Index numbers[PATCH_AXES] = {};  // of this box along each axis

    INLINE Box(const Patch& of) : patch(of) {
        int block = blockIdx.x;
        each_axis([&](const PatchAxis& axis, int a) { numbers[a] = peel(block, axis.boxes); });
    }

    template <class Body>
    INLINE void each_axis(Body body) const {
#pragma unroll
        for (int a = 0; a < PATCH_AXES; ++a)
            if (a < int(patch.rank)) body(patch.axes[a], a);
    }

    // An output's coordinate in the result.
    INLINE Index own(const Point& point, int a) const { return numbers[a] * Index(patch.axes[a].box) + point.at[a]; }

    INLINE Spot<Index> spot_at(int column, int line) const {
        const Point point = point_of(patch.places, column, line);
        Spot<Index> spot;
        each_axis([&](const PatchAxis& axis, int a) {
            const Index leap = axis.split && point.at[a] >= int(axis.split) ? Index(axis.leap) : 0;
            spot.move(axis.track, numbers[a] * Index(axis.advance) + point.at[a] + leap);
        });
        return spot;
    }

    // Calls `put(cell, load(spot), is_outside)` for each place. Every spot is safe to read, so no branch keeps the
    // loads of a batch from overlapping.
    template <class Load, class Put>
    INLINE void stage(Load load, Put put) const {
        using Cell = decltype(load(Spot<Index>{}));
        constexpr int MOST = sizeof(Cell) > 16 ? 2 : 8;
        const Seat seat(patch.places);
        const int lines = patch.places.lines, step = patch.places.step, batch = lesser<int>(patch.batch, MOST);
#pragma unroll 1
        for (int line = seat.line; line < lines; line += batch * step) {
            Cell cells[MOST];
            bool outside[MOST];
#pragma unroll
            for (int i = 0; i < MOST; ++i) {
                if (i >= batch) break;
                const Spot<Index> spot = spot_at(seat.column, lesser(line + i * step, lines - 1));
                cells[i] = load(spot);
                outside[i] = spot.outside;
            }
#pragma unroll
            for (int i = 0; i < MOST; ++i) {
                if (i >= batch || line + i * step >= lines) break;
                put((line + i * step) * int(patch.places.width.value) + seat.column, cells[i], outside[i]);
            }
        }
    }

    // Calls `body(offset in the result, point, first cell of its window)` for each output.
    template <class Body>
    INLINE void each_output(Body body) const {
        each_point(patch.outputs, [&](const Point& point) {
            i64 offset = 0;
            bool exists = true;
            Point window = point;
            each_axis([&](const PatchAxis& axis, int a) {
                exists &= own(point, a) < Index(axis.outputs);
                offset += i64(own(point, a)) * Index(axis.output_stride);
                window.at[a] = divide(point.at[a], axis.spread);
            });
            if (exists) body(offset, point, cell_of(patch.outputs, window));
        });
    }
};

// Replaces each window's first cell with its result, which `compute(first cell, point)` gives for RUN windows. Runs are
// taken in order and read only forwards, so those of one turn overwrite nothing that a later turn needs.
template <class Cell, class Compute>
INLINE void sweep_in_place(const Sweep& sweep, Cell* cells, Compute compute) {
    const Lattice& runs = sweep.runs;
    const Seat seat(runs);
#pragma unroll 1
    for (int done = 0; done < int(runs.lines); done += int(runs.step)) {
        const bool busy = seat.line + done < int(runs.lines);
        const Point point = point_of(runs, seat.column, seat.line + done);
        const int first = cell_of(runs, point);
        Pack<Cell, RUN> results;
        if (busy) results = compute(cells + first, point);
        __syncthreads();
        if (!busy) continue;
#pragma unroll
        for (int i = 0; i < RUN; ++i) cells[first + i * int(sweep.output_pitch)] = results.at[i];
    }
    __syncthreads();
}

template <class Index>
struct Tap {
    Index number, companion;
    int cell;  // from the window's first
};

template <int OUTER, int INNER, class Visit>
INLINE void nested_taps(const Patch& patch, Visit visit) {
    const TapLoop &inner = patch.loops[0], &middle = patch.loops[1], &outer = patch.loops[2];
    const int width = inner.taps.value, height = middle.taps.value, depth = outer.taps.value;
#pragma unroll(OUTER)
    for (int z = 0; z < depth; ++z)
#pragma unroll(OUTER)
        for (int y = 0; y < height; ++y)
#pragma unroll(INNER)
            for (int x = 0; x < width; ++x) {
                const int companion = z * int(outer.by_tap) + y * int(middle.by_tap) + x * int(inner.by_tap);
                const int cell = z * int(outer.pitch) + y * int(middle.pitch) + x * int(inner.pitch);
                visit(Tap<int>{(z * height + y) * width + x, companion, cell});
            }
}

// Of the axes that no sweep has reduced.
template <class Visit>
INLINE void each_tap(const Patch& patch, Visit visit) {
    if constexpr (!IS_VARIANT) nested_taps<1, 1>(patch, visit);
    else if (patch.unrolled) nested_taps<128, 128>(patch, visit);
    else nested_taps<1, 8>(patch, visit);
}
