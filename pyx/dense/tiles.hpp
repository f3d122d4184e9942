// A block by outer products. For each chain of k, the block's rows of x meet the weights one
// group of strips at a time. Whatever comes next is fetched meanwhile.
#pragma once
#include "dense/weight_strips.hpp"

template <class T>
class Tiles {
  public:
    explicit Tiles(const Product& product)
        : order_(order_of(product)),
          cached_(double(product.n) * product.k * size_of(product.weights.dtype) <= CACHED_BYTES),
          x_may_stay_(may_stay(product)),
          column_unit_(std::max(PANEL, tile_vectors(product.m) * LANES<T>)),
          chain_(order_ == WeightOrder::along_n ? sweeping_chain(product.m, product.n) : LONGEST_CHAIN),
          depth_(std::min(product.k, chain_)),
          x_pitch_(odd_lines<T>(depth_)) {}

    BlockLimits limits() const {
        return {.most_rows = 264,
                .most_columns = 4096,
                .row_unit = TILE_ROWS,
                .column_unit = column_unit_,
                .row_cost = 16,
                .column_cost = order_ == WeightOrder::packed ? 2.0 : 12.0,
                .block_cost = chain_ < LONGEST_CHAIN ? 4000.0 : 100.0,  // narrow blocks cut a sweep short
                .chain = chain_};
    }

    i64 scratch_bytes(i64 rows, i64 columns) const {
        return (rows * (own_pitch(columns) + x_pitch_) + WeightStrips<T>::scratch_size(depth_, columns)) * sizeof(T);
    }

    void run(const Matrix& x, const Matrix& weights, Block<T> block, char* scratch) const {
        const auto [rows, columns, depth, bias, clamp, sums, pitch] = block;
        const i64 length = even_piece(depth.count, chain_, TILE_UNROLL), own = own_pitch(columns.count);
        T *const x_copy = reinterpret_cast<T*>(scratch), *const own_sums = x_copy + rows.count * x_pitch_;
        const WeightStrips<T> strips(weights, order_, rows.count, columns, length, own_sums + rows.count * own);
        if (own) block.sums = own_sums, block.pitch = own;
        for (i64 start = depth.first; start < depth.end(); start += length) {
            const Rows<T> x_rows = x.provide(rows, depth.from(start, length), x_may_stay_, x_copy, x_pitch_);
            multiply_chain(x, x_rows, strips, block, depth.from(start, length), depth.from(start + length, length));
        }
        if (own) copy_lines(own_sums, own, 1, rows.count, columns.count, sums, pitch);
    }

  private:
    static constexpr i64 BURST = 8;  // cache lines prefetched at a time

    static WeightOrder order_of(const Product& product) {
        if (product.packed) return WeightOrder::packed;
        const bool along_n = product.weights.step != 1 && product.weights.axes[0].stride == 1;
        const i64 least_bytes = product.m <= WeightStrips<T>::FEW_ROWS ? 256 : 1024;
        return along_n && product.n * i64(sizeof(T)) > least_bytes ? WeightOrder::along_n : WeightOrder::other;
    }

    // A copy of x pays if it draws long rows from memory, or spreads rows that would share the cache's sets.
    static bool may_stay(const Product& product) {
        const bool cached = double(product.m) * product.k * sizeof(T) <= CACHED_BYTES;
        return (cached || product.k * sizeof(T) <= 512) && product.x.axes[0].stride * sizeof(T) % 2048 != 0;
    }

    // A short chain lets a group hold long runs of n, which is what matters while the rows are few.
    static i64 sweeping_chain(i64 rows, i64 n) {
        if (rows <= WeightStrips<T>::FEW_ROWS) return n < 512 ? 32 : 8;
        return round_up(2 * std::min(rows, LONGEST_CHAIN / 2), 8);
    }

    // Short chains come back to the sums so often that these are kept in scratch, out of reach of the other
    // threads' prefetchers. This is their pitch there, or 0.
    i64 own_pitch(i64 columns) const { return chain_ <= 64 && chain_ == depth_ ? odd_lines<T>(columns) : 0; }

    void multiply_chain(const Matrix& x, Rows<T> x_rows, const WeightStrips<T>& strips, const Block<T>& block,
                        Range chain, Range next_chain) const {
        const bool first = chain.first == block.depth.first, last = next_chain.count <= 0;
        const Range rows = block.rows, columns = block.columns, first_group = strips.group_at(columns.first);
        const Split heights(rows.count, TILE_ROWS);
        // Where few groups share the cost of reading x, half of the tiles fetch its next chain instead of weights.
        const i64 groups = ceil_div(columns.count, first_group.count);
        const i64 x_fetchers = !last && groups <= 16 && heights.count >= 4 ? heights.count / 2 : 0;
        const i64 x_share = x_fetchers ? ceil_div(rows.count, groups) : 0;

        Tile<T> tile;
        tile.depth = chain.count, tile.pitch = block.pitch, tile.addend_pitch = first ? 0 : block.pitch;
        tile.clamp = last ? block.clamp : nullptr;
        Range group = first_group;
        for (i64 x_row = rows.first; group.count > 0; x_row += x_share) {
            const auto [weights, kernels] = strips.provide(group, chain);
            const Range next_group = strips.group_at(group.end());
            const i64 column = group.first - columns.first;
            tile.x = x_rows, tile.weights = weights, tile.columns = group.count, tile.sums = block.sums + column;
            if (!cached_ && !strips.streams())
                fetch(tile, (heights.count - x_fetchers) * strips.strips_in(group),
                      next_group.count > 0 ? strips.region(next_group, chain) : strips.region(first_group, next_chain));
            for (i64 t = 0; t < heights.count; t++) {
                if (t == heights.count - x_fetchers)
                    fetch(tile, x_fetchers * strips.strips_in(group), x.region(rows.from(x_row, x_share), next_chain));
                tile.addend = !first ? tile.sums : block.bias ? block.bias + column : nullptr;
                kernels[heights[t] - 1](tile);
                tile.x.data += heights[t] * x_rows.pitch, tile.sums += heights[t] * block.pitch;
            }
            group = next_group;
        }
    }

    // Spreads the prefetching of a region over the next strips that the kernels multiply.
    static void fetch(Tile<T>& tile, i64 strips, Region region) {
        const i64 turns = std::max<i64>(std::min(region.lines() / (strips * BURST), tile.depth / 8), 1);
        tile.turn = round_up(ceil_div(tile.depth, turns), TILE_UNROLL);
        tile.next = {region, strips * ceil_div(tile.depth, tile.turn)};
    }

    const WeightOrder order_;
    const bool cached_, x_may_stay_;
    const i64 column_unit_, chain_, depth_, x_pitch_;
};
