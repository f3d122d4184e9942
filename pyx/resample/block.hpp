// A block of points, located in a table: where each of their taps lies, and what weight it has.
#pragma once
#include <span>
#include <stdexcept>

#include "resample/rows.hpp"
#include "resample/taps.hpp"
#include "resample/vectors.hpp"

namespace resample {

// A plan, with what follows from it. A point reads the table in `corners`: one for each way to choose a tap on every
// outer axis. Those are all the axes; or all but the last, if a corner takes that one's taps as a run.
struct Stencil : Sampling {
    struct Corner {
        i64 shift;
        int taps[MOST_AXES];
    };

    int rank, outer;
    i64 run, count, item;
    i64 pitch;  // of a row of weights: see `Taps`
    bool wraps;
    std::vector<Corner> corners{{}};

    explicit Stencil(const Sampling& plan)
        : Sampling(plan),
          rank(axes.size()),
          outer(rank - has_runs),
          run(has_runs ? spline.taps : 1),
          count(points.grid.count()),
          item(size_of(table_dtype)),
          pitch(block + VECTOR_BYTES / size_of(working)),
          wraps(spline.extension == Extension::wrap && spline.taps > 1) {
        if (block > MOST_POINTS) throw std::invalid_argument("a block has too many points");
        for (int axis = 0; axis < outer; axis++) {
            std::vector<Corner> longer;
            for (Corner corner : corners)
                for (int tap = 0; tap < std::min(spline.taps, axes[axis].size); tap++) {
                    longer.push_back(corner);
                    longer.back().shift += wraps ? 0 : tap * axes[axis].stride;
                    longer.back().taps[axis] = tap;
                }
            corners = longer;
        }
    }

    i64 corner_count() const { return corners.size(); }

    // Calls body(points) for each block of one span.
    template <class Body>
    void each_block(i64 span, Body body) const {
        const Range blocks = piece_of(ceil_div(count, block), spans, span), all{0, count};
        for (i64 number = blocks.first; number < blocks.end(); number++) body(all.from(number * block, block));
    }

    // Calls body(plane, channels) for each chunk of each of these planes.
    template <class Body>
    void each_chunk(Range some_planes, Body body) const {
        for (i64 plane = some_planes.first; plane < some_planes.end(); plane++)
            for (i64 first = 0; first < channels; first += chunk) body(plane, Range{0, channels}.from(first, chunk));
    }

    // Calls move(at, bytes, stride, count) for runs of the values, where `at` is their place in a dense block.
    template <class Move>
    void each_run_of_values(Range some_points, i64 plane, Range some_channels, Move move) const {
        const i64 width = some_channels.count, stride = values.channel_stride, step = values.points.step();
        const i64 start = values.planes.offset(plane) + some_channels.first * stride, size = size_of(values.dtype);
        values.points.each_run(some_points, [&](Range run, i64 offset) {
            if (width == 1 || step == width * stride)
                return move(run.first * width, (start + offset) * size, width == 1 ? step : stride, run.count * width);
            for (i64 i = 0; i < run.count; i++)
                move((run.first + i) * width, (start + offset + i * step) * size, stride, width);
        });
    }

    template <class T>
    void read_values(const char* from, Range some_points, i64 plane, Range some_channels, T* to) const {
        each_run_of_values(some_points, plane, some_channels, [&](i64 at, i64 bytes, i64 stride, i64 length) {
            Rows<T>::read(values.dtype, from + bytes, stride, to + at, length);
        });
    }

    // Calls body(run, index) for each part of a row of a matrix's grid, with the index of its first point.
    template <class Body>
    ALWAYS_INLINE void each_row(Range some_points, Body body) const {
        const std::vector<i64>& sizes = points.grid.sizes;
        const int last = sizes.size() - 1;
        i64 index[MOST_AXES], rest = some_points.first;
        for (int axis = last; axis > 0; axis--) {
            index[axis] = rest % sizes[axis];
            rest /= sizes[axis];
        }
        index[0] = rest;
        for (i64 at = 0; at < some_points.count;) {
            const i64 length = std::min(some_points.count - at, sizes[last] - index[last]);
            body(Range{at, length}, index);
            at += length;
            index[last] += length;
            for (int axis = last; axis > 0 && index[axis] == sizes[axis]; axis--) {
                index[axis] = 0;
                index[axis - 1]++;
            }
        }
    }
};

// The weights of a block's points, from one set of taps for each axis.
template <class T>
class Weights {
  public:
    const T* corners;   // [corner * pitch + point]
    const T* run;       // [tap * pitch + point]
    const T* constant;  // null if it is 0 throughout

    static i64 bytes(const Stencil& plan) {
        return Arena::bytes(plan.corner_count() * plan.pitch, sizeof(T)) + Arena::bytes(plan.block, sizeof(T));
    }

    Weights() = default;
    Weights(const Stencil& plan, Arena& arena)
        : products_(arena.take<T>(plan.corner_count() * plan.pitch)), constant_(arena.take<T>(plan.block)) {}

    void combine(const Stencil& plan, const Taps<T>* const* taps, i64 count) {
        run = taps[plan.rank - 1]->weights;
        corners = plan.outer == 1 || !plan.weighs_corners ? taps[0]->weights : products(plan, taps, count);
        constant = constant_weights(plan, taps, count);
    }

  private:
    const T* products(const Stencil& plan, const Taps<T>* const* taps, i64 count) {
        T* to = products_;
        for (const Stencil::Corner& corner : plan.corners) {
            const auto along = [&](int axis) { return taps[axis]->weights + corner.taps[axis] * plan.pitch; };
            if (plan.outer == 0) fill(to, count, T(1));
            for (int axis = 1; axis < plan.outer; axis++) {
                const T *a = axis == 1 ? along(0) : to, *b = along(axis);
                for (i64 at = 0; at < count; at += LANES<T>) store(to + at, load(a + at) * load(b + at));
            }
            to += plan.pitch;
        }
        return products_;
    }

    // A tap reads the constant if it is outside along any axis.
    const T* constant_weights(const Stencil& plan, const Taps<T>* const* taps, i64 count) {
        const T* so_far = nullptr;
        T all = 1;  // the total weight along the axes so far
        for (const Taps<T>* along : std::span(taps, plan.rank)) {
            const T *const outside = along->outside.values, total = along->total;
            if (so_far && outside) {
                for (i64 at = 0; at < count; at += LANES<T>) {
                    const Vec<T> before = load(so_far + at);
                    store(constant_ + at, multiply_add(all - before, load(outside + at), before * total));
                }
                so_far = constant_;
            } else if (outside) so_far = all ? outside : nullptr;  // a total is 1, or for slopes 0
            else if (!total) so_far = nullptr;
            all *= total;
        }
        return so_far;
    }

    T *products_, *constant_;
};

template <class T>
class Block {
  public:
    using Offset = Bits<T>;

    const Stencil& plan;
    Range points{};
    i64 padded = 0;  // their number, in whole vectors. The spare lanes do no harm.
    Taps<T> taps[MOST_AXES];
    Rare<T> lost;

    static i64 bytes(const Stencil& plan) {
        return plan.rank * Taps<T>::bytes(plan.pitch) + Arena::bytes(plan.pitch, sizeof(T)) +
               Arena::bytes(plan.block, sizeof(Ramps::Ramp)) + Arena::bytes(offset_count(plan), sizeof(Offset));
    }

    Block(const Stencil& plan, const char* given, Arena& arena)
        : plan(plan),
          lost{arena.take<T>(plan.pitch), plan.pitch},
          given_(given),
          positions_(arena.take<Ramps::Ramp>(plan.block)),
          offsets_(arena.take<Offset>(offset_count(plan))) {
        for (int axis = 0; axis < plan.rank; axis++) {
            taps[axis] = Taps<T>::in(arena, plan.pitch);
            if (plan.points.is_matrix)
                Rows<double>::read(plan.points.dtype, row_of(axis), plan.points.column_stride, matrix_[axis],
                                   plan.points.grid.sizes.size() + 1);
        }
    }

    void move_to(Range some_points) {
        points = some_points;
        padded = round_up(points.count, LANES<T>);
        lost.clear();
    }

    // With `slopes`, it also finds the derivatives of the weights.
    void locate_along(int axis, Taps<T>* slopes = nullptr) {
        const SampledAxis& along = plan.axes[axis];
        const auto locate_at = [&](const auto& positions) {
            locate(plan.spline, along.basis, along.size, positions, taps[axis], lost);
            if (slopes) locate(plan.spline, along.slope, along.size, positions, *slopes, lost);
        };
        if (plan.points.is_matrix && plan.points.grid.sizes.back() < SHORTEST_RAMP) locate_at(transformed(axis));
        else if (plan.points.is_matrix) locate_at(ramps(axis));
        else if (plan.points.in_double) locate_at(listed<double>(axis));
        else locate_at(listed<T>(axis));
    }

    // Once all axes are located.
    void find_offsets() {
        if (plan.rank == 1) find_offsets<1>();
        else if (plan.rank == 2) find_offsets<2>();
        else find_offsets<3>();
    }

    // In bytes, to which the corner's shift must be added.
    const Offset* offsets(i64 corner) const { return offsets_ + (plan.wraps ? corner * plan.block : 0); }

    // With `slopes`, those stand in for the taps of that axis.
    void weigh(Weights<T>& weights, int axis = 0, const Taps<T>* slopes = nullptr) const {
        const Taps<T>* chosen[MOST_AXES] = {taps, taps + 1, taps + 2};
        if (slopes) chosen[axis] = slopes;
        weights.combine(plan, chosen, padded);
    }

  private:
    static constexpr i64 SHORTEST_RAMP = 4;  // that is worth a vector of its own

    static i64 offset_count(const Stencil& plan) { return (plan.wraps ? plan.corner_count() : 1) * plan.block; }

    template <int RANK>
    void find_offsets() {
        const T* cells[RANK];
        i64 strides[RANK];
        unrolled<RANK>([&](int axis) INLINE_LAMBDA {
            cells[axis] = taps[axis].cells;
            strides[axis] = plan.axes[axis].stride;
        });
        const auto fill_in = [&, count = padded](Offset* to, auto place_of) INLINE_LAMBDA {
            for (i64 at = 0; at < count; at += LANES<T>) {
                Vec<Offset> sum{};
                unrolled<RANK>([&](int axis) INLINE_LAMBDA {
                    sum += times_stride<T>(place_of(axis, load(cells[axis] + at)), strides[axis]);
                });
                store(to + at, sum);
            }
        };
        if (!plan.wraps) return fill_in(offsets_, [](int, Vec<T> first) INLINE_LAMBDA { return first; });
        for (i64 corner = 0; corner < plan.corner_count(); corner++)
            fill_in(offsets_ + corner * plan.block, [&](int axis, Vec<T> first) INLINE_LAMBDA {
                const Vec<T> places = first + T(plan.corners[corner].taps[axis]);
                return places >= T(plan.axes[axis].size) ? places - T(plan.axes[axis].size) : places;
            });
    }

    const char* row_of(int axis) const {
        return given_ + plan.axes[axis].coordinate * plan.points.coordinate_stride * size_of(plan.points.dtype);
    }

    template <class Position>
    Listed<Position> listed(int axis) {
        const Walk& grid = plan.points.grid;
        const DType dtype = plan.points.dtype;
        if (stores<Position>(dtype) && grid.sizes.size() == 1 && grid.step() == 1 && points.count == padded)
            return {reinterpret_cast<const Position*>(row_of(axis)) + points.first, padded};
        Position* const to = static_cast<Position*>(positions_);
        grid.each_run(points, [&](Range run, i64 offset) {
            Rows<Position>::read(dtype, row_of(axis) + offset * size_of(dtype), grid.step(), to + run.first, run.count);
        });
        return with_spare_lanes(to);
    }

    template <class Position>
    Listed<Position> with_spare_lanes(Position* positions) const {
        std::fill(positions + points.count, positions + padded, positions[points.count - 1]);
        return {positions, padded};
    }

    // Calls body(ramp, step) for each row of the grid, and returns that step. The terms are added in SciPy's order, so
    // that a position which is almost a tie goes the same way.
    double each_ramp(int axis, auto body) const {
        const double* const row = matrix_[axis];
        const int last = plan.points.grid.sizes.size() - 1;
        plan.each_row(points, [&](Range run, const i64* index) INLINE_LAMBDA {
            double start = row[last + 1];
            for (int column = 0; column < last; column++) start += double(index[column]) * row[column];
            body(Ramps::Ramp{run, start, double(index[last])}, row[last]);
        });
        return row[last];
    }

    Ramps ramps(int axis) {
        Ramps::Ramp* const found = static_cast<Ramps::Ramp*>(positions_);
        i64 count = 0;
        const double step = each_ramp(axis, [&](Ramps::Ramp ramp, double) INLINE_LAMBDA { found[count++] = ramp; });
        found[count - 1].points.count += padded - points.count;
        return {found, count, step};
    }

    Listed<double> transformed(int axis) {
        double* const to = static_cast<double*>(positions_);
        each_ramp(axis, [=](Ramps::Ramp ramp, double step) INLINE_LAMBDA {
            for (i64 i = 0; i < ramp.points.count; i++)
                to[ramp.points.first + i] = ramp.start + (ramp.first + double(i)) * step;
        });
        return with_spare_lanes(to);
    }

    const char* given_;
    void* positions_;  // or ramps
    Offset* offsets_;
    double matrix_[MOST_AXES][MOST_AXES + 1];
};

}  // namespace resample
