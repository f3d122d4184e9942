// The elements of some axes of one array, numbered in row-major order.
#pragma once
#include <vector>

#include "core/range.hpp"

namespace resample {

struct Walk {
    std::vector<i64> sizes, strides;  // outermost first, and at least one of each

    i64 count() const {
        i64 product = 1;
        for (i64 size : sizes) product *= size;
        return product;
    }

    i64 step() const { return strides.back(); }

    i64 offset(i64 number) const {
        i64 sum = 0;
        for (size_t axis = sizes.size() - 1; axis > 0; axis--) {
            sum += number % sizes[axis] * strides[axis];
            number /= sizes[axis];
        }
        return sum + number * strides[0];
    }

    // Calls body(run, offset) for each run of `range` whose elements are `step()` apart. Runs count from its start.
    template <class Body>
    void each_run(Range range, Body body) const {
        if (sizes.size() == 1) return body(Range{0, range.count}, range.first * step());
        for (i64 at = 0; at < range.count;) {
            const i64 count = std::min(range.count - at, sizes.back() - (range.first + at) % sizes.back());
            body(Range{at, count}, offset(range.first + at));
            at += count;
        }
    }
};

}  // namespace resample
