// Gather. It copies bytes, so it knows sizes but no dtypes. The lookup's offsets count bytes of the table.
#include "index/kernels.hpp"
#include "index/offsets.hpp"

namespace {

// Rows to copy to evenly spaced places. Sizes and strides count bytes.
struct Copies {
    const i64* offsets;  // AHEAD more can be read
    i64 count, width;
    const char* table;
    char* result;
    i64 table_step, result_step, result_pitch;
    i64 nowhere;  // the offset of a dropped row, at which lie as many zeros as a dense row has
    bool far;
};

// So many rows of BYTES are put together in a register, which spares all their stores but one.
template <int BYTES>
constexpr int PACKED = BYTES == 2 || BYTES == 4 ? 4
                       : BYTES == 8             ? 2
                                                : 1;

// Copies COUNT rows, which lie at row(0), row(1) and so on, to consecutive places.
template <int BYTES, int COUNT>
ALWAYS_INLINE void copy_packed(auto row, char* to) {
    constexpr int N = PACKED<BYTES>;
    using Word = std::conditional_t<BYTES == 2, std::uint16_t, std::conditional_t<BYTES == 4, std::uint32_t, u64>>;
    const auto word = [&](int k) INLINE_LAMBDA {
        Word value;
        std::memcpy(&value, row(k), sizeof value);
        return value;
    };
    unrolled<COUNT / N>([&](int v) INLINE_LAMBDA {
        if constexpr (N == 1) std::memcpy(to + v * BYTES, row(v), BYTES);
        else {
            const auto words = [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
                return Vec<Word, N>{word(v * N + I)...};
            }(std::make_integer_sequence<int, N>{});
            std::memcpy(to + v * sizeof words, &words, sizeof words);
        }
    });
}

// Dense rows of BYTES, or unless EXACT of up to twice that, as one or two moves.
template <int BYTES, bool EXACT>
struct ShortRow {
    static constexpr int BATCH = BYTES <= 16 ? 8 : 1;

    ALWAYS_INLINE static void copy(const char* from, char* to, const Copies& rows) {
        std::memcpy(to, from, BYTES);
        if (!EXACT) std::memcpy(to + rows.width - BYTES, from + rows.width - BYTES, BYTES);
    }
    ALWAYS_INLINE static void fetch(const i64* offset, const Copies& rows) {
        prefetch(rows.table, offset[AHEAD]);
        if (BYTES > 8 || !EXACT) prefetch(rows.table, offset[AHEAD] + rows.width - 1);
    }
};

enum class Stores { cached, streamed, streamed_lines };

// Dense rows of at least a cache line.
template <Stores STORES>
struct LongRow {
    static constexpr int BATCH = 1;
    static constexpr i64 PREFETCHED = 1024;            // bytes, beyond which the hardware has seen the stream
    static constexpr i64 MANY_LINES = 4 * CACHE_LINE;  // longer rows are asked for later, or they would fill the queue

    ALWAYS_INLINE static void copy(const char* from, char* to, const Copies& rows) {
        if (STORES == Stores::streamed) return stream_bytes(to, from, rows.width);
        if (STORES == Stores::streamed_lines) return stream_lines(to, from, rows.width);
        const auto line = [&](i64 at) INLINE_LAMBDA {
            unrolled<CACHE_LINE / VECTOR_BYTES>(
                [&](int v) INLINE_LAMBDA { store(to + at + v * VECTOR_BYTES, load(from + at + v * VECTOR_BYTES)); });
        };
        // The stores between the ends are aligned, so that none straddles two lines.
        const i64 head = CACHE_LINE - uintptr_t(to) % CACHE_LINE;
        line(0);
        each_line(rows.width - CACHE_LINE - head, [&](i64 at) INLINE_LAMBDA { line(head + at); });
        line(rows.width - CACHE_LINE);
    }
    ALWAYS_INLINE static void fetch(const i64* offset, const Copies& rows) {
        const i64 bytes = std::min(rows.width, PREFETCHED), row = offset[rows.width <= MANY_LINES ? AHEAD : AHEAD / 4];
        each_line(bytes, [&](i64 at) INLINE_LAMBDA { prefetch<Cache::second>(rows.table, row + at); });
        prefetch<Cache::second>(rows.table, row + bytes - 1);
    }
};

// Rows with any steps.
template <class T>
struct StridedRow {
    static constexpr int BATCH = 1;
    static constexpr i64 PREFETCHED = 16;  // columns

    ALWAYS_INLINE static void copy(const char* from, char* to, const Copies& rows) {
        const i64 step = uintptr_t(from) - uintptr_t(rows.table) == u64(rows.nowhere) ? 0 : rows.table_step;
        for (i64 column = 0; column < rows.width / i64(sizeof(T)); column++)
            std::memcpy(to + column * rows.result_step, displaced(from, column * step), sizeof(T));
    }
    ALWAYS_INLINE static void fetch(const i64* offset, const Copies& rows) {
        for (i64 column = 0; column < std::min<i64>(rows.width / sizeof(T), PREFETCHED); column++)
            prefetch<Cache::second>(rows.table, offset[AHEAD / 4] + column * rows.table_step);
    }
};

template <class Row>
void copy_rows(const Copies& given) {
    const Copies rows = given;  // a copy that no store can change
    const auto each_row = [&](auto fetch) INLINE_LAMBDA {
        char* to = rows.result;
        const auto copy = [&](i64 k) INLINE_LAMBDA {
            fetch(k);
            Row::copy(displaced(rows.table, rows.offsets[k]), to, rows);
            to += rows.result_pitch;
        };
        i64 k = 0;
        for (; k + Row::BATCH <= rows.count; k += Row::BATCH)
            unrolled<Row::BATCH>([&](int i) INLINE_LAMBDA { copy(k + i); });
        for (; Row::BATCH > 1 && k < rows.count; k++) copy(k);
    };
    if (rows.far) each_row([&](i64 k) INLINE_LAMBDA { Row::fetch(rows.offsets + k, rows); });
    else each_row([](i64) {});
}

// For rows of BYTES from a table in cache, to consecutive places.
template <int BYTES>
void copy_near_rows(const Copies& given) {
    constexpr int BATCH = 8;
    const Copies rows = given;
    const auto row = [&](i64 k) INLINE_LAMBDA { return displaced(rows.table, rows.offsets[k]); };
    i64 k = 0;
    for (; k + BATCH <= rows.count; k += BATCH)
        copy_packed<BYTES, BATCH>([&](int i) INLINE_LAMBDA { return row(k + i); }, rows.result + k * BYTES);
    for (; k < rows.count; k++) std::memcpy(rows.result + k * BYTES, row(k), BYTES);
}

// Copies consecutive rows of BYTES as it reads their index, until it nears its end or one that is out of range. Returns
// how many.
template <int BYTES, class Value>
i64 copy_by_index(const Value* index, i64 count, u64 limit, const char* table, char* result) {
    constexpr int BATCH = 4;
    i64 k = 0;
    for (; k + BATCH <= count; k += BATCH) {
        u64 rows[BATCH];
        unrolled<BATCH>([&](int i) INLINE_LAMBDA { rows[i] = __atomic_load_n(index + k + i, __ATOMIC_RELAXED); });
        if (rows[0] >= limit || rows[1] >= limit || rows[2] >= limit || rows[3] >= limit) [[unlikely]]
            break;
        copy_packed<BYTES, BATCH>([&](int i) INLINE_LAMBDA { return table + rows[i] * BYTES; }, result + k * BYTES);
    }
    return k;
}

// Its schedule has `tasks`, `block`, `far` and `streams`.
class Gather : public IndexKernel {
  public:
    Gather(const Problem& problem, const Schedule& schedule) : IndexKernel(problem, schedule) {}

    bool run(char* const* arrays, const Team& team) const override {
        if (problem_.guarded && !is_sound(arrays, team)) return false;
        Flag fault;
        const bool may_drop = problem_.lookup.mode == Mode::drop || problem_.lookup.mode == Mode::skip;
        const i64 zero_bytes = may_drop ? schedule_.block * item_ : 0;
        run_blocks(team, schedule_.tasks, zero_bytes, [&](i64 task, Range columns, char* zeros) {
            if (!copy(arrays, piece_of(problem_.lookup.rows, schedule_.tasks, task), columns, zeros)) fault.raise();
            if (schedule_.streams) end_streams();
        });
        return !fault;
    }

  private:
    using Copier = void (*)(const Copies&);
    static constexpr i64 LEAST_STREAMED = 8 * CACHE_LINE;  // of a row whose ends share their lines with other rows

    template <int BYTES = 1>
    Copier dense_copier(i64 bytes) const {
        if constexpr (PACKED<BYTES> > 1)
            if (bytes == BYTES && !schedule_.far && problem_.result.pitch() * item_ == BYTES)
                return copy_near_rows<BYTES>;
        if constexpr (BYTES == CACHE_LINE)
            return bytes == BYTES ? copy_rows<ShortRow<BYTES, true>> : copy_rows<LongRow<Stores::cached>>;
        else if (bytes == BYTES) return copy_rows<ShortRow<BYTES, true>>;
        else return bytes < 2 * BYTES ? copy_rows<ShortRow<BYTES, false>> : dense_copier<2 * BYTES>(bytes);
    }

    Copier copier(i64 bytes, const char* result) const {
        if (problem_.width > 1 && (problem_.source.step != 1 || problem_.result.step != 1))
            return with_size(item_, []<class T>(T) -> Copier { return copy_rows<StridedRow<T>>; });
        const bool whole_lines = (problem_.width * item_ | bytes) % CACHE_LINE == 0 && starts_a_line(result);
        if (schedule_.streams && whole_lines) return copy_rows<LongRow<Stores::streamed_lines>>;
        if (schedule_.streams && bytes >= LEAST_STREAMED) return copy_rows<LongRow<Stores::streamed>>;
        return dense_copier(bytes);
    }

    // For a result whose columns are dense. They all use the same offsets.
    void copy_by_columns(Copies rows) const {
        const Copier copy_column = dense_copier(item_);
        const i64 columns = rows.width / item_;
        rows.width = item_;
        for (i64 column = 0; column < columns; column++) {
            copy_column(rows);
            rows.table = displaced(rows.table, rows.table_step);
            rows.result += rows.result_step;
        }
    }

    // Short rows of a table in cache take no longer to copy than their offsets take to list. Returns how many are done.
    template <int BYTES = 1>
    i64 copy_plainly(char* const* arrays, Range own) const {
        if constexpr (BYTES <= CACHE_LINE / 2) {
            if (problem_.width * item_ != BYTES) return copy_plainly<2 * BYTES>(arrays, own);
            const IndexPart& part = problem_.lookup.parts[0];
            const Offsets::Plain index = index_.plain(arrays, own);
            if (!index.values || part.slots.pitch() != BYTES) return 0;
            const auto copy = [&]<class Value>(Value) {
                return copy_by_index<BYTES>(reinterpret_cast<const Value*>(index.values), own.count, part.limit,
                                            arrays[problem_.source.place] + index.origin,
                                            arrays[problem_.result.place] + own.first * BYTES);
            };
            return index.are_long ? copy(i64{}) : copy(std::int32_t{});
        }
        return 0;
    }

    bool copy(char* const* arrays, Range own, Range columns, char* zeros) const {
        const View &table = problem_.source, &result = problem_.result;
        const bool has_dense_rows = problem_.width == 1 || (table.step == 1 && result.step == 1);
        const bool is_dense =
            columns.count == problem_.width && result.rows.size() == 1 && result.pitch() == columns.count;
        if (!schedule_.far && has_dense_rows && is_dense) {
            const i64 done = copy_plainly(arrays, own);
            own = {own.first + done, own.count - done};
        }
        const char* const source = displaced(arrays[table.place], columns.first * table.step * item_);
        char* const destination = arrays[result.place] + columns.first * result.step * item_;
        Copies rows{.width = columns.count * item_,
                    .table = source,
                    .table_step = table.step * item_,
                    .result_step = result.step * item_,
                    .result_pitch = result.pitch() * item_,
                    .nowhere = i64(uintptr_t(zeros) - uintptr_t(source)),
                    .far = schedule_.far};
        const Copier copy_run = copier(rows.width, destination);
        const bool by_columns = problem_.width > 1 && result.pitch() == 1;
        alignas(CACHE_LINE) i64 offsets[PIECE + 2 * AHEAD];
        for (const Range tile : PartsOf{own, PIECE}) {
            const Range listed = own.from(tile.first, rows.far ? PIECE + AHEAD : PIECE);
            const Found found = index_.list(arrays, listed, 0, rows.nowhere, offsets);
            if (found == Found::fault) return false;
            if (found == Found::drops) std::memset(zeros, 0, rows.width);
            if (rows.far) fill(offsets + listed.count, AHEAD, i64(0));
            for (i64 row = tile.first; row < tile.end(); row += rows.count) {
                rows.offsets = offsets + (row - tile.first);
                rows.count = result.run(row, tile.end() - row);
                rows.result = destination + result.offset(row) * item_;
                if (!by_columns || found == Found::drops) copy_run(rows);
                else copy_by_columns(rows);
            }
        }
        return true;
    }

    const i64 item_ = size_of(problem_.result.dtype);
};

}  // namespace

Kernel* make_gather(const Problem& problem, const Schedule& schedule) { return new Gather(problem, schedule); }
