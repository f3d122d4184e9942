// Nested loops over a box of two arrays, with neighbouring loops merged where the strides allow.
#pragma once
#include "window/problem.hpp"

namespace window {

struct Loop {
    i64 count, from, to, position = 0;  // all but the count are strides
};

class Nest {
  public:
    // Outermost first.
    void add(Loop loop) {
        if (loop.count == 1) return;
        if (depth_) {
            Loop& outer = loops_[depth_ - 1];
            if (outer.from == loop.count * loop.from && outer.to == loop.count * loop.to &&
                outer.position == loop.count * loop.position) {
                outer = {outer.count * loop.count, loop.from, loop.to, loop.position};
                return;
            }
        }
        loops_[depth_++] = loop;
    }

    // Takes out the innermost loop, for the caller to run.
    Loop pop() { return depth_ ? loops_[--depth_] : Loop{1, 0, 0}; }

    // The same, if it has these strides; otherwise one step of such a loop.
    i64 pop_run(i64 from, i64 to) {
        return depth_ && loops_[depth_ - 1].from == from && loops_[depth_ - 1].to == to ? pop().count : 1;
    }

    // Calls body(from, to, position) with the offsets of each step.
    template <class Body>
    void each(Body body) const {
        i64 place[MOST_DIMS], from = 0, to = 0, position = 0;
        for (int d = 0; d < depth_; d++) {
            if (!loops_[d].count) return;
            place[d] = 0;
        }
        const auto move = [&](int d, i64 steps) {
            place[d] += steps;
            from += steps * loops_[d].from;
            to += steps * loops_[d].to;
            position += steps * loops_[d].position;
        };
        for (;;) {
            body(from, to, position);
            int d = depth_ - 1;
            for (; d >= 0 && place[d] + 1 == loops_[d].count; d--) move(d, -place[d]);
            if (d < 0) return;
            move(d, 1);
        }
    }

  private:
    Loop loops_[MOST_DIMS];
    int depth_ = 0;
};

struct Margins {
    i64 before = 0, after = 0;
};

// Part of an array, with strides in bytes.
struct Box {
    char* data;
    i64 extents[MOST_DIMS], strides[MOST_DIMS];

    // Lays it out densely, but for margins on either side along one dim.
    void place(char* at, int rank, i64 value_bytes, int dim, Margins margins) {
        data = at;
        i64 stride = value_bytes;
        for (int d = rank - 1; d >= 0; d--) {
            strides[d] = stride;
            if (d == dim) data += margins.before * stride;
            stride *= extents[d] + (d == dim ? margins.before + margins.after : 0);
        }
    }
};

}  // namespace window
