// A block whose rows of x, and of the result, each fit in a vector, as points times a rotation do. A vector holds
// several rows end to end, and shuffles spread each of their values over that row's results.
// It adds in the order that the tiles do, so a row has the same bits in either.
#pragma once
#include "core/lanes.hpp"
#include "dense/block.hpp"

template <class T>
class ShortRows final : public Multiplier<T> {
  public:
    explicit ShortRows(const Product& product) : k_(product.k), packed_(product.packed) {}

    i64 scratch_bytes(i64 rows, i64) const override { return Arena::bytes(rows * k_, sizeof(T)); }

    void run(const Matrix& x, const Matrix& weights, const Block<T>& block, Arena arena) const override {
        const i64 k = block.depth.count, n = block.columns.count, together = L / std::max(k, n);
        T by_place[L * L];
        copy_block(weights.dtype, weights.at(0, block.depth.first), weights.step, packed_ ? 1 : weights.stride, k, n,
                   by_place, L);
        Vec<T> factors[L] = {}, bias{};
        Words row_starts = iota<int>() % WORDS;
        for (i64 row = 0; row < together; row++)
            for (i64 column = 0; column < n; column++) {
                const i64 lane = row * n + column;
                for (i64 place = 0; place < k; place++) factors[place][lane] = by_place[place * L + column];
                for (int word = 0; word < WORDS; word++) row_starts[lane * WORDS + word] += row * k * WORDS;
                if (block.bias) bias[lane] = block.bias[column];
            }

        const bool biased = block.bias, clamps = block.clamp;
        const Clamp<T> clamp = clamps ? *block.clamp : Clamp<T>{};
        const auto multiply = [&]<int N>(auto read, auto write) INLINE_LAMBDA {
            Vec<T> values[N], sums[N];
            unrolled<N>([&](int v) INLINE_LAMBDA {
                values[v] = read(v);
                sums[v] = Vec<T>{};
            });
            Words picks = row_starts;
            for (i64 place = 0; place < k; place++) {
                unrolled<N>([&](int v) INLINE_LAMBDA {
                    sums[v] = multiply_add(pick(values[v], picks), factors[place], sums[v]);
                });
                picks += WORDS;
            }
            unrolled<N>([&](int v) INLINE_LAMBDA {
                const Vec<T> sum = biased ? sums[v] + bias : sums[v];
                write(v, clamps ? clamp(sum) : sum);
            });
        };
        const T* from = x.provide(block.rows, block.depth, x.stride == k, arena.rest<T>(), k).data;
        T* to = block.sums;
        i64 left = block.rows.count;
        const auto advance = [&](i64 rows) INLINE_LAMBDA {
            left -= rows;
            from += rows * k;
            to += rows * n;
        };
        // Whole vectors reach into later rows, so the last few rows go lane by lane.
        while (left >= (AT_ONCE - 1) * together + L) {
            multiply.template operator()<AT_ONCE>([=](int v) INLINE_LAMBDA { return load(from + v * together * k); },
                                                  [=](int v, Vec<T> sum)
                                                      INLINE_LAMBDA { store(to + v * together * n, sum); });
            advance(AT_ONCE * together);
        }
        while (left) {
            const i64 rows = std::min(left, together);
            multiply.template operator()<1>([=](int) INLINE_LAMBDA { return load_first(from, rows * k); },
                                            [=](int, Vec<T> sum) INLINE_LAMBDA { store_first(to, sum, rows * n); });
            advance(rows);
        }
    }

  private:
    using Words = Vec<int>;  // AVX2 shuffles by a variable only in units of these
    static constexpr int L = LANES<T>, WORDS = sizeof(T) / sizeof(int);
    static constexpr int AT_ONCE = 4;  // vectors, whose sums hide each other's latency

    // Word i of the result is word picks[i] of the values.
    ALWAYS_INLINE static Vec<T> pick(Vec<T> values, Words picks) { return Vec<T>(permute(Words(values), picks)); }

    const i64 k_;
    const bool packed_;
};
