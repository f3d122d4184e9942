// Moves rectangles between arrays of any dtype and layout, and the dense scratch that kernels compute on.
#pragma once
#include "index/problem.hpp"

// The most elements in a tile: few enough that several tiles share the first-level cache.
constexpr i64 TILE = 1024;

struct Tile {
    i64 first, rows, column, width;

    i64 size() const { return rows * width; }
};

using Convert = void (*)(const void* from, i64 from_stride, void* to, i64 to_stride, i64 count);

// One side must be a working type: float64, int64, or float32 with a half type on the other.
Convert converter(DType from, DType to);

// The narrowest working type that holds the terms and the results of a reduction.
DType working_type(const Problem& problem);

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
        const bool dense = (view.step == 1 || tile.width == 1) &&
                           (tile.rows == 1 || (view.pitch() == tile.width && view.run(tile.first, tile.rows) == tile.rows));
        return same_type_ && dense ? const_cast<char*>(at(arrays, tile.first, tile.column)) : nullptr;
    }

    const char* at(char* const* arrays, i64 row, i64 column) const {
        return view.data(arrays) + (view.offset(row) + column * view.step) * item;
    }

    // Whether every row is dense, of the right type, and a pitch after the last.
    bool is_plain(i64 width) const { return same_type_ && view.given() && view.rows.size() == 1 && (view.step == 1 || width == 1); }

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

// Calls visit(T{}) with the unsigned type of `item` bytes.
template <class Visit>
ALWAYS_INLINE auto with_size(i64 item, Visit visit) {
    return item == 1 ? visit(std::uint8_t{}) : item == 2 ? visit(std::uint16_t{}) : item == 4 ? visit(std::uint32_t{}) : visit(u64{});
}

// Asks for an element that may not exist.
template <class T>
ALWAYS_INLINE void prefetch(const T* array, i64 place) {
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(array) + place * sizeof(T)));
}

// Asks for every line of a range that may not exist.
ALWAYS_INLINE void prefetch_bytes(const void* start, i64 bytes) {
    const uintptr_t end = uintptr_t(start) + bytes;
    for (uintptr_t line = uintptr_t(start) & -CACHE_LINE; line < end; line += CACHE_LINE) __builtin_prefetch(reinterpret_cast<const void*>(line));
}

// Calls step(k, size) to cover [0, count): with a size of N, a compile-time constant, and then of 1.
// Loops whose stores go where an earlier load says do all of a batch's loads first. A CPU that may not let loads
// pass stores of unknown address, as is usual in the cloud, otherwise takes them one at a time.
template <int N, class Step>
ALWAYS_INLINE void in_batches(i64 count, Step step) {
    i64 k = 0;
    for (; k + N <= count; k += N) step(k, std::integral_constant<int, N>{});
    for (; k < count; k++) step(k, std::integral_constant<int, 1>{});
}

template <class T>
ALWAYS_INLINE void fill(T* to, i64 count, T value) {
    constexpr int N = LANES<T>;
    if (count < N) return void(std::fill_n(to, count, value));
    const Vec<T> values = splat(value);
#pragma GCC unroll 4
    for (i64 i = 0; i < count - N; i += N) store(to + i, values);
    store(to + count - N, values);
}

// Hands out consecutive pieces of a thread's scratch.
class Arena {
  public:
    explicit Arena(char* scratch) : next_(scratch) {}

    static constexpr i64 bytes(i64 count, i64 item = 8) { return round_up(count * item, CACHE_LINE); }

    template <class T>
    T* take(i64 count) {
        return reinterpret_cast<T*>(std::exchange(next_, next_ + bytes(count, sizeof(T))));
    }

  private:
    char* next_;
};

// Where piece `piece` starts when `total` things are cut into `pieces` near-equal runs.
constexpr i64 cut(i64 total, i64 pieces, i64 piece) { return total / pieces * piece + std::min(piece, total % pieces); }

// How many tasks to cut `bytes` of work into, where the cut does not affect rounding. Several for each thread even out their speeds.
inline i64 task_count(const Team& team, double bytes, i64 most) {
    const i64 workers = team.workers(bytes);
    return std::min(workers == 1 ? 1 : std::min(8 * workers, i64(bytes / BYTES_PER_THREAD)), most);
}
