// The innermost kernel: a few rows of x times each strip of a group of weights, summed in registers in the order of k.
// Every shape of tile adds in that one order, so the tile that a row falls in does not change its bits.
#pragma once
#include <array>

#include "dense/block.hpp"

constexpr int TILE_UNROLL = 4;
constexpr int SWEEP_LEAD = 16;  // cache lines by which the prefetches of a sweep run ahead

// The strip that starts at column j is at `j / PANEL * panel_stride + j % PANEL * column_stride`.
// Its rows are `step` apart, and contiguous within each panel.
struct Strips {
    const void* data;
    i64 step, panel_stride, column_stride;
};

template <class T>
struct Tile {
    Rows<T> x;
    Strips weights;
    i64 depth, columns;
    const T* addend;  // or null
    i64 addend_pitch;
    const Clamp<T>* clamp;  // or null
    T* sums;
    i64 pitch;
    Lookahead next_weights, next_x;
    bool sweeps;               // along rows of weights that come from memory
    i64 turn = LONGEST_CHAIN;  // steps between bursts of prefetches
};

template <class T>
[[gnu::noinline]] void finish_last_strip(const Tile<T>& tile, i64 column, const Vec<T>* products, int rows,
                                         int vectors) {
    for (i64 j = column; j < tile.columns; j += LANES<T>) {
        const i64 count = std::min<i64>(LANES<T>, tile.columns - j);
        for (int r = 0; r < rows; r++) {
            Vec<T> sum = products[r * vectors];
            if (tile.addend) sum += load_first(tile.addend + r * tile.addend_pitch + j, count);
            store_first(tile.sums + r * tile.pitch + j, tile.clamp ? (*tile.clamp)(sum) : sum, count);
        }
        products++;
    }
}

// Two bfloat16 that are neighbours along k: side by side, or as two rows of a panel hold them.
struct Pair {
    std::uint16_t halves[2];
};
struct PanelPair : Pair {};

template <class T, class Weight>
ALWAYS_INLINE Vec<T> load_weights(const Weight* from) {
    if constexpr (!std::is_base_of_v<Pair, Weight>) return load_as<T>(from);
    else if constexpr (std::is_same_v<Weight, Pair>) return Vec<T>(load(from->halves));
    else {
        const auto halves = load(from->halves);
        return Vec<T>(shuffle(halves, halves, [](int i) { return i / 2 + i % 2 * LANES<T>; }));
    }
}

template <class Weight, class V>
ALWAYS_INLINE void add_products(V& sum, V a, V b) {
    if constexpr (!std::is_base_of_v<Pair, Weight>) add_product(sum, a, b);
    else {
#if defined(__AVX512F__)
        V held = sum;
        asm("vdpbf16ps %2, %1, %0" : "+v"(held) : "v"(a), "v"(b));
        sum = held;
#endif
    }
}

#if defined(__aarch64__)
// sum += factors[LANE] * b. No load may pass it, or the compiler would do them early, and spill sums.
template <int LANE, class V>
ALWAYS_INLINE void add_lane_product(V& sum, Vec<Element<V>, 2> factors, V b) {
    V held = sum;
    if constexpr (sizeof(Element<V>) == 4)
        asm volatile("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(held) : "w"(b), "w"(factors), "i"(LANE) : "memory");
    else asm volatile("fmla %0.2d, %1.2d, %2.d[%3]" : "+w"(held) : "w"(b), "w"(factors), "i"(LANE) : "memory");
    sum = held;
}
#endif

template <class T, class Weight, int ROWS, int VECTORS>
ALWAYS_INLINE void multiply_strip(Tile<T>& tile, size_t column) {
    constexpr int L = LANES<T>, SUMS = ROWS * VECTORS, PANELS = ceil_div(VECTORS * L, PANEL);
    const auto [data, step, panel_stride, column_stride] = tile.weights;
    const i64 columns = tile.columns - column, row_step = step;
    const i64 x_pitch = tile.x.pitch;
    constexpr int TRIOS = ceil_div(ROWS, 3);
    const T* x[TRIOS];  // a pointer for each row would not fit in the registers
    unrolled<TRIOS>([&](int t) INLINE_LAMBDA { x[t] = tile.x.data + 3 * t * x_pitch; });
    const Weight* weights =
        static_cast<const Weight*>(data) + i64(column / PANEL) * panel_stride + i64(column % PANEL) * column_stride;
    i64 panels[PANELS];  // those past the last repeat the first
    for (int p = 0; p < PANELS; p++) panels[p] = p && p * PANEL < columns ? p * panel_stride : 0;

    // Visits each vector of a tile in memory.
    const auto each = [](auto* corner, i64 pitch, auto visit) INLINE_LAMBDA {
        unrolled<ROWS>([&](int r) INLINE_LAMBDA {
            unrolled<VECTORS>([&](int v) INLINE_LAMBDA { visit(r * VECTORS + v, corner + v * L); });
            corner += pitch;
        });
    };
    each(tile.sums + column, tile.pitch, [](int i, T* place) INLINE_LAMBDA {
        if (i % VECTORS * VECTOR_BYTES % CACHE_LINE == 0) __builtin_prefetch(place + 2 * L - 1);
    });

    // The hardware keeps up with a sweep, unless several rows take whole cache lines at a step.
    for (i64 place = 0; VECTOR_BYTES == CACHE_LINE && ROWS > 1 && tile.sweeps && place < tile.depth; place++)
        unrolled<ceil_div(VECTORS * L * sizeof(Weight), CACHE_LINE)>([&](int line) INLINE_LAMBDA {
            prefetch(reinterpret_cast<const char*>(weights + place * row_step), (SWEEP_LEAD + line) * CACHE_LINE);
        });

    Vec<T> sums[SUMS];
    unrolled<SUMS>([&](int i) INLINE_LAMBDA { sums[i] = Vec<T>{}; });
    const auto take_steps = [&]<int STEPS>() INLINE_LAMBDA {
#if defined(__aarch64__)
        // NEON multiplies by a lane, so one load of x serves two steps. Four steps' weights would not fit.
        if constexpr (STEPS % 2 == 0)
            unrolled<STEPS / 2>([&](int pair) INLINE_LAMBDA {
                Vec<T> strips[2][VECTORS];
                unrolled<2>([&](int step) INLINE_LAMBDA {
                    unrolled<VECTORS>([&](int v) INLINE_LAMBDA {
                        strips[step][v] = load_weights<T>(weights + panels[v * L / PANEL] + v * L % PANEL);
                    });
                    weights += row_step;
                });
                unrolled<ROWS>([&](int r) INLINE_LAMBDA {
                    const auto factors = load<T, 2>(x[r / 3] + r % 3 * x_pitch + 2 * pair);
                    unrolled<2 * VECTORS>([&](auto i) INLINE_LAMBDA {
                        add_lane_product<i / VECTORS>(sums[r * VECTORS + i % VECTORS], factors,
                                                      strips[i / VECTORS][i % VECTORS]);
                    });
                });
            });
        else
#endif
            unrolled<STEPS>([&](int place) INLINE_LAMBDA {
                Vec<T> strip[VECTORS];
                unrolled<VECTORS>([&](int v) INLINE_LAMBDA {
                    strip[v] = load_weights<T>(weights + panels[v * L / PANEL] + v * L % PANEL);
                });
                unrolled<ROWS>([&](int r) INLINE_LAMBDA {
                    const Vec<T> factor = splat(x[r / 3][r % 3 * x_pitch + place]);
                    unrolled<VECTORS>(
                        [&](int v) INLINE_LAMBDA { add_products<Weight>(sums[r * VECTORS + v], factor, strip[v]); });
                });
                weights += row_step;
            });
        unrolled<TRIOS>([&](int t) INLINE_LAMBDA { x[t] = opaque(x[t] + STEPS); });
    };
    const T* const last = x[0] + (tile.depth & -TILE_UNROLL);
    // With no loop, each load of a sweep keeps to one row, which the hardware can then follow.
    if constexpr (ROWS <= FEWEST_ROWS)
        if (tile.depth == SHORTEST_CHAIN) take_steps.template operator()<SHORTEST_CHAIN>();
    while (x[0] < last) {
        tile.next_weights.advance();
        tile.next_x.advance();
        const T* const stop = std::min(last, x[0] + tile.turn);
        do take_steps.template operator()<TILE_UNROLL>();
        while (x[0] < stop);
    }
    for (i64 left = tile.depth & (TILE_UNROLL - 1); left > 0; left--) take_steps.template operator()<1>();

    if (VECTORS > 1 && columns < VECTORS * L) {
        Vec<T> products[SUMS];
        unrolled<SUMS>([&](int i) INLINE_LAMBDA { products[i] = sums[i]; });
        return finish_last_strip(tile, column, products, ROWS, VECTORS);
    }
    const auto access = [=] {
        if constexpr (VECTORS == 1) return Partial{columns};
        else return Whole{};
    }();
    if (tile.addend)
        each(tile.addend + column, tile.addend_pitch,
             [&](int i, const T* from) INLINE_LAMBDA { sums[i] += access.get(from); });
    const Clamp<T>* const clamp = tile.clamp;
    if (clamp) unrolled<SUMS>([&](int i) INLINE_LAMBDA { sums[i] = (*clamp)(sums[i]); });
    each(tile.sums + column, tile.pitch, [&](int i, T* to) INLINE_LAMBDA { access.put(to, sums[i]); });
}

template <class T, class Weight, int ROWS>
void multiply_tile(Tile<T>& tile) {
    constexpr int VECTORS = tile_vectors(ROWS);
    for (i64 column = 0; column < tile.columns; column += VECTORS * LANES<T>) {
        // Wide vectors would leave much of a last strip idle.
        if constexpr (VECTOR_BYTES == 64 && 2 * ROWS > TILE_ROWS)
            if (tile.columns - column <= LANES<T>) return multiply_strip<T, Weight, ROWS, 1>(tile, column);
        multiply_strip<T, Weight, ROWS, VECTORS>(tile, column);
    }
}

template <class T>
using TileKernel = void (*)(Tile<T>&);

// Entry i is the kernel for i + 1 rows.
template <class T, class Weight, int ROWS>
constexpr auto TILE_KERNELS = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array<TileKernel<T>, ROWS>{multiply_tile<T, Weight, I + 1>...};
}(std::make_integer_sequence<int, ROWS>{});
