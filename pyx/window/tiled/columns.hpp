// The kernels in which each lane of a vector follows a window of its own, as it slides along one dim of a tile.
#pragma once
#include "core/interleave.hpp"
#include "window/tiled/kernels.hpp"

namespace window {

template <class T>
class Columns : public Kernel {
  public:
    bool run(char* const* arrays, const Team& team) const final {
        const i64 tile_size = tiles_.size + Tiles::SPARE_VECTORS * L;
        const i64 more_in = (sources_ - 1) * layer_size(), more_out = (layers_ - 1) * layer_size();
        const i64 bytes = Arena::bytes(more_in + tile_size, sizeof(T)) + Arena::bytes(more_out + tile_size, sizeof(T)) +
                          Arena::bytes(more_in + block_size(), sizeof(T)) +
                          Arena::bytes(more_out + block_size(), sizeof(T)) + Arena::bytes(state_bytes_, 1);
        char* const results = arrays[sources_];
        tiles_.each(team, arrays[0], results, bytes, [&](const Tile& tile, Arena& arena) {
            const Scratch scratch{.in = arena.take<T>(more_in + tile_size),
                                  .out = arena.take<T>(more_out + tile_size),
                                  .block_in = arena.take<T>(more_in + block_size()),
                                  .block_out = arena.take<T>(more_out + block_size()),
                                  .state = arena.take<char>(state_bytes_),
                                  .results = scatters_to_result_ ? reinterpret_cast<T*>(results) : nullptr,
                                  .second = arrays[sources_ - 1]};
            run_tile(tile, arrays[0], scratch);
            const i64 layer_bytes = statistic_.layer_stride * size_of(tiles_.tiling.dtype);
            for (i64 layer = 0; !scratch.results && layer < layers_; layer++)
                tile.store(scratch.out + layer * layer_size(), results + layer * layer_bytes);
        });
        return true;
    }

  protected:
    static constexpr int L = LANES<T>;

    struct Scratch {
        T *in, *out, *block_in, *block_out;
        char* state;
        T* results;          // if it is not null, transposed rows go there and not to `out`
        const char* second;  // the source, or the second of two
    };

    [[gnu::noinline]] Columns(Tiling tiling, Slide slide, Statistic statistic)
        : tiles_(std::move(tiling)), slide_(std::move(slide)), statistic_(statistic) {}
    [[gnu::noinline]] ~Columns() override {}

    // Leaves each output at its entry of `out`.
    virtual void run_tile(const Tile& tile, const char* source, const Scratch& scratch) const = 0;

    // Taps are so many times further apart in a column than in the tile.
    i64 entry_step() const { return slide_.segments ? L : 1; }

    // With several results for each window, each has a layer of `out`, so many values after the one before.
    // So has each of two sources a layer of `in`.
    i64 layer_size() const { return layer_size_; }

    // The most outputs that a column has.
    i64 longest_column() const {
        return ceil_div(tiles_.tiling.dims[slide_.dim].tile, std::max<i64>(slide_.segments, 1));
    }

    // Calls column(in, out, pitch, outputs), where the vectors of a column lie `pitch` values apart.
    template <class Column>
    void each_column(const Tile& tile, const Scratch& scratch, Column column) const {
        const auto call = [](const void* context, const T* in, T* out, i64 pitch, i64 outputs) {
            (*static_cast<const Column*>(context))(in, out, pitch, outputs);
        };
        visit_columns(tile, scratch, call, &column);
    }

    const Tiles tiles_;
    const Slide slide_;
    const Statistic statistic_;
    i64 state_bytes_ = 0, sources_ = 1, layers_ = 1;
    bool scatters_to_result_ = false;

  private:
    using Visit = void (*)(const void* context, const T* in, T* out, i64 pitch, i64 outputs);

    // Compiled once, for all the statistics.
    [[gnu::noinline]] void visit_columns(const Tile& tile, const Scratch& scratch, Visit visit,
                                         const void* context) const {
        const int dim = slide_.dim;
        const i64 pitch = tiles_.pitches[dim], outputs = tile.outputs[dim];
        if (!slide_.segments) {
            const i64 span = tile.span_after(dim, tile.outputs);
            return tile.each_step(dim, tile.outputs, nullptr, [&](i64 entry, i64, i64) {
                for (i64 x = 0; x < span; x += L) {
                    const i64 at = entry + std::max<i64>(std::min(x, span - L), 0);
                    visit(context, scratch.in + at, scratch.out + at, pitch, outputs);
                }
            });
        }
        const i64 length = ceil_div(outputs, slide_.segments), bytes = pitch * sizeof(T);
        const char* sources[L];
        char* results[L];
        int count = 0;
        const auto flush = [&] {
            std::fill(sources + count, sources + L, sources[count - 1]);
            std::fill(results + count, results + L, results[count - 1]);
            for (i64 layer = 0; layer < sources_; layer++) {
                char* const block = reinterpret_cast<char*>(scratch.block_in + layer * layer_size());
                Interleaver<sizeof(T)>::gather(sources, (length + halo()) * bytes, block, VECTOR_BYTES);
                for (const char*& row : sources) row += layer_size() * sizeof(T);
            }
            for (i64 c = 0; c < pitch; c++)
                visit(context, scratch.block_in + c * L, scratch.block_out + c * L, pitch * L, length);
            for (i64 layer = 0; layer < layers_; layer++) {
                const char* const block = reinterpret_cast<char*>(scratch.block_out + layer * layer_size());
                Interleaver<sizeof(T)>::scatter(results, length * bytes, block, VECTOR_BYTES);
                for (char*& row : results) row += layer_size() * sizeof(T);
            }
            count = 0;
        };
        tile.each_step(dim, tile.outputs, nullptr, [&](i64 entry, i64 result, i64) {
            T* const row = scratch.results ? scratch.results + result : scratch.out + entry;
            for (i64 first = 0; first < outputs; first += length) {
                const i64 at = std::min(first, outputs - length) * pitch;
                sources[count] = reinterpret_cast<const char*>(scratch.in + entry + at);
                results[count] = reinterpret_cast<char*>(row + at);
                count++;
                if (count == L) flush();
            }
        });
        if (count) flush();
    }

    i64 halo() const { return tiles_.extents[slide_.dim] - tiles_.tiling.dims[slide_.dim].tile; }

    i64 block_size() const {
        if (!slide_.segments) return 0;
        return (longest_column() + halo()) * tiles_.pitches[slide_.dim] * L;
    }

    const i64 layer_size_ = round_up(std::max(tiles_.size, block_size()), L) + Tiles::SPARE_VECTORS * L;
};

}  // namespace window
