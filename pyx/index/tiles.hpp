// Moves rectangles between arrays of any dtype and layout, and the dense scratch that kernels compute on.
#pragma once
#include <bit>

#include "core/access.hpp"
#include "core/caches.hpp"
#include "core/converter.hpp"
#include "index/problem.hpp"

struct Tile {
    Range rows, columns;

    i64 size() const { return rows.count * columns.count; }
};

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
