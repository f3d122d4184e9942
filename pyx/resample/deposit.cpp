// The transpose of sampling: each point adds its value to the places that it would read.
//
// Sums are kept in float64. A task owns some planes, or a slab of each along the outermost axis, and goes through all
// the points in order. A place therefore gets its terms in the same order however many tasks there are.
#include <bit>
#include <numeric>

#include "resample/block.hpp"

namespace resample {
namespace {

// Arrays: the values, the points and the result, which is dense and has `size` elements.
struct Deposit : Kernel {
    const Stencil plan;
    const DType dtype;
    const i64 size;

    Deposit(const Sampling& given, DType dtype, i64 size) : plan(given), dtype(dtype), size(size) {}

    bool run(char* const* arrays, const Team& team) const override {
        const bool is_direct = size_of(dtype) == sizeof(double);
        const Buffer<double> apart(team, is_direct ? 0 : size);
        double* const sums = is_direct ? reinterpret_cast<double*>(arrays[2]) : apart;
        const auto in_pieces = [&](auto work) {
            team.run(team.threads, 0, [&](i64 piece, char*) { work(piece_of(size, team.threads, piece)); });
        };
        in_pieces([&](Range piece) { std::fill_n(sums + piece.first, piece.count, 0.0); });

        const i64 groups = std::max(plan.plane_groups, std::gcd<i64>(plan.planes.count(), team.threads));
        const i64 slabs = std::min(ceil_div(team.threads, groups), plan.axes[0].size);
        const i64 scratch = Block<double>::bytes(plan) + Weights<double>::bytes(plan) +
                            Arena::bytes(plan.block * plan.chunk) + Arena::bytes(plan.block + LANES<i64>);
        team.run(groups * slabs, scratch, [&](i64 task, char* room) {
            const Range planes = piece_of(plan.planes.count(), groups, task / slabs);
            run_task(arrays, reinterpret_cast<char*>(sums), planes, piece_of(plan.axes[0].size, slabs, task % slabs),
                     Arena(room));
        });

        if (!is_direct)
            in_pieces([&](Range piece) {
                Rows<double>::write(dtype, sums + piece.first, arrays[2] + piece.first * size_of(dtype), 1,
                                    piece.count);
            });
        return true;
    }

    void run_task(char* const* arrays, char* sums, Range planes, Range slab, Arena arena) const {
        Block<double> block(plan, arrays[1], arena);
        Weights<double> weights(plan, arena);
        double* const values = arena.take<double>(plan.block * plan.chunk);
        i64* const chosen = arena.take<i64>(plan.block + LANES<i64>);
        const i64 stride = plan.axes[0].stride;
        for (i64 span = 0; span < plan.spans; span++)
            plan.each_block(span, [&](Range points) {
                block.move_to(points);
                block.locate_along(0);
                const i64 count = choose_points(block, slab, chosen);
                if (count == 0) return;
                for (int axis = 1; axis < plan.rank; axis++) block.locate_along(axis);
                block.find_offsets();
                block.weigh(weights);
                plan.each_chunk(planes, [&](i64 plane, Range channels) {
                    plan.read_values(arrays[0], points, plane, channels, values);
                    char* const start = sums + plan.planes.offset(plane) + channels.first * sizeof(double);
                    for (i64 corner = 0; corner < plan.corner_count(); corner++) {
                        const Terms terms{chosen,
                                          count,
                                          block.offsets(corner),
                                          weights.corners + corner * plan.block,
                                          plan.corners[corner].shift - slab.first * stride,
                                          u64(slab.count * stride)};
                        add(terms, values, channels.count, start + slab.first * stride);
                    }
                });
            });
    }

    // Lists the points that may have a tap in the slab.
    i64 choose_points(const Block<double>& block, Range slab, i64* chosen) const {
        const double least = slab.first - plan.spline.taps + 1, end = slab.end();
        const double wrapping = plan.axes[0].size - (plan.wraps ? plan.spline.taps - 1 : 0);
        i64 count = 0;
        for (i64 at = 0; at < block.padded; at += LANES<double>) {
            const Vec<double> cells = load(block.taps[0].cells + at);
            const Vec<i64> numbers = iota<i64>() + at;
            const unsigned touch = (lane_bits(cells >= least) & lane_bits(cells < end)) | lane_bits(cells >= wrapping);
            const unsigned kept = touch & lane_bits(numbers < block.points.count);
            store(chosen + count, compress(numbers, kept));
            count += std::popcount(kept);
        }
        return count;
    }

    // One corner of some points. Only those whose shifted offset is below `bytes` are in the slab.
    struct Terms {
        const i64* points;
        i64 count;
        const i64* offsets;
        const double* weights;
        i64 shift;
        u64 bytes;

        template <class Body>
        ALWAYS_INLINE void each(char* slab, Body body) const {
            for (i64 i = 0; i < count; i++) {
                const i64 point = points[i];
                const u64 offset = offsets[point] + shift;
                if (offset < bytes && weights[point] != 0)
                    body(reinterpret_cast<double*>(slab + offset), point, weights[point]);
            }
        }
    };

    void add(const Terms terms, const double* values, i64 width, char* slab) const {
        if (!is_float(dtype))  // the doubles only carry the bits of integers, which have one tap
            terms.each(slab, [&](double* sums, i64 point, double) {
                for (i64 channel = 0; channel < width; channel++) {
                    const u64 sum =
                        std::bit_cast<u64>(sums[channel]) + std::bit_cast<u64>(values[point * width + channel]);
                    sums[channel] = std::bit_cast<double>(sum);
                }
            });
        else if (width == 1)
            terms.each(slab, [&](double* sum, i64 point, double weight) { *sum += weight * values[point]; });
        else
            terms.each(slab, [&](double* sums, i64 point, double weight) {
                const double* const row = values + point * width;
                i64 at = 0;
                for (; at + LANES<double> <= width; at += LANES<double>)
                    store(sums + at, load(sums + at) + weight * load(row + at));
                for (; at < width; at++) sums[at] += weight * row[at];
            });
    }
};

}  // namespace

Kernel* make_deposit(const Sampling& plan, DType dtype, i64 size) { return new Deposit(plan, dtype, size); }

}  // namespace resample
