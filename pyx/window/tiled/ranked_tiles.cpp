// Quantiles of any window. Each entry of a sorted tile has a rank of its own, so a window is a set of bits: a step
// flips those of the taps that come and go, and counting bits finds the term of any rank.
#include "window/tiled/sorted_tiles.hpp"

namespace window {
namespace {

constexpr int WORD = 64;  // bits

template <class T>
class RankedTiles : public SortedTiles<T> {
    using Base = SortedTiles<T>;
    using Base::tiles_, Base::slide_, Base::statistic_;

  public:
    RankedTiles(Tiling tiling, Slide slide, Statistic statistic)
        : Base(std::move(tiling), std::move(slide), std::move(statistic)) {
        this->own_bytes_ = tiles_.buffer_bytes(sizeof(i64)) + Arena::bytes(words_);
    }

  private:
    struct Walk {
        Ranking ranking;
        Quantile quantile;
        const T* values;
        u64* bits;
        T* results;
        i64* winners;  // the entry of the lower term that is read, or -1
    };

    void run_tile(const Tile& tile, const T* values, Ranking ranking, char* const* arrays,
                  Arena& arena) const override {
        T* const results = reinterpret_cast<T*>(ranking.keys);
        i64* const winners = tiles_.template take_buffer<i64>(arena);
        u64* const bits = arena.take<u64>(words_);
        const i64 item = size_of(dtype_);
        for (size_t layer = 0; layer < statistic_.quantiles.size(); layer++) {
            const Walk walk{ranking, statistic_.quantiles[layer], values, bits, results, winners};
            this->each_line(tile, [&](i64 entry, i64 outputs) {
                if (ranking.numbers == tiles_.size) walk_line<false>(walk, entry, outputs);
                else walk_line<true>(walk, entry, outputs);
            });
            if (!statistic_.has_values) continue;
            tile.store(results, sizeof(T), finisher_, arrays[0] + layer * statistic_.layer_stride * item, item);
        }
        if (!statistic_.has_positions) return;
        i64* const positions = reinterpret_cast<i64*>(ranking.keys);
        tile.find_positions(positions);
        tile.each_step(tiles_.rank, tile.outputs, nullptr, [&](i64 entry, i64, i64) {
            winners[entry] = winners[entry] < 0 ? -1 : positions[winners[entry]];
        });
        tile.store(winners, sizeof(i64), nullptr, arrays[statistic_.has_values], sizeof(i64));
    }

    // Unless IS_RAGGED, every entry is a number.
    template <bool IS_RAGGED>
    void walk_line(Walk walk, i64 entry, i64 outputs) const {
        const Ranking ranking = walk.ranking;
        const Quantile quantile = walk.quantile;
        const T* const values = walk.values;
        u64* const bits = walk.bits;
        const i64 pitch = tiles_.pitches[slide_.dim], changes = std::ssize(slide_.leaving);
        const i64 *const leaving = slide_.leaving.data(), *const entering = slide_.entering.data();
        const i64 least = std::max<i64>(statistic_.min_count, 1);
        const u32 term_ranks = statistic_.reducer == Reducer::nanquantile ? ranking.of_nan() : ranking.of_gap();
        std::fill_n(bits, words_, 0);
        i64 word = 0, below = 0;  // the bits that are set before that word
        i64 numbers = IS_RAGGED ? 0 : std::ssize(slide_.taps), terms = numbers;
        const auto flip = [&](i64 tap, int sign) INLINE_LAMBDA {
            const u32 rank = ranking.ranks[entry + tap];
            const bool is_number = !IS_RAGGED || rank < ranking.numbers;
            if constexpr (IS_RAGGED) {
                numbers += sign * is_number;
                terms += sign * (rank < term_ranks);
            }
            bits[rank / WORD] ^= u64(is_number) << rank % WORD;
            below += sign * ((rank / WORD < word) & is_number);
        };
        for (i64 tap : slide_.taps) flip(tap, 1);
        Reading reading = quantile.of(std::max<i64>(numbers, 1));
        for (const i64 last = entry + (outputs - 1) * pitch;; entry += pitch) {
            T result = results_.missing;
            i64 winner = -1;
            if (numbers >= least && numbers == terms) {
                if (IS_RAGGED) reading = quantile.of(numbers);
                for (; reading.rank < below; word--) below -= std::popcount(bits[word - 1]);
                for (; reading.rank >= below + std::popcount(bits[word]); word++) below += std::popcount(bits[word]);
                const int bit = select_bit(bits[word], reading.rank - below);
                winner = u32(ranking.sorted[word * WORD + bit]);
                if (IS_RAGGED ? quantile.interpolates() : reading.weight != 0) {
                    const u32 high = u32(ranking.sorted[next_set(bits, word, bit, reading.weight != 0)]);
                    result = results_.between(values[winner], values[high], reading.weight);
                } else {
                    result = results_.between(values[winner], values[winner], 0);
                }
            }
            walk.results[entry] = result;
            walk.winners[entry] = winner;
            if (entry == last) return;
            for (i64 change = 0; change < changes; change++) {
                flip(leaving[change], -1);
                flip(entering[change], 1);
            }
        }
    }

    // The first bit that is set from this one on; or, if it `skips` this one, after it.
    ALWAYS_INLINE static i64 next_set(const u64* bits, i64 word, int bit, bool skips) {
        u64 later = bits[word] & -(u64(1) << bit << skips);
        for (; !later; word++) later = bits[word + 1];
        return word * WORD + std::countr_zero(later);
    }

    const DType dtype_ = tiles_.tiling.dtype;
    const i64 words_ = (tiles_.size + 1) / WORD + 1;  // up to the rank of a gap
    const QuantileResults<T> results_{dtype_};
    const Convert finisher_ = conversion(results_.rounds ? tiles_.tiling.working : DType::f64, dtype_);
};

}  // namespace

Kernel* make_ranked_tiles(Tiling tiling, Slide slide, Statistic statistic) {
    return make_on_sorted_tiles<RankedTiles>(std::move(tiling), std::move(slide), std::move(statistic));
}

}  // namespace window
