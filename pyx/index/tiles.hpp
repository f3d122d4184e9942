// Moves rectangles between arrays of any dtype and layout, and the dense scratch that kernels compute on.
#pragma once
#include <bit>

#include "core/access.hpp"
#include "core/caches.hpp"
#include "core/converter.hpp"
#include "index/problem.hpp"

// The most elements in a tile: few enough that several tiles share the first-level cache.
constexpr i64 TILE = 1024;

// How many rows ahead of its use a row is asked for.
constexpr i64 AHEAD = 32;

struct Tile {
    Range rows, columns;

    i64 size() const { return rows.count * columns.count; }
};

// Whether no value is less than the one before.
inline bool ascends(const i64* values, i64 count) {
    Vec<i64> falls{};
    each_vector<i64>(count - 1, [&](i64 i, auto access)
                                    INLINE_LAMBDA { falls |= access.get(values + i + 1) < access.get(values + i); });
    return !any_lane(falls);
}

inline void count_up(i64* values, Range range) {
    each_vector<i64>(range.count, [=](i64 i, auto access)
                                      INLINE_LAMBDA { access.put(values + i, iota<i64>() + (range.first + i)); });
}

// Whether each value is one more than the one before.
inline bool are_consecutive(const i64* values, i64 count) {
    if (values[count - 1] - values[0] != count - 1) return false;
    Vec<i64> jumps{};
    each_vector<i64>(count - 1, [&](i64 i, auto access) INLINE_LAMBDA {
        jumps |= (access.get(values + i + 1) - access.get(values + i) != 1) & (iota<i64>() < count - 1 - i);
    });
    return !any_lane(jumps);
}

// A view, with its values as the type `as`.
class Access {
  public:
    Access(const View& view, DType as);

    // The tile itself if it is dense and of the right type, or else a copy in `scratch`.
    const void* read(char* const* arrays, Tile tile, void* scratch) const {
        if (lies_ready(tile) && (tile.rows.count == 1 || view.pitch() == tile.columns.count))
            return corner(arrays, tile);
        copy(arrays, tile, scratch);
        return scratch;
    }

    // The same, for a reader that takes rows at any pitch. Returns that too, in bytes.
    std::pair<const char*, i64> read_rows(char* const* arrays, Tile tile, void* scratch) const {
        if (lies_ready(tile)) return {corner(arrays, tile), view.pitch() * item};
        copy(arrays, tile, scratch);
        return {static_cast<const char*>(scratch), tile.columns.count * working_item_};
    }

    const char* at(char* const* arrays, i64 row, i64 column) const {
        return view.data(arrays) + (view.offset(row) + column * view.step) * item;
    }

    // Whether every row is dense, of the right type, and a pitch after the last.
    bool is_plain(i64 width) const { return same_type_ && view.rows.size() == 1 && (view.step == 1 || width == 1); }

    void copy(char* const* arrays, Tile tile, void* to) const;
    void write(char* const* arrays, Tile tile, const void* from) const;

    // The same for at most TILE rows that are listed, and lie `pitch` values apart in scratch.
    void copy_listed(char* const* arrays, const i64* rows, i64 count, Range columns, void* to, i64 pitch) const;
    void write_listed(char* const* arrays, const i64* rows, i64 count, Range columns, const void* from,
                      i64 pitch) const;

    // Copies a tile of any size from another view. Needs `as` to be the dtype of both.
    void copy_from(char* const* arrays, Tile tile, const Access& other) const;

    // Writes only the rows whose mark is not 0, from values that have the view's own dtype.
    void write_marked(char* const* arrays, Tile tile, const void* from, const i64* marks) const;

    const View view;
    const i64 item;

  private:
    bool lies_ready(Tile tile) const {
        return same_type_ && (view.step == 1 || tile.columns.count == 1) &&
               view.run(tile.rows.first, tile.rows.count) == tile.rows.count;
    }

    const char* corner(char* const* arrays, Tile tile) const { return at(arrays, tile.rows.first, tile.columns.first); }

    template <bool READS>
    void move(char* const* arrays, Tile tile, char* dense) const;

    template <bool READS>
    i64 move_transposed(char* corner, i64 rows, i64 width, char* dense) const;

    template <bool READS>
    void move_listed(char* const* arrays, const i64* rows, i64 count, Range columns, char* dense, i64 pitch) const;

    const i64 working_item_;
    const bool same_type_;
    const Convert in_, out_;
};

struct Strides {
    i64 pitch, step;
};

// Covers two rectangles with matching lines, as long as their layouts allow and along the memory of the first:
// line(offset in a, stride in a, offset in b, stride in b, length).
template <class Line>
ALWAYS_INLINE void cover(i64 rows, i64 width, Strides a, Strides b, Line line) {
    if (width > 1 && a.pitch == width * a.step && b.pitch == width * b.step) {
        width *= std::exchange(rows, 1);
    } else if (rows > 1 && (width < std::min<i64>(rows, 16) || (rows >= 16 && std::abs(a.pitch) < std::abs(a.step)))) {
        std::swap(rows, width), std::swap(a.pitch, a.step), std::swap(b.pitch, b.step);
    }
    for (i64 row = 0; row < rows; row++) line(row * a.pitch, a.step, row * b.pitch, b.step, width);
}

[[gnu::noinline]] inline Access::Access(const View& view, DType as)
    : view(view),
      item(size_of(view.dtype)),
      working_item_(size_of(as)),
      same_type_(same_bits(view.dtype, as)),
      in_(converter(view.dtype, as)),
      out_(converter(as, view.dtype)) {}
