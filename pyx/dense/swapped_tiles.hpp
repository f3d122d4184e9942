// A block by the outer products of its transpose, for when n is too small to fill the vectors.
#pragma once
#include "dense/tiles.hpp"

template <class T>
class SwappedTiles {
  public:
    explicit SwappedTiles(const Product& product) : tiles_(swapped(product)) {}

    i64 scratch_bytes(i64 rows, i64 columns) const {
        return Arena::bytes(columns * odd_lines<T>(rows), sizeof(T)) + tiles_.scratch_bytes(columns, rows);
    }

    void run(const Matrix& x, const Matrix& weights, const Block<T>& block, Arena arena) const {
        const i64 rows = block.rows.count, columns = block.columns.count, pitch = odd_lines<T>(rows);
        T* const sums = arena.take<T>(columns * pitch);
        const Block<T> transposed{block.columns, block.rows, block.depth, nullptr, nullptr, sums, pitch};
        tiles_.run(weights, x, transposed, arena);
        for (i64 j = 0; j < columns; j++) {
            if (block.bias) update(sums + j * pitch, rows, [bias = block.bias[j]](auto sum) { return sum + bias; });
            if (block.clamp) update(sums + j * pitch, rows, *block.clamp);
        }
        if (block.pitch == 1) std::copy_n(sums, rows, block.sums);
        else transpose_lines(sums, pitch, columns, rows, block.sums, block.pitch);
    }

  private:
    static Product swapped(Product product) {
        std::swap(product.m, product.n);
        std::swap(product.x, product.weights);
        return product;
    }

    const Tiles<T> tiles_;
};
