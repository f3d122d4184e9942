// Folds ranges with a reducer that has a state, at a cost for each that does not depend on its length.
#include "ranges/kernels.hpp"
#include "ranges/pyramid.hpp"

namespace {

class RangeFolds : public RangeKernel {
  public:
    explicit RangeFolds(const Problem& problem) : RangeKernel(problem) {}

    bool run(char* const* arrays, const Team& team) const override {
        const Bounds bounds(problem_, arrays, team);
        if (!bounds.sound) return false;
        const Range gaps = all_gaps(bounds.tiles);
        const i64 block = problem_.tiling.block;
        const Pyramid values(team, loops_, gaps, block, lines_);
        const Pyramid counts(team, counting_, problem_.counts_apart ? gaps : Range{}, block, lines_);
        const i64 most = std::max(
            {bounds.most_terms, bounds.most_ranges, values.most_states(), gaps.count ? problem_.tiling.most : 0});
        if (gaps.count && !build(arrays, team, bounds, gaps, most, values, counts)) return false;
        const auto work = [&](Stage& stage, bool is_new, Range lines, Arena arena) {
            const Scratch scratch(arena, loops_.parts, most);
            if (is_new) cut(stage, scratch);
            stage.each_line(lines, [&](i64 line) { reduce(stage, line, scratch, values, counts); });
        };
        return each_tile(arrays, team, bounds, bounds.tiles, most, Scratch::bytes(loops_.parts, most), work);
    }

  private:
    struct Scratch {
        // An odd number of cache lines, so that the parts do not compete for a few sets of the cache.
        static i64 pitch(i64 most) {
            return round_up(most + 2 * SLACK, CACHE_LINE / sizeof(u64)) | CACHE_LINE / sizeof(u64);
        }
        static i64 bytes(i64 parts, i64 most) {
            return 3 * Arena::bytes(parts * pitch(most)) + 2 * Arena::bytes(pitch(most)) +
                   2 * Arena::bytes(pitch(most), 1);
        }

        Scratch(Arena& arena, i64 parts, i64 most) {
            for (States* const states : {&terms, &suffixes, &found})
                *states = {arena.take<u64>(parts * pitch(most)) + SLACK, pitch(most)};
            cuts = arena.take<i64>(pitch(most));
            counts = arena.take<u64>(pitch(most));
            is_cut = arena.take<std::uint8_t>(pitch(most));
            spare_cuts = arena.take<std::uint8_t>(pitch(most));
        }

        States terms, suffixes, found;
        i64* cuts;  // for each range, the one that it has
        u64* counts;
        std::uint8_t *is_cut, *spare_cuts;
    };

    static Range all_gaps(const std::vector<Tile>& tiles) {
        i64 first = INT64_MAX, end = 0;
        for (const Tile& tile : tiles) {
            if (!tile.gap.count) continue;
            first = std::min(first, tile.gap.first);
            end = std::max(end, tile.gap.end());
        }
        return end ? Range{first, end - first} : Range{};
    }

    bool build(char* const* arrays, const Team& team, const Bounds& bounds, Range gaps, i64 most, const Pyramid& values,
               const Pyramid& counts) const {
        std::vector<Tile> tiles;
        for (const Range places : PartsOf{gaps, problem_.tiling.most}) tiles.push_back({{}, places, {}});
        const auto each_fold = [&](auto work) {
            work(loops_, values);
            if (problem_.counts_apart) work(counting_, counts);
        };
        const i64 bytes = Scratch::bytes(loops_.parts, most);
        const bool sound =
            each_tile(arrays, team, bounds, tiles, most, bytes, [&](Stage& stage, bool, Range lines, Arena arena) {
                const Scratch scratch(arena, loops_.parts, most);
                stage.each_line(lines, [&](i64 line) {
                    each_fold([&](const FoldLoops& loops, const Pyramid& pyramid) {
                        lift(loops, stage, line, scratch.terms);
                        pyramid.add(line, stage.tile.terms, scratch.terms, scratch.spare_cuts, scratch.suffixes);
                    });
                });
            });
        team.run(sound ? lines_ : 0, bytes, [&](i64 line, char* memory) {
            Arena arena(memory);
            const Scratch scratch(arena, loops_.parts, most);
            each_fold([&](const FoldLoops&, const Pyramid& pyramid) {
                pyramid.build(line, scratch.spare_cuts, scratch.suffixes);
            });
        });
        return sound;
    }

    // A range that starts at or after the last cut makes a new one at its own end.
    static void cut(const Stage& stage, const Scratch& scratch) {
        constexpr int STEP = 8;  // ranges, whose loads all come before any store that they would have to wait for
        const i64 *const starts = stage.starts, *const ends = stage.ends, count = stage.tile.ranges.count;
        i64* const cuts = scratch.cuts;
        std::uint8_t* const is_cut = scratch.is_cut;
        std::fill_n(is_cut, stage.tile.size() + SLACK, 0);
        i64 last = 0;
        for (i64 k = 0; k < count; k += STEP) {
            if (starts[k + STEP - 1] < last) {
                fill(cuts + k, STEP, last);
                continue;
            }
            i64 own[STEP];
            unrolled<STEP>([&](int i) INLINE_LAMBDA {
                i64 end = ends[k + i];
                asm("" : "+r"(end));  // or the compiler would branch, to spare the load
                last = starts[k + i] >= last ? end : last;
                own[i] = last;
            });
            unrolled<STEP>([&](int i) INLINE_LAMBDA {
                cuts[k + i] = own[i];
                is_cut[own[i]] = true;
            });
        }
    }

    void lift(const FoldLoops& loops, const Stage& stage, i64 line, States terms) const {
        stage.tile.each_run([&](Range places, i64 held) {
            const Strided sources[] = {stage.terms(0, line, places.first, held),
                                       stage.terms(problem_.terms.size() - 1, line, places.first, held)};
            loops.lift(sources, terms + held, places.count);
        });
        if (!problem_.has_positions || &loops != &loops_) return;
        i64* const positions = reinterpret_cast<i64*>(terms.words + terms.pitch);
        for (i64 k = 0; k < stage.tile.size(); k += LANES<i64>) {
            const Vec<i64> lifted = load(positions + k);
            store(positions + k, lifted == Positioned<Extreme<i64, true>>::NONE ? lifted : load(stage.rows + k));
        }
    }

    void fold(const FoldLoops& loops, const Pyramid& pyramid, const Stage& stage, i64 line, const Scratch& scratch,
              const Finishing& finishing, States to) const {
        const Tile& tile = stage.tile;
        const CutRanges ranges{stage.starts, stage.ends, scratch.cuts, tile.skipped(), tile.ranges.count};
        const i64 first_cut = scratch.cuts[0], last_cut = scratch.cuts[ranges.count - 1];
        lift(loops, stage, line, scratch.terms);
        if (tile.gap.count)
            pyramid.total(line, tile.gap, scratch.spare_cuts, scratch.suffixes,
                          scratch.terms + (tile.gap.first - tile.terms.first));
        loops.suffixes(scratch.terms, scratch.is_cut, {0, last_cut}, scratch.suffixes);
        loops.prefixes(scratch.terms, scratch.is_cut, {first_cut, tile.size() - first_cut}, scratch.terms);
        loops.join(scratch.suffixes, scratch.terms, ranges, to);
        loops.finish(to, ranges, finishing);
    }

    void reduce(const Stage& stage, i64 line, const Scratch& scratch, const Pyramid& values,
                const Pyramid& counts) const {
        Finishing finishing{nullptr, double(problem_.min_count), problem_.ddof, problem_.missing};
        if (problem_.counts_apart) {
            fold(counting_, counts, stage, line, scratch, {}, {scratch.counts, 0});
            finishing.counts = reinterpret_cast<const double*>(scratch.counts);
        }
        fold(loops_, values, stage, line, scratch, finishing, scratch.found);
        const u64* const found = scratch.found.words;
        if (problem_.has_values && is_float(problem_.lane))
            stage.write(0, line, reinterpret_cast<const double*>(found));
        else if (problem_.has_values) stage.write(0, line, reinterpret_cast<const i64*>(found));
        if (problem_.has_positions)
            stage.write(problem_.has_values, line, reinterpret_cast<const i64*>(found + scratch.found.pitch));
    }

    const FoldLoops &loops_ = fold_loops(problem_), &counting_ = *FoldLoops::of(Count<double>{});
};

}  // namespace

Kernel* make_range_folds(const Problem& problem) { return new RangeFolds(problem); }
