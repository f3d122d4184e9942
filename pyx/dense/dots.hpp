// A block by dot products, for when one operand has few rows. Those are held in cache, and the other
// operand's rows stream past them once, with no transposing.
#pragma once
#include <array>

#include "dense/block.hpp"

constexpr int HELD_ROWS = REGISTERS * 3 / 16, STREAMED_ROWS = 4;
constexpr int DOT_TURN = 8;  // vectors along k between bursts of prefetches

template <class T>
struct DotTile {
    const T *held, *streamed;
    i64 held_pitch, streamed_pitch, streamed_rows, depth;
    T* sums;
    i64 sums_held_stride, sums_streamed_stride;
    Lookahead next;
};

template <class T, int ROWS>
void add_dots(DotTile<T>& tile) {
    constexpr int L = LANES<T>, S = STREAMED_ROWS;
    const T *held[ROWS], *streamed[S];  // rows past the last repeat the first
    unrolled<ROWS>([&](int h) INLINE_LAMBDA { held[h] = tile.held + h * tile.held_pitch; });
    unrolled<S>([&](int s) INLINE_LAMBDA { streamed[s] = tile.streamed + (s < tile.streamed_rows ? s : 0) * tile.streamed_pitch; });

    Vec<T> sums[ROWS * S];
    unrolled<ROWS * S>([&](int i) INLINE_LAMBDA { sums[i] = Vec<T>{}; });
    i64 place = 0;
    const auto take_step = [&](auto read) INLINE_LAMBDA {
        Vec<T> left[ROWS];
        unrolled<ROWS>([&](int h) INLINE_LAMBDA { left[h] = read(held[h] + place); });
        unrolled<S>([&](int s) INLINE_LAMBDA {
            const Vec<T> right = read(streamed[s] + place);
            unrolled<ROWS>([&](int h) INLINE_LAMBDA { sums[h * S + s] = multiply_add(left[h], right, sums[h * S + s]); });
        });
        place += L;
    };
    const auto whole = [](const T* from) INLINE_LAMBDA { return load(from); };
    const i64 depth = tile.depth;
    while (place + DOT_TURN * L <= depth) {
        tile.next.advance();
#pragma GCC unroll 2
        for (int i = 0; i < DOT_TURN; i++) take_step(whole);
    }
    while (place + L <= depth) take_step(whole);
    if (const i64 count = depth - place) take_step([count](const T* from) INLINE_LAMBDA { return load_first(from, count); });

    unrolled<ROWS>([&](int h) INLINE_LAMBDA {
        const Vec<T, S> dots = sum_lanes<T>(sums[h * S], sums[h * S + 1], sums[h * S + 2], sums[h * S + 3]);
        T* const to = tile.sums + h * tile.sums_held_stride;
        if (tile.sums_streamed_stride == 1 && tile.streamed_rows == S) return store(to, load<T, S>(to) + dots);
        for (int s = 0; s < tile.streamed_rows; s++) to[s * tile.sums_streamed_stride] += dots[s];
    });
}

template <class T>
constexpr auto DOT_KERNELS = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{add_dots<T, I + 1>...};
}(std::make_integer_sequence<int, HELD_ROWS>{});

static const i64 DC = 4096, DC1 = 16384;

template <class T>
class Dots {
  public:
    static BlockLimits limits(const Product& product) {
        const i64 chain = (std::min(product.m, product.n) <= HELD_ROWS ? DC1 : DC) / sizeof(T);
        if (holds_x(product)) return {MOST_HELD, MOST_STREAMED, HELD_ROWS, 16, 8, 8, chain};
        return {MOST_STREAMED, MOST_HELD, 16, HELD_ROWS, 8, 8, chain};
    }

    static i64 scratch_bytes(const Product& product, i64) {
        return (std::min({product.m, product.n, MOST_HELD}) + STREAMED_ROWS) * copy_pitch(product) * sizeof(T);
    }

    Dots(const Product& product, const Matrix& x, const Matrix& weights, const Block<T>& block, char* scratch)
        : block_(block),
          held_{x, block.rows, block.pitch},
          streamed_{weights, block.columns, 1},
          chain_(even_piece(block.depth.count, limits(product).chain, DOT_TURN * LANES<T>)),
          pitch_(copy_pitch(product)),
          streamed_copy_(reinterpret_cast<T*>(scratch)),
          held_copy_(streamed_copy_ + STREAMED_ROWS * pitch_) {
        if (!holds_x(product)) std::swap(held_, streamed_);
    }

    void run() {
        const Range depth = block_.depth;
        update_sums([&](T, i64 j) { return block_.bias ? block_.bias[j] : T{}; });
        for (i64 start = depth.first; start < depth.end(); start += chain_)
            add_chain(depth.from(start, chain_), depth.from(start + chain_, chain_));
        if (block_.clamp) update_sums([&](T sum, i64) { return (*block_.clamp)(sum); });
    }

  private:
    static constexpr i64 MOST_HELD = 48, MOST_STREAMED = 1024;

    struct Side {
        std::reference_wrapper<const Matrix> matrix;
        Range rows;
        i64 sums_stride;
    };

    static bool holds_x(const Product& product) { return product.m <= product.n; }

    static i64 copy_pitch(const Product& product) {
        constexpr i64 LINE = CACHE_LINE / sizeof(T);
        return round_up(std::min(product.k, limits(product).chain), LINE) + LINE;
    }

    static bool is_readable(const Matrix& matrix) { return stores<T>(matrix.dtype) && matrix.step == 1 && matrix.is_flat(); }

    template <class Update>
    void update_sums(Update update) const {
        for (T* row = block_.sums; row < block_.sums + block_.rows.count * block_.pitch; row += block_.pitch)
            for (i64 j = 0; j < block_.columns.count; j++) row[j] = update(row[j], j);
    }

    std::pair<const T*, i64> provide(const Matrix& matrix, Range rows, Range chain, bool in_place, T* copy) const {
        if (in_place) return {reinterpret_cast<const T*>(matrix.at(rows.first, chain.first)), matrix.stride};
        matrix.copy(rows, chain, copy, pitch_);
        return {copy, pitch_};
    }

    void add_chain(Range chain, Range next_chain) {
        const Matrix &held = held_.matrix, &streamed = streamed_.matrix;
        const Range all = streamed_.rows;
        // Rows that are read many times are worth aligning.
        const auto [held_rows, held_pitch] = provide(held, held_.rows, chain, is_readable(held) && all.count < 64, held_copy_);
        const i64 tiles = ceil_div(held_.rows.count, HELD_ROWS), least = held_.rows.count / tiles, taller = held_.rows.count % tiles;
        const i64 turns = tiles * (chain.count / (DOT_TURN * LANES<T>));
        const bool in_place = is_readable(streamed);
        DotTile<T> tile;
        tile.depth = chain.count, tile.held_pitch = held_pitch;
        tile.sums_held_stride = held_.sums_stride, tile.sums_streamed_stride = streamed_.sums_stride;
        for (i64 first = all.first; first < all.end(); first += STREAMED_ROWS) {
            const Range rows = all.from(first, STREAMED_ROWS);
            if (!NOW) tile.next = rows.end() < all.end() ? streamed.lookahead(all.from(rows.end(), STREAMED_ROWS), chain, turns)
                                               : streamed.lookahead(all.from(all.first, STREAMED_ROWS), next_chain, turns);
            std::tie(tile.streamed, tile.streamed_pitch) = provide(streamed, rows, chain, in_place, streamed_copy_);
            tile.streamed_rows = rows.count, tile.held = held_rows;
            tile.sums = block_.sums + (first - all.first) * streamed_.sums_stride;
            for (i64 t = 0; t < tiles; t++) {
                const i64 height = least + (t < taller);
                DOT_KERNELS<T>[height - 1](tile);
                tile.held += height * held_pitch, tile.sums += height * held_.sums_stride;
            }
        }
    }

    const Block<T>& block_;
    Side held_, streamed_;
    const i64 chain_, pitch_;
    T *const streamed_copy_, *const held_copy_;
};
