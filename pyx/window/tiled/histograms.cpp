// Quantiles of bytes over a rectangle, at a cost that does not grow with it, after Perreault and Hébert (2007).
//
// Each column keeps a histogram, and a window's is the running sum of its columns'. They are cumulative, so a
// quantile is just the number of bins whose count is at most its rank.
#include "core/lanes.hpp"
#include "window/lanes.hpp"
#include "window/tiled/kernels.hpp"

namespace window {
namespace {

using Byte = std::uint8_t;

template <class Count>
class Histograms : public Kernel {
    using V = Vec<Count>;
    static constexpr int L = LANES<Count>, BINS = 256, VECTORS = BINS / L;

    struct Histogram {
        V bins[VECTORS];
    };

  public:
    Histograms(Tiling tiling, const Slide& slide, i64 height, Statistic statistic)
        : tiles_(std::move(tiling)),
          dim_(slide.dim),
          height_(height),
          width_(i64(slide.taps.size()) / height),
          step_(width_ > 1 ? slide.taps[1] : 1),
          rank_(Count(statistic.quantiles[0].of(height * width_).rank)) {}

    bool run(char* const* arrays, const Team& team) const override {
        const i64 pitch = tiles_.pitches[dim_],
                  bytes = 2 * tiles_.buffer_bytes(1) + Arena::bytes(pitch, sizeof(Histogram));
        tiles_.each(team, arrays[0], nullptr, bytes, [&](const Tile& tile, Arena& arena) {
            Byte *const in = tiles_.take_buffer<Byte>(arena), *const out = tiles_.take_buffer<Byte>(arena);
            Histogram* const columns = arena.take<Histogram>(pitch);
            constexpr Byte ZERO = 0;
            tile.load(arrays[0], in, &ZERO);
            tile.each_step(dim_, tile.outputs, nullptr, [&](i64 entry, i64, i64) {
                run_plane(in + entry, out + entry, columns, tile.outputs[dim_], tile.span_after(dim_, tile.outputs));
            });
            tile.store(out, arrays[1]);
        });
        return true;
    }

  private:
    // What one value adds to a vector of bins.
    ALWAYS_INLINE static V step_at(Byte value, int vector) {
        return Count(value) <= iota<Count>() + Count(vector * L) ? splat(Count(1)) : V{};
    }

    void run_plane(const Byte* in, Byte* out, Histogram* columns, i64 rows, i64 outputs) const {
        const i64 pitch = tiles_.pitches[dim_], step = step_, reach = (width_ - 1) * step, height = height_;
        const V rank = splat(rank_);
        for (i64 x = 0; x < outputs + reach; x++) {
            Histogram column{};
            for (i64 row = 0; row < height; row++) UNROLLED
                for (int v = 0; v < VECTORS; v++) column.bins[v] += step_at(in[row * pitch + x], v);
            UNROLLED for (int v = 0; v < VECTORS; v++)
                columns[x].bins[v] = column.bins[v];
        }
        for (i64 row = 0;; row++) {
            for (i64 first = 0; first < std::min(step, outputs); first++) {
                Histogram window{};
                for (i64 x = first; x < first + reach; x += step) UNROLLED
                    for (int v = 0; v < VECTORS; v++) window.bins[v] += columns[x].bins[v];
                for (i64 x = first; x < outputs; x += step) {
                    V below{};
                    UNROLLED for (int v = 0; v < VECTORS; v++) {
                        window.bins[v] += columns[x + reach].bins[v];
                        below = window.bins[v] <= rank ? below + 1 : below;
                        window.bins[v] -= columns[x].bins[v];
                    }
                    out[x] = total(below);
                }
            }
            if (row + 1 == rows) return;
            for (i64 x = 0; x < outputs + reach; x++) {
                const Byte old = in[x], value = in[height * pitch + x];
                UNROLLED for (int v = 0; v < VECTORS; v++)
                    columns[x].bins[v] += step_at(value, v) - step_at(old, v);
            }
            in += pitch;
            out += pitch;
        }
    }

    // Of lanes whose sum fits in a byte.
    ALWAYS_INLINE static Byte total(V counts) {
        const auto halves = combine_halves<2>(Vec<u64>(counts), std::plus<>());
        constexpr u64 EACH_BYTE = 0x0101010101010101, TOP_BYTE = 56;  // the product gathers their sum there
        return Byte((halves[0] + halves[1]) * EACH_BYTE >> TOP_BYTE);
    }

    const Tiles tiles_;
    const int dim_;
    const i64 height_, width_, step_;
    const Count rank_;
};

}  // namespace

Kernel* make_histograms(Tiling tiling, Slide slide, i64 height, Statistic statistic) {
    if (slide.taps.size() <= UINT8_MAX) return new Histograms<Byte>(std::move(tiling), slide, height, statistic);
    return new Histograms<std::uint16_t>(std::move(tiling), slide, height, statistic);
}

}  // namespace window
