// Shares out series among threads: whole where there are many, and in blocks where there are few.
#include "scan/walker.hpp"

namespace scan {
namespace {

class Scan : public Kernel {
  public:
    Scan(Loops* loops, const Walk& walk, const Schedule& schedule)
        : walker_(loops, walk),
          schedule_(schedule),
          tiles_(walker_.tiles(walk.width)),
          blocks_(ceil_div(walk.steps, schedule.block)),
          state_bytes_(round_up(walker_.states(walk.width) * loops->state_bytes, CACHE_LINE)) {}

    bool run(char* const* arrays, const Team& team) const override {
        if (blocks_ == 1) run_whole(arrays, team);
        else run_in_blocks(arrays, team);
        return true;
    }

  private:
    void run_whole(char* const* arrays, const Team& team) const {
        const i64 share = schedule_.tiles_per_task;
        team.run(ceil_div(tiles_, share), Arena::bytes(state_bytes_, 1) + walker_.staging_bytes(),
                 [&](i64 task, char* scratch) {
                     Arena arena(scratch);
                     char* const states = arena.take<char>(state_bytes_);
                     const Range tiles = Range{0, tiles_}.from(task * share, share);
                     for (i64 tile = tiles.first; tile < tiles.end(); tile++)
                         walker_.visit(Pass::scan, arrays, walker_.tile(tile, walker_.width), {0, walker_.steps}, true,
                                       states, arena.rest<char>());
                 });
    }

    // Blocks are taken in rounds. From their totals, the caller finds the states that a round's blocks start from. The
    // threads then scan those, while they are still in cache, and total the next round's.
    void run_in_blocks(char* const* arrays, const Team& team) const {
        const Range all{0, tiles_ * blocks_};
        const i64 most = std::min(team.threads * schedule_.blocks_per_round, all.count);
        const Buffer<char> totals(team, most * state_bytes_), starts(team, (most + 1) * state_bytes_);
        const Buffer<char> scanned(team, state_bytes_), staging(team, walker_.staging_bytes());
        const Buffer<bool> is_done(team, most);
        const Loops& loops = *walker_.loops;
        const auto total = [&](i64 first, i64 i, char* scratch) {
            if (first + i < all.count && !is_last(first + i))
                visit(Pass::total, arrays, first + i, totals + i * state_bytes_, scratch);
        };

        team.run(most, walker_.staging_bytes(), [&](i64 i, char* scratch) { total(0, i, scratch); });
        for (i64 first = 0; first < all.count; first += most) {
            const i64 count = all.from(first, most).count;
            for (i64 i = 0; i < count; i++) {
                const i64 block = first + i, states = walker_.states(tile_of(block).lines.count);
                char *const start = starts + i * state_bytes_, *const next = start + state_bytes_;
                if (block % blocks_ == 0) loops.clear(start, states, true);
                is_done[i] = !is_last(block) && !loops.follow(start, totals + i * state_bytes_, nullptr, next, states);
                if (!is_done[i]) continue;
                std::memcpy(scanned, start, state_bytes_);
                visit(Pass::scan, arrays, block, scanned, staging);
                loops.follow(start, totals + i * state_bytes_, scanned, next, states);
            }
            team.run(count, walker_.staging_bytes(), [&](i64 i, char* scratch) {
                if (!is_done[i]) visit(Pass::scan, arrays, first + i, starts + i * state_bytes_, scratch, most);
                total(first + most, i, scratch);
            });
            std::memcpy(starts, starts + count * state_bytes_, state_bytes_);
        }
    }

    // Blocks are numbered tile by tile, in the order of the scan.
    Tile tile_of(i64 block) const { return walker_.tile(block / blocks_, walker_.width); }
    bool is_last(i64 block) const { return block % blocks_ == blocks_ - 1; }

    void visit(Pass pass, char* const* arrays, i64 block, char* states, char* staging, i64 blocks_ahead = 0) const {
        const Range steps = walker_.next_steps({0, walker_.steps}, block % blocks_ * schedule_.block, schedule_.block);
        const i64 ahead = block % blocks_ + blocks_ahead < blocks_ ? blocks_ahead * schedule_.block : 0;
        walker_.visit(pass, arrays, tile_of(block), steps, pass == Pass::total, states, staging, nullptr, ahead);
    }

    const Walker walker_;
    const Schedule schedule_;
    const i64 tiles_, blocks_, state_bytes_;
};

}  // namespace

Kernel* make_scan(Loops* loops, const Walk& walk, const Schedule& schedule) { return new Scan(loops, walk, schedule); }

}  // namespace scan
