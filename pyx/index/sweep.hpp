// One thread's pass over a range of slots: cells are opened just before they are needed and written out once they
// are old, through a ring that stays in cache. Every slot of the range is written exactly once.
#pragma once
#include "core/lanes.hpp"
#include "index/cells.hpp"

constexpr i64 CACHED_CELLS = 32 << 10;  // half of a second-level cache

// What every sweep of one scatter shares.
class Cells {
  public:
    [[gnu::cold]] Cells(const Problem& problem, bool merges)
        : problem(problem),
          index(problem),
          terms(problem.source, working_type(problem)),
          marked(problem.in_place || problem.winners.given() || problem.reducer == Reducer::mean || !problem.neutral ||
                 (merges && problem.reducer == Reducer::replace)),
          type_(is_float(problem.result.dtype) ? DType::f64 : DType::i64),
          start_(problem.background, type_),
          result_(problem.result, type_),
          raw_background_(problem.background, problem.result.dtype),
          raw_result_(problem.result, problem.result.dtype),
          winners_(problem.winners, DType::i64),
          round_(converter(type_, problem.result.dtype)),
          loops_(cell_loops(problem)) {}

    CellLoops loops(i64 width) const { return loops_(width, problem.lanes, marked); }

    // Bytes for each cell, with its mark.
    i64 size() const { return marked ? 16 : 8; }

    // Gives a tile of slots their first values: the background's if `first` and that is a term, or else `identity`.
    void open(char* const* arrays, Tile tile, u64* cells, i64* marks, u64 identity, bool first) const {
        if (first && (problem.seeded || !marked)) start_.copy(arrays, tile, cells);
        else fill(cells, tile.size(), identity);
        if (marked) std::memset(marks, 0, tile.size() * sizeof(i64));
    }

    void write_background(char* const* arrays, Tile tile) const {
        if (!problem.in_place) raw_result_.copy_from(arrays, tile, raw_background_);
    }

    // Writes a tile of at most TILE cells to the results, spoiling them.
    void close(char* const* arrays, Tile tile, u64* cells, i64* marks) const {
        if (!marked) return result_.write(arrays, tile, cells);
        const i64 count = tile.size();
        if (problem.reducer == Reducer::mean) {
            double* const sums = reinterpret_cast<double*>(cells);
            for (i64 i = 0; i < count; i++) sums[i] /= double(marks[i] + problem.seeded);
        }
        if (problem.result.given()) {
            u64 rounded[TILE];
            write_background(arrays, tile);
            round_(cells, 1, rounded, 1, count);
            raw_result_.write_marked(arrays, tile, rounded, marks);
        }
        if (problem.winners.given()) {
            for (i64 i = 0; i < count; i++) marks[i]--;
            winners_.write(arrays, tile, marks);
        }
    }

    // Does `close` for a tile and `open` for the same cells in one pass, where that is easy. Returns whether it was.
    bool recycle(char* const* arrays, Tile tile, u64* cells) const {
        float* const result = recycles_ ? static_cast<float*>(raw_result_.address(arrays, tile)) : nullptr;
        if (!result) return false;
        double* const sums = reinterpret_cast<double*>(cells);
        const double start = std::bit_cast<float>(std::uint32_t(problem.background.constant));
        constexpr int N = LANES<double>;
        const auto take = [=](i64 at) INLINE_LAMBDA {
            const auto values = __builtin_convertvector(load(sums + at), Vec<float, N>);
            store(sums + at, splat(start));
            return values;
        };
        i64 at = 0;
        if (large_ && starts_a_line(result))
            for (; at + 16 <= tile.size(); at += 16)
                unrolled<8 / N>([&](int v) INLINE_LAMBDA {
                    stream(result + at + 2 * v * N, join(take(at + 2 * v * N), take(at + (2 * v + 1) * N)));
                });
        for (; at + 2 * N <= tile.size(); at += 2 * N) store(result + at, join(take(at), take(at + N)));
        for (; at < tile.size(); at++) result[at] = float(std::exchange(sums[at], start));
        return true;
    }

    const Problem problem;
    const Slots index;
    const Access terms;
    const bool marked;

  private:
    const DType type_;
    const Access start_, result_, raw_background_, raw_result_, winners_;
    const Convert round_;
    const bool large_ = 4.0 * problem.planes * problem.slots * problem.width >= STREAMED_BYTES;
    const bool recycles_ = !marked && !problem.background.given() && problem.result.dtype == DType::f32;
    const ChooseLoops loops_;
};

// Rows of cells that are used again and again, for up to `width` columns. It keeps `reach` slots open behind the
// highest so far.
struct Ring {
    Ring(i64 reach, i64 width) : stride(std::bit_floor(u64(TILE / width))), rows(std::bit_ceil(u64(reach + stride))) {}

    const i64 stride;  // rows are opened and closed this many at a time
    const i64 rows;
};

class Sweep : public Window {
  public:
    // `range` is the slots, numbered through the planes, and `memory` has room for the fewer of those and the ring's
    // rows.
    Sweep(const Cells& shared, char* const* arrays, Tile range, Ring ring, void* memory, bool first = true)
        : shared_(shared),
          arrays_(arrays),
          range_(range),
          loops_(shared.loops(range.width)),
          ring_(ring.rows),
          stride_(ring.stride),
          first_(first) {
        cells = memory;
        marks = shared.marked ? static_cast<i64*>(memory) + std::min(ring_, range.rows) * range.width : nullptr;
        width = range.width, mask = ring_ - 1, seeded = first && shared.problem.seeded;
        far = range.rows <= ring_ && range.rows * range.width * shared.size() > 16 * CACHED_CELLS;
    }

    ~Sweep() {
        if (range_.rows > ring_) end_streams();
    }

    static i64 memory_bytes(const Cells& shared, i64 rows, i64 width) {
        return Arena::bytes(rows * width, shared.size());
    }
    static i64 scratch_bytes(i64 elements) { return Slots::scratch_bytes(elements) + Arena::bytes(elements); }

    // Folds in the updates from row `begin` to `end`, or stops early at a fault or a slot that has closed.
    [[gnu::noinline]] void fold(i64 begin, i64 end, char* scratch) {
        const Problem& problem = shared_.problem;
        const i64 height = std::min(TILE / width, end - begin), lanes = problem.lanes ? width : 1;
        const i64 row_bytes = width * size_of(working_type(problem));
        Arena arena(scratch);
        i64 *const slot_scratch = arena.take<i64>(2 * height * lanes), *const term_scratch =
                                                                           arena.take<i64>(height * width);
        // Prefetching stops at the end of a tile, so far cells take tall ones where nothing has to be copied.
        const bool tall = far && shared_.index.lies_ready(arrays_, {begin, end - begin, 0, lanes}) &&
                          shared_.terms.address(arrays_, {begin, end - begin, range_.column, width});
        for (i64 row = begin, rows; row < end && !faulty() && !needed_reach; row += rows) {
            rows = tall ? end - row : std::min(height, end - row);
            const i64* slots =
                shared_.index.read(arrays_, {row, rows, problem.lanes ? range_.column : 0, lanes}, slot_scratch);
            const char* terms =
                static_cast<const char*>(shared_.terms.read(arrays_, {row, rows, range_.column, width}, term_scratch));
            i64 plane = row / problem.count, position = row % problem.count;
            for (i64 done = 0, part; done < rows; done += part, plane++, position = 0) {
                part = std::min(rows - done, problem.count - position);
                enter(plane * problem.slots, problem.slots);
                fold({slots + done * lanes, terms + done * row_bytes, part, position});
            }
        }
    }

    // From now on, slots count from `origin`, and there are `slots` of them.
    void enter(i64 origin, i64 slots) {
        shift = origin - range_.first, limit = slots;
        bound();
    }

    void fold(const Updates& updates) {
        const i64 count = updates.rows * (shared_.problem.lanes ? width : 1);
        for (i64 k = 0; (k = loops_.fold(*this, updates, k)) < count;)
            while (k < count && is_foreign(load_slot(updates.slots + k))) k++, foreign++;
    }

    void open_all() {
        while (opened_ < range_.rows) open_next();
    }

    void finish() {
        open_all();
        while (closed_ < range_.rows) close_next();
    }

    bool faulty() const { return dropped && !shared_.index.forgives(strayed ? -2 : -1); }

    i64 needed_reach = 0;  // not 0 once an update has come for a slot that had closed
    i64 foreign = 0;       // the count of updates for the slots of other ranges

  private:
    // Whether a slot is another range's, or has closed. If it is this sweep's, it is opened.
    bool is_foreign(i64 slot) {
        if (u64(slot) >= limit) return false;
        const i64 row = slot + shift;
        if (row >= 0 && row < closed_) needed_reach = std::max(needed_reach, opened_ - row);
        if (row < closed_ || row >= range_.rows) return true;
        while (opened_ <= row) open_next();
        bound();
        return false;
    }

    void bound() {
        low = std::max<i64>(closed_ - shift, 0);
        span = std::max<i64>(std::min<i64>(opened_ - shift, limit) - low, 0);
    }

    Tile tile_at(i64 row) const {
        return {range_.first + row, std::min(stride_, range_.rows - row), range_.column, width};
    }
    u64* cells_at(i64 row) const { return static_cast<u64*>(cells) + (row & mask) * width; }
    i64* marks_at(i64 row) const { return marks ? marks + (row & mask) * width : nullptr; }

    [[gnu::noinline]] void open_next() {
        const Tile tile = tile_at(opened_);
        const bool full = opened_ - closed_ == ring_;
        if (full && shared_.recycle(arrays_, tile_at(closed_), cells_at(closed_))) {
            closed_ += stride_;
        } else {
            if (full) close_next();
            shared_.open(arrays_, tile, cells_at(opened_), marks_at(opened_), loops_.identity, first_);
        }
        opened_ += tile.rows;
    }

    [[gnu::noinline]] void close_next() {
        const Tile tile = tile_at(closed_);
        shared_.close(arrays_, tile, cells_at(closed_), marks_at(closed_));
        closed_ += tile.rows;
    }

    const Cells& shared_;
    char* const* const arrays_;
    const Tile range_;
    const CellLoops loops_;
    const i64 ring_, stride_;
    const bool first_;
    i64 closed_ = 0, opened_ = 0;
};
