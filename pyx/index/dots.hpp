// Gather and dot: each member of a bag gives the dot product of its row of the table with the bag's own row, which is
// in `background`. The lookup's offsets count bytes, and the schedule has `tasks`, `block` and `far`.
#pragma once
#include "core/lanes.hpp"
#include "index/bags.hpp"

// dots[k] += dot(a[k], b[k]), four at a time. All three have AHEAD spare entries.
template <class T, class Source>
void add_dots(const char* const* a, const char* const* b, i64 count, i64 width, bool far, double* dots) {
    for (i64 k = 0; k < count; k += 4) {
        Vec<T> sums[4]{};
        if (far)
            unrolled<4>([&](int i) INLINE_LAMBDA { prefetch_bytes(a[k + i + AHEAD / 2], width * sizeof(Source)); });
        each_vector<T>(width, [&](i64 column, auto access) INLINE_LAMBDA {
            unrolled<4>([&](int i) INLINE_LAMBDA {
                const Vec<T> term = load_as<T>(access, reinterpret_cast<const Source*>(a[k + i]) + column);
                sums[i] = multiply_add(term, access.get(reinterpret_cast<const T*>(b[k + i]) + column), sums[i]);
            });
        });
        store(dots + k,
              load<double, 4>(dots + k) + widen_lanes<double>(reduce_lanes<T>(sums[0], sums[1], sums[2], sums[3])));
    }
}

class BagDots : public IndexKernel {
  public:
    // With `stages`, the table's rows are copied before they are read.
    BagDots(const Problem& problem, bool stages)
        : IndexKernel(problem),
          bag_rows_(problem_.background, problem_.term),
          result_(problem_.result, DType::f64),
          stages_(stages),
          block_bytes_(schedule_.block * size_of(problem.term)) {}

    bool run(char* const* arrays, const Team& team) const override {
        const BagStarts starts(problem_, arrays, team);
        if (!starts.sound || (problem_.guarded && !is_sound(arrays, team))) return false;
        Flag fault;
        team.run(schedule_.tasks, (1 + MOST_BAGS + stages_ * PIECE) * block_bytes_, [&](i64 task, char* scratch) {
            const Range own = piece_of(problem_.lookup.rows, schedule_.tasks, task);
            for (Range members{own.first, 0}; members.end() < own.end();) {
                const i64* const all = starts;
                const i64 first = std::upper_bound(all, all + problem_.bags, members.end()) - all - 1;
                const Range bags = Range{0, problem_.bags}.from(first, MOST_BAGS);
                members = own.from(members.end(), std::min(PIECE, all[bags.end()] - members.end()));
                if (!take(arrays, members, bags, all, scratch)) return fault.raise();
            }
        });
        return !fault;
    }

  private:
    static constexpr i64 MOST_BAGS = 128;  // whose rows are converted at a time

    auto loop() const {
        if (problem_.term == DType::f64) return add_dots<double, double>;
        const DType source = stages_ ? DType::f32 : problem_.source.dtype;
        return source == DType::f32   ? add_dots<float, float>
               : source == DType::f16 ? add_dots<float, Float16>
                                      : add_dots<float, BFloat16>;
    }

    bool take(char* const* arrays, Range members, Range bags, const i64* starts, char* scratch) const {
        i64 offsets[PIECE];
        double dots[PIECE + AHEAD];
        const char *rows[PIECE + AHEAD], *bag_rows[PIECE + AHEAD];
        char *const zeros = scratch, *const converted = zeros + block_bytes_,
                    *const stage = converted + MOST_BAGS * block_bytes_;
        const View& table = problem_.source;
        const Found found = index_.list(arrays, members, 0, NOWHERE, offsets);
        if (found == Found::fault) return false;
        if (found == Found::drops) std::memset(zeros, 0, block_bytes_);
        fill(dots, members.count + AHEAD, 0.0);
        bags.count = std::lower_bound(starts + bags.first, starts + bags.end(), members.end()) - starts - bags.first;
        for (i64 column = 0; column < problem_.width; column += schedule_.block) {
            const Range columns = Range{0, problem_.width}.from(column, schedule_.block);
            const auto [first_row, pitch] = bag_rows_.read_rows(arrays, {bags, columns}, converted);
            const char* const source = displaced(table.data(arrays), column * table.step * size_of(table.dtype));
            for (i64 bag = 0, k = 0; bag < bags.count; bag++) {
                const i64 end = std::min(starts[bags.first + bag + 1], members.end()) - members.first;
                for (; k < end; k++) {
                    const bool kept = offsets[k] != NOWHERE;
                    rows[k] = kept ? displaced(source, offsets[k]) : zeros;
                    bag_rows[k] = kept ? first_row + bag * pitch : zeros;
                }
            }
            std::fill_n(rows + members.count, AHEAD, rows[0]),
                std::fill_n(bag_rows + members.count, AHEAD, bag_rows[0]);
            if (stages_) {
                const Convert convert = converter(table.dtype, problem_.term);
                for (i64 k = 0; k < members.count; k++)
                    if (rows[k] != zeros)
                        convert(std::exchange(rows[k], stage + k * block_bytes_), table.step, stage + k * block_bytes_,
                                1, columns.count);
                std::fill_n(rows + members.count, AHEAD, rows[0]);
            }
            loop()(rows, bag_rows, members.count, columns.count, schedule_.far && !stages_, dots);
        }
        result_.write(arrays, {members, {0, 1}}, dots);
        return true;
    }

    const Access bag_rows_, result_;
    const bool stages_;
    const i64 block_bytes_;
};
