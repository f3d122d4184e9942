// The rank of each window's last term, at a cost that hardly grows with the window: a tree counts the window's terms
// by their ranks in the sorted tile.
#include "window/tiled/sorted_tiles.hpp"

namespace window {
namespace {

template <class T>
class RankTree : public SortedTiles<T> {
    using Base = SortedTiles<T>;
    using Base::tiles_, Base::slide_, Base::statistic_;

  public:
    RankTree(Tiling tiling, Slide slide, Statistic statistic)
        : Base(std::move(tiling), std::move(slide), std::move(statistic)) {
        this->own_bytes_ = Arena::bytes(tree_size_, sizeof(std::int32_t));
    }

  private:
    void run_tile(const Tile& tile, const T*, Ranking ranking, char* const* arrays, Arena& arena) const override {
        share_ranks_of_ties(ranking);
        double* const results = reinterpret_cast<double*>(ranking.keys);
        const RankCounts window(arena.take<std::int32_t>(tree_size_), ranking.of_gap());
        this->each_line(tile, [&](i64 entry, i64 outputs) { walk_line(ranking, window, results, entry, outputs); });
        tile.store(results, sizeof(double), finisher_, arrays[0], size_of(tiles_.tiling.dtype));
    }

    static void share_ranks_of_ties(Ranking ranking) {
        for (u32 rank = 1; rank < ranking.numbers; rank++) {
            const u32 before = u32(ranking.sorted[rank - 1]), entry = u32(ranking.sorted[rank]);
            if (ranking.keys[entry] == ranking.keys[before]) ranking.ranks[entry] = ranking.ranks[before];
        }
    }

    // The window starts and ends empty.
    void walk_line(Ranking ranking, RankCounts window, double* results, i64 entry, i64 outputs) const {
        const i64 pitch = tiles_.pitches[slide_.dim], changes = std::ssize(slide_.leaving);
        const i64 *const taps = slide_.taps.data(), *const leaving = slide_.leaving.data();
        const i64* const entering = slide_.entering.data();
        const i64 least = std::max<i64>(statistic_.min_count, 1), last_tap = std::ssize(slide_.taps) - 1;
        const bool has_holes = tiles_.tiling.dims[slide_.dim].base_dilation > 1;
        const u32* ranks = ranking.ranks + entry;
        for (i64 tap : slide_.taps) window.add(ranks[tap], 1);
        i64 tap = last_tap;  // of the last term, which only holes can bring nearer to the window's end again
        for (i64 output = 0;; output++) {
            double rank = std::numeric_limits<double>::quiet_NaN();
            const i64 count = window.below(ranking.numbers);
            if (count >= least) {
                if (has_holes) tap = last_tap;
                while (ranks[taps[tap]] == ranking.of_gap()) tap--;
                const u32 own = ranks[taps[tap]];
                if (own < ranking.numbers) rank = double(window.below(own) + window.below(own + 1) + 1) / 2;
                if (statistic_.is_signed) rank = signed_rank(rank, double(count));
            }
            results[entry + output * pitch] = rank;
            if (output + 1 == outputs) break;
            for (i64 change = 0; change < changes; change++) {
                window.add(ranks[leaving[change]], -1);
                window.add(ranks[entering[change]], 1);
            }
            ranks += pitch;
        }
        for (i64 each : slide_.taps) window.add(ranks[each], -1);
    }

    const i64 tree_size_ = RankCounts::size(tiles_.size + 1);
    const Convert finisher_ = conversion(DType::f64, tiles_.tiling.dtype);
};

}  // namespace

Kernel* make_rank_tree(Tiling tiling, Slide slide, Statistic statistic) {
    return make_on_sorted_tiles<RankTree>(std::move(tiling), std::move(slide), std::move(statistic));
}

}  // namespace window
