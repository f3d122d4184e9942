// Moving statistics by van Herk's method, with each term lifted and each result finished in the same loop.
//
// A column is cut into blocks as long as the window. Each window is a suffix of one block and a prefix of the next, so
// it costs the same at any length and holds no term but its own. In a tile, NaN stands for no term.
#include "window/tiled/columns.hpp"

namespace window {
namespace {

// How a suffix or a prefix grows and becomes a result, for a reducer that has only its states.
template <class R>
struct InStates {
    using Reducer = R;
    using S = State<R>;
    using V = Vec<typename R::Lane>;

    ALWAYS_INLINE static S before(V) { return R::identity(); }
    ALWAYS_INLINE static S before_prefix(V, V) { return R::identity(); }
    ALWAYS_INLINE static S prepended(S run, V term, i64) { return R::combine(R::lift(term), run); }
    ALWAYS_INLINE static S appended(S run, V term, i64) { return R::combine(run, R::lift(term)); }
    ALWAYS_INLINE static S kept(S suffix) { return suffix; }
    ALWAYS_INLINE static S joined(S suffix, S prefix) { return R::combine(suffix, prefix); }
    ALWAYS_INLINE static V radicand(S run, V ddof) { return R::finish(run, ddof); }
    ALWAYS_INLINE static V root(V radicand) { return radicand; }
};

// The same in running sums, each of which is measured from one of its own terms.
template <class R>
struct InSums {
    using Reducer = R;
    using S = State<R>;
    using V = Vec<typename R::Lane>;
    using Running = typename R::Running;

    ALWAYS_INLINE static S before(auto term) { return Running::about(term); }
    ALWAYS_INLINE static S before_prefix(auto /* the block's last term */, auto term) { return Running::about(term); }
    ALWAYS_INLINE static S prepended(S run, auto term, i64 number) { return appended(run, term, number); }
    ALWAYS_INLINE static S appended(S run, auto term, u64 number) {
        if (number % RUNNING_TERMS == RUNNING_TERMS - 1) [[unlikely]]
            run = Running::centred(run);
        return Running::absorb(run, term);
    }
    ALWAYS_INLINE static S kept(S suffix) { return suffix; }
    ALWAYS_INLINE static S joined(S suffix, S prefix) { return Running::combine(suffix, prefix); }
    ALWAYS_INLINE static V radicand(S run, V ddof) { return R::radicand(run, ddof); }
    ALWAYS_INLINE static V root(V radicand) { return R::root(radicand); }
};

// Where no term is skipped, all the windows of a block hold its last one. Sums that are measured from it simply add.
template <class R>
struct AboutLastTerm : InSums<R> {
    using S = State<R>;
    static constexpr i64 MOST_TAPS = 4 * RUNNING_TERMS;  // since they are never centred
    static constexpr int FIRST_SUM = 1 + R::ARRAYS;      // after the count and the shifts
    using Sums = Parts<Vec<double>, R::PARTS - FIRST_SUM>;

    ALWAYS_INLINE static S before_prefix(auto last, auto) { return R::Running::about(last); }
    ALWAYS_INLINE static S prepended(S run, auto term, i64) { return R::Running::absorb(run, term); }
    ALWAYS_INLINE static S appended(S run, auto term, i64) { return R::Running::absorb(run, term); }
    ALWAYS_INLINE static Sums kept(S suffix) {
        return make_parts<R::PARTS - FIRST_SUM>([&](int p) INLINE_LAMBDA { return suffix.part[FIRST_SUM + p]; });
    }
    ALWAYS_INLINE static S joined(Sums suffix, S prefix) {
        unrolled<R::PARTS - FIRST_SUM>([&](int p) INLINE_LAMBDA { prefix.part[FIRST_SUM + p] += suffix.part[p]; });
        return prefix;
    }
};

// Where NaN is skipped, sums are measured from a block's last number. That serves every window that starts no later.
template <class R>
struct AboutLastNumber : InSums<R> {
    using S = State<R>;
    using V = Vec<double>;
    using Term = OneOrParts<V, R::ARRAYS>;
    using Plain = AboutLastTerm<typename R::template Skipping<false>>;
    static constexpr i64 LEAST_TAPS = 8;  // with fewer, too many blocks end in a NaN
    static constexpr int SHIFTS = 1;

    struct Kept {
        V count;
        typename Plain::Sums sums;
    };

    // The first number in each lane, and the terms that were passed on the way. `steps` is the most of those.
    struct Found {
        Term number;
        V passed;
        i64 steps;
    };

    ALWAYS_INLINE static auto is_number(Term term) {
        if constexpr (R::ARRAYS == 1) return term == term;
        else return R::At::has_no_nan(term);
    }

    ALWAYS_INLINE static Term either(auto is_first, Term first, Term second) {
        return make_parts<R::ARRAYS>([&](int array) INLINE_LAMBDA {
            if constexpr (R::ARRAYS == 1) return is_first ? first : second;
            else return is_first ? first.part[array] : second.part[array];
        });
    }

    // Among `count` terms from `place` on. There is at least one.
    ALWAYS_INLINE static Found first_number(auto term_at, i64 place, i64 step, i64 count) {
        Found found{term_at(place), V{}, 0};
        while (any_lane(~is_number(found.number))) {
            const auto has_one = is_number(found.number);
            found.passed += has_one ? V{} : splat(1.0);
            found.steps++;
            if (found.steps == count) break;
            found.number = either(has_one, found.number, term_at(place + found.steps * step));
        }
        return found;
    }

    ALWAYS_INLINE static S before(Term shift) { return Plain::before(shift); }
    ALWAYS_INLINE static S before_prefix(Term shift, Term) { return Plain::before(shift); }
    ALWAYS_INLINE static S prepended(S run, Term term, i64 number) { return appended(run, term, number); }
    ALWAYS_INLINE static S appended(S run, Term term, i64 number) {
        const Term shift = make_parts<R::ARRAYS>([&](int array) INLINE_LAMBDA { return run.part[SHIFTS + array]; });
        S longer = Plain::appended(run, either(is_number(term), term, shift), number);
        longer.part[0] = run.part[0] + (is_number(term) ? splat(1.0) : V{});
        return longer;
    }
    ALWAYS_INLINE static Kept kept(S suffix) { return {suffix.part[0], Plain::kept(suffix)}; }
    ALWAYS_INLINE static S joined(Kept suffix, S prefix) {
        prefix.part[0] += suffix.count;
        return Plain::joined(suffix.sums, prefix);
    }
};

template <class Run>
constexpr bool SEEKS_NUMBERS = requires { typename Run::Found; };

// R skips NaN, since tiles have gaps. `skips_nan` says whether the reducer that was asked for does.
template <class R, class T = typename R::Lane>
class Moving : public Columns<T> {
    using V = Vec<T>;
    using S = State<R>;
    using typename Columns<T>::Scratch;

  public:
    [[gnu::cold]] Moving(Tiling tiling, Slide slide, i64 window, const std::vector<Tiling>& others, Statistic statistic,
                         bool skips_nan)
        : Columns<T>(std::move(tiling), std::move(slide), statistic),
          others_(others.begin(), others.end()),
          window_(window),
          suffixes_(std::min(window, this->longest_column())),
          skips_nan_(skips_nan) {
        if (1 + others_.size() != R::ARRAYS) throw std::invalid_argument("each array of a reducer needs a tiling");
        const Tiles& tiles = this->tiles_;
        this->sources_ = R::ARRAYS;
        this->state_bytes_ = Arena::bytes(suffixes_, sizeof(S)) + (others_.empty() ? 0 : others_[0].map_bytes);
        this->scatters_to_result_ = this->slide_.segments && !tiles.write && tiles.has_dense_rows(this->slide_.dim);
    }

  private:
    static constexpr T NONE = std::numeric_limits<T>::quiet_NaN();

    void run_tile(const Tile& tile, const char* source, const Scratch& scratch) const override {
        Arena arena(scratch.state);
        S* const suffixes = arena.take<S>(suffixes_);
        tile.load(source, scratch.in, &NONE);
        Prefetcher of_second;
        if constexpr (R::ARRAYS > 1) {
            const Tile second(others_[0], tile.number, tile.task, arena);
            second.load(scratch.second, scratch.in + this->layer_size(), &NONE);
            if (others_[0].tiling.prefetches) second.prefetch(scratch.second, nullptr);
            of_second = second.prefetcher;
        }
        const auto run = [&]<class Run>(Run) {
            this->each_column(tile, scratch, [&](const T* in, T* out, i64 pitch, i64 outputs) {
                run_column<Run>(in, out, pitch, outputs, suffixes, tile.prefetcher, of_second);
                if constexpr (SEEKS_NUMBERS<Run>) mend_column<Run>(in, out, pitch, outputs);
            });
        };
        if constexpr (HAS_RUNNING<R>) {
            using Plain = typename R::template Skipping<false>;
            const bool gaps_spoil = this->statistic_.min_count >= window_;
            if (!skips_nan_ && (gaps_spoil || !tile.has_gaps()))
                return window_ <= AboutLastTerm<Plain>::MOST_TAPS ? run(AboutLastTerm<Plain>{}) : run(InSums<Plain>{});
            for (int array = 0; !skips_nan_ && array < R::ARRAYS; array++)
                spoil_by_infinities(tile, scratch.in + array * this->layer_size());
            if (window_ >= AboutLastNumber<R>::LEAST_TAPS && window_ <= AboutLastTerm<Plain>::MOST_TAPS)
                run(AboutLastNumber<R>{});
            else run(InSums<R>{});
        } else run(InStates<R>{});
    }

    // Leaves NaN only in the gaps. An infinity spoils a moment just as a NaN does.
    void spoil_by_infinities(const Tile& tile, T* terms) const {
        for (i64 i = 0; i < this->tiles_.size; i += LANES<T>) {
            const V term = load(terms + i);
            store(terms + i, term == term ? term : splat(std::numeric_limits<T>::infinity()));
        }
        tile.fill_gaps(terms, &NONE, sizeof(T));
    }

    template <class Run, class Own = typename Run::Reducer>
    void run_column(const T* in, T* out, i64 pitch, i64 outputs, void* room, Prefetcher& prefetcher,
                    Prefetcher& of_second) const {
        auto* const suffixes = static_cast<decltype(Run::kept(S{}))*>(room);
        Prefetcher::Cursor ahead(prefetcher), ahead_in_second(of_second);
        const i64 window = window_, layer = this->layer_size();
        const V least = splat(T(this->statistic_.min_count)), ddof = splat(T(this->statistic_.ddof));
        const auto term_at = [=](i64 i) INLINE_LAMBDA { return load_term<Own>(Whole{}, in + i * pitch, layer); };
        const auto presence_at = [=](i64 i) INLINE_LAMBDA { return presence(load(in + i * pitch)); };
        // A root waits for the next step, or the long chain that ends in it would hold up everything behind.
        V pending{};
        const auto put = [&](i64 output, S run, V count) INLINE_LAMBDA {
            ahead.fetch(2 * VECTOR_BYTES);
            if constexpr (R::ARRAYS > 1) ahead_in_second.fetch(VECTOR_BYTES);
            store(out + std::max<i64>(output - 1, 0) * pitch, Run::root(pending));
            if constexpr (!Own::SKIPS_NAN) run.part[0] = splat(T(window));  // so what follows from it is found once
            if constexpr (KEEPS_COUNT<Own>) count = Own::count(run);
            pending = count >= least ? Run::radicand(run, ddof) : splat(NONE);
        };
        const auto shift_of = [=](i64 first) INLINE_LAMBDA {
            if constexpr (SEEKS_NUMBERS<Run>) return Run::first_number(term_at, first + window - 1, -1, window).number;
            else return term_at(first + window - 1);
        };
        auto shift = shift_of(0);
        S suffix = Run::before(shift);
        V count{};  // a whole number, so this much can be kept by subtracting
        for (i64 i = window - 1; i >= 0; i--) {
            suffix = Run::prepended(suffix, term_at(i), i);
            count += presence_at(i);
            if (i < outputs) suffixes[i] = Run::kept(suffix);
        }
        // Each step waits for the one before, so a block's prefixes are found side by side with the next one's
        // suffixes.
        // Those take the slots that its own leave free, and so lie the other way round.
        for (i64 first = 0, turn = 1;; first += window, turn = -turn) {
            const i64 wanted = std::min(window, outputs - first), last = first + window - 1, next = last + 1;
            const bool has_next = next < outputs;
            put(first, suffix, count);
            S prefix = Run::before_prefix(shift, term_at(last + (wanted > 1)));
            if (has_next) {
                shift = shift_of(next);
                suffix = Run::before(shift);
            }
            auto* slot = suffixes + (turn > 0 ? 1 : window - 1);
            for (i64 i = 1; i < wanted; i++, slot += turn) {
                prefix = Run::appended(prefix, term_at(last + i), i);
                count += presence_at(last + i) - presence_at(first + i - 1);
                put(first + i, Run::joined(*slot, prefix), count);
                if (!has_next) continue;
                suffix = Run::prepended(suffix, term_at(next + window - i), window - i);
                *slot = Run::kept(suffix);
            }
            if (!has_next) break;
            suffix = Run::prepended(suffix, term_at(next), 0);
            count += presence_at(last + window) - presence_at(last);
        }
        store(out + (outputs - 1) * pitch, Run::root(pending));
    }

    // A window that starts after its block's last number holds only a prefix, which is summed again from a term of its
    // own.
    template <class Run>
    [[gnu::noinline]] void mend_column(const T* in, T* out, i64 pitch, i64 outputs) const {
        const i64 window = window_, layer = this->layer_size();
        const V least = splat(T(this->statistic_.min_count)), ddof = splat(T(this->statistic_.ddof));
        const auto term_at = [=](i64 i) INLINE_LAMBDA { return load_term<R>(Whole{}, in + i * pitch, layer); };
        for (i64 first = 0; first < outputs; first += window) {
            const i64 wanted = std::min(window, outputs - first), last = first + window - 1;
            const auto before = Run::first_number(term_at, last, -1, window);
            if (window - before.steps >= wanted || wanted == 1) continue;
            S run = Run::before(Run::first_number(term_at, last + 1, 1, wanted - 1).number);
            for (i64 i = 1; i < wanted; i++) {
                run = Run::appended(run, term_at(last + i), i);
                if (i < window - before.steps) continue;
                const V found = R::count(run) >= least ? Run::root(Run::radicand(run, ddof)) : splat(NONE);
                T* const result = out + (first + i) * pitch;
                store(result, before.passed >= T(window - i) ? found : load(result));
            }
        }
    }

    const std::vector<Tiles> others_;
    const i64 window_, suffixes_;
    const bool skips_nan_;
};

}  // namespace

Kernel* make_moving(Tiling tiling, Slide slide, i64 window, std::vector<Tiling> others, Statistic statistic) {
    const auto make = [&]<class R>(R) -> Kernel* {
        const auto of = [&]<class Skipping>(Skipping) {
            return new Moving<Skipping>(std::move(tiling), std::move(slide), window, others, statistic, R::SKIPS_NAN);
        };
        if constexpr (HAS_RUNNING<R>) return of(typename R::template Skipping<true>{});
        else if constexpr (R::SKIPS_NAN) return of(R{});
        else return nullptr;
    };
    const Reducer reducer = statistic.reducer;
    return tiling.working == DType::f32 ? with_reducer<float>(reducer, make) : with_reducer<double>(reducer, make);
}

}  // namespace window
