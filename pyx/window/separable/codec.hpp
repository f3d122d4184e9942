// Turns source values into what the passes combine, and what they leave into results.
#pragma once
#include <memory>

#include "window/problem.hpp"
#include "window/separable/passes.hpp"

namespace window {

class Codec {
  public:
    virtual ~Codec() = default;
    explicit Codec(const Passes& passes) : passes(passes) {}

    Passes passes;
    bool reads_as_is = false, writes_as_is = false, needs_counts = false;

    // A row's positions repeat those of `pattern`, each time `advance` further on.
    virtual void set_row_positions(const std::vector<i64>& pattern, i64 advance) {}

    // The values of any second array lie `second` bytes after those of the first.
    virtual void encode(const char* from, i64 second, i64 stride, char* to, i64 count, i64 position) const = 0;
    // The count of each window's terms is among `divisors` if there are any, and otherwise is `divisor`.
    virtual void decode(const char* from, double divisor, const char* divisors, char* values, i64* positions,
                        i64 count) const = 0;

    // For means: to = from * factor, on divisors. A null `from` is ones.
    virtual void scale(const char* from, i64 factor, char* to, i64 count) const {}
};

std::unique_ptr<Codec> make_codec(const Problem& problem);

}  // namespace window
