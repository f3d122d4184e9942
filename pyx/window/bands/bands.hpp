// Filters of images and volumes, a band of a few lines at a time.
//
// A pass down the lines reads the source where it lies, widens it in registers, and leaves the band in the first-level
// cache. The band gets the border's margins there. A pass across it then narrows the outputs in registers, and writes
// the result. In a volume, a pass through the planes comes first, and makes slabs that take the source's place.
#pragma once
#include <string>

#include "core/names.hpp"
#include "window/padding.hpp"
#include "window/steps.hpp"

namespace window {

enum class Fold { max, min, sum, mean, weighted, median };

// How a pass down the lines, or through the planes, shares work between neighbouring windows.
enum class Sharing {
    none,        // it only copies the lines, and their taps are left to the steps
    three_taps,  // as the next, for windows that are too short for all four to have a line in common
    fours,       // four windows read their lines once
    eights,      // or eight do, which are no shorter than that
    running,     // an exact sum gains one line and loses another
};

// A dim along which a window moves a place at a time. It overhangs neither end by all its length, and crops neither.
// Strides count values.
struct Extent {
    i64 size, outputs, window, low, source_stride, result_stride;
    Sharing sharing;
    i64 together;  // outputs: the planes of a slab, or the lines of a band
    i64 cuts;      // of the lines into slabs, or of the columns into strips. Each has a window's length of outputs.
};

// An untouched dim.
struct Batch {
    i64 size, source_stride, result_stride;
};

// Where the weights of one pass are, tap by tap.
struct Factors {
    int operand;
    DType dtype;
    std::vector<i64> offsets;
};

// For a mean. In 16-bit lanes, `sum * multiplier >> 16 + shift` is the quotient rounded down.
struct Divisor {
    i64 terms, multiplier, shift;
};

struct Banding {
    std::vector<Batch> batches;
    Extent planes, lines, columns;
    i64 pixel;                // values. A line's are contiguous, in the source and in the result.
    i64 pitch;                // values from line to line of a band
    std::vector<Step> steps;  // across a band. The last gives the outputs. With none, see `weighs_in_registers`.
    Fold fold;
    std::vector<Factors> weights;  // none, or those for the planes, the lines and the last step
    Divisor divisor;
    Padding padding;
    std::string constant;  // one value of `source`: the border's, or the one that stands for no term
    DType source, working;
    DType finished, dtype;  // what the last step makes, and what that is converted to
    bool prefetches;
    i64 operands, tasks;
};

// Beside a weight that is not finite, no value can stand for no term. The kernel then does nothing, and returns false.
Kernel* make_bands(Banding banding);

// Whether so many weights down the lines and as many across them can do without a band. They must be centred, and
// a vector of float32 must hold half a window with its middle. The result has the lines' dtype, or float32.
bool weighs_in_registers(DType lines, i64 taps);

}  // namespace window
