// Works out, once for all lines, where the fused kernel's vectors lie in a row and which of their lanes count.
#pragma once
#include "window/direct/rows.hpp"
#include "window/problem.hpp"

namespace window {

// The memory that a RowTile points to.
template <class T>
struct RowTileTables {
    Edge<T>* edges;
    Vec<Bits<T>>* masks;
    Bits<T>* positions;
    T* divisors;

    RowTileTables(i64 vectors, i64 columns, auto& arena)
        : edges(arena.template take<Edge<T>>(vectors)),
          masks(arena.template take<Vec<Bits<T>>>(vectors * columns)),
          positions(arena.template take<Bits<T>>(vectors * LANES<T>)),
          divisors(arena.template take<T>(vectors * LANES<T>)) {}
};

template <class T>
struct RowTileMaker {
    using Mask = Vec<Bits<T>>;
    static constexpr int L = LANES<T>;

    const Problem& problem;
    const i64 channels;
    const RowTileTables<T>& tables;
    const Interval outputs;
    const Dim& dim = problem.dims.back();
    const Axis& axis = dim.axis;
    const i64 count = outputs.size();

    RowTile<T> make(i64 overshoot) const {
        RowTile<T> tile{.count = count,
                        .column = {axis.dilation * channels, axis.dilation * dim.position_stride},
                        .edges = tables.edges,
                        .positions = tables.positions};
        place_vectors(tile, overshoot);
        if (problem.has_positions) fill_positions();
        if (problem.reducer == Reducer::mean) {
            fill_divisors();
            tile.divisors = tables.divisors;
        }
        return tile;
    }

  private:
    // The last vector overlaps the one before it.
    i64 within(i64 x) const { return std::max<i64>(std::min(x, count - L), 0); }

    void place_vectors(RowTile<T>& tile, i64 overshoot) const {
        const i64 stride = axis.stride, row = axis.size * channels;
        const i64 start = outputs.begin * stride - axis.low * channels;
        const i64 reach = (axis.window - 1) * tile.column.source + overshoot - (stride - 1);
        tile.start = start;
        tile.columns = axis.window;
        tile.end = std::max<i64>(count, L) * stride + reach;

        const Mask lanes = iota<Bits<T>>();
        const Mask order = stride == 1 ? lanes : shuffle(lanes, lanes, [](int i) { return output_of_lane<T>(i, 2); });
        const auto lanes_below = [&](i64 limit) {
            return order < Bits<T>(std::clamp<i64>((limit + stride - 1) >> (stride - 1), 0, L));
        };
        const auto add_edge = [&](i64 x) {
            Mask* masks = tables.masks + tile.edge_count * axis.window;
            for (i64 j = 0, tap = start + x * stride; j < axis.window; j++, tap += tile.column.source)
                masks[j] = lanes_below(row - tap) & ~lanes_below(-tap);
            tables.edges[tile.edge_count++] = {x, masks};
        };
        i64 x = 0;
        for (; x < count && start + x * stride < 0; x += L) add_edge(within(x));
        const i64 inside = std::min(count, (row - start - reach) >> (stride - 1));
        if (x < count && inside == count && start + within(x) * stride >= 0) x = within(x);
        tile.plain = {x, inside < x + L ? x : inside == count ? count : x + (inside - x) / L * L};
        for (x = tile.plain.end; x < count; x += L) add_edge(within(x));
    }

    void fill_positions() const {
        const i64 origin = -axis.low * dim.position_stride, pitch = axis.stride * dim.position_stride;
        const auto position = [&](i64 pixel) { return Bits<T>(origin + pixel * pitch); };
        if (channels > 1) return fill_by_pixel(tables.positions, outputs, position);
        for (i64 x = 0; x < count; x += L)
            store(tables.positions + x, iota<Bits<T>>() * Bits<T>(pitch) + position(outputs.begin + x));
    }

    void fill_divisors() const {
        for (i64 x = 0; x < count; x += L) store(tables.divisors + x, splat(T(dim.counted.window)));
        const auto counted = [&](i64 pixel) { return T(dim.counted.span(pixel).count); };
        const Interval full = dim.counted.interior();
        const i64 left = std::clamp(full.begin * channels, outputs.begin, outputs.end);
        const i64 right = std::clamp(full.end * channels, left, outputs.end);
        fill_by_pixel(tables.divisors, {outputs.begin, left}, counted);
        fill_by_pixel(tables.divisors + (right - outputs.begin), {right, outputs.end}, counted);
    }

    void fill_by_pixel(auto* to, Interval some, auto of) const {
        for (i64 x = some.begin, pixel = x / channels; x < some.end; pixel++) {
            const auto value = of(pixel);
            for (const i64 end = std::min((pixel + 1) * channels, some.end); x < end; x++) *to++ = value;
        }
    }
};

}  // namespace window
