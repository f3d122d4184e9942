#include "scan/walker.hpp"

#include "core/reducers/lifting.hpp"

namespace scan {
namespace {

// Where a panel lies in an array. Strides count elements.
struct Region {
    char* start;
    i64 item_bytes, row_stride, column_stride;

    char* row(i64 number) const { return start + number * row_stride * item_bytes; }
    bool is_one_line(i64 columns) const { return row_stride == columns * column_stride; }
};

template <DType WHOLE>
void convert_remainders(const void* from, i64 stride, void* to, i64, i64 count) {
    read_remainders({WHOLE, static_cast<const char*>(from), stride}, static_cast<double*>(to), count);
}

Convert converter_of(const Array& array, bool is_input, DType stored) {
    if (array.is_remainder)
        return array.dtype == DType::i64 ? convert_remainders<DType::i64> : convert_remainders<DType::u64>;
    return is_input ? converter(array.dtype, stored) : converter(stored, array.dtype);
}

void copy(Convert convert, Region from, Region to, i64 rows, i64 columns) {
    if (from.is_one_line(columns) && to.is_one_line(columns)) {
        columns *= rows;
        rows = 1;
    }
    for (i64 row = 0; row < rows; row++)
        convert(from.row(row), from.column_stride, to.row(row), to.column_stride, columns);
}

}  // namespace

Walker::Walker(Loops* loops, const Walk& walk) : Walk(walk), loops(loops) {
    for (const i64 size : outer) outer_size_ *= size;
    for (int a = 0; a < ARRAYS; a++) {
        if (arrays[a].place < 0) continue;
        present_.push_back(a);
        item_bytes_[a] = size_of(arrays[a].dtype);
        if (!arrays[a].is_staged) continue;
        const DType stored = a == POSITIONS ? DType::i64 : loops->stored;
        staged_.push_back({a, size_of(stored), converter_of(arrays[a], a < MOST_INPUTS, stored)});
    }
}

Tile Walker::tile(i64 number, i64 tile_width) const {
    const i64 per_outer = ceil_div(lines, tile_width);
    return {number / per_outer, Range{0, lines}.from(number % per_outer * tile_width, tile_width)};
}

void Walker::visit(Pass pass, char* const* data, Tile tile, Range all_steps, bool is_fresh, char* states, char* staging,
                   const std::uint32_t* groups, i64 ahead) const {
    i64 offsets[ARRAYS];
    for (const int a : present_) offsets[a] = tile.lines.first * arrays[a].line;
    for (i64 axis = 0, rest = tile.outer; rest; rest /= outer[axis++])
        for (const int a : present_) offsets[a] += rest % outer[axis] * arrays[a].outer[axis];

    for (i64 done = 0; done < all_steps.count; done += piece) {
        const Range steps = next_steps(all_steps, done, piece);
        Panel panel{.rows = along ? tile.lines.count : steps.count,
                    .columns = along ? steps.count : tile.lines.count,
                    .depth = groups ? 1 : depth,
                    .position = steps.first,
                    .ahead = !staged_.empty() ? 0
                             : reverse        ? -ahead
                                              : ahead,
                    .reverse = reverse,
                    .is_fresh = is_fresh && done == 0,
                    .groups = groups ? groups + (steps.first - all_steps.first) : nullptr};
        for (const int a : present_) {
            panel.start[a] = data[arrays[a].place] + (offsets[a] + steps.first * arrays[a].step) * item_bytes_[a];
            panel.pitch[a] = along ? arrays[a].line : arrays[a].step;
        }
        if (staged_.empty()) run_loops(pass, panel, states);
        else run_staged(pass, panel, states, staging);
    }
}

void Walker::run_staged(Pass pass, const Panel& panel, char* states, char* staging) const {
    Panel staged = panel;
    Arena buffers(staging);
    const auto in_array = [&](int a) {
        return Region{panel.start[a], item_bytes_[a], panel.pitch[a], along ? arrays[a].step : arrays[a].line};
    };
    const auto in_buffer = [&](const Stage& stage) {
        return Region{staged.start[stage.array], stage.item_bytes, panel.columns, 1};
    };
    for (const Stage& stage : staged_) {
        staged.start[stage.array] = buffers.take<char>(width * piece * stage.item_bytes);
        staged.pitch[stage.array] = panel.columns;
        if (stage.array < MOST_INPUTS)
            copy(stage.convert, in_array(stage.array), in_buffer(stage), panel.rows, panel.columns);
    }
    run_loops(pass, staged, states);
    for (const Stage& stage : staged_)
        if (stage.array >= MOST_INPUTS && pass == Pass::scan)
            copy(stage.convert, in_buffer(stage), in_array(stage.array), panel.rows, panel.columns);
}

void Walker::run_loops(Pass pass, const Panel& panel, char* states) const {
    if (!along) loops->across(pass, panel, states);
    else if (panel.groups) loops->among_groups(panel, states);
    else loops->along(pass, panel, states);
}

}  // namespace scan
