// Groups a scatter's updates by slot, at a cost that does not depend on the number of slots.
#pragma once
#include <bit>

#include "index/offsets.hpp"

// The updates by slot and then by position. Each is one key: its slot above its row in the index.
class SortedUpdates {
  public:
    SortedUpdates(const Offsets& index, i64 rows, i64 slots, i64 pieces, char* const* arrays, const Team& team)
        : shift_(std::bit_width(u64(rows))), memory_(team, 2 * rows), keys_(memory_), count_(rows) {
        const int bits = std::bit_width(u64(slots));
        if (shift_ + bits > 63) throw std::bad_alloc();
        Flag fault, unsorted;
        team.run(pieces, 0, [&](i64 piece, char*) {
            const Range own = piece_of(rows, pieces, piece);
            for (i64 first = own.first; first < own.end(); first += TILE) {
                const Range tile = own.from(first, TILE);
                if (index.list(arrays, tile, 0, slots, keys_ + first) == Found::fault) return fault.raise();
                each_vector<i64>(tile.count,
                                 [keys = keys_ + first, first, shift = shift_](i64 k, auto access) INLINE_LAMBDA {
                                     access.put(keys + k, access.get(keys + k) << shift | (iota<i64>() + (first + k)));
                                 });
                const bool follows = first > own.first;
                if (!unsorted && !ascends(keys_ + first - follows, tile.count + follows)) unsorted.raise();
            }
        });
        if (!(sound = !fault)) return;
        for (i64 piece = 1; piece < std::min(pieces, rows); piece++)
            if (!ascends(keys_ + cut(rows, pieces, piece) - 1, 2)) unsorted.raise();
        if (unsorted) keys_ = sort(team, keys_, keys_ + rows, rows, bits, pieces);
        count_ = first_of(slots);
    }

    // Dropped updates come after these, with the number of slots for a slot.
    i64 count() const { return count_; }
    i64 slot(i64 k) const { return keys_[k] >> shift_; }

    void copy_rows(Range updates, i64* rows) const {
        each_vector<i64>(updates.count,
                         [=, keys = keys_ + updates.first, mask = (i64(1) << shift_) - 1](i64 k, auto access)
                             INLINE_LAMBDA { access.put(rows + k, access.get(keys + k) & mask); });
    }

    // For each of these slots, its first update, or a later slot's if it has none.
    void find_slots(Range slots, i64* starts) const {
        const i64 begin = first_of(slots.first), end = first_of(slots.end()), *const keys = keys_, shift = shift_;
        if (end - begin > 32 * slots.count) {  // searching is then the shorter way
            for (i64 slot = slots.first; slot < slots.end(); slot++) starts[slot] = first_of(slot);
            return;
        }
        fill(starts + slots.first, slots.count, end);
        for (i64 k = end; k-- > begin;) starts[keys[k] >> shift] = k;
        for (i64 slot = slots.end(), next = end; slot-- > slots.first;)
            next = starts[slot] = std::min(starts[slot], next);
    }

    // For each of these updates, the first from there on that is the first of its slot.
    void find_runs(Range updates, i64* starts) const {
        if (!updates.count) return;
        for (i64 k = updates.end(), next = first_of(slot(k - 1) + 1); k-- > updates.first;)
            starts[k] = next = k && slot(k) == slot(k - 1) ? next : k;
    }

    // The first update of `slot` or of a later one.
    i64 first_of(i64 slot) const { return std::lower_bound(keys_, keys_ + count_, slot << shift_) - keys_; }

    bool sound;

  private:
    static constexpr int MOST_BITS = 11, MOST_TOP_BITS = 9;  // of a digit
    static constexpr i64 BUCKET = 8 << 10;                   // keys

    // Reads `bits` bits of keys, from bit `low` up.
    static auto digits(const i64* keys, i64 low, int bits) {
        return [=, mask = (i64(1) << bits) - 1](i64 k) INLINE_LAMBDA { return keys[k] >> low & mask; };
    }

    [[gnu::noinline]] static void count_digits(const i64* keys, i64 count, int low, int bits, i64* counts) {
        std::fill_n(counts, 1 << bits, 0);
        tally(count, digits(keys, low, bits), counts, [](i64, i64) {});
    }

    [[gnu::noinline]] static void deal_keys(const i64* keys, i64 count, int low, int bits, i64* next, i64* dealt) {
        for (i64 places[TILE / 2], done = 0; done < count; done += TILE / 2) {
            const i64 *const own = keys + done, some = std::min(count - done, TILE / 2);
            tally(some, digits(own, low, bits), next,
                  [&](i64 k, i64 place) INLINE_LAMBDA { prefetch_to_write(dealt, places[k] = place); });
            fetching_ahead<8>(
                some, [&](i64 k) INLINE_LAMBDA { return places[k]; },
                [=](i64 k, i64 place) INLINE_LAMBDA { dealt[place] = own[k]; });
        }
    }

    // A stable radix sort on the lowest `bits` of the slots, the lowest digit first. Returns `keys` or `spare`.
    i64* sort_in_cache(i64* keys, i64* spare, i64 count, int bits) const {
        i64 counts[1 << MOST_BITS];
        const int passes = ceil_div(bits, std::clamp<int>(std::bit_width(u64(count)) + 1, 4, MOST_BITS));
        for (int pass = 0; pass < passes && count > 1; pass++, std::swap(keys, spare)) {
            const int low = cut(bits, passes, pass), digit = cut(bits, passes, pass + 1) - low;
            count_digits(keys, count, shift_ + low, digit, counts);
            for (i64 value = 0, total = 0; value < 1 << digit; value++) total += std::exchange(counts[value], total);
            deal_keys(keys, count, shift_ + low, digit, counts, spare);
        }
        return keys;
    }

    // Many keys are first dealt by their highest digit, so that each bucket is then sorted in one core's cache.
    // Returns `keys` or `spare`.
    i64* sort(const Team& team, i64* keys, i64* spare, i64 count, int bits, i64 pieces) const {
        int top = std::min({bits, int(std::bit_width(u64(count / BUCKET))), MOST_TOP_BITS});
        if (top < 2 && count < 2 * BUCKET) return sort_in_cache(keys, spare, count, bits);
        if (bits <= MOST_TOP_BITS + MOST_BITS) top = std::max(top, bits - MOST_BITS);  // which leaves one pass
        const int rest = bits - top;
        const i64 buckets = i64(1) << top,
                  pitch = buckets + 512;  // a page apart, or prefetchers steal each other's counts
        const Buffer<i64> counts(team, pieces * pitch);
        const auto each_piece = [&](i64 length, auto step) {
            team.run(pieces, 0,
                     [&](i64 piece, char*) { step(piece_of(length, pieces, piece), counts + piece * pitch); });
        };
        each_piece(count, [&](Range own, i64* tallies) {
            count_digits(keys + own.first, own.count, shift_ + rest, top, tallies);
        });
        for (i64 bucket = 0, total = 0; bucket < buckets; bucket++)
            for (i64 piece = 0; piece < pieces; piece++) total += std::exchange(counts[piece * pitch + bucket], total);
        each_piece(count, [&](Range own, i64* next) {
            deal_keys(keys + own.first, own.count, shift_ + rest, top, next, spare);
        });
        if (!rest) return spare;

        const auto range_of = [ends = counts + (pieces - 1) * pitch](i64 bucket) {
            const i64 first = bucket ? ends[bucket - 1] : 0;
            return Range{first, ends[bucket] - first};
        };
        const i64 most =
            std::max(count / 16, 16 * BUCKET);  // a larger bucket has a popular slot, and is shared out again
        team.run(buckets, 0, [&](i64 bucket, char*) {
            const auto [first, length] = range_of(bucket);
            if (length <= most && sort_in_cache(spare + first, keys + first, length, rest) != keys + first)
                std::copy_n(spare + first, length, keys + first);
        });
        for (i64 bucket = 0; bucket < buckets; bucket++) {
            const auto [first, length] = range_of(bucket);
            if (length > most && sort(team, spare + first, keys + first, length, rest, pieces) != keys + first)
                each_piece(length, [&, at = first](Range own, i64*) {
                    std::copy_n(spare + at + own.first, own.count, keys + at + own.first);
                });
        }
        return keys;
    }

    const int shift_;
    const Buffer<i64> memory_;
    i64* keys_;
    i64 count_;
};
