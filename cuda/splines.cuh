// From a position along an axis to taps and weights, for every order and border.
//
// The taps that lie beyond an end are folded into those within, so no position can lead outside the table.
#pragma once
#include "numbers.cuh"

constexpr double POLE = -0.2679491924311227;  // sqrt(3) - 2
constexpr int RIPPLE_STEPS = 38;              // after which a power of the pole is below 1e-21
constexpr int MOST_TAPS = 4;

// The element that a place holds, or under a constant border the nearest. It is at most 64 periods below 0.
INLINE i64 extended(int extension, i64 size, const Divisor& period, i64 place) {
    if (extension <= PAD_EDGE) return clipped<i64>(place, 0, size - 1);
    const i64 phase = modulo(place + 64 * period.value, period);
    return extension == PAD_WRAP ? phase : lesser(phase, period.value - (extension == PAD_SYMMETRIC) - phase);
}

// Consecutive places from `first` on, which under PAD_WRAP go on at 0. One whose weight is 0 may not exist.
template <class Value>
struct Taps {
    i64 first = 0;
    Value weights[MOST_TAPS] = {};
    Value outside = 0;  // the weight of the border's constant

    // Registers cannot be indexed.
    INLINE Value weight(int tap) const {
        return tap == 0 ? weights[0] : tap == 1 ? weights[1] : tap == 2 ? weights[2] : weights[3];
    }
    INLINE void add(i64 tap, Value weight) {
#pragma unroll
        for (int each = 0; each < MOST_TAPS; ++each)
            if (each == tap) weights[each] += weight;
    }
};

// A position within a period or so of the axis that reads what this one does, or NaN if it has no value.
OUTLINE double brought_near(int extension, int beyond, double size, double period, double at) {
    const double last = size - 1;
    if (beyond == BEYOND_DROP && !(at >= 0 && at <= last)) return not_a_number();
    if (extension <= PAD_EDGE) return clipped<double>(at, -2 * RIPPLE_STEPS, last + 2 * RIPPLE_STEPS);
    if (beyond == BEYOND_CYCLE) period = larger(last, 1.0);
    const double rest = fmod(at, period), repeats = extension == PAD_SYMMETRIC;
    if (beyond == BEYOND_CYCLE) return at < 0 ? rest + period : at <= last ? at : rest;
    if (beyond != BEYOND_FOLD) return rest;
    if (at < 0) return -rest > last + repeats ? period + rest : -rest - repeats;
    return rest >= size ? period - rest - repeats : rest;
}

// The weights of the taps that lie `2 - t` and `1 - t` from a position, or their derivatives for t.
template <class Value>
INLINE void cubic_weights(Value t, int derivative, Value& far, Value& near) {
    constexpr Value HALF = 0.5, SIXTH = 1.0 / 6, TWO_THIRDS = 2.0 / 3;
    const Value u = 1 - t;
    far = derivative == 0 ? t * t * t * SIXTH : derivative == 1 ? t * t * HALF : derivative == 2 ? t : derivative == 3;
    if (derivative == 0) near = TWO_THIRDS - u * u * (1 - u * HALF);
    else near = derivative == 1 ? u * (2 - 3 * HALF * u) : derivative == 2 ? 3 * u - 2 : derivative == 3 ? -3 : 0;
}

template <class Value>
INLINE Taps<Value> unfolded_taps(int order, int derivative, double at) {
    const double cell = floor(order ? at : at + 0.5);
    const Value past = at - cell, short_of = 1 - (at - cell);  // each is rounded from double, so neither cancels
    Taps<Value> taps;
    taps.first = i64(cell) - order / 2;
    if (order == 0) {
        taps.weights[0] = 1;
    } else if (order == 1) {
        taps.weights[0] = derivative ? -(derivative == 1) : short_of;
        taps.weights[1] = derivative ? derivative == 1 : past;
    } else {
        cubic_weights(short_of, derivative, taps.weights[0], taps.weights[1]);
        cubic_weights(past, derivative, taps.weights[3], taps.weights[2]);
        for (int tap = 0; tap < 2; ++tap) taps.weights[tap] *= derivative % 2 ? -1 : 1;
    }
    return taps;
}

// Beyond an end, coefficients go geometrically from the last one to the value that the border holds.
INLINE double ripple(i64 steps) {
    double power = steps < RIPPLE_STEPS;
#pragma unroll 1
    for (int step = 0; step < steps && power != 0; ++step) power *= POLE;
    return power;
}

template <class Value>
OUTLINE Taps<Value> folded_taps(int order, int extension, bool ripples, i64 size, Divisor period, Taps<Value> given) {
    Taps<Value> taps;
    taps.first =
        extension == PAD_WRAP ? extended(extension, size, period, given.first) : larger<i64>(size - order - 1, 0);
    UNROLL_KNOWN
    for (int tap = 0; tap <= order && extension != PAD_WRAP; ++tap)
        taps.first = lesser(taps.first, extended(extension, size, period, given.first + tap));
    UNROLL_KNOWN
    for (int tap = 0; tap <= order; ++tap) {
        const i64 place = given.first + tap, source = extended(extension, size, period, place);
        const i64 own = source - taps.first + (source < taps.first ? size : 0), inwards = place < source ? 1 : -1;
        const Value weight = given.weight(tap);
        const Value kept = size == 0 ? 0 : ripples ? ripple((source - place) * inwards) : place == source;
        if (extension == PAD_CONSTANT) {
            taps.add(own, weight * kept);
            taps.outside += weight * (1 - kept);
        } else if (ripples && size > 1) {  // the edge's value follows from the last two coefficients
            const Value settled = weight * (1 - kept) * Value(POLE / (POLE - 1));
            taps.add(own, weight - settled);
            taps.add(own + inwards, settled);
        } else {
            taps.add(own, weight);
        }
    }
    return taps;
}

// All the taps of one point. It has none if it is lost.
template <class Value>
struct Stamp {
    Taps<Value> axes[3];
    Value outside = 0;
    bool is_lost = false;

    // The spline is differentiated once more along the axis `slope`, if there is one.
    INLINE Stamp(const Sampling& task, const double (&position)[3], int slope = -1) {
        const Spline& spline = task.spline;
        const int order = spline.order;
        Value total = 1;  // of the weights of the axes so far
#pragma unroll
        for (int number = 0; number < 3; ++number) {
            Taps<Value>& taps = axes[number];
            taps.weights[0] = 1;
            if (number >= int(task.rank)) continue;
            const SampledAxis& axis = task.axes[number];
            const int derivative = axis.derivative + (number == slope);
            double at = position[number];
            const bool is_inside = at >= order / 2 && at < axis.size - 1 - order / 2;
            if (!is_inside) {
                at = brought_near(spline.extension, spline.beyond, axis.size, axis.period.value, at);
                is_lost |= at != at;
                at = at == at ? at : 0;
            }
            taps = unfolded_taps<Value>(order, derivative, at);
            if (!is_inside) taps = folded_taps(order, spline.extension, spline.ripples, axis.size, axis.period, taps);
            if (spline.extension == PAD_CONSTANT)
                outside = outside * ((derivative == 0) - taps.outside) + taps.outside * total;
            total = derivative ? 0 : total;
        }
    }

    // Calls `visit(offset, weight)`. `part(axis, place)` is what a place along an axis adds to an offset.
    template <class Part, class Visit>
    INLINE void each(const Sampling& task, Part part, Visit visit) const {
        const int taps = task.spline.order + 1, rank = task.rank;
        UNROLL_KNOWN
        for (int z = 0; z < (rank > 2 ? taps : 1); ++z) {
            UNROLL_KNOWN
            for (int y = 0; y < (rank > 1 ? taps : 1); ++y) {
                const auto row = (rank > 2 ? part(2, z) : 0) + (rank > 1 ? part(1, y) : 0);
                const Value weight = axes[2].weight(z) * axes[1].weight(y);
                UNROLL_KNOWN
                for (int x = 0; x < taps; ++x) visit(row + part(0, x), weight * axes[0].weight(x));
            }
        }
    }

    template <class Visit>
    INLINE void each_in_table(const Sampling& task, Visit visit) const {
        const auto part = [&](int number, int tap) {
            const SampledAxis& axis = task.axes[number];
            const i64 place = axes[number].first + tap;
            return (task.spline.extension == PAD_WRAP && place >= axis.size ? place - axis.size : place) * axis.stride;
        };
        each(task, part, visit);
    }
};

// The value of a spline, a tap at a time. A term of weight 0 is not read, and order 0 only moves bits.
template <class Value>
struct Blend {
    int order;
    Value sum;

    INLINE Blend(const Spline& spline, const Stamp<Value>& stamp) : order(spline.order), sum(0) {
        add(stamp.outside, [&] { return Value(bits_as<double>(spline.constant)); });
    }

    template <class Read>
    INLINE void add(Value weight, Read read) {
        const Value term = weight != 0 ? read() : 0;
        sum = order ? multiply_add(weight, term, sum) : weight != 0 ? term : sum;
    }
};

template <class Value>
INLINE Value blend_from_table(const Sampling& task, const Stamp<Value>& stamp, i64 origin) {
    Blend<Value> blend(task.spline, stamp);
    stamp.each_in_table(task, [&](i64 offset, Value weight) {
        blend.add(weight, [&] { return read_as<Value>(task.table, task.table_dtype, origin + offset); });
    });
    return blend.sum;
}
