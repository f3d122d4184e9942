// Finds the term of a given rank, and the next one, among terms that are not NaN.
#pragma once
#include <bit>

#include "core/access.hpp"
#include "core/reducers.hpp"

template <class T>
struct Selected {
    T low, high;  // after the last rank, `high` is the highest value that there is
    i64 ties;     // the terms that equal `low` and rank before it
};

// Calls visit(values, bits, access) for each vector of terms. The bits name the lanes that hold one.
template <class T>
ALWAYS_INLINE void each_vector_of(const T* terms, i64 count, auto visit) {
    each_vector<T>(count, [&](i64 i, auto access) INLINE_LAMBDA {
        visit(access.get(terms + i), (1u << (std::is_same_v<decltype(access), Whole> ? LANES<T> : count - i)) - 1,
              access);
    });
}

// Copies the terms that pass a test to `kept`, which may be `terms` itself. Returns how many they are.
template <class T>
ALWAYS_INLINE i64 keep_if(const T* terms, i64 count, T* kept, auto test) {
    i64 length = 0;
    each_vector_of(terms, count, [&](Vec<T> values, unsigned lanes, auto access) INLINE_LAMBDA {
        const unsigned bits = lane_bits(test(values)) & lanes;
        access.put(kept + length, compress(values, bits));
        length += std::popcount(bits);
    });
    return length;
}

template <class T>
ALWAYS_INLINE i64 count_if(const T* terms, i64 count, auto test) {
    i64 found = 0;
    each_vector_of(terms, count, [&](Vec<T> values, unsigned lanes, auto) INLINE_LAMBDA {
        found += std::popcount(lane_bits(test(values)) & lanes);
    });
    return found;
}

template <class T>
class Selection {
    using Highest = Extreme<T, true>;
    using Lowest = Extreme<T, false>;
    using V = Vec<T>;
    static constexpr int N = LANES<T>;

  public:
    // Each round keeps the terms on one side of a pivot, in `scratch`. That has room for all, and may be `terms`.
    static Selected<T> of(const T* terms, i64 count, i64 rank, T* scratch) {
        T above = Lowest::template identity<T>();  // the least of the terms that were left behind at the top
        for (u64 random = count; count > std::max(3 * N, 12); terms = scratch) {
            const T pivot = pivot_of(terms, count, random);
            const auto is_less = [=](V x) INLINE_LAMBDA { return x < pivot; };
            const i64 less = count_if(terms, count, is_less);
            if (rank < less) {
                count = keep_if(terms, count, scratch, is_less), above = pivot;
                continue;
            }
            const i64 more = keep_if(terms, count, scratch, [=](V x) INLINE_LAMBDA { return x > pivot; });
            const i64 left = count - more;
            if (rank < left)
                return {pivot,
                        rank + 1 < left ? pivot
                        : more          ? *std::min_element(scratch, scratch + more)
                                        : above,
                        rank - less};
            count = more, rank -= left;
        }
        Selected<T> found = by_counting(terms, count, rank);
        if (rank + 1 == count) found.high = above;
        return found;
    }

  private:
    // The median of three at scattered places, so that no usual order of the terms is slow.
    static T pivot_of(const T* terms, i64 count, u64& random) {
        const auto next = [&] {
            random = random * 6364136223846793005 + 1442695040888963407;
            return terms[u64((unsigned __int128)(random)*u64(count) >> 64)];
        };
        const T a = next(), b = next(), c = next();
        return larger(smaller(a, b), smaller(larger(a, b), c));
    }

    // The term of rank r is the highest of those that at most r others lie below.
    static Selected<T> by_counting(const T* terms, i64 count, i64 rank) {
        V low = Highest::identity(), high = low;
        for (i64 first = 0; first < count; first += N) {
            const V own = load_first(terms + first, std::min<i64>(count - first, N));
            Vec<Bits<T>> below = iota<Bits<T>>() < Bits<T>(count - first) ? 0 : Bits<T>(count + 1);
            for (i64 k = 0; k < count; k++) below = own > terms[k] ? below + 1 : below;
            low = below <= Bits<T>(rank) ? larger(own, low) : low;
            high = below <= Bits<T>(rank + 1) ? larger(own, high) : high;
        }
        const T term = across_lanes<Highest>(low)[0];
        return {term, across_lanes<Highest>(high)[0],
                rank - count_if(terms, count, [=](V x) INLINE_LAMBDA { return x < term; })};
    }
};
