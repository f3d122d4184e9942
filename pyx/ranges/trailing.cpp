// Finds where each row's trailing window starts, and checks its times on the way.
#include <bit>

#include "ranges/kernels.hpp"

namespace {

template <class Place>
class Trailing : public Kernel {
  protected:
    explicit Trailing(const Trail& plan) : plan_(plan) {}

    // Writes the starts of some rows of the group that begins at `first`. Returns the first bad row, or their end.
    virtual i64 find(char* const* arrays, i64 first, Range rows, Place* starts) const = 0;

    const Trail plan_;

  private:
    bool run(char* const* arrays, const Team& team) const override {
        char* const* const results = arrays + plan_.times.given() + plan_.firsts.given();
        const Places firsts(plan_.firsts, arrays);
        const Buffer<i64> faults(team, plan_.tasks);
        team.run(plan_.tasks, 0, [&](i64 task, char*) {
            const Range own = piece_of(plan_.length, plan_.tasks, task);
            faults[task] = plan_.length;
            for (i64 row = own.first, end; row < own.end(); row = end) {
                const i64 first = firsts ? firsts[row] : 0;
                const auto is_in_group = [&](i64 later) { return firsts[later] == first; };
                end = firsts ? first_failing_nearby(own.from(row + 1, own.count), is_in_group) : own.end();
                const i64 done = find(arrays, std::clamp<i64>(first, 0, row), {row, end - row},
                                      reinterpret_cast<Place*>(results[0]));
                if (done == end) continue;
                faults[task] = done;
                return;
            }
        });
        *reinterpret_cast<i64*>(results[1]) = *std::min_element(+faults, faults + plan_.tasks);
        return true;
    }
};

template <class Place>
class TrailingRows : public Trailing<Place> {
  public:
    explicit TrailingRows(const Trail& plan) : Trailing<Place>(plan) {}

  private:
    i64 find(char* const*, i64 first, Range rows, Place* starts) const override {
        const Place reach = Place(std::min<u64>(this->plan_.whole_reach, this->plan_.length));
        each_vector<Place>(rows.count, [=](i64 k, auto access) INLINE_LAMBDA {
            access.put(starts + rows.first + k,
                       larger(iota<Place>() + Place(rows.first + k - reach), splat(Place(first))));
        });
        return rows.end();
    }
};

// A vector of rows at a time counts the times that are too early, among the few that follow the last row's start.
template <class Place, class T>
class TrailingTimes : public Trailing<Place> {
    using V = Vec<T>;
    static constexpr int N = LANES<T>;
    static constexpr int SPAN = N + std::max(N, 4);  // the starts of N rows seldom move further, if times are random
    static constexpr i64 CHECKED = 1024;             // rows, which are then still in cache

  public:
    explicit TrailingTimes(const Trail& plan) : Trailing<Place>(plan) {}

  private:
    i64 find(char* const* arrays, i64 first, Range rows, Place* starts) const override {
        const T* const times = reinterpret_cast<const T*>(arrays[0]);
        const T bound = earliest(splat(times[rows.first]))[0];
        i64 start = first_failing({first, rows.first - first}, [=](i64 row) { return times[row] < bound; });
        for (const Range some : PartsOf{rows, CHECKED}) {
            const i64 bad = first_bad(times, first, some);
            if (bad < some.end()) return bad;
            if (rows.end() - first >= SPAN)
                start = count<SPAN>(times, start, some, {first, rows.end() - first}, starts);
            else start = count<0>(times, start, some, {first, rows.end() - first}, starts);
        }
        return rows.end();
    }

    // The earliest time that counts for each of these.
    ALWAYS_INLINE V earliest(V times) const {
        const Trail& plan = this->plan_;
        if constexpr (std::is_integral_v<T>) {
            const Vec<u64> above_least = Vec<u64>(times - INT64_MIN);
            return times - V(smaller(above_least, splat(plan.whole_reach)));
        } else {
            const V bound = times - plan.reach + 0.0;  // which is never -0.0
            if (!plan.is_strict) return bound;
            const V next = V(Vec<i64>(bound) + (bound < 0 ? splat<i64>(-1) : splat<i64>(1)));
            return smaller(next, times);
        }
    }

    i64 first_bad(const T* times, i64 first, Range rows) const {
        const bool is_missing = times[first] != times[first] || (this->plan_.has_nat && times[first] == T(INT64_MIN));
        if (rows.first == first && is_missing) return first;
        const i64 from = std::max(rows.first, first + 1);
        Vec<i64> rises = splat<i64>(-1);
        each_vector<T>(rows.end() - from, [&](i64 k, auto access) INLINE_LAMBDA {
            rises &= access.get(times + from + k) >= access.get(times + from + k - 1);
        });
        if (!any_lane(~rises)) return rows.end();
        i64 bad = from;
        while (bad < rows.end() && times[bad] >= times[bad - 1]) bad++;
        return bad;
    }

    // Compares with COUNTED times at once, or for 0 with all of a short group. Returns the start of the last row.
    template <int COUNTED>
    i64 count(const T* times, i64 start, Range rows, Range group, Place* starts) const {
        const i64 span = COUNTED ? COUNTED : group.count, last_base = group.end() - span;
        for (const Range some : PartsOf{rows, N}) {
            const V own = some.count == N ? load(times + some.first) : load_first(times + some.first, some.count);
            const V bounds = earliest(own);
            const T last_bound = earliest(splat(times[some.end() - 1]))[0];
            Vec<i64> found = splat(start);
            for (i64 base = std::min(start, last_base);; base = std::min(start, last_base)) {
                Vec<i64> early[2]{};  // in two chains
#pragma GCC unroll 16
                for (i64 k = 0; k < span; k++)
                    early[k % 2] = times[base + k] < bounds ? early[k % 2] + 1 : early[k % 2];
                const Vec<i64> passed = early[0] + early[1];
                found = passed > 0 ? passed + base : found;
                // The next step need not wait for all those.
                start = base + (COUNTED ? count_below(times + base, last_bound) : passed[some.count - 1]);
                if (start < base + span || base == last_base) break;
            }
            const auto places = __builtin_convertvector(found, Vec<Place, N>);
            if (some.count == N) store(starts + some.first, places);
            else store_first(starts + some.first, places, some.count);
        }
        return start;
    }

    ALWAYS_INLINE static i64 count_below(const T* times, T bound) {
        unsigned bits = 0;
        unrolled<SPAN / N>([&](int v) INLINE_LAMBDA { bits |= lane_bits(load(times + v * N) < bound) << v * N; });
        return std::countr_one(bits);
    }
};

}  // namespace

Kernel* make_trailing(const Trail& plan) {
    return with_place_type(plan.place, [&]<class Place>(Place) -> Kernel* {
        if (!plan.times.given()) return new TrailingRows<Place>(plan);
        if (is_float(plan.times.dtype)) return new TrailingTimes<Place, double>(plan);
        return new TrailingTimes<Place, i64>(plan);
    });
}
