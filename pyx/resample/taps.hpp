// From positions along an axis to the values that they read, and their weights.
#pragma once
#include "core/arithmetic.hpp"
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
        if (!values) std::fill_n(room, count, T(0));
        values = room;
        return values;
    }
};

// Tap t of point i reads place `cells[i] + t`, and has the weight `weights[t * block + i]`. The taps that would lie
// beyond the axis are folded into those within it, so only a wrapped axis has taps past its end, which go on from its
// start. An axis that is shorter than the taps gives the spare ones no weight.
template <class T>
struct Taps {
    i64 block;
    T *cells, *weights;
    Rare<T> outside;  // the weight of the constant
    T total = 1;      // of a point's weights, with that one

    static i64 bytes(i64 block) { return 2 * Arena::bytes(block, sizeof(T)) + Arena::bytes(4 * block, sizeof(T)); }

    static Taps in(Arena& arena, i64 block) {
        return {block, arena.take<T>(block), arena.take<T>(4 * block), {arena.take<T>(block), block}};
    }
};

// Fills in the taps for `count` positions, a whole number of vectors. Any position at all gives taps within the axis.
// A point that has no value gets no weight, and is marked in `lost`.
template <class T, class Position>
void locate(const Spline& spline, const Basis& basis, i64 size, const Position* positions, i64 count, Taps<T>& taps,
            Rare<T>& lost);

// Whether the constant must be added in. Otherwise leaving out its taps is enough.
inline bool has_constant(const Spline& spline) {
    return spline.extension == Extension::constant && (spline.pad != 0 || spline.taps == 1);
}

}  // namespace resample
