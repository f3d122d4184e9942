// The rank of each window's last term, by comparing it with every tap, for a vector of neighbouring windows at once.
#include "window/lanes.hpp"
#include "window/tiled/kernels.hpp"

namespace window {
namespace {

template <class T>
class ComparedRanks : public Kernel {
    static constexpr bool IS_FLOAT = std::is_floating_point_v<T>;
    static constexpr int L = LANES<T>, BLOCK = REGISTERS / 8;  // vectors, each of which takes four registers or more
    using Real = std::conditional_t<IS_FLOAT, T, double>;
    using Mark = Bits<T>;
    using Counts = Vec<Mark>;
    // What stands in a gap is less than nothing.
    static constexpr T GAP = IS_FLOAT ? std::numeric_limits<T>::quiet_NaN() : std::numeric_limits<T>::max();

  public:
    ComparedRanks(Tiling tiling, Slide slide, const Statistic& statistic)
        : tiles_(std::move(tiling)),
          dim_(slide.dim),
          taps_(std::move(slide.taps)),
          least_(Mark(std::clamp<i64>(statistic.min_count, 1, std::ssize(taps_) + 1))),
          is_signed_(statistic.is_signed) {}

    bool run(char* const* arrays, const Team& team) const override {
        constexpr int BUFFERS = 3;
        tiles_.each(team, arrays[0], arrays[1], BUFFERS * tiles_.buffer_bytes(sizeof(T)),
                    [&](const Tile& tile, Arena& arena) {
                        T* const terms = tiles_.take_buffer<T>(arena);
                        Mark* const marks = tiles_.take_buffer<Mark>(arena);
                        Real* const ranks = tiles_.take_buffer<Real>(arena);
                        tile.load(arrays[0], terms, &GAP);
                        if (tile.has_gaps()) {
                            constexpr Mark ALL_BITS = -1;
                            fill(marks, tiles_.size + L, Mark(0));
                            tile.fill_gaps(marks, &ALL_BITS, sizeof ALL_BITS);
                        }
                        const Buffers buffers{terms, tile.has_gaps() ? marks : nullptr, ranks};
                        bool counts = tile.has_gaps();
                        if constexpr (IS_FLOAT)
                            counts = (least_ > 1 || is_signed_) && (counts || tiles_.has_nan(terms));
                        if (counts) run_tile<true>(tile, buffers);
                        else run_tile<false>(tile, buffers);
                        tile.store(ranks, sizeof(Real), finisher_, arrays[1], size_of(tiles_.tiling.dtype));
                    });
        return true;
    }

  private:
    struct Buffers {
        const T* terms;
        const Mark* gaps;  // null if there are none
        Real* ranks;
    };

    // Unless it COUNTS, a window whose last term is a number has enough terms if it has enough taps.
    template <bool COUNTS>
    void run_tile(const Tile& tile, Buffers buffers) const {
        const i64 span = tile.span_after(dim_ - 1, tile.outputs);
        Prefetcher::Cursor ahead(tile.prefetcher);
        tile.each_step(dim_, tile.outputs, nullptr, [&](i64 first, i64, i64) {
            i64 done = 0;
            for (; done + (BLOCK - 1) * L < span; done += BLOCK * L) {
                ahead.fetch(2 * BLOCK * VECTOR_BYTES);
                rank_block<COUNTS, BLOCK>(buffers, first + done);
            }
            for (; done < span; done += L) rank_block<COUNTS, 1>(buffers, first + done);
        });
    }

    ALWAYS_INLINE Vec<T> last_terms(Buffers buffers, i64 entry) const {
        Vec<T> last = load(buffers.terms + entry + taps_.back());
        if (!buffers.gaps) return last;
        Counts missing = load(buffers.gaps + entry + taps_.back());
        for (i64 tap = std::ssize(taps_) - 2; tap >= 0 && any_lane(missing); tap--) {
            last = missing ? load(buffers.terms + entry + taps_[tap]) : last;
            missing &= load(buffers.gaps + entry + taps_[tap]);
        }
        return last;
    }

    template <bool COUNTS, int VECTORS>
    ALWAYS_INLINE void rank_block(Buffers buffers, i64 entry) const {
        Vec<T> last[VECTORS];
        Counts less[VECTORS]{}, up_to[VECTORS]{}, absent[VECTORS]{};
        UNROLLED for (int v = 0; v < VECTORS; v++)
            last[v] = last_terms(buffers, entry + v * L);
        for (const i64 tap : taps_) {
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                const i64 at = entry + tap + v * L;
                const Vec<T> term = loaded_once(load(buffers.terms + at));
                less[v] = term < last[v] ? less[v] + 1 : less[v];
                up_to[v] = term <= last[v] ? up_to[v] + 1 : up_to[v];
                if constexpr (COUNTS && IS_FLOAT) absent[v] = term != term ? absent[v] + 1 : absent[v];
                else if constexpr (COUNTS) absent[v] -= load(buffers.gaps + at);
            }
        }
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            if constexpr (!IS_FLOAT) up_to[v] -= (last[v] == GAP) & absent[v];
            const Counts has_rank = (last[v] == last[v]) & (Mark(taps_.size()) - absent[v] >= least_);
            Vec<Real> rank = __builtin_convertvector(less[v] + up_to[v] + 1, Vec<Real>) / 2;
            if (is_signed_)
                rank = signed_rank(rank, __builtin_convertvector(Mark(taps_.size()) - absent[v], Vec<Real>));
            store(buffers.ranks + entry + v * L, has_rank ? rank : splat(std::numeric_limits<Real>::quiet_NaN()));
        }
    }

    const Tiles tiles_;
    const int dim_;
    const std::vector<i64> taps_;
    const Mark least_;
    const bool is_signed_;
    const Convert finisher_ = conversion(dtype_for<Real>(), tiles_.tiling.dtype);
};

}  // namespace

Kernel* make_compared_ranks(Tiling tiling, Slide slide, Statistic statistic) {
    switch (tiling.working) {
        case DType::f32: return new ComparedRanks<float>(std::move(tiling), std::move(slide), statistic);
        case DType::f64: return new ComparedRanks<double>(std::move(tiling), std::move(slide), statistic);
        case DType::i64: return new ComparedRanks<i64>(std::move(tiling), std::move(slide), statistic);
        case DType::u64: return new ComparedRanks<u64>(std::move(tiling), std::move(slide), statistic);
        default: throw std::invalid_argument("ranks are never counted in that dtype");
    }
}

}  // namespace window
