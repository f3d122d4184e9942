// Quantiles and ranks of ranges, which no state of a fixed size can hold.
#include "ranges/kernels.hpp"
#include "ranges/rankings.hpp"

namespace {

// T is double, or a 64-bit integer.
template <class T>
class RankedRanges : public RangeKernel {
  public:
    explicit RankedRanges(const Problem& problem) : RangeKernel(problem) {}

    bool run(char* const* arrays, const Team& team) const override {
        const Bounds bounds(problem_, arrays, team);
        if (!bounds.sound) return false;
        const i64 most = bounds.most_terms;
        if (most > INT32_MAX) throw std::bad_alloc();
        const i64 bytes =
            Arena::bytes(most + WORD) + 2 * Arena::bytes(bounds.most_ranges) + SortedRanking<T>::bytes(most);
        const auto work = [&](Stage& stage, bool, Range lines, Arena arena) {
            const Scratch scratch{arena.take<T>(most + WORD), arena.take<T>(bounds.most_ranges),
                                  arena.take<i64>(bounds.most_ranges)};
            const bool is_short = ShortRanking<T>::suits(stage);
            stage.each_line(lines, [&](i64 line) {
                const Strided terms = stage.terms(0, line, stage.tile.terms.first, 0);
                read_as(terms.dtype, terms.data, terms.stride, scratch.values, stage.tile.size());
                if (is_short) reduce(ShortRanking<T>(stage, scratch.values), stage, line, scratch);
                else reduce(SortedRanking<T>(stage, scratch.values, arena), stage, line, scratch);
            });
        };
        return each_tile(arrays, team, bounds, bounds.tiles, most, bytes, work);
    }

  private:
    struct Scratch {
        T *values, *found;
        i64* positions;
    };

    void reduce(auto ranking, const Stage& stage, i64 line, Scratch scratch) const {
        if (problem_.reducer == Reducer::rank) return find_ranks(ranking, stage, line, scratch);
        for (size_t q = 0; q < problem_.quantiles.size(); q++) {
            find_quantiles(ranking, problem_.quantiles[q], stage, scratch);
            if (problem_.has_values && results_.rounds)
                stage.write(q, line, reinterpret_cast<const i64*>(scratch.found));
            else if (problem_.has_values) stage.write(q, line, reinterpret_cast<const double*>(scratch.found));
        }
        if (problem_.has_positions) stage.write(problem_.has_values, line, scratch.positions);
    }

    [[gnu::noinline]] void find_quantiles(auto& ranking, Quantile quantile, const Stage& stage, Scratch scratch) const {
        const bool skips_nan = problem_.reducer == Reducer::nanquantile;
        const i64 *const starts = stage.starts, *const ends = stage.ends,
                         *const rows = problem_.has_positions ? stage.rows : nullptr;
        ranking.each_range([=, results = results_, least = least_](i64 k, auto&& set) INLINE_LAMBDA {
            const i64 numbers = set.numbers();
            if (numbers < least || (!skips_nan && numbers < ends[k] - starts[k])) {
                scratch.found[k] = results.missing;
                scratch.positions[k] = -1;
                return;
            }
            const Reading reading = quantile.of(numbers);
            const auto [low, high] = set.terms_at(reading.rank, reading.weight != 0);
            scratch.found[k] = results.between(scratch.values[low], scratch.values[high], reading.weight);
            if (rows) scratch.positions[k] = rows[low];
        });
    }

    [[gnu::noinline]] void find_ranks(auto& ranking, const Stage& stage, i64 line, Scratch scratch) const {
        double* const found = reinterpret_cast<double*>(scratch.found);
        ranking.each_last_term([&, least = least_](i64 k, const auto& set) INLINE_LAMBDA {
            const i64 last = stage.ends[k] - 1;
            const bool is_defined = set.numbers() >= least && scratch.values[last] == scratch.values[last];
            found[k] = is_defined ? set.rank_of(last) : std::numeric_limits<double>::quiet_NaN();
        });
        stage.write(0, line, found);
    }

    const i64 least_ = std::max<i64>(problem_.min_count, 1);
    const QuantileResults<T> results_{problem_.results[0].along.dtype};
};

}  // namespace

Kernel* make_ranked_ranges(const Problem& problem) {
    if (problem.lane == DType::f64) return new RankedRanges<double>(problem);
    if (problem.lane == DType::u64) return new RankedRanges<u64>(problem);
    return new RankedRanges<i64>(problem);
}
