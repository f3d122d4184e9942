// Matrix products. x is float or double, and the weights, W, may also be a half type.
//
// `tiles` and `panels` round alike: a piece is one chain of fused multiply-adds in the order of k, and a part adds
// its pieces in order. So a row has the same bits whichever of them its batch calls for.
#include "numbers.cuh"

constexpr int PANEL = 16;

template <class T>
INLINE void finish(void* result, int dtype, i64 offset, T value, T low, T high) {
    value = value == value ? clipped(value, low, high) : bits_as<float>(0x7fc00000);  // one NaN, whichever kernel ran
    if constexpr (same<T, float>) write_result<float, 1>(result, dtype, offset, {value});
    else write_any(result, dtype, offset, value);
}

// The rows, columns and range of k of one unit of work.
template <class T>
struct Work {
    const Product& task;
    i64 part, row, column, begin, end;

    INLINE Work(const Product& product, i64 unit, int rows, int columns) : task(product), part(unit) {
        row = peel(part, task.down) * rows;
        column = peel(part, task.across) * columns;
        i64 slice = part;
        const i64 within = peel(slice, task.slice_parts);
        begin = slice * task.slice + within * task.part;
        end = lesser(lesser(begin + task.part, (slice + 1) * task.slice), task.k);
    }
    // These two repeat the last row and column, so that loads need no guard.
    INLINE const T* x(int i) const { return static_cast<const T*>(task.x) + lesser(row + i, task.m - 1) * task.x_row; }
    INLINE i64 weights(int j) const {
        const i64 at = lesser(column + j, task.n - 1);
        return at / PANEL * task.weights_panel + at % PANEL * task.weights_n;
    }
    INLINE T start(int j) const {
        if (part > 0 || !task.bias || column + j >= task.n) return 0;
        return read_real(task.bias, task.bias_dtype, (column + j) * task.bias_stride);
    }
    INLINE void store(int i, int j, T value) const {
        const i64 offset = (part * task.m + row + i) * task.n + column + j;
        if (row + i < task.m && column + j < task.n)
            finish<T>(task.result, task.dtype, offset, value, task.low, task.high);
    }
};

// Many rows, with any strides: a block computes 64 x 128 results, and each of its threads 4 x 8.
template <class W>
INLINE void tiles(const Product& task) {
    using T = Wide<W>;
    constexpr int ROWS = 64, COLUMNS = 128, DEPTH = 16, PAD = 4;
    __shared__ Pack<T, 4> xs[DEPTH][(ROWS + PAD) / 4], ws[DEPTH][(COLUMNS + PAD) / 4];
    const Work<T> work(task, blockIdx.x, ROWS, COLUMNS);
    const int fast = threadIdx.x % 16, slow = threadIdx.x / 16;
    const auto column_of = [&](int j) { return j / 4 * 64 + fast * 4 + j % 4; };

    // Neighbouring threads load along whichever axis is contiguous.
    const int x_depth = task.x_k == 1 ? fast : slow, x_line = task.x_k == 1 ? slow : fast;
    const int w_depth = task.weights_k == 1 ? fast : slow, w_line = task.weights_k == 1 ? slow : fast;
    const T* x = work.x(x_line) + (work.begin + x_depth) * task.x_k;
    const W* w = static_cast<const W*>(task.weights) + work.weights(w_line) + (work.begin + w_depth) * task.weights_k;
    const int x_lines = lesser<i64>(task.m - work.row, ROWS) - x_line;
    const int w_lines = lesser<i64>(task.n - work.column, COLUMNS) - w_line;
    const i64 panel = task.weights_panel;
    T x_next[ROWS / 16];
    W w_next[COLUMNS / 16];
    const auto prefetch = [&](int from, int to) {
#pragma unroll
        for (int i = 0; i < ROWS / 16; ++i)
            x_next[i] = from + x_depth < to && 16 * i < x_lines ? x[from * task.x_k + 16 * i * task.x_row] : 0;
#pragma unroll
        for (int i = 0; i < COLUMNS / 16; ++i)
            w_next[i] = from + w_depth < to && 16 * i < w_lines ? w[from * task.weights_k + i * panel] : W{};
    };

    T sums[4][8], totals[4][8] = {};
#pragma unroll
    for (int j = 0; j < 8; ++j) sums[0][j] = sums[1][j] = sums[2][j] = sums[3][j] = work.start(column_of(j));
    const int length = work.end - work.begin, piece = task.piece;
    int from = 0, piece_end = lesser(piece, length);
    prefetch(from, piece_end);
    do {
        __syncthreads();
#pragma unroll
        for (int i = 0; i < ROWS / 16; ++i) xs[x_depth][x_line / 4 + 4 * i].at[x_line % 4] = x_next[i];
#pragma unroll
        for (int i = 0; i < COLUMNS / 16; ++i)
            ws[w_depth][w_line / 4 + 4 * i].at[w_line % 4] = widen(w_next[i], task.weights_dtype);
        __syncthreads();
        from = lesser(from + DEPTH, piece_end);
        const bool ends_piece = from == piece_end;
        if (ends_piece) piece_end = lesser(piece_end + piece, length);
        prefetch(from, piece_end);
#pragma unroll 4
        for (int depth = 0; depth < DEPTH; ++depth) {
            const Pack<T, 4> a = xs[depth][slow], b[2] = {ws[depth][fast], ws[depth][fast + 16]};
#pragma unroll
            for (int i = 0; i < 4; ++i)
#pragma unroll
                for (int j = 0; j < 8; ++j) sums[i][j] = fma(a.at[i], b[j / 4].at[j % 4], sums[i][j]);
        }
        if (ends_piece) {
#pragma unroll
            for (int i = 0; i < 4; ++i)
#pragma unroll
                for (int j = 0; j < 8; ++j) totals[i][j] += sums[i][j], sums[i][j] = 0;
        }
    } while (from < length);

    // Results leave through shared memory, 16 rows at a time, so that a warp writes neighbouring ones.
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
        __syncthreads();
#pragma unroll
        for (int j = 0; j < 8; ++j) {
            ws[slow][fast + j / 4 * 16].at[j % 4] = totals[0][j];
            totals[0][j] = totals[1][j], totals[1][j] = totals[2][j], totals[2][j] = totals[3][j];
        }
        __syncthreads();
#pragma unroll 1
        for (int at = threadIdx.x; at < DEPTH * COLUMNS; at += THREADS)
            work.store(at / COLUMNS * 4 + i, at % COLUMNS, ws[at / COLUMNS][at % COLUMNS / 4].at[at % 4]);
    }
}

// Adds DEPTH values of k to the sums of two neighbouring columns, loading x STEP values at a time.
template <class W, int DEPTH, int STEP, class T, int ROWS>
INLINE void extend(const Work<T>& work, i64 weights, i64 from, T (&sums)[ROWS][2]) {
    const Product& task = work.task;
    Pack<T, 2> w[DEPTH];
#pragma unroll
    for (int d = 0; d < DEPTH; ++d) w[d] = read<W, 2>(task.weights, task.weights_dtype, weights + d * task.weights_k);
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
#pragma unroll
        for (int first = 0; first < DEPTH; first += STEP) {
            const auto x = load_pack<STEP>(work.x(i) + from + first);
#pragma unroll
            for (int d = 0; d < STEP; ++d)
                for (int j = 0; j < 2; ++j) sums[i][j] = fma(x.at[d], w[first + d].at[j], sums[i][j]);
        }
}

// Few rows, and weights that are contiguous along n: a block streams one panel, with eight threads to a piece.
template <class W, int ROWS>
INLINE void panels(const Product& task) {
    using T = Wide<W>;
    constexpr int PIECES = THREADS / 8;
    __shared__ T shared[PIECES][ROWS][PANEL];
    const Work<T> work(task, blockIdx.x, ROWS, PANEL);
    const int pair = threadIdx.x % 8 * 2, piece = threadIdx.x / 8;
    const i64 begin = work.begin + piece * task.piece;
    const int length = work.column + pair < task.n ? clipped<i64>(work.end - begin, 0, task.piece) : 0;
    const i64 weights = work.weights(pair) + begin * task.weights_k;

    T sums[ROWS][2];
#pragma unroll
    for (int j = 0; j < 2; ++j) {
        const T start = piece == 0 ? work.start(pair + j) : 0;
        for (auto& row : sums) row[j] = start;
    }
    int done = 0;
#pragma unroll 1
    for (; done + 16 <= length; done += 16) extend<W, 16, 4>(work, weights + done * task.weights_k, begin + done, sums);
#pragma unroll 1
    for (; done < length; ++done) extend<W, 1, 1>(work, weights + done * task.weights_k, begin + done, sums);
#pragma unroll
    for (int at = 0; at < 2 * ROWS; ++at) shared[piece][at / 2][pair + at % 2] = sums[at / 2][at % 2];
    __syncthreads();
    if (threadIdx.x >= ROWS * PANEL) return;
    T total = 0;
    for (const auto& one : shared) total += one[threadIdx.x / PANEL][threadIdx.x % PANEL];
    work.store(threadIdx.x / PANEL, threadIdx.x % PANEL, total);
}

// Four values along k, with zeros after those that are `left`. Both forms give the same, whatever the alignment.
template <class Stored, bool Aligned>
INLINE Pack<Wide<Stored>, 4> read_four(const Stored* from, int dtype, int left) {
    const auto one = [&](int i) { return widen(i < left ? from[i] : Stored{}, dtype); };
    return Aligned ? read<Stored, 4>(from, dtype, 0) : Pack<Wide<Stored>, 4>{one(0), one(1), one(2), one(3)};
}

// Few rows, and weights that are contiguous along k: a warp takes one part of four columns.
template <class W, int ROWS, bool Aligned>
INLINE void dots(const Product& task) {
    using T = Wide<W>;
    constexpr int COLUMNS = 4, UNROLL = Aligned && ROWS == 1 ? 4 : 1;
    const Work<T> work(task, thread_number() / WARP, ROWS, COLUMNS);
    if (work.part >= task.parts) return;  // the whole warp leaves together
    const int lane = threadIdx.x % WARP, length = work.end - work.begin;

    T sums[ROWS][COLUMNS];
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
        const T start = lane == 0 ? work.start(j) : 0;
        for (auto& row : sums) row[j] = start;
    }
    const T* const first_row = work.x(0) + work.begin;
    const W* const first_column = static_cast<const W*>(task.weights) + work.weights(0) + work.begin;
    const int last_row = lesser<i64>(task.m - work.row, ROWS) - 1;
    const int last_column = lesser<i64>(task.n - work.column, COLUMNS) - 1;
#pragma unroll UNROLL
    for (int at = 4 * lane; at < length; at += 4 * WARP) {
        Pack<T, 4> w[COLUMNS];
        const W* column = first_column + at;
#pragma unroll
        for (int j = 0; j < COLUMNS; column += j++ < last_column ? task.weights_n : 0)
            w[j] = read_four<W, Aligned>(column, task.weights_dtype, length - at);
        const T* row = first_row + at;
#pragma unroll
        for (int i = 0; i < ROWS; row += i++ < last_row ? task.x_row : 0) {
            const auto x = read_four<T, Aligned>(row, 0, length - at);
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j)
#pragma unroll
                for (int d = 0; d < 4; ++d) sums[i][j] = fma(x.at[d], w[j].at[d], sums[i][j]);
        }
    }
    T own = 0;
#pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; ++at) {
        const T total = sum_of_lanes(sums[at / COLUMNS][at % COLUMNS]);
        if (lane == at) own = total;
    }
    if (lane < ROWS * COLUMNS) work.store(lane / COLUMNS, lane % COLUMNS, own);
}

// Adds any bias and the parts, in double if there are several, with one thread or one warp for each result, and clamps.
template <class T>
INLINE void total(const Total& task) {
    const bool by_warps = task.lanes > 1;
    const i64 result = by_warps ? thread_number() / WARP : thread_number();
    const int lane = by_warps ? threadIdx.x % WARP : 0;
    if (result >= task.size) return;
    const T* const parts = static_cast<const T*>(task.parts) + result;
    const i64 column = modulo(result, task.columns);
    const T bias = task.bias && lane == 0 ? read_as<T>(task.bias, task.dtype, column * task.bias_stride) : 0;
    if (task.is_lone) return finish<T>(task.result, task.dtype, result, bias + parts[0], task.low, task.high);
    double sum = bias;
#pragma unroll 4
    for (i64 part = lane; part < task.count; part += task.lanes) sum += parts[part * task.size];
    if (by_warps) sum = sum_of_lanes(sum);
    if (lane == 0) finish<T>(task.result, task.dtype, result, sum, task.low, task.high);
}
