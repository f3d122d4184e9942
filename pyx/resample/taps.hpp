// From positions along an axis to the values that they read, and their weights.
#pragma once
#include "core/access.hpp"
#include "resample/kernels.hpp"

namespace resample {

// Values for a block of points that are most often all 0. Only then is `values` null.
template <class T>
struct Rare {
    T* room;
    i64 count;
    T* values = nullptr;

    void clear() { values = nullptr; }

    T* written() {
        if (!values) fill(room, count, T(0));
        values = room;
        return values;
    }
};

// Tap t of point i reads place `cells[i] + t`, and has the weight `weights[t * pitch + i]`. The taps that would lie
// beyond the axis are folded into those within it, so only a wrapped axis has taps past its end, which go on from its
// start. An axis that is shorter than the taps gives the spare ones no weight.
template <class T>
struct Taps {
    i64 pitch;  // a vector more than a block, since a ramp's last vector may end anywhere
    T *cells, *weights;
    Rare<T> outside;  // the weight of the constant
    T total = 1;      // of a point's weights, with that one

    static i64 bytes(i64 pitch) { return 2 * Arena::bytes(pitch, sizeof(T)) + Arena::bytes(4 * pitch, sizeof(T)); }

    static Taps in(Arena& arena, i64 pitch) {
        return {pitch, arena.take<T>(pitch), arena.take<T>(4 * pitch), {arena.take<T>(pitch), pitch}};
    }
};

// Positions for a whole number of vectors of points.
template <class Number>
struct Listed {
    using Position = Number;

    const Position* positions;
    i64 count;
};

// Positions along rows of a grid: the point that is i along a ramp lies at `start + (first + i) * step`.
struct Ramps {
    using Position = double;

    struct Ramp {
        Range points;
        double start, first;
    };

    const Ramp* each;
    i64 count;
    double step;
};

// Fills in the taps. Any position at all gives taps within the axis, and so do the spare lanes of the last vector.
// A point that has no value gets no weight, and is marked in `lost`.
template <class T, class Positions>
void locate(const Spline& spline, const Basis& basis, i64 size, const Positions& positions, Taps<T>& taps,
            Rare<T>& lost);

// Whether the constant must be added in. Otherwise leaving out its taps is enough.
inline bool has_constant(const Spline& spline) {
    return spline.extension == Extension::constant && (spline.pad != 0 || spline.taps == 1);
}

}  // namespace resample
