// Finds the term of a given rank, and the next one, among terms that are not NaN.
#pragma once
#include <bit>
#include <span>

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
    static constexpr int FEW = std::max(3 * N, 16);  // terms, which are each compared with all the others
    static constexpr i64 LEAST_SAMPLE = 16, MOST_SAMPLE = 512;
    static constexpr size_t FEW_RANKS = 3;  // which are found sooner one by one

  public:
    // As Floyd and Rivest do, each round brackets the rank by two terms of a sample. It keeps the terms on the rank's
    // side of those, in `scratch`. That has room for all, and may be `terms`.
    static Selected<T> of(const T* terms, i64 count, i64 rank, T* scratch) {
        T above = Lowest::template identity<T>();  // the least of the terms that were left behind at the top
        for (; count > FEW; terms = scratch) {
            const auto [least, most] = bracket(terms, count, rank);
            const auto [below, up_to_least, under_most] = counts_about(terms, count, least, most);
            if (rank < below) {
                count = keep_if(terms, count, scratch, [least = least](V x) INLINE_LAMBDA { return x < least; });
                above = least;
            } else if (rank < up_to_least) {
                return {least, rank + 1 < up_to_least ? least : next_above(terms, count, least, above), rank - below};
            } else if (rank < under_most) {
                count = keep_if(terms, count, scratch,
                                [least = least, most = most](V x) INLINE_LAMBDA { return (x > least) & (x < most); });
                above = most;
                rank -= up_to_least;
            } else {
                const i64 kept = keep_if(terms, count, scratch, [least = least, most = most](V x) INLINE_LAMBDA {
                    return (x > least) & (x >= most);
                });
                rank -= count - kept;
                count = kept;
            }
        }
        const auto [low, high] = by_counting(terms, count, rank, rank + 1);
        const i64 less = count_if(terms, count, [low = low](V x) INLINE_LAMBDA { return x < low; });
        return {low, rank + 1 < count ? high : above, rank - less};
    }

    // The same for several ranks, which ascend, and are used up. The terms are split for them all, until few are left
    // on a side. `upper` may be `terms`. It has room for all, and so has `lower` unless there is one rank.
    static void of_several(const T* terms, i64 count, std::span<i64> ranks, Selected<T>* found, T* upper, T* lower) {
        for (; ranks.size() > FEW_RANKS; terms = upper) {
            const T pivot = count > FEW ? bracket(terms, count, count / 2).least : terms[count / 2];
            const i64 less = keep_if(terms, count, lower, [=](V x) INLINE_LAMBDA { return x < pivot; });
            const i64 more = keep_if(terms, count, upper, [=](V x) INLINE_LAMBDA { return x > pivot; });
            const i64 left = count - more;
            size_t done = std::lower_bound(ranks.begin(), ranks.end(), less) - ranks.begin();
            of_several(lower, less, ranks.first(done), found, lower, upper + more);
            for (size_t k = 0; k < done; k++) found[k].high = smaller(found[k].high, pivot);
            for (; done < ranks.size() && ranks[done] < left; done++) {
                const T high =
                    ranks[done] + 1 < left ? pivot : next_above(upper, more, pivot, Lowest::template identity<T>());
                found[done] = {pivot, high, ranks[done] - less};
            }
            ranks = ranks.subspan(done);
            for (i64& rank : ranks) rank -= left;
            found += done;
            count = more;
        }
        for (size_t k = 0; k < ranks.size(); k++)
            found[k] = of(terms, count, ranks[k], k + 1 < ranks.size() ? lower : upper);
    }

  private:
    struct Pair {
        T least, most;
    };

    // How many terms are less than `least`, at most `least`, and less than `most`.
    ALWAYS_INLINE static std::array<i64, 3> counts_about(const T* terms, i64 count, T least, T most) {
        std::array<i64, 3> counts{};
        each_vector_of(terms, count, [&](V x, unsigned lanes, auto) INLINE_LAMBDA {
            counts[0] += std::popcount(lane_bits(x < least) & lanes);
            counts[1] += std::popcount(lane_bits(x <= least) & lanes);
            counts[2] += std::popcount(lane_bits(x < most) & lanes);
        });
        return counts;
    }

    // The least term above `value`, or else `above`.
    static T next_above(const T* terms, i64 count, T value, T above) {
        V least = splat(above);
        each_vector<T>(count, [&](i64 i, auto access) INLINE_LAMBDA {
            const V x = access.get(terms + i);
            least = (x > value) & (iota<Bits<T>>() < Bits<T>(std::min<i64>(count - i, N))) ? smaller(x, least) : least;
        });
        return across_lanes<Lowest>(least)[0];
    }

    // The sample is from scattered places, so that no usual order of the terms is slow. A rank in it strays from its
    // due by about half the root of its size. A miss costs a round, which only a long one is worth guarding against.
    static Pair bracket(const T* terms, i64 count, i64 rank) {
        const i64 size = std::clamp<i64>(i64(std::sqrt(float(count))) / 2, LEAST_SAMPLE, MOST_SAMPLE);
        const double step = double(count) / double(size), margin = std::sqrt(float(size)) * (size > FEW ? 1 : 0.5);
        T sample[MOST_SAMPLE], scratch[MOST_SAMPLE];
        const i64 whole_step = i64(step);
        for (i64 k = 0; k < size; k++) {
            const u64 jitter = std::uint16_t((k + count) * 40503);  // a fraction, by Fibonacci hashing
            sample[k] = terms[k * whole_step + i64(jitter * whole_step >> 16)];
        }
        const double due = double(rank) / step;
        const i64 low = std::max<i64>(i64(due - margin), 0), high = std::min<i64>(i64(due + margin), size - 1);
        if (size <= FEW) return by_counting(sample, size, low, high);
        return {of(sample, size, low, scratch).low, of(sample, size, high, scratch).low};
    }

    // The terms of two ranks. That of rank r is the highest of those that at most r others lie below.
    static Pair by_counting(const T* terms, i64 count, i64 first_rank, i64 second_rank) {
        constexpr int VECTORS = FEW / N;
        V own[VECTORS];
        Vec<Bits<T>> below[VECTORS];
        unrolled<VECTORS>([&](int v) INLINE_LAMBDA {
            const i64 first = std::min<i64>(v * N, count);
            own[v] = load_first(terms + first, std::min<i64>(count - first, N));
            below[v] = iota<Bits<T>>() < Bits<T>(count - first) ? 0 : Bits<T>(count + 1);
        });
        for (i64 k = 0; k < count; k++)
            unrolled<VECTORS>([&](int v) INLINE_LAMBDA { below[v] = own[v] > terms[k] ? below[v] + 1 : below[v]; });
        const auto of_rank = [&](i64 rank) INLINE_LAMBDA {
            V found = Highest::identity();
            unrolled<VECTORS>([&](int v)
                                  INLINE_LAMBDA { found = below[v] <= Bits<T>(rank) ? larger(own[v], found) : found; });
            return across_lanes<Highest>(found)[0];
        };
        return {of_rank(first_rank), of_rank(second_rank)};
    }
};
