// Finds a tile of series in the arrays, and hands it to the loops as panels.
#pragma once
#include "scan/scan.hpp"

namespace scan {

// Neighbouring series, at one place along the outer axes.
struct Tile {
    i64 outer;
    Range lines;
};

class Walker : public Walk {
  public:
    Walker(Loops* loops, const Walk& walk);

    const std::unique_ptr<const Loops> loops;

    i64 tiles(i64 tile_width) const { return outer_size_ * ceil_div(lines, tile_width); }
    Tile tile(i64 number, i64 tile_width) const;

    // How many states so many series have.
    i64 states(i64 series) const { return along ? series : ceil_div(series, loops->lanes); }

    i64 staging_bytes() const { return staged_.empty() ? 0 : std::ssize(staged_) * Arena::bytes(width * piece); }

    // At most `most` of the steps, those that the scan comes to after the first `done`.
    Range next_steps(Range steps, i64 done, i64 most) const {
        const i64 count = std::min(most, steps.count - done);
        return {reverse ? steps.end() - done - count : steps.first + done, count};
    }

    // Takes the tile's states through those steps. If there are `groups`, one for each step, `states` is their table.
    // The inputs that lie `ahead` steps further on are wanted next.
    void visit(Pass pass, char* const* data, Tile tile, Range steps, bool is_fresh, char* states, char* staging,
               const std::uint32_t* groups = nullptr, i64 ahead = 0) const;

  private:
    struct Stage {
        int array;
        i64 item_bytes;  // in its buffer
        Convert convert;
    };

    void run_staged(Pass pass, const Panel& panel, char* states, char* staging) const;
    void run_loops(Pass pass, const Panel& panel, char* states) const;

    std::vector<int> present_;
    std::vector<Stage> staged_;
    i64 item_bytes_[ARRAYS], outer_size_ = 1;
};

}  // namespace scan
