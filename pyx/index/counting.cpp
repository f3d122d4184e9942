#include "index/counting.hpp"

#include "index/runs.hpp"
#include "index/sorting.hpp"

CountingSort::CountingSort(const Offsets& index, i64 rows, i64 slots, i64 pieces, char* const* arrays, const Team& team)
    : rows_(rows), slots_(slots), pieces_(pieces), arrays_(arrays), team_(team) {
    require(slots < std::numeric_limits<Slot>::max(), "a counting sort numbers its slots in 32 bits");
    Flag fault, unsorted;
    team.run(pieces, 0, [&](i64 piece, char*) {
        if (!count(index, piece, unsorted)) fault.raise();
    });
    sound = !fault;
    is_sorted = !unsorted;
    if (!sound) return;
    for (i64 piece = 1; piece < std::min(pieces, rows); piece++)
        is_sorted &= owners_[cut(rows, pieces, piece) - 1] <= owners_[cut(rows, pieces, piece)];
    i64 *const next = next_, *const starts = starts_;
    for (i64 slot = 0, total = 0, pitch = pitch_; slot <= slots; slot++) {
        starts[slot] = total;
        for (i64 piece = 0; piece < pieces; piece++) total += std::exchange(next[piece * pitch + slot], total);
    }
}

bool CountingSort::count(const Offsets& index, i64 piece, Flag& unsorted) const {
    alignas(CACHE_LINE) i64 slots[PIECE], starts[PIECE + 1];
    const Convert narrow = converter(DType::i64, DType::i32);
    i64* const counts = next_ + piece * pitch_;
    fill(counts, slots_ + 1, i64(0));
    i64 last = 0;
    for (const Range tile : PartsOf{piece_of(rows_, pieces_, piece), PIECE}) {
        if (index.list(arrays_, tile, 0, slots_, slots) == Found::fault) return false;
        narrow(slots, 1, owners_ + tile.first, 1, tile.count);
        if (!unsorted && (slots[0] < last || !ascends(slots, tile.count))) unsorted.raise();
        last = slots[tile.count - 1];
        const i64 runs = find_runs(slots, tile.count, starts);
        for (i64 r = 0; r < runs; r++) counts[slots[starts[r]]] += starts[r + 1] - starts[r];
        if (!runs) tally(tile.count, [&](i64 k) INLINE_LAMBDA { return slots[k]; }, counts, [](i64, i64) {});
    }
    return true;
}

void CountingSort::deal(const Access& terms, i64 item, void* dealt) const {
    team_.run(pieces_, 0, [&](i64 piece, char*) {
        alignas(CACHE_LINE) u64 scratch[PIECE];
        for (const Range tile : PartsOf{piece_of(rows_, pieces_, piece), PIECE}) {
            const void* const values = terms.read(arrays_, {tile, {0, 1}}, scratch);
            const auto slot_of = [own = owners_ + tile.first](i64 k) INLINE_LAMBDA { return i64(own[k]); };
            const auto deal_as = [&]<class T>(T) {
                deal_values(static_cast<const T*>(values), tile.count, slot_of, next_ + piece * pitch_,
                            static_cast<T*>(dealt));
            };
            item == sizeof(float) ? deal_as(float{}) : deal_as(double{});
        }
    });
}
