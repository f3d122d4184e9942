// Scatter of narrow rows, in no order, into a table that outgrows the cache. Each stretch of the updates is sorted by
// bucket, a range of slots, within its own part of a copy. Then each bucket is one sweep.
#pragma once
#include "index/sweep.hpp"

// A slot's place within its bucket takes 16 bits.
using Place = std::uint16_t;

// What to ask memory for while a tile is dealt, which by itself needs nothing but the cache.
struct Upcoming {
    Slots::Streams index;
    const char* terms;
    i64 term_pitch;
};

// Copies each update to the next free place of its bucket. BYTES is the size of a row of terms, or 0 for `bytes`.
template <int BYTES>
void deal(const i64* slots, const char* terms, i64 rows, i64 bytes, int shift, std::uint32_t* next, Place* places,
          char* dealt, const Upcoming& upcoming) {
    const i64 size = BYTES ? BYTES : bytes, mask = (i64(1) << shift) - 1;
    const auto coming = [&](i64 k) INLINE_LAMBDA {
        unrolled<Slots::Streams::MOST>(
            [&](int part) INLINE_LAMBDA { prefetch(upcoming.index.starts[part], k * upcoming.index.pitches[part]); });
        for (i64 byte = 0; byte < 8 * size; byte += CACHE_LINE)
            prefetch(upcoming.terms, k * upcoming.term_pitch + byte);
    };
    tally(
        rows, [=](i64 k) INLINE_LAMBDA { return slots[k] >> shift; }, next,
        [=](i64 k, i64 at) INLINE_LAMBDA {
            places[at] = Place(slots[k] & mask);
            if constexpr (BYTES) std::memcpy(dealt + at * size, terms + k * size, BYTES);
            else {  // more than 16 bytes
                for (i64 byte = 0; byte < size - 16; byte += 16)
                    std::memcpy(dealt + at * size + byte, terms + k * size + byte, 16);
                std::memcpy(dealt + (at + 1) * size - 16, terms + (k + 1) * size - 16, 16);
            }
        },
        coming);
}

inline bool scatter_by_buckets(const Cells& cells, char* const* arrays, const Team& team, double bytes) {
    const Problem& problem = cells.problem;
    const i64 width = problem.width, rows = problem.planes * problem.count, slots = problem.planes * problem.slots;
    const i64 cached = std::min(CACHED_CELLS * 4 / cells.size() / width, ceil_div(slots, 4 * team.workers(bytes)));
    const int shift = std::min<int>(std::bit_width(u64(std::max({cached / 2, slots / 256, TILE}))), 16);
    const i64 span = i64(1) << shift, buckets = ceil_div(slots, span),
              row_bytes = width * size_of(working_type(problem));
    const i64 stretch = std::min(rows, std::max((320 << 10) / (10 + row_bytes), 32 * buckets)),
              stretches = ceil_div(rows, stretch), height = TILE / width;
    const Buffer<Place> places(team, rows);
    const Buffer<char> dealt(team, rows * row_bytes);
    const Buffer<std::uint32_t> ends(team, stretches * (buckets + 2));  // one more bucket takes the dropped updates
    const auto dealer = row_bytes == 4    ? deal<4>
                        : row_bytes == 8  ? deal<8>
                        : row_bytes == 12 ? deal<12>
                        : row_bytes == 16 ? deal<16>
                                          : deal<0>;

    const bool streams = double(rows) * (row_bytes + sizeof(Place)) >= STREAMED_BYTES;

    Flag fault;
    const i64 dealing_bytes = Arena::bytes(stretch) + Slots::scratch_bytes(TILE) +
                              Arena::bytes(stretch, sizeof(Place)) + Arena::bytes(stretch, row_bytes);
    const i64 tasks = std::min<i64>(stretches, 3 * team.workers(bytes));
    team.run(tasks, bytes, dealing_bytes, [&](i64 task, char* scratch) {
        Arena arena(scratch);
        i64 *const found = arena.take<i64>(stretch), *const spare = arena.take<i64>(2 * TILE);
        Place* const own_places = arena.take<Place>(stretch);
        char* const own_terms = arena.take<char>(stretch * row_bytes);
        const auto copy_out = [=](void* to, const void* from, i64 size) {
            if (streams) stream_bytes(static_cast<char*>(to), static_cast<const char*>(from), size);
            else std::memcpy(to, from, size);
        };
        // Each round deals one stretch and, tile by tile in its place, lists and counts the next.
        const i64 first = cut(stretches, tasks, task), last = cut(stretches, tasks, task + 1);
        for (i64 part = first; part <= last && !fault; part++) {
            const i64 begin = part * stretch, listed = part < last ? std::min(stretch, rows - begin) : 0;
            const i64 earlier = begin - stretch, ready = part > first ? std::min(stretch, rows - earlier) : 0;
            std::uint32_t* const counts = ends + part * (buckets + 2);
            if (listed) std::fill_n(counts, buckets + 2, 0);
            for (i64 done = 0; done < std::max(listed, ready); done += height) {
                if (const Tile tile{earlier + done, std::min(height, ready - done), 0, width}; tile.rows > 0) {
                    const Upcoming upcoming{cells.index.streams(arrays, std::min(begin + done, rows - 1)),
                                            cells.terms.at(arrays, std::min(tile.first + height, rows - 1), 0),
                                            problem.source.pitch() * cells.terms.item};
                    const char* const terms = static_cast<const char*>(cells.terms.read(arrays, tile, spare));
                    dealer(found + done, terms, tile.rows, row_bytes, shift, counts - (buckets + 2), own_places,
                           own_terms, upcoming);
                }
                if (const i64 count = std::min(height, listed - done); count > 0) {
                    if (!cells.index.list(arrays, begin + done, begin + done + count, buckets << shift, found + done,
                                          spare))
                        fault.raise();
                    if (fault) return end_streams();
                    tally(
                        count, [=, tile = found + done](i64 k) INLINE_LAMBDA { return tile[k] >> shift; }, counts + 1,
                        Nothing{});
                }
            }
            for (i64 bucket = 0; listed && bucket < buckets; bucket++) counts[bucket + 1] += counts[bucket];
            if (!ready) continue;
            copy_out(places + earlier, own_places,
                     ready * sizeof(Place));  // dealt in cache, and only then sent to memory
            copy_out(dealt + earlier * row_bytes, own_terms, ready * row_bytes);
        }
        end_streams();
    });
    if (fault) return false;

    const i64 memory = Sweep::memory_bytes(cells, span, width);
    const Convert widen_places = converter(DType::u16, DType::i64);
    team.run(buckets, bytes, memory + Arena::bytes(TILE), [&](i64 bucket, char* scratch) {
        const Tile range{bucket * span, std::min(span, slots - bucket * span), 0, width};
        i64* const local = reinterpret_cast<i64*>(scratch + memory);
        const auto end_of = [&](i64 part, i64 which) {
            return part * stretch + (which < 0 ? 0 : ends[part * (buckets + 2) + which]);
        };
        Sweep sweep(cells, arrays, range, Ring(span, width), scratch);
        sweep.open_all();
        sweep.enter(range.first, span);
        for (i64 part = 0; part < stretches; part++) {
            if (part + 2 < stretches) {
                const i64 first = end_of(part + 2, bucket - 1),
                          length = std::min(end_of(part + 2, bucket) - first, TILE / 2 / width);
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
