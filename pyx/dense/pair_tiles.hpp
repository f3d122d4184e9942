// A block of bfloat16 by bfloat16, with the instruction that multiplies two neighbours along k at once.
//
// A pair is handled as the 32 bits of a float, so the register tiles and the transposes of floats serve as they are.
#pragma once
#include "core/access.hpp"
#include "dense/tile_kernel.hpp"

class PairTiles final : public Multiplier<float> {
    using Half = std::uint16_t;
    using Words = Vec<std::uint32_t>;
    static constexpr int L = LANES<float>;
    static constexpr i64 PAIRS = LONGEST_CHAIN / 2, PITCH = odd_lines<float>(PAIRS);

  public:
    explicit PairTiles(const Product& product)
        : packed_(product.packed), cached_(product.cached), x_streams_(product.x_streams) {}

    i64 scratch_bytes(i64 rows, i64) const override {
        return Arena::bytes(round_up(rows, PANEL) * PITCH, 4) + Arena::bytes(4 * PANEL * PAIRS, 4) +
               Arena::bytes(PANEL * PITCH, 4);
    }

    void run(const Matrix& x, const Matrix& weights, const Block<float>& block, Arena arena) const override {
        const auto [rows, columns, depth, bias, clamp, sums, pitch] = block;
        float* const x_copy = arena.take<float>(round_up(rows.count, PANEL) * PITCH);
        float* const strips = arena.take<float>(4 * PANEL * PAIRS);
        float* const spare = arena.take<float>(PANEL * PITCH);
        const Split tiles(rows, TILE_ROWS);
        const i64 length = even_piece(depth.count, 2 * PAIRS, 2 * TILE_UNROLL);
        const i64 width = tile_vectors(tiles.least) * L;
        const bool is_dense = weights.step == PANEL && weights.stride % 2 == 0;
        Tile<float> tile{.pitch = pitch, .sweeps = false};
        for (i64 start = depth.first; start < depth.end(); start += length) {
            const Range chain = depth.from(start, length);
            const bool is_first = start == depth.first,
                       is_direct = packed_ && rows.count <= FEW_ROWS && chain.count % 2 == 0 && is_dense;
            tile.depth = ceil_div(chain.count, 2);
            tile.clamp = chain.end() == depth.end() ? clamp : nullptr;
            tile.addend_pitch = is_first ? 0 : pitch;
            const TileKernel<float>* kernels = TILE_KERNELS<float, Pair, TILE_ROWS>.data();
            if (is_direct) kernels = TILE_KERNELS<float, PanelPair, FEW_ROWS>.data();
            copy_rows(x, rows, chain, x_copy, spare);
            const Region next_x = x_streams_ ? x.region(rows, depth.from(chain.end(), length)) : Region{};
            tile.next_x = {next_x,
                           ceil_div(columns.count, width) * tiles.count * ceil_div(tile.depth, 2 * TILE_UNROLL)};
            for (i64 column = 0; column < columns.count; column += width) {
                const Range group = columns.from(columns.first + column, width);
                const Range next = columns.from(group.end(), width);
                if (is_direct)
                    tile.weights = {weights.at(group.first / PANEL, chain.first), weights.step, weights.stride / 2, 1};
                else {
                    for (i64 j = 0; j < group.count; j += PANEL)
                        copy_strip(weights, group.from(group.first + j, PANEL), chain, strips + j * tile.depth, spare);
                    tile.weights = {strips, PANEL, PANEL * tile.depth, tile.depth};
                }
                const Region later = cached_ || is_direct ? Region{} : region(weights, next, chain);
                tile.columns = group.count;
                tile.turn = 2 * TILE_UNROLL;
                tile.next_weights = {later, later.lines() ? tiles.count * ceil_div(tile.depth, tile.turn) : 0};
                if (!later.lines() && !next_x.lines()) tile.turn = LONGEST_CHAIN;
                for (i64 t = 0; t < tiles.count; t++) {
                    const i64 row = tiles[t].first - rows.first;
                    tile.x = {x_copy + row * PITCH, PITCH};
                    tile.sums = sums + row * pitch + column;
                    tile.addend = !is_first ? tile.sums : bias ? bias + column : nullptr;
                    kernels[tiles[t].count - 1](tile);
                }
            }
        }
    }

  private:
    Region region(const Matrix& weights, Range group, Range chain) const {
        if (!packed_ || group.count <= 0) return weights.region(group, chain);
        return {weights.at(group.first / PANEL, chain.first), ceil_div(group.count, PANEL), chain.count * PANEL * 2,
                weights.stride * 2};
    }

    // A row for each of some that lie along k. An odd last value is paired with 0.
    static void copy_along(const Half* from, i64 stride, i64 step, i64 rows, i64 count, float* to) {
        for (i64 r = 0; r < rows; r++) {
            const Half* const values = from + r * stride;
            Half* const row = reinterpret_cast<Half*>(to + r * PITCH);
            if (step == 1)
                each_vector<Half>(count,
                                  [=](i64 i, auto access) INLINE_LAMBDA { store(row + i, access.get(values + i)); });
            else
                for (i64 i = 0; i < round_up(count, 2); i++) row[i] = i < count ? values[i * step] : 0;
        }
    }

    // A strip of a panel's width, from at most that many rows that lie side by side.
    static void copy_across(const Half* from, i64 step, i64 rows, i64 count, float* to) {
        const auto widened = [=](i64 place) INLINE_LAMBDA {
            return Words(from_bfloat16(first_lanes<L>(load_first(from + place * step, place < count ? rows : 0))));
        };
        for (i64 i = 0; i < count; i += 2) store(to + i / 2 * PANEL, Vec<float>(widened(i) >> 16 | widened(i + 1)));
    }

    void copy_strip(const Matrix& weights, Range columns, Range chain, float* to, float* spare) const {
        const auto from =
            reinterpret_cast<const Half*>(weights.at(packed_ ? columns.first / PANEL : columns.first, chain.first));
        if (packed_ || (weights.stride == 1 && weights.step != 1))
            return copy_across(from, weights.step, columns.count, chain.count, to);
        const i64 pairs = ceil_div(chain.count, 2);
        copy_along(from, weights.stride, weights.step, columns.count, chain.count, spare);
        for (i64 row = columns.count; row < PANEL; row++) fill(spare + row * PITCH, pairs, 0.0f);
        transpose_lines(spare, PITCH, PANEL, pairs, to, PANEL);
    }

    static void copy_rows(const Matrix& x, Range rows, Range chain, float* to, float* spare) {
        for_each_run(x.axes, rows, [&](Range run, i64 offset, i64) {
            const Half* const from = reinterpret_cast<const Half*>(x.at(0, chain.first)) + offset;
            if (x.stride != 1 || x.step == 1)
                return copy_along(from, x.stride, x.step, run.count, chain.count, to + run.first * PITCH);
            for (i64 row = 0; row < run.count; row += PANEL) {
                const i64 count = std::min<i64>(PANEL, run.count - row);
                copy_across(from + row, x.step, count, chain.count, spare);
                transpose_lines(spare, PANEL, ceil_div(chain.count, 2), count, to + (run.first + row) * PITCH, PITCH);
            }
        });
    }

    const bool packed_, cached_, x_streams_;
};
