// Groups a scatter's updates by slot, at a cost that does not depend on the number of slots.
#pragma once
#include <bit>

#include "index/slots.hpp"

// The updates by slot and then by position. Each is one key: its slot above its row in the index.
class SortedUpdates {
  public:
    SortedUpdates(const Slots& index, i64 rows, i64 slots, char* const* arrays, const Team& team)
        : shift_(std::bit_width(u64(rows))), memory_(team, 2 * rows), keys_(memory_), count_(rows) {
        const int bits = std::bit_width(u64(slots));
        if (shift_ + bits > 64) throw std::bad_alloc();
        const double bytes = 48.0 * rows;
        const i64 pieces = team.workers(bytes);
        Flag fault, unsorted;
        team.run(pieces, bytes, Slots::scratch_bytes(std::min(rows, TILE)), [&](i64 piece, char* scratch) {
            const i64 begin = cut(rows, pieces, piece), end = cut(rows, pieces, piece + 1);
            for (i64 first = begin; first < end; first += TILE) {
                const i64 last = std::min(first + TILE, end);
                if (!index.list(arrays, first, last, slots, reinterpret_cast<i64*>(keys_ + first),
                                reinterpret_cast<i64*>(scratch)))
                    return fault.raise();
                if (!make_keys(first, last) || (first > begin && keys_[first - 1] > keys_[first])) unsorted.raise();
            }
        });
        if (!(sound = !fault)) return;
        for (i64 piece = 1; piece < pieces; piece++)
            if (const i64 edge = cut(rows, pieces, piece); keys_[edge - 1] > keys_[edge]) unsorted.raise();
        if (unsorted) sort(team, bits, pieces, bytes);
        count_ = first_of(slots);
    }

    // Dropped updates come after these, with the number of slots for a slot.
    i64 count() const { return count_; }
    i64 slot(i64 k) const { return keys_[k] >> shift_; }
    i64 row(i64 k) const { return keys_[k] & ((u64(1) << shift_) - 1); }

    void copy_rows(i64 first, i64 count, i64* rows) const {
        in_batches<LANES<u64>>(count,
                               [=, keys = keys_ + first, mask = (u64(1) << shift_) - 1](i64 k, auto n)
                                   INLINE_LAMBDA { store(rows + k, Vec<i64, n>(load<u64, n>(keys + k) & mask)); });
    }

    // The first update of `slot` or of a later one.
    i64 first_of(i64 slot) const { return std::lower_bound(keys_, keys_ + count_, u64(slot) << shift_) - keys_; }

    bool sound;

  private:
    static constexpr int MOST_BITS = 11, MOST_TOP_BITS = 9;  // of a digit

    // Turns slots into keys, and returns whether those ascend.
    bool make_keys(i64 first, i64 last) {
        u64* const keys = keys_;
        const u64 shift = shift_;
        in_batches<LANES<u64>>(last - first, [=](i64 k, auto n) INLINE_LAMBDA {
            store(keys + first + k, load<u64, n>(keys + first + k) << shift | (iota<u64, n>() + u64(first + k)));
        });
        return std::is_sorted(keys + first, keys + last);
    }

    // Reads `bits` bits of keys, from bit `low` up.
    static auto digits(const u64* keys, u64 low, int bits) {
        return [=, mask = (u64(1) << bits) - 1](i64 k) INLINE_LAMBDA { return keys[k] >> low & mask; };
    }

    [[gnu::noinline]] static void count_digits(const u64* keys, i64 count, int low, int bits, i64* counts) {
        std::fill_n(counts, 1 << bits, 0);
        tally(count, digits(keys, low, bits), counts, Nothing{});
    }

    [[gnu::noinline]] static void deal_keys(const u64* keys, i64 count, int low, int bits, i64* next, u64* dealt) {
        tally(count, digits(keys, low, bits), next, [=](i64 k, i64 place) INLINE_LAMBDA {
            prefetch(dealt, place + 16);
            dealt[place] = keys[k];
        });
    }

    // A stable radix sort on the lowest `bits` of the slots, the lowest digit first. Returns `keys` or `spare`.
    u64* sort_in_cache(u64* keys, u64* spare, i64 count, int bits) const {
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
    void sort(const Team& team, int bits, i64 pieces, double bytes) {
        u64* const spare = keys_ + count_;
        int top = std::min({bits, int(std::bit_width(u64(count_ / (8 << 10)))), MOST_TOP_BITS});
        if (top < 2) return void(keys_ = sort_in_cache(keys_, spare, count_, bits));
        if (bits <= MOST_TOP_BITS + MOST_BITS) top = std::max(top, bits - MOST_BITS);  // which leaves one pass
        const int rest = bits - top;
        const i64 buckets = i64(1) << top,
                  pitch = buckets + 512;  // a page apart, or prefetchers steal each other's counts
        const Buffer<i64> counts(team, pieces * pitch);
        const auto each_piece = [&](auto step) {
            team.run(pieces, bytes, 0, [&](i64 piece, char*) {
                step(keys_ + cut(count_, pieces, piece), cut(count_, pieces, piece + 1) - cut(count_, pieces, piece),
                     counts + piece * pitch);
            });
        };
        each_piece([&](const u64* keys, i64 count, i64* own) { count_digits(keys, count, shift_ + rest, top, own); });
        for (i64 bucket = 0, total = 0; bucket < buckets; bucket++)
            for (i64 piece = 0; piece < pieces; piece++) total += std::exchange(counts[piece * pitch + bucket], total);
        each_piece(
            [&](const u64* keys, i64 count, i64* own) { deal_keys(keys, count, shift_ + rest, top, own, spare); });
        const i64* const ends = counts + (pieces - 1) * pitch;
        team.run(buckets, bytes, 0, [&](i64 bucket, char*) {
            const i64 begin = bucket ? ends[bucket - 1] : 0, count = ends[bucket] - begin;
            const u64* const sorted = sort_in_cache(spare + begin, keys_ + begin, count, rest);
            if (sorted != keys_ + begin) std::copy_n(sorted, count, keys_ + begin);
        });
    }

    const int shift_;
    const Buffer<u64> memory_;
    u64* keys_;
    i64 count_;
};
