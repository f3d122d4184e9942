// A stable radix sort, up to a byte at a time. Each block owns a range of the keys. Negative keys go last.
#include "numbers.cuh"

constexpr int DIGITS = THREADS;  // each thread keeps one digit's books
constexpr int WARPS = THREADS / WARP;
constexpr int KEYS = 8;    // that a thread holds at a time
constexpr int GROUP = 32;  // blocks to a row of the totals

template <class Index>
INLINE int digit_of(const Sort& task, Index key) {
    return (key < 0 ? -1 : key >> task.shift) & ((1 << task.bits) - 1);
}

INLINE bool has_digit(const Sort& task) { return threadIdx.x >> task.bits == 0; }

// The sum of `own` over the block's earlier threads.
template <class T>
INLINE T sum_before(T own) {
    __shared__ T warp_sums[WARPS];
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    T sum = own;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const T earlier = __shfl_up_sync(WHOLE_WARP, sum, distance);
        if (lane >= distance) sum += earlier;
    }
    if (lane == WARP - 1) warp_sums[warp] = sum;
    __syncthreads();
    for (int other = 0; other < warp; ++other) sum += warp_sums[other];
    __syncthreads();
    return sum - own;
}

// The lanes of this warp that hold the same digit.
INLINE u32 lanes_with(const Sort& task, int digit) {
    u32 lanes = WHOLE_WARP;
#pragma unroll
    for (int bit = 1; bit < DIGITS; bit *= 2) {
        if (bit >> task.bits) break;
        const u32 set = __ballot_sync(WHOLE_WARP, digit & bit);
        lanes &= digit & bit ? set : ~set;
    }
    return lanes;
}

// How many of the block's keys have this thread's digit.
template <class Index>
INLINE u32 own_count(const Sort& task) {
    __shared__ u32 counts[DIGITS];
    const i64 begin = blockIdx.x * task.per_block, end = lesser(begin + task.per_block, task.count);
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (i64 batch = begin + threadIdx.x; batch < end; batch += KEYS * THREADS) {
        Index keys[KEYS];
#pragma unroll
        for (int i = 0; i < KEYS; ++i)
            keys[i] = static_cast<const Index*>(task.keys)[lesser(batch + i * THREADS, end - 1)];
#pragma unroll
        for (int i = 0; i < KEYS; ++i)
            if (batch + i * THREADS < end) atomicAdd(&counts[digit_of(task, keys[i])], 1u);
    }
    __syncthreads();
    return counts[threadIdx.x];
}

template <class Index>
INLINE void count_digits(const Sort& task) {
    const u32 count = own_count<Index>(task);
    if (!has_digit(task)) return;
    static_cast<u32*>(task.counts)[blockIdx.x * DIGITS + threadIdx.x] = count;
    atomicAdd(&task.totals[blockIdx.x / GROUP * DIGITS + threadIdx.x], u64(count));
}

// Where this block's first key with this thread's digit goes.
INLINE i64 first_place(const Sort& task) {
    i64 total = 0, before = 0;
    const int block = blockIdx.x;
    for (int group = 0; group * GROUP < task.blocks && has_digit(task); ++group) {
        const i64 count = task.totals[group * DIGITS + threadIdx.x];
        total += count;
        before += group < block / GROUP ? count : 0;
    }
    for (int other = block / GROUP * GROUP; other < block && has_digit(task); ++other)
        before += static_cast<const u32*>(task.counts)[other * DIGITS + threadIdx.x];
    return sum_before(total) + before;
}

// Keys are sorted a tile at a time in shared memory first, so that they leave in runs.
template <class Index, class Cargo>
INLINE void place_digits(const Sort& task) {
    __shared__ int tallies[WARPS][DIGITS];
    __shared__ Index shifts[DIGITS], staged_keys[KEYS * THREADS];
    __shared__ Cargo staged_cargo[KEYS * THREADS];
    const int thread = threadIdx.x, lane = thread % WARP, warp = thread / WARP;
    const Index begin = blockIdx.x * task.per_block, end = lesser(begin + task.per_block, task.count);
    Index next = task.blocks > 1 ? first_place(task) : sum_before<i64>(own_count<Index>(task));

    for (Index tile = begin; tile < end; tile += KEYS * THREADS) {
        for (auto& tally : tallies) tally[thread] = 0;
        const Index first = tile + warp * KEYS * WARP;
        Index keys[KEYS];
        Cargo cargo[KEYS];
        int ranks[KEYS];
#pragma unroll
        for (int i = 0; i < KEYS; ++i) {
            const Index number = first + i * WARP + lane;
            keys[i] = number < end ? static_cast<const Index*>(task.keys)[number] : -1;
            cargo[i] = number;
            if (number < end && task.cargo)
                cargo[i] = static_cast<const Cargo*>(task.cargo)[number * task.cargo_stride];
        }
        __syncthreads();

#pragma unroll
        for (int i = 0; i < KEYS; ++i) {
            if (first + i * WARP >= end) break;  // the whole warp leaves together
            int& tally = tallies[warp][digit_of(task, keys[i])];
            const u32 alike = lanes_with(task, digit_of(task, keys[i]));
            ranks[i] = tally + __popc(alike & ((1u << lane) - 1));
            __syncwarp();
            if (alike >> lane == 1) tally = ranks[i] + 1;  // the last of them
            __syncwarp();
        }
        __syncthreads();

        int count = 0;
        for (auto& tally : tallies) count += tally[thread];
        int start = sum_before(count);
        shifts[thread] = next - start;
        next += count;
        for (auto& tally : tallies) {
            const int own = tally[thread];
            tally[thread] = start;
            start += own;
        }
        __syncthreads();

#pragma unroll
        for (int i = 0; i < KEYS; ++i) {
            if (first + i * WARP >= end) break;
            const int place = tallies[warp][digit_of(task, keys[i])] + ranks[i];
            staged_keys[place] = keys[i];
            staged_cargo[place] = cargo[i];
        }
        __syncthreads();

        for (int place = thread; place < KEYS * THREADS && tile + place < end; place += THREADS) {
            const Index to = shifts[digit_of(task, staged_keys[place])] + place;
            static_cast<Index*>(task.sorted_keys)[to] = staged_keys[place];
            static_cast<Cargo*>(task.sorted_cargo)[to] = staged_cargo[place];
        }
    }
}
