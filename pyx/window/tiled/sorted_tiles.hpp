// The kernels that sort each tile once, so that a window becomes a set of ranks which changes as it slides.
#pragma once
#include "core/ranks.hpp"
#include "window/tiled/kernels.hpp"

namespace window {

// The numbers of a tile have the lowest ranks. Every NaN has the next one, and every gap the one after that.
struct Ranking {
    u32* ranks;         // by entry
    const u64* sorted;  // the entries that are numbers, in the low halves
    u64* keys;          // by entry
    u32 numbers;

    u32 of_nan() const { return numbers; }
    u32 of_gap() const { return numbers + 1; }
};

// T is double, or a 64-bit integer.
template <class T>
class SortedTiles : public Kernel {
  public:
    bool run(char* const* arrays, const Team& team) const final {
        const i64 bytes = WIDE_BUFFERS * tiles_.buffer_bytes(sizeof(u64)) + tiles_.buffer_bytes(sizeof(u32)) +
                          Arena::bytes(EntrySort::HISTOGRAMS, sizeof(u32)) + own_bytes_;
        tiles_.each(team, arrays[0], nullptr, bytes, [&](const Tile& tile, Arena& arena) {
            constexpr T ZERO = 0;
            T* const values = tiles_.take_buffer<T>(arena);
            tile.load(arrays[0], values, &ZERO);
            const Ranking ranking = sort(tile, values, arena);
            run_tile(tile, values, ranking, arrays + 1, arena);
        });
        return true;
    }

  protected:
    SortedTiles(Tiling tiling, Slide slide, Statistic statistic)
        : tiles_(std::move(tiling)), slide_(std::move(slide)), statistic_(std::move(statistic)) {
        if (tiles_.size > INT32_MAX) throw std::bad_alloc();
        if (!statistic_.has_positions) return;
        const std::vector<i64> order = tiles_.tie_order();
        entries_.resize(order.size());
        for (i64 entry = 0; entry < tiles_.size; entry++) entries_[order[entry]] = u32(entry);
    }

    virtual void run_tile(const Tile& tile, const T* values, Ranking ranking, char* const* results,
                          Arena& arena) const = 0;

    // Calls walk(entry, outputs) for each line of outputs along the dim of the slide.
    void each_line(const Tile& tile, auto walk) const {
        i64 counts[MOST_DIMS];
        std::copy_n(tile.outputs, tiles_.rank, counts);
        counts[slide_.dim] = 1;
        tile.each_step(tiles_.rank, counts, nullptr,
                       [&](i64 entry, i64, i64) { walk(entry, tile.outputs[slide_.dim]); });
    }

    const Tiles tiles_;
    const Slide slide_;
    const Statistic statistic_;
    i64 own_bytes_ = 0;  // of the arena, for `run_tile`

  private:
    static constexpr int WIDE_BUFFERS = 4;  // the values, their keys, and the two that the sort moves between

    Ranking sort(const Tile& tile, const T* values, Arena& arena) const {
        u64* const keys = tiles_.take_buffer<u64>(arena);
        u64* const items = tiles_.take_buffer<u64>(arena);
        u64* const spare = tiles_.take_buffer<u64>(arena);
        u32* const ranks = tiles_.take_buffer<u32>(arena);
        const i64 size = tiles_.size;
        constexpr u32 GAP = 1;
        std::fill_n(ranks, size, 0);
        if (tile.has_gaps()) tile.fill_gaps(ranks, &GAP, sizeof GAP);
        i64 numbers = 0;
        for (i64 number = 0; number < size; number++) {
            const u32 entry = entries_.empty() ? u32(number) : entries_[number];
            keys[entry] = sort_key(values[entry]);
            items[numbers] = entry;
            numbers += (values[entry] == values[entry]) & (ranks[entry] != GAP);
        }
        for (i64 entry = 0; numbers < size && entry < size; entry++) ranks[entry] += u32(numbers);
        const u64* const sorted = EntrySort::of(items, spare, numbers, keys, arena.take<u32>(EntrySort::HISTOGRAMS));
        for (i64 rank = 0; rank < numbers; rank++) ranks[u32(sorted[rank])] = u32(rank);
        return {ranks, sorted, keys, u32(numbers)};
    }

    std::vector<u32> entries_;  // in the order of ties, if that matters
};

template <template <class> class Made>
Kernel* make_on_sorted_tiles(Tiling tiling, Slide slide, Statistic statistic) {
    switch (tiling.working) {
        case DType::i64: return new Made<i64>(std::move(tiling), std::move(slide), std::move(statistic));
        case DType::u64: return new Made<u64>(std::move(tiling), std::move(slide), std::move(statistic));
        case DType::f64: return new Made<double>(std::move(tiling), std::move(slide), std::move(statistic));
        default: throw std::invalid_argument("tiles are never sorted in that dtype");
    }
}

}  // namespace window
