// Groups a scatter's updates by slot, at a cost that does not depend on the number of slots.
#pragma once
#include <bit>

#include "index/slots.hpp"

// Counts things into bins: calls visit(k, counts[bin_of(k)]++) for each k below `count`.
template <class Count, class BinOf, class Visit>
ALWAYS_INLINE void tally(i64 count, BinOf bin_of, Count* counts, Visit visit) {
    in_batches<8>(count, [=](i64 k, auto n) INLINE_LAMBDA {
        i64 batch[n];
        unrolled<n>([&](int i) INLINE_LAMBDA { batch[i] = bin_of(k + i); });
        unrolled<n>([&](int i) INLINE_LAMBDA { batch[i] = counts[batch[i]]++; });
        unrolled<n>([&](int i) INLINE_LAMBDA { visit(k + i, batch[i]); });
    });
}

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
            for (i64 first = begin; first < end; first += TILE) {
                const i64 last = std::min(first + TILE, end);
                if (!index.list(arrays, first, last, slots, reinterpret_cast<i64*>(keys_ + first), reinterpret_cast<i64*>(scratch))) return fault.raise();
                if (!make_keys(first, last) || (first > begin && keys_[first - 1] > keys_[first])) unsorted.raise();
            }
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

    void copy_rows(i64 first, i64 count, i64* rows) const {
        in_batches<LANES<u64>>(count, [=, keys = keys_ + first, mask = (u64(1) << shift_) - 1](i64 k, auto n) INLINE_LAMBDA {
            store(rows + k, Vec<i64, n>(load<u64, n>(keys + k) & mask));
        });
    }

    // The first update of `slot` or of a later one.
    i64 first_of(i64 slot) const { return std::lower_bound(keys_, keys_ + count_, u64(slot) << shift_) - keys_; }

    bool sound;

  private:
    // Turns slots into keys, and returns whether those ascend.
    bool make_keys(i64 first, i64 last) {
        u64* const keys = keys_;
        const u64 shift = shift_;
        in_batches<LANES<u64>>(last - first, [=](i64 k, auto n) INLINE_LAMBDA {
            store(keys + first + k, load<u64, n>(keys + first + k) << shift | (iota<u64, n>() + u64(first + k)));
        });
        return std::is_sorted(keys + first, keys + last);
    }

    // A stable radix sort on the slots' bits, the lowest digit first.
    void sort(const Team& team, int bits, i64 pieces, double bytes) {
        const i64 passes = ceil_div(bits, std::clamp(shift_ - 1, 4, 11)), digit = ceil_div(bits, passes), radix = i64(1) << digit;
        const Buffer<i64> counts(team, pieces * radix);
        u64* sorted = keys_ + count_;
        for (i64 pass = 0; pass < passes; pass++, std::swap(keys_, sorted)) {
            const auto each = [&](auto step) {
                team.run(pieces, bytes, 0, [&](i64 piece, char*) {
                    const i64 begin = cut(count_, pieces, piece);
                    const auto digit_of = [keys = keys_ + begin, low = u64(shift_ + pass * digit), mask = radix - 1](i64 k) INLINE_LAMBDA { return keys[k] >> low & mask; };
                    step(keys_ + begin, cut(count_, pieces, piece + 1) - begin, digit_of, counts + piece * radix);
                });
            };
            std::fill_n(counts + 0, pieces * radix, 0);
            each([](const u64*, i64 count, auto digit_of, i64* own) { tally(count, digit_of, own, [](i64, i64) {}); });
            for (i64 value = 0, total = 0; value < radix; value++)
                for (i64 piece = 0; piece < pieces; piece++) total += std::exchange(counts[piece * radix + value], total);
            each([sorted](const u64* keys, i64 count, auto digit_of, i64* next) {
                tally(count, digit_of, next, [=](i64 k, i64 place) INLINE_LAMBDA { sorted[place] = keys[k]; });
            });
        }
    }

    const int shift_;
    const Buffer<u64> memory_;
    u64* keys_;
    i64 count_;
};
