// Scans in one pass over memory, with the same bits on every run.
//
// A block stages a tile of some lines. Each thread totals a run of steps, the block scans those totals, and each thread
// then takes its run again from the state that it starts in. What comes before the tile is looked up in a tree that the
// earlier tiles post. Its shape is fixed, so no grouping depends on which blocks happen to be done.
#include "running.cuh"

constexpr int RADIX = 32;  // of the tree, unless a line has fewer lanes

// Some consecutive steps. If a series starts among them, the state is of those from its start on.
template <class S>
struct Stretch {
    typename S::State state;
    bool is_cut;
};

template <class S>
INLINE Stretch<S> joined(const Scan& task, const Stretch<S>& a, const Stretch<S>& b) {
    return b.is_cut ? b : Stretch<S>{S::combine(task, a.state, b.state), a.is_cut};
}

INLINE u64 label_at(const Scan& task, i64 place) { return key_at(task.groups, sorted_place(task, place)); }

INLINE bool starts_series(const Scan& task, i64 place) {
    return place == 0 || (task.groups.keys && label_at(task, place) != label_at(task, place - 1));
}

template <class S>
INLINE void write_step(const Scan& task, Words words, const Step& step, i64 origin) {
    if (task.dropped && label_at(task, step.place) & task.dropped) words = {u64(task.empty), ~0ull};
    S::write(task, words, step, origin + step.row * task.lines.inner.value);
}

// What the threads of a block hand to each other, and to the blocks of later tiles.
template <class S>
struct Relay {
    using State = typename S::State;
    using StateWords = Pack<u64, sizeof(State) / 8>;
    const Scan& task;
    const Strip& strip;
    State* states;
    bool* cuts;

    INLINE Relay(const Scan& scan, const Strip& own) : task(scan), strip(own) {
        __shared__ State shared_states[THREADS];
        __shared__ bool shared_cuts[THREADS];
        states = shared_states;
        cuts = shared_cuts;
    }

    INLINE Stretch<S> none() const { return {S::none(task), false}; }

    INLINE void show(const Stretch<S>& own) const {
        __syncthreads();
        states[threadIdx.x] = own.state;
        cuts[threadIdx.x] = own.is_cut;
        __syncthreads();
    }

    // What a lane of this line last showed.
    INLINE Stretch<S> of_lane(int lane) const {
        const int thread = lesser<int>(threadIdx.x + (lane - strip.lane) * int(task.strips.side.value), THREADS - 1);
        return {states[thread], cuts[thread]};
    }

    // Each of the first `count` lanes shows its stretch joined to those of the lanes before it.
    INLINE void scan_lanes(Stretch<S> own, int count) const {
#pragma unroll 1
        for (int distance = 1;; distance *= 2) {
            show(own);
            if (distance >= count) return;
            if (strip.lane >= distance && strip.lane < count) own = joined(task, of_lane(strip.lane - distance), own);
        }
    }

    // The last lane of each line has the stretch. A cut is the same for all lines, so the flag tells it.
    INLINE void post(i64 slot, const Stretch<S>& own) const {
        const bool is_last = strip.is_busy && strip.lane == int(task.strips.lanes.value) - 1;
        if (is_last) {
            const auto words = bits_as<StateWords>(own.state);
#pragma unroll
            for (int word = 0; word < int(sizeof(State) / 8); ++word) *posted(slot, word) = words.at[word];
            __threadfence();
        }
        __syncthreads();
        if (is_last && strip.column == 0) {
            __threadfence();
            *flag(slot) = 1 + own.is_cut;
        }
    }

    // Blocks take tickets as they start, so the one that is awaited is running or done.
    INLINE Stretch<S> awaited(i64 slot) const {
        int seen = *flag(slot);
        for (; !seen; seen = *flag(slot)) __nanosleep(20);
        __threadfence();
        StateWords words;
#pragma unroll
        for (int word = 0; word < int(sizeof(State) / 8); ++word) words.at[word] = *posted(slot, word);
        return {bits_as<State>(words), seen > 1};
    }

    // All the tiles before this one. A node of the tree is posted by its last tile, which waits only for the node's
    // other children first, so no chain of waits is longer than the tree is deep.
    INLINE Stretch<S> before_tile(const Stretch<S>& total) const {
        const int radix = lesser<int>(task.strips.lanes.value, RADIX);
        Stretch<S> before = none();
        bool has_posted = false;
#pragma unroll 1
        for (u32 node = strip.tile, nodes = task.strips.tiles, level = 0; node || !has_posted;
             level += nodes, nodes /= radix, node /= radix) {
            const int siblings = node % radix;
            if (!has_posted && siblings < radix - 1) {
                post(level + node, joined(task, before, total));
                has_posted = true;
            }
            if (siblings == 0) continue;
            const bool fetches = strip.is_busy && strip.lane < siblings;
            scan_lanes(fetches ? awaited(level + node - siblings + strip.lane) : none(), siblings);
            before = joined(task, of_lane(siblings - 1), before);
        }
        return before;
    }

  private:
    INLINE i64 post_number(i64 slot) const { return strip.bundle * task.posts + slot; }
    INLINE volatile int* flag(i64 slot) const { return task.flags + post_number(slot); }
    INLINE volatile u64* posted(i64 slot, int word) const {
        const i64 posts = task.strips.across.value * task.posts;
        return task.posted + (word * posts + post_number(slot)) * task.strips.width + strip.column;
    }
};

// Each run is the plain loop from a state that was found by regrouping. So the line is right if each of those states
// is, to rounding, what the run before it ended in. `exit` has that sum, and as its gain the scale of its errors.
INLINE void check_seam(const Relay<Recurring>& relay, double entry, Recurring::State exit, bool is_real) {
    constexpr double TOLERANCE = 0x1p-36, LEAST_NORMAL = 0x1p-1022;
    const Scan& task = relay.task;
    const Strip& strip = relay.strip;
    relay.show({exit, false});
    if (task.posted) relay.post(task.nodes + strip.tile, {exit, false});
    if (!is_real) return;
    const auto [scale, sum] =
        (strip.lane ? relay.of_lane(strip.lane - 1) : relay.awaited(task.nodes + strip.tile - 1)).state;
    const bool is_equal = sum == entry || (sum != sum && entry != entry);
    if (!is_equal && !(fabs(sum - entry) < TOLERANCE * scale + LEAST_NORMAL)) task.suspects[strip.line] = 1;
}

template <class S>
INLINE void scan(const Scan& task) {
    constexpr int MOST_RUN = sizeof(typename S::State) > 32 ? 4 : 8;
    constexpr int PITCH = MOST_RUN + 1;  // odd, so that neighbouring threads' runs lie in different banks
    __shared__ u64 firsts[THREADS * PITCH], seconds[THREADS * PITCH];
    __shared__ int ticket;
    if (task.tickets) {
        if (threadIdx.x == 0) ticket = atomicAdd(task.tickets, 1);
        __syncthreads();
    }
    const Lines& lines = task.lines;
    const Strip strip(lines, task.strips, task.tickets ? ticket : blockIdx.x);
    const Relay<S> relay(task, strip);
    const int lanes = task.strips.lanes.value, run = task.strips.run.value, own_cell = threadIdx.x * PITCH;
    const i64 first = strip.tile * (lanes * run), own_first = first + strip.lane * run;
    const int own_steps = strip.is_busy ? clipped<i64>(lines.steps - own_first, 0, run) : 0;
    const Offsets starts = visit(lines.walk, strip.line);

    // Towards memory, neighbouring lanes take neighbouring steps. Those past the end repeat the last.
    const auto each_in_memory = [&](auto body) {
        UNROLL_KNOWN
        for (int i = 0; i < run; ++i) {
            int lane = strip.lane + i * lanes;
            const i64 place = lesser(first + lane, lines.steps - 1);
            const bool exists = first + lane < lines.steps;
            const int within = peel(lane, task.strips.run);
            const int cell = own_cell + (lane - strip.lane) * int(task.strips.side.value) * PITCH + within;
            body(Step{place, row_at(task, place), starts}, cell, exists);
        }
    };
    const auto each_in_run = [&](auto body) {
        UNROLL_KNOWN
        for (int i = 0; i < run; ++i) {
            if (i >= own_steps) break;
            const auto term = S::term(task, {firsts[own_cell + i], seconds[own_cell + i]}, own_first + i);
            body(i, Stretch<S>{term, (i == 0 || task.groups.keys) && starts_series(task, own_first + i)});
        }
    };

    if (strip.is_busy)
        each_in_memory([&](const Step& step, int cell, bool) {
            const Words words = S::read(task, step);
            firsts[cell] = words.first;
            seconds[cell] = words.second;
        });
    __syncthreads();

    Stretch<S> so_far = relay.none();
    each_in_run([&](int i, const Stretch<S>& term) { so_far = i ? joined(task, so_far, term) : term; });
    relay.scan_lanes(so_far, lanes);
    so_far = strip.lane ? relay.of_lane(strip.lane - 1) : relay.none();
    if (task.tickets) so_far = joined(task, relay.before_tile(relay.of_lane(lanes - 1)), so_far);

    const auto entry = so_far.state;
    double scale = 0;
    each_in_run([&](int i, const Stretch<S>& term) {
        const Stretch<S> next = joined(task, so_far, term);
        const Words words = S::finish(task, so_far.state, next.state, term.is_cut);
        firsts[own_cell + i] = words.first;
        seconds[own_cell + i] = words.second;
        if constexpr (S::is_fragile)
            scale = fmax(fabs(next.state.sum), term.is_cut ? 0 : fabs(term.state.gain) * scale);
        so_far = next;
    });
    if constexpr (S::is_fragile)
        if (task.suspects) check_seam(relay, entry.sum, {scale, so_far.state.sum}, own_steps && own_first);
    __syncthreads();

    const i64 origin = origin_of(lines, strip.line, lines.steps);
    if (strip.is_busy)
        each_in_memory([&](const Step& step, int cell, bool exists) {
            if (exists) write_step<S>(task, {firsts[cell], seconds[cell]}, step, origin);
        });
}

// The plain loop, for the lines of a recurrence that could not be regrouped.
INLINE void recur_in_order(const Scan& task) {
    const i64 line = thread_number();
    if (line >= task.lines.count || !task.suspects[line]) return;
    const Offsets starts = visit(task.lines.walk, line);
    const i64 origin = origin_of(task.lines, line, task.lines.steps);
    auto state = Recurring::none(task);
#pragma unroll 1
    for (i64 place = 0; place < task.lines.steps; ++place) {
        const Step step{place, row_at(task, place), starts};
        const bool is_head = starts_series(task, place);
        const auto term = Recurring::term(task, Recurring::read(task, step), place);
        const auto next = is_head ? term : Recurring::combine(task, state, term);
        write_step<Recurring>(task, Recurring::finish(task, state, next, is_head), step, origin);
        state = next;
    }
}
