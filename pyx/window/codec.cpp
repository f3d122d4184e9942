#include "window/codec.hpp"

namespace window {
namespace {

constexpr i64 CHUNK = 256;  // values converted at a time, on the stack

// As read_as and write_as, without the conversions that the planner never asks for, which would slow the build.
template <class T>
[[gnu::noinline]] void read_terms(DType dtype, const char* from, i64 stride, T* to, i64 count) {
    with_type(dtype, [&]<class From>(From) {
        constexpr bool FROM_FLOAT = IS_HALF<From> || std::is_floating_point_v<From>;
        if constexpr (!std::is_integral_v<T> || (!FROM_FLOAT && sizeof(From) <= sizeof(T)))
            convert_run(reinterpret_cast<const From*>(from), stride, to, 1, count);
    });
}

template <class T>
[[gnu::noinline]] void write_results(DType dtype, const T* from, char* to, i64 count) {
    with_type(dtype, [&]<class To>(To) {
        constexpr bool TO_FLOAT = IS_HALF<To> || std::is_floating_point_v<To>;
        if constexpr (std::is_same_v<T, std::int32_t> ||
                      (TO_FLOAT == std::is_floating_point_v<T> && sizeof(To) <= sizeof(T)))
            convert_run(from, 1, reinterpret_cast<To*>(to), 1, count);
    });
}

// Values stay numbers, in the working dtype.
template <class Op>
class Numbers : public Codec {
    using T = typename Op::Lane;
    static constexpr bool IS_SUM = std::is_same_v<Op, Sum<T>>;

  public:
    explicit Numbers(const Problem& problem)
        : Codec(PassesFor<Op>::table()),
          source_(problem.source),
          dtype_(problem.dtype),
          zeroes_nan_(IS_SUM && problem.skips_nan),
          is_mean_(problem.reducer == Reducer::mean) {
        // A wider working type has another lowest value, so the dtype's own must take part.
        const bool widened = Op::IDEMPOTENT && !is_float(dtype_) && !stores<T>(dtype_);
        has_init_ = widened || !problem.init.empty();
        if (has_init_) init_ = problem.read<T>(problem.init.empty() ? problem.empty : problem.init);
        reads_as_is = holds(source_) && !zeroes_nan_ && dtype_ != DType::boolean;
        writes_as_is = holds(dtype_) && !has_init_ && !is_mean_;
    }

    void encode(const char* from, i64 stride, char* to, i64 count, i64) const override {
        T* const values = reinterpret_cast<T*>(to);
        if (dtype_ == DType::boolean) return read_terms(source_, from, stride, reinterpret_cast<Bool*>(to), count);
        read_terms(source_, from, stride, values, count);
        if constexpr (IS_SUM)
            if (zeroes_nan_) map(values, values, count, [](Vec<T> x) { return x == x ? x : Vec<T>{}; });
    }

    void encode_presence(const char* from, i64 stride, char* to, i64 count) const override {
        if constexpr (IS_SUM) {
            T* const values = reinterpret_cast<T*>(to);
            read_terms(source_, from, stride, values, count);
            map(values, values, count, [](Vec<T> x) { return x == x ? splat(T(1)) : Vec<T>{}; });
        }
    }

    void scale(const char* from, i64 factor, char* to, i64 count) const override {
        if constexpr (IS_SUM) {
            if (!from) std::fill_n(reinterpret_cast<T*>(to), count, T(factor));
            else
                map(reinterpret_cast<const T*>(from), reinterpret_cast<T*>(to), count,
                    [&](Vec<T> x) { return x * T(factor); });
        }
    }

    void decode(const char* from, double divisor, const char* divisors, char* values, i64*, i64 count) const override {
        const T* const totals = reinterpret_cast<const T*>(from);
        if constexpr (IS_SUM)
            if (is_mean_) return divide(totals, divisor, reinterpret_cast<const T*>(divisors), values, count);
        if (!has_init_) return write_results(dtype_, totals, values, count);
        through<T>(values, count, [&](i64 start, T* to, i64 length) {
            map(totals + start, to, length, [&](Vec<T> x) { return Op::combine(splat(init_), x); });
        });
    }

  private:
    // Integer sums and products have the same bits with either sign.
    static bool holds(DType dtype) {
        return stores<T>(dtype) || (!Op::IDEMPOTENT && std::is_same_v<T, i64> && dtype == DType::u64);
    }

    template <class Function>
    ALWAYS_INLINE static void map(const T* from, T* to, i64 count, Function function) {
        each_vector<T>(count,
                       [&](i64 i, auto access) INLINE_LAMBDA { access.put(to + i, function(access.get(from + i))); });
    }

    // Calls make(start, to, length) to have results made as U, and converts them if they must be another dtype.
    template <class U, class Make>
    ALWAYS_INLINE void through(char* values, i64 count, Make make) const {
        const bool as_is = stores<U>(dtype_);
        U chunk[CHUNK];
        for (i64 start = 0; start < count; start += CHUNK) {
            const i64 length = std::min(CHUNK, count - start);
            make(start, as_is ? reinterpret_cast<U*>(values) + start : chunk, length);
            if (!as_is) write_results(dtype_, chunk, values + start * size_of(dtype_), length);
        }
    }

    void divide(const T* totals, double all, const T* each, char* values, i64 count) const {
        using Quotient = std::conditional_t<std::is_floating_point_v<T>, T, double>;
        const auto quotients = [](const T* from) INLINE_LAMBDA {  // scratch has room for a whole last vector
            return __builtin_convertvector((load<T, LANES<Quotient>>(from)), Vec<Quotient>);
        };
        through<Quotient>(values, count, [&](i64 start, Quotient* to, i64 length) {
            each_vector<Quotient>(length, [&](i64 i, auto access) INLINE_LAMBDA {
                access.put(to + i,
                           quotients(totals + start + i) / (each ? quotients(each + start + i) : splat(Quotient(all))));
            });
        });
    }

    const DType source_, dtype_;
    const bool zeroes_nan_, is_mean_;
    bool has_init_;
    T init_{};
};

// Each value of type T becomes a key, with its position.
template <class T>
class Keys : public Codec {
    using Op = std::conditional_t<sizeof(T) == 4, NarrowKeys, WideKeys>;
    using Word = typename Op::Word;
    using Words = Vec<Word>;
    static constexpr int L = LANES<T>;
    static constexpr Word LOWEST = std::numeric_limits<Word>::min(), HIGHEST = std::numeric_limits<Word>::max();

    // Ranks are integers that order as the reducer orders values.
    struct Ranking {
        Word flip, of_nan;

        ALWAYS_INLINE static Words by_sign(Words bits) { return bits ^ ((bits < 0) & HIGHEST); }

        ALWAYS_INLINE Words rank(Vec<T> x) const {
            if constexpr (std::is_integral_v<T>) return x ^ flip;
            else return x != x ? splat(of_nan) : by_sign(Words(x + T(0))) ^ flip;  // -0.0 + 0.0 is 0.0
        }

        ALWAYS_INLINE Vec<T> value(Words rank) const {
            if constexpr (std::is_integral_v<T>) return rank ^ flip;
            else return Vec<T>(by_sign(rank ^ flip));
        }
    };

  public:
    explicit Keys(const Problem& problem) : Codec(PassesFor<Op>::table()), dtype_(problem.dtype) {
        ranking_.flip = (problem.reducer == Reducer::min ? -1 : 0) ^ (dtype_ == DType::u64 ? LOWEST : 0);
        ranking_.of_nan = problem.skips_nan ? LOWEST : HIGHEST;
        floor_ = ranking_.rank(splat(problem.read<T>(problem.init.empty() ? problem.empty : problem.init)))[0];
        floor_wins_ties_ = problem.skips_nan || !problem.init.empty();
    }

    void set_row_positions(const std::vector<i64>& pattern, i64 advance) override {
        period_ = i64(pattern.size()), advance_ = advance;
        for (i64 position : pattern) fields_.push_back(Word(Op::FIELD - position));
        fields_.resize(period_ + L);
    }

    void encode(const char* from, i64 stride, char* to, i64 count, i64 position) const override {
        const Ranking ranking = ranking_;
        const bool as_is = stores<T>(dtype_) && stride == 1;
        T chunk[CHUNK];
        for (i64 start = 0, phase = 0; start < count;) {
            const i64 length = std::min({count - start, period_ - phase, as_is ? count : CHUNK});
            if (!as_is) read_terms(dtype_, from + start * stride * size_of(dtype_), stride, chunk, length);
            const T* const values = as_is ? reinterpret_cast<const T*>(from) + start : chunk;
            const Word* const fields = fields_.data() + phase;
            Word* const keys = reinterpret_cast<Word*>(to) + 2 * start;  // scratch has room for whole last vectors
            each_vector<T>(length, [&](i64 i, auto access) INLINE_LAMBDA {
                const auto [low, high] =
                    Op::pack(ranking.rank(access.get(values + i)), load(fields + i) - Word(position));
                store(keys + 2 * i, zip<0>(low, high)), store(keys + 2 * i + L, zip<1>(low, high));
            });
            start += length, phase += length;
            if (phase == period_) phase = 0, position += advance_;
        }
    }

    void decode(const char* from, double, const char*, char* values, i64* positions, i64 count) const override {
        const Ranking ranking = ranking_;
        const Words floor = splat(floor_), ties = splat(Word(-Word(floor_wins_ties_)));
        const bool as_is = values && stores<T>(dtype_);
        T chunk[CHUNK];
        for (i64 start = 0; start < count; start += CHUNK) {
            const i64 length = std::min(CHUNK, count - start);
            const Word* const keys = reinterpret_cast<const Word*>(from) + 2 * start;
            T* const to = as_is ? reinterpret_cast<T*>(values) + start : chunk;
            each_vector<T>(length, [&](i64 i, auto access) INLINE_LAMBDA {
                const Words first = load(keys + 2 * i), second = load(keys + 2 * i + L), low = unzip<0>(first, second);
                const Words rank = larger(Op::rank(low, unzip<1>(first, second)), floor);
                access.put(to + i, ranking.value(rank));
                put_positions(positions + start + i, ((-low & Op::FIELD) - 1) | ((rank == floor) & ties), access);
            });
            if (values && !as_is) write_results(dtype_, chunk, values + start * size_of(dtype_), length);
        }
    }

  private:
    const DType dtype_;
    Ranking ranking_;
    Word floor_;  // the rank of `init`, or of an empty window's value
    bool floor_wins_ties_;
    std::vector<Word> fields_;
    i64 period_ = 0, advance_ = 0;
};

template <class T>
Codec* make_for(const Problem& problem) {
    constexpr bool IS_FLOAT = std::is_floating_point_v<T>, IS_FULL = sizeof(T) >= 4 && std::is_signed_v<T>;
    const bool max = problem.reducer == Reducer::max;
    if constexpr (IS_FULL) {
        if (problem.has_positions) return new Keys<T>(problem);
        if (problem.reducer <= Reducer::mean) return new Numbers<Sum<T>>(problem);
    }
    if constexpr (IS_FULL && sizeof(T) == 8)
        if (problem.reducer == Reducer::prod) return new Numbers<Product<T>>(problem);
    if constexpr (IS_FLOAT) {
        if (problem.reducer == Reducer::logsumexp) return new Numbers<LogSumExp>(problem);
        if (problem.skips_nan && max) return new Numbers<Extreme<T, true, true>>(problem);
        if (problem.skips_nan) return new Numbers<Extreme<T, false, true>>(problem);
    }
    if (max) return new Numbers<Extreme<T, true>>(problem);
    return new Numbers<Extreme<T, false>>(problem);
}

}  // namespace

std::unique_ptr<Codec> make_codec(const Problem& problem) {
    const auto make = [&] {
        switch (problem.working) {
            case DType::u8: return make_for<std::uint8_t>;
            case DType::i16: return make_for<std::int16_t>;
            case DType::i32: return make_for<std::int32_t>;
            case DType::i64: return make_for<i64>;
            case DType::u64: return make_for<std::uint64_t>;
            case DType::f32: return make_for<float>;
            default: return make_for<double>;
        }
    }();
    return std::unique_ptr<Codec>(make(problem));
}

}  // namespace window
