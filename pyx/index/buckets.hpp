// Scatter of narrow rows, in no order, into a table that outgrows the cache. Each stretch of the updates is sorted by
// bucket, a range of slots, within its own part of a copy. Then each bucket is one sweep.
#pragma once
#include "index/sorting.hpp"
#include "index/sweep.hpp"

// A slot's place within its bucket takes 16 bits.
using Place = std::uint16_t;

// Copies each update to the next free place of its bucket. BYTES is the size of a row of terms, or 0 for `bytes`.
template <int BYTES>
void deal(const i64* slots, const char* terms, i64 rows, i64 bytes, int shift, std::uint32_t* next, Place* places, char* dealt) {
    const i64 size = BYTES ? BYTES : bytes;
    tally(rows, [=](i64 k) INLINE_LAMBDA { return slots[k] >> shift; }, next, [=](i64 k, i64 at) INLINE_LAMBDA {
        places[at] = Place(slots[k]);
        if constexpr (BYTES) std::memcpy(dealt + at * size, terms + k * size, BYTES);
        else {  // more than 16 bytes
            for (i64 byte = 0; byte < size - 16; byte += 16) std::memcpy(dealt + at * size + byte, terms + k * size + byte, 16);
            std::memcpy(dealt + (at + 1) * size - 16, terms + (k + 1) * size - 16, 16);
        }
    });
}

inline bool scatter_by_buckets(const Cells& cells, char* const* arrays, const Team& team, double bytes) {
    const Problem& problem = cells.problem;
    const i64 width = problem.width, rows = problem.planes * problem.count, slots = problem.planes * problem.slots;
    const i64 cached = std::min(CACHED_CELLS * 8 / cells.size() / width, ceil_div(slots, 4 * team.workers(bytes)));
    const int shift = std::min<int>(std::bit_width(u64(std::max({cached / 2, slots / 256, TILE}))), 16);
    const i64 span = i64(1) << shift, buckets = ceil_div(slots, span), row_bytes = width * size_of(working_type(problem));
    const i64 stretch = std::min(rows, std::max((256 << 10) / (10 + row_bytes), 32 * buckets)), stretches = ceil_div(rows, stretch), height = TILE / width;
    const Buffer<Place> places(team, rows);
    const Buffer<char> dealt(team, rows * row_bytes);
    const Buffer<std::uint32_t> ends(team, stretches * (buckets + 2));  // one more bucket takes the dropped updates
    const auto dealer = row_bytes == 4 ? deal<4> : row_bytes == 8 ? deal<8> : row_bytes == 12 ? deal<12> : row_bytes == 16 ? deal<16> : deal<0>;

    Flag fault;
    const i64 dealing_bytes = Arena::bytes(stretch) + Slots::scratch_bytes(TILE) + Arena::bytes(stretch, sizeof(Place)) + Arena::bytes(stretch, row_bytes);
    team.run(stretches, bytes, dealing_bytes, [&](i64 task, char* scratch) {
        const i64 begin = task * stretch, length = std::min(stretch, rows - begin);
        Arena arena(scratch);
        i64 *const found = arena.take<i64>(stretch), *const spare = arena.take<i64>(2 * TILE);
        Place* const own_places = arena.take<Place>(stretch);
        char* const own_terms = arena.take<char>(stretch * row_bytes);
        std::uint32_t* const next = ends + task * (buckets + 2);
        std::fill_n(next, buckets + 2, 0);
        for (i64 done = 0; done < length; done += TILE) {
            const i64 count = std::min(TILE, length - done);
            if (!cells.index.list(arrays, begin + done, begin + done + count, buckets << shift, found + done, spare)) return fault.raise();
            tally(count, [=, tile = found + done](i64 k) INLINE_LAMBDA { return tile[k] >> shift; }, next + 1, [](i64, i64) {});
        }
        for (i64 bucket = 0; bucket < buckets; bucket++) next[bucket + 1] += next[bucket];
        for (i64 done = 0; done < length; done += height) {
            const Tile tile{begin + done, std::min(height, length - done), 0, width};
            dealer(found + done, static_cast<const char*>(cells.terms.read(arrays, tile, spare)), tile.rows, row_bytes, shift, next, own_places, own_terms);
        }
        std::copy_n(own_places, length, places + begin);  // dealt in cache, and only then streamed out
        std::copy_n(own_terms, length * row_bytes, dealt + begin * row_bytes);
    });
    if (fault) return false;

    const i64 memory = Sweep::memory_bytes(cells, span, width);
    const Convert widen_places = converter(DType::u16, DType::i64);
    team.run(buckets, bytes, memory + Arena::bytes(TILE), [&](i64 bucket, char* scratch) {
        const Tile range{bucket * span, std::min(span, slots - bucket * span), 0, width};
        i64* const local = reinterpret_cast<i64*>(scratch + memory);
        const auto end_of = [&](i64 part, i64 which) { return part * stretch + (which < 0 ? 0 : ends[part * (buckets + 2) + which]); };
        Sweep sweep(cells, arrays, range, span, scratch);
        sweep.open_all();
        sweep.enter(range.first >> 16 << 16, 1 << 16);
        for (i64 part = 0; part < stretches; part++) {
            if (part + 2 < stretches) {
                const i64 first = end_of(part + 2, bucket - 1), length = std::min(end_of(part + 2, bucket) - first, TILE / 2 / width);
                prefetch_bytes(places + first, length * sizeof(Place));
                prefetch_bytes(dealt + first * row_bytes, length * row_bytes);
            }
            for (i64 at = end_of(part, bucket - 1), end = end_of(part, bucket); at < end; at += TILE) {
                const i64 length = std::min(TILE, end - at);
                widen_places(places + at, 1, local, 1, length);
                sweep.fold({local, dealt + at * row_bytes, length, 0});
            }
        }
        sweep.finish();
    });
    return true;
}
