// Groups a scatter's updates by slot, at a cost that does not depend on the number of slots.
#pragma once
#include <bit>

#include "index/slots.hpp"

// The updates that are not dropped, by slot and then by position. Each is one key: its slot above its row in the index.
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
            const auto note = [keys = keys_, shift = shift_](i64 row, u64 slot) INLINE_LAMBDA { keys[row] = slot << shift | row; };
            if (!index.for_each(arrays, begin, end, reinterpret_cast<i64*>(scratch), slots, note)) return fault.raise();
            if (!std::is_sorted(keys_ + begin, keys_ + end)) unsorted.raise();
        });
        if (!(sound = !fault)) return;
        for (i64 piece = 1; piece < pieces; piece++)
            if (const i64 edge = cut(rows, pieces, piece); keys_[edge - 1] > keys_[edge]) unsorted.raise();
        if (unsorted) sort(team, bits, pieces, bytes);
        count_ = first_of(slots);
    }

    i64 count() const { return count_; }
    i64 slot(i64 k) const { return keys_[k] >> shift_; }
    i64 row(i64 k) const { return keys_[k] & ((u64(1) << shift_) - 1); }

    // The first update of `slot` or of a later one.
    i64 first_of(i64 slot) const { return std::lower_bound(keys_, keys_ + count_, u64(slot) << shift_) - keys_; }

    bool sound;

  private:
    // A stable radix sort on the slots' bits, the lowest digit first.
    void sort(const Team& team, int bits, i64 pieces, double bytes) {
        const i64 passes = ceil_div(bits, std::clamp(shift_ - 1, 4, 11)), digit = ceil_div(bits, passes), radix = i64(1) << digit;
        const Buffer<i64> counts(team, pieces * radix);
        u64* sorted = keys_ + count_;
        for (i64 pass = 0; pass < passes; pass++, std::swap(keys_, sorted)) {
            const auto each = [&](auto step) {
                team.run(pieces, bytes, 0, [&](i64 piece, char*) {
                    i64* const own = counts + piece * radix;
                    const u64 low = shift_ + pass * digit, mask = radix - 1;
                    for (const u64 *key = keys_ + cut(count_, pieces, piece), *end = keys_ + cut(count_, pieces, piece + 1); key != end; key++)
                        step(*key, own[*key >> low & mask]);
                });
            };
            std::fill_n(counts + 0, pieces * radix, 0);
            each([](u64, i64& count) INLINE_LAMBDA { count++; });
            for (i64 value = 0, total = 0; value < radix; value++)
                for (i64 piece = 0; piece < pieces; piece++) total += std::exchange(counts[piece * radix + value], total);
            each([sorted](u64 key, i64& next) INLINE_LAMBDA { sorted[next++] = key; });
        }
    }

    const int shift_;
    const Buffer<u64> memory_;
    u64* keys_;
    i64 count_;
};
