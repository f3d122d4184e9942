// Reducers that measure their terms from a centre. Merging their states is costly, so each result's terms in a panel
// share one centre, and are only added up. The sums then make one state.
#include "axes/accumulators.hpp"

namespace {

// N sums side by side.
template <class T, int N>
struct Sums : Reduces<T, Sums<T, N>> {
    static constexpr int PARTS = N;

    template <class V = Vec<T>>
    ALWAYS_INLINE static Parts<V, N> identity() {
        return {};
    }
    template <class V>
    ALWAYS_INLINE static Parts<V, N> combine(Parts<V, N> a, Parts<V, N> b) {
        return make_parts<N>([&](int p) INLINE_LAMBDA { return a.part[p] + b.part[p]; });
    }
};

template <class T>
struct Exponentials {
    using Monoid = Sum<T>;
    static constexpr int CENTRES = 1;

    ALWAYS_INLINE static auto take(auto sum, auto term, auto top) { return sum + power_below(term(0), top(0)); }
};

template <class T>
void take_logsumexp(const Intake& intake) {
    const Panel<T> panel = intake.panel<T>();
    clear_states<Softmax<T>>(intake.spare, panel.results());
    reduce_panel<Lifting<Extreme<T, true>>>(panel, intake.spare.as<T>(0));
    reduce_panel<Exponentials<T>>(panel, intake.spare.as<T>(1), intake.spare.as<T>(0));
    merge_states<Softmax<T>>(intake.running, intake.spare, panel.results());
}

// The pass of a reducer of moments, whose states are R's. `Running` is their running form for terms with no NaN: the
// count, a shift for each array, and then sums. Only those sums are kept here, and after them any count.
template <class R, class Running, bool SKIPS>
struct Deviations {
    static constexpr int CENTRES = R::ARRAYS, SUMS = R::PARTS - 1 - CENTRES;
    using Monoid = Sums<double, SUMS + SKIPS>;

    ALWAYS_INLINE static auto is_term(auto term) {
        if constexpr (R::ARRAYS == 1) return term(0) == term(0);
        else return (term(0) == term(0)) & (term(1) == term(1));
    }

    template <class V>
    ALWAYS_INLINE static auto running(V count, auto centre, State<Monoid, V> sums) {
        return make_state<R>([&](int p) INLINE_LAMBDA {
            return p == 0 ? count : p <= CENTRES ? centre(p - 1) : sums.part[p - 1 - CENTRES];
        });
    }

    template <class V>
    ALWAYS_INLINE static auto take(Parts<V, SUMS + SKIPS> sums, auto term, auto centre) {
        const auto kept = make_parts<R::ARRAYS>(
            [&](int k) INLINE_LAMBDA { return SKIPS ? (is_term(term) ? term(k) : centre(k)) : term(k); });
        const auto more = Running::absorb(running(V{}, centre, sums), kept);
        return make_state<Monoid>([&](int p) INLINE_LAMBDA {
            return p < SUMS ? more.part[p + 1 + CENTRES] : is_term(term) ? sums.part[p] + 1 : sums.part[p];
        });
    }
};

template <class R, class Running, bool SKIPS, class Term>
class Centring {
    using Pass = Deviations<R, Running, SKIPS>;
    using V = Vec<double>;

  public:
    // Any term is near enough as a centre for float32, whose sums here have digits to spare. Wider terms need a mean:
    // that of earlier ones if there are enough, or else their own, which takes a pass.
    static void take(const Intake& intake) {
        const Centring self(intake);
        self.centre_on_first_terms();
        if (sizeof(Term) == sizeof(double) && !self.centre_on_earlier_means()) {
            self.sum();
            self.centre_on_own_means();
        }
        self.sum();
        merge_each<R>(intake.running, self.results_,
                      [&](i64 i, auto access) INLINE_LAMBDA { return Running::state(self.running(i, access)); });
    }

  private:
    explicit Centring(const Intake& intake)
        : panel_(intake.panel<Term>()),
          results_(panel_.results()),
          terms_(double(panel_.along ? panel_.length : panel_.lines)),
          states_(intake.running.as<double>()),
          centres_(intake.spare.as<double>()),
          sums_(intake.spare.as<double>(R::ARRAYS)) {}

    void centre_on_first_terms() const {
        const auto find = [&](i64 result, auto access, const Term* from, i64 count, i64 step) INLINE_LAMBDA {
            using Found = decltype(access.get(centres_.data));
            Found found[R::ARRAYS];
            const auto centre = [&](int k) INLINE_LAMBDA { return found[k]; };
            unrolled<R::ARRAYS>([&](int k) INLINE_LAMBDA { found[k] = load_as<double>(access, from + k * CONVERTED); });
            for (i64 i = 1; SKIPS && i <= count && any_of(Pass::is_term(centre) == 0); i++) {
                const auto is_found = Pass::is_term(centre);
                unrolled<R::ARRAYS>([&](int k) INLINE_LAMBDA {
                    const Found next = i < count ? load_as<double>(access, from + i * step + k * CONVERTED) : Found{};
                    found[k] = is_found ? found[k] : next;
                });
            }
            unrolled<R::ARRAYS>([&](int k) INLINE_LAMBDA { access.put(centres_[k] + result, found[k]); });
        };
        if (panel_.along)
            for (i64 i = 0; i < results_; i++) find(i, Exactly<1>{}, panel_.data + i * panel_.stride, panel_.length, 1);
        else
            each_vector<double>(results_, [&](i64 i, auto access) INLINE_LAMBDA {
                find(i, access, panel_.data + i, panel_.lines, panel_.stride);
            });
    }

    ALWAYS_INLINE static bool any_of(auto condition) {
        if constexpr (std::is_integral_v<decltype(condition)>) return condition;
        else return any_lane(condition);
    }

    // The mean of so many loses at most two bits of the final sums to cancellation.
    ALWAYS_INLINE auto has_enough_earlier(i64 i, auto access) const {
        return 3 * access.get(states_.data + i) >= terms_;
    }

    // Returns whether every result has one.
    bool centre_on_earlier_means() const {
        bool has_all = true;
        each_vector<double>(results_, [&](i64 i, auto access) INLINE_LAMBDA {
            const auto has_mean = has_enough_earlier(i, access);
            has_all &= !any_lane(~has_mean & (iota<i64>() < results_ - i));
            unrolled<R::ARRAYS>([&](int k) INLINE_LAMBDA {
                const V mean = access.get(states_[1 + k] + i) + access.get(states_[1 + R::ARRAYS + k] + i);
                access.put(centres_[k] + i, has_mean & (mean - mean == 0) ? mean : access.get(centres_[k] + i));
            });
        });
        return has_all;
    }

    // The others keep their centres, so that no result's bits depend on its neighbours.
    void centre_on_own_means() const {
        each_vector<double>(results_, [&](i64 i, auto access) INLINE_LAMBDA {
            const auto centred = Running::centred(running(i, access));
            unrolled<R::ARRAYS>([&](int k) INLINE_LAMBDA {
                access.put(centres_[k] + i,
                           has_enough_earlier(i, access) ? access.get(centres_[k] + i) : centred.part[1 + k]);
            });
        });
    }

    void sum() const {
        for (int p = 0; p < Pass::Monoid::PARTS; p++) fill(sums_[p], results_, 0.0);
        reduce_panel<Pass>(panel_, sums_, centres_);
    }

    ALWAYS_INLINE auto running(i64 i, auto access) const {
        const auto sums = load_state<typename Pass::Monoid>(access, sums_.data + i, sums_.pitch);
        return Pass::running(
            SKIPS ? sums.part[Pass::Monoid::PARTS - 1] : splat(terms_),
            [&](int k) INLINE_LAMBDA { return access.get(centres_[k] + i); }, sums);
    }

    const Panel<Term> panel_;
    const i64 results_;
    const double terms_;  // of each result, in this panel
    const Columns<double> states_, centres_, sums_;
};

template <class T>
Accumulator in_lanes_of(const Reduction& reduction) {
    return with_reducer<T>(reduction.reducer, [&]<class R>(R) -> Accumulator {
        if constexpr (HAS_RUNNING<R>) {
            using Monoid = typename R::Monoid;
            using Running = typename R::template Skipping<false>::Running;
            if (reduction.types.term == DType::f64)
                return {Centring<Monoid, Running, R::SKIPS_NAN, double>::take, Tier::of<R>(), R::PARTS};
            if constexpr (std::is_same_v<Monoid, Moments<2>>)
                return {Centring<Monoid, Running, R::SKIPS_NAN, float>::take, Tier::of<R>(), R::PARTS};
        } else if constexpr (IS_CENTRED<R>) return {take_logsumexp<T>, Tier::of<R>(), R::PARTS};
        return {};
    });
}

}  // namespace

Accumulator centring(const Reduction& reduction) {
    return reduction.types.running == DType::f32 ? in_lanes_of<float>(reduction) : in_lanes_of<double>(reduction);
}
