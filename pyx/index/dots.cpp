// Gather and dot: each member of a bag, or each edge, gives the dot product of a row of `source` with one of
// `background`, for each head. Offsets count bytes, and the schedule has `tasks`, `block`, `far` and `stages`.
// Unless they are staged, both tables have one dtype and dense rows.
#include "core/lanes.hpp"
#include "index/grouped.hpp"
#include "index/kernels.hpp"

namespace {

// The rows that some pairs have in one table. AHEAD more offsets can be read.
struct PairedRows {
    const char* table;
    const i64* offsets;
    bool far;
};

constexpr int DOTS_AT_ONCE = 4;  // as `reduce_lanes` takes them

// dots[k] += dot(a[k], b[k]). The sums are float64, or int64 for integers.
template <class T, class Stored>
void add_dots(PairedRows a, PairedRows b, i64 count, i64 width, void* totals) {
    using Total = std::conditional_t<std::is_integral_v<T>, T, double>;
    Total* const dots = static_cast<Total*>(totals);
    const auto row = [](PairedRows rows, i64 k) INLINE_LAMBDA {
        return reinterpret_cast<const Stored*>(displaced(rows.table, rows.offsets[k]));
    };
    const auto fetch = [=](PairedRows rows, i64 k) INLINE_LAMBDA {
        unrolled<DOTS_AT_ONCE>(
            [&](int i) INLINE_LAMBDA { prefetch_bytes(row(rows, k + i + AHEAD / 2), width * sizeof(Stored)); });
    };
    for (i64 k = 0; k < count; k += DOTS_AT_ONCE) {
        Vec<T> sums[DOTS_AT_ONCE]{};
        if (a.far) fetch(a, k);
        if (b.far) fetch(b, k);
        each_vector<T>(width, [&](i64 column, auto access) INLINE_LAMBDA {
            unrolled<DOTS_AT_ONCE>([&](int i) INLINE_LAMBDA {
                sums[i] = multiply_add(load_as<T>(access, row(a, k + i) + column),
                                       load_as<T>(access, row(b, k + i) + column), sums[i]);
            });
        });
        const auto found = widen_lanes<Total>(reduce_lanes<T>(sums[0], sums[1], sums[2], sums[3]));
        store(dots + k, load<Total, DOTS_AT_ONCE>(dots + k) + found);
    }
}

class DotKernel : public IndexKernel {
  protected:
    using IndexKernel::IndexKernel;

    // Some pairs of rows. One that has NOWHERE for either offset gives 0.
    struct Pairs {
        i64 count;
        alignas(CACHE_LINE) i64 rows[PIECE], a[PIECE + AHEAD], b[PIECE + AHEAD];  // `rows` are those of the result
    };

    // Computes the dots of the pairs that each task gets from list(range, pairs), which says what it found.
    bool each_batch(char* const* arrays, const Team& team, bool b_is_far, auto list) const {
        Flag fault;
        team.run(schedule_.tasks, 2 * stage_bytes_, [&](i64 task, char* stage) {
            for (const Range rows : PartsOf{piece_of(problem_.lookup.rows, schedule_.tasks, task), PIECE}) {
                Pairs pairs;
                pairs.count = rows.count;
                const Found found = list(rows, pairs);
                if (found == Found::fault) return fault.raise();
                if (found == Found::drops) remove_dropped(arrays, pairs);
                take(arrays, pairs, b_is_far, stage);
            }
        });
        return !fault;
    }

  private:
    static constexpr i64 MOST_HEADS = 8;  // whose dots are written together

    auto loop() const {
        if (!is_float(problem_.term)) return add_dots<i64, i64>;
        if (problem_.term == DType::f64) return add_dots<double, double>;
        const DType stored = schedule_.stages ? DType::f32 : problem_.source.dtype;
        return stored == DType::f32   ? add_dots<float, float>
               : stored == DType::f16 ? add_dots<float, Float16>
                                      : add_dots<float, BFloat16>;
    }

    i64 heads() const { return problem_.width / problem_.head_width; }

    void remove_dropped(char* const* arrays, Pairs& pairs) const {
        i64 kept = 0, dropped = 0, rows[PIECE];
        const u64 zeros[PIECE]{};
        for (i64 k = 0; k < pairs.count; k++) {
            if (pairs.a[k] == NOWHERE || pairs.b[k] == NOWHERE) {
                rows[dropped++] = pairs.rows[k];
                continue;
            }
            pairs.rows[kept] = pairs.rows[k];
            pairs.a[kept] = pairs.a[k];
            pairs.b[kept++] = pairs.b[k];
        }
        for (i64 head = 0; head < heads(); head++) result_.write_listed(arrays, rows, dropped, {head, 1}, zeros, 1);
        pairs.count = kept;
    }

    void take(char* const* arrays, Pairs& pairs, bool b_is_far, char* stage) const {
        const i64 count = pairs.count;
        if (!count) return;
        fill(pairs.a + count, AHEAD, pairs.a[0]);
        fill(pairs.b + count, AHEAD, pairs.b[0]);
        alignas(CACHE_LINE) i64 staged[PIECE + AHEAD];
        if (schedule_.stages)
            for (i64 k = 0; k < count + AHEAD; k++) staged[k] = k < count ? k * block_bytes_ : 0;
        const auto rows_of = [&](const View& table, const i64* offsets, Range columns, bool far, char* own) {
            const char* const first = displaced(table.data(arrays), columns.first * table.step * size_of(table.dtype));
            if (!schedule_.stages) return PairedRows{first, offsets, far};
            const Convert convert = converter(table.dtype, problem_.term);
            for (i64 k = 0; k < count; k++)
                convert(displaced(first, offsets[k]), table.step, own + staged[k], 1, columns.count);
            return PairedRows{own, staged, false};
        };
        for (const Range some : PartsOf{{0, heads()}, MOST_HEADS}) {
            alignas(CACHE_LINE) u64 dots[PIECE + DOTS_AT_ONCE], by_pair[PIECE * MOST_HEADS];
            for (i64 h = 0; h < some.count; h++) {
                std::memset(dots, 0, (count + DOTS_AT_ONCE) * sizeof *dots);
                const Range head{(some.first + h) * problem_.head_width, problem_.head_width};
                for (const Range columns : PartsOf{head, schedule_.block}) {
                    const PairedRows a = rows_of(problem_.source, pairs.a, columns, schedule_.far, stage);
                    const PairedRows b = rows_of(problem_.background, pairs.b, columns, b_is_far, stage + stage_bytes_);
                    loop()(a, b, count, columns.count, dots);
                }
                if (some.count > 1) converter(DType::u64, DType::u64)(dots, 1, by_pair + h, some.count, count);
            }
            result_.write_listed(arrays, pairs.rows, count, some, some.count > 1 ? by_pair : dots, some.count);
        }
    }

    const Access result_{problem_.result, is_float(problem_.term) ? DType::f64 : DType::i64};
    const i64 block_bytes_ = schedule_.block * size_of(problem_.term);
    const i64 stage_bytes_ = schedule_.stages ? PIECE * block_bytes_ : 0;  // for each table
};

// Row b of `background` belongs to bag b.
class BagDots : public DotKernel {
  public:
    BagDots(const Problem& problem, const Schedule& schedule) : DotKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        const BagStarts bag_starts(problem_, schedule_, arrays, team);
        if (!bag_starts.sound || (problem_.guarded && !is_sound(arrays, team))) return false;
        const i64 *const starts = bag_starts, pitch = problem_.background.pitch() * size_of(problem_.background.dtype);
        return each_batch(arrays, team, false, [&](Range members, Pairs& pairs) {
            i64 bag = std::upper_bound(starts, starts + problem_.bags, members.first) - starts - 1;
            for (i64 k = 0; k < members.count; bag++) {
                const i64 end = std::min(starts[bag + 1] - members.first, members.count);
                for (i64 at = k; at < end; at += LANES<i64>) store(pairs.b + at, splat(bag * pitch));
                k = end;
            }
            count_up(pairs.rows, members);
            return index_.list(arrays, members, 0, NOWHERE, pairs.a);
        });
    }
};

// The lookup gives the rows of `background`. If it comes grouped, the edges that share such a row are taken together.
class EdgeDots : public DotKernel {
  public:
    EdgeDots(const Problem& problem, const Schedule& schedule) : DotKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        if (problem_.guarded && !(is_sound(arrays, team) && sources_.is_sound(arrays, team, schedule_.index_tasks)))
            return false;
        std::optional<GroupedRows> grouped;
        if (problem_.order.given()) grouped.emplace(problem_, schedule_, index_, problem_.lookup.rows, arrays, team);
        if (grouped && !grouped->sound) return false;
        return each_batch(arrays, team, schedule_.far && !grouped, [&](Range edges, Pairs& pairs) {
            const i64 first = grouped ? grouped->first_of_run(edges) : edges.first;
            if (first >= 0) count_up(pairs.rows, {first, edges.count});
            else if (!grouped->list(edges, pairs.rows)) return Found::fault;
            const auto list = [&](const Offsets& ends, i64* offsets) {
                return first >= 0 ? ends.list(arrays, {first, edges.count}, 0, NOWHERE, offsets)
                                  : ends.pick(arrays, pairs.rows, edges.count, NOWHERE, offsets);
            };
            return std::max(list(sources_, pairs.a), list(index_, pairs.b));
        });
    }

  private:
    const Offsets sources_{problem_.sources};
};

}  // namespace

Kernel* make_bag_dots(const Problem& problem, const Schedule& schedule) { return new BagDots(problem, schedule); }

Kernel* make_edge_dots(const Problem& problem, const Schedule& schedule) { return new EdgeDots(problem, schedule); }
