// Keeps a table of float32 sums accurate, at half the memory of float64 ones. Each time that a slot has taken PERIOD
// more terms, its row is carried over into a row of float64, which few slots ever need.
#pragma once
#include "index/tiles.hpp"

class Carries {
  public:
    static constexpr i64 PERIOD = PIECE;

    // For a table that takes at most so many updates.
    static i64 bytes(i64 slots, i64 width, i64 updates) {
        return Arena::bytes(slots + 1, sizeof(Number)) + Arena::bytes(updates / PERIOD * width);
    }

    Carries() = default;
    Carries(char* memory, i64 slots, i64 width)
        : used_(reinterpret_cast<Number*>(memory)),
          numbers_(used_ + 1),
          rows_(reinterpret_cast<double*>(memory + Arena::bytes(slots + 1, sizeof(Number)))),
          width_(width) {}

    explicit operator bool() const { return used_; }
    void clear() const { *used_ = 0; }

    // For a slot whose count has just reached a multiple of PERIOD.
    [[gnu::noinline]] void carry(float* table, i64 slot, i64 count) const {
        if (count == PERIOD) numbers_[slot] = (*used_)++;
        double* const carried = rows_ + numbers_[slot] * width_;
        if (count == PERIOD) fill(carried, width_, -0.0);
        for (i64 column = 0; column < width_; column++)
            carried[column] += std::exchange(table[slot * width_ + column], -0.0f);
    }

    // Whether none of some slots has had a carry.
    static bool has_none(const i64* counts, Range slots) {
        return std::all_of(counts + slots.first, counts + slots.end(), [](i64 count) { return count < PERIOD; });
    }

    // The whole sums of some slots.
    void read(const float* table, const i64* counts, Range slots, double* totals) const {
        convert_run(table + slots.first * width_, 1, totals, 1, slots.count * width_);
        for (i64 slot = slots.first; slot < slots.end(); slot++)
            if (counts[slot] >= PERIOD)
                for (i64 column = 0; column < width_; column++)
                    totals[(slot - slots.first) * width_ + column] += rows_[numbers_[slot] * width_ + column];
    }

  private:
    using Number = std::int32_t;  // of a row of carries

    Number *used_ = nullptr, *numbers_ = nullptr;
    double* rows_ = nullptr;
    i64 width_ = 0;
};
