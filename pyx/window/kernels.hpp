// The window kernels, and what they have in common.
#pragma once
#include <memory>

#include "window/problem.hpp"

namespace window {

// A kernel whose work can be split into any number of parts, without changing a bit of the result.
class Splittable : public Kernel {
  public:
    explicit Splittable(const Problem& problem) : problem(problem) {}

    bool run(char* const* data, const Team& team) const final {
        const Arrays arrays(problem, data);
        const i64 parts = std::min(team.threads == 1 ? 1 : problem.tasks, most_parts);
        team.run(parts, scratch_bytes, [&](i64 part, char* scratch) { run_part(arrays, part, parts, scratch); });
        return true;
    }

    virtual void run_part(const Arrays& arrays, i64 part, i64 parts, char* scratch) const = 0;

    const Problem problem;
    i64 most_parts = 1, scratch_bytes = 0;
};

// Every tap of a window in one pass.
Splittable* make_fused(const Problem& problem, Walking walking);

// A sum, or a mean of whole windows, whose last dim is untouched or has two outputs for each input.
Splittable* make_unpool(const Problem& problem, Walking walking);

// One dim at a time, in `order`, over tiles that stay in cache. `copies` forces a dense copy of each tile first.
Splittable* make_separable(const Problem& problem, const std::vector<Stage>& stages, const std::vector<int>& order,
                           bool copies);

struct PixelDim {
    Axis axis;
    i64 source_stride, result_stride, weight_stride;
};

// The arrays are the source, the weights and the result. The first and the last have `dtype`, and dense channels.
struct Pixels {
    PixelDim images, lines, columns;
    i64 channels, channel_weight_stride;
    DType dtype, weights_dtype;
    bool prefetches;
    i64 tasks;
};

// A correlation of each channel by itself.
Kernel* make_depthwise(const Pixels& pixels);

// Small, dense planes of so many inputs and outputs, taken `group` at a time.
struct Planes {
    i64 total, source_stride, inputs, outputs, group;
};

// `inner` is for one group, with the planes as its channels.
Splittable* make_across_planes(std::unique_ptr<Splittable> inner, Planes planes);

}  // namespace window
