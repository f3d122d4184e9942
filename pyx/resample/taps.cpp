#include "resample/taps.hpp"

#include "resample/vectors.hpp"

namespace resample {
namespace {

// So far beyond an end, a ripple is below 1e-21 of its size, and is taken to be over.
constexpr int TAIL = 38;

// Nearer than this, rounding cannot put a place in the wrong period, even in float32.
constexpr double FAR = 1 << 20;

// What is left of a ripple after some steps.
template <class V>
ALWAYS_INLINE V decayed(V steps) {
    using T = Element<V>;
    static constexpr auto POWERS = [] {
        std::array<T, TAIL + 1> powers{};
        double power = 1;
        for (int step = 0; step < TAIL; step++) {
            powers[step] = T(power);
            power *= POLE;
        }
        return powers;
    }();
    steps = smaller(steps, splat(T(TAIL)));
    for (int lane = 0; lane < WIDTH<V>; lane++) steps[lane] = POWERS[int(steps[lane])];
    return steps;
}

template <class V>
[[gnu::noinline]] V remainders(V values, Element<V> period) {
    for (int lane = 0; lane < WIDTH<V>; lane++) values[lane] = std::fmod(values[lane], period);
    return values;
}

template <class T, class Position, int TAPS>
class Locator {
    using V = Vec<T>;
    using Positions = Vec<Position>;
    static constexpr int PARTS = sizeof(Position) / sizeof(T);  // vectors of positions in one of T
    static constexpr int BEFORE = TAPS == 4;                    // taps before the cell that holds the position

  public:
    Locator(const Spline& spline, const Basis& basis, i64 size)
        : extension_(spline.extension),
          beyond_(spline.beyond),
          has_tails_(spline.has_tails),
          has_constant_(has_constant(spline)),
          size_(size),
          last_(size - 1),
          total_(basis.total) {
        std::copy_n(basis.polynomials.data(), TAPS * TAPS, polynomials_);
        period_ = extension_ == Extension::wrap        ? size_
                  : extension_ == Extension::symmetric ? 2 * size_
                  : extension_ == Extension::reflect   ? std::max<T>(2 * last_, 1)
                                                       : 0;
    }

    ALWAYS_INLINE void run(const Position* positions, i64 count, Taps<T>& taps, Rare<T>& lost) const {
        // The nearest place to a position can be within the axis when the position is not.
        const T margin = TAPS == 1 && beyond_ != Beyond::extend;
        const T least = margin, most = size_ - TAPS - margin;
        T *const cells = taps.cells, *const all_weights = taps.weights;
        const i64 block = taps.block;
        taps.outside.clear();
        taps.total = total_;
        for (i64 at = 0; at < count; at += LANES<T>) {
            const auto given = [&](int part) INLINE_LAMBDA { return load(positions + at + part * LANES<Position>); };
            V first, weights[TAPS];
            split(given, first, weights);
            if (!all_within(first, least, most)) {
                V is_lost;
                if (is_plain() && all_within(first, -FAR, FAR)) is_lost = V{};
                else is_lost = split_anywhere(given, first, weights);
                const V outside = period_ ? fold_periods(first, weights) : fold_ends(first, weights);
                if (has_constant_ && any_lane(outside != 0)) store(taps.outside.written() + at, outside);
                if (any_lane(is_lost != 0)) store(lost.written() + at, load(lost.written() + at) + is_lost);
            }
            store(cells + at, first);
            unrolled<TAPS>([&](int tap) INLINE_LAMBDA { store(all_weights + tap * block + at, weights[tap]); });
        }
    }

  private:
    bool is_plain() const { return beyond_ == Beyond::extend; }

    ALWAYS_INLINE static bool all_within(V values, T least, T most) {
#if defined(__AVX512F__) && VECTOR_BYTES == 64
        if constexpr (sizeof(T) == 4)
            return _mm512_mask_cmple_ps_mask(_mm512_cmple_ps_mask(splat(least), values), values, splat(most)) == 0xffff;
        else return _mm512_mask_cmple_pd_mask(_mm512_cmple_pd_mask(splat(least), values), values, splat(most)) == 0xff;
#else
        return !any_lane(~((values >= least) & (values <= most)));
#endif
    }

    ALWAYS_INLINE static V narrowed(const Positions (&parts)[PARTS]) {
        using Half = Vec<T, LANES<Position>>;
        if constexpr (PARTS == 1) return parts[0];
        else return join(__builtin_convertvector(parts[0], Half), __builtin_convertvector(parts[1], Half));
    }

    // The first tap and the weights, on an axis without ends.
    ALWAYS_INLINE void split(auto positions, V& first, V (&weights)[TAPS]) const {
        Positions cells[PARTS], fractions[PARTS];
        unrolled<PARTS>([&](int part) INLINE_LAMBDA {
            const Positions position = positions(part);
            cells[part] = rounded_down(TAPS == 1 && sizeof(Position) == 8 ? position + Position(0.5) : position);
            fractions[part] = position - cells[part];
        });
        const V fraction = narrowed(fractions);
        first = narrowed(cells) - BEFORE;
        if constexpr (TAPS == 1 && sizeof(Position) == 4) first = fraction >= T(0.5) ? first + 1 : first;  // exactly
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA {
            V weight = splat(polynomials_[tap * TAPS]);
            unrolled<TAPS - 1>([&](int power) INLINE_LAMBDA {
                weight = multiply_add(weight, fraction, splat(polynomials_[tap * TAPS + power + 1]));
            });
            weights[tap] = weight;
        });
    }

    // The same for positions of any size. Returns 1 for those that have no value.
    ALWAYS_INLINE V split_anywhere(auto positions, V& first, V (&weights)[TAPS]) const {
        Positions near[PARTS], lost[PARTS];
        unrolled<PARTS>([&](int part) INLINE_LAMBDA { near[part] = brought_near(positions(part), lost[part]); });
        split([&](int part) INLINE_LAMBDA { return near[part]; }, first, weights);
        const V is_lost = narrowed(lost);
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA { weights[tap] = is_lost != 0 ? V{} : weights[tap]; });
        return is_lost;
    }

    // Positions that read what these do, and are small enough for exact arithmetic on their places.
    ALWAYS_INLINE Positions brought_near(Positions at, Positions& lost) const {
        const Positions zero{}, one = zero + 1;
        const Position last = last_;
        if (beyond_ == Beyond::drop) lost = at >= 0 ? (at <= last ? zero : one) : one;
        else if (period_) lost = at - at == 0 ? zero : one;
        else lost = at == at ? zero : one;
        at = lost != 0 ? zero : at;
        if (!period_) return clamped(at, -TAIL - TAPS, last + TAIL + TAPS);
        const Position period = beyond_ == Beyond::cycle ? std::max<Position>(last, 1) : period_;
        Positions near = at;
        if (any_lane(magnitude(at) > Position(FAR))) near = remainders(at, period);
        if (beyond_ == Beyond::cycle) {
            const Positions turns = rounded_down(magnitude(near) / period);
            return at < 0 ? near + period * (turns + 1) : at > last ? near - period * turns : at;
        }
        if (beyond_ == Beyond::fold) {
            near -= period * rounded_down(near / period);
            const Positions mirrored = period - Position(extension_ == Extension::symmetric) - near;
            return near >= last + 1 ? mirrored : at < 0 ? smaller(near, mirrored) : near;
        }
        return near;
    }

    // Moves each weight to the tap that reads its place, which is within the axis.
    ALWAYS_INLINE void gather_taps(const V (&places)[TAPS], V& first, V (&weights)[TAPS]) const {
        first = splat(std::max<T>(size_ - TAPS, 0));
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA { first = smaller(first, places[tap]); });
        V gathered[TAPS]{};
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA { add_at(places[tap] - first, weights[tap], gathered); });
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA { weights[tap] = gathered[tap]; });
    }

    ALWAYS_INLINE static void add_at(V taps, V amounts, V (&weights)[TAPS]) {
        unrolled<TAPS>([&](int tap)
                           INLINE_LAMBDA { weights[tap] = taps == T(tap) ? weights[tap] + amounts : weights[tap]; });
    }

    // These two return the weight of the constant.
    ALWAYS_INLINE V fold_periods(V& first, V (&weights)[TAPS]) const {
        const T mirror = period_ - T(extension_ == Extension::symmetric), inverse = 1 / period_;
        V places[TAPS];
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA {
            const V place = first + T(tap), turned = place - period_ * rounded_down((place + T(0.5)) * inverse);
            places[tap] = extension_ == Extension::wrap ? turned : smaller(turned, mirror - turned);
        });
        if (extension_ == Extension::wrap && size_ >= TAPS) first = places[0];
        else gather_taps(places, first, weights);
        return V{};
    }

    ALWAYS_INLINE V fold_ends(V& first, V (&weights)[TAPS]) const {
        V places[TAPS], inside{}, shed_low{}, shed_high{};
        const bool ripples = TAPS == 4 && has_tails_, is_constant = extension_ == Extension::constant;
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA {
            const V place = first + T(tap);
            places[tap] = clamped(place, 0, std::max<T>(last_, 0));
            if (!ripples && !is_constant) return;
            const V steps = larger(larger(-place, place - last_), V{});
            const V kept = ripples ? weights[tap] * decayed(steps) : steps == 0 ? weights[tap] : V{};
            const V shed = weights[tap] - kept;
            shed_low += place < 0 ? shed : V{};
            shed_high += place < 0 ? V{} : shed;
            inside += kept;
            if (is_constant) weights[tap] = kept;
        });
        gather_taps(places, first, weights);
        if (is_constant) return inside == 0 ? splat(total_) : shed_low + shed_high;
        if (ripples && size_ > 1) {
            // The ripple settles on the edge's value, which lies so far from the last coefficient to the one before.
            constexpr T SHARE = POLE / (POLE - 1);
            add_at(0 - first, -SHARE * shed_low, weights);
            add_at(1 - first, SHARE * shed_low, weights);
            add_at(last_ - first, -SHARE * shed_high, weights);
            add_at(last_ - 1 - first, SHARE * shed_high, weights);
        }
        return V{};
    }

    Extension extension_;
    Beyond beyond_;
    bool has_tails_, has_constant_;
    T size_, last_, total_, period_;  // the period is 0 if there is none
    T polynomials_[TAPS * TAPS];
};

}  // namespace

template <class T, class Position>
void locate(const Spline& spline, const Basis& basis, i64 size, const Position* positions, i64 count, Taps<T>& taps,
            Rare<T>& lost) {
    if (spline.taps == 1) Locator<T, Position, 1>(spline, basis, size).run(positions, count, taps, lost);
    else if (spline.taps == 2) Locator<T, Position, 2>(spline, basis, size).run(positions, count, taps, lost);
    else Locator<T, Position, 4>(spline, basis, size).run(positions, count, taps, lost);
}

template void locate(const Spline&, const Basis&, i64, const float*, i64, Taps<float>&, Rare<float>&);
template void locate(const Spline&, const Basis&, i64, const double*, i64, Taps<float>&, Rare<float>&);
template void locate(const Spline&, const Basis&, i64, const double*, i64, Taps<double>&, Rare<double>&);

}  // namespace resample
