// Presents a block's weights to the tile kernels, one group of strips at a time: where they lie, or as a copy.
#pragma once
#include "dense/tile_kernel.hpp"

template <class T>
class WeightStrips {
  public:
    // A group stays in the second-level cache while the rows of x pass by.
    static constexpr i64 GROUP_VALUES = (64 << 10) / sizeof(T);

    // Values of scratch for groups up to `depth` long, among so many columns.
    static i64 scratch_size(i64 depth, i64 columns) {
        constexpr i64 WIDEST = std::max<i64>(PANEL, tile_vectors(1) * LANES<T>);
        return std::min(depth * round_up(columns, WIDEST), GROUP_VALUES + depth * WIDEST) + depth * 2 * PANEL;
    }

    WeightStrips(const Matrix& weights, WeightOrder order, i64 rows, Range columns, i64 depth, T* scratch)
        : weights_(weights),
          order_(order),
          columns_(columns),
          width_(tile_vectors(rows) * LANES<T>),
          direct_(direct_kernels(rows)),
          scratch_(scratch) {
        const i64 unit = std::max<i64>(width_, PANEL);
        group_width_ =
            sweeps() && rows <= TILE_ROWS ? columns.count : std::max<i64>(GROUP_VALUES / (depth * unit), 1) * unit;
        // With little arithmetic to hide behind, the hardware's own prefetching is the faster.
        streams_ = sweeps() || (direct_ && rows <= FEWEST_ROWS);
    }

    bool sweeps() const { return direct_ && order_ == WeightOrder::along_n; }
    bool streams() const { return streams_; }
    i64 strips_in(Range group) const { return ceil_div(group.count, width_); }

    // It is empty after the last.
    Range group_at(i64 column) const {
        const Range group = columns_.from(column, group_width_);
        return sweeps() && group.count > width_ ? Range{column, group.count / width_ * width_} : group;
    }

    // Returns the strips, and the kernels that read them.
    std::pair<Strips, const TileKernel<T>*> provide(Range group, Range chain, bool is_last) const {
        // A kernel reads up to a panel past the last column. That is padding, or else it comes before a later row's
        // end.
        const bool whole = is_packed() || group.count >= width_ || (!is_last && weights_.step >= PANEL);
        if (!direct_ || !whole) return {copy(group, chain), TILE_KERNELS<T, T, TILE_ROWS>.data()};
        return {{at(group.first, chain.first), weights_.step, is_packed() ? weights_.stride : PANEL, 1}, direct_};
    }

    Region region(Range group, Range chain) const {
        if (!is_packed() || chain.count <= 0) return weights_.region(group, chain);
        const i64 bytes = weights_.item_bytes;
        return {at(group.first, chain.first), ceil_div(group.count, PANEL), chain.count * PANEL * bytes,
                weights_.stride * bytes};
    }

  private:
    bool is_packed() const { return order_ == WeightOrder::packed; }

    // The kernels that read the weights where they lie, or null if they are better copied.
    const TileKernel<T>* direct_kernels(i64 rows) const {
        if (order_ == WeightOrder::other) return nullptr;
        // Strips narrower than a panel leave gaps, which waste the cache.
        if (is_packed() ? width_ < PANEL && rows > 4 * TILE_ROWS : rows > SWEPT_ROWS) return nullptr;
        if (stores<T>(weights_.dtype)) return TILE_KERNELS<T, T, TILE_ROWS>.data();
        if constexpr (std::is_same_v<T, float>) {
            if (rows <= FEW_ROWS && weights_.dtype == DType::f16) return TILE_KERNELS<T, Float16, FEW_ROWS>.data();
            if (rows <= FEW_ROWS && weights_.dtype == DType::bf16) return TILE_KERNELS<T, BFloat16, FEW_ROWS>.data();
        }
        return nullptr;
    }

    const char* at(i64 column, i64 place) const {
        if (!is_packed()) return weights_.at(column, place);
        return weights_.at(column / PANEL, place) + column % PANEL * weights_.item_bytes;
    }

    Strips copy(Range group, Range chain) const {
        if (order_ == WeightOrder::along_n || (!is_packed() && chain.count <= 32)) {  // in one piece
            const i64 padded = round_up(group.count, width_), pitch = odd_lines<T>(padded);
            copy_columns(group, padded, chain, scratch_, pitch);
            return {scratch_, pitch, PANEL, 1};
        }
        const i64 piece = std::min<i64>(width_, PANEL);
        for (i64 j = 0; j < group.count; j += piece)
            copy_columns(group.from(group.first + j, piece), piece, chain, scratch_ + j * chain.count, piece);
        return {scratch_, piece, PANEL * chain.count, chain.count};
    }

    // Pads with zeros, since leftovers might be slow to multiply.
    void copy_columns(Range columns, i64 padded, Range chain, T* to, i64 pitch) const {
        for (i64 j = columns.count / LANES<T> * LANES<T>; j < padded; j += LANES<T>)
            for (i64 i = 0; i < chain.count; i++) store(to + i * pitch + j, Vec<T>{});
        copy_block(weights_.dtype, at(columns.first, chain.first), weights_.step, is_packed() ? 1 : weights_.stride,
                   chain.count, columns.count, to, pitch);
    }

    const Matrix& weights_;
    const WeightOrder order_;
    const Range columns_;
    const i64 width_;
    const TileKernel<T>* const direct_;
    T* const scratch_;
    i64 group_width_;
    bool streams_;
};
