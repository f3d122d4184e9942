// Reducers. Each turns a term into a State, combines States in any order, and turns a State into a result.
//
// The tuned ones serve the common dtypes, on tasks whose coordinates fit 32 bits. General serves all the rest.
// `Next` is the reducer that takes up what this one leaves for a later pass.
#pragma once
#include "moments.cuh"
#include "numbers.cuh"

template <class Value>
INLINE Value number(i64 word) {
    if constexpr (same<Value, float> || same<Value, double>) return Value(bits_as<double>(word));
    else return Value(word);
}

INLINE float flipped(float x, const Rule& rule) { return bits_as<float>(bits_as<u32>(x) ^ u32(rule.flip >> 32)); }
INLINE double flipped(double x, const Rule& rule) { return bits_as<double>(bits_as<i64>(x) ^ rule.flip); }
INLINE int flipped(int x, const Rule& rule) { return x ^ int(rule.flip); }
INLINE i64 flipped(i64 x, const Rule& rule) { return x ^ rule.flip; }

// The rule for what is no element of the input: there, a NaN is a result that must be kept.
INLINE Rule plain(Rule rule) {
    rule.skips_nan = false;
    if (rule.lift < SIGNED_BITS) rule.lift = ITSELF;
    return rule;
}

template <class T>
struct Tuned {
    using Stored = T;
    using Value = Wide<T>;
    using State = Value;
    using Index = int;
    static constexpr bool sums = false, has_extra = false, reads_extra = false;
};

template <class T>
struct Sum : Tuned<T> {
    using Value = Wide<T>;
    using Next = Sum<Value>;
    static constexpr bool sums = true;
    static INLINE Value none(const Rule&) { return 0; }
    static INLINE Value term(const Rule&, Value x, int) { return x; }
    static INLINE Value combine(const Rule&, Value a, Value b) { return a + b; }
    static INLINE Value value(const Rule&, Value total) { return total; }
};

// A sum in double of any dtype, which can be stored as any.
struct Precise : Sum<Any<double>> {
    using Next = Precise;
};

// The sum of the terms whose recorded position is the given one: the gradient of a maximum, as a gather.
template <class T>
struct Chosen : Sum<T> {
    static constexpr bool reads_extra = true;
    static INLINE Wide<T> resume(const Rule&, Wide<T> x, i64 chosen, int own) { return chosen == own ? x : 0; }
};

template <class T>
struct Max : Tuned<T> {
    using Value = Wide<T>;
    using Next = Max<typename Widened<T>::Type>;
    static INLINE Value none(const Rule& rule) { return flipped(number<Value>(rule.empty), rule); }
    static INLINE Value term(const Rule& rule, Value x, int) { return flipped(x, rule); }
    static INLINE Value combine(const Rule&, Value a, Value b) { return larger(a, b); }
    static INLINE Value value(const Rule& rule, Value best) { return flipped(best, rule); }
};

struct MaxBytes : Max<u8> {
    using Next = MaxBytes;
};

// A value and its position in one integer, whose order is that of the contest: NaN, then by value, then the earliest.
template <class T, bool Resumes = false>
struct ArgMax : Tuned<T> {
    using State = u64;
    using Next = ArgMax<float, true>;
    static constexpr bool has_extra = true, reads_extra = Resumes;
    static constexpr u32 SIGN = 0x80000000, LAST = 0x7fffffff;

    static INLINE u64 none(const Rule&) { return 0; }
    static INLINE u64 term(const Rule& rule, float x, int position) {
        const int bits = x != x ? LAST : bits_as<int>(flipped(x, rule) + 0.0f);  // adding 0 makes -0 tie with 0
        return u64(bits ^ (bits >> 31 | SIGN)) << 32 | (LAST - position);
    }
    static INLINE u64 resume(const Rule& rule, float x, i64 earlier, int position) {
        return earlier < 0 ? 0 : term(rule, x, int(earlier) + position);
    }
    static INLINE u64 combine(const Rule&, u64 a, u64 b) { return a > b ? a : b; }
    static INLINE float value(const Rule& rule, u64 best) {
        const u32 rank = best >> 32;
        return best ? flipped(bits_as<float>(rank & SIGN ? rank ^ SIGN : ~rank), rule) : number<float>(rule.empty);
    }
    static INLINE i64 extra(u64 best) { return best ? int(LAST - u32(best)) : -1; }
};

// A sum or a maximum of floats with the count of its terms, for NaN that is passed over and for `min_count`.
template <class T>
struct Counted : Tuned<Any<T>> {
    using Next = Counted;
    static constexpr bool sums = true, has_extra = true, reads_extra = true;

    struct alignas(2 * sizeof(T)) State {
        T value;
        int count;
    };

    static INLINE State none(const Rule& rule) { return {rule.operation == SUM ? 0 : -T(infinity()), 0}; }
    static INLINE State term(const Rule& rule, T x, int) { return resume(rule, x, !rule.skips_nan || x == x, 0); }
    static INLINE State resume(const Rule& rule, T x, i64 count, int) {
        return {count ? flipped(x, rule) : none(rule).value, int(count)};
    }
    static INLINE State combine(const Rule& rule, State a, State b) {
        return {rule.operation == SUM ? a.value + b.value : larger(a.value, b.value), a.count + b.count};
    }
    static INLINE T value(const Rule& rule, State state) {
        return state.count ? flipped(state.value, rule) : number<T>(rule.empty);
    }
    static INLINE i64 extra(State state) { return state.count; }
};

// Every reducer on every dtype, in double or in 64-bit integers.
template <class T>
struct General {
    using Stored = Any<T>;
    using Value = T;
    using Index = i64;
    using Next = General;
    static constexpr bool sums = same<T, double>, has_extra = true, reads_extra = true;
    static constexpr i64 NOTHING = -2;

    struct State {
        T value;
        i64 extra;  // the winner's position or the count of terms, if there is any term
    };

    static INLINE State none(const Rule&) { return {0, NOTHING}; }
    static INLINE State term(const Rule& rule, T x, i64 position) {
        return {flipped(x, rule), rule.skips_nan && x != x ? NOTHING : rule.operation < MAX ? 1 : position};
    }
    static INLINE State resume(const Rule& rule, T x, i64 earlier, i64 position) {
        return {flipped(x, rule), earlier < 0 ? NOTHING : rule.operation < MAX ? earlier : earlier + position};
    }
    static INLINE State combine(const Rule& rule, State a, State b) { return merge(rule.operation, a, b); }
    static INLINE T value(const Rule& rule, State state) {
        return state.extra == NOTHING ? number<T>(rule.empty) : flipped(state.value, rule);
    }
    static INLINE i64 extra(State state) { return state.extra == NOTHING ? -1 : state.extra; }

    static OUTLINE State merge(int operation, State a, State b) {
        if (a.extra == NOTHING || b.extra == NOTHING) return a.extra == NOTHING ? b : a;
        if (operation < MAX) return {accumulate(operation, a.value, b.value), a.extra + b.extra};
        const State early = a.extra <= b.extra ? a : b, late = a.extra <= b.extra ? b : a;
        const bool beaten = late.value > early.value || (late.value != late.value && early.value == early.value);
        return operation == REPLACE || (operation == MAX && beaten) ? late : early;
    }
    static INLINE i64 accumulate(int operation, i64 a, i64 b) { return operation == SUM ? u64(a) + b : u64(a) * b; }
    static INLINE double accumulate(int operation, double a, double b) {
        if (operation != LOGSUMEXP) return operation == SUM ? a + b : a * b;
        return larger(a, b) + log1p(a == b ? 1.0 : exp(-fabs(a - b)));  // equal infinities have no difference
    }
};

template <class R>
using Int = typename R::Index;
template <class R>
constexpr bool is_general = same<Int<R>, i64>;
template <class R>
constexpr bool is_counted = same<R, Counted<float>> || same<R, Counted<double>>;
template <class R>
constexpr bool reads_any = same<typename R::Stored, Any<typename R::Value>>;
template <class R, int N>
using States = Pack<typename R::State, N>;

template <class R, int N>
INLINE States<R, N> nothing(const Rule& rule) {
    States<R, N> states;
#pragma unroll
    for (int i = 0; i < N; ++i) states.at[i] = R::none(rule);
    return states;
}

// Callers load from a clamped offset and discard here, so that no branch keeps their loads from overlapping.
template <class R, int N>
INLINE void absorb(const Rule& rule, States<R, N>& states, const States<R, N>& more, bool real = true) {
#pragma unroll
    for (int i = 0; i < N; ++i) states.at[i] = R::combine(rule, states.at[i], real ? more.at[i] : R::none(rule));
}

template <class R, int N>
INLINE States<R, N> as_terms(const Rule& rule, const Pack<typename R::Value, N>& values, Int<R> position) {
    States<R, N> states;
#pragma unroll
    for (int i = 0; i < N; ++i) states.at[i] = R::term(rule, values.at[i], position);
    return states;
}

template <class R>
INLINE typename R::State state_of(const Rule& rule, const Constant& constant) {
    auto total = R::none(rule), power = R::term(plain(rule), number<typename R::Value>(constant.value), 0);
#pragma unroll 1
    for (i64 copies = constant.copies; copies > 0; copies /= 2, power = R::combine(rule, power, power))
        if (copies % 2) total = R::combine(rule, total, power);
    return total;
}

template <class Value>
INLINE Value lifted(const Rule& rule, const void* from, int dtype, i64 offset) {
    if (rule.lift == ITSELF) return read_as<Value>(from, dtype, offset);
    if (rule.lift >= SIGNED_BITS) return static_cast<const Value*>(from)[offset];
    const double x = read_real(from, dtype, offset);
    if (rule.lift == NONZERO) return x != 0;
    return x == x ? 1 : same<Value, double> ? x : 0;  // a NaN that can stay one is then passed over
}

// For one side of a pair, whose dtype may not be the one that the rule was made for.
INLINE Rule for_side(Rule rule, int dtype) {
    rule.lift = dtype == INT64 ? SIGNED_BITS : dtype == UINT64 ? UNSIGNED_BITS : ITSELF;
    return rule;
}

INLINE MomentState<2> side_of(const Rule& rule, const void* from, int dtype, i64 offset) {
    const Rule own = for_side(rule, dtype);
    return Comoments::Side::term(own, lifted<double>(own, from, dtype, offset), 0);
}

// The terms at `origin + near`. Loads that share an origin cost one multiply-add for each address.
template <class R, int N>
INLINE States<R, N> load(const Terms& terms, const Rule& rule, i64 origin, Int<R> near, Int<R> position) {
    using Stored = typename R::Stored;
    const i64 offset = origin + near;
    if constexpr (is_moments<R>)
        if (terms.dtype < 0) return {static_cast<const typename R::State*>(terms.values)[offset]};
    if constexpr (same<R, Comoments>)
        return {R::pair(side_of(rule, terms.values, terms.dtype, offset),
                        side_of(rule, terms.second, terms.second_dtype, offset))};
    Pack<typename R::Value, N> values;
    if constexpr (!reads_any<R>)
        values = read<Stored, N>(static_cast<const Stored*>(terms.values) + origin, terms.dtype, near);
    else values.at[0] = lifted<typename R::Value>(rule, terms.values, terms.dtype, offset);
    if constexpr (R::reads_extra) {
        if (!reads_any<R> || terms.extra) {
            const auto extra = load_pack<N>(terms.extra + offset);
            States<R, N> states;
#pragma unroll
            for (int i = 0; i < N; ++i) states.at[i] = R::resume(rule, values.at[i], extra.at[i], position);
            return states;
        }
    }
    return as_terms<R, N>(rule, values, position);
}

INLINE void store_missing(const Results& results, i64 offset) {
    if (results.values) write_any(results.values, results.dtype, offset, not_a_number());
    if (results.extra) results.extra[offset] = -1;
}

template <class State>
INLINE void store_moments(const Results& results, i64 offset, const State& state) {
    if (results.dtype < 0) static_cast<State*>(results.values)[offset] = state;
    else if (state.count < results.min_count) store_missing(results, offset);
    else write_any(results.values, results.dtype, offset, statistic_of(results.statistic, state, results.ddof));
}

template <class R, int N>
INLINE void store_values(const Results& results, const Rule& rule, i64 offset, States<R, N> states,
                         typename R::Value count) {
    using Value = typename R::Value;
    if constexpr (same<R, General<double>> || is_counted<R>) {
        const bool has_count = is_counted<R> || rule.operation < MAX;
        if (has_count && larger<i64>(R::extra(states.at[0]), 0) < results.min_count)
            return store_missing(results, offset);
    }
    Pack<Value, N> values;
    if (results.has_init) {
        const auto init = R::term(plain(rule), number<Value>(results.init), -1);
#pragma unroll
        for (int i = 0; i < N; ++i) states.at[i] = R::combine(rule, init, states.at[i]);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] = R::value(rule, states.at[i]);
    if constexpr (R::sums) {
        if constexpr (is_general<R> || is_counted<R>)
            if (results.average == BY_TERMS) count = larger<i64>(R::extra(states.at[0]), 0);
        if (results.average != TOTAL) {
#pragma unroll
            for (int i = 0; i < N; ++i) values.at[i] /= count;
        }
    }
    if (!R::has_extra || results.values)
        write_result<typename R::Stored, N>(results.values, results.dtype, offset, values);
    if constexpr (R::has_extra) {
        Pack<i64, N> extra;
#pragma unroll
        for (int i = 0; i < N; ++i) extra.at[i] = R::extra(states.at[i]);
        if (results.extra) store_pack(results.extra + offset, extra);
    }
}

// `count` is what a mean divides by.
template <class R, int N>
INLINE void store(const Results& results, const Rule& rule, i64 offset, States<R, N> states, typename R::Value count) {
    if constexpr (is_moments<R>) store_moments(results, offset, states.at[0]);
    else store_values<R>(results, rule, offset, states, count);
}
