// Reduces runs of equal keys, which is all of a scatter or a bag once its entries are sorted.
//
// A thread, or a warp if rows are narrow, takes a fixed chunk of entries for one pack of columns, so a hot key costs no
// more than any other. A run that crosses its chunk's edge is left as a partial result. Each chunk leaves two entries,
// for its two edges, and those are a shorter task of the same form.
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
struct Chunk {
    using Index = Int<R>;
    using Values = Pack<typename R::Value, N>;
    const Segments& task;
    i64 number, pack;
    Index begin, end, key_before, key_after;
    Offsets columns;

    static INLINE bool exists(const Segments& task, i64 unit) {
        return divide(unit, task.packs) * task.chunk < task.size;
    }

    INLINE Chunk(const Segments& of, i64 unit) : task(of), number(unit) {
        pack = peel(number, task.packs);
        begin = number * task.chunk;
        end = lesser(begin + task.chunk, task.size);
        columns = visit(task.walk, pack);
        key_before = begin > 0 ? key(begin - 1) : -1;
        key_after = end < task.size ? key(end) : -1;
    }

    INLINE Index key(Index at) const { return static_cast<const Index*>(task.keys)[at]; }
    INLINE Index entry(Index at) const { return task.order ? static_cast<const Index*>(task.order)[at] : at; }
    INLINE Index share(Index at) const { return task.counts ? static_cast<const Index*>(task.counts)[at] : 1; }
    INLINE Index row(Index entry) const { return task.rows ? static_cast<const Index*>(task.rows)[entry] : entry; }

    INLINE typename R::Value weight(Index entry) const {
        const i64 offset = entry * task.weight_stride + columns.at[2];
        return read_result<typename R::Stored, 1>(task.weights.values, task.weights.dtype, offset).at[0];
    }

    INLINE States<R, N> terms(Index entry, Index row, typename R::Value weight) const {
        return weighted<R, N>(task, row * task.row_stride + columns.at[0], weight, modulo(entry, task.plane));
    }

    // A run that crosses both edges leaves its terms at the first, and at the second just its key.
    INLINE void mark_edges() const {
        leave(0, -1, 0);
        leave(1, key(end - 1) == key_after ? key_after : -1, 0);
    }

    // What the key's slot holds already, if that is a term.
    INLINE Values self(Index key) const {
        if (!has_self(key)) return {};
        return read_result<typename R::Stored, N>(task.results.values, task.results.dtype, slot(key));
    }

    INLINE void finish(Index key, States<R, N> states, Index count, const Values& self) const {
        const int edge = key != key_before;
        if (is_partial(key)) leave(edge, key, count);
        if (has_self(key)) absorb<R>(task.rule, states, as_terms<R, N>(task.rule, self, -1));
        count += has_self(key);
        if (count == 0) return;
        const i64 aside = ((2 * number + edge) * task.packs.value + pack) * N;
        const Results results = is_partial(key) ? task.partials : task.results;
        store<R>(results, task.rule, is_partial(key) ? aside : slot(key), states, count);
    }

  private:
    INLINE bool is_partial(Index key) const { return key == key_before || key == key_after; }
    INLINE bool has_self(Index key) const { return task.include_self && !is_partial(key); }
    INLINE i64 slot(Index key) const { return (key + task.first_slot) * task.slot_stride + columns.at[1]; }

    INLINE void leave(int edge, Index key, Index count) const {
        if (pack > 0 || !task.partial_keys) return;
        static_cast<Index*>(task.partial_keys)[2 * number + edge] = key;
        static_cast<Index*>(task.partial_counts)[2 * number + edge] = count;
    }
};

template <class R, int N>
INLINE void segments(const Segments& task) {
    using Index = Int<R>;
    constexpr int BATCH = is_general<R> ? 1 : 4;
    if (!Chunk<R, N>::exists(task, thread_number())) return;
    const Chunk<R, N> chunk(task, thread_number());
    const Index end = chunk.end;
    chunk.mark_edges();

#pragma unroll 1
    for (Index next = chunk.begin; next < end;) {
        const Index key = chunk.key(next);
        if (key < 0) {
            ++next;
            continue;
        }
        const auto self = chunk.self(key);
        auto states = nothing<R, N>(task.rule);
        Index count = 0;
#pragma unroll 1
        for (bool more = true; more;) {
            // Each kind of load is issued for the whole batch before the next kind, which depends on it.
            Index entries[BATCH], sources[BATCH], shares[BATCH], taken = 0;
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const Index number = lesser(next + i, end - 1);
                const bool in_run = (chunk.key(number) == key) & (next + i < end);
                entries[i] = chunk.entry(number);
                shares[i] = chunk.share(number) * in_run;
                taken += in_run;
            }
            next += taken;
            more = taken == BATCH && next < end && chunk.key(next) == key;
#pragma unroll
            for (int i = 0; i < BATCH; ++i) sources[i] = chunk.row(entries[i]);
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
                for (int i = 0; i < BATCH; ++i) weights[i] = chunk.weight(entries[i]);
            }
#pragma unroll
            for (int i = 0; i < BATCH; ++i) {
                const auto terms = chunk.terms(entries[i], shares[i] ? sources[i] : spare, weights[i]);
                absorb<R>(task.rule, states, terms, shares[i] > 0);
            }
        }
        chunk.finish(key, states, count, self);
    }
}

template <class T>
INLINE T of_lane(const T& own, int lane) {
    auto words = bits_as<Pack<u32, sizeof(T) / 4>>(own);
#pragma unroll
    for (u32& word : words.at) word = __shfl_sync(WHOLE_WARP, word, lane & (WARP - 1));
    return bits_as<T>(words);
}

// For rows too narrow to fill a sector. A warp takes a chunk of one column, with neighbouring entries in neighbouring
// lanes. A scan along the lanes brings each run's total to its last one.
template <class R>
INLINE void narrow_segments(const Segments& task) {
    using Index = Int<R>;
    if (!Chunk<R, 1>::exists(task, thread_number() / WARP)) return;
    const Chunk<R, 1> chunk(task, thread_number() / WARP);
    const int lane = threadIdx.x % WARP;
    if (lane == 0) chunk.mark_edges();
    __syncwarp();

    const auto key_at = [&](Index number) { return number < chunk.end ? chunk.key(number) : -1; };
    Index key = key_at(chunk.begin + lane), count = 0;
    auto state = R::none(task.rule);  // in the first lane, of a run that the last turn left open
#pragma unroll 1
    for (Index number = chunk.begin + lane; number - lane < chunk.end; number += WARP) {
        const Index next_key = key_at(number + WARP);
        if (key >= 0) {
            const Index entry = chunk.entry(number), row = chunk.row(entry);
            if (const Index share = row == DROPPED<Index> ? 0 : chunk.share(number)) {
                const auto term = chunk.terms(entry, row, task.weights.values ? chunk.weight(entry) : 1).at[0];
                state = R::combine(task.rule, state, term);
                count += share;
            }
        }
        const bool is_last = of_lane(lane ? key : next_key, lane + 1) != key;
        const u32 ends_before = __ballot_sync(WHOLE_WARP, is_last) & ((1u << lane) - 1);
        const int first_lane = WARP - __clz(ends_before);
#pragma unroll(IS_VARIANT ? 5 : 1)
        for (int distance = 1; distance < WARP; distance *= 2) {
            const auto earlier = of_lane(state, lane - distance);
            const Index earlier_count = of_lane(count, lane - distance);
            if (lane - distance < first_lane) continue;
            state = R::combine(task.rule, earlier, state);
            count += earlier_count;
        }
        if (is_last && key >= 0) chunk.finish(key, {state}, count, chunk.self(key));

        const bool is_open = lane == WARP - 1 && !is_last;
        state = of_lane(is_open ? state : R::none(task.rule), lane - 1);
        count = of_lane<Index>(is_open ? count : 0, lane - 1);
        key = next_key;
    }
}
