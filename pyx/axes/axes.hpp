// The loops over an array's axes, which all of this family's kernels walk.
#pragma once
#include <vector>

#include "core/kernel.hpp"

// Strides count elements. Along a reduced axis, `result_stride` is the step from one term's position to the next's.
struct Axis {
    i64 size, stride, result_stride;
    i64 second_stride;  // in the second operand, for a reducer of pairs
};

struct Offsets {
    i64 source = 0, result = 0, second = 0;

    Offsets moved(const Axis& axis, i64 steps) const {
        return {source + steps * axis.stride, result + steps * axis.result_stride, second + steps * axis.second_stride};
    }
};

// Where element `place` of the axes from `first_axis` on lies, given where their first does.
inline Offsets locate(const std::vector<Axis>& axes, size_t first_axis, i64 place, Offsets offsets = {}) {
    for (size_t a = first_axis; place; a++) {
        offsets = offsets.moved(axes[a], place % axes[a].size);
        place /= axes[a].size;
    }
    return offsets;
}

inline i64 size_from(const std::vector<Axis>& axes, size_t first_axis) {
    i64 size = 1;
    for (size_t a = first_axis; a < axes.size(); a++) size *= axes[a].size;
    return size;
}
