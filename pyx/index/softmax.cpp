// The softmax of segments, and its gradient. The rows are grouped by slot, and taken a batch of groups at a time.
// `source` has the terms, or for a gradient the forward result, and `weights` then has the cotangent. `background` is
// what a dropped row gets. The schedule has `tasks`, `block` and `revisits`.
#include "core/reducers.hpp"
#include "index/grouped.hpp"
#include "index/kernels.hpp"

namespace {

// Consecutive members. A row has `pitch` values, a power of two, so each lane of a vector stays with one column. A
// vector more can be read of each array, and written of all but the result.
template <class T>
struct Batch {
    const T *terms, *cotangent;
    T* result;
    T *tops, *totals;  // of each term's group
    T* powers;
    i64 size, columns, pitch;
    const i64* starts;
    i64 groups;
};

// Only tops and totals are found group by group. All else runs through the batch with no regard for the groups' ends,
// which no CPU could predict.
template <class T, bool LOG, bool BACKWARD>
struct SoftmaxPasses {
    using V = Vec<T>;
    static constexpr int N = LANES<T>;
    static constexpr T LOWEST = std::numeric_limits<T>::lowest(), LEAST_NORMAL = std::numeric_limits<T>::min();
    // Up to this size, the powers of a piece's terms, their sum and its quotients are all normal numbers.
    static constexpr T MODERATE = 40;

    // Finds the totals of whole groups, or that of a piece. Returns whether it had to find their tops.
    static bool measure(const Batch<T>& batch, bool is_piece) {
        const T *const terms = batch.terms, *const cotangent = batch.cotangent, *const powers = batch.powers;
        const bool has_tops = LOG || (!BACKWARD && (is_piece || !are_moderate(batch)));
        const auto term_at = [=](i64 i) INLINE_LAMBDA { return load(terms + i); };
        if (has_tops) spread<Extreme<T, true>>(batch, term_at, [](V top) { return top; }, batch.tops);
        if (!BACKWARD) raise(batch, has_tops);
        const auto addend_at = [=](i64 i) INLINE_LAMBDA {
            if constexpr (!BACKWARD) return load(powers + i);
            else if constexpr (LOG) return load(cotangent + i);
            else return term_at(i) == 0 ? V{} : term_at(i) * load(cotangent + i);
        };
        spread<Sum<T>>(batch, addend_at, [=](V sum) { return is_piece ? sum : total_of(sum); }, batch.totals);
        return has_tops;
    }

    // A group's sum, in the form that `finish` takes.
    static V total_of(V sum) {
        if constexpr (BACKWARD) return sum;
        else return LOG ? log_of_normal(sum) + (sum - sum) : larger(splat(LEAST_NORMAL), sum);
    }

    // Without `is_measured`, the tops and the totals have come from elsewhere.
    static void finish(const Batch<T>& given, bool is_measured) {
        const Batch<T> batch = given;  // a copy that no store can change
        if (!is_measured && !BACKWARD && !LOG) raise(batch, true);
        each_vector<T>(batch.size, [=](i64 i, auto access) INLINE_LAMBDA {
            const auto at = [=](const T* values) INLINE_LAMBDA { return load(values + i); };
            const auto result = [=]() INLINE_LAMBDA {
                const V total = at(batch.totals);
                if constexpr (!BACKWARD && !LOG) return at(batch.powers) / total;
                else if constexpr (!BACKWARD) return at(batch.terms) - base_of(at(batch.tops)) - total;
                else if constexpr (!LOG)
                    return at(batch.terms) == 0 ? V{} : at(batch.terms) * (at(batch.cotangent) - total);
                else {
                    const V top = at(batch.tops),
                            gradient = at(batch.cotangent) - exp_nonpositive(at(batch.terms)) * total;
                    return top < LOWEST ? V{} : gradient + (top - top);
                }
            };
            access.put(batch.result + i, result());
        });
    }

  private:
    ALWAYS_INLINE static V base_of(V top) { return larger(splat(LOWEST), top); }

    static bool are_moderate(const Batch<T>& batch) {
        Vec<Bits<T>> moderate = V{} == 0;
        each_vector<T>(batch.size, [&, terms = batch.terms](i64 i, auto access) INLINE_LAMBDA {
            const V term = access.get(terms + i);
            prefetch<Cache::second>(terms, i + batch.size);
            moderate &= (term <= MODERATE) & (term >= -MODERATE);
        });
        return !any_lane(~moderate & ((iota<Bits<T>>() & Bits<T>(batch.pitch - 1)) < Bits<T>(batch.columns)));
    }

    // Moderate terms need no top taken from them, which would only round them. The exponential holds for those too.
    static void raise(const Batch<T>& given, bool has_tops) {
        const Batch<T> batch = given;
        for (i64 i = 0; i < batch.size; i += N) {
            const V term = load(batch.terms + i), base = has_tops ? base_of(load(batch.tops + i)) : V{};
            prefetch_to_write(batch.result, i);
            // NaN where the group has a NaN or +inf.
            store(batch.powers + i, exp_nonpositive(term - base) + (base - base));
        }
    }

    // Reduces each column of each group, and gives the result to all of its members.
    template <class R>
    ALWAYS_INLINE static void spread(const Batch<T>& batch, auto value_at, auto finished, T* to) {
        const i64 *const starts = batch.starts, groups = batch.groups, pitch = batch.pitch, origin = starts[0];
        for (i64 group = 0, first = 0; group < groups; group++) {
            const i64 end = (starts[group + 1] - origin) * pitch;
            V state = R::identity();
            i64 last = first;
            for (; last + N < end; last += N) state = R::combine(state, value_at(last));
            state = R::combine(state, only_where<R>(iota<Bits<T>>() < Bits<T>(end - last), value_at(last)));
            unrolled<std::countr_zero(unsigned(N))>([&](auto level) INLINE_LAMBDA {
                constexpr int DISTANCE = 1 << level;
                if (DISTANCE >= pitch)
                    state = R::combine(state, shuffle(state, state, [](int i) { return i ^ DISTANCE; }));
            });
            state = finished(state);
            for (; first < last; first += N) store(to + first, state);
            store(to + last, state);  // the next groups overwrite what is theirs
            first = end;
        }
    }
};

class SegmentSoftmax : public IndexKernel {
  public:
    SegmentSoftmax(const Problem& problem, const Schedule& schedule, bool log)
        : IndexKernel(problem, schedule), log_(log) {
        require(!schedule.revisits || (schedule.every_slot && problem.width * size_of(problem.term) <= VECTOR_BYTES),
                "rows that are revisited must fit in a vector, and have a group for each slot");
    }

    bool run(char* const* arrays, const Team& team) const override {
        const GroupedRows grouped(problem_, schedule_, index_, problem_.lookup.rows, arrays, team);
        if (!grouped.sound) return false;
        return problem_.term == DType::f32 ? Call<float>(*this, arrays, grouped, team).run()
                                           : Call<double>(*this, arrays, grouped, team).run();
    }

  private:
    template <class T>
    class Call {
        static constexpr int N = LANES<T>;

      public:
        Call(const SegmentSoftmax& kernel, char* const* arrays, const GroupedRows& grouped, const Team& team)
            : kernel_(kernel), arrays_(arrays), grouped_(grouped), team_(team) {}

        // The pieces of a long group are measured first, and finished once their totals have been merged.
        bool run() {
            each_share([&](i64 task, Range columns, Tiles& tiles) {
                groups_.walk(
                    groups_.share(tasks_, task), PIECE, [&](Range groups) { take_groups(groups, columns, tiles); },
                    [&](i64 piece, Range members) { measure_piece(piece, members, columns, tiles); });
            });
            if (fault_) return false;
            for (const i64 group : long_groups_.all())
                for (const Range columns : PartsOf{{0, problem_.width}, N}) merge(group, columns);
            if (revisits_) each_share([&](i64 task, Range, Tiles& tiles) { revisit(task, tiles); });
            else if (!long_groups_.all().empty())
                each_share([&](i64 task, Range columns, Tiles& tiles) {
                    groups_.walk(
                        groups_.share(tasks_, task), PIECE, [](Range) {},
                        [&](i64 piece, Range members) { finish_piece(piece, members, columns, tiles); });
                });
            if (dropped_.count) each_share([&](i64 task, Range columns, Tiles& tiles) { drop(task, columns, tiles); });
            return !fault_;
        }

      private:
        struct Totals {
            Vec<T> top, total;
        };

        struct Tiles {
            using Values = T[(PIECE + 1) * N];
            alignas(CACHE_LINE) Values terms, cotangent, tops, totals, powers;
            i64 rows[PIECE];
        };

        // At most PIECE of them. They are consecutive from `first`, or if that is -1, are listed in the tiles.
        struct Rows {
            i64 first, count;
        };

        struct Passes {
            bool (*measure)(const Batch<T>&, bool is_piece);
            Vec<T> (*total_of)(Vec<T> sum);
            void (*finish)(const Batch<T>&, bool is_measured);
        };

        template <bool LOG, bool BACKWARD, class Own = SoftmaxPasses<T, LOG, BACKWARD>>
        static constexpr Passes PASSES{Own::measure, Own::total_of, Own::finish};

        void each_share(auto work) const {
            kernel_.run_blocks(team_, tasks_, sizeof(Tiles), [&](i64 task, Range columns, char* scratch) {
                work(task, columns, *reinterpret_cast<Tiles*>(scratch));
            });
        }

        void take_groups(Range groups, Range block, Tiles& tiles) {
            const i64* const starts = groups_.starts + groups.first;
            const Rows rows = rows_of({starts[0], starts[groups.count] - starts[0]}, tiles);
            each_batch(rows, block, tiles, [&](Batch<T>& batch, Range columns) {
                batch.starts = starts;
                batch.groups = groups.count;
                const bool has_tops = passes_.measure(batch, false);
                if (revisits_) keep_totals(batch, groups, has_tops);
                else finish(batch, true, rows, columns, tiles);
            });
        }

        void measure_piece(i64 piece, Range members, Range block, Tiles& tiles) {
            const i64 starts[] = {members.first, members.end()};
            if (block.first == 0) long_groups_.note(piece, members);
            each_batch(rows_of(members, tiles), block, tiles, [&](Batch<T>& batch, Range columns) {
                batch.starts = starts;
                batch.groups = 1;
                const bool has_tops = passes_.measure(batch, true);
                totals_of(piece, columns) = {has_tops ? load(batch.tops) : Vec<T>{}, load(batch.totals)};
            });
        }

        // Gives each piece the totals of its whole group. They are added in float64.
        void merge(i64 group, Range columns) const {
            using Highest = Extreme<T, true>;
            Vec<T> top = Highest::identity();
            groups_.each_piece(group,
                               [&](i64 piece, Range) { top = Highest::combine(top, totals_of(piece, columns).top); });
            Vec<double, N> sum{};
            groups_.each_piece(group, [&](i64 piece, Range) {
                const Totals own = totals_of(piece, columns);
                sum += __builtin_convertvector(is_backward_ ? own.total : own.total * exp_nonpositive(own.top - top),
                                               Vec<double, N>);
            });
            const Vec<T> total = passes_.total_of(__builtin_convertvector(sum, Vec<T>));
            groups_.each_piece(group, [&](i64 piece, Range) { totals_of(piece, columns) = {top, total}; });
            if (!revisits_) return;
            if (reads_tops_) store_first(slot_tops_ + group * slot_pitch_, top, slot_pitch_);
            store_first(slot_totals_ + group * slot_pitch_, total, slot_pitch_);
        }

        void finish_piece(i64 piece, Range members, Range block, Tiles& tiles) {
            const Rows rows = rows_of(members, tiles);
            each_batch(rows, block, tiles, [&](Batch<T>& batch, Range columns) {
                const Totals own = totals_of(piece, columns);
                for (i64 i = 0; i < batch.size; i += N) {
                    store(batch.tops + i, own.top);
                    store(batch.totals + i, own.total);
                }
                finish(batch, false, rows, columns, tiles);
            });
        }

        void keep_totals(const Batch<T>& batch, Range groups, bool has_tops) const {
            i64 firsts[PIECE];
            each_vector<i64>(groups.count, [&, origin = batch.starts[0]](i64 g, auto access) INLINE_LAMBDA {
                access.put(firsts + g, access.get(batch.starts + g) - origin);
            });
            T* const tops = slot_tops_ + groups.first * slot_pitch_;
            pick(batch.totals, firsts, groups.count, slot_totals_ + groups.first * slot_pitch_);
            if (has_tops) pick(batch.tops, firsts, groups.count, tops);
            else if (reads_tops_) fill(tops, groups.count * slot_pitch_, T(0));
        }

        // Finishes rows in their own order. Those that are dropped read a spare slot, and are overwritten later.
        void revisit(i64 task, Tiles& tiles) {
            for (const Range some : PartsOf{piece_of(problem_.lookup.rows, tasks_, task), PIECE}) {
                i64 slots[PIECE];
                if (kernel_.index_.list(arrays_, some, 0, problem_.slots, slots) == Found::fault) return fault_.raise();
                const Rows rows{some.first, some.count};
                each_batch(rows, {0, problem_.width}, tiles, [&](Batch<T>& batch, Range columns) {
                    if (reads_tops_) pick(slot_tops_, slots, rows.count, batch.tops);
                    pick(slot_totals_, slots, rows.count, batch.totals);
                    finish(batch, false, rows, columns, tiles);
                });
            }
        }

        void drop(i64 task, Range block, Tiles& tiles) {
            const Range own = piece_of(dropped_.count, tasks_, task);
            for (const Range members : PartsOf{{dropped_.first + own.first, own.count}, PIECE}) {
                if (!grouped_.list(members, tiles.rows)) return fault_.raise();
                for (const Range columns : PartsOf{block, N}) {
                    kernel_.dropped_.copy(arrays_, {{0, members.count}, {0, columns.count}}, tiles.powers);
                    kernel_.result_.write_listed(arrays_, tiles.rows, members.count, columns, tiles.powers,
                                                 columns.count);
                }
            }
        }

        // There are none if the order is faulty.
        Rows rows_of(Range members, Tiles& tiles) {
            if (!members.count) return {-1, 0};
            if (const i64 first = grouped_.first_of_run(members); first >= 0) return {first, members.count};
            if (!grouped_.list(members, tiles.rows)) {
                fault_.raise();
                return {-1, 0};
            }
            return {are_consecutive(tiles.rows, members.count) ? tiles.rows[0] : -1, members.count};
        }

        // Calls visit(batch, columns) for each vector of columns. Dense arrays are used where they lie.
        void each_batch(Rows rows, Range block, Tiles& tiles, auto visit) const {
            if (!rows.count) return;
            const bool is_within = rows.first >= 0 && rows.first + rows.count + N <= problem_.lookup.rows;
            const auto lies_ready = [&](const Access& array) { return is_within && kernel_.is_dense(array); };
            const auto first_of = [&](const Access& array) {
                return reinterpret_cast<T*>(const_cast<char*>(array.at(arrays_, rows.first, 0)));
            };
            const bool all_lie_ready = lies_ready(kernel_.terms_) && lies_ready(kernel_.result_) &&
                                       (!is_backward_ || lies_ready(kernel_.cotangent_));
            if (rows.first >= 0 && !all_lie_ready) count_up(tiles.rows, {rows.first, rows.count});
            for (const Range columns : PartsOf{block, N}) {
                const i64 pitch = std::bit_ceil(u64(columns.count));
                const auto read = [&](const Access& array, T* scratch) {
                    if (lies_ready(array)) return first_of(array);
                    array.copy_listed(arrays_, tiles.rows, rows.count, columns, scratch, pitch);
                    return scratch;
                };
                Batch<T> batch{.terms = read(kernel_.terms_, tiles.terms),
                               .cotangent = is_backward_ ? read(kernel_.cotangent_, tiles.cotangent) : nullptr,
                               .result = lies_ready(kernel_.result_) ? first_of(kernel_.result_) : tiles.powers,
                               .tops = tiles.tops,
                               .totals = tiles.totals,
                               .powers = tiles.powers,
                               .size = rows.count * pitch,
                               .columns = columns.count,
                               .pitch = pitch};
                visit(batch, columns);
            }
        }

        void finish(const Batch<T>& batch, bool is_measured, Rows rows, Range columns, Tiles& tiles) const {
            passes_.finish(batch, is_measured);
            if (batch.result == tiles.powers)
                kernel_.result_.write_listed(arrays_, tiles.rows, rows.count, columns, batch.result, batch.pitch);
        }

        // Copies the rows that are listed, of tops or of totals.
        void pick(T* from, const i64* rows, i64 count, T* to) const {
            char* const array = reinterpret_cast<char*>(from);
            kernel_.scratch_.copy_listed(&array, rows, count, {0, slot_pitch_}, to, slot_pitch_);
        }

        Totals& totals_of(i64 piece, Range columns) const {
            return piece_totals_[piece * vectors_ + columns.first / N];
        }

        const SegmentSoftmax& kernel_;
        char* const* const arrays_;
        const GroupedRows& grouped_;
        const Team& team_;
        const Problem& problem_ = kernel_.problem_;
        const Groups& groups_ = grouped_.groups();
        const i64 tasks_ = kernel_.schedule_.tasks, vectors_ = ceil_div(problem_.width, N);
        const Range dropped_{groups_.starts[groups_.count], problem_.lookup.rows - groups_.starts[groups_.count]};
        const bool is_backward_ = problem_.weights.given(), reads_tops_ = !is_backward_ || kernel_.log_;
        const Passes passes_ = is_backward_ ? (kernel_.log_ ? PASSES<true, true> : PASSES<false, true>)
                                            : (kernel_.log_ ? PASSES<true, false> : PASSES<false, false>);
        LongGroups long_groups_{groups_, team_};
        const Buffer<Totals> piece_totals_{team_, groups_.most_pieces() * vectors_};
        // Threads that write scattered rows would keep taking lines from each other. The bits are the same either way.
        const bool revisits_ = kernel_.schedule_.revisits && team_.threads > 1 && grouped_.seems_scattered();
        const i64 slot_pitch_ = kernel_.scratch_.view.pitch(),
                  slot_values_ = revisits_ * (problem_.slots + 1) * slot_pitch_;
        const Buffer<T> slot_tops_{team_, reads_tops_ * slot_values_}, slot_totals_{team_, slot_values_};
        Flag fault_;
    };

    // Whether consecutive rows of the array are laid out as a batch's are.
    bool is_dense(const Access& array) const {
        const i64 width = problem_.width;
        return array.is_plain(width) && array.view.pitch() == width && std::has_single_bit(u64(width)) &&
               width * array.item <= VECTOR_BYTES;
    }

    const bool log_;
    const Access terms_{problem_.source, problem_.term}, cotangent_{problem_.weights, problem_.term};
    const Access dropped_{problem_.background, problem_.term}, result_{problem_.result, problem_.term};
    const Access scratch_{{0, problem_.term, {{problem_.slots + 1, i64(std::bit_ceil(u64(problem_.width)))}}, 1},
                          problem_.term};
};

}  // namespace

Kernel* make_segment_softmax(const Problem& problem, const Schedule& schedule, bool log) {
    return new SegmentSoftmax(problem, schedule, log);
}
