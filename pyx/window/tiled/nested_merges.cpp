// Quantiles along one axis, by merging networks that neighbouring windows share, after Adams (2021).
//
// The windows of a block of n outputs have all but n - 1 of their terms in common. Those are sorted, and only n of them
// can still be a window's answer: the candidates. Each half of the block has n / 2 more terms in common, which it
// merges in to leave half as many candidates, and so on down to one window. An output costs about log(n)² steps.
//
// A missing term becomes -inf or inf, in the ratio of q to 1 - q. That leaves the answer near the same rank.
#include <bit>

#include "window/tiled/bitonic.hpp"
#include "window/tiled/quantile_columns.hpp"

namespace window {
namespace {

using bitonic::HELD;

// The candidates of half a block, from those of the whole and the half's own `count` terms, which are sorted.
// To find RANKS neighbouring ranks takes RANKS - 1 more of them. The first `count` are left for the caller to settle.
template <int RANKS, class V>
ALWAYS_INLINE void narrow(const V* candidates, const V* own, i64 count, V* kept) {
    V higher[RANKS];
    UNROLLED for (int r = 1; r < RANKS; r++)
        higher[r] = candidates[2 * count + r - 1];
    _Pragma("GCC unroll 4") for (i64 i = 0; i < count; i++) {
        const V term = own[count - 1 - i];
        kept[i] = larger(candidates[i], smaller(candidates[count + i], term));
        UNROLLED for (int r = 1; r < RANKS; r++)
            higher[r] = smaller(higher[r], larger(candidates[count + i + r - 1], term));
    }
    UNROLLED for (int r = 1; r < RANKS; r++)
        kept[count + r - 1] = higher[r];
}

// Calls finish(output, ranks) for a block of N outputs, with all that is merged in registers.
template <int N, int RANKS, class V>
ALWAYS_INLINE void find_in_registers(const V* candidates, const V* terms, i64 window, i64 first, auto finish) {
    if constexpr (N == 1) finish(first, candidates);
    else
        unrolled<2>([&](auto is_later) INLINE_LAMBDA {
            constexpr int HALF = N / 2;
            V own[HALF], kept[HALF + RANKS - 1];
            UNROLLED for (int i = 0; i < HALF; i++)
                own[i] = terms[first + (is_later ? window : HALF - 1) + i];
            bitonic::sort<HALF>(own);
            narrow<RANKS>(candidates, own, HALF, kept);
            bitonic::settle<HALF>(kept);
            find_in_registers<HALF, RANKS>(kept, terms, window, first + is_later * HALF, finish);
        });
}

// `Quantile::of` for a count in each lane: the ranks, and the weights.
ALWAYS_INLINE std::pair<Vec<double>, Vec<double>> readings(Quantile quantile, Vec<double> count) {
    using V = Vec<double>;
    constexpr double WHOLE = 0x1.8p52;  // adding it leaves no fraction
    const V exact = (count - 1) * quantile.q, nearest = exact + WHOLE - WHOLE;
    const V lower = nearest - (nearest > exact ? splat(1.0) : V{});
    if (quantile.method == Interpolation::linear) [[likely]]
        return {lower, exact - lower};
    if (quantile.method == Interpolation::nearest) return {nearest, V{}};
    const V past = exact > lower ? splat(1.0) : V{};
    return {quantile.method == Interpolation::higher ? lower + past : lower,
            quantile.method == Interpolation::midpoint ? past / 2 : V{}};
}

ALWAYS_INLINE std::pair<Vec<float>, Vec<float>> readings(Quantile quantile, Vec<float> count) {
    constexpr int HALF = LANES<double>;
    const Vec<float> upper = shuffle(count, count, [](int lane) { return lane + HALF; });
    const auto first = readings(quantile, widen_lanes<double>(first_lanes<HALF>(count)));
    const auto second = readings(quantile, widen_lanes<double>(first_lanes<HALF>(upper)));
    const auto joined = [](Vec<double> a, Vec<double> b) INLINE_LAMBDA {
        return join(__builtin_convertvector(a, Vec<float, HALF>), __builtin_convertvector(b, Vec<float, HALF>));
    };
    return {joined(first.first, second.first), joined(first.second, second.second)};
}

template <class T>
class NestedMerges : public QuantileColumns<T> {
    using Base = QuantileColumns<T>;
    using typename Base::Scratch;
    using V = Vec<T>;
    static constexpr T INFINITE = std::numeric_limits<T>::infinity();
    static constexpr int L = LANES<T>;
    static constexpr int RAGGED_RANKS = 4;  // the answer's lower term may be a rank to either side of the usual one
    static constexpr int ONE = 1 << 24;     // in the fixed point that shares out the missing terms

  public:
    NestedMerges(Tiling tiling, Slide slide, Statistic statistic)
        : Base(std::move(tiling), std::move(slide), statistic),
          window_(std::ssize(this->slide_.taps)),
          block_(std::bit_floor(u64(window_))),
          levels_(std::bit_width(u64(block_ / HELD / 2))),
          longest_(round_up(this->longest_column(), block_) + window_) {
        if (window_ < 2) throw std::invalid_argument("a window of one term has nothing to merge");
        this->layers_ = std::ssize(statistic.quantiles);
        for (const i64 vectors : sizes()) this->state_bytes_ += Arena::bytes(vectors, sizeof(V));
    }

  private:
    // How many terms are missing before some place, and how many of those became -inf.
    struct Tally {
        V missing, lowered;
    };

    // One column, and one q.
    struct Column {
        V* terms;
        Tally* tallies;
        V* answers;
        V* common;              // sorted, with -inf before them and inf after
        V *leaving, *entering;  // at each level, the block's first terms and its last, in sorted runs
        V* candidates;          // of each nested block in turn
        Quantile quantile;
        Reading whole;  // of a window that misses no term
        i64 outputs;
    };

    // In vectors, of the arrays of a column.
    std::array<i64, 7> sizes() const {
        return {longest_,
                2 * (longest_ + 1),
                longest_ - window_,
                block_ + window_ + RAGGED_RANKS,
                levels_ * block_,
                levels_ * block_,
                block_ + levels_ * RAGGED_RANKS};
    }

    void run_columns(const Tile& tile, const Scratch& scratch, bool is_ragged) const override {
        Arena arena(scratch.state);
        const auto vectors = sizes();
        Column column{arena.take<V>(vectors[0]),          arena.take<Tally>(vectors[1] / 2), arena.take<V>(vectors[2]),
                      arena.take<V>(vectors[3]) + block_, arena.take<V>(vectors[4]),         arena.take<V>(vectors[5]),
                      arena.take<V>(vectors[6])};
        std::fill_n(column.common - block_, block_, splat(-INFINITE));
        std::fill_n(column.common, window_ + RAGGED_RANKS, splat(INFINITE));
        is_ragged |= window_ < this->statistic_.min_count;
        Prefetcher::Cursor ahead(tile.prefetcher);
        this->each_column(tile, scratch, [&](const T* in, T* out, i64 pitch, i64 outputs) {
            column.outputs = outputs;
            for (const Quantile& quantile : this->statistic_.quantiles) {
                column.quantile = quantile;
                column.whole = quantile.of(window_);
                const i64 inputs = outputs + window_ - 1;
                if (is_ragged) take_ragged(column, in, pitch);
                else
                    for (i64 i = 0; i < inputs; i++) column.terms[i] = load(in + i * pitch);
                std::fill_n(column.terms + inputs, round_up(outputs, block_) - outputs, V{});
                if (is_ragged) find_ragged(column);
                else find_whole(column, {0, outputs});
                for (i64 i = 0; i < outputs; i++) {
                    ahead.fetch(2 * VECTOR_BYTES);
                    store(out + i * pitch, column.answers[i]);
                }
                out += this->layer_size();
            }
        });
    }

    // Of any k missing terms in a row, k * q become -inf, to within less than one. The share is rounded whichever way
    // keeps the answer within its ranks.
    void take_ragged(const Column& column, const T* in, i64 pitch) const {
        const double q = column.quantile.q, place = double(window_ - 1) * q;
        const auto share = splat(Bits<T>(place - std::floor(place) < 0.5 ? std::ceil(q * ONE) : std::floor(q * ONE)));
        V* const terms = column.terms;
        Tally* const tallies = column.tallies;
        Vec<Bits<T>> owed{};
        Tally tally{};
        tallies[0] = tally;
        for (i64 i = 0, inputs = column.outputs + window_ - 1; i < inputs; i++) {
            const V term = load(in + i * pitch);
            const auto is_missing = term != term;
            owed = (owed & (ONE - 1)) + (is_missing & share);
            const auto is_lowered = owed > ONE - 1;
            terms[i] = is_lowered ? splat(-INFINITE) : smaller(term, splat(INFINITE));
            tally.missing += is_missing ? splat(T(1)) : V{};
            tally.lowered += is_lowered ? splat(T(1)) : V{};
            tallies[i + 1] = tally;
        }
    }

    // Takes the outputs in stretches, of which many miss no term or have too few, as at the start of a series.
    void find_ragged(const Column& column) const {
        const i64 stretch = std::max<i64>(block_, 2 * HELD), least = std::max<i64>(this->statistic_.min_count, 1);
        for (i64 first = 0; first < column.outputs; first += stretch) {
            const Interval some{first, std::min(first + stretch, column.outputs)};
            const i64 inputs = some.size() + window_ - 1;
            const V missing = column.tallies[first + inputs].missing - column.tallies[first].missing;
            if (least > window_ || !any_lane(missing <= T(inputs - least)))
                std::fill_n(column.answers + first, some.size(), splat(Base::NONE));
            else if (any_lane(missing > 0)) find<RAGGED_RANKS>(column, some);
            else find_whole(column, some);
        }
    }

    void find_whole(const Column& column, Interval some) const {
        if (column.whole.weight == 0) find<1>(column, some);
        else find<2>(column, some);
    }

    template <int RANKS>
    i64 lowest_rank(const Column& column) const {
        return RANKS == RAGGED_RANKS ? i64(double(window_ - 1) * column.quantile.q) - 1 : column.whole.rank;
    }

    template <int RANKS>
    [[gnu::noinline]] void find(const Column& column, Interval some) const {
        if (block_ == 2) return find_in_small_blocks<2, RANKS>(column, some);
        if (block_ == 4) return find_in_small_blocks<4, RANKS>(column, some);
        for (i64 first = some.begin; first < some.end; first += block_) {
            sort_terms(column, column.terms + first);
            const V* const candidates = column.common + lowest_rank<RANKS>(column) - (block_ - 1);
            descend<RANKS>(column, candidates, column.candidates, first, levels_);
        }
    }

    template <int N, int RANKS>
    void find_in_small_blocks(const Column& given, Interval some) const {
        const Column column = given;  // a copy, which no store can be thought to change
        const i64 window = window_;
        const V* const candidates = column.common + lowest_rank<RANKS>(column) - (N - 1);
        const auto finish = finisher<RANKS>(column);
        for (i64 first = some.begin; first < some.end; first += N) {
            V common[N];
            UNROLLED for (int i = 0; i < N; i++)
                common[i] = N - 1 + i < window ? column.terms[first + N - 1 + i] : splat(INFINITE);
            bitonic::sort<N>(common);
            UNROLLED for (int i = 0; i < N; i++)
                column.common[i] = common[i];
            find_in_registers<N, RANKS>(candidates, column.terms, window, first, finish);
        }
    }

    // Sorts the terms that a block's windows have in common, and the runs that its nested blocks will merge in.
    void sort_terms(const Column& column, const V* terms) const {
        const i64 common = window_ - block_ + 1;
        std::copy_n(terms + block_ - 1, common, column.common);
        bitonic::sort_runs(column.common, column.common, common);
        for (i64 half = HELD; half < common; half *= 2)
            bitonic::merge_runs(column.common, column.common, round_up(common - half, 2 * half), 2 * half);
        if (!levels_) return;
        // No block needs the first run of the leaving terms, nor the last of the entering ones.
        bitonic::sort_runs(terms + HELD - 1, column.leaving + HELD, block_ - HELD);
        bitonic::sort_runs(terms + window_, column.entering, block_ - HELD);
        for (i64 level = 1; level < levels_; level++) {
            const i64 length = HELD << level;
            for (V* runs : {column.leaving + level * block_ + length, column.entering + level * block_})
                bitonic::merge_runs(runs - block_, runs, block_ - length, length);
        }
    }

    // For the `HELD << level` outputs from `first` on. `room` is for the candidates of the blocks within.
    template <int RANKS>
    void descend(const Column& column, const V* candidates, V* room, i64 first, i64 level) const {
        if (!level)
            return find_in_registers<HELD, RANKS>(candidates, column.terms, window_, first, finisher<RANKS>(column));
        const i64 half = HELD << (level - 1), runs = (level - 1) * block_ + (first & (block_ - 1));
        for (const V* own : {column.leaving + runs + half, column.entering + runs}) {
            if (first >= column.outputs) return;
            narrow<RANKS>(candidates, own, half, room);
            bitonic::settle_runs(room, half, half);
            descend<RANKS>(column, room, room + half + RANKS - 1, first, level - 1);
            first += half;
        }
    }

    // What turns an output's ranks into its answer.
    template <int RANKS>
    ALWAYS_INLINE auto finisher(const Column& column) const {
        V* const answers = column.answers;
        if constexpr (RANKS == 1) {
            return [=](i64 output, const V* ranks) INLINE_LAMBDA { answers[output] = ranks[0]; };
        } else if constexpr (RANKS == 2) {
            const V weight = splat(T(column.whole.weight));
            return [=](i64 output, const V* ranks)
                       INLINE_LAMBDA { answers[output] = interpolate(ranks[0], ranks[1], weight); };
        } else {
            const Tally *const starts = column.tallies, *const ends = starts + window_;
            const V window = splat(T(window_)), least = splat(T(std::max<i64>(this->statistic_.min_count, 1)));
            const V lowest = splat(T(lowest_rank<RANKS>(column)));
            const Quantile quantile = column.quantile;
            const i64 last = column.outputs - 1;
            return [=](i64 output, const V* ranks) INLINE_LAMBDA {
                const Tally &start = starts[std::min(output, last)], &end = ends[std::min(output, last)];
                const V count = window - (end.missing - start.missing);
                const auto [rank, weight] = readings(quantile, count);
                const V place = rank + (end.lowered - start.lowered - lowest);
                const V low = place < 1 ? ranks[0] : place < 2 ? ranks[1] : place < 3 ? ranks[2] : ranks[3];
                const V high = place < 1 ? ranks[1] : place < 2 ? ranks[2] : ranks[3];
                answers[output] = count >= least ? interpolate(low, high, weight) : splat(Base::NONE);
            };
        }
    }

    // By doubling, so that two entries tell of a whole window.
    std::span<const i64> gather_nans(T* in) const override {
        const i64 pitch = this->tiles_.pitches[this->slide_.dim];
        for (i64 shift = pitch; shift < block_ * pitch; shift *= 2)
            for (i64 i = 0; i + shift < this->tiles_.size; i += L)
                store(in + i, with_nans_of(load(in + i), load(in + i + shift), V{}));
        return halves_;
    }

    const i64 window_, block_, levels_, longest_;
    const std::array<i64, 2> halves_{0, (window_ - block_) * this->tiles_.pitches[this->slide_.dim]};
};

}  // namespace

Kernel* make_nested_merges(Tiling tiling, Slide slide, Statistic statistic) {
    if (tiling.working == DType::f32) return new NestedMerges<float>(std::move(tiling), std::move(slide), statistic);
    return new NestedMerges<double>(std::move(tiling), std::move(slide), statistic);
}

}  // namespace window
