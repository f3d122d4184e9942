// A block by outer products. Its rows of x are copied to stay in the second-level cache, and strips of weights
// pass through the first level one at a time, each fetched while the one before is being multiplied.
#pragma once
#include "dense/tile_kernel.hpp"

static const i64 X_BYTES = 256 << 10, MOST_ROWS = 192, SWEEP = 16, NOX = 0, NOW = 0, NC = 2048, COPY=0;

template <class T>
class Tiles {
  public:
    static BlockLimits limits(const Product& product) {
        const i64 chain = product.method == Method::sweep ? SWEEP : CHAIN<T>;
        return {MOST_ROWS, NC, TILE_ROWS, std::max(PANEL, tile_vectors(product.m) * LANES<T>), 12, product.packed ? 2.0 : 8.0, chain};
    }

    static i64 scratch_bytes(const Product& product, i64 rows) {
        const i64 strip = std::min(product.k, CHAIN<T>) * tile_vectors(1) * LANES<T>;
        const i64 chains = ceil_div(product.k, TURN);
        return (strip + std::min(std::max(X_ROWS, rows), rows * chains) * X_PITCH<T>) * sizeof(T);
    }

    Tiles(const Product& product, const Matrix& x, const Matrix& weights, const Block<T>& block, char* scratch)
        : product_(product), x_(x), weights_(weights), block_(block),
          width_(tile_vectors(block.rows.count) * LANES<T>),
          chain_(even_piece(block.depth.count, limits(product).chain, TURN)),
          tiles_(ceil_div(block.rows.count, TILE_ROWS)),
          strip_(reinterpret_cast<T*>(scratch)),
          x_copy_(strip_ + std::min(product.k, CHAIN<T>) * width_),
          direct_(direct_kernels()) {}

    void run() {
        const auto [rows, columns, depth, bias, clamp, sums, pitch] = block_;
        const i64 layer_depth = product_.method == Method::sweep ? chain_ : std::max<i64>(X_ROWS / rows.count, 1) * chain_;
        for (i64 start = depth.first; start < depth.end(); start += layer_depth)
            multiply_layer(depth.from(start, layer_depth), depth.from(start + layer_depth, layer_depth));
    }

  private:
    static inline const i64 X_ROWS = X_BYTES / (X_PITCH<T> * sizeof(T));
    static constexpr int HALF_ROWS = 6;  // with more rows, widening a strip once is cheaper

    // The kernels that read the weights where they lie, or null if strips are better copied.
    const TileKernel<T>* direct_kernels() const {
        const bool read_once = tiles_ == 1;
        if (product_.packed ? !(read_once || width_ >= PANEL) : !(product_.method == Method::sweep && (read_once || !COPY))) return nullptr;
        if (stores<T>(weights_.dtype)) return TILE_KERNELS<T, T, TILE_ROWS>.data();
        if constexpr (std::is_same_v<T, float>) {
            if (block_.rows.count > HALF_ROWS) return nullptr;
            if (weights_.dtype == DType::f16) return TILE_KERNELS<T, Float16, HALF_ROWS>.data();
            if (weights_.dtype == DType::bf16) return TILE_KERNELS<T, BFloat16, HALF_ROWS>.data();
        }
        return nullptr;
    }

    // A layer is as many chains as the copy of x has room for.
    void multiply_layer(Range layer, Range next_layer) {
        const Range rows = block_.rows, columns = block_.columns;
        const i64 chain_pitch = rows.count * X_PITCH<T>, turns = tiles_ * (chain_ / TURN);
        T* copy = x_copy_;
        for (i64 start = layer.first; start < layer.end(); start += chain_, copy += chain_pitch)
            x_.copy(rows, layer.from(start, chain_), copy, X_PITCH<T>);

        const i64 strips = ceil_div(columns.count, width_), last_strips = std::min<i64>(strips, 8);
        for (i64 s = 0; s < strips; s++) {
            const Range strip = columns.from(columns.first + s * width_, width_);
            if (s == strips - last_strips && !NOX) tile_.next_x = x_.lookahead(rows, next_layer, last_strips * tiles_ * layer.count / TURN);
            tile_.x = x_copy_;
            for (i64 start = layer.first; start < layer.end(); start += chain_) {
                if (NOW) {}
                else if (start + chain_ < layer.end()) look_ahead(strip, layer.from(start + chain_, chain_), turns);
                else if (s + 1 < strips) look_ahead(columns.from(strip.end(), width_), layer.from(layer.first, chain_), turns);
                else look_ahead(columns.from(columns.first, width_), next_layer.from(next_layer.first, chain_), turns);
                multiply_strip(strip, layer.from(start, chain_));
            }
        }
    }

    void multiply_strip(Range strip, Range chain) {
        const TileKernel<T>* kernels = provide_weights(strip, chain);
        const i64 column = strip.first - block_.columns.first, rows = block_.rows.count;
        const bool first = chain.first == block_.depth.first;
        tile_.depth = chain.count, tile_.columns = strip.count;
        tile_.sums = block_.sums + column, tile_.pitch = block_.pitch;
        tile_.addend = first && block_.bias ? block_.bias + column : nullptr;
        tile_.addend_pitch = first ? 0 : block_.pitch;
        tile_.clamp = chain.end() == block_.depth.end() ? block_.clamp : nullptr;
        // Tiles of near-equal height, since a last one of a row or two would be slow.
        const i64 least = rows / tiles_, taller = rows % tiles_;
        for (i64 t = 0; t < tiles_; t++) {
            const i64 height = least + (t < taller);
            if (!first) tile_.addend = tile_.sums;
            kernels[height - 1](tile_);
            tile_.x += height * X_PITCH<T>, tile_.sums += height * block_.pitch;
        }
    }

    const char* packed_at(i64 column, i64 place) const {
        return weights_.at(column / PANEL, place) + column % PANEL * weights_.item_bytes;
    }

    // Points the tile at the strip or at a copy of it, and returns the kernels that read that.
    const TileKernel<T>* provide_weights(Range strip, Range chain) {
        if (direct_ && (product_.packed || strip.count == width_)) {
            tile_.weights = product_.packed ? packed_at(strip.first, chain.first) : weights_.at(strip.first, chain.first);
            tile_.step = weights_.step, tile_.panel_stride = product_.packed ? weights_.stride : PANEL;
            return direct_;
        }
        if (strip.count < width_) std::fill_n(strip_, chain.count * width_, T{});
        if (product_.packed) {
            for (i64 j = 0; j < strip.count; j += PANEL)
                copy_block(weights_.dtype, packed_at(strip.first + j, chain.first), weights_.step, 1, chain.count,
                           std::min<i64>(PANEL, width_), strip_ + j, width_);
        } else {
            copy_block(weights_.dtype, weights_.at(strip.first, chain.first), weights_.step, weights_.stride, chain.count,
                       strip.count, strip_, width_);
        }
        tile_.weights = strip_, tile_.step = width_, tile_.panel_stride = PANEL;
        return TILE_KERNELS<T, T, TILE_ROWS>.data();
    }

    void look_ahead(Range strip, Range chain, i64 turns) {
        if (!product_.packed) tile_.next_weights = weights_.lookahead(strip, chain, turns);
        else if (chain.count > 0)
            tile_.next_weights = {weights_.at(strip.first / PANEL, chain.first), ceil_div(strip.count, PANEL),
                                  chain.count * PANEL * weights_.item_bytes, weights_.stride * weights_.item_bytes, turns};
    }

    const Product& product_;
    const Matrix &x_, &weights_;
    const Block<T>& block_;
    const i64 width_, chain_, tiles_;
    T *const strip_, *const x_copy_;
    const TileKernel<T>* const direct_;
    Tile<T> tile_;
};
