#include "resample/taps.hpp"

#include <span>

#include "core/caches.hpp"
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
    Locator(const Spline& spline, const Basis& basis, i64 size, Taps<T>& taps, Rare<T>& lost)
        : cells_(taps.cells),
          weights_(taps.weights),
          pitch_(taps.pitch),
          outside_(taps.outside),
          lost_(lost),
          extension_(spline.extension),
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
        least_ = TAPS == 1 && beyond_ != Beyond::extend;  // the nearest place can be inside when the position is not
        most_ = size_ - TAPS - least_;
    }

    // In several passes, since a branch on what a long chain of arithmetic gives is dear when it is mispredicted.
    ALWAYS_INLINE void run(const auto& all) const {
        const i64 count = each_vector_of(all, [&](i64 at, i64, auto positions) INLINE_LAMBDA {
            V first, weights[TAPS];
            split(positions, first, weights);
            put(at, first, weights);
        });
        i64 strays[MOST_POINTS / LANES<T>], stray_count = 0;  // the vectors that have a tap beyond an end
        for (i64 at = 0; at < count; at += LANES<T>) {
            strays[stray_count] = at;
            stray_count += !all_within(load(cells_ + at), least_, most_);
        }
        if (stray_count == 0) return;

        bool are_near = beyond_ == Beyond::extend;
        for (i64 at : std::span(strays, stray_count)) are_near &= all_within(load(cells_ + at), -FAR, FAR);
        if (!are_near)
            each_vector_of(all, [&](i64 at, i64 lanes, auto positions) INLINE_LAMBDA {
                V first, weights[TAPS];
                const V is_lost = iota<T>() < T(lanes) ? split_anywhere(positions, first, weights) : V{};
                if (any_lane(is_lost != 0)) store(lost_.written() + at, load(lost_.written() + at) + is_lost);
                put(at, first, weights);
            });

        T* const outside = has_constant_ ? outside_.written() : nullptr;
        for (i64 at : std::span(strays, stray_count)) {
            V first = load(cells_ + at), weights[TAPS];
            unrolled<TAPS>([&](int tap) INLINE_LAMBDA { weights[tap] = load(weights_ + tap * pitch_ + at); });
            const V shed = period_ ? fold_periods(first, weights) : fold_ends(first, weights);
            if (outside) store(outside + at, shed);
            put(at, first, weights);
        }
    }

  private:
    // These call body(at, lanes, positions), where only the first `lanes` are points, and return the number of points.
    ALWAYS_INLINE static i64 each_vector_of(Listed<Position> listed, auto body) {
        for (i64 at = 0; at < listed.count; at += LANES<T>)
            body(at, LANES<T>, [&](int part) INLINE_LAMBDA {
                const Position* const positions = listed.positions + at + part * LANES<Position>;
                prefetch(positions, listed.count);  // the next block's, if these lie in the caller's array
                return load(positions);
            });
        return listed.count;
    }

    ALWAYS_INLINE static i64 each_vector_of(Ramps ramps, auto body) {
        for (const Ramps::Ramp& ramp : std::span(ramps.each, ramps.count)) {
            const Positions start = splat(ramp.start), step = splat(ramps.step);
            Positions index = iota<double>() + ramp.first;
            for (i64 at = ramp.points.first, end = ramp.points.end(); at < end; at += LANES<T>) {
                body(at, end - at, [&](int part) INLINE_LAMBDA {
                    const Positions steps = part ? index + LANES<double> : index;
                    return PARTS == 1 ? start + steps * step
                                      : multiply_add(steps, step, start);  // as SciPy, if float64
                });
                index += LANES<T>;
            }
        }
        return ramps.each[ramps.count - 1].points.end();
    }

    ALWAYS_INLINE void put(i64 at, V first, const V (&weights)[TAPS]) const {
        store(cells_ + at, first);
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA { store(weights_ + tap * pitch_ + at, weights[tap]); });
    }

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
        if (beyond_ == Beyond::extend || beyond_ == Beyond::drop) return near;
        const Positions distance = magnitude(near), turns = rounded_down(distance / period);
        const Positions rest = distance - period * turns;
        if (beyond_ == Beyond::cycle) return at < 0 ? near + period * (turns + 1) : at > last ? rest : at;
        const Position repeats = extension_ == Extension::symmetric;  // whether the mirror repeats the edge
        const Positions below = rest > last + repeats ? period - rest : rest - repeats;
        return at < 0 ? below : rest >= last + 1 ? period - rest - repeats : rest;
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
        // The spline passes through the constant. What rounding leaves of the ripple there would spread a NaN.
        const V cell = first + T(BEFORE), beyond = larger(-cell, cell - last_);
        const V whole_steps_out = is_constant && total_ != 0 ? (weights[TAPS - 1] == 0 ? beyond : V{}) : V{};
        unrolled<TAPS>([&](int tap) INLINE_LAMBDA {
            const V place = first + T(tap);
            places[tap] = clamped(place, 0, std::max<T>(last_, 0));
            if (!ripples && !is_constant) return;
            const V steps = larger(larger(-place, place - last_), V{});
            const V kept = ripples      ? (whole_steps_out > 0 ? V{} : weights[tap] * decayed(steps))
                           : steps == 0 ? weights[tap]
                                        : V{};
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

    T *cells_, *weights_;
    i64 pitch_;
    Rare<T>& outside_;
    Rare<T>& lost_;
    Extension extension_;
    Beyond beyond_;
    bool has_tails_, has_constant_;
    T size_, last_, total_, period_;  // the period is 0 if there is none
    T least_, most_;                  // between these, a first tap needs no folding
    T polynomials_[TAPS * TAPS];
};

}  // namespace

template <class T, class Positions>
void locate(const Spline& spline, const Basis& basis, i64 size, const Positions& positions, Taps<T>& taps,
            Rare<T>& lost) {
    using Position = typename Positions::Position;
    taps.outside.clear();
    taps.total = T(basis.total);
    if (spline.taps == 1) Locator<T, Position, 1>(spline, basis, size, taps, lost).run(positions);
    else if (spline.taps == 2) Locator<T, Position, 2>(spline, basis, size, taps, lost).run(positions);
    else Locator<T, Position, 4>(spline, basis, size, taps, lost).run(positions);
}

template void locate(const Spline&, const Basis&, i64, const Listed<float>&, Taps<float>&, Rare<float>&);
template void locate(const Spline&, const Basis&, i64, const Listed<double>&, Taps<float>&, Rare<float>&);
template void locate(const Spline&, const Basis&, i64, const Listed<double>&, Taps<double>&, Rare<double>&);
template void locate(const Spline&, const Basis&, i64, const Ramps&, Taps<float>&, Rare<float>&);
template void locate(const Spline&, const Basis&, i64, const Ramps&, Taps<double>&, Rare<double>&);

}  // namespace resample
