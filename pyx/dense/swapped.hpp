// A block as the transpose of another method's, for when that would suit few rows better than few columns.
#pragma once
#include <memory>

#include "dense/block.hpp"

template <class T>
class Swapped final : public Multiplier<T> {
  public:
    explicit Swapped(std::unique_ptr<Multiplier<T>> inner) : inner_(std::move(inner)) {}

    i64 scratch_bytes(i64 rows, i64 columns) const override {
        return Arena::bytes(std::max(columns, G) * odd_lines<T>(rows), sizeof(T)) +
               inner_->scratch_bytes(columns, rows);
    }

    void run(const Matrix& x, const Matrix& weights, const Block<T>& block, Arena arena) const override {
        const i64 rows = block.rows.count, columns = block.columns.count, pitch = odd_lines<T>(rows);
        T* const sums = arena.take<T>(std::max(columns, G) * pitch);
        const Block<T> transposed{block.columns, block.rows, block.depth, nullptr, nullptr, sums, pitch};
        inner_->run(weights, x, transposed, arena);
        for (i64 j = 0; j < columns; j++) {
            if (block.bias) update(sums + j * pitch, rows, [bias = block.bias[j]](auto sum) { return sum + bias; });
            if (block.clamp) update(sums + j * pitch, rows, *block.clamp);
        }
        if (block.pitch == 1) return void(std::copy_n(sums, rows, block.sums));
        // Short rows that lie end to end are written as whole groups, whose surplus the next row overwrites.
        const i64 spilling = columns < G && block.pitch == columns && rows > G ? rows - 1 : 0;
        transpose_lines(sums, pitch, G, spilling, block.sums, block.pitch);
        transpose_lines(sums + spilling, pitch, columns, rows - spilling, block.sums + spilling * block.pitch,
                        block.pitch);
    }

  private:
    static constexpr i64 G = GROUP<T>;

    const std::unique_ptr<const Multiplier<T>> inner_;
};
