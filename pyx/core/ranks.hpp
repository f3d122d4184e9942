// Giving each entry of a tile a rank, and the sets of ranks that stand for a window as it moves.
#pragma once
#include <bit>
#include <numeric>

#include "core/simd.hpp"

using u32 = std::uint32_t;

// Sorts entries by their `sort_key`s, and keeps the order of equal ones.
// An item has an entry's number in its low half. The high half starts as 0, and is the sort's own.
class EntrySort {
    static constexpr int HALF = 32, MOST_DIGIT_BITS = 11, MOST_DIGITS = 3;

  public:
    static constexpr i64 HISTOGRAMS = MOST_DIGITS << MOST_DIGIT_BITS;  // the room that those take, in u32

    // Returns whichever of `items` and `spare` has the result. It is a radix sort of the leading bits that differ,
    // which leaves few ties to compare.
    static u64* of(u64* items, u64* spare, i64 count, const u64* keys, u32* histograms) {
        u64 lowest = ~u64(0), highest = 0, varying = 0;
        for (i64 i = 0; i < count; i++) {
            const u64 key = keys[items[i]];
            lowest = std::min(lowest, key);
            highest = std::max(highest, key);
            varying |= key ^ keys[items[0]];
        }
        if (!varying) return items;
        const int width = std::bit_width(highest - lowest), shift = std::max(width - HALF, std::countr_zero(varying));
        const int digits = int(ceil_div(width - shift, MOST_DIGIT_BITS)), bits = int(ceil_div(width - shift, digits));
        const u32 mask = (1u << bits) - 1;
        std::fill_n(histograms, digits << bits, 0);
        for (i64 i = 0; i < count; i++) {
            const u64 prefix = (keys[items[i]] - lowest) >> shift;
            items[i] |= prefix << HALF;
            histograms[prefix & mask]++;
            if (digits > 1) histograms[(1 << bits) + (prefix >> bits & mask)]++;
            if (digits > 2) histograms[(2 << bits) + (prefix >> 2 * bits)]++;
        }
        for (int digit = 0; digit < digits; digit++) {
            u32* const starts = histograms + (digit << bits);
            std::exclusive_scan(starts, starts + mask + 1, starts, 0u);
            for (i64 i = 0; i < count; i++) spare[starts[items[i] >> (HALF + digit * bits) & mask]++] = items[i];
            std::swap(items, spare);
        }
        if (shift > std::countr_zero(varying)) settle_ties(items, count, keys);
        return items;
    }

  private:
    // Orders each run of items that have the same leading bits.
    static void settle_ties(u64* items, i64 count, const u64* keys) {
        const auto is_before = [=](u64 a, u64 b) { return keys[u32(a)] < keys[u32(b)]; };
        const auto are_tied = [](u64 a, u64 b) { return a >> HALF == b >> HALF; };
        for (i64 i = 1; i < count; i++) {
            if (!are_tied(items[i], items[i - 1])) continue;
            u64* const tied = items + i - 1;
            while (i < count && are_tied(items[i], *tied)) i++;
            if (std::is_sorted(tied, items + i, is_before)) continue;
            // Each is numbered for the length of the sort, since std::stable_sort would allocate.
            for (u64* item = tied; item < items + i; item++) *item = u64(item - tied) << HALF | u32(*item);
            std::sort(tied, items + i, [=](u64 a, u64 b) { return is_before(a, b) || (!is_before(b, a) && a < b); });
        }
    }
};

// The place of set bit number `rank`.
ALWAYS_INLINE int select_bit(u64 word, i64 rank) {
#if defined(__BMI2__)
    return std::countr_zero(_pdep_u64(u64(1) << rank, word));
#else
    for (i64 passed = 0; passed < rank; passed++) word &= word - 1;
    return std::countr_zero(word);
#endif
}

// A multiset of ranks that tells how many of them lie below any other. It is a tree, in which each node holds the
// running totals of its children: a change is one addition of vectors at each level, and a question one load.
class RankCounts {
    static constexpr int BITS = 4, FAN = 1 << BITS, MOST_LEVELS = 32 / BITS, L = LANES<std::int32_t>;

  public:
    // The room that it takes for ranks up to `highest`.
    static i64 size(i64 highest) { return round_up(highest + 1, FAN) + (highest < FAN ? 0 : size(highest >> BITS)); }

    // It starts empty.
    RankCounts(std::int32_t* room, i64 highest) {
        std::fill_n(room, size(highest), 0);
        for (i64 last = highest; last; last >>= BITS) {
            totals_[levels_++] = room;
            room += round_up(last + 1, FAN);
        }
    }

    ALWAYS_INLINE void add(u32 rank, std::int32_t times) const {
        for (int level = 0; level < levels_; level++) {
            const u32 place = rank >> level * BITS;
            std::int32_t* const node = totals_[level] + (place & -FAN);
            unrolled<FAN / L>([&](int part) INLINE_LAMBDA {
                const auto is_later = iota<std::int32_t>() + part * L > std::int32_t(place % FAN);
                store(node + part * L, load(node + part * L) + (is_later & times));
            });
        }
    }

    ALWAYS_INLINE i64 below(u32 rank) const {
        i64 total = 0;
        for (int level = 0; level < levels_; level++) total += totals_[level][rank >> level * BITS];
        return total;
    }

  private:
    std::int32_t* totals_[MOST_LEVELS];
    int levels_ = 0;
};
