// What the quantile kernels with a window in each lane share: the treatment of NaN.
#pragma once
#include <span>

#include "window/tiled/columns.hpp"

namespace window {

template <class T>
class QuantileColumns : public Columns<T> {
  protected:
    using Columns<T>::Columns;
    using typename Columns<T>::Scratch;
    static constexpr bool IS_FLOAT = std::is_floating_point_v<T>;
    static constexpr T NONE = std::numeric_limits<T>::quiet_NaN();

    // `is_ragged` says that the tile has NaN, each of which is to count as no term.
    virtual void run_columns(const Tile& tile, const Scratch& scratch, bool is_ragged) const = 0;

    // The offsets at which an entry finds a NaN if its window has one. It may move the tile's NaNs to make them fewer.
    virtual std::span<const i64> gather_nans(T*) const { return this->slide_.taps; }

  private:
    void run_tile(const Tile& tile, const char* source, const Scratch& scratch) const final {
        constexpr T ZERO = 0;
        tile.load(source, scratch.in, &ZERO);
        if constexpr (IS_FLOAT) {
            const bool has_nan = this->tiles_.has_nan(scratch.in);
            if (tile.has_gaps()) tile.fill_gaps(scratch.in, &NONE, sizeof(T));
            run_columns(tile, scratch, has_nan || tile.has_gaps());
            if (!has_nan || this->statistic_.reducer == Reducer::nanquantile) return;
            if (tile.has_gaps()) tile.fill_gaps(scratch.in, &ZERO, sizeof(T));
            const std::span<const i64> taps = gather_nans(scratch.in);
            for (i64 layer = 0; layer < this->layers_; layer++)
                propagate_nans(scratch.in, taps, scratch.out + layer * this->layer_size());
        } else {
            run_columns(tile, scratch, false);
        }
    }

    // Every window that has a NaN gives one.
    void propagate_nans(const T* in, std::span<const i64> taps, T* out) const {
        for (i64 i = 0, end = this->tiles_.size - *std::max_element(taps.begin(), taps.end()); i < end; i += LANES<T>) {
            Vec<T> result = load(out + i);
            for (i64 tap : taps) result = with_nans_of(result, load(in + i + tap), Vec<T>{});
            store(out + i, result);
        }
    }
};

// Calls make(T{}) with the type that tiles are compared in.
template <class Make>
Kernel* with_compared_type(DType working, Make make) {
    switch (working) {
        case DType::u8: return make(std::uint8_t{});
        case DType::i16: return make(std::int16_t{});
        case DType::u16: return make(std::uint16_t{});
        case DType::f32: return make(float{});
        case DType::f64: return make(double{});
        default: throw std::invalid_argument("quantiles in lanes are never taken in that dtype");
    }
}

}  // namespace window
