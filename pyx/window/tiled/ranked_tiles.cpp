// Quantiles of any window. A tile is sorted once, so that each entry has a rank of its own. A window is then a set of
// bits: a step flips those of the taps that come and go, and counting bits finds the term of any rank.
#include "core/ranks.hpp"
#include "window/tiled/kernels.hpp"

namespace window {
namespace {

// T is double, or a 64-bit integer.
template <class T>
class RankedTiles : public Kernel {
  public:
    RankedTiles(Tiling tiling, Slide slide, Statistic statistic)
        : dtype_(std::exchange(tiling.dtype, tiling.working)),
          tiles_(std::move(tiling)),
          slide_(std::move(slide)),
          statistic_(statistic),
          words_(tiles_.size / 64 + 2) {
        if (tiles_.size > INT32_MAX) throw std::bad_alloc();
        if (!statistic.has_positions) return;
        const std::vector<i64> order = tiles_.tie_order();
        entries_.resize(order.size());
        for (i64 entry = 0; entry < tiles_.size; entry++) entries_[order[entry]] = u32(entry);
    }

    bool run(char* const* arrays, const Team& team) const override {
        const i64 bytes = 5 * tiles_.buffer_bytes(8) + tiles_.buffer_bytes(4) + Arena::bytes(words_) +
                          Arena::bytes(EntrySort::HISTOGRAMS, 4);
        tiles_.each(team, arrays[0], nullptr, bytes,
                    [&](const Tile& tile, Arena& arena) { run_tile(tile, arrays, arena); });
        return true;
    }

  private:
    // The numbers come first, then the NaNs that spoil a window, and then what is no term.
    struct Ranking {
        const u32* ranks;  // by entry
        const u64* sorted;
        u32 numbers, terms;
    };

    void run_tile(const Tile& tile, char* const* arrays, Arena& arena) const {
        T* const values = tiles_.take_buffer<T>(arena);
        u64 *const keys = tiles_.take_buffer<u64>(arena), *const items = tiles_.take_buffer<u64>(arena);
        u64* const spare = tiles_.take_buffer<u64>(arena);
        i64* const winners = tiles_.take_buffer<i64>(arena);
        u32* const ranks = tiles_.take_buffer<u32>(arena);
        u64* const bits = arena.take<u64>(words_);
        constexpr T ZERO = 0;
        tile.load(arrays[0], values, &ZERO);
        const Ranking ranking = rank(tile, values, keys, items, spare, ranks, arena.take<u32>(EntrySort::HISTOGRAMS));

        T* const results = reinterpret_cast<T*>(keys);
        i64 counts[MOST_DIMS];
        std::copy_n(tile.outputs, tiles_.rank, counts), counts[slide_.dim] = 1;
        tile.each_step(tiles_.rank, counts, nullptr, [&](i64 entry, i64, i64) {
            const auto walk = ranking.numbers == tiles_.size ? &RankedTiles::walk<false> : &RankedTiles::walk<true>;
            (this->*walk)(ranking, entry, tile.outputs[slide_.dim], bits, values, results, winners);
        });
        const i64 item = size_of(dtype_);
        if (statistic_.has_values) tile.store(results, 8, finisher_, arrays[1], item);
        if (!statistic_.has_positions) return;
        i64* const positions = reinterpret_cast<i64*>(items);
        tile.find_positions(positions);
        tile.each_step(tiles_.rank, tile.outputs, nullptr, [&](i64 entry, i64, i64) {
            winners[entry] = winners[entry] < 0 ? -1 : positions[winners[entry]];
        });
        tile.store(winners, 8, nullptr, arrays[1 + statistic_.has_values], 8);
    }

    Ranking rank(const Tile& tile, const T* values, u64* keys, u64* items, u64* spare, u32* ranks,
                 u32* histograms) const {
        const i64 size = tiles_.size;
        constexpr u32 GAP = 1;
        std::fill_n(ranks, size, 0);
        if (tile.has_gaps()) tile.fill_gaps(ranks, &GAP, sizeof GAP);
        i64 numbers = 0;
        for (i64 number = 0; number < size; number++) {
            const u32 entry = entries_.empty() ? u32(number) : entries_[number];
            keys[entry] = sort_key(values[entry]), items[numbers] = entry;
            numbers += (values[entry] == values[entry]) & !ranks[entry];
        }
        const bool skips_nan = statistic_.reducer == Reducer::nanquantile;
        for (i64 entry = 0; numbers < size && entry < size; entry++)
            ranks[entry] = u32(numbers + (skips_nan | ranks[entry]));
        const u64* const sorted = EntrySort::of(items, spare, numbers, keys, histograms);
        for (i64 rank = 0; rank < numbers; rank++) ranks[u32(sorted[rank])] = u32(rank);
        return {ranks, sorted, u32(numbers), u32(numbers + !skips_nan)};
    }

    // One line of outputs. Unless IS_RAGGED, every entry is a number.
    template <bool IS_RAGGED>
    void walk(Ranking ranking, i64 entry, i64 outputs, u64* bits, const T* values, T* results, i64* winners) const {
        const i64 pitch = tiles_.pitches[slide_.dim], changes = i64(slide_.leaving.size());
        const i64 *const leaving = slide_.leaving.data(), *const entering = slide_.entering.data();
        const i64 least = std::max<i64>(statistic_.min_count, 1);
        const Quantile quantile = statistic_.quantile;
        std::fill_n(bits, words_, 0);
        i64 word = 0, below = 0;  // the bits that are set before that word
        i64 numbers = IS_RAGGED ? 0 : i64(slide_.taps.size()), terms = numbers;
        const auto flip = [&](i64 tap, int sign) INLINE_LAMBDA {
            const u32 rank = ranking.ranks[entry + tap];
            if constexpr (IS_RAGGED) numbers += sign * (rank < ranking.numbers), terms += sign * (rank < ranking.terms);
            bits[rank / 64] ^= u64(!IS_RAGGED || rank < ranking.numbers) << rank % 64;
            below += sign * ((rank / 64 < word) & (!IS_RAGGED || rank < ranking.numbers));
        };
        for (i64 tap : slide_.taps) flip(tap, 1);
        Reading reading = quantile.of(std::max<i64>(numbers, 1));
        for (;; entry += pitch) {
            results[entry] = missing_;
            winners[entry] = -1;
            if (numbers >= least && numbers == terms) {
                if (IS_RAGGED) reading = quantile.of(numbers);
                while (reading.rank < below) below -= std::popcount(bits[--word]);
                while (reading.rank >= below + std::popcount(bits[word])) below += std::popcount(bits[word++]);
                const int bit = select_bit(bits[word], reading.rank - below);
                const u32 low = u32(ranking.sorted[word * 64 + bit]);
                results[entry] = result_of(values[low], values[low], 0);
                winners[entry] = low;
                if (IS_RAGGED ? quantile.interpolates() : reading.weight != 0) {
                    i64 next = word;
                    u64 later = bits[word] & -(u64(1) << bit << (reading.weight != 0));
                    while (!later) later = bits[++next];
                    const T high = values[u32(ranking.sorted[next * 64 + std::countr_zero(later)])];
                    results[entry] = result_of(values[low], high, reading.weight);
                }
            }
            if (!--outputs) return;
            for (i64 change = 0; change < changes; change++) flip(leaving[change], -1), flip(entering[change], 1);
        }
    }

    // The integers that both T and the result's dtype hold.
    static std::pair<T, T> limits_of(DType dtype) {
        using Own = std::numeric_limits<T>;
        return with_type(dtype, []<class To>(To) -> std::pair<T, T> {
            using Theirs = std::numeric_limits<To>;
            if constexpr (std::is_integral_v<T> && std::is_integral_v<To>)
                return {std::in_range<T>(Theirs::min()) ? T(Theirs::min()) : Own::min(),
                        std::in_range<T>(Theirs::max()) ? T(Theirs::max()) : Own::max()};
            else return {Own::lowest(), Own::max()};
        });
    }

    // A result is held as T if it is to be an integer, and otherwise as double.
    ALWAYS_INLINE T result_of(T low, T high, double weight) const {
        if constexpr (std::is_integral_v<T>)
            if (rounds_) return std::clamp(Between<T>(low, high, weight).nearest(), limits_.first, limits_.second);
        return std::bit_cast<T>(real_between(low, high, weight));
    }

    const DType dtype_;
    const Tiles tiles_;
    const Slide slide_;
    const Statistic statistic_;
    const i64 words_;
    const bool rounds_ = std::is_integral_v<T> && !is_float(dtype_);
    const std::pair<T, T> limits_ = limits_of(dtype_);
    const T missing_ = rounds_ ? 0 : std::bit_cast<T>(std::numeric_limits<double>::quiet_NaN());
    const Convert finisher_ = converter(rounds_ ? tiles_.tiling.working : DType::f64, dtype_);
    std::vector<u32> entries_;  // in the order of ties, if that matters
};

}  // namespace

Kernel* make_ranked_tiles(Tiling tiling, Slide slide, Statistic statistic) {
    switch (tiling.working) {
        case DType::i64: return new RankedTiles<i64>(std::move(tiling), std::move(slide), statistic);
        case DType::u64: return new RankedTiles<u64>(std::move(tiling), std::move(slide), statistic);
        case DType::f64: return new RankedTiles<double>(std::move(tiling), std::move(slide), statistic);
        default: throw std::invalid_argument("tiles are never ranked in that dtype");
    }
}

}  // namespace window
