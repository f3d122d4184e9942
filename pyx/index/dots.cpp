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

// dots[k] = dot(a[k], b[k]), and a few values more.
template <class T, class Stored>
void find_dots(PairedRows a, PairedRows b, i64 count, i64 width, void* found) {
    constexpr i64 LINE = CACHE_LINE / sizeof(Stored), NEAR = AHEAD / 2;
    constexpr int N = LANES<T>, VECTORS = LINE / N;
    T* const dots = static_cast<T*>(found);
    const auto row = [](PairedRows rows, i64 k) INLINE_LAMBDA {
        return reinterpret_cast<const Stored*>(displaced(rows.table, rows.offsets[k]));
    };
    const auto each_pair = [&](auto products_of) INLINE_LAMBDA {
        for (i64 k = 0; k < count; k += DOTS_AT_ONCE) {
            Vec<T> sums[DOTS_AT_ONCE];
            unrolled<DOTS_AT_ONCE>([&](int i) INLINE_LAMBDA { sums[i] = products_of(k + i); });
            store(dots + k, reduce_lanes<T>(sums[0], sums[1], sums[2], sums[3]));
        }
    };
    const auto fetch = [=](i64 k, i64 column) INLINE_LAMBDA {
        if (a.far) prefetch(row(a, k + NEAR), column);
        if (b.far) prefetch(row(b, k + NEAR), column);
    };
    const auto add = [=](auto access, i64 k, i64 column, Vec<T> sum) INLINE_LAMBDA {
        return multiply_add(load_as<T>(access, row(a, k) + column), load_as<T>(access, row(b, k) + column), sum);
    };
    // A row of two vectors or less has no loop of its own.
    const auto each_short_pair = [&](auto first, auto... second) INLINE_LAMBDA {
        each_pair([=](i64 k) INLINE_LAMBDA {
            fetch(k, 0);
            fetch(k, width - 1);
            Vec<T> sum = add(first, k, 0, Vec<T>{});
            if constexpr (sizeof...(second)) sum = add(second..., k, N, sum);
            return sum;
        });
    };
    if (width < N) return each_short_pair(Partial{width});
    if (width == N) return each_short_pair(Whole{});
    if (width == 2 * N) return each_short_pair(Whole{}, Whole{});
    each_pair([=](i64 k) INLINE_LAMBDA {
        const Stored *const own_a = row(a, k), *const own_b = row(b, k);
        // A row that is near is asked for in vain, which costs less than a branch.
        const Stored *const next_a = a.far ? row(a, k + NEAR) : own_a, *const next_b = b.far ? row(b, k + NEAR) : own_b;
        const auto add_at = [=](auto access, i64 column, Vec<T> sum) INLINE_LAMBDA {
            return multiply_add(load_as<T>(access, own_a + column), load_as<T>(access, own_b + column), sum);
        };
        const auto fetch_at = [=](i64 column) INLINE_LAMBDA {
            prefetch(next_a, column);
            prefetch(next_b, column);
        };
        Vec<T> sums[2]{};
        i64 column = 0;
        for (; column + LINE <= width; column += LINE) {
            fetch_at(column);
            unrolled<VECTORS>([&](int v) INLINE_LAMBDA { sums[v % 2] = add_at(Whole{}, column + v * N, sums[v % 2]); });
        }
        fetch_at(width - 1);
        if (column < width) {
            fetch_at(column);
            each_vector<T>(width - column,
                           [&](i64 i, auto access) INLINE_LAMBDA { sums[1] = add_at(access, column + i, sums[1]); });
        }
        return sums[0] + sums[1];
    });
}

// Whether some rows lie about in order and close together, so that the hardware will fetch them.
bool are_near(const i64* offsets, i64 count, i64 pitch) {
    const i64 first = offsets[0], middle = offsets[count / 2], last = offsets[count - 1];
    return first != NOWHERE && first <= middle && middle <= last && last - first <= count * pitch;
}

// For each of some members, the offset of its group's row, or NOWHERE after the last group. It may write a vector more.
Found list_owners(const Groups& groups, Range members, i64 pitch, i64* offsets) {
    const i64 kept = std::clamp<i64>(groups.starts[groups.count] - members.first, 0, members.count);
    for (i64 k = 0, group = groups.group_of(members.first); k < kept; group++) {
        const i64 end = std::min(groups.starts[group + 1] - members.first, kept);
        do {
            store(offsets + k, splat(group * pitch));
            k += LANES<i64>;
        } while (k < end);
        k = end;
    }
    fill(offsets + kept, members.count - kept, NOWHERE);
    return kept < members.count ? Found::drops : Found::all_valid;
}

class DotKernel : public IndexKernel {
  protected:
    using IndexKernel::IndexKernel;

    // Some pairs of rows. One that has NOWHERE for either offset gives 0.
    struct Pairs {
        i64 count, first_row;  // of the result, or -1 if its `rows` are listed
        alignas(CACHE_LINE) i64 rows[PIECE], a[PIECE + 2 * AHEAD], b[PIECE + 2 * AHEAD];
    };

    // Computes the dots of the pairs that each task gets from list(range, pairs), which says what it found.
    bool each_batch(char* const* arrays, const Team& team, auto list) const {
        Flag fault;
        team.run(schedule_.tasks, 2 * stage_bytes_, [&](i64 task, char* stage) {
            for (const Range rows : PartsOf{piece_of(problem_.lookup.rows, schedule_.tasks, task), batch_rows_}) {
                Pairs pairs;
                pairs.count = rows.count;
                const Found found = list(rows, pairs);
                if (found == Found::fault) return fault.raise();
                if (found == Found::drops) remove_dropped(arrays, pairs);
                if (pairs.count) take({arrays, stage}, pairs);
            }
        });
        return !fault;
    }

    static i64 row_pitch(const View& table) { return table.pitch() * size_of(table.dtype); }

  private:
    static constexpr i64 MOST_HEADS = 8;  // that are taken together

    struct Call {
        char* const* arrays;
        char* stage;
    };

    auto loop() const {
        if (!is_float(problem_.term)) return find_dots<i64, i64>;
        if (problem_.term == DType::f64) return find_dots<double, double>;
        const DType stored = schedule_.stages ? DType::f32 : problem_.source.dtype;
        return stored == DType::f32   ? find_dots<float, float>
               : stored == DType::f16 ? find_dots<float, Float16>
                                      : find_dots<float, BFloat16>;
    }

    void remove_dropped(char* const* arrays, Pairs& pairs) const {
        i64 kept = 0, dropped = 0, rows[PIECE];
        const u64 zeros[PIECE]{};
        if (pairs.first_row >= 0) count_up(pairs.rows, {std::exchange(pairs.first_row, -1), pairs.count});
        for (i64 k = 0; k < pairs.count; k++) {
            if (pairs.a[k] == NOWHERE || pairs.b[k] == NOWHERE) {
                rows[dropped++] = pairs.rows[k];
                continue;
            }
            pairs.rows[kept] = pairs.rows[k];
            pairs.a[kept] = pairs.a[k];
            pairs.b[kept++] = pairs.b[k];
        }
        for (i64 head = 0; head < heads_; head++) result_.write_listed(arrays, rows, dropped, {head, 1}, zeros, 1);
        pairs.count = kept;
    }

    // Each head of a pair is taken as a pair of its own.
    void take(const Call& call, Pairs& pairs) const {
        const auto is_far = [&](const View& table, const i64* offsets) {
            return schedule_.far && !are_near(offsets, pairs.count, row_pitch(table));
        };
        PairedRows a{problem_.source.data(call.arrays), pairs.a, is_far(problem_.source, pairs.a)};
        PairedRows b{problem_.background.data(call.arrays), pairs.b, is_far(problem_.background, pairs.b)};
        for (const Range heads : PartsOf{{0, heads_}, MOST_HEADS}) {
            alignas(CACHE_LINE) i64 a_heads[PIECE + 2 * AHEAD], b_heads[PIECE + 2 * AHEAD];
            alignas(CACHE_LINE) u64 dots[PIECE + DOTS_AT_ONCE];
            a.offsets = offsets_of(problem_.source, pairs.a, pairs.count, heads, a_heads);
            b.offsets = offsets_of(problem_.background, pairs.b, pairs.count, heads, b_heads);
            if (is_cut_) add_blocks(call, a, b, pairs.count * heads.count, dots);
            else find(call, a, b, pairs.count * heads.count, {0, problem_.head_width}, dots);
            if (pairs.first_row >= 0) result_.write(call.arrays, {{pairs.first_row, pairs.count}, heads}, dots);
            else result_.write_listed(call.arrays, pairs.rows, pairs.count, heads, dots, heads.count);
        }
    }

    // Those of some heads of each row, which are listed in `to` unless a row has only one. AHEAD more can be read.
    const i64* offsets_of(const View& table, i64* rows, i64 count, Range heads, i64* to) const {
        const i64 spacing = problem_.head_width * table.step * size_of(table.dtype);
        if (heads_ == 1) to = rows;
        else
            for (i64 k = 0; k < count; k++)
                for (i64 head = 0; head < heads.count; head += LANES<i64>)
                    store(to + k * heads.count + head,
                          rows[k] + (heads.first + head) * spacing + iota<i64>() * spacing);
        fill(to + count * heads.count, AHEAD, to[0]);
        return to;
    }

    // The dots of a head's blocks are added in float64, or int64.
    void add_blocks(const Call& call, PairedRows a, PairedRows b, i64 count, void* totals) const {
        std::memset(totals, 0, count * sizeof(u64));
        for (const Range columns : PartsOf{{0, problem_.head_width}, schedule_.block}) {
            const auto add = [&]<class T, class Total>(T, Total* sums) {
                alignas(CACHE_LINE) T dots[PIECE + DOTS_AT_ONCE];
                find(call, a, b, count, columns, dots);
                for (i64 k = 0; k < count; k++) sums[k] += dots[k];
            };
            if (problem_.term == DType::f32) add(float{}, static_cast<double*>(totals));
            else if (problem_.term == DType::f64) add(double{}, static_cast<double*>(totals));
            else add(i64{}, static_cast<i64*>(totals));
        }
    }

    void find(const Call& call, PairedRows a, PairedRows b, i64 count, Range columns, void* dots) const {
        alignas(CACHE_LINE) i64 staged[PIECE + AHEAD];
        if (schedule_.stages)
            for (i64 k = 0; k < count + AHEAD; k++) staged[k] = k < count ? k * block_bytes_ : 0;
        const auto ready = [&](const View& table, PairedRows rows, char* stage) {
            rows.table = displaced(rows.table, columns.first * table.step * size_of(table.dtype));
            if (!schedule_.stages) return rows;
            const Convert convert = converter(table.dtype, problem_.term);
            for (i64 k = 0; k < count; k++)
                convert(displaced(rows.table, rows.offsets[k]), table.step, stage + staged[k], 1, columns.count);
            return PairedRows{stage, staged, false};
        };
        loop()(ready(problem_.source, a, call.stage), ready(problem_.background, b, call.stage + stage_bytes_), count,
               columns.count, dots);
    }

    const i64 heads_ = problem_.width / problem_.head_width, batch_rows_ = PIECE / std::min(heads_, MOST_HEADS);
    const bool is_cut_ = problem_.head_width > schedule_.block;
    const Access result_{problem_.result, is_cut_ && is_float(problem_.term) ? DType::f64 : problem_.term};
    const i64 block_bytes_ = schedule_.block * size_of(problem_.term);
    const i64 stage_bytes_ = schedule_.stages ? PIECE * block_bytes_ : 0;  // for each table
};

// Row b of `background` belongs to bag b.
class BagDots : public DotKernel {
  public:
    BagDots(const Problem& problem, const Schedule& schedule) : DotKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        const BagStarts starts(problem_, arrays, team);
        if (!starts.sound || (problem_.guarded && !is_sound(arrays, team))) return false;
        return each_batch(arrays, team, [&](Range members, Pairs& pairs) {
            pairs.first_row = members.first;
            list_owners({problem_.bags, starts}, members, row_pitch(problem_.background), pairs.b);
            return index_.list(arrays, members, 0, NOWHERE, pairs.a);
        });
    }
};

// The lookup gives the rows of `background`. If it comes with an order, the edges that share such a row are taken
// together, unless the edges' own order already keeps to a few rows at either end.
class EdgeDots : public DotKernel {
  public:
    EdgeDots(const Problem& problem, const Schedule& schedule) : DotKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        if (problem_.guarded && !(is_sound(arrays, team) && sources_.is_sound(arrays, team, schedule_.index_tasks)))
            return false;
        if (problem_.order.given() && seems_shuffled(arrays)) return by_target(arrays, team);
        return each_batch(arrays, team, [&](Range edges, Pairs& pairs) {
            pairs.first_row = edges.first;
            return std::max(sources_.list(arrays, edges, 0, NOWHERE, pairs.a),
                            index_.list(arrays, edges, 0, NOWHERE, pairs.b));
        });
    }

  private:
    bool seems_shuffled(char* const* arrays) const {
        const Range sample = Range{0, problem_.lookup.rows}.from(problem_.lookup.rows / 2, AHEAD);
        const auto is_sorted = [&](const Offsets& ends, const View& table) {
            i64 offsets[AHEAD];
            return ends.list(arrays, sample, 0, NOWHERE, offsets) == Found::all_valid &&
                   are_near(offsets, sample.count, row_pitch(table));
        };
        return !is_sorted(sources_, problem_.source) && !is_sorted(index_, problem_.background);
    }

    bool by_target(char* const* arrays, const Team& team) const {
        const GroupedRows grouped(problem_, schedule_, index_, problem_.lookup.rows, arrays, team);
        return grouped.sound && each_batch(arrays, team, [&](Range members, Pairs& pairs) {
                   pairs.first_row = -1;
                   if (!grouped.list(members, pairs.rows)) return Found::fault;
                   return std::max(sources_.pick(arrays, pairs.rows, members.count, NOWHERE, pairs.a),
                                   list_owners(grouped.groups(), members, row_pitch(problem_.background), pairs.b));
               });
    }

    const Offsets sources_{problem_.sources};
};

}  // namespace

Kernel* make_bag_dots(const Problem& problem, const Schedule& schedule) { return new BagDots(problem, schedule); }

Kernel* make_edge_dots(const Problem& problem, const Schedule& schedule) { return new EdgeDots(problem, schedule); }
