// Where the points of a sampling lie, and which of them a block takes.
#pragma once
#include "numbers.cuh"

struct Point {
    i64 index[3] = {};  // in the grid, innermost first

    // Among the values.
    INLINE i64 offset(const Sampling& task) const {
        i64 offset = 0;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis)
            if (axis < int(task.grid_rank)) offset += index[axis] * task.grid[axis].stride;
        return offset;
    }
};

// The correctly rounded quotient, by Markstein's correction of a product with the inverse.
INLINE double quotient(double x, double divisor, double inverse) {
    const double estimate = x * inverse, rest = fma(-estimate, divisor, x);
    return rest == rest ? fma(rest, inverse, estimate) : estimate;
}

// Every thread of a block must make one, since they read a matrix together.
struct Positions {
    const Sampling& task;
    const double (*matrix)[4];

    INLINE Positions(const Sampling& sampling) : task(sampling) {
        __shared__ double entries[3][4];
        matrix = entries;
        if (task.placing != POINTS_BY_MATRIX) return;
        const int row = lesser<int>(threadIdx.x / 4, 3), column = threadIdx.x % 4;
        // The compiler would turn tests into subscripts, which put the whole argument on the stack.
        i64 offset = (column >= int(task.grid_rank)) * task.last_column;
        each_of(task.grid, task.grid_rank,
                [&](const GridAxis& axis, int number) { offset += (1 << column >> number & 1) * axis.in_points; });
        each_of(task.axes, task.rank,
                [&](const SampledAxis& axis, int number) { offset += (1 << row >> number & 1) * axis.in_points; });
        if (row < int(task.rank)) entries[row][column] = read_real(task.points, task.points_dtype, offset);
        __syncthreads();
    }

    INLINE void find(const Point& point, double (&position)[3]) const {
#pragma unroll
        for (int number = 0; number < 3; ++number)
            position[number] = number < int(task.rank) ? along(point, number) : 0;
    }

  private:
    INLINE double along(const Point& point, int number) const {
        const SampledAxis& axis = task.axes[number];
        if (task.placing == POINTS_STRETCHED)
            return quotient((point.index[number] + axis.lead) * axis.scale, axis.divisor, axis.inverse) + axis.shift;
        double sum = task.placing == POINTS_BY_MATRIX ? matrix[number][3] : 0;
        i64 offset = axis.in_points;
#pragma unroll
        for (int column = 2; column >= 0; --column) {
            if (column >= int(task.grid_rank)) continue;
            if (task.placing == POINTS_BY_MATRIX) sum += point.index[column] * matrix[number][column];
            offset += point.index[column] * task.grid[column].in_points;
        }
        return task.placing == POINTS_BY_MATRIX ? sum : read_real(task.points, task.points_dtype, offset);
    }
};

// A block's points and channels.
struct PointBox {
    const Sampling& task;
    Point corner;
    i64 in_table, in_values;  // where its first channel starts
    int channels;

    INLINE PointBox(const Sampling& sampling) : task(sampling) {
        int block = blockIdx.x;
        const i64 first = peel(block, task.groups) * task.group.value;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis)
            if (axis < int(task.grid_rank))
                corner.index[axis] = peel(block, task.grid[axis].boxes) * task.grid[axis].box.value;
        const Offsets plane = visit(task.planes, block);
        in_table = plane.at[0] + first * task.channel_strides[0];
        in_values = plane.at[1] + first * task.channel_strides[1];
        channels = lesser(task.group.value, task.channels.value - first);
    }

    // The point that lies so far into the box, and whether the grid has it. If not, the nearest that it has.
    template <class Step>
    INLINE bool find(Point& point, Step step) const {
        bool exists = true;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            if (axis >= int(task.grid_rank)) continue;
            const i64 index = corner.index[axis] + step(axis);
            exists &= index < task.grid[axis].size.value;
            point.index[axis] = lesser(index, task.grid[axis].size.value - 1);
        }
        return exists;
    }

    INLINE bool find_numbered(Point& point, int number) const {
        return find(point, [&](int axis) { return peel(number, task.grid[axis].box); });
    }

    // Calls `body(point, lane)` for this thread's points.
    template <class Body>
    INLINE void each(Body body) const {
#pragma unroll 1
        for (int element = threadIdx.x; element < int(task.elements); element += THREADS) {
            int number = element;
            const int lane = peel(number, task.lanes);
            if (Point point; find_numbered(point, number)) body(point, lane);
        }
    }

    // Calls `body(channel)` for those of a lane.
    template <class Body>
    INLINE void each_channel(int lane, Body body) const {
#pragma unroll 1
        for (int first = 0; first < int(task.group.value) && first + lane < channels; first += int(task.lanes.value))
            body(first + lane);
    }
};
