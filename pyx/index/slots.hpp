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

    // Whether `read` needs no scratch for the tile.
    bool lies_ready(char* const* arrays, Tile tile) const { return as_given_ && parts_[0].address(arrays, tile); }

    bool holds(i64 slot) const { return u64(slot) < u64(limit); }
    bool forgives(i64 slot) const { return mode_ == Mode::drop || (slot == -1 && skips_); }

    // Copies the slots of a range of rows, numbered through the planes, with `nowhere` for a dropped one.
    // Needs the scratch of a tile. Returns false at a fault.
    bool list(char* const* arrays, i64 begin, i64 end, i64 nowhere, i64* slots, i64* scratch) const;

    // Where the first few parts lie from `row` on, to prefetch them by.
    struct Streams {
        static constexpr int MOST = 3;
        const char* starts[MOST];
        i64 pitches[MOST];
    };

    Streams streams(char* const* arrays, i64 row) const {
        Streams found{};
        for (size_t part = 0; part < Streams::MOST; part++) {
            const Access& access = parts_[std::min(part, parts_.size() - 1)];
            found.starts[part] = access.at(arrays, row, 0), found.pitches[part] = access.view.pitch() * access.item;
        }
        return found;
    }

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

constexpr i64 DROPPED = -1, BAD = -2;

// Whether every value lies in [low, high).
inline bool all_within(const i64* values, i64 count, i64 low, i64 high) {
    Vec<i64> signs{};
    i64 sign = 0, i = 0;
    for (; i + LANES<i64> <= count; i += LANES<i64>) signs |= (load(values + i) - low) | (high - 1 - load(values + i));
    for (; i < count; i++) sign |= (values[i] - low) | (high - 1 - values[i]);
    for (int lane = 0; lane < LANES<i64>; lane++) sign |= signs[lane];
    return sign >= 0;
}

// mapped[i] = map(i, values[i]), for a function of vectors of any length. Like `load_slot`, it loads each value once.
// Returns whether all of them lay in [0, limit); if not, `mapped` means nothing.
template <class Map>
ALWAYS_INLINE bool map_within(const i64* values, i64 count, i64 limit, i64* mapped, Map map) {
    Vec<i64> signs{};
    in_batches<LANES<i64>>(count, [&](i64 i, auto n) INLINE_LAMBDA {
        const auto part = load<i64, n>(values + i);
        asm volatile("" ::: "memory");  // so it cannot be loaded again
        const auto outside = part | (limit - 1 - part);
        if constexpr (n == 1) signs |= outside[0];
        else signs |= outside;
        store(mapped + i, map(i, part));
    });
    return !any_lane(signs & INT64_MIN);
}

// slots = outer * limit + inner. Returns whether all of `inner` was in range.
inline bool nest(const i64* outer, const i64* inner, i64 limit, i64* slots, i64 count) {
    return map_within(inner, count, limit, slots, [=]<class V>(i64 i, V part) INLINE_LAMBDA {
        return outer ? load<i64, WIDTH<V>>(outer + i) * limit + part : part;
    });
}

class Check : public Kernel {
  public:
    explicit Check(const Problem& problem) : problem_(problem), slots_(problem) {}

    bool run(char* const* arrays, const Team& team) const override {
        return BagStarts(problem_, arrays, team).sound && slots_.is_sound(arrays, team);
    }

  private:
    const Problem problem_;
    const Slots slots_;
};

[[gnu::noinline]] inline Slots::Slots(const Problem& problem)
    : limit(problem.slots),
      limits_(problem.limits),
      mode_(problem.mode),
      count_(problem.count),
      rows_(problem.planes / problem.repeats * problem.count),
      columns_(problem.lanes ? problem.width : 1),
      as_given_(problem.parts.size() == 1 && mode_ != Mode::wrap && mode_ != Mode::clip),
      skips_(mode_ == Mode::skip && !(as_given_ && problem.parts[0].dtype == DType::u64)) {
    for (const View& part : problem.parts) parts_.emplace_back(part, DType::i64);
}

inline const i64* Slots::resolve(char* const* arrays, Tile tile, i64* scratch) const {
    const i64 count = tile.size();
    i64 *const slots = scratch, *const spare = scratch + count;
    const auto given = [&](size_t part) { return static_cast<const i64*>(parts_[part].read(arrays, tile, spare)); };
    size_t part = 0;
    while (part < parts_.size() && nest(part ? slots : nullptr, given(part), limits_[part], slots, count)) part++;
    if (part == parts_.size()) return slots;

    mend(0, given(0), slots, count);
    for (part = 1; part < parts_.size(); part++) {
        mend(part, given(part), spare, count);
        for (i64 i = 0, size = limits_[part]; i < count; i++) {
            const i64 lower = std::min(slots[i], spare[i]);
            slots[i] = lower < 0 ? lower : slots[i] * size + spare[i];
        }
    }
    return slots;
}

// Applies the mode to one part: each value ends in range, DROPPED or BAD.
inline void Slots::mend(size_t part, const i64* given, i64* mended, i64 count) const {
    const i64 size = limits_[part];
    const bool is_unsigned = parts_[part].view.dtype == DType::u64;
    const auto each = [&](auto rule) {
        for (i64 i = 0; i < count; i++) mended[i] = rule(given[i]);
    };
    if (size == 0 || (mode_ != Mode::wrap && mode_ != Mode::clip)) {
        const i64 minus_one = mode_ == Mode::skip && !is_unsigned ? DROPPED : BAD;
        each([=](i64 x) { return u64(x) < u64(size) ? x : x == -1 ? minus_one : BAD; });
    } else if (is_unsigned) {
        each([=, clips = mode_ == Mode::clip](u64 x) { return i64(clips ? std::min<u64>(x, size - 1) : x % size); });
    } else if (mode_ == Mode::clip) {
        each([=](i64 x) { return std::min(std::max<i64>(x, 0), size - 1); });
    } else {
        each([=](i64 x) {
            if (u64(x + size) >= 2 * u64(size)) x %= size;
            return x + (x >> 63 & size);
        });
    }
}

inline bool Slots::list(char* const* arrays, i64 begin, i64 end, i64 nowhere, i64* slots, i64* scratch) const {
    for (i64 first = begin; first < end; first += TILE) {
        const i64 last = std::min(first + TILE, end), *given = read(arrays, {first, last - first, 0, 1}, scratch);
        for (i64 row = first, plane = first / count_, length; row < last;
             row += length, given += length, slots += length, plane++) {
            const i64 origin = plane * limit;
            length = std::min(last, (plane + 1) * count_) - row;
            if (map_within(given, length, limit, slots, [=](i64, auto slot) INLINE_LAMBDA { return origin + slot; }))
                continue;
            std::copy_n(given, length, slots);  // the copy is what is checked
            bool sound = true;
            for (i64 i = 0; i < length; i++) {
                const i64 inside = -i64(holds(slots[i]));
                sound &= (inside != 0) | forgives(slots[i]);
                slots[i] = ((origin + slots[i]) & inside) | (nowhere & ~inside);
            }
            if (!sound) return false;
        }
    }
    return true;
}

inline bool Slots::is_sound(char* const* arrays, const Team& team) const {
    const bool mends = (mode_ == Mode::wrap || mode_ == Mode::clip) && limit > 0;
    if (mode_ == Mode::drop || mends || rows_ == 0 || columns_ == 0) return true;
    const i64 width = std::min(columns_, TILE), height = std::min(TILE / width, rows_);
    const double bytes = 8.0 * rows_ * columns_ * parts_.size();
    const i64 tasks = task_count(team, bytes, rows_);
    Flag fault;
    team.run(tasks, bytes, scratch_bytes(width * height), [&](i64 task, char* scratch) {
        for (i64 row = cut(rows_, tasks, task), end = cut(rows_, tasks, task + 1); row < end; row += height)
            for (i64 column = 0; column < columns_; column += width) {
                const Tile tile{row, std::min(height, end - row), column, std::min(width, columns_ - column)};
                if (!all_within(read(arrays, tile, reinterpret_cast<i64*>(scratch)), tile.size(), skips_ ? -1 : 0,
                                limit))
                    fault.raise();
            }
    });
    return !fault;
}

inline BagStarts::BagStarts(const Problem& problem, char* const* arrays, const Team& team)
    : per_bag_(problem.offsets.given() ? -1 : problem.count / std::max<i64>(problem.bags, 1)),
      starts_(team, per_bag_ < 0 ? problem.bags + 1 : 0) {
    if (per_bag_ >= 0) return;
    const View& offsets = problem.offsets;
    if (problem.bags)
        converter(offsets.dtype, DType::i64)(offsets.data(arrays), offsets.pitch(), starts_, 1, problem.bags);
    starts_[problem.bags] = problem.count;
    sound = problem.bags == 0 || (starts_[0] == 0 && std::is_sorted(starts_ + 0, starts_ + problem.bags + 1));
}
