#include "window/separable/codec.hpp"

#include "core/caches.hpp"
#include "core/converter.hpp"
#include "window/separable/keys.hpp"

namespace window {
namespace {

constexpr i64 CHUNK = 256;  // values converted at a time, on the stack

// Terms become the states of the reducer R, in its working type.
template <class R>
class Numbers : public Codec {
    using T = typename R::Lane;
    // The mean of integers is finished in float64.
    using Finished = std::conditional_t<R::NEEDS_COUNT && std::is_integral_v<T>, double, T>;

  public:
    [[gnu::cold]] explicit Numbers(const Problem& problem)
        : Codec(PassesFor<typename R::Monoid>::table()),
          source_(problem.source),
          second_(problem.second),
          dtype_(problem.dtype),
          read_(converter(source_, dtype_ == DType::boolean ? dtype_ : dtype_for<T>())),
          write_(converter(dtype_for<Finished>(), dtype_)),
          ddof_(problem.ddof),
          min_count_(double(problem.min_count)) {
        // A wider working type has another lowest value, so the dtype's own must take part.
        const bool widened = R::SELECTS && !is_float(dtype_) && !stores<T>(dtype_);
        has_init_ = widened || !problem.init.empty();
        if (has_init_) init_ = problem.read<T>(problem.init.empty() ? problem.empty : problem.init);
        reads_as_is = holds(source_) && !R::LIFTS && dtype_ != DType::boolean;
        writes_as_is = holds(dtype_) && !has_init_ && !R::FINISHES;
        needs_counts = R::NEEDS_COUNT;
    }

    void encode(const char* from, i64 second, i64 stride, char* to, i64 count, i64) const override {
        T* const states = reinterpret_cast<T*>(to);
        if (dtype_ == DType::boolean) return read_(from, stride, to, 1, count);
        const bool as_is = R::ARRAYS == 1 && holds(source_) && stride == 1;
        if constexpr (TAKES_REMAINDERS<R>)
            if (!as_is) {
                const Strided sources[] = {{source_, from, stride}, {second_, displaced(from, second), stride}};
                return lift_run<Folding<R>>(sources, states, part_pitch(), count);
            }
        if (!as_is) read_(from, stride, states, 1, count);
        if (!as_is && !R::LIFTS) return;
        const T* const terms = as_is ? reinterpret_cast<const T*>(from) : states;
        each_vector<T>(count, [&, pitch = part_pitch()](i64 i, auto access) INLINE_LAMBDA {
            store_state<R>(access, states + i, pitch, R::lift(load_term<R>(access, terms + i, pitch)));
        });
    }

    void scale(const char* from, i64 factor, char* to, i64 count) const override {
        if constexpr (R::NEEDS_COUNT) {
            if (!from) return void(std::fill_n(reinterpret_cast<T*>(to), count, T(factor)));
            each_vector<T>(count, [&](i64 i, auto access) INLINE_LAMBDA {
                access.put(reinterpret_cast<T*>(to) + i, access.get(reinterpret_cast<const T*>(from) + i) * T(factor));
            });
        }
    }

    void decode(const char* from, double divisor, const char* divisors, char* values, i64*, i64 count) const override {
        const T *const states = reinterpret_cast<const T*>(from), *const counts = reinterpret_cast<const T*>(divisors);
        if (!has_init_ && !R::FINISHES) return write_(states, 1, values, 1, count);
        using U = Finished;  // scratch has room for a whole last vector of them
        const auto get = [](const T* at)
                             INLINE_LAMBDA { return __builtin_convertvector((load<T, LANES<U>>(at)), Vec<U>); };
        const auto init = [value = splat(U(init_))] {  // not a term, so a NaN there is never skipped
            if constexpr (R::PARTS == 1) return value;
            else if constexpr (R::NEEDS_DDOF) return R::identity();  // it takes none
            else return R::lift(value);
        }();
        const i64 pitch = part_pitch();
        if (R::NEEDS_DDOF) divisor = ddof_;
        through<U>(values, count, [=, has_init = has_init_, least = min_count_](i64 start, U* to, i64 length) {
            const auto finish = [=](auto count_at) INLINE_LAMBDA {
                each_vector<U>(length, [=](i64 i, auto access) INLINE_LAMBDA {
                    auto state =
                        make_state<R>([&](int p) INLINE_LAMBDA { return get(states + p * pitch + start + i); });
                    if (!R::NEEDS_COUNT && !R::NEEDS_DDOF && has_init) state = R::combine(init, state);
                    auto result = R::finish(state, count_at(start + i));
                    if constexpr (R::NEEDS_DDOF) result = R::count(state) >= least ? result : splat(NOT_A_NUMBER);
                    access.put(to + i, result);
                });
            };
            if (R::NEEDS_COUNT && counts) finish([=](i64 i) INLINE_LAMBDA { return get(counts + i); });
            else finish([all = splat(U(divisor))](i64) INLINE_LAMBDA { return all; });
        });
    }

  private:
    // Integer sums and products have the same bits with either sign.
    static bool holds(DType dtype) {
        return stores<T>(dtype) || (!R::SELECTS && std::is_same_v<T, i64> && dtype == DType::u64);
    }

    i64 part_pitch() const { return passes.part_pitch / sizeof(T); }

    // Calls make(start, to, length) to have results made as U, and converts them if they must be another dtype.
    template <class U, class Make>
    ALWAYS_INLINE void through(char* values, i64 count, Make make) const {
        const bool as_is = stores<U>(dtype_);
        U chunk[CHUNK];
        for (i64 start = 0, length; start < count; start += length) {
            length = as_is ? count : std::min(CHUNK, count - start);
            make(start, as_is ? reinterpret_cast<U*>(values) + start : chunk, length);
            if (!as_is) write_(chunk, 1, values + start * size_of(dtype_), 1, length);
        }
    }

    const DType source_, second_, dtype_;
    const Convert read_, write_;
    const double ddof_, min_count_;
    bool has_init_;
    T init_{};
};

// Each value of type T becomes a key, with its position. For a first or a last term, BY_PLACE, the two change roles:
// the position gives the rank, and the field holds the value's bits.
template <class T, bool BY_PLACE = false>
class Keys : public Codec {
    using Op = std::conditional_t<sizeof(T) == 4, NarrowKeys, WideKeys>;
    using Word = typename Op::Word;
    using Words = Vec<Word>;
    using Key = typename Op::Lane;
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

        // Negates the field of a last term, and so undoes itself.
        ALWAYS_INLINE Words turned(Words field) const { return (field ^ flip) - flip; }

        ALWAYS_INLINE Words rank_of_place(Vec<T> x, Words field) const {
            return x != x ? smaller(turned(field), splat(of_nan)) : turned(field);
        }

        ALWAYS_INLINE Vec<T> value(Words rank) const {
            if constexpr (std::is_integral_v<T>) return rank ^ flip;
            else return Vec<T>(by_sign(rank ^ flip));
        }
    };

  public:
    template <bool MAX, bool SKIPS_NAN>
    [[gnu::cold]] Keys(const Problem& problem, Extreme<T, MAX, SKIPS_NAN>)
        : Codec(PassesFor<Op>::table()),
          dtype_(problem.dtype),
          read_(converter(dtype_, dtype_for<T>())),
          write_(converter(dtype_for<T>(), dtype_)) {
        ranking_.flip = (MAX ? 0 : -1) ^ (dtype_ == DType::u64 ? LOWEST : 0);
        ranking_.of_nan = SKIPS_NAN ? LOWEST : HIGHEST;
        floor_ = ranking_.rank(splat(problem.read<T>(problem.init.empty() ? problem.empty : problem.init)))[0];
        floor_wins_ties_ = SKIPS_NAN || !problem.init.empty();
    }

    Keys(const Problem& problem, bool picks_last, bool skips_nan) : Keys(problem, Extreme<T, true>{}) {
        static_assert(BY_PLACE && sizeof(T) == sizeof(i64), "only a wide key has room for a value in its field");
        ranking_.flip = -Word(picks_last);
        ranking_.of_nan = skips_nan ? LOWEST : HIGHEST;
        empty_ = problem.read<T>(problem.empty);
    }

    void set_row_positions(const std::vector<i64>& pattern, i64 advance) override {
        period_ = i64(pattern.size());
        advance_ = advance;
        for (i64 position : pattern) fields_.push_back(Word(Op::FIELD - position));
        fields_.resize(period_ + L);
    }

    void encode(const char* from, i64, i64 stride, char* to, i64 count, i64 position) const override {
        const Ranking ranking = ranking_;
        const bool as_is = stores<T>(dtype_) && stride == 1;
        const i64 pitch = passes.part_pitch / sizeof(Key);
        T chunk[CHUNK];
        for (i64 start = 0, phase = 0; start < count;) {
            const i64 length = std::min({count - start, period_ - phase, as_is ? count : CHUNK});
            if (!as_is) read_(from + start * stride * size_of(dtype_), stride, chunk, 1, length);
            const T* const values = as_is ? reinterpret_cast<const T*>(from) + start : chunk;
            const Word* const fields = fields_.data() + phase;
            Key* const keys = reinterpret_cast<Key*>(to) + start;  // scratch has room for whole last vectors
            each_vector<T>(length, [&](i64 i, auto access) INLINE_LAMBDA {
                const Vec<T> value = access.get(values + i);
                const Words field = load(fields + i) - Word(position);
                if constexpr (BY_PLACE) Op::pack(ranking.rank_of_place(value, field), Words(value), keys + i, pitch);
                else Op::pack(ranking.rank(value), field, keys + i, pitch);
            });
            start += length;
            phase += length;
            if (phase < period_) continue;
            phase = 0;
            position += advance_;
        }
    }

    void decode(const char* from, double, const char*, char* values, i64* positions, i64 count) const override {
        const Ranking ranking = ranking_;
        const Words floor = splat(floor_), ties = splat(Word(-Word(floor_wins_ties_)));
        const bool as_is = values && stores<T>(dtype_);
        const i64 pitch = passes.part_pitch / sizeof(Key);
        T chunk[CHUNK];
        for (i64 start = 0; start < count; start += CHUNK) {
            const i64 length = std::min(CHUNK, count - start);
            const Key* const keys = reinterpret_cast<const Key*>(from) + start;
            T* const to = as_is ? reinterpret_cast<T*>(values) + start : chunk;
            each_vector<T>(length, [&](i64 i, auto access) INLINE_LAMBDA {
                const auto [best, field] = Op::unpack(keys + i, pitch);
                const auto position = [](Words of) INLINE_LAMBDA { return (-of & Op::FIELD) - 1; };
                if constexpr (BY_PLACE) {
                    access.put(to + i, best == LOWEST ? splat(empty_) : Vec<T>(field));
                    put_positions(positions + start + i, position(ranking.turned(best)), access);
                } else {
                    const Words rank = larger(best, floor);
                    access.put(to + i, ranking.value(rank));
                    put_positions(positions + start + i, position(field) | ((rank == floor) & ties), access);
                }
            });
            if (values && !as_is) write_(chunk, 1, values + start * size_of(dtype_), 1, length);
        }
    }

  private:
    const DType dtype_;
    const Convert read_, write_;
    Ranking ranking_;
    Word floor_;  // the rank of `init`, or of an empty window's value
    bool floor_wins_ties_;
    T empty_{};
    std::vector<Word> fields_;
    i64 period_ = 0, advance_ = 0;
};

template <class T>
Codec* make_for(const Problem& problem) {
    constexpr bool IS_FULL = sizeof(T) >= 4 && std::is_signed_v<T>;  // the other types serve only for comparing
    return with_reducer<T>(problem.reducer, [&]<class R>(R reducer) -> Codec* {
        if constexpr (IS_FULL)
            if constexpr (requires { Keys<T>(problem, reducer); })
                if (problem.has_positions) return new Keys<T>(problem, reducer);
        if constexpr (IS_FULL && sizeof(T) == sizeof(i64))
            if constexpr (requires { R::PICKS_LAST; })
                if (problem.has_positions) return new Keys<T, true>(problem, R::PICKS_LAST, R::SKIPS_NAN);
        // A product is always taken in 64 bits, and the passes combine in any order.
        constexpr bool UNUSED = !R::COMMUTES || (std::is_same_v<R, Prod<T>> && sizeof(T) < 8);
        if constexpr ((IS_FULL || R::SELECTS) && !UNUSED)
            if (!problem.has_positions) return new Numbers<R>(problem);
        return nullptr;
    });
}

}  // namespace

std::unique_ptr<Codec> make_codec(const Problem& problem) {
    const auto make = [&] {
        switch (problem.working) {
            case DType::u8: return make_for<std::uint8_t>;
            case DType::i16: return make_for<std::int16_t>;
            case DType::u16: return make_for<std::uint16_t>;
            case DType::i32: return make_for<std::int32_t>;
            case DType::i64: return make_for<i64>;
            case DType::u64: return make_for<std::uint64_t>;
            case DType::f32: return make_for<float>;
            case DType::f64: return make_for<double>;
            default: throw std::invalid_argument("the separable kernel does no arithmetic in that dtype");
        }
    }();
    return std::unique_ptr<Codec>(make(problem));
}

}  // namespace window
