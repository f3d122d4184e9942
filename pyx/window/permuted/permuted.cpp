// The permuting kernel's way through its outputs. A tile is cut into boxes, within which all windows have one shape
// on the outer dims. Each group of a row is then computed at all its sites in the box.
#include "window/permuted/permuted.hpp"

#include "window/permuted/sites.hpp"

namespace window {
namespace {

constexpr i64 ENOUGH_SITES = 16;  // to repay the start of the inner loop

i64 most_taps(const Axis& axis) {
    if (axis.is_bins()) return std::min(axis.size / axis.outputs + 2, axis.size);
    const i64 common = std::gcd(axis.base_dilation, axis.dilation);
    return std::min(ceil_div(axis.window, axis.base_dilation / common), ceil_div(axis.size, axis.dilation / common));
}

template <class T>
class Permuted : public Splittable {
  public:
    using Fold = void (*)(const Shared&, const Group<T>&, const Site&, const Loop&);

    Permuted(const Problem& given, const Grouping& grouping, Fold fold)
        : Splittable(given),
          fold_(fold),
          tile_(grouping.tile),
          prefetches_(grouping.prefetches),
          last_(int(problem.dims.size()) - 1) {
        const Dim& columns = problem.dims.back();
        const i64 advance = grouping.cycle * columns.axis.stride / columns.axis.base_dilation;
        cycles_ = {ceil_div(columns.axis.outputs, grouping.cycle), advance * grouping.channels,
                   grouping.cycle * grouping.channels, advance * columns.position_stride};
        source_size_ = columns.axis.size * grouping.channels;
        list_groups(grouping, source_size_);
        for (int d = 0; d < last_; d++) {
            const Axis& axis = problem.dims[d].axis;
            source_size_ += (axis.size - 1) * problem.dims[d].source_stride;
            steps_.push_back(axis.step());
            most_rows_.push_back((d ? most_rows_.back() : 1) * most_taps(axis));
            scratch_bytes +=
                Arena::bytes(most_rows_[d], sizeof(Offset)) + Arena::bytes(most_runs(d), sizeof(CountedRun));
        }
        for (int d = 0; d <= last_; d++) most_parts *= ceil_div(extent(d), tile_[d]);
    }

    void run_part(const Arrays& arrays, i64 part, i64 parts, char* scratch) const override {
        Tile tile(*this, arrays, scratch);
        const Range mine = piece_of(most_parts, parts, part);
        tile.go_to(mine.first);
        for (i64 done = 0; done < mine.count; done++) tile.run_and_advance();
    }

  private:
    struct CountedRun : Run {
        i64 counted;  // the taps that a mean divides by
    };

    i64 extent(int d) const { return d == last_ ? cycles_.count : problem.dims[d].axis.outputs; }
    i64 most_runs(int d) const {
        const Dim& dim = problem.dims[d];
        return dim.axis.untouched() && dim.counted.untouched() ? 1 : tile_[d];
    }

    void list_groups(const Grouping& grouping, i64 inputs) {
        const Range row{0, problem.dims.back().axis.outputs * grouping.channels};
        for (i64 cycle = 0; cycle < cycles_.count;) {
            const i64 end = cycle == grouping.first_regular ? std::max(grouping.end_regular, cycle + 1) : cycle + 1;
            const i64 latest = std::max<i64>(inputs - LANES<T> - (end - 1 - cycle) * cycles_.from, 0);
            for (const Range outputs : PartsOf{row.from(cycle * cycles_.to, cycles_.to), grouping.group})
                groups_.emplace_back(problem.dims.back(), grouping.channels, outputs, Interval{cycle, end}, latest);
            cycle = end;
        }
    }

    class Tile {
      public:
        Tile(const Permuted& kernel, const Arrays& arrays, char* scratch)
            : kernel_(kernel),
              dims_(kernel.problem.dims.data()),
              last_(kernel.last_),
              shared_{.arrays = arrays,
                      .source_size = kernel.source_size_,
                      .divides = kernel.problem.reducer == Reducer::mean,
                      .prefetches = kernel.prefetches_} {
            Arena arena(scratch);
            for (int d = 0; d < last_; d++) {
                levels_[d].rows = arena.take<Offset>(kernel.most_rows_[d]);
                levels_[d].runs = arena.take<CountedRun>(kernel.most_runs(d));
            }
        }

        void go_to(i64 number) {
            for (int d = last_; d >= 0; d--) {
                const i64 tiles = ceil_div(kernel_.extent(d), kernel_.tile_[d]);
                move(d, number % tiles * kernel_.tile_[d]);
                number /= tiles;
            }
        }

        void run_and_advance() {
            int moved = last_;
            while (moved > 0 && levels_[moved].outputs.end == kernel_.extent(moved)) moved--;
            const auto next = [&](int d) { return d == moved ? levels_[d].outputs.end : 0; };
            shared_.lead = {};
            for (int d = moved; d <= last_ && shared_.prefetches; d++) {
                const Site here = start_of(d, levels_[d].outputs.begin), there = start_of(d, next(d));
                shared_.lead.from += there.from - here.from;
                shared_.lead.to += there.to - here.to;
            }
            static constexpr Offset NO_DIMS[1]{};
            each_box(0, {}, NO_DIMS, 1);
            for (int d = moved; d <= last_; d++)
                if (next(d) != levels_[d].outputs.begin && next(d) < kernel_.extent(d)) move(d, next(d));
        }

      private:
        struct Level {
            Interval outputs;
            CountedRun *runs, *runs_end;
            Offset* rows;  // the taps on this dim and those before it
        };

        // About where the windows from that one on lie.
        Site start_of(int d, i64 output) const {
            if (d == last_) return {output * kernel_.cycles_.from, output * kernel_.cycles_.to};
            const Dim& dim = dims_[d];
            return {output * dim.axis.stride / dim.axis.base_dilation * dim.source_stride, output * dim.result_stride};
        }

        void move(int d, i64 first) {
            Level& level = levels_[d];
            level.outputs = {first, std::min(first + kernel_.tile_[d], kernel_.extent(d))};
            if (d == last_) return;
            level.runs_end = level.runs;
            const Axis& axis = dims_[d].axis;
            const bool repeats_inputs =
                !axis.is_bins() && axis.base_dilation > 1 && axis.stride == 1 && axis.reach() < axis.base_dilation;
            if (repeats_inputs && level.outputs.size() / axis.base_dilation < axis.base_dilation)
                return add_repeats(dims_[d], level.outputs, level.runs_end);
            axis.each_run(level.outputs, [&](Run run) {
                run.output += first;
                add_run(dims_[d], run, level.runs_end);
            });
        }

        // Neighbours that have the same window, which make for fewer runs than those that lie a cycle apart.
        static void add_repeats(const Dim& dim, Interval outputs, CountedRun*& end) {
            for (i64 output = outputs.begin; output < outputs.end; output++) {
                const Span span = dim.axis.span(output);
                const i64 counted = dim.counted.span(output).count;
                if (output > outputs.begin && end[-1].input == span.first && end[-1].taps == span.count &&
                    end[-1].counted == counted)
                    end[-1].outputs++;
                else *end++ = {{output, 1, 1, span.first, 0, span.count}, counted};
            }
        }

        // In parts, if a mean's divisor changes within it.
        void add_run(const Dim& dim, Run run, CountedRun*& end) const {
            const Axis& counted = dim.counted;
            if (!shared_.divides || counted == dim.axis) {
                *end++ = {run, run.taps};
                return;
            }
            const Interval full = counted.base_dilation == 1 ? counted.interior() : Interval{0, 0};
            const auto output = [&](i64 i) { return run.output + i * run.period; };
            for (i64 first = 0, next; first < run.outputs; first = next) {
                const i64 taps = counted.span(output(first)).count;
                const bool is_full = output(first) >= full.begin && output(first) < full.end;
                next = is_full ? std::min(ceil_div(full.end - run.output, run.period), run.outputs) : first + 1;
                *end++ = {
                    {output(first), run.period, next - first, run.input + first * run.advance, run.advance, run.taps},
                    taps};
            }
        }

        // Chooses a run on each dim from d on.
        void each_box(int d, Site origin, std::span<const Offset> outer, i64 divisor) {
            if (d == last_) return run_box(origin, outer, divisor);
            const Dim& dim = dims_[d];
            const Level& level = levels_[d];
            const i64 step = kernel_.steps_[d];
            i64 listed = 0;  // the taps for which `level.rows` was filled
            for (const CountedRun* run = level.runs; run < level.runs_end; run++) {
                if (run->taps != listed) {
                    Offset* row = level.rows;
                    for (const Offset before : outer)
                        for (i64 tap = 0; tap < run->taps; tap++)
                            *row++ = {before.source + tap * step * dim.source_stride,
                                      before.position + tap * step * dim.position_stride};
                    listed = run->taps;
                }
                loops_[d] = {run->outputs, run->advance * dim.source_stride, run->period * dim.result_stride,
                             run->advance * dim.position_stride};
                const Site start{origin.from + run->input * dim.source_stride,
                                 origin.to + run->output * dim.result_stride,
                                 origin.position + run->input * dim.position_stride};
                each_box(d + 1, start, {level.rows, outer.size() * run->taps}, divisor * run->counted);
            }
        }

        void run_box(Site origin, std::span<const Offset> rows, i64 divisor) {
            shared_.rows = rows;
            shared_.divisor = divisor;
            // The longest loop that reads the same inputs throughout only copies results.
            Loop loops[MOST_PERMUTED_DIMS];
            std::copy_n(loops_, last_, loops);
            shared_.copies = {1, 0, 0};
            for (int d = 0; d < last_; d++)
                if (!loops[d].from && !loops[d].position && loops[d].count >= shared_.copies.count)
                    std::swap(loops[d], shared_.copies);
            const Interval wanted = levels_[last_].outputs;
            const Loop& cycles = kernel_.cycles_;
            for (const Group<T>& group : kernel_.groups_) {
                const i64 first = std::max(wanted.begin, group.cycles.begin), skipped = first - group.cycles.begin;
                loops[last_] = cycles;
                loops[last_].count = std::min(wanted.end, group.cycles.end) - first;
                if (loops[last_].count <= 0) continue;
                int inner = last_;
                for (int d = last_ - 1; d >= 0 && loops[inner].count < ENOUGH_SITES; d--)
                    if (loops[d].count > loops[inner].count) inner = d;
                each_site(loops, 0, inner, group,
                          {origin.from + skipped * cycles.from, origin.to + group.output + skipped * cycles.to,
                           origin.position + skipped * cycles.position});
            }
        }

        // Runs the box's loops from d on, with loop `inner` innermost.
        void each_site(const Loop* loops, int d, int inner, const Group<T>& group, Site site) const {
            while (d <= last_ && (d == inner || loops[d].count == 1)) d++;
            if (d > last_) return kernel_.fold_(shared_, group, site, loops[inner]);
            const Loop& loop = loops[d];
            for (i64 i = 0; i < loop.count; i++)
                each_site(loops, d + 1, inner, group,
                          {site.from + i * loop.from, site.to + i * loop.to, site.position + i * loop.position});
        }

        const Permuted& kernel_;
        const Dim* const dims_;
        const int last_;
        Shared shared_;
        Level levels_[MOST_PERMUTED_DIMS];
        Loop loops_[MOST_PERMUTED_DIMS];
    };

    const Fold fold_;
    const std::vector<i64> tile_;
    const bool prefetches_;
    const int last_;
    Loop cycles_;
    std::vector<Group<T>> groups_;
    std::vector<i64> steps_, most_rows_;
    i64 source_size_;
};

// Only the commonest reducers have loops for half types, and only sums may narrow what they store.
template <class Rule, bool TAKES_HALVES, class T = typename Rule::T>
typename Permuted<T>::Fold fold_for(const Problem& problem) {
    const auto of = [&]<class Half>(Half) -> typename Permuted<T>::Fold {
        if (problem.source == problem.dtype) return Sites<Rule, Half, Half>::fold;
        if constexpr (!Rule::Monoid::SELECTS)
            if (stores<T>(problem.source)) return Sites<Rule, T, Half>::fold;
        return nullptr;
    };
    if constexpr (TAKES_HALVES && std::is_same_v<T, float>) {
        if (problem.dtype == DType::f16) return of(Float16{});
        if (problem.dtype == DType::bf16) return of(BFloat16{});
    }
    return stores<T>(problem.source) && stores<T>(problem.dtype) ? Sites<Rule, T, T>::fold : nullptr;
}

template <class T>
Splittable* make_for(const Problem& problem, const Grouping& grouping) {
    const auto fold = with_reducer<T>(problem.reducer, [&]<class R>(R) -> typename Permuted<T>::Fold {
        constexpr bool IS_MAX = std::is_same_v<R, Extreme<T, true>>, ADDS = std::is_same_v<typename R::Monoid, Sum<T>>;
        constexpr bool TAKES_HALVES = IS_MAX || (ADDS && !R::LIFTS);
        if constexpr (IS_MAX)
            if (problem.has_positions) return fold_for<FirstMaximum<T>, true>(problem);
        if constexpr (ADDS || R::IS_EXTREME || std::is_same_v<R, NanMean<T>>)
            if (!problem.has_positions) return fold_for<AnyOrder<Folding<R>>, TAKES_HALVES>(problem);
        return nullptr;
    });
    return new Permuted<T>(problem, grouping, fold);
}

}  // namespace

Splittable* make_permuted(const Problem& problem, const Grouping& grouping) {
    if (problem.dims.size() > MOST_PERMUTED_DIMS) throw std::invalid_argument("too many dims for the permuting kernel");
    if constexpr (!HAS_PERMUTES) throw std::invalid_argument("this instruction set has no permuting kernel");
    else if (problem.working == DType::f32) return make_for<float>(problem, grouping);
    else return make_for<double>(problem, grouping);
}

}  // namespace window
