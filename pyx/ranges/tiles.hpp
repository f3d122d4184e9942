// Cuts ranges into tiles, each of which reads a bounded number of terms.
#pragma once
#include "ranges/problem.hpp"

// Consecutive ranges, and the places that they cover. Any gap lies within all of them, and is held as a single term.
struct Tile {
    Range ranges, terms, gap;

    i64 skipped() const { return std::max<i64>(gap.count - 1, 0); }
    i64 size() const { return terms.count - skipped(); }

    // Calls visit(places, where the tile holds the first) for the terms on either side of the gap, with its first.
    void each_run(auto visit) const {
        if (!gap.count) return visit(terms, 0);
        visit(Range{terms.first, gap.first + 1 - terms.first}, 0);
        visit(Range{gap.end(), terms.end() - gap.end()}, gap.first + 1 - terms.first);
    }
};

// The ranges of one call.
class Bounds {
  public:
    Bounds(const Problem& problem, char* const* arrays, const Team& team)
        : starts(problem.starts, arrays),
          ends(problem.ends, arrays, 1),
          order(problem.order, arrays),
          transposed_(team, problem.is_transposed ? 2 * problem.ranges : 0) {
        if (problem.is_transposed) transpose(problem, team);
        sound = cut_tiles(problem);
    }

    Places starts, ends, order;
    std::vector<Tile> tiles;
    i64 most_ranges = 0, most_terms = 0;  // of a tile
    bool sound;

  private:
    // A term lies in the ranges from the first that ends after it, up to the first that starts after it.
    void transpose(const Problem& problem, const Team& team) {
        i64 *const firsts = transposed_, *const afters = transposed_ + problem.ranges;
        team.run(problem.tasks, 0, [&](i64 task, char*) {
            const Range own = piece_of(problem.ranges, problem.tasks, task);
            count_up_to(ends, problem.length, own, firsts);
            count_up_to(starts, problem.length, own, afters);
        });
        starts = Places(firsts);
        ends = Places(afters);
    }

    // For each of some places, how many of the bounds are at most that.
    static void count_up_to(Places bounds, i64 length, Range places, i64* counts) {
        const auto below = [&](i64 place) {
            return first_failing({0, length}, [&](i64 k) { return bounds[k] < place; });
        };
        const i64 first = below(places.first), end = below(places.end());
        fill(counts + places.first, places.count, first);
        fetching_ahead(
            end - first, [&](i64 k) INLINE_LAMBDA { return bounds[first + k]; },
            [=](i64 k, i64 bound) INLINE_LAMBDA {
                if (u64(bound - places.first) < u64(places.count)) counts[bound] = first + k + 1;
            });
        for (i64 k = places.first + 1; k < places.end(); k++) counts[k] = std::max(counts[k], counts[k - 1]);
    }

    // Only the bounds at the tiles' edges are checked here.
    bool cut_tiles(const Problem& problem) {
        const i64 least = problem.tiling.least, most = problem.tiling.most, block = problem.tiling.block;
        const auto length_of = [&](i64 range) { return std::clamp<i64>(ends[range] - starts[range], 0, most); };
        for (i64 first = 0; first < problem.ranges; first = tiles.back().ranges.end()) {
            const i64 start = starts[first], end = ends[first];
            const i64 usual = std::max(length_of(first), length_of(std::min(first + least, problem.ranges - 1)));
            const i64 wanted = std::clamp(problem.tiling.growth * usual, least, most);
            const auto is_near = [&](i64 range) {
                return std::max(starts[range] - start, ends[range] - end) <= 2 * wanted;
            };
            i64 last = std::min(first + wanted, problem.ranges) - 1;
            if (!is_near(last)) last = first_failing({first + 1, last - first - 1}, is_near) - 1;
            const i64 last_start = starts[last], last_end = ends[last];
            if (start < 0 || start > std::min(last_start, end) || std::max(last_start, end) > last_end ||
                last_end > problem.length)
                return false;
            const i64 gap_start = round_up(last_start, block), gap = end / block * block - gap_start;
            tiles.push_back({{first, last + 1 - first},
                             {start, last_end - start},
                             {gap_start, gap >= problem.tiling.least_gap ? gap : 0}});
            most_ranges = std::max(most_ranges, last + 1 - first);
            most_terms = std::max(most_terms, tiles.back().size());
        }
        return true;
    }

    const Buffer<i64> transposed_;
};
