// From what an index array holds to a slot.
#pragma once
#include "numbers.cuh"

template <class Index>
constexpr Index DROPPED = Index(1ull << (8 * sizeof(Index) - 1));

// One branch for all N, so that the loads overlap.
template <int N>
INLINE void fetch(const Indices& indices, const Offsets (&offsets)[N], i64 (&values)[N]) {
    const auto each = [&](auto read_one) {
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = read_one(offsets[i].at[0]);
    };
    if (indices.dtype == INT64) each([&](i64 at) { return static_cast<const i64*>(indices.values)[at]; });
    else if (indices.dtype == INT32) each([&](i64 at) { return static_cast<const int*>(indices.values)[at]; });
    else each([&](i64 at) { return read_integer(indices.values, indices.dtype, at); });
}

OUTLINE i64 bring_in(i64 index, bool is_signed, int mode, i64 limit) {
    const bool negative = is_signed && index < 0;
    if (mode == CLIP) return negative ? 0 : limit - 1;
    return negative ? limit - 1 - ~index % limit : u64(index) % limit;
}

// Modes that raise arrive as DROP, once `check` has passed.
INLINE i64 resolve(const Indices& indices, i64 index) {
    if (u64(index) < u64(indices.limit) || indices.mode == LOCATED) return index;
    if (indices.mode == DROP || indices.limit == 0) return DROPPED<i64>;
    return bring_in(index, indices.dtype != UINT64, indices.mode, indices.limit);
}

// A thread's share of `count` elements, with what the index holds for each. Those past the end repeat the last.
struct Share {
    static constexpr int SIZE = 4;
    Offsets offsets[SIZE];
    i64 values[SIZE] = {};

    static INLINE i64 number(int i) { return (i64(blockIdx.x) * SIZE + i) * THREADS + threadIdx.x; }

    INLINE Share(const Indices& indices, const Walk& walk, i64 count)
        : Share(indices, walk, [=](int i) { return lesser(number(i), count - 1); }) {}

    template <class Element>
    INLINE Share(const Indices& indices, const Walk& walk, Element element) {
#pragma unroll
        for (int i = 0; i < SIZE; ++i) offsets[i] = visit(walk, element(i));
        if (indices.values) fetch(indices, offsets, values);
    }
};
