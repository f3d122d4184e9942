// Scatter of narrow rows, or into a small table. Four ways to share out the sweeps:
//
//   planes     each thread takes whole planes
//   chunks     many updates for few slots: stretches of the updates get tables of their own, which are then merged
//   sliding    a nearly sorted index, as a pool's is: a short ring follows it through a large plane
//   buckets    anything else: updates are first dealt into ranges of slots that fit in cache
//
// All but chunks take each slot's terms strictly in order, so they give the same bits. Only the shape chooses chunks.
#pragma once
#include <optional>

#include "index/buckets.hpp"

constexpr i64 MOST_CHUNKED_CELLS = 1 << 20;

inline i64 chunk_count(const Problem& problem) {
    const i64 planes = problem.planes, cells = problem.slots * problem.width;
    if (planes >= 16 || problem.width > TILE || cells > MOST_CHUNKED_CELLS) return 1;
    // Two tables beat the other ways even with few updates for each slot, unless the index is a pool's.
    const bool pair = planes == 1 && problem.mode != Mode::skip &&
                      problem.count >= (cells <= MOST_CHUNKED_CELLS / 2 ? problem.slots / 3 : problem.slots);
    const i64 by_density = std::max<i64>(problem.count / (4 * problem.slots), 2 * pair),
              by_size = std::max<i64>(MOST_CHUNKED_CELLS / 2 / (planes * cells), 2);
    return std::max<i64>(
        std::bit_floor(u64(std::min({by_density, by_size, problem.count * problem.width / (8 << 10), 64 / planes}))),
        1);
}

class Accumulation : public Kernel {
  public:
    explicit Accumulation(const Problem& problem)
        : chunks_(chunk_count(problem)),
          cells_(problem, chunks_ > 1),
          problem_(cells_.problem),
          bytes_(double(problem.planes) * problem.width * (16.0 * problem.count + 8.0 * problem.slots)) {}

    bool run(char* const* arrays, const Team& team) const override {
        if (chunks_ > 1) return by_chunks(arrays, team);
        if (problem_.guarded && !cells_.index.is_sound(arrays, team)) return false;
        const i64 plane_cells = problem_.slots * problem_.width;
        if (plane_cells <= CACHED_CELLS) return by_planes(arrays, team);
        if (const std::optional<bool> sound = by_sliding(arrays, team)) return *sound;
        const bool busy = problem_.planes >= team.workers(bytes_) && plane_cells <= 8 * CACHED_CELLS;
        const bool dealable = !problem_.lanes && !problem_.winners.given() && problem_.width <= 8;
        return busy || !dealable ? by_planes(arrays, team) : scatter_by_buckets(cells_, arrays, team, bytes_);
    }

  private:
    i64 tile_size(i64 width) const { return std::min(TILE / width, problem_.planes * problem_.count) * width; }

    bool by_planes(char* const* arrays, const Team& team) const {
        const i64 planes = problem_.planes, slots = problem_.slots;
        const i64 shared_out = ceil_div(problem_.width, ceil_div(team.workers(bytes_), planes));
        const i64 block =
            std::min({problem_.width, TILE, round_up(std::clamp<i64>(4 * CACHED_CELLS / slots, 1, shared_out), 16)});
        const i64 blocks = ceil_div(problem_.width, block);
        const Ring ring(slots, block);
        const i64 pieces = slots * block > CACHED_CELLS
                               ? planes
                               : std::min(ceil_div(task_count(team, bytes_, planes * blocks), blocks), planes);
        const i64 memory = Sweep::memory_bytes(cells_, std::min(ring.rows, ceil_div(planes, pieces) * slots), block);
        Flag fault;
        team.run(pieces * blocks, bytes_, memory + Sweep::scratch_bytes(blocks > 1 ? TILE : tile_size(block)),
                 [&](i64 task, char* scratch) {
                     const i64 column = task % blocks * block, begin = cut(planes, pieces, task / blocks),
                               end = cut(planes, pieces, task / blocks + 1);
                     const Tile range{begin * slots, (end - begin) * slots, column,
                                      std::min(block, problem_.width - column)};
                     Sweep sweep(cells_, arrays, range, ring, scratch);
                     sweep.fold(begin * problem_.count, end * problem_.count, scratch + memory);
                     if (sweep.faulty()) return fault.raise();
                     sweep.finish();
                 });
        return !fault;
    }

    bool by_chunks(char* const* arrays, const Team& team) const {
        const i64 slots = problem_.slots, width = problem_.width, count = problem_.count;
        const i64 table_bytes = Sweep::memory_bytes(cells_, slots, width);
        const Buffer<char> tables(team, problem_.planes * chunks_ * table_bytes);
        Flag fault;
        team.run(problem_.planes * chunks_, bytes_, Sweep::scratch_bytes(TILE), [&](i64 task, char* scratch) {
            const i64 plane = task / chunks_, chunk = task % chunks_;
            Sweep sweep(cells_, arrays, {plane * slots, slots, 0, width}, Ring(slots, width),
                        tables + task * table_bytes, chunk == 0);
            sweep.open_all();
            sweep.fold(plane * count + cut(count, chunks_, chunk), plane * count + cut(count, chunks_, chunk + 1),
                       scratch);
            if (sweep.faulty()) fault.raise();
        });
        if (fault) return false;

        const i64 height = TILE / width, tiles = ceil_div(slots, height), total = problem_.planes * tiles;
        const double bytes = double(problem_.planes * chunks_ * table_bytes);
        const i64 tasks = task_count(team, bytes, total);
        const auto merge = cells_.loops(width).merge;
        team.run(tasks, bytes, 0, [&](i64 task, char*) {
            for (i64 number = cut(total, tasks, task); number < cut(total, tasks, task + 1); number++) {
                const i64 plane = number / tiles, slot = number % tiles * height;
                const Tile tile{plane * slots + slot, std::min(height, slots - slot), 0, width};
                const auto cells = [&](i64 chunk) {
                    return reinterpret_cast<u64*>(tables + (plane * chunks_ + chunk) * table_bytes) + slot * width;
                };
                const auto marks = [&](i64 chunk) {
                    return cells_.marked ? reinterpret_cast<i64*>(cells(chunk)) + slots * width : nullptr;
                };
                for (i64 chunk = 1; chunk < chunks_; chunk++)
                    merge(cells(0), marks(0), cells(chunk), marks(chunk), tile.size(), problem_.seeded);
                cells_.close(arrays, tile, cells(0), marks(0));
            }
        });
        return true;
    }

    // Guesses how far the index strays from sorted, and tries again with a longer ring if it strays further.
    // Gives nothing if it is too far from sorted. A failed try has written, so a scatter in place cannot make one.
    std::optional<bool> by_sliding(char* const* arrays, const Team& team) const {
        if (problem_.in_place) return {};
        const i64 block = std::min(problem_.width, TILE);
        for (i64 reach = std::max(2 * sampled_disorder(arrays, block), 3 * TILE / block);
             reach <= problem_.slots / 3;) {
            const i64 needed = slide(arrays, team, block, reach);
            if (needed <= 0) return needed == 0;
            reach = std::max(4 * reach, 2 * needed);
        }
        return {};
    }

    // The furthest that a slot lies below an earlier one, within a few tiles.
    i64 sampled_disorder(char* const* arrays, i64 block) const {
        constexpr i64 SAMPLES = 4, SIZE = 128;
        const i64 lanes = problem_.lanes ? std::min<i64>(block, 16) : 1, rows = std::min(SIZE / lanes, problem_.count);
        i64 scratch[2 * SIZE], disorder = 0;
        for (i64 sample = 0; sample < SAMPLES; sample++) {
            const i64 first = problem_.planes * sample / SAMPLES * problem_.count +
                              (problem_.count - rows) / (SAMPLES + 1) * (sample + 1);
            const i64* slots = cells_.index.read(arrays, {first, rows, 0, lanes}, scratch);
            for (i64 i = 0, highest = 0; i < rows * lanes; i++)
                if (const i64 slot = load_slot(slots + i); cells_.index.holds(slot)) {
                    highest = std::max(highest, slot);
                    disorder = std::max(disorder, highest - slot);
                }
        }
        return disorder;
    }

    // Bisects a plane's positions for where its slots pass `slot`. Dropped ones count as lying above it if `early`.
    i64 crossing(char* const* arrays, i64 plane, i64 slot, bool early) const {
        i64 below = 0, above = problem_.count, scratch[2];
        while (below < above) {
            const i64 middle = below + (above - below) / 2;
            const i64 found = load_slot(cells_.index.read(arrays, {plane * problem_.count + middle, 1, 0, 1}, scratch));
            if (cells_.index.holds(found) ? found >= slot : early) above = middle;
            else below = middle + 1;
        }
        return below;
    }

    // Returns 0 when done, -1 at a fault, or else a reach that proved too short.
    // A plane may be cut into ranges of slots. Each looks only at the positions near its own, so the updates that were
    // used or dropped are counted, to prove that none was missed.
    i64 slide(char* const* arrays, const Team& team, i64 block, i64 reach) const {
        const i64 slots = problem_.slots, count = problem_.count, blocks = ceil_div(problem_.width, block);
        const i64 workers = team.workers(bytes_), whole = problem_.planes * blocks;
        const i64 parts =
            whole % workers == 0 || whole >= 4 * workers ? 1 : std::clamp<i64>(slots / (4 * reach), 1, workers);
        const Buffer<i64> starts(team, problem_.planes * (parts + 1));
        for (i64 plane = 0; plane < problem_.planes; plane++) {
            i64* const start = starts + plane * (parts + 1);
            start[0] = 0, start[parts] = count;
            for (i64 part = 1; part < parts; part++)
                start[part] = std::max(start[part - 1], crossing(arrays, plane, cut(slots, parts, part) - reach, true));
        }
        const Ring ring(reach, block);
        const i64 memory = Sweep::memory_bytes(cells_, ring.rows, block);
        std::atomic<i64> needed = 0, missed = 0;
        Flag fault;
        team.run(whole * parts, bytes_, memory + Sweep::scratch_bytes(TILE), [&](i64 task, char* scratch) {
            if (fault || needed) return;
            const i64 column = task % blocks * block, part = task / blocks % parts, plane = task / blocks / parts;
            const i64 low = cut(slots, parts, part), high = cut(slots, parts, part + 1),
                      *start = starts + plane * (parts + 1) + part;
            const i64 beyond =
                part + 1 == parts ? count : std::max(start[1], crossing(arrays, plane, high + reach, false));
            Sweep sweep(cells_, arrays,
                        {plane * slots + low, high - low, column, std::min(block, problem_.width - column)}, ring,
                        scratch);
            sweep.fold(plane * count + start[0], plane * count + start[1], scratch + memory);
            const i64 dropped = sweep.dropped;
            sweep.fold(plane * count + start[1], plane * count + beyond, scratch + memory);
            if (sweep.faulty()) return fault.raise();
            if (sweep.needed_reach) return needed.store(sweep.needed_reach);
            missed +=
                sweep.foreign + sweep.dropped - dropped - (beyond - start[1]) * (problem_.lanes ? sweep.width : 1);
            sweep.finish();
        });
        return fault ? -1 : needed ? needed.load() : missed ? reach : 0;
    }

    const i64 chunks_;
    const Cells cells_;
    const Problem& problem_;
    const double bytes_;
};
