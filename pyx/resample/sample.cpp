// The kernels that read a table at points: for its values, and for its slopes.
#include "core/lanes.hpp"
#include "resample/block.hpp"
#include "resample/packed.hpp"

namespace resample {
namespace {

// Gives the values at a block's points, for one chunk of one plane at a time.
template <class T>
class Interpolator {
  public:
    static i64 bytes(const Stencil& plan) {
        return Arena::bytes(plan.block * plan.chunk, sizeof(T)) + Arena::bytes(runs_count(plan), sizeof(T)) +
               Arena::bytes(2 * stored_bytes(plan), 1);
    }

    Interpolator(const Block<T>& block, const char* table, Arena& arena)
        : block_(block),
          plan_(block.plan),
          table_(table),
          run_(plan_.run * plan_.channels),
          together_(plan_.wraps || plan_.corner_count() % 2 ? 1 : 2),
          copy_(run_copier<Bits<T>>(run_ * plan_.item, together_)),
          loops_(PackedLoops<T>::of(plan_.channels, plan_.run, plan_.table_dtype)),
          values_(arena.take<T>(plan_.block * plan_.chunk)),
          runs_(arena.take<T>(runs_count(plan_))),
          stored_(arena.take<char>(2 * stored_bytes(plan_))) {}

    void fetch(i64 plane, Range channels) {
        start_ = table_ + plan_.planes.offset(plane) + channels.first * plan_.item;
        width_ = channels.count;
        if (!is_packed(plan_)) return;
        Fetch<Bits<T>> fetch{nullptr, block_.padded, run_ * plan_.item, table_ + plan_.end};
        for (i64 first = 0; first < plan_.corner_count(); first += together_) {
            fetch.offsets = block_.offsets(first);
            for (i64 i = 0; i < together_; i++) {
                fetch.from[i] = start_ + plan_.corners[first + i].shift;
                fetch.to[i] = loops_.converts
                                  ? stored_ + i * stored_bytes(plan_)
                                  : reinterpret_cast<char*>(runs_) + (first + i) * plan_.pitch * fetch.bytes;
            }
            copy_(fetch);
            for (i64 i = 0; loops_.converts && i < together_; i++)
                Rows<T>::read(plan_.table_dtype, fetch.to[i], 1, runs_ + (first + i) * plan_.pitch * run_,
                              fetch.count * run_);
        }
    }

    // By point, then by channel.
    T* values(const Weights<T>& weights) { return is_packed(plan_) ? packed(weights) : by_rows(weights); }

    // In the place of both of those, for a block of whole vectors whose values need only be copied to the result.
    void move(const Weights<T>& weights, i64 plane, char* to) const {
        const i64 count = block_.padded;
        copy_({block_.offsets(0),
               count,
               run_ * plan_.item,
               table_ + plan_.end,
               {table_ + plan_.planes.offset(plane)},
               {to}});
        if (weights.constant) loops_.replace_stored(weights.constant, pad(), count, to);
        if (block_.lost.values) loops_.replace_stored(block_.lost.values, missing(), count, to);
    }

  private:
    static bool is_packed(const Stencil& plan) { return plan.channels <= MOST_PACKED; }

    static i64 runs_count(const Stencil& plan) {
        if (!is_packed(plan)) return plan.chunk;
        return std::max<i64>(plan.corner_count(), 1) * plan.pitch * plan.run * plan.channels;
    }

    static i64 stored_bytes(const Stencil& plan) {
        return is_packed(plan) ? plan.pitch * plan.run * plan.channels * plan.item : 0;
    }

    bool is_nearest() const { return plan_.spline.taps == 1; }
    T pad() const { return from_bits<T>(plan_.spline.pad); }
    T missing() const { return from_bits<T>(plan_.spline.missing); }

    T* packed(const Weights<T>& weights) {
        const i64 count = block_.padded;
        T* const to = is_nearest() ? runs_ : values_;
        if (!is_nearest())
            loops_.weigh({runs_, weights.corners, weights.run, plan_.corner_count(), count, plan_.pitch}, to);
        if (weights.constant && is_nearest()) loops_.replace(weights.constant, pad(), count, to);
        else if (weights.constant) loops_.add(weights.constant, pad(), count, to);
        if (block_.lost.values) loops_.replace(block_.lost.values, missing(), count, to);
        return to;
    }

    T* by_rows(const Weights<T>& weights) {
        for (i64 point = 0; point < block_.points.count; point++) {
            WeightedRow<T> rows[4 * 4 * 4];
            i64 terms = 0;
            for (i64 corner = 0; corner < plan_.corner_count(); corner++) {
                const T weight = weights.corners[corner * plan_.pitch + point];
                rows[terms] = {start_ + plan_.corners[corner].shift + block_.offsets(corner)[point], weight};
                terms += weight != 0;
            }
            T* const to = values_ + point * width_;
            const T share = weights.constant ? weights.constant[point] : 0;
            if (block_.lost.values && block_.lost.values[point]) std::fill_n(to, width_, missing());
            else if (is_nearest() && share) std::fill_n(to, width_, pad());
            else if (is_nearest()) Rows<T>::read(plan_.table_dtype, rows[0].start, 1, to, width_);
            else Rows<T>::blend(plan_.table_dtype, rows, terms, 1, share ? share * pad() : 0, to, width_, runs_);
        }
        return values_;
    }

    const Block<T>& block_;
    const Stencil& plan_;
    const char *table_, *start_ = nullptr;
    i64 run_, width_ = 0;
    i64 together_;  // corners that are copied at once
    void (*copy_)(const Fetch<Bits<T>>&);
    PackedLoops<T> loops_;
    T *values_, *runs_;
    char* stored_;
};

// Arrays: the table, the points and the result.
template <class T>
struct Sample : Kernel {
    const Stencil plan;

    explicit Sample(const Sampling& given) : plan(given) {}

    bool run(char* const* arrays, const Team& team) const override {
        const i64 scratch = Block<T>::bytes(plan) + Weights<T>::bytes(plan) + Interpolator<T>::bytes(plan);
        team.run(plan.spans * plan.plane_groups, scratch, [&](i64 task, char* room) {
            Arena arena(room);
            Block<T> block(plan, arrays[1], arena);
            Weights<T> weights(plan, arena);
            Interpolator<T> interpolator(block, arrays[0], arena);
            const Range planes = piece_of(plan.planes.count(), plan.plane_groups, task / plan.spans);
            plan.each_block(task % plan.spans, [&](Range points) {
                block.move_to(points);
                for (int axis = 0; axis < plan.rank; axis++) block.locate_along(axis);
                block.find_offsets();
                block.weigh(weights);
                plan.each_chunk(planes, [&](i64 plane, Range channels) {
                    if (plan.moves && points.count == block.padded) {
                        const i64 first = plan.values.planes.offset(plane) + points.first * plan.channels;
                        return interpolator.move(weights, plane, arrays[2] + first * plan.item);
                    }
                    interpolator.fetch(plane, channels);
                    T* const values = interpolator.values(weights);
                    plan.each_run_of_values(points, plane, channels, [&](i64 at, i64 bytes, i64 stride, i64 count) {
                        Rows<T>::write(plan.values.dtype, values + at, arrays[2] + bytes, stride, count,
                                       plan.spline.rounds_away);
                    });
                });
            });
        });
        return true;
    }
};

// The gradient for the points or the matrix. Arrays: the table, the points, the cotangent and the result.
template <class T>
struct Slopes : Kernel {
    using Matrix = std::array<std::array<double, MOST_AXES + 1>, MOST_AXES>;

    const Stencil plan;
    const DType dtype;

    Slopes(const Sampling& given, DType dtype) : plan(given), dtype(dtype) {}

    bool run(char* const* arrays, const Team& team) const override {
        const i64 piece = Arena::bytes(plan.block * plan.chunk, sizeof(T));
        const i64 scratch = Block<T>::bytes(plan) + Interpolator<T>::bytes(plan) + piece +
                            plan.rank * (Taps<T>::bytes(plan.pitch) + Weights<T>::bytes(plan) + piece);
        const Buffer<Matrix> sums(team, plan.spans);
        team.run(plan.spans, scratch, [&](i64 span, char* room) { sums[span] = run_span(arrays, span, Arena(room)); });
        if (plan.points.is_matrix) write_matrix(sums, arrays[3]);
        return true;
    }

    Matrix run_span(char* const* arrays, i64 span, Arena arena) const {
        Block<T> block(plan, arrays[1], arena);
        Interpolator<T> interpolator(block, arrays[0], arena);
        T *const cotangents = arena.take<T>(plan.block * plan.chunk), *products[MOST_AXES];
        Taps<T> slopes[MOST_AXES];
        Weights<T> weights[MOST_AXES];
        for (int axis = 0; axis < plan.rank; axis++) {
            slopes[axis] = Taps<T>::in(arena, plan.pitch);
            weights[axis] = Weights<T>(plan, arena);
            products[axis] = arena.take<T>(plan.block * plan.chunk);
        }
        Matrix sums{};
        plan.each_block(span, [&](Range points) {
            block.move_to(points);
            for (int axis = 0; axis < plan.rank; axis++) block.locate_along(axis, slopes + axis);
            block.find_offsets();
            for (int axis = 0; axis < plan.rank; axis++) {
                block.weigh(weights[axis], axis, slopes + axis);
                fill(products[axis], points.count * plan.chunk, T(0));
            }
            plan.each_chunk({0, plan.planes.count()}, [&](i64 plane, Range channels) {
                interpolator.fetch(plane, channels);
                plan.read_values(arrays[2], points, plane, channels, cotangents);
                for (int axis = 0; axis < plan.rank; axis++)
                    add_products(interpolator.values(weights[axis]), cotangents, points.count, channels.count,
                                 products[axis]);
            });
            for (int axis = 0; axis < plan.rank; axis++) {
                const i64 coordinate = plan.axes[axis].coordinate;
                sum_channels(products[axis], points.count);
                if (plan.points.is_matrix) add_moments(products[axis], points, sums[coordinate]);
                else {
                    char* const to = arrays[3] + (coordinate * plan.count + points.first) * size_of(dtype);
                    Rows<T>::write(dtype, products[axis], to, 1, points.count);
                }
            }
        });
        return sums;
    }

    // The sums have `chunk` channels, and the factors `width`.
    void add_products(const T* slopes, const T* cotangents, i64 points, i64 width, T* sums) const {
        const i64 rows = width == plan.chunk ? 1 : points;
        for (i64 row = 0; row < rows; row++)
            each_vector<T>(points * width / rows, [&](i64 at, auto access) INLINE_LAMBDA {
                T* const sum = sums + row * plan.chunk + at;
                const i64 place = row * width + at;
                access.put(sum, add_term(access.get(sum), access.get(slopes + place), access.get(cotangents + place)));
            });
    }

    void sum_channels(T* values, i64 points) const {
        if (plan.chunk == 1) return;
        for (i64 point = 0; point < points; point++) {
            T sum = 0;
            for (i64 channel = 0; channel < plan.chunk; channel++) sum += values[point * plan.chunk + channel];
            values[point] = sum;
        }
    }

    // A row of the matrix has the sum of the gradients times each index, and then their plain sum.
    void add_moments(const T* gradients, Range points, std::array<double, MOST_AXES + 1>& row) const {
        const int last = plan.points.grid.sizes.size() - 1;
        plan.each_row(points, [&](Range run, const i64* index) {
            Vec<double> totals{}, moments{};
            each_vector<double>(run.count, [&](i64 at, auto access) INLINE_LAMBDA {
                const Vec<double> values = load_as<double>(access, gradients + run.first + at);
                totals += values;
                moments = multiply_add(values, iota<double>() + double(index[last] + at), moments);
            });
            const double total = combine_halves<1>(totals, std::plus{})[0];
            for (int column = 0; column < last; column++) row[column] += total * double(index[column]);
            row[last] += combine_halves<1>(moments, std::plus{})[0];
            row[last + 1] += total;
        });
    }

    void write_matrix(const Matrix* sums, char* to) const {
        const i64 columns = plan.points.grid.sizes.size() + 1;
        for (int row = 0; row < plan.rank; row++) {
            double totals[MOST_AXES + 1]{};
            for (i64 span = 0; span < plan.spans; span++)
                for (i64 column = 0; column < columns; column++) totals[column] += sums[span][row][column];
            Rows<double>::write(dtype, totals, to + row * columns * size_of(dtype), 1, columns);
        }
    }
};

}  // namespace

Kernel* make_sample(const Sampling& plan) { return make_for<Sample>(plan.working, plan); }
Kernel* make_slopes(const Sampling& plan, DType dtype) { return make_for<Slopes>(plan.working, plan, dtype); }

}  // namespace resample
