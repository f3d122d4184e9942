// A block by dot products, for when one operand has few rows. Those are held in cache, and the other
// operand's rows stream past them once, with no transposing.
#pragma once
#include <array>

#include "dense/block.hpp"

constexpr int DOT_TURN = 16;  // vectors along k between bursts of prefetches
constexpr int DOT_LEAD = 32;  // cache lines by which the prefetches of a streamed row run ahead

template <class T>
struct DotTile {
    Rows<T> held;
    Rows<void> streamed;
    i64 streamed_rows, depth;
    T* sums;
    i64 sums_held_stride, sums_streamed_stride;
    Lookahead next;
    bool streams;  // the tile fetches the streamed rows itself, and then those after them
};

template <class T, class Streamed, int ROWS>
void add_dots(DotTile<T>& tile) {
    constexpr int L = LANES<T>, S = STREAMED_ROWS;
    constexpr i64 LINE = CACHE_LINE / sizeof(Streamed);
    const T* held[ROWS];
    const Streamed* streamed[S];  // rows past the last repeat the first
    unrolled<ROWS>([&](int h) INLINE_LAMBDA { held[h] = tile.held.data + h * tile.held.pitch; });
    unrolled<S>([&](int s) INLINE_LAMBDA {
        streamed[s] =
            static_cast<const Streamed*>(tile.streamed.data) + (s < tile.streamed_rows ? s : 0) * tile.streamed.pitch;
    });

    Vec<T> sums[ROWS * S];
    unrolled<ROWS * S>([&](int i) INLINE_LAMBDA { sums[i] = Vec<T>{}; });
    i64 place = 0;
    const auto take_step = [&](auto access) INLINE_LAMBDA {
        Vec<T> right[S];
        unrolled<S>([&](int s) INLINE_LAMBDA { right[s] = load_as<T>(access, streamed[s] + place); });
        unrolled<ROWS>([&](int h) INLINE_LAMBDA {
            const Vec<T> left = access.get(held[h] + place);
            unrolled<S>([&](int s) INLINE_LAMBDA { add_product(sums[h * S + s], left, right[s]); });
        });
        place += L;
    };
    const i64 depth = tile.depth, lead = std::min(DOT_LEAD * LINE, depth);
    while (place + DOT_TURN * L <= depth) {
        tile.next.advance();
        if (std::is_same_v<Streamed, T> && !tile.streams) {
            for (int i = 0; i < DOT_TURN; i += 2) unrolled<2>([&](int) INLINE_LAMBDA { take_step(Whole{}); });
            continue;
        }
        const i64 ahead = place + lead < depth ? lead : lead - depth + S * tile.streamed.pitch;
        for (int i = 0; i < DOT_TURN; i += LINE / L) {
            unrolled<S>([&](int s) INLINE_LAMBDA { prefetch(streamed[s], place + ahead); });
            unrolled<LINE / L>([&](int) INLINE_LAMBDA { take_step(Whole{}); });
        }
    }
    while (place + L <= depth) take_step(Whole{});
    if (place < depth) take_step(Partial{depth - place});

    const i64 streamed_rows = tile.streamed_rows;
    unrolled<ROWS>([&](int h) INLINE_LAMBDA {
        const Vec<T, 4> dots = reduce_lanes<T>(sums[h * S], sums[h * S + 1], sums[h * S + 2], Vec<T>{});
        unrolled<S>([&](int s) INLINE_LAMBDA {
            if (s < streamed_rows) tile.sums[h * tile.sums_held_stride + s * tile.sums_streamed_stride] += dots[s];
        });
    });
}

template <class T, class Streamed>
constexpr auto DOT_KERNELS = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{add_dots<T, Streamed, I + 1>...};
}(std::make_integer_sequence<int, HELD_ROWS>{});

template <class T>
class Dots final : public Multiplier<T> {
  public:
    explicit Dots(const Product& product)
        : holds_x_(product.m <= product.n),
          cached_(product.cached),
          chain_(product.chain),
          pitch_(odd_lines<T>(std::min(product.k, chain_))) {}

    i64 scratch_bytes(i64 rows, i64 columns) const override {
        return Arena::bytes(STREAMED_ROWS * pitch_, sizeof(T)) + (holds_x_ ? rows : columns) * pitch_ * sizeof(T);
    }

    void run(const Matrix& x, const Matrix& weights, const Block<T>& block, Arena arena) const override {
        const Side of_x{x, block.rows, block.pitch}, of_weights{weights, block.columns, 1};
        const Range depth = block.depth;
        const i64 chain_length = even_piece(depth.count, chain_, DOT_TURN * LANES<T>);
        for (T* row = block.sums; row < block.sums + block.rows.count * block.pitch; row += block.pitch)
            for (i64 j = 0; j < block.columns.count; j++) row[j] = block.bias ? block.bias[j] : T{};
        for (i64 start = depth.first; start < depth.end(); start += chain_length)
            add_chain(holds_x_ ? of_x : of_weights, holds_x_ ? of_weights : of_x, depth.from(start, chain_length),
                      depth.from(start + chain_length, chain_length), block.sums, arena);
        for (i64 i = 0; block.clamp && i < block.rows.count; i++)
            update(block.sums + i * block.pitch, block.columns.count, *block.clamp);
    }

  private:
    static constexpr i64 MANY_ROWS = 64;  // streamed ones, which repay care over the held ones

    struct Side {
        const Matrix& matrix;
        Range rows;
        i64 sums_stride;
    };

    using DotKernels = std::array<void (*)(DotTile<T>&), HELD_ROWS>;

    // The kernels that widen a half type as they load it, or null for any other matrix.
    static const DotKernels* widening_kernels(const Matrix& streamed) {
        if constexpr (std::is_same_v<T, float>) {
            if (streamed.lies_as<Float16>()) return &DOT_KERNELS<T, Float16>;
            if (streamed.lies_as<BFloat16>()) return &DOT_KERNELS<T, BFloat16>;
        }
        return nullptr;
    }

    void add_chain(const Side& held, const Side& streamed, Range chain, Range next_chain, T* sums, Arena arena) const {
        T* const streamed_copy = arena.take<T>(STREAMED_ROWS * pitch_);
        const Range all = streamed.rows;
        const bool worth_aligning = all.count >= MANY_ROWS;
        const Rows<T> held_rows = held.matrix.provide(held.rows, chain, !worth_aligning, arena.rest<T>(), pitch_);
        const Split tiles(held.rows, HELD_ROWS);
        const DotKernels* const widening = tiles.count == 1 ? widening_kernels(streamed.matrix) : nullptr;
        const DotKernels& kernels = widening ? *widening : DOT_KERNELS<T, T>;
        DotTile<T> tile;
        tile.depth = chain.count;
        tile.sums_held_stride = held.sums_stride;
        tile.sums_streamed_stride = streamed.sums_stride;
        tile.streams = tiles.count == 1 && !cached_ && streamed.matrix.template lies_as<T>();
        for (Range rows = all.from(all.first, STREAMED_ROWS); rows.count > 0;
             rows = all.from(rows.end(), STREAMED_ROWS)) {
            if (tiles.count > 1 && !cached_)
                tile.next = {rows.end() < all.end()
                                 ? streamed.matrix.region(all.from(rows.end(), STREAMED_ROWS), chain)
                                 : streamed.matrix.region(all.from(all.first, STREAMED_ROWS), next_chain),
                             tiles.count * (chain.count / (DOT_TURN * LANES<T>))};
            tile.held = held_rows;
            if (widening) {
                tile.streamed = {streamed.matrix.at(rows.first, chain.first), streamed.matrix.stride};
            } else {
                const Rows<T> provided = streamed.matrix.provide(rows, chain, true, streamed_copy, pitch_);
                tile.streamed = {provided.data, provided.pitch};
            }
            tile.streamed_rows = rows.count;
            tile.sums = sums + (rows.first - all.first) * streamed.sums_stride;
            for (i64 t = 0; t < tiles.count; t++) {
                kernels[tiles[t].count - 1](tile);
                tile.held.data += tiles[t].count * held_rows.pitch;
                tile.sums += tiles[t].count * held.sums_stride;
            }
        }
    }

    const bool holds_x_, cached_;
    const i64 chain_, pitch_;
};
