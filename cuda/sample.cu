// Sampling, warping and resizing, with their transposes and their slopes.
#include "points.cuh"
#include "splines.cuh"

// ---- Sampling

// The part of the table that a block's points read, in shared memory. Its bounds are a guess from some of the points,
// so the others may miss it. They, and all of a block whose points lie far apart, read the table itself.
template <class Value>
struct TablePatch {
    static constexpr int CELLS = 46 * 1024 / sizeof(Value);
    const Sampling& task;
    Value* cells;
    int low[3] = {}, sizes[3] = {1, 1, 1};

    INLINE TablePatch(const PointBox& box, const Positions& positions) : task(box.task) {
        __shared__ Value room[CELLS];
        cells = room;
        if (!task.unit) return;
        bound(box, positions);
        shrink_to_fit();
        fill(box);
        __syncthreads();
    }

    INLINE bool holds(const Stamp<Value>& stamp) const {
        bool all = task.unit;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const int first = int(stamp.axes[axis].first) - low[axis];
            if (axis < int(task.rank)) all &= first >= 0 && first + int(task.spline.order) < sizes[axis];
        }
        return all;
    }

    INLINE Value blend(const Stamp<Value>& stamp, int channel) const {
        const int step = is_interleaved() ? task.group.value : 1;
        const int pitches[3] = {step, step * sizes[0], step * sizes[0] * sizes[1]};
        const Value* origin = cells + channel * (is_interleaved() ? 1 : pitches[2] * sizes[2]);
        const auto part = [&](int axis, int tap) {
            return (int(stamp.axes[axis].first) - low[axis] + tap) * pitches[axis];
        };
        Blend<Value> blend(task.spline, stamp);
        stamp.each(task, part, [&](int offset, Value weight) {
            const Value term = origin[offset];
            blend.add(weight, [&] { return term; });
        });
        return blend.sum;
    }

  private:
    INLINE bool is_interleaved() const { return task.lanes.value > 1; }

    // From the first and the last points of a box that lists them, and otherwise from its corners.
    INLINE void bound(const PointBox& box, const Positions& positions) {
        __shared__ int ends[6];  // the first taps' greatest places, and then the negatives of their least
        constexpr int NONE = -0x7fffffff;
        const int thread = threadIdx.x, probes = task.placing == POINTS_LISTED ? 2 : thread < WARP;
        int own[6] = {NONE, NONE, NONE, NONE, NONE, NONE};
        if (thread < 6) ends[thread] = NONE;
        __syncthreads();
#pragma unroll 1
        for (int probe = 0; probe < probes; ++probe) {
            Point point;
            if (task.placing == POINTS_LISTED)
                box.find_numbered(point, divide(probe ? int(task.elements) - THREADS + thread : thread, task.lanes));
            else box.find(point, [&](int axis) { return thread >> axis & 1 ? task.grid[axis].box.value - 1 : 0; });
            double position[3];
            positions.find(point, position);
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                if (axis >= int(task.rank) || position[axis] != position[axis]) continue;
                const double at = clipped<double>(position[axis], 0, task.axes[axis].size - 1);
                const int first = unfolded_taps<Value>(task.spline.order, 0, at).first;
                own[axis] = larger(own[axis], first);
                own[3 + axis] = larger(own[3 + axis], -first);
            }
        }
#pragma unroll
        for (int end = 0; end < 6; ++end) {
            if (end % 3 >= int(task.rank) || !probes) continue;
            own[end] = over_lanes(own[end], WARP, [](int a, int b) { return larger(a, b); });
            if (thread % WARP == 0) atomicMax(&ends[end], own[end]);
        }
        __syncthreads();
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            if (axis >= int(task.rank)) continue;
            const int unit = axis ? 1 : task.unit, size = task.axes[axis].size, taps = task.spline.order + 1;
            low[axis] = larger(lesser(-ends[3 + axis], size - taps), 0) & -unit;
            const int high = lesser((larger(ends[axis], 0) + taps + unit - 1) & -unit, size);
            sizes[axis] = clipped(high - low[axis], 0, 2 * CELLS);
        }
    }

    // A patch that is only a little too large is cut short along its outermost axis.
    INLINE void shrink_to_fit() {
        const i64 wanted = task.group.value * sizes[0] * sizes[1] * sizes[2];
#pragma unroll
        for (int axis = 0; axis < 3; ++axis)
            if (axis == int(task.rank) - 1 && wanted > CELLS)
                sizes[axis] = wanted >= 2 * CELLS ? 0 : sizes[axis] * CELLS / int(wanted);
    }

    INLINE void fill(const PointBox& box) {
        const int volume = sizes[0] * sizes[1] * sizes[2], count = volume * int(task.group.value);
        if (count == 0) return;
        u32 inverses[3];  // which divide numbers as small as these
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) inverses[axis] = (1u << 31) / sizes[axis] + 1;
#pragma unroll 4
        for (int cell = threadIdx.x; cell < count; cell += THREADS) {
            int rest = cell, channel = is_interleaved() ? peel(rest, task.group) : 0;
            i64 offset = box.in_table;
#pragma unroll
            for (int axis = 0; axis < 3; ++axis) {
                if (axis >= int(task.rank)) continue;
                const bool is_last = axis == int(task.rank) - 1 && (is_interleaved() || task.group.value == 1);
                const int next = is_last ? 0 : __umulhi(2 * rest, inverses[axis]);
                offset += (low[axis] + rest - next * sizes[axis]) * task.axes[axis].stride;
                rest = next;
            }
            channel = lesser(channel + rest, box.channels - 1);
            cells[cell] = read_as<Value>(task.table, task.table_dtype, offset + channel * task.channel_strides[0]);
        }
    }
};

template <class Value>
INLINE void sample(const Sampling& task) {
    const Positions positions(task);
    const PointBox box(task);
    const TablePatch<Value> patch(box, positions);
    box.each([&](const Point& point, int lane) {
        double position[3];
        positions.find(point, position);
        const Stamp<Value> stamp(task, position);
        const bool is_staged = patch.holds(stamp);
        const i64 output = box.in_values + point.offset(task);
        box.each_channel(lane, [&](int channel) {
            Value value = Value(bits_as<double>(task.spline.missing));
            if (!stamp.is_lost)
                value = is_staged ? patch.blend(stamp, channel)
                                  : blend_from_table(task, stamp, box.in_table + channel * task.channel_strides[0]);
            if (task.spline.rounds_away) value = trunc(value + copysign(Value(0.5), value));
            write_as(task.values, task.values_dtype, output + channel * task.channel_strides[1], value);
        });
    });
}

// ---- The transpose. Integer atomics add in any order to the same bits, so each sum is kept in fixed point, at a
// scale that a first pass finds from its own terms.

constexpr int NOT_FINITE = 0x7ff, EXPONENT_BIAS = 1022;  // a double is less than 2 ** (its exponent - the bias)
constexpr u64 PLUS_INFINITY = 1, MINUS_INFINITY = 2;     // what a sum that is not finite has met. NaN counts as both.

INLINE void add_term(const FixedSums& sums, i64 slot, double term) {
    if (!sums.high) {
        atomicMax(&sums.tops[slot], int(bits_as<u64>(term) >> 52) & NOT_FINITE);
        return;
    }
    const int top = sums.tops[slot];
    if (top == NOT_FINITE) {
        atomicOr(&sums.high[slot], !(term < infinity()) * PLUS_INFINITY | !(term > -infinity()) * MINUS_INFINITY);
        return;
    }
    const double scaled = ldexp(term, int(sums.bits) + EXPONENT_BIAS - top), high = rint(scaled);
    atomicAdd(&sums.high[slot], u64(i64(high)));
    if (sums.low && scaled != high) atomicAdd(&sums.low[slot], u64(i64(rint((scaled - high) * (1ll << sums.bits)))));
}

INLINE void deposit(const Deposit& task) {
    const Sampling& sampling = task.sampling;
    const Positions positions(sampling);
    const PointBox box(sampling);
    box.each([&](const Point& point, int lane) {
        double position[3];
        positions.find(point, position);
        const Stamp<double> stamp(sampling, position);
        if (stamp.is_lost) return;
        box.each_channel(lane, [&](int channel) {
            const i64 input = box.in_values + point.offset(sampling) + channel * sampling.channel_strides[1];
            const i64 origin = box.in_table + channel * sampling.channel_strides[0];
            const double value = read_as<double>(sampling.values, sampling.values_dtype, input);
            stamp.each_in_table(sampling, [&](i64 offset, double weight) {
                if (weight == 0) return;
                if (task.sums.tops) add_term(task.sums, origin + offset, weight * value);
                else atomicAdd(&task.sums.high[origin + offset], bits_as<u64>(value));
            });
        });
    });
}

INLINE void settle(const Settle& task) {
    const FixedSums& sums = task.sums;
    const i64 slot = thread_number();
    if (slot >= task.count) return;
    const int top = sums.tops[slot];
    const i64 high = sums.high[slot], low = sums.low ? sums.low[slot] : 0;
    double sum = ldexp(high + ldexp(double(low), -int(sums.bits)), top - EXPONENT_BIAS - int(sums.bits));
    if (top == NOT_FINITE)
        sum = high == PLUS_INFINITY ? infinity() : high == MINUS_INFINITY ? -infinity() : not_a_number();
    write_as(task.result, task.dtype, slot, sum);
}

// ---- The gradient for the points

INLINE void sample_slopes(const SampleSlopes& task) {
    const Sampling& sampling = task.sampling;
    const Positions positions(sampling);
    i64 number = thread_number();
    const int lane = peel(number, sampling.lanes), lanes = sampling.lanes.value;
    Point point;
    i64 rest = lesser(number, task.count - 1);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis)
        if (axis < int(sampling.grid_rank)) point.index[axis] = peel(rest, sampling.grid[axis].size);
    double position[3];
    positions.find(point, position);

    each_of(sampling.axes, sampling.rank, [&](const SampledAxis& axis, int slope_axis) {
        const Stamp<double> stamp(sampling, position, slope_axis);
        const i64 batches = number < task.count && !stamp.is_lost ? task.batches : 0;
        double sum = 0;
#pragma unroll 1
        for (i64 batch = lane; batch < batches; batch += lanes) {
            i64 plane = batch;
            const i64 channel = peel(plane, sampling.channels);
            const Offsets starts = visit(sampling.planes, plane);
            const double slope =
                blend_from_table(sampling, stamp, starts.at[0] + channel * sampling.channel_strides[0]);
            const i64 input = starts.at[1] + channel * sampling.channel_strides[1] + point.offset(sampling);
            if (slope != 0) sum = fma(slope, read_as<double>(sampling.values, sampling.values_dtype, input), sum);
        }
        sum = sum_of_lanes(sum, lanes);
        if (lane == 0 && number < task.count) write_as(task.result, task.dtype, axis.row * task.count + number, sum);
    });
}

INLINE void matrix_slopes(const MatrixSlopes& task) {
    const i64 warp = thread_number() / WARP;
    if (warp >= task.warps) return;
    i64 part = warp;
    const i64 column = peel(part, task.columns), row = peel(part, task.rows);
    const i64 end = lesser((part + 1) * task.share, task.count);
    double sum = 0;
    for (i64 point = part * task.share + threadIdx.x % WARP; point < end; point += WARP) {
        i64 rest = point, factor = 1;
        each_of(task.sizes, task.rank, [&](const Divisor& size, int axis) {
            const i64 index = peel(rest, size);
            if (axis == task.rank - 1 - column) factor = index;
        });
        sum = fma(task.slopes[row * task.count + point], double(factor), sum);
    }
    sum = sum_of_lanes(sum);
    if (threadIdx.x % WARP == 0) task.parts[warp] = sum;
}
