// Scatter of many wide rows into a table that the last-level cache can hold. Reading the updates in order beats
// fetching them by group, so stretches of them are folded into tables of their own, which are then merged.
// The number of stretches depends on the shape alone.
#pragma once
#include "index/sweep.hpp"

// A float32 row moves to a float64 total after this many terms.
constexpr i64 SPILL = 512;

using Count = std::uint32_t;

// One stretch's table, for a range of slots.
struct Table {
    void* rows;
    Count* counts;  // of each slot's terms, where they are needed
    i64 width, low, high;
    double* totals;       // room for a row for each SPILL updates
    Count* total_places;  // of the slots that have had SPILL terms
    i64 spilt;

    [[gnu::noinline]] void spill(i64 slot) {
        float* const row = static_cast<float*>(rows) + slot * width;
        if (counts[slot] == SPILL) std::fill_n(totals + (total_places[slot] = Count(spilt++)) * width, width, 0.0);
        fold_row<Sum>(totals + total_places[slot] * width, row, width);
        fill(row, width, 0.0f);
    }

    void return_totals() {
        for (i64 slot = low; spilt && slot < high; slot++) {
            if (counts[slot] < SPILL) continue;
            float* const row = static_cast<float*>(rows) + slot * width;
            for (i64 c = 0; c < width; c++) row[c] = float(totals[total_places[slot] * width + c] + row[c]);
        }
    }
};

// Folds in `count` updates, and may look at `known` slots. Returns false at a fault.
template <class Op, class T>
bool fold_updates(Table& table, const Slots& index, const i64* slots, const void* terms, i64 count, i64 known) {
    constexpr i64 LINE = CACHE_LINE / sizeof(T), N = LANES<T>;
    T* const rows = static_cast<T*>(table.rows);
    Count* const counts = table.counts;
    const i64 width = table.width, low = table.low;
    const u64 span = table.high - low;
    const auto fold_lines = [=](i64 slot, const T* term, auto ask) INLINE_LAMBDA {
        T* const row = rows + slot * width;
        i64 c = 0;
        for (; c + LINE <= width; c += LINE) {
            ask(c);
            unrolled<LINE / N>([=](int v) INLINE_LAMBDA { fold_block<Op, N>(row + c + v * N, term + c + v * N); });
        }
        if (c < width) ask(c), ask(width - 1), fold_row<Op>(row + c, term + c, width - c);
    };
    const i64 ahead = std::clamp<i64>(96 * LINE / width, 2, 48);
    const i64 prefetches = span * width * sizeof(T) > 8 * CACHED_CELLS ? known - ahead : 0;
    const T* term = static_cast<const T*>(terms);
    for (i64 k = 0; k < count; k++, term += width) {
        const i64 slot = load_slot(slots + k), coming = k < prefetches ? slots[k + ahead] : -1;
        const bool asks = u64(coming - low) < span;
        if (u64(slot - low) >= span) [[unlikely]] {
            if (!index.holds(slot) && !index.forgives(slot)) return false;
            if (asks) prefetch_bytes(rows + coming * width, width * sizeof(T));
            continue;
        }
        if (!asks) fold_lines(slot, term, Nothing{});
        else {
            prefetch<Cache::once>(slots, k + 512);
            if (counts) prefetch(counts, coming);
            fold_lines(slot, term, [=](i64 c) INLINE_LAMBDA {
                prefetch(rows, coming * width + c);
                prefetch<Cache::once>(term, c + 128 * LINE);  // or they push the tables out of the last-level cache
            });
        }
        if (!counts) continue;
        const Count terms_so_far = ++counts[slot];
        if (std::is_same_v<Op, Sum> && std::is_same_v<T, float> && terms_so_far % SPILL == 0) table.spill(slot);
    }
    return true;
}

struct TableLoops {
    decltype(&fold_updates<Sum, float>) fold;
    void (*clear)(void* rows, i64 count);
    void (*merge)(void* rows, const void* later, i64 count);
};

inline i64 stretch_count(const Problem& problem, i64 table_bytes) {
    const i64 wanted = std::min<i64>(
        {problem.count / (8 * problem.slots), (4 << 20) / table_bytes, problem.count * problem.width / (32 << 10), 64});
    return std::max<i64>(std::bit_floor(u64(wanted)), 2 + problem.count / std::numeric_limits<Count>::max());
}

class Tables : public Kernel {
  public:
    explicit Tables(const Problem& problem)
        : cells_(problem, true),
          problem_(cells_.problem),
          type_(working_type(problem)),
          item_(size_of(type_)),
          table_bytes_(Arena::bytes(problem.slots * problem.width, item_)),
          stretches_(stretch_count(problem, table_bytes_)),
          start_(problem.background, type_),
          result_(problem.result, type_),
          spills_(type_ == DType::f32 && (problem.reducer == Reducer::sum || problem.reducer == Reducer::mean)),
          in_result_(!cells_.marked && !problem.guarded && result_.is_plain(problem.width) &&
                     problem.result.pitch() == problem.width),
          count_pitch_(spills_ || cells_.marked ? round_up(problem.slots, CACHE_LINE / sizeof(Count)) : 0),
          loops_(with_reducer(problem.reducer, type_, problem.result.dtype, []<class Op, class T>(Op, T) -> TableLoops {
              if constexpr (std::is_same_v<Op, Replace>) return {};
              else
                  return {fold_updates<Op, T>,
                          [](void* rows, i64 count) { fill(static_cast<T*>(rows), count, Op::template IDENTITY<T>); },
                          [](void* rows, const void* later, i64 count) {
                              fold_row<Op>(static_cast<T*>(rows), static_cast<const T*>(later), count);
                          }};
          })) {}

    bool run(char* const* arrays, const Team& team) const override {
        const i64 slots = problem_.slots, width = problem_.width, count = problem_.count;
        const double bytes = double(count) * width * item_;
        // Threads beyond the stretches take ranges of slots. Each still reads most of the updates, so few ranges gain
        // nothing.
        const i64 spare = team.workers(bytes) / stretches_, ranges = spare < 4 ? 1 : std::min(spare, slots);
        const i64 totals = spills_ ? (count / stretches_ / SPILL + 1) * width : 0;
        const Buffer<char> tables(team, (stretches_ - in_result_) * table_bytes_);
        const Buffer<Count> counts(team, 2 * stretches_ * count_pitch_);
        const auto row_of = [&](i64 stretch, i64 slot) {
            return (stretch < in_result_ ? arrays[problem_.result.place]
                                         : tables + (stretch - in_result_) * table_bytes_) +
                   slot * width * item_;
        };
        Flag fault;
        team.run(
            stretches_ * ranges, bytes, Arena::bytes(totals) + Slots::scratch_bytes(TILE) + Arena::bytes(TILE),
            [&](i64 task, char* scratch) {
                const i64 stretch = task / ranges, low = cut(slots, ranges, task % ranges),
                          high = cut(slots, ranges, task % ranges + 1);
                Arena arena(scratch);
                Table table{row_of(stretch, 0),
                            counts + stretch * count_pitch_,
                            width,
                            low,
                            high,
                            arena.take<double>(totals),
                            counts + (stretches_ + stretch) * count_pitch_,
                            0};
                if (stretch == 0 && (problem_.seeded || !cells_.marked))
                    start_.copy(arrays, {low, high - low, 0, width}, row_of(0, low));
                else loops_.clear(row_of(stretch, low), (high - low) * width);
                if (table.counts) std::fill(table.counts + low, table.counts + high, 0);
                if (!fold(arrays, table, cut(count, stretches_, stretch), cut(count, stretches_, stretch + 1), arena))
                    fault.raise();
                table.return_totals();
            });
        if (fault) return false;

        const i64 height = TILE / width, tiles = ceil_div(slots, height),
                  tasks = task_count(team, double(stretches_ * table_bytes_), tiles);
        team.run(tasks, double(stretches_ * table_bytes_), 0, [&](i64 task, char*) {
            for (i64 number = cut(tiles, tasks, task); number < cut(tiles, tasks, task + 1); number++) {
                const Tile tile{number * height, std::min(height, slots - number * height), 0, width};
                char* const merged = row_of(0, tile.first);
                for (i64 stretch = 1; stretch < stretches_; stretch++)
                    loops_.merge(merged, row_of(stretch, tile.first), tile.size());
                if (cells_.marked) write_counted(arrays, tile, merged, counts);
                else if (!in_result_) result_.write(arrays, tile, merged);
            }
        });
        return true;
    }

  private:
    bool fold(char* const* arrays, Table& table, i64 begin, i64 end, Arena arena) const {
        i64 *const slot_scratch = arena.take<i64>(2 * TILE), *const term_scratch = arena.take<i64>(TILE);
        const i64 most = cells_.index.lies_ready(arrays, {begin, end - begin, 0, 1}) ? 16 * TILE : TILE;
        for (i64 first = begin; first < end; first += most) {
            const i64 rows = std::min(most, end - first),
                      *slots = cells_.index.read(arrays, {first, rows, 0, 1}, slot_scratch);
            const i64 height = cells_.terms.address(arrays, {first, rows, 0, table.width}) ? rows : TILE / table.width;
            for (i64 done = 0; done < rows; done += height) {
                const Tile tile{first + done, std::min(height, rows - done), 0, table.width};
                if (!loops_.fold(table, cells_.index, slots + done, cells_.terms.read(arrays, tile, term_scratch),
                                 tile.rows, rows - done))
                    return false;
            }
        }
        return true;
    }

    // Writes the slots that had updates, a run of them at a time, and leaves the background to the rest.
    void write_counted(char* const* arrays, Tile tile, char* merged, const Count* counts) const {
        i64 terms[TILE];
        std::copy_n(counts + tile.first, tile.rows, terms);
        for (i64 stretch = 1; stretch < stretches_; stretch++)
            for (i64 row = 0; row < tile.rows; row++) terms[row] += counts[stretch * count_pitch_ + tile.first + row];
        for (i64 row = 0; problem_.reducer == Reducer::mean && row < tile.rows; row++) {
            const i64 count = terms[row] + problem_.seeded;
            if (type_ == DType::f32) divide_row(reinterpret_cast<float*>(merged) + row * tile.width, tile.width, count);
            else divide_row(reinterpret_cast<double*>(merged) + row * tile.width, tile.width, count);
        }
        cells_.write_background(arrays, tile);
        for (i64 row = 0, end; row < tile.rows; row = end + 1) {
            end = std::find(terms + row, terms + tile.rows, 0) - terms;
            if (end > row)
                result_.write(arrays, {tile.first + row, end - row, 0, tile.width}, merged + row * tile.width * item_);
        }
    }

    const Cells cells_;
    const Problem& problem_;
    const DType type_;
    const i64 item_, table_bytes_, stretches_;
    const Access start_, result_;
    const bool spills_, in_result_;  // the latter: the first table is the result itself
    const i64 count_pitch_;
    const TableLoops loops_;
};
