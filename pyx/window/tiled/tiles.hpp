// Tiles with their padding in place, so that the kernels which work on them have no logic for edges.
//
// A tile is a dense box of entries. Along each dim, the planner lays them out so that the window of the next output
// starts at the next entry, whatever the stride and the dilation. A tap is then one offset from an output's entry.
#pragma once
#include <vector>

#include "core/access.hpp"
#include "core/converter.hpp"
#include "core/range.hpp"
#include "window/padding.hpp"
#include "window/prefetch.hpp"
#include "window/problem.hpp"

namespace window {

// So many entries, one stride apart, from the place `start` after a tile's first tap.
struct Segment {
    i64 start, entries;
};

struct TileDim {
    i64 size, outputs, stride, low, base_dilation;
    i64 source_stride, result_stride, position_stride;
    i64 order_stride;  // in the row-major order of a tile's entries that settles ties
    i64 tile;          // outputs
    // If above 1, a tile takes outputs that lie this far apart, and the stride and the result's stride are between
    // those.
    i64 strands;
    std::vector<Segment> segments;

    // The last tiles may not reach every strand.
    i64 tiles() const {
        const i64 together = tile * strands;
        return outputs / together * strands + std::min(outputs % together, strands);
    }
    i64 first_output(i64 number) const { return number / strands * strands * tile + number % strands; }
    i64 first_place(i64 output) const { return output * (stride / strands) - low; }
};

struct Tiling {
    std::vector<TileDim> dims;
    bool has_pixels;  // the last dim is short, untouched and never cut, so rows run along the one before it
    i64 row_pitch;    // entries from row to row. Any beyond the row's own are 0.
    bool prefetches;
    Padding padding;
    std::string constant;  // one value of `working`
    DType source, working, dtype;
    i64 tasks;
};

// From floats to integers that wrap, where `converter` rounds and saturates. The floats must fit in as many bits.
Convert truncator(DType from, DType to);

// Null where there is nothing to convert.
inline Convert conversion(DType from, DType to) { return from == to ? nullptr : converter(from, to); }

class Tiles {
  public:
    static constexpr int SPARE_VECTORS = 4;  // that kernels may touch past the end of a buffer

    explicit Tiles(Tiling tiling);

    // The first output of a tile, along each dim.
    void find_origin(i64 number, i64* origin) const;

    // Whether, from this dim on, the result is laid out as a tile is.
    bool has_dense_rows(int dim) const {
        for (int d = dim; d < rank; d++)
            if (tiling.dims[d].result_stride != pitches[d]) return false;
        return true;
    }

    // Each entry's number in the order that settles ties.
    std::vector<i64> tie_order() const;

    // The scratch that a buffer of the tile's shape takes.
    i64 buffer_bytes(i64 item) const { return Arena::bytes(size * item + SPARE_VECTORS * VECTOR_BYTES, 1); }
    template <class T>
    T* take_buffer(Arena& arena, i64 item = sizeof(T)) const {
        return reinterpret_cast<T*>(arena.take<char>(size * item + SPARE_VECTORS * VECTOR_BYTES));
    }

    template <class T>
    bool has_nan(const T* buffer) const {
        Vec<Bits<T>> found{};
        each_vector<T>(size, [&](i64 i, auto access) INLINE_LAMBDA {
            const Vec<T> some = access.get(buffer + i);
            found |= some != some;
        });
        return any_lane(found);
    }

    // Calls body(tile, arena) for every tile. The arena has `bytes` of scratch.
    template <class Body>
    void each(const Team& team, const char* source, const char* results, i64 bytes, Body body) const;
    i64 tasks() const { return std::min(tiling.tasks, count); }

    const Tiling tiling;
    const int rank, row_dim;
    const i64 item;  // bytes of the working type
    std::vector<i64> extents, pitches;
    i64 size = 1, count = 1, rows = 1, most_runs = 0, map_bytes = 0;
    const Convert read, write;  // null where no conversion is needed
};

class Tile {
  public:
    Tile(const Tiles& tiles, i64 number, i64 task, Arena& arena);
    void prefetch(const char* source, const char* results) const;

    // An entry with no input, in padding or in a hole, gets the constant of the border, and otherwise `gap`.
    void load(const char* source, void* to, const void* gap) const;
    // Writes `value`, of `item` bytes, at just those entries.
    void fill_gaps(void* to, const void* value, i64 item) const;
    // The position of each entry's input, or -1.
    void find_positions(i64* to) const;
    // Copies each output from its entry to the result. `write` is null if `item` bytes need no conversion.
    void store(const void* from, i64 item, Convert write, char* result, i64 result_item) const;
    void store(const void* from, char* result) const {
        store(from, tiles.item, tiles.write, result, size_of(tiles.tiling.dtype));
    }

    // Calls body(entry, result, other) for each step of the first `depth` dims, of which there are `counts`. The
    // offsets are in the tile, in the result, and by the strides `others`, from the origin of the whole array.
    template <class Body>
    ALWAYS_INLINE void each_step(int depth, const i64* counts, const i64* others, Body body) const {
        i64 place[MOST_DIMS], entry = 0, at = result, other = 0;
        for (int d = 0; d < depth; d++) {
            place[d] = 0;
            if (others) other += origin[d] * others[d];
        }
        const auto move = [&](int d, i64 steps) INLINE_LAMBDA {
            place[d] += steps;
            entry += steps * tiles.pitches[d];
            at += steps * tiles.tiling.dims[d].result_stride;
            if (others) other += steps * others[d];
        };
        for (;;) {
            body(entry, at, other);
            int d = depth - 1;
            for (; d >= 0 && place[d] + 1 >= counts[d]; d--) move(d, -place[d]);
            if (d < 0) return;
            move(d, 1);
        }
    }

    // The entries from the first to the last of `counts` steps along each dim after `dim`.
    i64 span_after(int dim, const i64* counts) const {
        i64 span = 1;
        for (int d = dim + 1; d < tiles.rank; d++) span += (counts[d] - 1) * tiles.pitches[d];
        return span;
    }

    // Whether some entry stands for no term.
    bool has_gaps() const { return leaves_source_ && tiles.tiling.padding == Padding::none; }

    const Tiles& tiles;
    const i64 number, task;
    i64 origin[MOST_DIMS], outputs[MOST_DIMS], result = 0;
    // For the kernel to advance as it computes: it fetches this tile's results, and then the next tile's inputs.
    mutable Prefetcher prefetcher;

  private:
    // Pixels of a row. Those with no input have a negative `from`.
    struct Run {
        i64 to, to_step, from, from_step, count;
        bool is_margin = false;
    };
    friend class Tiles;
    static constexpr i64 NO_ROW = INT64_MIN;

    i64 source_of(const TileDim& dim, i64 place) const;
    void map_entries(int d, Arena& arena);
    void add_runs(const TileDim& dim, i64 to, i64 first, i64 count);
    void find_rows(i64 TileDim::* stride, i64* offsets) const;
    template <class Word>
    void load_words(const char* source, Word* to, Word gap) const;
    template <class Word>
    void load_run(const Run& run, const char* source, Word* to) const;

    i64* sources_[MOST_DIMS];  // for each entry of a dim before the rows, its input or -1
    i64* rows_;                // where each row is in the source
    Run *runs_, *end_;
    bool leaves_source_ = false;
};

template <class Body>
void Tiles::each(const Team& team, const char* source, const char* results, i64 bytes, Body body) const {
    team.run(tasks(), map_bytes + bytes, [&](i64 task, char* scratch) {
        const Range mine = piece_of(count, tasks(), task);
        for (i64 number = mine.first; number < mine.end(); number++) {
            Arena arena(scratch);
            const Tile tile(*this, number, task, arena);
            if (tiling.prefetches) tile.prefetch(source, results);
            body(tile, arena);
        }
    });
}

}  // namespace window
