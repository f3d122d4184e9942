// The median of a small square whose geometry or layout does not suit bands: their loop, on padded tiles.
#include "window/bands/loops.hpp"
#include "window/tiled/kernels.hpp"

namespace window {
namespace {

class SquareMedian : public Kernel {
  public:
    SquareMedian(Tiling tiling, const Slide& slide)
        : tiles_(std::move(tiling)),
          dim_(slide.dim),
          loop_(square_median_loop(tiles_.tiling.working, std::ssize(slide.taps))) {
        for (i64 tap : slide.taps) shifts_.push_back(tap * tiles_.item);
    }

    bool run(char* const* arrays, const Team& team) const override {
        const i64 item = tiles_.item, pitch = tiles_.pitches[dim_] * item;
        tiles_.each(team, arrays[0], nullptr, 2 * tiles_.buffer_bytes(item), [&](const Tile& tile, Arena& arena) {
            char *const in = tiles_.take_buffer<char>(arena, item), *const out = tiles_.take_buffer<char>(arena, item);
            constexpr u64 ZERO = 0;
            tile.load(arrays[0], in, &ZERO);
            const i64 width = std::max(tile.span_after(dim_, tile.outputs), VECTOR_BYTES / item);
            tile.each_step(dim_, tile.outputs, nullptr, [&](i64 entry, i64, i64) {
                loop_({in + entry * item, out + entry * item, pitch, pitch, tile.outputs[dim_], width, shifts_.data(),
                       std::ssize(shifts_)});
            });
            tile.store(out, arrays[1]);
        });
        return true;
    }

  private:
    const Tiles tiles_;
    const int dim_;
    const AcrossLoop loop_;
    std::vector<i64> shifts_;
};

}  // namespace

Kernel* make_square_median(Tiling tiling, Slide slide, Statistic) { return new SquareMedian(std::move(tiling), slide); }

}  // namespace window
