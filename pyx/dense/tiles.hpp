// A block by outer products. For each chain of k, the block's rows of x meet the weights one
// group of strips at a time. Whatever comes next is fetched meanwhile.
#pragma once
#include "dense/weight_strips.hpp"

template <class T>
class Tiles final : public Multiplier<T> {
  public:
    explicit Tiles(const Product& product)
        : order_(product.order),
          cached_(product.cached),
          x_streams_(product.x_streams),
          chain_(product.chain),
          depth_(std::min(product.k, chain_)),
          x_pitch_(odd_lines<T>(depth_)) {}

    i64 scratch_bytes(i64 rows, i64 columns) const override {
        return Arena::bytes(rows * x_pitch_, sizeof(T)) + Arena::bytes(rows * own_pitch(columns), sizeof(T)) +
               WeightStrips<T>::scratch_size(depth_, columns) * sizeof(T);
    }

    void run(const Matrix& x, const Matrix& weights, const Block<T>& block, Arena arena) const override {
        const auto [rows, columns, depth, bias, clamp, sums, pitch] = block;
        const i64 length = even_piece(depth.count, chain_, TILE_UNROLL), own = own_pitch(columns.count);
        T* const x_copy = arena.take<T>(rows.count * x_pitch_);
        T* const own_sums = arena.take<T>(rows.count * own);
        const WeightStrips<T> strips(weights, order_, rows.count, columns, length, arena.rest<T>());
        const Block<T> summed{rows, columns, depth, bias, clamp, own ? own_sums : sums, own ? own : pitch};
        for (i64 start = depth.first; start < depth.end(); start += length) {
            multiply_chain(x, x_copy, strips, summed, depth.from(start, length), depth.from(start + length, length));
        }
        if (own) copy_lines(own_sums, own, 1, rows.count, columns.count, sums, pitch);
    }

  private:
    static constexpr i64 BURST = 8;          // cache lines prefetched at a time
    static constexpr i64 SHORTEST_TURN = 8;  // steps between two bursts, which would otherwise hold up the arithmetic
    static constexpr i64 CROWDING_BYTES = 2048;  // rows a multiple of this apart fall in two of the first cache's sets
    static constexpr i64 SHORT_CHAIN = 64;

    // Short chains come back to the sums so often that these are kept in scratch, out of reach of the other
    // threads' prefetchers. This is their pitch there, or 0.
    i64 own_pitch(i64 columns) const { return chain_ <= SHORT_CHAIN && chain_ == depth_ ? odd_lines<T>(columns) : 0; }

    void multiply_chain(const Matrix& x, T* x_copy, const WeightStrips<T>& strips, const Block<T>& block, Range chain,
                        Range next_chain) const {
        const bool first = chain.first == block.depth.first, last = next_chain.count <= 0;
        const Range rows = block.rows, columns = block.columns, first_group = strips.group_at(columns.first);
        const Split tiles(rows, TILE_ROWS);
        // Rows that would crowd a few of the cache's sets are copied, if they are read again.
        const bool may_stay = x.stride * sizeof(T) % CROWDING_BYTES != 0 || first_group.count == columns.count;
        const bool by_tiles = x_streams_ && tiles.count > 1;
        const Rows<T> x_rows = x.provide(by_tiles ? tiles[0] : rows, chain, may_stay, x_copy, x_pitch_);

        Tile<T> tile;
        tile.x.pitch = x_rows.pitch;
        tile.depth = chain.count;
        tile.clamp = last ? block.clamp : nullptr;
        tile.sweeps = strips.sweeps() && !cached_;
        tile.pitch = block.pitch;
        tile.addend_pitch = first ? 0 : block.pitch;
        for (Range group = first_group; group.count > 0; group = strips.group_at(group.end())) {
            const auto [weights, kernels] = strips.provide(group, chain, last);
            const i64 column = group.first - columns.first, strip_count = strips.strips_in(group);
            const bool brings_x = by_tiles && column == 0;
            Region next;
            if (!cached_ && !strips.streams())
                next = group.end() < columns.end() ? strips.region(strips.group_at(group.end()), chain)
                                                   : strips.region(first_group, next_chain);
            const i64 lines = next.lines() + (brings_x ? x.region(rows, chain).lines() : 0);
            const i64 turns = lines ? strip_count * pace(tile, lines / (tiles.count * strip_count)) : 0;
            tile.weights = weights;
            tile.columns = group.count;
            tile.next_weights = {next, turns * tiles.count};
            for (i64 t = 0; t < tiles.count; t++) {
                const i64 row = tiles[t].first - rows.first;
                if (brings_x) {
                    if (t) x.provide(tiles[t], chain, may_stay, x_copy + row * x_pitch_, x_pitch_);
                    tile.next_x = {t + 1 < tiles.count ? x.region(tiles[t + 1], chain) : x.region(tiles[0], next_chain),
                                   turns};
                }
                tile.x.data = x_rows.data + row * x_rows.pitch;
                tile.sums = block.sums + row * block.pitch + column;
                tile.addend = !first ? tile.sums : block.bias ? block.bias + column : nullptr;
                kernels[tiles[t].count - 1](tile);
            }
        }
    }

    // Sets how often the kernels prefetch, for so many lines in each strip. Returns their turns in a strip.
    static i64 pace(Tile<T>& tile, i64 lines) {
        const i64 turns = std::max<i64>(std::min(lines / BURST, tile.depth / SHORTEST_TURN), 1);
        tile.turn = round_up(ceil_div(tile.depth, turns), TILE_UNROLL);
        return ceil_div(tile.depth, tile.turn);
    }

    const WeightOrder order_;
    const bool cached_, x_streams_;
    const i64 chain_, depth_, x_pitch_;
};
