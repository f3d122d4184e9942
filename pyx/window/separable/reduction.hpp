// One dim of the separable kernel: the tiles that the plan cuts it into, and the pass that reduces a tile along it.
#pragma once
#include <map>

#include "core/interleave.hpp"
#include "window/nest.hpp"
#include "window/separable/passes.hpp"

namespace window {

// What is done to a tile along one dim. Tiles in the interior all share one.
struct Program {
    Axis axis;  // of one segment
    i64 segments;
    std::vector<Sweep> sweeps;
};

struct Piece {
    Interval inputs;
    const Program* program;
};

struct Cut {
    Interval outputs;
    std::vector<Piece> pieces;
    i64 divisor;  // each output's count of taps, or -1 if they differ
};

class Reduction {
  public:
    // `inner` is the most values that later dims have in a tile.
    Reduction(const Dim& dim, const Stage& stage, const Passes& passes, i64 inner, bool is_mean);
    Reduction(Reduction&&) = default;

    std::vector<Cut> cuts;
    i64 most_inputs = 0, most_outputs = 0, most_margins = 0, scratch_bytes = 0;

    void run(const Program& program, int dim, int rank, const Box& from, const Box& to, char* scratch,
             Prefetcher& prefetcher) const;

    // Doubling has no logic for edges: it wants the identity in the places before and after the inputs.
    Margins margins(const Program& program) const {
        const Axis& axis = program.axis;
        if (stage_.method != Method::shifts && stage_.method != Method::lane_doubling) return {};
        const auto in_whole_vectors = [&](i64 inputs) {
            return round_up(std::max<i64>(inputs, 0), VECTOR_BYTES / passes_.value_bytes);
        };
        return {in_whole_vectors(axis.low), in_whole_vectors(axis.outputs + axis.reach() - axis.low - axis.size)};
    }

  private:
    void add_cut(const Dim& dim, Interval outputs, i64 segments, bool is_mean);
    const Program& program_for(const Axis& axis, i64 segments);
    void run_interleaved(const Program& program, const Nest& batch, Rows rows, char* scratch,
                         Prefetcher& prefetcher) const;
    void run_shifts(const Axis& axis, Rows rows, char* scratch, Prefetcher& prefetcher) const;

    const Stage stage_;
    const Passes& passes_;
    const i64 row_bytes_;
    const Interleaving interleaving_;
    std::map<std::pair<Axis, i64>, Program> programs_;
};

}  // namespace window
