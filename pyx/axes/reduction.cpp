// Reduces tiles of results, and shares of their terms.
//
// Panels are taken into a tile's running states, which are narrow and fast. Every few panels those move into wide
// totals, so that float32 does not drift and int32 does not overflow.
#include "axes/accumulators.hpp"
#include "axes/reader.hpp"
#include "core/range.hpp"

namespace {

// Results along the two innermost kept axes.
struct Tile {
    i64 width, height;
    Offsets corner;

    i64 size() const { return width * height; }
};

// A task's memory.
struct Scratch {
    States running, totals, spare;
    char* converted;
};

class ReductionKernel final : public Kernel, Reduction, Walk, Schedule {
  public:
    ReductionKernel(const Reduction& reduction, const Accumulator& accumulator)
        : Reduction(reduction),
          Walk(reduction.walk),
          Schedule(reduction.schedule),
          reader_(reduction),
          take_(accumulator.take),
          are_settled_(accumulator.are_settled),
          running_(accumulator.running),
          total_(widens() ? wide_tier(reduction) : running_),
          spare_parts_(std::max(accumulator.spare_parts, running_.parts)),
          widen_(converter(types.running, types.total)),
          write_running_(finishes_running() ? converter(types.running, types.result) : nullptr),
          write_total_(converter(types.total, types.result)),
          write_positions_(converter(DType::i64, DType::i64)),
          running_item_(size_of(types.running)),
          total_item_(size_of(types.total)),
          terms_(size_from(reduced, 0)),
          tiles_across_(ceil_div(kept[0].size, width)),
          tiles_down_(ceil_div(kept[1].size, height)),
          tiles_(tiles_across_ * tiles_down_ * size_from(kept, 2)),
          shares_(std::max<i64>(ceil_div(terms_, share), 1)) {}

    bool run(char* const* arrays, const Team& team) const override {
        // An odd number of cache lines keeps the parts of a state in different sets.
        const i64 pitch = Arena::bytes(width * height * fold, total_item_) | CACHE_LINE;
        const i64 parts = running_.parts, batch = shares_ > 1 ? 1 : tiles_per_task;
        const i64 scratch_bytes = 2 * Arena::bytes(parts, pitch) + Arena::bytes(spare_parts_, pitch) + reader_.bytes();
        const i64 shared_pitch = round_up(width * height * total_item_, CACHE_LINE);
        const Buffer<char> shared(team, shares_ > 1 ? tiles_ * shares_ * parts * shared_pitch : 0);
        const auto of_task = [&](i64 task) { return States{shared + task * parts * shared_pitch, shared_pitch}; };
        team.run(ceil_div(tiles_, batch) * shares_, scratch_bytes, [&](i64 task, char* memory) {
            Arena arena(memory);
            const auto states = [&](i64 count) { return States{arena.take<char>(count * pitch), pitch}; };
            const Scratch scratch{states(parts), states(parts), states(spare_parts_), arena.rest<char>()};
            const Range own = Range{0, tiles_}.from(task / shares_ * batch, batch);
            for (i64 number = own.first; number < own.end(); number++) {
                const Tile tile = this->tile(number);
                const bool in_totals =
                    take_terms(arrays, tile, Range{0, terms_}.from(task % shares_ * share, share), scratch);
                if (shares_ > 1) copy_totals(of_task(task), scratch.totals, tile.size());
                else finish(arrays, tile, in_totals ? scratch.totals : scratch.running, in_totals);
            }
        });
        for (i64 number = 0; shares_ > 1 && number < tiles_; number++) {
            const Tile tile = this->tile(number);
            const States totals = of_task(number * shares_);
            for (i64 s = 1; s < shares_; s++) total_.merge(totals, of_task(number * shares_ + s), tile.size());
            finish(arrays, tile, totals, true);
        }
        return true;
    }

  private:
    bool widens() const { return types.running != types.total; }
    bool finishes_running() const { return !widens() || is_float(types.running); }

    Tile tile(i64 number) const {
        const i64 column = number % tiles_across_ * width, row = number / tiles_across_ % tiles_down_ * height;
        const Offsets plane = locate(kept, 2, number / tiles_across_ / tiles_down_, start);
        return {std::min(width, kept[0].size - column), std::min(height, kept[1].size - row),
                plane.moved(kept[0], column).moved(kept[1], row)};
    }

    // Returns whether the answer is in the totals. That of a few terms is left in the running states.
    bool take_terms(char* const* arrays, const Tile& tile, Range own, const Scratch& scratch) const {
        const Axis& inner = reduced[0];
        const i64 count = tile.size() * fold;
        // Rows of a tile that lie end to end are taken as one.
        const bool joins = along_lines && kept[1].stride == tile.width * kept[0].stride &&
                           kept[1].second_stride == tile.width * kept[0].second_stride;
        i64 panels = 0;
        bool in_totals = false;
        const auto start_panel = [&] {
            if (panels == most_panels) {
                carry(scratch, count, in_totals);
                running_.clear(scratch.running, count);
                in_totals = true;
                panels = 0;
            }
            panels++;
        };
        running_.clear(scratch.running, count);
        for (i64 term = own.first; term < own.end();) {
            if (gathers) {
                start_panel();
                const Panel<void> panel = reader_.gather(arrays[0], tile.corner.source, count,
                                                         own.from(term, Schedule::run), scratch.converted);
                take_({panel, first_term.result + term * inner.result_stride, inner.result_stride, scratch.running,
                       scratch.spare});
                term += panel.lines;
                continue;
            }
            const Range line{term % inner.size, std::min(own.end() - term, inner.size - term % inner.size)};
            const Offsets outer = locate(reduced, 1, term / inner.size, first_term);
            const i64 lines = lines_joined(Range{0, own.end()}.from(term, joined * inner.size));
            for (i64 place = line.first; place < line.end(); place += Schedule::run) {
                start_panel();
                for (i64 row = 0; row < (joins ? 1 : tile.height); row++) {
                    const Stretch stretch{tile.corner.moved(kept[1], row), outer.moved(inner, place),
                                          joins ? tile.size() : tile.width, line.from(place, Schedule::run).count,
                                          lines};
                    take_stretch(arrays, stretch, scratch.running.after(row * tile.width * fold * running_item_),
                                 scratch);
                }
                if (are_settled_ && are_settled_(scratch.running, count)) return false;
            }
            term += line.count * lines;
        }
        if (!in_totals && finishes_running() && fold == 1 && shares_ == 1) return false;
        carry(scratch, count, in_totals);
        if (fold > 1) unfold(tile, scratch.totals);
        return true;
    }

    // How many of the lines that hold these terms are evenly spaced.
    i64 lines_joined(Range terms) const {
        if (joined == 1) return 1;
        return std::min(terms.count / reduced[0].size,
                        reduced[1].size - terms.first / reduced[0].size % reduced[1].size);
    }

    ALWAYS_INLINE void take_stretch(char* const* arrays, Stretch stretch, States running,
                                    const Scratch& scratch) const {
        const Axis &results = kept[0], &terms = reduced[0];
        const auto take = [&](i64 lines, const Axis& between, i64 length, const Axis& within) INLINE_LAMBDA {
            const Panel<void> panel = reader_.read(arrays, stretch, lines, between, length, within, scratch.converted);
            take_({panel, stretch.terms_at.result, fold * terms.result_stride, running, scratch.spare});
        };
        if (stretch.lines > 1) {
            const Panel<void> lines =
                reader_.read(arrays, stretch, stretch.lines, reduced[1], stretch.terms, terms, scratch.converted);
            const i64 length = stretch.lines * stretch.terms;
            take_({{lines.data, 1, length, length, true},
                   stretch.terms_at.result,
                   terms.result_stride,
                   running,
                   scratch.spare});
        } else if (along_lines) {
            const i64 most =
                stretch.results * stretch.terms <= most_values ? stretch.results : most_values / stretch.terms;
            for (i64 left = stretch.results; left > 0; left -= most) {
                take(std::min(most, left), results, stretch.terms, terms);
                stretch.results_at = stretch.results_at.moved(results, most);
                running = running.after(most * running_item_);
            }
        } else if (fold == 1) {
            take(stretch.terms, terms, stretch.results, results);
        } else {
            const Axis folded{0, fold * terms.stride, 0, fold * terms.second_stride};
            const i64 rest = stretch.terms % fold;
            if (stretch.terms >= fold) take(stretch.terms / fold, folded, stretch.results * fold, results);
            stretch.terms_at = stretch.terms_at.moved(terms, stretch.terms - rest);
            if (rest) take(1, folded, stretch.results * rest, results);
        }
    }

    // Moves the running states into the totals, if there are any yet, or else makes them the totals.
    void carry(const Scratch& scratch, i64 count, bool has_totals) const {
        if (has_totals && !widens()) return total_.merge(scratch.totals, scratch.running, count);
        const States wide = has_totals ? scratch.spare : scratch.totals;
        for (int p = 0; p < running_.parts; p++) widen_(scratch.running.part(p), 1, wide.part(p), 1, count);
        if (has_totals) total_.merge(scratch.totals, wide, count);
    }

    void copy_totals(States to, States from, i64 count) const {
        for (int p = 0; p < total_.parts; p++) std::memmove(to.part(p), from.part(p), count * total_item_);
    }

    // Leaves one total for each result, at the start. `fold` is a power of two.
    void unfold(const Tile& tile, States totals) const {
        for (i64 row = 0; row < tile.height; row++) {
            const States folded = totals.after(row * tile.width * fold * total_item_);
            for (i64 lines = fold / 2; lines > 0; lines /= 2) {
                const States later = folded.after(lines * tile.width * total_item_);
                if (total_.has_positions) move_positions(later, lines * tile.width, lines * reduced[0].result_stride);
                total_.merge(folded, later, lines * tile.width);
            }
            if (row) copy_totals(totals.after(row * tile.width * total_item_), folded, tile.width);
        }
    }

    // Lines that were read as one all took the position of the first of them.
    static void move_positions(States states, i64 count, i64 distance) {
        i64* const positions = states.as<i64>()[1];
        each_vector<i64>(count, [=](i64 i, auto access) INLINE_LAMBDA {
            const Vec<i64> own = access.get(positions + i);
            access.put(positions + i, own < 0 ? own : own + distance);
        });
    }

    void finish(char* const* arrays, const Tile& tile, States states, bool are_totals) const {
        (are_totals ? total_ : running_).finish(states, tile.size(), finishing);
        for (int p = 0; p < has_values + finishing.gives_slopes; p++)
            write(tile, states.part(p), are_totals ? total_item_ : running_item_,
                  are_totals ? write_total_ : write_running_, arrays[operands + p], size_of(types.result));
        if (has_positions)
            write(tile, states.part(1), sizeof(i64), write_positions_, arrays[operands + has_values], sizeof(i64));
    }

    void write(const Tile& tile, const char* values, i64 item, Convert convert, char* result, i64 result_item) const {
        constexpr i64 SHORTEST_COLUMN = 16;  // that is worth gathering, to be converted by whole vectors
        const i64 step = kept[0].result_stride, stride = kept[1].result_stride;
        char* const corner = result + tile.corner.result * result_item;
        if (stride == tile.width * step) return convert(values, 1, corner, step, tile.size());
        if (stride == 1 && tile.height > tile.width && tile.height >= SHORTEST_COLUMN)  // the result runs down the tile
            return with_size(item, [&]<class Value>(Value) {
                constexpr i64 ROWS = 256, COLUMNS = SLICE / sizeof(Value);
                alignas(CACHE_LINE) char block[COLUMNS][ROWS * sizeof(Value)];
                i64 offsets[ROWS];
                for (i64 row = 0; row < ROWS; row++) offsets[row] = row * tile.width * item;
                for (const Range rows : PartsOf{{0, tile.height}, ROWS})
                    for (const Range columns : PartsOf{{0, tile.width}, COLUMNS}) {
                        const char* const first = values + (rows.first * tile.width + columns.first) * item;
                        transpose_runs<Value>(first, offsets, rows.count, columns.count, values + tile.size() * item,
                                              block[0], sizeof block[0]);
                        for (i64 i = 0; i < columns.count; i++)
                            convert(block[i], 1, corner + (rows.first + (columns.first + i) * step) * result_item, 1,
                                    rows.count);
                    }
            });
        for (i64 row = 0; row < tile.height; row++)
            convert(values + row * tile.width * item, 1, corner + row * stride * result_item, step, tile.width);
    }

    const Reader reader_;
    void (*const take_)(const Intake&);
    bool (*const are_settled_)(States, i64 count);
    const Tier running_, total_;
    const int spare_parts_;
    const Convert widen_, write_running_, write_total_, write_positions_;
    const i64 running_item_, total_item_, terms_, tiles_across_, tiles_down_, tiles_, shares_;
};

}  // namespace

Kernel* make_reduction(const Reduction& reduction) {
    if (reduction.lift != Lift::none) return new ReductionKernel(reduction, lifting(reduction));
    const auto accumulator_for = with_reducer<double>(reduction.reducer, []<class R>(R) {
        return R::SELECTS ? selecting : IS_CENTRED<R> ? centring : totalling;
    });
    return new ReductionKernel(reduction, accumulator_for(reduction));
}
