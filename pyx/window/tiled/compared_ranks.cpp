// The rank of each window's last term, by comparing it with every tap, for a vector of neighbouring windows at once.
#include "window/lanes.hpp"
#include "window/tiled/kernels.hpp"

namespace window {
namespace {

// One more in the lanes of a mask. Where masks are vectors, GCC would add and then blend.
template <class Counts>
ALWAYS_INLINE void count_where(Counts mask, Counts& counts) {
    if constexpr (VECTOR_BYTES == 64) counts = mask ? counts + 1 : counts;
    else counts -= mask;
}

// How the taps of some windows compare with their last terms.
template <class Counts>
struct Standing {
    Counts less, up_to, absent;
};

template <class T>
class ComparedRanks : public Kernel {
    static constexpr bool IS_FLOAT = std::is_floating_point_v<T>;
    static constexpr int L = LANES<T>, BLOCK = REGISTERS / 8;  // vectors, each of which takes four registers or more
    using Real = std::conditional_t<IS_FLOAT, T, double>;
    using Mark = Bits<T>;
    using Counts = Vec<Mark>;
    // Rounded to float, twice as many terms fill a vector. Those that still differ from the last have kept their side.
    static constexpr bool MAY_ROUND = std::is_same_v<T, double>;
    static constexpr i64 LEAST_ROUNDED_TAPS = 12;  // which repay the rounding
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
        constexpr int BUFFERS = 4;
        tiles_.each(
            team, arrays[0], arrays[1], BUFFERS * tiles_.buffer_bytes(sizeof(T)), [&](const Tile& tile, Arena& arena) {
                T* const terms = tiles_.take_buffer<T>(arena);
                Mark* const marks = tiles_.take_buffer<Mark>(arena);
                Real* const ranks = tiles_.take_buffer<Real>(arena);
                tile.load(arrays[0], terms, &GAP);
                if (tile.has_gaps()) {
                    constexpr Mark ALL_BITS = -1;
                    fill(marks, tiles_.size + L, Mark(0));
                    tile.fill_gaps(marks, &ALL_BITS, sizeof ALL_BITS);
                }
                float* const rounded = tiles_.take_buffer<float>(arena);
                const Buffers buffers{terms, round_terms(terms, rounded), tile.has_gaps() ? marks : nullptr, ranks};
                bool counts = tile.has_gaps();
                if constexpr (IS_FLOAT) counts = (least_ > 1 || is_signed_) && (counts || tiles_.has_nan(terms));
                if (counts) run_tile<true>(tile, buffers);
                else run_tile<false>(tile, buffers);
                tile.store(ranks, sizeof(Real), finisher_, arrays[1], size_of(tiles_.tiling.dtype));
            });
        return true;
    }

  private:
    struct Buffers {
        const T* terms;
        const float* rounded;  // null if they are not
        const Mark* gaps;      // null if there are none
        Real* ranks;
    };

    ALWAYS_INLINE static Vec<float, L> to_floats(Vec<T> terms) { return __builtin_convertvector(terms, Vec<float, L>); }

    const float* round_terms(const T* terms, float* rounded) const {
        if (!MAY_ROUND || std::ssize(taps_) < LEAST_ROUNDED_TAPS) return nullptr;
        if constexpr (MAY_ROUND)
            for (i64 i = 0; i < tiles_.size + L; i += L) store(rounded + i, to_floats(load(terms + i)));
        return rounded;
    }

    // Unless it COUNTS, a window whose last term is a number has enough terms if it has enough taps.
    template <bool COUNTS>
    void run_tile(const Tile& tile, Buffers buffers) const {
        const i64 span = tile.span_after(dim_ - 1, tile.outputs);
        Prefetcher::Cursor ahead(tile.prefetcher);
        bool tries_rounded = buffers.rounded;  // until a tie, of which a tile mostly has none or many
        tile.each_step(dim_, tile.outputs, nullptr, [&](i64 first, i64, i64) {
            i64 done = 0;
            if constexpr (MAY_ROUND)
                for (; tries_rounded && done + (2 * BLOCK - 1) * L < span; done += 2 * BLOCK * L) {
                    ahead.fetch(4 * BLOCK * VECTOR_BYTES);
                    tries_rounded = rank_rounded<COUNTS>(buffers, first + done);
                    if (!tries_rounded) break;
                }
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

    template <bool COUNTS, class Term, int VECTORS>
    ALWAYS_INLINE auto compare(const Term* terms, const Mark* gaps, i64 entry, const Vec<Term> (&last)[VECTORS]) const {
        using Found = Standing<Vec<Bits<Term>>>;
        std::array<Found, VECTORS> found;
        UNROLLED for (int v = 0; v < VECTORS; v++)
            found[v] = Found();
        for (const i64 tap : taps_) {
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                const i64 at = entry + tap + v * LANES<Term>;
                const Vec<Term> term = loaded_once(load(terms + at));
                count_where(term < last[v], found[v].less);
                count_where(term <= last[v], found[v].up_to);
                if constexpr (COUNTS && IS_FLOAT) count_where(term != term, found[v].absent);
                else if constexpr (COUNTS) found[v].absent -= load(gaps + at);
            }
        }
        return found;
    }

    template <bool COUNTS, int VECTORS>
    ALWAYS_INLINE void rank_block(Buffers buffers, i64 entry) const {
        Vec<T> last[VECTORS];
        UNROLLED for (int v = 0; v < VECTORS; v++)
            last[v] = last_terms(buffers, entry + v * L);
        const auto found = compare<COUNTS>(buffers.terms, buffers.gaps, entry, last);
        UNROLLED for (int v = 0; v < VECTORS; v++)
            store(buffers.ranks + entry + v * L, ranks_of(last[v], found[v]));
    }

    // The same for twice as many windows. It gives up if a rounded term ties with another.
    template <bool COUNTS>
    ALWAYS_INLINE bool rank_rounded(Buffers buffers, i64 entry) const {
        Vec<T> exact[2 * BLOCK];
        Vec<float> last[BLOCK];
        UNROLLED for (int v = 0; v < 2 * BLOCK; v++)
            exact[v] = last_terms(buffers, entry + v * L);
        UNROLLED for (int v = 0; v < BLOCK; v++)
            last[v] = join(to_floats(exact[2 * v]), to_floats(exact[2 * v + 1]));
        const auto found = compare<COUNTS>(buffers.rounded, buffers.gaps, entry, last);
        Vec<std::int32_t> ties{};
        unrolled<2 * BLOCK>([&](auto v) INLINE_LAMBDA {
            const auto [less, up_to, absent] = found[v / 2];
            const auto half = [](Vec<std::int32_t> counts) INLINE_LAMBDA {
                return Counts(zip<decltype(v)::value % 2>(counts, Vec<std::int32_t>{}));
            };
            ties |= up_to - less > 1;
            store(buffers.ranks + entry + v * L, ranks_of(exact[v], {half(less), half(up_to), half(absent)}));
        });
        return !any_lane(ties);
    }

    ALWAYS_INLINE Vec<Real> ranks_of(Vec<T> last, Standing<Counts> found) const {
        if constexpr (!IS_FLOAT) found.up_to -= (last == GAP) & found.absent;
        const Counts terms = Mark(taps_.size()) - found.absent;
        Vec<Real> rank = as_reals(found.less + found.up_to + 1) / 2;
        if (is_signed_) rank = signed_rank(rank, as_reals(terms));
        return (last == last) & (terms >= least_) ? rank : splat(std::numeric_limits<Real>::quiet_NaN());
    }

    // Only AVX-512 has an instruction that converts 64-bit integers. Small ones are the low bits of 2**52 plus them.
    ALWAYS_INLINE static Vec<Real> as_reals(Counts counts) {
        if constexpr (sizeof(Mark) == sizeof(i64)) return Vec<Real>(counts | Counts(splat(0x1p52))) - 0x1p52;
        else return __builtin_convertvector(counts, Vec<Real>);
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
