// Kernels with a thread for each few elements of an index: checks, gathers, copies, and a scatter's keys.
#include "indices.cuh"

INLINE void check(const Check& task) {
    const Share share(task.indices, task.walk, task.count);
    bool bad = false;
#pragma unroll
    for (int i = 0; i < Share::SIZE; ++i) {
        const i64 index = share.values[i];
        bad |= index < task.least || index >= task.indices.limit;
        if (task.ascending && Share::number(i) < task.count) {
            const i64 previous = share.offsets[i].at[0] - task.walk.extents[0].strides[0];
            if (Share::number(i) == 0) bad |= index != 0;
            else bad |= index < read_integer(task.indices.values, task.indices.dtype, previous);
        }
    }
    if (bad) *task.fault = 1;
}

INLINE void locate(const Locate& task) {
    const Share share(task.indices, task.walk, task.count);
#pragma unroll
    for (int i = 0; i < Share::SIZE; ++i) {
        if (Share::number(i) >= task.count) return;
        i64& offset = task.offsets[Share::number(i)];
        const i64 slot = resolve(task.indices, share.values[i]), before = task.first ? 0 : offset;
        const bool dropped = slot == DROPPED<i64> || before == DROPPED<i64>;
        offset = dropped ? DROPPED<i64> : before + modulo(divide(slot, task.divisor), task.size) * task.stride;
    }
}

// Moves N integers at a time, whatever the dtype. With no indices it copies, and with no table it fills.
template <class T, int N>
INLINE void gather(const Gather& task) {
    const Share share(task.indices, task.walk, task.count);
    i64 slots[Share::SIZE];
    Pack<T, N> words[Share::SIZE];
#pragma unroll
    for (int i = 0; i < Share::SIZE; ++i) slots[i] = task.table ? resolve(task.indices, share.values[i]) : DROPPED<i64>;
#pragma unroll
    for (int i = 0; i < Share::SIZE; ++i) {
        for (T& word : words[i].at) word = T(task.fill);
        if (slots[i] != DROPPED<i64>)
            words[i] = static_cast<const Pack<T, N>*>(task.table)[slots[i] * task.scale + share.offsets[i].at[1]];
    }
#pragma unroll
    for (int i = 0; i < Share::SIZE; ++i)
        if (Share::number(i) < task.count) static_cast<Pack<T, N>*>(task.result)[Share::number(i)] = words[i];
}

INLINE void convert(const Convert& task) {
    if (thread_number() >= task.count) return;
    const Offsets offsets = visit(task.walk, thread_number());
    write_any(task.result, task.dtype, offsets.at[1], read_real(task.source, task.source_dtype, offsets.at[0]));
}

INLINE void inscribe(const Inscribe& task) {
    if (threadIdx.x < task.count) task.result[threadIdx.x] = task.words[threadIdx.x];
}

// The last bag that starts at or before `number`.
OUTLINE i64 bag_of(const void* offsets, int dtype, i64 stride, i64 bags, i64 number) {
    return first_that(1, bags, [=](i64 bag) { return read_integer(offsets, dtype, bag * stride) > number; }) - 1;
}

template <class Index>
INLINE void entries(const Entries& task) {
    const i64 threads = (task.count + Share::SIZE - 1) / Share::SIZE;
    for (i64 i = thread_number(); thread_number() < threads && i < task.total_count; i += threads) task.totals[i] = 0;

    i64 numbers[Share::SIZE];
    Offsets places[Share::SIZE];
#pragma unroll
    for (int i = 0; i < Share::SIZE; ++i) {
        numbers[i] = lesser(Share::number(i), task.count - 1);
        places[i] = {{numbers[i] * task.order_stride}};
    }
    if (task.order.values) fetch(task.order, places, numbers);
#pragma unroll
    for (i64& number : numbers) number = clipped<i64>(number, 0, task.count - 1);  // nothing has checked the order
    const Share share(task.indices, task.walk, [&](int i) { return numbers[i]; });
#pragma unroll
    for (int i = 0; i < Share::SIZE; ++i) {
        const i64 number = numbers[i], slot = resolve(task.indices, share.values[i]);
        if (Share::number(i) >= task.count) return;
        if (task.sorted_order) static_cast<Index*>(task.sorted_order)[Share::number(i)] = number;
        static_cast<Index*>(task.slots)[Share::number(i)] =
            slot == DROPPED<i64> ? DROPPED<Index> : slot * task.scale + share.offsets[i].at[1] - task.first_slot;
        if (!task.sources) continue;
        i64 source = task.bags ? divide(number, task.per_bag) : share.offsets[i].at[2];
        if (task.offsets.values)
            source = bag_of(task.offsets.values, task.offsets.dtype, task.offset_stride, task.bags, number);
        static_cast<Index*>(task.sources)[number] = source;
    }
}
