// Groups a scatter's updates by slot, at a cost that does not depend on the number of slots.
#pragma once
#include "index/offsets.hpp"

// Writes each of at most PIECE values to the place that is `next` for its bin. The places are all found first, so
// that no store waits for its address.
template <class T>
ALWAYS_INLINE void deal_values(const T* values, i64 count, auto bin_of, i64* next, T* dealt) {
    i64 places[PIECE];
    tally(count, bin_of, next, [&](i64 k, i64 place) INLINE_LAMBDA {
        places[k] = place;
        prefetch_to_write(dealt, place);
    });
    fetching_ahead(
        count, [&](i64 k) INLINE_LAMBDA { return places[k]; },
        [=](i64 k, i64 place) INLINE_LAMBDA { dealt[place] = values[k]; });
}

// The updates by slot and then by position. Each is one key: its slot above its row in the index.
class SortedUpdates {
  public:
    SortedUpdates(const Offsets& index, i64 rows, i64 slots, i64 pieces, char* const* arrays, const Team& team);

    // Dropped updates come after these, with the number of slots for a slot.
    i64 count() const { return count_; }
    i64 slot(i64 k) const { return keys_[k] >> shift_; }

    void copy_rows(Range updates, i64* rows) const {
        const i64 *const keys = keys_ + updates.first, mask = (i64(1) << shift_) - 1;
        each_vector<i64>(updates.count,
                         [=](i64 k, auto access) INLINE_LAMBDA { access.put(rows + k, access.get(keys + k) & mask); });
    }

    // For each of these slots, its first update, or a later slot's if it has none.
    void find_slots(Range slots, i64* starts) const;

    // For each of these updates, the first from there on that is the first of its slot.
    void find_runs(Range updates, i64* starts) const;

    // The first update of `slot` or of a later one.
    i64 first_of(i64 slot) const { return std::lower_bound(keys_, keys_ + count_, slot << shift_) - keys_; }

    bool sound;

  private:
    // A stable radix sort on the lowest `bits` of the slots, the lowest digit first. Returns `keys` or `spare`.
    i64* sort_in_cache(i64* keys, i64* spare, i64 count, int bits) const;

    // Many keys are first dealt by their highest digit, so that each bucket is then sorted in one core's cache.
    // Returns `keys` or `spare`.
    i64* sort(const Team& team, i64* keys, i64* spare, i64 count, int bits, i64 pieces) const;

    const int shift_;
    const Buffer<i64> memory_;
    i64* keys_;
    i64 count_;
};
