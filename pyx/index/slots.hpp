// Turns an index of any dtype, layout, mode and number of parts into int64 slot numbers, a tile at a time.
#pragma once
#include <atomic>

#include "index/tiles.hpp"

// A slot number may come straight from the caller's array, which another thread could change.
// So it is loaded exactly once, and that value is both checked and used.
ALWAYS_INLINE i64 load_slot(const i64* slot) { return __atomic_load_n(slot, __ATOMIC_RELAXED); }

class Slots {
  public:
    explicit Slots(const Problem& problem);

    static constexpr i64 scratch_bytes(i64 elements) { return Arena::bytes(2 * elements); }

    // A number outside [0, limit) is dropped if it is forgiven, and otherwise is a fault.
    const i64* read(char* const* arrays, Tile tile, i64* scratch) const {
        if (as_given_) return static_cast<const i64*>(parts_[0].read(arrays, tile, scratch));
        return resolve(arrays, tile, scratch);
    }

    bool holds(i64 slot) const { return u64(slot) < u64(limit); }
    bool forgives(i64 slot) const { return mode_ == Mode::drop || (slot == -1 && skips_); }

    // Copies the slots of a range of rows, numbered through the planes, with `nowhere` for a dropped one.
    // Needs the scratch of a tile. Returns false at a fault.
    bool list(char* const* arrays, i64 begin, i64 end, i64 nowhere, i64* slots, i64* scratch) const;

    // Looks at the whole index.
    bool is_sound(char* const* arrays, const Team& team) const;

    const i64 limit;

  private:
    const i64* resolve(char* const* arrays, Tile tile, i64* scratch) const;
    void mend(size_t part, const i64* given, i64* mended, i64 count) const;

    std::vector<Access> parts_;
    const std::vector<i64> limits_;
    const Mode mode_;
    const i64 count_, rows_, columns_;
    const bool as_given_, skips_;
};

// Where each bag starts in the index, and then the index's length. A copy, so what was checked is what is used.
class BagStarts {
  public:
    BagStarts(const Problem& problem, char* const* arrays, const Team& team);

    i64 operator[](i64 bag) const { return per_bag_ < 0 ? starts_[bag] : bag * per_bag_; }

    bool sound = true;

  private:
    const i64 per_bag_;
    const Buffer<i64> starts_;
};

// Set by any thread, and read once they have all finished or as a hint to stop.
class Flag {
  public:
    void raise() { raised_.store(true, std::memory_order_relaxed); }
    explicit operator bool() const { return raised_.load(std::memory_order_relaxed); }

  private:
    std::atomic<bool> raised_ = false;
};
