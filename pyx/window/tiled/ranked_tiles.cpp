// Quantiles of any window. A tile is sorted once, so that each entry has a rank of its own. A window is then a set of
// bits: a step flips those of the taps that come and go, and counting bits finds the term of any rank.
#include <bit>

#include "window/tiled/kernels.hpp"

namespace window {
namespace {

using u32 = std::uint32_t;

constexpr int MOST_DIGIT_BITS = 11, MOST_DIGITS = 3;

// Sorts the entries in the low halves of `items` by their keys, and keeps the order of equal ones.
// Returns whichever of the two buffers has them.
u64* sort_entries(u64* items, u64* spare, i64 count, const u64* keys, u32* histograms) {
    u64 lowest = ~u64(0), highest = 0, varying = 0;
    for (i64 i = 0; i < count; i++) {
        const u64 key = keys[items[i]];
        lowest = std::min(lowest, key), highest = std::max(highest, key), varying |= key ^ keys[items[0]];
    }
    if (!varying) return items;
    // A radix sort of the leading bits that differ, which leaves few ties to compare.
    const int width = std::bit_width(highest - lowest), shift = std::max(width - 32, std::countr_zero(varying));
    const int digits = int(ceil_div(width - shift, MOST_DIGIT_BITS)), bits = int(ceil_div(width - shift, digits));
    const u32 mask = (1u << bits) - 1;
    std::fill_n(histograms, digits << bits, 0);
    for (i64 i = 0; i < count; i++) {
        const u64 prefix = (keys[items[i]] - lowest) >> shift;
        items[i] |= prefix << 32;
        histograms[prefix & mask]++;
        if (digits > 1) histograms[(1 << bits) + (prefix >> bits & mask)]++;
        if (digits > 2) histograms[(2 << bits) + (prefix >> 2 * bits)]++;
    }
    for (int digit = 0; digit < digits; digit++, std::swap(items, spare)) {
        u32* const starts = histograms + (digit << bits);
        std::exclusive_scan(starts, starts + mask + 1, starts, 0u);
        for (i64 i = 0; i < count; i++) spare[starts[items[i] >> (32 + digit * bits) & mask]++] = items[i];
    }
    const auto is_before = [=](u64 a, u64 b) { return keys[u32(a)] < keys[u32(b)]; };
    for (i64 i = 1; shift > std::countr_zero(varying) && i < count; i++) {
        if ((items[i] ^ items[i - 1]) >> 32) continue;
        u64* const tied = items + i - 1;
        while (i < count && !((items[i] ^ *tied) >> 32)) i++;
        if (std::is_sorted(tied, items + i, is_before)) continue;
        // Each is numbered for the length of the sort, since std::stable_sort would allocate.
        for (u64* item = tied; item < items + i; item++) *item = u64(item - tied) << 32 | u32(*item);
        std::sort(tied, items + i, [=](u64 a, u64 b) { return is_before(a, b) || (!is_before(b, a) && a < b); });
    }
    return items;
}

// The place of set bit number `rank`.
ALWAYS_INLINE int select_bit(u64 word, i64 rank) {
#if defined(__BMI2__)
    return std::countr_zero(_pdep_u64(u64(1) << rank, word));
#else
    while (rank--) word &= word - 1;
    return std::countr_zero(word);
#endif
}

// T is double, or a 64-bit integer.
template <class T>
class RankedTiles : public Kernel {
    using Exact = std::conditional_t<std::is_integral_v<T>, long double, double>;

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
                          Arena::bytes(MOST_DIGITS << MOST_DIGIT_BITS, 4);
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
        const Ranking ranking =
            rank(tile, values, keys, items, spare, ranks, arena.take<u32>(MOST_DIGITS << MOST_DIGIT_BITS));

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
        const u64* const sorted = sort_entries(items, spare, numbers, keys, histograms);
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
        const bool rounds = !is_float(dtype_);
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
            Exact result = std::numeric_limits<double>::quiet_NaN();
            winners[entry] = -1;
            if (numbers >= least && numbers == terms) {
                if (IS_RAGGED) reading = quantile.of(numbers);
                while (reading.rank < below) below -= std::popcount(bits[--word]);
                while (reading.rank >= below + std::popcount(bits[word])) below += std::popcount(bits[word++]);
                const int bit = select_bit(bits[word], reading.rank - below);
                const u32 low = u32(ranking.sorted[word * 64 + bit]);
                result = values[low], winners[entry] = low;
                if (IS_RAGGED ? quantile.interpolates() : reading.weight != 0) {
                    i64 next = word;
                    u64 later = bits[word] & -(u64(1) << bit << (reading.weight != 0));
                    while (!later) later = bits[++next];
                    const Exact high = values[u32(ranking.sorted[next * 64 + std::countr_zero(later)])];
                    result = interpolate<Exact>(result, high, reading.weight);
                }
            }
            if constexpr (std::is_integral_v<T>)
                results[entry] = rounds ? saturate<T>(result) : std::bit_cast<T>(double(result));
            else results[entry] = result;
            if (!--outputs) return;
            for (i64 change = 0; change < changes; change++) flip(leaving[change], -1), flip(entering[change], 1);
        }
    }

    // Results are held as T if they are integers, and otherwise as double.
    static Convert finisher_for(DType dtype) {
        if (std::is_floating_point_v<T> || is_float(dtype)) return converter(DType::f64, dtype);
        return with_type(dtype, []<class To>(To) -> Convert {
            return [](const char* from, i64, char* to, i64 stride, i64 count) {
                for (i64 i = 0; i < count; i++)
                    if constexpr (const T value = reinterpret_cast<const T*>(from)[i];
                                  std::is_integral_v<To> && std::is_integral_v<T>)
                        reinterpret_cast<To*>(to)[i * stride] = std::in_range<To>(value) ? To(value)
                                                                : value > 0 ? std::numeric_limits<To>::max()
                                                                            : std::numeric_limits<To>::min();
                    else reinterpret_cast<To*>(to)[i * stride] = convert<To>(value);
            };
        });
    }

    const DType dtype_;
    const Tiles tiles_;
    const Slide slide_;
    const Statistic statistic_;
    const i64 words_;
    const Convert finisher_ = finisher_for(dtype_);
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
