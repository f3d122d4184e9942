// What the kernels that are led by an index share: checking its values, and counting things into its bins.
#pragma once
#include <atomic>

#include "core/access.hpp"
#include "core/range.hpp"

// Set by any thread, and read once they have all finished or as a hint to stop.
class Flag {
  public:
    void raise() { raised_.store(true, std::memory_order_relaxed); }
    explicit operator bool() const { return raised_.load(std::memory_order_relaxed); }

  private:
    std::atomic<bool> raised_ = false;
};

// Whether no value is less than the one before.
inline bool ascends(const i64* values, i64 count) {
    Vec<i64> falls{};
    each_vector<i64>(count - 1, [&](i64 i, auto access)
                                    INLINE_LAMBDA { falls |= access.get(values + i + 1) < access.get(values + i); });
    return !any_lane(falls);
}

inline void count_up(i64* values, Range range) {
    each_vector<i64>(range.count, [=](i64 i, auto access)
                                      INLINE_LAMBDA { access.put(values + i, iota<i64>() + (range.first + i)); });
}

// Whether each value is one more than the one before.
inline bool are_consecutive(const i64* values, i64 count) {
    if (values[count - 1] - values[0] != count - 1) return false;
    Vec<i64> jumps{};
    each_vector<i64>(count - 1, [&](i64 i, auto access) INLINE_LAMBDA {
        jumps |= (access.get(values + i + 1) - access.get(values + i) != 1) & (iota<i64>() < count - 1 - i);
    });
    return !any_lane(jumps);
}

// Calls use(k, fetch(k)) for each k below `count`, with each fetch made N steps early. It is for loops whose stores go
// where a load says. A CPU that may not let loads pass stores of unknown address, as is usual in the cloud, would
// otherwise take the steps one at a time.
template <int N = 8, class Fetch, class Use>
ALWAYS_INLINE void fetching_ahead(i64 count, Fetch fetch, Use use) {
    i64 k = 0;
    if (N > 1 && count >= 2 * N) {
        decltype(fetch(k)) early[N];
        unrolled<N>([&](int i) INLINE_LAMBDA { early[i] = fetch(i); });
        for (; k + N <= count; k += N) {
            const i64 next = std::min(k + N, count - N);
            unrolled<N>([&](int i) INLINE_LAMBDA {
                use(k + i, early[i]);
                early[i] = fetch(next + i);
                asm volatile("" : "+r"(early[i]));  // or the compiler would put it off
            });
        }
    }
    for (; k < count; k++) use(k, fetch(k));
}

// Counts things into bins: calls visit(k, counts[bin_of(k)]++) for each k below `count`.
template <class BinOf, class Visit>
ALWAYS_INLINE void tally(i64 count, BinOf bin_of, i64* counts, Visit visit) {
    fetching_ahead(count, bin_of, [=](i64 k, i64 bin) INLINE_LAMBDA { visit(k, counts[bin]++); });
}
