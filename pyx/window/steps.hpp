// A reduction as a few sweeps, each of which combines shifted copies of the buffers that earlier ones made.
#pragma once
#include <vector>

#include "core/kernel.hpp"

namespace window {

// A term of a step: one of the buffers, shifted. Buffer 0 starts with the inputs.
struct Shifted {
    i64 buffer, shift;
};

// The first `length` entries of `buffer` become the combination of the terms.
struct Step {
    i64 buffer, length;
    std::vector<Shifted> terms;
};

}  // namespace window
