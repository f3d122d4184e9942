// Quantiles and ranks, found without moving any term. `each(visit)` calls `visit(key, place)` for a thread's share of
// the terms.
#pragma once
#include "reducers.cuh"

// ---- Keys: unsigned integers of 32 or 64 bits in the order of the terms. NaN has the greatest.

template <class Key>
constexpr Key GREATEST = ~Key(0);
template <class Key>
constexpr Key TOP_BIT = ~(GREATEST<Key> >> 1);

template <class Key>
INLINE Key key_of(const void* from, int dtype, i64 offset) {
    if (dtype < FLOAT16) return Key(read_integer(from, dtype, offset)) ^ (is_signed(dtype) ? TOP_BIT<Key> : 0);
    const auto ordered = [](auto x) {
        const Key bits = bits_as<Key>(x + 0);  // adding 0 makes -0 tie with 0
        return x != x ? GREATEST<Key> : bits & TOP_BIT<Key> ? ~bits : bits | TOP_BIT<Key>;
    };
    if constexpr (same<Key, u32>) return ordered(read_as<float>(from, dtype, offset));
    else return ordered(read_as<double>(from, dtype, offset));
}

template <class Key>
INLINE auto real_of(Key key) {
    const Key bits = key & TOP_BIT<Key> ? key ^ TOP_BIT<Key> : ~key;
    if constexpr (same<Key, u32>) return bits_as<float>(bits);
    else return bits_as<double>(bits);
}

// The greatest key of a term that is not NaN.
template <class Key>
INLINE Key last_number(int dtype) {
    return GREATEST<Key> - (dtype >= FLOAT16);
}

// ---- From the one or two terms that are read to the result

template <class Index>
struct Rank {
    Index lower;
    double weight;  // of the next term

    INLINE Rank(const Quantile& quantile, Index count) {
        const double exact = (count - 1) * quantile.q;
        lower = quantile.method == HIGHER ? ceil(exact) : quantile.method == NEAREST ? rint(exact) : floor(exact);
        weight = quantile.method == LINEAR ? exact - lower : quantile.method == MIDPOINT && exact > lower ? 0.5 : 0;
    }
};

template <class Index>
INLINE bool is_missing(const Quantile& quantile, const Results& results, Index numbers, Index terms) {
    return numbers == 0 || numbers < results.min_count || (numbers < terms && !quantile.skips_nan);
}

INLINE double between(double low, double high, double weight) {
    if (fabs(low) == infinity() || fabs(high) == infinity()) return low + high;
    return high - low == infinity() ? low * (1 - weight) + high * weight : low + (high - low) * weight;
}

// In fixed point, since a double would lose the low bits of large integers.
OUTLINE void write_between(void* to, int dtype, i64 offset, bool is_uint64, i64 low, u64 gap, double weight) {
    const u64 upper = weight * 0x1p64, lower = (weight * 0x1p64 - upper) * 0x1p64;
    const u64 rest = gap * upper + __umul64hi(gap, lower), whole = low + __umul64hi(gap, upper) + (rest < gap * upper);
    if (dtype >= FLOAT16)
        return write_any(to, dtype, offset, (is_uint64 ? double(whole) : double(i64(whole))) + rest * 0x1p-64);
    const u64 nearest = whole + (rest > TOP_BIT<u64> - whole % 2);
    write_any(to, dtype, offset, is_uint64 ? i64(lesser(nearest, highest(dtype))) : saturated(nearest, dtype));
}

template <class Key>
INLINE void store_quantile(const Results& results, int source, i64 offset, Key low, Key high, double weight) {
    if (!results.values) return;
    if (source < FLOAT16) {
        const i64 integer = u64(low) - (is_signed(source) ? TOP_BIT<Key> : 0);
        write_between(results.values, results.dtype, offset, source == UINT64, integer, high - low, weight);
    } else if (weight == 0) {
        write_as(results.values, results.dtype, offset, real_of(low));
    } else {
        write_any(results.values, results.dtype, offset, between(real_of(low), real_of(high), weight));
    }
}

// Of a term that so many of the `numbers` lie below, and so many do not exceed.
INLINE void store_rank(const Quantile& quantile, const Results& results, i64 offset, i64 below, i64 up_to,
                       i64 numbers) {
    const double twice = below + up_to;
    const double rank = quantile.wanted == OF_RANK ? (twice + 1) / 2 : (twice - numbers) / larger<i64>(numbers - 1, 1);
    write_any(results.values, results.dtype, offset, rank);
}

// ---- Selection, by one thread or by several that share the terms

struct Alone {
    static constexpr int lane = 0;

    template <class T, class Join>
    INLINE T pooled(T own, Join) const {
        return own;
    }
};

// A warp, or the whole block.
struct Team {
    int lanes, lane;
    i64 number;

    INLINE Team(int size) : lanes(size), lane(threadIdx.x & (size - 1)) {
        number = size == WARP ? thread_number() / WARP : blockIdx.x;
    }

    template <class T, class Join>
    INLINE T pooled(T own, Join join) const {
        __shared__ T of_warps[THREADS / WARP];
        own = over_lanes(own, WARP, join);
        if (lanes == WARP) return own;
        if (lane % WARP == 0) of_warps[lane / WARP] = own;
        __syncthreads();
        own = of_warps[0];
        for (int warp = 1; warp < THREADS / WARP; ++warp) own = join(own, of_warps[warp]);
        __syncthreads();
        return own;
    }
};

template <class Key, class Index>
struct Split {
    Index count;       // of the keys up to the pivot
    Key below, above;  // the greatest of those, and the least of the others
};

template <class Index, class Key, class Each, class Threads>
INLINE Split<Key, Index> split_at(Key pivot, Each each, const Threads& threads) {
    Split<Key, Index> own = {0, 0, GREATEST<Key>};
    each([&](Key key, Index) {
        own.count += key <= pivot;
        own.below = larger<Key>(own.below, key <= pivot ? key : 0);
        own.above = lesser(own.above, key <= pivot ? GREATEST<Key> : key);
    });
    return {threads.pooled(own.count, [](Index a, Index b) { return a + b; }),
            threads.pooled(own.below, [](Key a, Key b) { return larger(a, b); }),
            threads.pooled(own.above, [](Key a, Key b) { return lesser(a, b); })};
}

// Bisection of the keys up to `high`. Each bound moves to a key that exists, so it takes about log2(terms) passes,
// and never more than a key has bits.
template <class Index, class Key, class Each, class Threads>
INLINE Key key_of_rank(Index rank, Key high, Each each, const Threads& threads) {
    Key low = 0;
    while (low < high) {
        const auto split = split_at<Index, Key>(low + (high - low) / 2, each, threads);
        if (split.count > rank) high = split.below;
        else low = split.above;
    }
    return high;
}

// Stores the quantile, and as its position the place of the term read. Equal terms rank by place.
template <class Key, class Index, class Each, class Threads>
INLINE void select(const Quantile& quantile, const Results& results, int source, i64 offset, Each each,
                   const Threads& threads) {
    const auto numbers = split_at<Index>(last_number<Key>(source), each, threads);
    const Index terms = source < FLOAT16 ? numbers.count : split_at<Index>(GREATEST<Key>, each, threads).count;
    if (is_missing(quantile, results, numbers.count, terms)) {
        if (threads.lane == 0) store_missing(results, offset);
        return;
    }
    const Rank<Index> rank(quantile, numbers.count);
    const Key low = key_of_rank(rank.lower, numbers.below, each, threads);
    Key high = low;
    if (rank.weight > 0) {
        const auto split = split_at<Index>(low, each, threads);
        if (split.count == rank.lower + 1) high = split.above;
    }
    if (threads.lane == 0) store_quantile(results, source, offset, low, high, rank.weight);
    if (!results.extra) return;

    const auto equals = [&](auto visit) {
        each([&](Key key, Index place) {
            if (key == low) visit(u64(place), place);
        });
    };
    const Index smaller = low ? split_at<Index, Key>(low - 1, each, threads).count : 0;
    const u64 place = key_of_rank(rank.lower - smaller, GREATEST<u64>, equals, threads);
    if (threads.lane == 0) results.extra[offset] = place;
}

// Stores the rank of the term that has the last place. Each thread meets its places in rising order.
template <class Key, class Index, class Each, class Threads>
INLINE void rank_last(const Quantile& quantile, const Results& results, int source, i64 offset, Each each,
                      const Threads& threads) {
    const auto most = [&](auto own) { return threads.pooled(own, [](auto a, auto b) { return larger(a, b); }); };
    const auto total = [&](Index own) { return threads.pooled(own, [](Index a, Index b) { return a + b; }); };
    Index last_place = -1, below = 0, up_to = 0, numbers = 0;
    Key last = 0;
    each([&](Key key, Index place) {
        last = key;
        last_place = place;
    });
    last = most(most(last_place) == last_place ? last : 0);
    each([&](Key key, Index) {
        below += key < last;
        up_to += key <= last;
        numbers += key <= last_number<Key>(source);
    });
    below = total(below);
    up_to = total(up_to);
    numbers = total(numbers);
    if (threads.lane > 0) return;
    if (last > last_number<Key>(source) || is_missing(quantile, results, numbers, numbers))
        store_missing(results, offset);
    else store_rank(quantile, results, offset, below, up_to, numbers);
}

// ---- Batcher's merge exchange, unrolled so that the keys stay in registers

template <int Distance, int Bit, int Wanted, class Key, int N>
INLINE void exchange(Key (&keys)[N]) {
#pragma unroll
    for (int i = 0; i + Distance < N; ++i) {
        if ((i & Bit) != Wanted) continue;
        const Key a = keys[i], b = keys[i + Distance];
        keys[i] = lesser(a, b), keys[i + Distance] = a < b ? b : a;
    }
}

// `Top` is the largest power of two below N.
template <int Top, int Bit = Top, int Reach = Top, class Key, int N>
INLINE void sort_keys(Key (&keys)[N]) {
    if constexpr (Reach == Top) exchange<Bit, Bit, 0>(keys);
    if constexpr (Reach > Bit) {
        exchange<Reach - Bit, Bit, Bit>(keys);
        sort_keys<Top, Bit, Reach / 2>(keys);
    } else if constexpr (Bit > 1) {
        sort_keys<Top, Bit / 2>(keys);
    }
}
