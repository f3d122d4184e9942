// Moves rectangles between arrays of any dtype and layout, and the dense scratch that kernels compute on.
#pragma once
#include <bit>

#include "index/problem.hpp"

// The most elements in a tile: few enough that several tiles share the first-level cache.
constexpr i64 TILE = 1024;

struct Tile {
    i64 first, rows, column, width;

    i64 size() const { return rows * width; }
};

using Convert = void (*)(const void* from, i64 from_stride, void* to, i64 to_stride, i64 count);

// One side must be a working type: float64, int64, or float32 with a half type on the other.
inline Convert converter(DType from, DType to);

// The narrowest working type that holds the terms and the results of a reduction.
inline DType working_type(const Problem& problem);

// A view, with its values as the type `as`.
class Access {
  public:
    Access(const View& view, DType as);

    // The tile itself if it is dense and of the right type, or else a copy in `scratch`.
    const void* read(char* const* arrays, Tile tile, void* scratch) const {
        if (const void* direct = address(arrays, tile)) return direct;
        copy(arrays, tile, scratch);
        return scratch;
    }

    // Null unless the tile is dense and of the right type.
    void* address(char* const* arrays, Tile tile) const {
        const bool dense =
            (view.step == 1 || tile.width == 1) &&
            (tile.rows == 1 || (view.pitch() == tile.width && view.run(tile.first, tile.rows) == tile.rows));
        return same_type_ && dense ? const_cast<char*>(at(arrays, tile.first, tile.column)) : nullptr;
    }

    const char* at(char* const* arrays, i64 row, i64 column) const {
        return view.data(arrays) + (view.offset(row) + column * view.step) * item;
    }

    // Whether every row is dense, of the right type, and a pitch after the last.
    bool is_plain(i64 width) const {
        return same_type_ && view.given() && view.rows.size() == 1 && (view.step == 1 || width == 1);
    }

    void copy(char* const* arrays, Tile tile, void* to) const;
    void write(char* const* arrays, Tile tile, const void* from) const;

    // Copies a tile of any size from another view. Needs `as` to be the dtype of both.
    void copy_from(char* const* arrays, Tile tile, const Access& other) const;

    // Writes only the elements whose mark is not 0. Needs `as` to be the view's own dtype.
    void write_marked(char* const* arrays, Tile tile, const void* from, const i64* marks) const;

    const View view;
    const i64 item;

  private:
    template <class Line>
    void for_lines(char* const* arrays, Tile tile, Line line) const;

    const i64 working_item_;
    const bool same_type_;
    const Convert in_, out_;
};

template <class To, class From>
void convert_line(const void* from, i64 from_stride, void* to, i64 to_stride, i64 count) {
    if constexpr (std::is_same_v<To, From>) {
        if (from_stride == 1 && to_stride == 1) return void(std::memcpy(to, from, count * sizeof(To)));
    }
    if (from_stride == 0 && to_stride == 1) {
        using Bits = std::conditional_t<std::is_class_v<To>,
                                        std::conditional_t<sizeof(To) == 1, std::uint8_t, std::uint16_t>, To>;
        const Bits value = std::bit_cast<Bits>(convert<To>(*static_cast<const From*>(from)));
        fill(static_cast<Bits*>(to), count, value);
        return;
    }
    convert_run(static_cast<const From*>(from), from_stride, static_cast<To*>(to), to_stride, count);
}

template <class T>
constexpr bool IS_FLOAT = IS_HALF<T> || std::is_floating_point_v<T>;

inline bool same_bits(DType a, DType b) {
    return a == b || (!is_float(a) && !is_float(b) && size_of(a) == 8 && size_of(b) == 8);
}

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

inline Convert converter(DType from, DType to) {
    if (same_bits(from, to)) return with_size(size_of(from), []<class T>(T) -> Convert { return convert_line<T, T>; });
    return with_type(from, [&]<class From>(From) {
        return with_type(to, []<class To>(To) -> Convert {
            constexpr bool widens =
                std::is_same_v<To, double> || std::is_same_v<To, i64> || (std::is_same_v<To, float> && IS_HALF<From>);
            constexpr bool narrows = IS_FLOAT<To>
                                         ? std::is_same_v<From, double> || (std::is_same_v<From, float> && IS_HALF<To>)
                                         : std::is_same_v<From, i64>;
            if constexpr (!std::is_same_v<To, From> && (widens || narrows)) return convert_line<To, From>;
            else return nullptr;
        });
    });
}

inline DType working_type(const Problem& problem) {
    const DType source = problem.source.dtype, result = problem.result.dtype;
    if (!is_float(result)) return DType::i64;
    return is_float(source) && source != DType::f64 && result != DType::f64 ? DType::f32 : DType::f64;
}

[[gnu::noinline]] inline Access::Access(const View& view, DType as)
    : view(view),
      item(size_of(view.dtype)),
      working_item_(size_of(as)),
      same_type_(same_bits(view.dtype, as)),
      in_(converter(view.dtype, as)),
      out_(converter(as, view.dtype)) {}

// Calls line(in the array, its stride, place in the dense tile, its stride, length) for lines that cover the tile.
template <class Line>
ALWAYS_INLINE void Access::for_lines(char* const* arrays, Tile tile, Line line) const {
    for (i64 done = 0, rows; done < tile.rows; done += rows) {
        rows = view.run(tile.first + done, tile.rows - done);
        char* const corner = const_cast<char*>(at(arrays, tile.first + done, tile.column));
        if (view.step == 1 && rows > 1 &&
            std::abs(view.pitch()) > 2 * tile.width)  // no stream for the hardware to follow
            for (i64 row = 0; row < rows; row++) prefetch_bytes(corner + row * view.pitch() * item, tile.width * item);
        if (view.pitch() == 1 && view.step * item >= 4096)  // too many streams for it
            for (i64 column = 0; column < tile.width; column++)
                for (i64 at = 0; at < rows * item; at += CACHE_LINE)
                    prefetch(corner, (column * view.step + rows) * item + at + CACHE_LINE);
        cover(rows, tile.width, {view.pitch(), view.step}, {tile.width, 1},
              [&](i64 here, i64 stride, i64 there, i64 spacing, i64 length) {
                  line(corner + here * item, stride, done * tile.width + there, spacing, length);
              });
    }
}

[[gnu::noinline]] inline void Access::copy_from(char* const* arrays, Tile tile, const Access& other) const {
    for (i64 row = tile.first, end = row + tile.rows, rows; row < end; row += rows) {
        rows = other.view.run(row, view.run(row, end - row));
        char* const to = const_cast<char*>(at(arrays, row, tile.column));
        const char* const from = other.at(arrays, row, tile.column);
        cover(rows, tile.width, {view.pitch(), view.step}, {other.view.pitch(), other.view.step},
              [&](i64 here, i64 stride, i64 there, i64 spacing, i64 length) {
                  in_(from + there * item, spacing, to + here * item, stride, length);
              });
    }
}

[[gnu::noinline]] inline void Access::copy(char* const* arrays, Tile tile, void* to) const {
    for_lines(arrays, tile, [&](char* line, i64 stride, i64 start, i64 spacing, i64 length) {
        in_(line, stride, static_cast<char*>(to) + start * working_item_, spacing, length);
    });
}

[[gnu::noinline]] inline void Access::write(char* const* arrays, Tile tile, const void* from) const {
    for_lines(arrays, tile, [&](char* line, i64 stride, i64 start, i64 spacing, i64 length) {
        out_(static_cast<const char*>(from) + start * working_item_, spacing, line, stride, length);
    });
}

[[gnu::noinline]] inline void Access::write_marked(char* const* arrays, Tile tile, const void* from,
                                                   const i64* marks) const {
    for_lines(arrays, tile, [&](char* line, i64 stride, i64 start, i64 spacing, i64 length) {
        with_size(item, [=]<class T>(T) {
            T unwanted;  // choosing an address needs no branch
            for (i64 i = 0, k = start; i < length; i++, k += spacing) {
                T* const choices[2] = {&unwanted, reinterpret_cast<T*>(line) + i * stride};
                *choices[marks[k] != 0] = static_cast<const T*>(from)[k];
            }
        });
    });
}
