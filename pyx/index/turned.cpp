// Gather from planes that share an index. A few planes are first turned to lie side by side, so that one load fetches
// a value of each. Those are turned back in registers. The lookup's offsets count slots.
#include "core/interleave.hpp"
#include "index/kernels.hpp"
#include "index/offsets.hpp"

namespace {

// The planes are the problem's columns, and each is dense in the result. Its schedule has `tasks` and `block`.
template <int ITEM>
class TurnedGather : public IndexKernel {
  public:
    TurnedGather(const Problem& problem, const Schedule& schedule) : IndexKernel(problem, schedule) {
        require(schedule.block <= TILE, "a block of columns must fit in a tile");
    }

    bool run(char* const* arrays, const Team& team) const override {
        if (problem_.guarded && !is_sound(arrays, team)) return false;
        Flag fault;
        const i64 slots = problem_.slots, bytes = (slots + 1) * schedule_.block * ITEM;
        run_blocks(team, schedule_.tasks, bytes, [&](i64 task, Range columns, char* turned) {
            const i64 row_bytes = columns.count * ITEM;
            table_.copy(arrays, {{0, slots}, columns}, turned);
            std::memset(turned + slots * row_bytes, 0, row_bytes);  // for the rows that are dropped
            char* const result = arrays[problem_.result.place] + columns.first * problem_.result.step * ITEM;
            alignas(CACHE_LINE) i64 places[PIECE];
            for (const Range tile : PartsOf{piece_of(problem_.lookup.rows, schedule_.tasks, task), PIECE}) {
                if (index_.list(arrays, tile, 0, slots, places) == Found::fault) return fault.raise();
                copy(turned, row_bytes, places, tile.count, result + tile.first * ITEM, problem_.result.step * ITEM);
            }
        });
        return !fault;
    }

  private:
    [[gnu::flatten]] static void copy(const char* turned, i64 row_bytes, const i64* places, i64 count, char* result,
                                      i64 result_step) {
        constexpr int N = VECTOR_BYTES / ITEM;
        i64 k = 0;
        for (; k + N <= count; k += N) {
            const char* rows[N];
            unrolled<N>([&](int r) INLINE_LAMBDA { rows[r] = turned + places[k + r] * row_bytes; });
            Interleaver<ITEM>::gather(rows, row_bytes, result + k * ITEM, result_step);
        }
        for (; k < count; k++)
            for (i64 column = 0; column < row_bytes / ITEM; column++)
                std::memcpy(result + column * result_step + k * ITEM, turned + places[k] * row_bytes + column * ITEM,
                            ITEM);
    }

    const Access table_{problem_.source, problem_.source.dtype};
};

}  // namespace

Kernel* make_turned_gather(const Problem& problem, const Schedule& schedule) {
    switch (size_of(problem.result.dtype)) {
        case 2: return new TurnedGather<2>(problem, schedule);
        case 4: return new TurnedGather<4>(problem, schedule);
        case 8: return new TurnedGather<8>(problem, schedule);
        default: throw std::invalid_argument("planes are turned only for values of 2, 4 or 8 bytes");
    }
}
