#include "index/sorting.hpp"

#include <numeric>

namespace {

constexpr int LEAST_BITS = 4, MOST_BITS = 11, MOST_TOP_BITS = 9;  // of a digit
constexpr i64 BUCKET = 8 << 10;                                   // keys, which a core's cache holds twice over
constexpr i64 POPULAR = 16;       // a bucket with 1 in so many of the keys, and so many times its due, is shared out
constexpr i64 SEARCH_STEPS = 32;  // keys that can be passed over in the time of one binary search

// Reads `bits` bits of keys, from bit `low` up.
auto digits(const i64* keys, i64 low, int bits) {
    return [=, mask = (i64(1) << bits) - 1](i64 k) INLINE_LAMBDA { return keys[k] >> low & mask; };
}

[[gnu::noinline]] void count_digits(const i64* keys, i64 count, int low, int bits, i64* counts) {
    std::fill_n(counts, 1 << bits, 0);
    tally(count, digits(keys, low, bits), counts, [](i64, i64) {});
}

[[gnu::noinline]] void deal_keys(const i64* keys, i64 count, int low, int bits, i64* next, i64* dealt) {
    for (const Range some : PartsOf{{0, count}, PIECE})
        deal_values(keys + some.first, some.count, digits(keys + some.first, low, bits), next, dealt);
}

}  // namespace

SortedUpdates::SortedUpdates(const Offsets& index, i64 rows, i64 slots, i64 pieces, char* const* arrays,
                             const Team& team)
    : shift_(std::bit_width(u64(rows))), memory_(team, 2 * rows), keys_(memory_), count_(rows) {
    const int bits = std::bit_width(u64(slots));
    if (shift_ + bits > std::numeric_limits<i64>::digits) throw std::bad_alloc();
    Flag fault, unsorted;
    team.run(pieces, 0, [&](i64 piece, char*) {
        const Range own = piece_of(rows, pieces, piece);
        for (const Range tile : PartsOf{own, TILE}) {
            i64* const keys = keys_ + tile.first;
            if (index.list(arrays, tile, 0, slots, keys) == Found::fault) return fault.raise();
            each_vector<i64>(tile.count, [=, shift = shift_](i64 k, auto access) INLINE_LAMBDA {
                access.put(keys + k, access.get(keys + k) << shift | (iota<i64>() + (tile.first + k)));
            });
            const bool follows = tile.first > own.first;
            if (!unsorted && !ascends(keys - follows, tile.count + follows)) unsorted.raise();
        }
    });
    sound = !fault;
    if (!sound) return;
    for (i64 piece = 1; piece < std::min(pieces, rows); piece++)
        if (!ascends(keys_ + cut(rows, pieces, piece) - 1, 2)) unsorted.raise();
    if (unsorted) keys_ = sort(team, keys_, keys_ + rows, rows, bits, pieces);
    count_ = first_of(slots);
}

void SortedUpdates::find_slots(Range slots, i64* starts) const {
    const i64 begin = first_of(slots.first), end = first_of(slots.end()), *const keys = keys_, shift = shift_;
    if (end - begin > SEARCH_STEPS * slots.count) {
        for (i64 slot = slots.first; slot < slots.end(); slot++) starts[slot] = first_of(slot);
        return;
    }
    fill(starts + slots.first, slots.count, end);
    for (i64 k = end - 1; k >= begin; k--) starts[keys[k] >> shift] = k;
    i64 next = end;
    for (i64 slot = slots.end() - 1; slot >= slots.first; slot--) {
        next = std::min(starts[slot], next);
        starts[slot] = next;
    }
}

void SortedUpdates::find_runs(Range updates, i64* starts) const {
    if (!updates.count) return;
    i64 next = first_of(slot(updates.end() - 1) + 1);
    for (i64 k = updates.end() - 1; k >= updates.first; k--) {
        next = k && slot(k) == slot(k - 1) ? next : k;
        starts[k] = next;
    }
}

i64* SortedUpdates::sort_in_cache(i64* keys, i64* spare, i64 count, int bits) const {
    i64 counts[1 << MOST_BITS];
    const int passes = ceil_div(bits, std::clamp<int>(std::bit_width(u64(count)) + 1, LEAST_BITS, MOST_BITS));
    for (int pass = 0; pass < passes && count > 1; pass++) {
        const int low = cut(bits, passes, pass), digit = cut(bits, passes, pass + 1) - low;
        count_digits(keys, count, shift_ + low, digit, counts);
        std::exclusive_scan(counts, counts + (1 << digit), counts, i64(0));
        deal_keys(keys, count, shift_ + low, digit, counts, spare);
        std::swap(keys, spare);
    }
    return keys;
}

i64* SortedUpdates::sort(const Team& team, i64* keys, i64* spare, i64 count, int bits, i64 pieces) const {
    int top = std::min({bits, int(std::bit_width(u64(count / BUCKET))), MOST_TOP_BITS});
    if (top < 2 && count < 2 * BUCKET) return sort_in_cache(keys, spare, count, bits);
    if (bits <= MOST_TOP_BITS + MOST_BITS) top = std::max(top, bits - MOST_BITS);  // which leaves one pass
    if (bits <= MOST_BITS && pieces << bits <= count / 2) top = bits;              // which leaves none
    const int rest = bits - top;
    const i64 buckets = i64(1) << top;
    const i64 pitch = buckets + PAGE / sizeof(i64);  // or prefetchers steal each other's counts
    const Buffer<i64> counts(team, pieces * pitch);
    const auto each_piece = [&](i64 length, auto step) {
        team.run(pieces, 0, [&](i64 piece, char*) { step(piece_of(length, pieces, piece), counts + piece * pitch); });
    };
    each_piece(count, [&](Range own, i64* tallies) {
        count_digits(keys + own.first, own.count, shift_ + rest, top, tallies);
    });
    for (i64 bucket = 0, total = 0; bucket < buckets; bucket++)
        for (i64 piece = 0; piece < pieces; piece++) total += std::exchange(counts[piece * pitch + bucket], total);
    each_piece(count,
               [&](Range own, i64* next) { deal_keys(keys + own.first, own.count, shift_ + rest, top, next, spare); });
    if (!rest) return spare;

    const auto range_of = [ends = counts + (pieces - 1) * pitch](i64 bucket) {
        const i64 first = bucket ? ends[bucket - 1] : 0;
        return Range{first, ends[bucket] - first};
    };
    const i64 most = std::max(count / POPULAR, POPULAR * BUCKET);
    team.run(buckets, 0, [&](i64 bucket, char*) {
        const auto [first, length] = range_of(bucket);
        if (length > most) return;
        const i64* const sorted = sort_in_cache(spare + first, keys + first, length, rest);
        if (sorted != keys + first) std::copy_n(sorted, length, keys + first);
    });
    for (i64 bucket = 0; bucket < buckets; bucket++) {
        const Range large = range_of(bucket);
        if (large.count <= most) continue;
        i64* const wanted = keys + large.first;
        const i64* const sorted = sort(team, spare + large.first, wanted, large.count, rest, pieces);
        if (sorted != wanted)
            each_piece(large.count,
                       [&](Range own, i64*) { std::copy_n(sorted + own.first, own.count, wanted + own.first); });
    }
    return keys;
}
