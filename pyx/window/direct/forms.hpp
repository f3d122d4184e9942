// Which of the fused kernel's loops are compiled, and which of them a problem gets.
#pragma once
#include "window/direct/lines.hpp"
#include "window/direct/walk.hpp"
#include "window/problem.hpp"

namespace window {

constexpr int BLOCK = 4;         // lines folded side by side
constexpr i64 WALKED_ROW = 128;  // longer rows at stride 1 are better taken a few at a time

template <class T>
struct Folders {
    using Folder = void (*)(const Plane<T>&, const RowTile<T>&, const Run&);
    Folder block, single, guarded;
    i64 overshoot;       // elements loaded past the last tap
    i64 block_taps = 0;  // the rows that `block` is built for, or 0 for any
    void (*walk)(const Plane<T>&, const RowTile<T>&, const Walk&) = nullptr;  // if any, it takes the place of `block`
};

template <class Op, bool POSITIONS>
class Forms {
    using T = typename Op::Lane;

    template <int STRIDE, int COLUMNS = 0, int ROWS = 0, int LINE_STRIDE = 0>
    static Folders<T> side_by_side() {
        return {fold_lines<Op, POSITIONS, KnownColumns{STRIDE, COLUMNS}, BLOCK, ROWS, LINE_STRIDE>,
                fold_lines<Op, POSITIONS, KnownColumns{STRIDE, COLUMNS}, 1>,
                fold_lines<Op, POSITIONS, KnownColumns{STRIDE, 0, true}, 1>, STRIDE == 2, ROWS};
    }

    template <int STRIDE, int SIDE>
    static Folders<T> walking() {
        Folders<T> folders = side_by_side<STRIDE>();
        folders.walk = Walker<Op, POSITIONS, KnownColumns{STRIDE, SIDE}, SIDE, STRIDE>::fold;
        folders.overshoot = 0;  // the other loops see only planes with no taps, and lines that are guarded
        return folders;
    }

  public:
    static Folders<T> choose(const Problem& problem) {
        const Axis &lines = problem.dims.end()[-2].axis, &columns = problem.dims.back().axis;
        const auto is = [](const Axis& axis, i64 window, i64 stride) {
            return axis.window == window && axis.stride == stride && axis.dilation == 1 && axis.base_dilation == 1;
        };
        const auto is_square = [&](i64 window, i64 stride) {
            return is(lines, window, stride) && is(columns, window, stride);
        };
        // Most of the common windows are unrolled for float32 only, which keeps the build short.
        if constexpr (std::is_same_v<T, float> && !std::is_same_v<Op, Extreme<T, false>>) {
            if (lines.span(0).count && lines.span(lines.outputs - 1).count) {
                if (is_square(3, 1) && problem.dims.end()[-2].source_stride <= WALKED_ROW) return walking<1, 3>();
                if (is_square(3, 2)) return walking<2, 3>();
                if (is_square(2, 2)) return walking<2, 2>();
            }
            if (is(columns, 1, 1) && is(lines, 3, 2)) return side_by_side<1, 1, 3, 2>();
        }
        if (is_square(3, 1)) return side_by_side<1, 3, 3, 1>();
        if (columns.stride == 2) return side_by_side<2>();
        return is(columns, 1, 1) ? side_by_side<1, 1>() : side_by_side<1>();
    }
};

}  // namespace window
