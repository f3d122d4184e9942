// How many steps back each window's extreme lies, by van Herk's method and with no branch on the data.
//
// A series is cut into blocks as long as the window. Each window is a suffix of one block and a prefix of the next.
#include "axes/narrowing.hpp"
#include "axes/plans.hpp"
#include "core/caches.hpp"
#include "core/range.hpp"
#include "core/reducers.hpp"

namespace {

// One series. It takes a short vector, where a choice between values is sure to take no branch.
struct Alone {
    static constexpr int N = 2, KEPT = 1;

    template <class T, class From>
    ALWAYS_INLINE Vec<T, N> get(const From* from) const {
        return splat<T, N>(T(*from));
    }
    template <class To, class V>
    ALWAYS_INLINE void put(To* to, V values) const {
        *to = To(values[0]);
    }
};

// Neighbouring series, one in each lane.
template <class Access>
struct InLanes {
    static constexpr int N = LANES<double>, KEPT = N;
    Access access;

    template <class T, class From>
    ALWAYS_INLINE Vec<T> get(const From* from) const {
        prefetch<Cache::second>(from, 2 * CACHE_LINE / sizeof(From));  // for a later strip
        return load_as<T>(access, from);
    }
    template <class To, class V>
    ALWAYS_INLINE void put(To* to, V values) const {
        put_as(access, to, values);
    }
};

template <class Source, bool LARGEST>
class AgesKernel final : public Kernel, Trails {
    using T = std::conditional_t<std::is_same_v<Source, i64>, i64, double>;
    using Result = std::conditional_t<std::is_same_v<Source, float>, float, double>;

  public:
    explicit AgesKernel(const Trails& trails)
        : Trails(trails),
          lanes_(in_lanes ? LANES<double> : 1),
          suffixes_(lanes_ * std::clamp<i64>(along.size - window, 0, window)),
          stretches_(ceil_div(along.size, stretch)),
          strips_(ceil_div(others[0].size, lanes_)) {}

    bool run(char* const* arrays, const Team& team) const override {
        team.run(tasks, 2 * Arena::bytes(suffixes_), [&](i64 task, char* scratch) {
            Arena arena(scratch);
            const Suffixes suffixes{arena.take<T>(suffixes_), arena.take<double>(suffixes_)};
            const Range own = piece_of(strips_ * stretches_ * size_from(others, 1), tasks, task);
            for (i64 unit = own.first; unit < own.end();) {
                const Range strips = Range{0, strips_}.from(unit % strips_, own.end() - unit);
                const Range steps = Range{0, along.size}.from(unit / strips_ % stretches_ * stretch, stretch);
                const Offsets corner = locate(others, 1, unit / strips_ / stretches_);
                for (i64 strip = strips.first; strip < strips.end(); strip++) {
                    const Offsets at = corner.moved(others[0], strip * lanes_);
                    const Series series{reinterpret_cast<const Source*>(arrays[0]) + at.source,
                                        reinterpret_cast<Result*>(arrays[1]) + at.result};
                    const i64 left = others[0].size - strip * lanes_;
                    if (!in_lanes) walk(Alone{}, series, steps, suffixes);
                    else if (left >= lanes_) walk(InLanes<Whole>{}, series, steps, suffixes);
                    else walk(InLanes<Partial>{left}, series, steps, suffixes);
                }
                unit += strips.count;
            }
        });
        return true;
    }

  private:
    struct Series {
        const Source* terms;
        Result* ages;
    };

    // For each window of a block, the extreme of its terms in the block before, and where that is.
    struct Suffixes {
        T* values;
        double* places;
    };

    // `steps` starts at a block.
    template <class Lanes>
    void walk(Lanes lanes, Series series, Range steps, Suffixes suffixes) const {
        using V = Vec<T, Lanes::N>;
        using Places = Vec<double, Lanes::N>;
        using Kept = std::conditional_t<Lanes::KEPT == 1, Alone, InLanes<Whole>>;
        const i64 length = window, stride = along.stride, result_stride = along.result_stride;
        const V none = Extreme<T, LARGEST>::template identity<V>();
        const Places least = all<Places>(double(min_count));
        const auto term = [&](i64 i) INLINE_LAMBDA { return lanes.template get<T>(series.terms + i * stride); };
        const auto beats = [](V a, V b) INLINE_LAMBDA { return LARGEST ? a > b : a < b; };
        const auto better = [](V a, V b) INLINE_LAMBDA { return LARGEST ? larger(a, b) : smaller(a, b); };
        const auto is_number = [](V x) INLINE_LAMBDA { return !std::is_floating_point_v<Source> ? V{} == 0 : x == x; };
        Places count{};  // of the window's terms that are not NaN
        for (i64 i = std::max<i64>(steps.first - length, 0); i < steps.first; i++)
            count = is_number(term(i)) ? count + 1 : count;
        for (i64 first = steps.first; first < steps.end(); first += length) {
            const i64 outputs = std::min(length, steps.end() - first);
            V best = none;
            Places where{}, place = all<Places>(double(first));
            for (i64 k = first ? length - 1 : -1; k >= 0; k--) {
                if (k < outputs) {
                    Kept{}.put(suffixes.values + k * Lanes::KEPT, best);
                    Kept{}.put(suffixes.places + k * Lanes::KEPT, where);
                }
                const V x = term(first - length + k);
                place -= 1;
                where = beats(x, best) ? place : where;
                best = better(x, best);
            }
            best = none;
            place = all<Places>(double(first));
            for (i64 k = 0; k < outputs; k++) {
                const V x = term(first + k);
                Places change = is_number(x) ? Places{} + 1 : Places{};
                where = beats(best, better(x, none)) ? where : place;
                best = better(x, best);
                Places winner = where;
                if (first) {
                    const V earlier = Kept{}.template get<T>(suffixes.values + k * Lanes::KEPT);
                    winner =
                        beats(earlier, best) ? Kept{}.template get<double>(suffixes.places + k * Lanes::KEPT) : where;
                    change = is_number(term(first - length + k)) ? change - 1 : change;
                }
                count += change;
                lanes.put(series.ages + (first + k) * result_stride,
                          count >= least ? place - winner : all<Places>(NOT_A_NUMBER));
                place += 1;
            }
        }
    }

    const i64 lanes_, suffixes_, stretches_, strips_;
};

template <class Source>
Kernel* make_for(const Trails& trails) {
    if (trails.reducer == Reducer::max) return new AgesKernel<Source, true>(trails);
    return new AgesKernel<Source, false>(trails);
}

}  // namespace

Kernel* make_ages(const Trails& trails) {
    switch (trails.source) {
        case DType::f32: return make_for<float>(trails);
        case DType::f64: return make_for<double>(trails);
        case DType::i32: return make_for<std::int32_t>(trails);
        case DType::i64: return make_for<i64>(trails);
        default: throw std::invalid_argument("ages are not found in that dtype");
    }
}
