// Sorts each lane of some vectors, by a fixed sequence of minima and maxima.
#pragma once
#include <array>
#include <bit>

#include "core/arithmetic.hpp"
#include "core/range.hpp"

constexpr int SORTED_AT_ONCE = REGISTERS / 2;  // rows, in registers

namespace network {

struct Comparator {
    int low, high;
};

struct Network {
    std::array<Comparator, SORTED_AT_ONCE * SORTED_AT_ONCE / 2> comparators{};
    int count = 0;

    // Compares each row that has `wanted` for its `bit` with the one `distance` after it.
    constexpr void exchange(int bit, int wanted, int distance) {
        for (int i = 0; i + distance < SORTED_AT_ONCE; i++) {
            if ((i & bit) != wanted) continue;
            comparators[count] = {i, i + distance};
            count++;
        }
    }
};

// Batcher's merge exchange: Knuth's algorithm 5.2.2M.
constexpr Network SORT = [] {
    Network network;
    for (int bit = SORTED_AT_ONCE / 2; bit > 0; bit /= 2) {
        network.exchange(bit, 0, bit);
        for (int reach = SORTED_AT_ONCE / 2; reach > bit; reach /= 2) network.exchange(bit, bit, reach - bit);
    }
    return network;
}();

// Sorts rows that are bitonic: they rise and then fall, or are a rotation of such.
constexpr Network MERGE = [] {
    Network network;
    for (int bit = SORTED_AT_ONCE / 2; bit > 0; bit /= 2) network.exchange(bit, 0, bit);
    return network;
}();

template <class V>
ALWAYS_INLINE void order(V& low, V& high) {
    const V first = low, second = high;
    low = smaller(first, second);
    high = larger(first, second);
}

template <const Network& NETWORK, class V>
[[gnu::noinline]] void in_registers(V* rows) {
    V held[SORTED_AT_ONCE];
    unrolled<SORTED_AT_ONCE>([&](int i) INLINE_LAMBDA { held[i] = rows[i]; });
    unrolled<NETWORK.count>([&](auto k) INLINE_LAMBDA {
        constexpr Comparator PAIR = NETWORK.comparators[k];
        order(held[PAIR.low], held[PAIR.high]);
    });
    unrolled<SORTED_AT_ONCE>([&](int i) INLINE_LAMBDA { rows[i] = held[i]; });
}

// Sorts bitonic rows, but only as far as it takes to put the right values in the `wanted` ones.
template <class V>
void merge(V* rows, i64 count, Range wanted) {
    if (wanted.end() <= 0 || wanted.first >= count) return;
    if (count == SORTED_AT_ONCE) return in_registers<MERGE>(rows);
    const i64 half = std::bit_ceil(u64(count)) / 2;
    for (i64 i = 0; i < count - half; i++) order(rows[i], rows[half + i]);
    merge(rows, half, wanted);
    merge(rows + half, count - half, {wanted.first - half, wanted.count});
}

}  // namespace network

// Batcher's bitonic sort of a multiple of `SORTED_AT_ONCE` rows, as if the highest value filled a power of two. Only
// the `wanted` rows are sure to be right.
template <class V>
void sort_rows(V* rows, i64 count, Range wanted) {
    if (count == SORTED_AT_ONCE) return network::in_registers<network::SORT>(rows);
    const i64 half = std::bit_ceil(u64(count)) / 2;
    sort_rows(rows, half, {0, half});
    sort_rows(rows + half, count - half, {0, half});
    for (i64 i = 0; i < count - half; i++) network::order(rows[half - 1 - i], rows[half + i]);
    network::merge(rows, half, wanted);
    network::merge(rows + half, count - half, {wanted.first - half, wanted.count});
}
