// The innermost kernel: a few rows of x times a strip of weights, summed in registers in the order of k.
// Every shape of tile adds in that one order, which is why a row has the same bits in any batch.
#pragma once
#include <array>

#include "dense/block.hpp"

constexpr int TILE_ROWS = REGISTERS * 3 / 8;
constexpr int TURN = 16;  // steps along k between bursts of prefetches

template <class T>
constexpr i64 CHAIN = 256;

// Copied rows of x are this far apart. The extra line spreads them over the cache's sets.
template <class T>
constexpr i64 X_PITCH = CHAIN<T> + CACHE_LINE / sizeof(T);

// Few rows take a wider strip, to have enough independent sums for the multipliers.
constexpr int tile_vectors(i64 rows) { return 2 * rows < TILE_ROWS ? 4 : 2; }

template <class T>
struct Tile {
    const T* x;
    const void* weights;  // weight j of step i is at [i * step + j / PANEL * panel_stride + j % PANEL]
    i64 step, panel_stride, depth, columns;
    const T* addend;  // or null
    i64 addend_pitch;
    const Clamp<T>* clamp;
    T* sums;
    i64 pitch;
    Lookahead next_weights, next_x;
};

template <class T>
[[gnu::noinline]] void finish_narrow_tile(const Tile<T>& tile, const Vec<T>* products, int rows, int vectors) {
    for (i64 j = 0; j < tile.columns; j += LANES<T>, products++) {
        const i64 count = std::min<i64>(LANES<T>, tile.columns - j);
        for (int r = 0; r < rows; r++) {
            Vec<T> sum = products[r * vectors];
            if (tile.addend) sum += load_first(tile.addend + r * tile.addend_pitch + j, count);
            store_first(tile.sums + r * tile.pitch + j, tile.clamp ? (*tile.clamp)(sum) : sum, count);
        }
    }
}

template <class T, class Weight, int ROWS>
void multiply_tile(Tile<T>& tile) {
    constexpr int L = LANES<T>, VECTORS = tile_vectors(ROWS), SUMS = ROWS * VECTORS, PANELS = ceil_div(VECTORS * L, PANEL);
    const T* x = tile.x;
    const i64 step = tile.step, pitch = tile.pitch;
    const Weight* weights = static_cast<const Weight*>(tile.weights);
    i64 panels[PANELS];  // those past the last repeat the first
    unrolled<PANELS>([&](int p) INLINE_LAMBDA { panels[p] = p * PANEL < tile.columns ? p * tile.panel_stride : 0; });
    for (int r = 0; r < ROWS; r++)
        for (int j = 0; j < VECTORS * L; j += CACHE_LINE / sizeof(T)) __builtin_prefetch(tile.sums + r * pitch + j + VECTORS * L - 1);

    Vec<T> sums[SUMS];
    unrolled<SUMS>([&](int i) INLINE_LAMBDA { sums[i] = Vec<T>{}; });
    const auto take_step = [&]() INLINE_LAMBDA {
        Vec<T> strip[VECTORS];
        unrolled<VECTORS>([&](int v) INLINE_LAMBDA { strip[v] = load_as<T>(weights + panels[v * L / PANEL] + v * L % PANEL); });
        unrolled<SUMS>([&](int i) INLINE_LAMBDA {
            sums[i] = multiply_add(splat(x[i / VECTORS * X_PITCH<T>]), strip[i % VECTORS], sums[i]);
        });
        x++, weights += step;
    };
    for (i64 turns = tile.depth / TURN; turns--;) {
        tile.next_weights.advance();
        tile.next_x.advance();
#pragma GCC unroll 4
        for (int i = 0; i < TURN; i++) take_step();
    }
    for (i64 left = tile.depth % TURN; left--;) take_step();

    if (tile.columns < VECTORS * L) {
        Vec<T> products[SUMS];
        unrolled<SUMS>([&](int i) INLINE_LAMBDA { products[i] = sums[i]; });
        return finish_narrow_tile(tile, products, ROWS, VECTORS);
    }
    if (const T* addend = tile.addend)
        unrolled<SUMS>([&](int i) INLINE_LAMBDA { sums[i] += load(addend + i / VECTORS * tile.addend_pitch + i % VECTORS * L); });
    if (const Clamp<T>* clamp = tile.clamp) unrolled<SUMS>([&](int i) INLINE_LAMBDA { sums[i] = (*clamp)(sums[i]); });
    T* const to = tile.sums;
    unrolled<SUMS>([&](int i) INLINE_LAMBDA { store(to + i / VECTORS * pitch + i % VECTORS * L, sums[i]); });
}

template <class T>
using TileKernel = void (*)(Tile<T>&);

// Entry i is the kernel for i + 1 rows.
template <class T, class Weight, int ROWS>
constexpr auto TILE_KERNELS = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<TileKernel<T>, ROWS>{multiply_tile<T, Weight, I + 1>...};
}(std::make_integer_sequence<int, ROWS>{});
