// The softmax of segments, and its gradient. The rows are grouped by slot, and a batch of groups is copied to a tile,
// where each group takes three short passes. `source` has the terms, or for a gradient the forward result, and
// `weights` then has the cotangent. `background` is what a dropped row gets. The schedule has `tasks` and `block`.
#include "core/reducers.hpp"
#include "index/grouped.hpp"
#include "index/kernels.hpp"

namespace {

// One group in a tile. A row has `pitch` values, a power of two, so each lane of a vector stays with one column.
template <class T, bool LOG, bool BACKWARD>
struct SoftmaxPasses {
    using V = Vec<T>;
    using Highest = Extreme<T, true>;
    static constexpr int N = LANES<T>;
    static constexpr T INFINITE = std::numeric_limits<T>::infinity();

    const T *terms, *cotangent;
    T* result;  // a pass may write most of a vector beyond the group
    i64 size, pitch;

    // Each column's highest term.
    ALWAYS_INLINE V top() const {
        if constexpr (BACKWARD && !LOG) return V{};
        return down_columns<Highest>([&](i64 i) INLINE_LAMBDA { return load(terms + i); });
    }

    // Each column's sum. A plain softmax leaves its powers in the result.
    ALWAYS_INLINE V total(V top) const {
        const V base = base_of(top);
        return down_columns<Sum<T>>([&](i64 i) INLINE_LAMBDA {
            const V term = load(terms + i);
            if constexpr (BACKWARD && LOG) return load(cotangent + i);
            else if constexpr (BACKWARD) return term == 0 ? V{} : term * load(cotangent + i);
            else {
                const V power = exp_nonpositive(term - base);
                if (!LOG) store(result + i, power);
                return power;
            }
        });
    }

    ALWAYS_INLINE void finish(V top, V total) const {
        const V base = base_of(top), spoiled = base - base;  // NaN where a term is NaN or +inf
        const V scale = BACKWARD ? V{} : (LOG ? log_of_normal(total) : 1 / larger(total, splat(T(1)))) + spoiled;
        for (i64 i = 0; i < size; i += N) {
            const V term = load(terms + i);
            if constexpr (BACKWARD && LOG)
                store(result + i,
                      top == -INFINITE ? V{} : load(cotangent + i) - exp_nonpositive(term) * total + spoiled);
            else if constexpr (BACKWARD) store(result + i, term == 0 ? V{} : term * (load(cotangent + i) - total));
            else store(result + i, LOG ? term - base - scale : load(result + i) * scale);
        }
    }

  private:
    ALWAYS_INLINE static V base_of(V top) { return top == -INFINITE ? V{} : top; }

    template <class R>
    ALWAYS_INLINE V down_columns(auto values_at) const {
        const i64 last = (size - 1) / N * N;
        V state = only_where<R>(iota<Bits<T>>() < Bits<T>(size - last), values_at(last));
        for (i64 i = 0; i < last; i += N) state = R::combine(state, values_at(i));
        unrolled<std::countr_zero(unsigned(N))>([&](auto level) INLINE_LAMBDA {
            constexpr int DISTANCE = 1 << level;
            if (DISTANCE >= pitch) state = R::combine(state, shuffle(state, state, [](int i) { return i ^ DISTANCE; }));
        });
        return state;
    }
};

class SegmentSoftmax : public IndexKernel {
  public:
    SegmentSoftmax(const Problem& problem, const Schedule& schedule, bool log)
        : IndexKernel(problem, schedule), log_(log) {}

    bool run(char* const* arrays, const Team& team) const override {
        const GroupedRows grouped(problem_, schedule_, index_, problem_.lookup.rows, arrays, team);
        if (!grouped.sound) return false;
        return problem_.term == DType::f32 ? Call<float>(*this, arrays, grouped).run(team)
                                           : Call<double>(*this, arrays, grouped).run(team);
    }

  private:
    template <class T>
    class Call {
        static constexpr int N = LANES<T>;

      public:
        Call(const SegmentSoftmax& kernel, char* const* arrays, const GroupedRows& grouped)
            : kernel_(kernel), arrays_(arrays), grouped_(grouped) {}

        // The pieces of a long group are measured first, and finished once their totals have been merged.
        bool run(const Team& team) {
            const i64 tasks = kernel_.schedule_.tasks, vectors = ceil_div(problem_.width, N);
            const Buffer<Totals> totals(team, groups_.most_pieces() * vectors);
            const auto each_share = [&](auto work) {
                kernel_.run_blocks(team, tasks, sizeof(Tiles), [&](i64 task, Range columns, char* scratch) {
                    work(task, columns, *reinterpret_cast<Tiles*>(scratch));
                });
            };
            const auto take_piece = [&](Step step, Range columns, Tiles& tiles) {
                return [&, step, columns](i64 piece, Range members) {
                    const i64 starts[] = {members.first, members.end()};
                    has_long_groups_.raise();
                    take(step, starts, 1, columns, tiles, totals + piece * vectors);
                };
            };
            each_share([&](i64 task, Range columns, Tiles& tiles) {
                const auto take_groups = [&](Range groups) {
                    take(Step::whole, groups_.starts + groups.first, groups.count, columns, tiles, nullptr);
                };
                groups_.walk(groups_.share(tasks, task), PIECE, take_groups, take_piece(Step::measure, columns, tiles));
                const i64 kept = groups_.starts[groups_.count];
                for (const Range dropped : PartsOf{piece_of(problem_.lookup.rows - kept, tasks, task), PIECE}) {
                    const i64 starts[] = {kept + dropped.first, kept + dropped.end()};
                    take(Step::drop, starts, 1, columns, tiles, nullptr);
                }
            });
            if (!has_long_groups_) return !fault_;
            each_share([&](i64 task, Range columns, Tiles&) {
                groups_.each_long_group(groups_.share(tasks, task), [&](i64 group) {
                    for (i64 v = columns.first / N; v * N < columns.end(); v++) merge(group, totals + v, vectors);
                });
            });
            each_share([&](i64 task, Range columns, Tiles& tiles) {
                groups_.walk(groups_.share(tasks, task), PIECE, [](Range) {}, take_piece(Step::finish, columns, tiles));
            });
            return !fault_;
        }

      private:
        enum class Step { whole, measure, finish, drop };

        struct Totals {
            Vec<T> top, total;
        };

        struct Tiles {
            alignas(CACHE_LINE) T terms[(PIECE + 1) * N], cotangent[(PIECE + 1) * N], result[(PIECE + 1) * N];
        };

        template <bool LOG, bool BACKWARD>
        static void pass(Step step, const i64* starts, i64 groups, i64 pitch, Tiles& tiles, Totals* totals) {
            for (i64 g = 0; g < groups; g++) {
                const i64 first = (starts[g] - starts[0]) * pitch, size = (starts[g + 1] - starts[g]) * pitch;
                if (!size) continue;
                const SoftmaxPasses<T, LOG, BACKWARD> group{tiles.terms + first, tiles.cotangent + first,
                                                            tiles.result + first, size, pitch};
                const Vec<T> top = step == Step::finish ? totals->top : group.top(), total = group.total(top);
                if (step == Step::measure) *totals = {top, total};
                else group.finish(top, step == Step::finish ? totals->total : total);
            }
        }

        void take(Step step, const i64* starts, i64 groups, Range block, Tiles& tiles, Totals* totals) {
            const i64 count = starts[groups] - starts[0];
            i64 rows[PIECE];
            if (!grouped_.list({starts[0], count}, rows)) return fault_.raise();
            if (!count) return;
            for (const Range columns : PartsOf{block, N}) {
                const i64 pitch = std::bit_ceil(u64(columns.count));
                if (step == Step::drop) kernel_.dropped_.copy(arrays_, {{0, count}, {0, pitch}}, tiles.result);
                else {
                    kernel_.terms_.copy_listed(arrays_, rows, count, columns, tiles.terms, pitch);
                    if (is_backward_)
                        kernel_.cotangent_.copy_listed(arrays_, rows, count, columns, tiles.cotangent, pitch);
                    passes_(step, starts, groups, pitch, tiles, totals ? totals + columns.first / N : nullptr);
                }
                if (step != Step::measure)
                    kernel_.result_.write_listed(arrays_, rows, count, columns, tiles.result, pitch);
            }
        }

        // Gives each piece the totals of its whole group. They are added in float64.
        void merge(i64 group, Totals* totals, i64 spacing) const {
            Vec<T> top = Extreme<T, true>::identity();
            groups_.each_piece(
                group, [&](i64 piece, Range) { top = Extreme<T, true>::combine(top, totals[piece * spacing].top); });
            Vec<double, N> sum{};
            groups_.each_piece(group, [&](i64 piece, Range) {
                const Totals own = totals[piece * spacing];
                sum += __builtin_convertvector(is_backward_ ? own.total : own.total * exp_nonpositive(own.top - top),
                                               Vec<double, N>);
            });
            groups_.each_piece(group, [&](i64 piece, Range) {
                totals[piece * spacing] = {top, __builtin_convertvector(sum, Vec<T>)};
            });
        }

        const SegmentSoftmax& kernel_;
        char* const* const arrays_;
        const GroupedRows& grouped_;
        const Problem& problem_ = kernel_.problem_;
        const Groups& groups_ = grouped_.groups();
        const bool is_backward_ = problem_.weights.given();
        decltype(&pass<false, false>) const passes_ = is_backward_
                                                          ? (kernel_.log_ ? pass<true, true> : pass<false, true>)
                                                          : (kernel_.log_ ? pass<true, false> : pass<false, false>);
        Flag fault_, has_long_groups_;
    };

    const bool log_;
    const Access terms_{problem_.source, problem_.term}, cotangent_{problem_.weights, problem_.term};
    const Access dropped_{problem_.background, problem_.term}, result_{problem_.result, problem_.term};
};

}  // namespace

Kernel* make_segment_softmax(const Problem& problem, const Schedule& schedule, bool log) {
    return new SegmentSoftmax(problem, schedule, log);
}
