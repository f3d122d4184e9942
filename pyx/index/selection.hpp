// Finds the term of a given rank, and the next one, among terms that are not NaN.
#pragma once
#include "core/access.hpp"
#include "core/reducers.hpp"

template <class T>
struct Neighbours {
    T low, high;
};

template <class T>
class Selection {
    using Highest = Extreme<T, true>;
    using Lowest = Extreme<T, false>;
    static constexpr int N = LANES<T>;

  public:
    // Reorders the terms. After the last rank, `high` is the highest value that there is.
    static Neighbours<T> of(T* terms, i64 count, i64 rank) {
        T above = Lowest::template identity<T>();  // the least of the terms that were left behind at the top
        for (u64 random = count; count > std::max(4 * N, 16);) {
            const T pivot = pivot_of(terms, count, random);
            i64 below = partition(terms, count, [=](T term) { return term < pivot; });
            if (rank < below) {
                count = below, above = pivot;
                continue;
            }
            if (!below) {  // the pivot is the least, so set its copies aside
                below = partition(terms, count, [=](T term) { return term == pivot; });
                if (rank + 1 < below) return {pivot, pivot};
                if (rank < below)
                    return {pivot, below < count ? *std::min_element(terms + below, terms + count) : above};
            }
            terms += below, count -= below, rank -= below;
        }
        const Neighbours<T> found = by_counting(terms, count, rank);
        return {found.low, rank + 1 < count ? found.high : above};
    }

  private:
    // The median of three at scattered places, so that no usual order of the terms is slow.
    static T pivot_of(const T* terms, i64 count, u64& random) {
        const auto next = [&] {
            random = random * 6364136223846793005 + 1442695040888963407;
            return terms[u64((unsigned __int128)(random)*u64(count) >> 64)];
        };
        const T a = next(), b = next(), c = next();
        return std::max(std::min(a, b), std::min(std::max(a, b), c));
    }

    // Moves the terms that pass the test to the front, with no branch. Returns how many they are.
    static i64 partition(T* terms, i64 count, auto test) {
        i64 front = 0;
#pragma GCC unroll 4
        for (i64 k = 0; k < count; k++) {
            const T term = terms[k];
            terms[k] = terms[front], terms[front] = term;
            front += test(term);
        }
        return front;
    }

    // The term of rank r is the highest of those that at most r others lie below.
    static Neighbours<T> by_counting(const T* terms, i64 count, i64 rank) {
        Vec<T> low = Highest::identity(), high = low;
        for (i64 first = 0; first < count; first += N) {
            const Vec<T> own = load_first(terms + first, std::min<i64>(count - first, N));
            Vec<Bits<T>> below = iota<Bits<T>>() < Bits<T>(count - first) ? 0 : Bits<T>(count + 1);
            for (i64 k = 0; k < count; k++) below = own > terms[k] ? below + 1 : below;
            low = below <= Bits<T>(rank) ? larger(own, low) : low;
            high = below <= Bits<T>(rank + 1) ? larger(own, high) : high;
        }
        return {across_lanes<Highest>(low)[0], across_lanes<Highest>(high)[0]};
    }
};
