// The transpose of sampling: each point adds its value to the places that it would read.
//
// Sums are kept in float64. A task owns some planes, or a slab of each along the outermost axis, and goes through all
// the points in order. A place therefore gets its terms in the same order however many tasks there are.
#include <bit>
#include <numeric>

#include "resample/block.hpp"

namespace resample {
namespace {

// One corner of the points of a block.
struct Corner {
    const Block<double>::Offset* offsets;
    i64 shift;
    const double* weights;
    i64 count;
    Range slab;  // in bytes

    // Lists the offsets that have a weight and lie in the slab, with no branch, and returns their number.
    // For each vector it calls also(first point, the lanes that are kept, where they go in the list).
    ALWAYS_INLINE i64 list(i64* listed, auto also) const {
        const Corner held = *this;  // in registers, where no store can change it
        i64 length = 0;
        for (i64 at = 0; at < held.count; at += LANES<double>) {
            const Vec<i64> shifted = load(held.offsets + at) + held.shift;
            const Vec<double> inside =
                Vec<u64>(shifted - held.slab.first) < u64(held.slab.count) ? load(held.weights + at) : Vec<double>{};
            const unsigned kept = lane_bits(inside != 0) & ((1u << std::min<i64>(held.count - at, LANES<double>)) - 1);
            store(listed + length, compress(shifted, kept));
            also(at, kept, length);
            length += std::popcount(kept);
        }
        return length;
    }
};

// Room for such lists.
struct Terms {
    i64* offsets;
    double* amounts;
    i64* points;
};

[[gnu::noinline]] void add_numbers(const Corner& corner, const double* values, Terms terms, char* table) {
    const i64 count =
        corner.list(terms.offsets, [=, weights = corner.weights](i64 at, unsigned kept, i64 to) INLINE_LAMBDA {
            store(terms.amounts + to, compress(load(weights + at) * load(values + at), kept));
        });
#pragma GCC unroll 4
    for (i64 term = 0; term < count; term++)
        *reinterpret_cast<double*>(table + terms.offsets[term]) += terms.amounts[term];
}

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
                            Arena::bytes(plan.block * plan.chunk) + 3 * Arena::bytes(plan.pitch);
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
        const Terms terms{arena.take<i64>(plan.pitch), arena.take<double>(plan.pitch), arena.take<i64>(plan.pitch)};
        const Range bytes{slab.first * plan.axes[0].stride, slab.count * plan.axes[0].stride};
        for (i64 span = 0; span < plan.spans; span++)
            plan.each_block(span, [&](Range points) {
                block.move_to(points);
                block.locate_along(0);
                if (!touches(block, slab)) return;
                for (int axis = 1; axis < plan.rank; axis++) block.locate_along(axis);
                block.find_offsets();
                block.weigh(weights);
                plan.each_chunk(planes, [&](i64 plane, Range channels) {
                    plan.read_values(arrays[0], points, plane, channels, values);
                    char* const table = sums + plan.planes.offset(plane) + channels.first * sizeof(double);
                    for (i64 corner = 0; corner < plan.corner_count(); corner++) {
                        const Corner given{block.offsets(corner), plan.corners[corner].shift,
                                           weights.corners + corner * plan.pitch, points.count, bytes};
                        if (channels.count == 1 && is_float(dtype)) add_numbers(given, values, terms, table);
                        else add_rows(given, values, channels.count, terms, table);
                    }
                });
            });
    }

    // Whether any point may have a tap in the slab.
    bool touches(const Block<double>& block, Range slab) const {
        const double least = slab.first - plan.spline.taps + 1, end = slab.end();
        const double wrapping = plan.axes[0].size - (plan.wraps ? plan.spline.taps - 1 : 0);
        for (i64 at = 0; at < block.padded; at += LANES<double>) {
            const Vec<double> cells = load(block.taps[0].cells + at);
            if ((lane_bits(cells >= least) & lane_bits(cells < end)) | lane_bits(cells >= wrapping)) return true;
        }
        return false;
    }

    void add_rows(const Corner& corner, const double* values, i64 width, Terms terms, char* table) const {
        const i64 count = corner.list(terms.offsets, [&](i64 at, unsigned kept, i64 to) INLINE_LAMBDA {
            store(terms.amounts + to, compress(load(corner.weights + at), kept));
            store(terms.points + to, compress(iota<i64>() + at, kept));
        });
        const bool is_whole = !is_float(dtype);  // the doubles then only carry the bits of integers, which have one tap
        for (i64 term = 0; term < count; term++) {
            double* const sums = reinterpret_cast<double*>(table + terms.offsets[term]);
            const double *const row = values + terms.points[term] * width, weight = terms.amounts[term];
            i64 at = 0;
            for (; is_whole && at < width; at++)
                sums[at] = std::bit_cast<double>(std::bit_cast<u64>(sums[at]) + std::bit_cast<u64>(row[at]));
            for (; at + LANES<double> <= width; at += LANES<double>)
                store(sums + at, load(sums + at) + weight * load(row + at));
            for (; at < width; at++) sums[at] += weight * row[at];
        }
    }
};

}  // namespace

Kernel* make_deposit(const Sampling& plan, DType dtype, i64 size) { return new Deposit(plan, dtype, size); }

}  // namespace resample
