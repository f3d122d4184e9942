// Reduces runs of equal keys, which is all of a scatter or a bag once its entries are sorted.
//
// A thread takes a fixed chunk of entries for one pack of columns, so a hot key costs no more than any other.
// A run that crosses its chunk's edge is left as a partial result. Each chunk leaves two entries, for its two
// edges, and those are a shorter task of the same form.
#include "indices.cuh"
#include "reducers.cuh"

template <class R, int N>
INLINE States<R, N> weighted(const Segments& task, i64 offset, typename R::Value weight, Int<R> position) {
    if (!R::sums && !is_general<R>) return load<R, N>(task.terms, task.rule, offset, 0, position);
    if (is_general<R> && !task.weights.values) return load<R, N>(task.terms, task.rule, offset, 0, position);
    auto values = read<typename R::Stored, N>(task.terms.values, task.terms.dtype, offset);
#pragma unroll
    for (auto& value : values.at) {
        if constexpr (!same<R, General<i64>>) value *= weight;
        else value = wrapped(u64(value) * weight, task.rule.operation == MAX ? task.weights.dtype : INT64);
    }
    return as_terms<R, N>(task.rule, values, position);
}

template <class R, int N>
INLINE void segments(const Segments& task) {
    using Index = Int<R>;
    using Stored = typename R::Stored;
    constexpr int BATCH = is_general<R> ? 1 : 4;
    const auto *keys = static_cast<const Index*>(task.keys), *order = static_cast<const Index*>(task.order);
    const auto *rows = static_cast<const Index*>(task.rows), *counts = static_cast<const Index*>(task.counts);

    i64 chunk = thread_number();
    const i64 pack = peel(chunk, task.packs);
    if (chunk * task.chunk >= task.size) return;
    const Index begin = chunk * task.chunk, end = lesser(begin + task.chunk, task.size);
    const Offsets columns = visit(task.walk, pack);
    const Index key_before = begin > 0 ? keys[begin - 1] : -1, key_after = end < task.size ? keys[end] : -1;

    const auto leave = [&](int edge, Index key, Index count) {
        if (pack > 0 || !task.partial_keys) return;
        static_cast<Index*>(task.partial_keys)[2 * chunk + edge] = key;
        static_cast<Index*>(task.partial_counts)[2 * chunk + edge] = count;
    };
    // A run that crosses both edges leaves its terms at the first, and at the second just its key.
    leave(0, -1, 0);
    leave(1, keys[end - 1] == key_after ? key_after : -1, 0);

#pragma unroll 1
    for (Index next = begin; next < end;) {
        const Index key = keys[next];
        if (key < 0) {
            ++next;
            continue;
        }
        const bool partial = key == key_before || key == key_after;
        const i64 slot = (key + task.first_slot) * task.slot_stride + columns.at[1];
        const bool with_self = task.include_self && !partial;
        Pack<typename R::Value, N> self = {};
        if (with_self) self = read_result<Stored, N>(task.results.values, task.results.dtype, slot);

        auto states = nothing<R, N>(task.rule);
        Index count = with_self;
#pragma unroll 1
        for (bool more = true; more;) {
            // Each kind of load is issued for the whole batch before the next kind, which depends on it.
            Index entries[BATCH], sources[BATCH], shares[BATCH], taken = 0;
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const Index number = lesser(next + i, end - 1);
                const bool in_run = (keys[number] == key) & (next + i < end);
                entries[i] = order ? order[number] : number;
                shares[i] = (counts ? counts[number] : 1) * in_run;
                taken += in_run;
            }
            next += taken;
            more = taken == BATCH && next < end && keys[next] == key;
#pragma unroll
            for (int i = 0; i < BATCH; ++i) sources[i] = rows ? rows[entries[i]] : entries[i];
            int real = -1;
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                if (sources[i] == DROPPED<Index>) shares[i] = 0;
                if (shares[i]) real = i;
                count += shares[i];
            }
            if (real < 0) continue;
            Index spare = sources[0];  // a row that is safe to read, in place of those that are not wanted
#pragma unroll
            for (int i = 1; i < BATCH; ++i) spare = shares[i] ? sources[i] : spare;
            typename R::Value weights[BATCH];
#pragma unroll
            for (auto& weight : weights) weight = 1;
            if (task.weights.values) {
#pragma unroll
                for (int i = 0; i < BATCH; ++i) {
                    const i64 offset = entries[i] * task.weight_stride + columns.at[2];
                    weights[i] = read_result<Stored, 1>(task.weights.values, task.weights.dtype, offset).at[0];
                }
            }
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const i64 offset = (shares[i] ? sources[i] : spare) * task.row_stride + columns.at[0];
                const auto terms = weighted<R, N>(task, offset, weights[i], modulo(entries[i], task.plane));
                absorb<R>(task.rule, states, terms, shares[i] > 0);
            }
        }

        const int edge = key != key_before;
        if (partial) leave(edge, key, count);
        if (with_self) absorb<R>(task.rule, states, as_terms<R, N>(task.rule, self, -1));
        const i64 offset = partial ? ((2 * chunk + edge) * task.packs.value + pack) * N : slot;
        if (count > 0) store<R>(partial ? task.partials : task.results, task.rule, offset, states, count);
    }
}
