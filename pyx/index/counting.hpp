// A counting sort of one column of terms by slot, for slots that are few beside the terms.
#pragma once
#include "index/offsets.hpp"

// It is stable, so the number of `pieces` that threads share changes no result. The lookup's offsets count slots.
class CountingSort {
  public:
    CountingSort(const Offsets& index, i64 rows, i64 slots, i64 pieces, char* const* arrays, const Team& team);

    // Where each slot's terms begin, and then where the dropped ones do.
    const i64* starts() const { return starts_; }

    // Writes every term, as a value of `item` bytes. It can be called once.
    void deal(const Access& terms, i64 item, void* dealt) const;

    bool sound, is_sorted;

  private:
    using Slot = std::int32_t;

    // Returns false at a bad index.
    bool count(const Offsets& index, i64 piece, Flag& unsorted) const;

    const i64 rows_, slots_, pieces_;
    const i64 pitch_ = slots_ + 1 + PAGE / sizeof(i64);  // or prefetchers steal each other's counts
    char* const* const arrays_;
    const Team& team_;
    const Buffer<Slot> owners_{team_, rows_};  // a copy of the index, so what was counted is what is dealt
    const Buffer<i64> next_{team_, pieces_ * pitch_}, starts_{team_, slots_ + 1};
};
