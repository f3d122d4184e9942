#include "index/row_folds.hpp"

#include "core/caches.hpp"
#include "core/converter.hpp"
#include "index/folding.hpp"

namespace {

// Gives each lane of a vector of columns the weight of its own head. A whole vector of weights must be readable.
template <class T>
struct HeadLanes {
    HeadLanes() = default;
    HeadLanes(i64 column, i64 head_width)
        : first(column / head_width), is_one(column % head_width + LANES<T> <= head_width), picks{} {
        if (is_one) return;
        for (i64 lane = 0, next = head_width - column % head_width, head = 0; lane < LANES<T>; lane++) {
            if (lane == next + head * head_width) head++;
            picks[lane] = head;
        }
    }

    ALWAYS_INLINE Vec<T> spread(const T* weights) const {
        return is_one ? splat(weights[first]) : permute(load(weights + first), picks);
    }

    i64 first;
    bool is_one;
    Vec<Bits<T>> picks;
};

// What `access` would put of floats, rounded to a half type.
template <class Half, class Access, class Values>
ALWAYS_INLINE void store_as(Access access, Half* to, Values values) {
    if constexpr (std::is_same_v<Values, float>) *to = convert<Half>(values);
    else if constexpr (std::is_same_v<Access, Whole>) store(&to->bits, narrow<Half>(values));
    else access.put(&to->bits, join(narrow<Half>(values), narrow<Half>(values)));
}

// A bfloat16 is the upper half of a float32. So a whole vector of them becomes two of floats, its even and its odd
// columns, with no move between lanes.
struct EvenAndOdd {
    using Words = Vec<std::uint32_t>;
    static constexpr int N = LANES<float>;
    static constexpr std::uint32_t UPPER = 0xffff0000;

    ALWAYS_INLINE static Vec<float> widened(const BFloat16* from, bool odd) {
        const Words both = Words(load(&from->bits));
        return Vec<float>(odd ? both & UPPER : both << 16);
    }

    // A NaN that came of bfloat16 values has nothing in its lower half, so no rounding can spoil it.
    template <bool ROUNDS>
    ALWAYS_INLINE static void store_narrowed(BFloat16* to, Vec<float> even, Vec<float> odd) {
        using Halves = Vec<std::uint16_t>;
        const Halves kept = Halves(Words(even) >> 16 | (Words(odd) & UPPER));
        const Halves cut = Halves((Words(even) & ~UPPER) | Words(odd) << 16);
        store(&to->bits, ROUNDS ? (cut | (kept & 1)) > 0x8000 ? kept + 1 : kept : kept);  // ties go to even
    }

    ALWAYS_INLINE static void deal(Vec<float>& a, Vec<float>& b) {
        const Vec<float> even = shuffle(a, b, [](int i) { return 2 * i; });
        b = shuffle(a, b, [](int i) { return 2 * i + 1; });
        a = even;
    }

    ALWAYS_INLINE static void merge(Vec<float>& even, Vec<float>& odd) {
        const Vec<float> first = shuffle(even, odd, [](int i) { return i / 2 + i % 2 * N; });
        odd = shuffle(even, odd, [](int i) { return (N + i) / 2 + i % 2 * N; });
        even = first;
    }
};

// A tile of less than a vector has one of these in the place of its number of vectors.
constexpr int ONE_VALUE = 0, PART_OF_ONE = -1, HALF_OF_ONE = -2;

// Some columns of a row, in registers. Half of the vectors line up with each end, so by overlapping they cover any
// width from half of theirs up.
template <class T, int VECTORS>
struct RegisterTile {
    static constexpr int N = LANES<T>, V = std::max(VECTORS, 1), FULL = V * N;

    i64 column, width;

    // The tile that starts at `column`, of a row that is at least half a tile wide. It leaves as much, or nothing.
    ALWAYS_INLINE static RegisterTile at(i64 column, i64 row_width) {
        const i64 left = row_width - column;
        return {column, left <= FULL ? left : left < FULL + FULL / 2 ? FULL / 2 : FULL};
    }

    ALWAYS_INLINE i64 place(int v) const { return V == 1 || v < V / 2 ? v * N : width - (V - v) * N; }

    // Vector v, of a row whose tile starts at `first`.
    template <class Value>
    ALWAYS_INLINE Value* vector(Value* first, int v) const {
        if (V == 1 || v < V / 2) return first + v * N;
        Value* end = first + width;
        asm("" : "+r"(end));  // or each vector's place takes a register
        return end - (V - v) * N;
    }

    ALWAYS_INLINE auto access() const {
        if constexpr (VECTORS == ONE_VALUE) return Exactly<1>{};
        else if constexpr (VECTORS == HALF_OF_ONE) return Exactly<N / 2>{};
        else if constexpr (VECTORS == PART_OF_ONE) return Partial{width};
        else return Whole{};
    }

    template <Cache CACHE, class Source>
    ALWAYS_INLINE void fetch(const Source* first) const {
        unrolled<V>([&](int v) INLINE_LAMBDA {
            if (v * N * sizeof(Source) % CACHE_LINE == 0) prefetch<CACHE>(first, place(v));
        });
        if (VECTORS != ONE_VALUE) prefetch<CACHE>(first, width - 1);
    }
};

// With LIFTED, the members are states already.
template <class R, class Source, Weights WEIGHTS, bool LIFTED = false>
class RowFold {
    using T = typename R::Lane;
    static constexpr int N = LANES<T>;
    // The most vectors in a register tile. Rare reductions have few sizes of tile, to compile sooner.
    static constexpr bool ADDS = std::is_same_v<R, Sum<T>>;
    static constexpr bool COMMON =
        std::is_floating_point_v<T> ? R::IS_EXTREME || ADDS : ADDS && WEIGHTS == Weights::none;
    static constexpr int MOST = !COMMON ? 2 : R::PARTS > 1 ? 4 : 8;
    static constexpr int REPEATED = std::min(MOST, 4);  // the fewest vectors of a tile that a row may have several of
    static constexpr int TILE_COST = 2;                 // in vectors, for each member
    static constexpr i64 LONG_CHAIN = 48;  // members, from which two chains of additions repay their branches

  public:
    static void fold(const GroupBatch& batch) {
        const i64 width = batch.width;
        if (width == 1) return in_tiles<ONE_VALUE>(batch);
        if constexpr (COMMON && R::PARTS == 1 && std::is_same_v<Source, T> && WEIGHTS != Weights::by_head && N >= 8)
            if (width == N / 2) return in_tiles<HALF_OF_ONE>(batch);
        if (width < N) return in_tiles<PART_OF_ONE>(batch);
        if (width <= 2 * N) return width > N ? in_tiles<2>(batch) : in_tiles<(COMMON ? 1 : 2)>(batch);
        const auto cost = [=](int vectors) { return ceil_div(width, vectors * N) * (vectors + TILE_COST); };
        cost(REPEATED) < cost(MOST) ? in_tiles<REPEATED>(batch) : in_tiles<MOST>(batch);
    }

  private:
    // A group's row is finished before the next is begun, so the results are written in the order of memory.
    template <int VECTORS>
    static void in_tiles(const GroupBatch& batch) {
        using Columns = RegisterTile<T, VECTORS>;
        constexpr int V = Columns::V;
        constexpr bool REPEATS = VECTORS >= REPEATED, HAS_HEADS = WEIGHTS == Weights::by_head && VECTORS != ONE_VALUE;
        constexpr int MOST_TILES = REPEATS ? TILE / Columns::FULL + 1 : 1;
        Columns tiles[MOST_TILES];
        HeadLanes<T> lanes[MOST_TILES][V];
        int count = 0;
        for (i64 column = 0; column < batch.width; column += tiles[count++].width) {
            tiles[count] = REPEATS ? Columns::at(column, batch.width) : Columns{0, batch.width};
            for (int v = 0; HAS_HEADS && v < V; v++)
                lanes[count][v] = {batch.head_start + column + tiles[count].place(v), batch.head_width};
        }
        if (count == 1) return in_tile<VECTORS>(batch, {0, batch.groups}, tiles[0], lanes[0]);
        for (i64 group = 0; group < batch.groups; group++)
            for (int tile = 0; tile < count; tile++) in_tile<VECTORS>(batch, {group, 1}, tiles[tile], lanes[tile]);
    }

    // Short groups are fast only if the CPU can predict their lengths, so the usual way through has few jumps.
    template <int VECTORS>
    [[gnu::noinline]] static void in_tile(const GroupBatch& batch, Range groups, RegisterTile<T, VECTORS> tile,
                                          const HeadLanes<T>* lanes) {
        const T* const weights = static_cast<const T*>(batch.weights);
        const auto weight_of = [&](i64 member, int v) INLINE_LAMBDA {
            if constexpr (WEIGHTS == Weights::by_head && VECTORS != ONE_VALUE)
                return lanes[v].spread(weights + member * batch.heads);
            else return all<typename Group<VECTORS>::Value>(weights[member]);
        };
        Group<VECTORS> own{batch, tile};
        for (i64 group = groups.first; group < groups.end(); group++) {
            const i64 first = batch.starts[group], end = batch.starts[group + 1], row = batch.rows[group];
            own.open(row, first == end);
            own.take(first, end, weight_of);
            own.close(row, end - first);
        }
    }

    // One group's states, for one tile.
    template <int VECTORS>
    struct Group {
        using Columns = RegisterTile<T, VECTORS>;
        using Value = decltype(Columns{}.access().get(static_cast<const T*>(nullptr)));
        static constexpr int V = Columns::V;
        static constexpr bool DEALS = std::is_same_v<Source, BFloat16> && V >= 4;  // states are `EvenAndOdd`
        static constexpr i64 BYTES = Columns::FULL * sizeof(Source);

        ALWAYS_INLINE Group(const GroupBatch& batch, Columns tile) : batch(batch), tile(tile) {}

        ALWAYS_INLINE void open(i64 row, bool is_empty) {
            unrolled<V>([&](int v) INLINE_LAMBDA { states[v] = R::template identity<Value>(); });
            if (batch.before.data) [[unlikely]] {
                const T* const before =
                    reinterpret_cast<T*>(batch.before.data) + row * batch.before.pitch + tile.column;
                unrolled<V>([&](int v) INLINE_LAMBDA {
                    states[v] = load_state<R>(tile.access(), tile.vector(before, v), batch.part_pitch);
                });
                if constexpr (DEALS)
                    each_pair([&](int v) INLINE_LAMBDA { EvenAndOdd::deal(states[v], states[v + 1]); });
            } else if constexpr (R::PARTS == 1) {
                if (is_empty && batch.empty) [[unlikely]]
                    unrolled<V>([&](int v)
                                    INLINE_LAMBDA { states[v] = all<Value>(*static_cast<const T*>(batch.empty)); });
            }
        }

        ALWAYS_INLINE void take(i64 k, i64 end, auto weight_of) {
            const auto row_of = [&](i64 member) INLINE_LAMBDA {
                return reinterpret_cast<const Source*>(displaced(source, offsets[member]));
            };
            const auto take_one = [&](auto& own, i64 member) INLINE_LAMBDA {
                if (V > 1 || far) fetch_ahead(row_of, member);
                unrolled<V>([&, terms = row_of(member)](int v) INLINE_LAMBDA {
                    if constexpr (WEIGHTS != Weights::none)
                        own[v] = multiply_add(weight_of(member, v), term(terms, v), own[v]);
                    else if constexpr (LIFTED)
                        own[v] =
                            R::combine(own[v], load_state<R>(tile.access(), tile.vector(terms, v), batch.member_pitch));
                    else own[v] = absorb<R>(own[v], term(terms, v), HAS_POSITIONS<R> ? batch.positions[member] : 0);
                });
            };
            if constexpr (V == 1 && COMMON && R::PARTS == 1)
                if (end - k >= LONG_CHAIN) [[unlikely]] {  // in two chains, since each step of one waits for the last
                    State<R, Value> others[V]{R::template identity<Value>()};
                    for (; k + 4 <= end; k += 4)
                        unrolled<4>([&](auto i) INLINE_LAMBDA { take_one(i % 2 ? others : states, k + i); });
                    states[0] = R::combine(states[0], others[0]);
                }
            for (; k < end; k++) take_one(states, k);
        }

        ALWAYS_INLINE void close(i64 row, i64 count) {
            if constexpr (ADDS && std::is_floating_point_v<T>)
                if (batch.divides) [[unlikely]]
                    unrolled<V>([&](int v) INLINE_LAMBDA { states[v] /= T(std::max<i64>(count, 1)); });
            const i64 corner = row * batch.after.pitch + tile.column;
            if constexpr (IS_HALF<Source>)
                if (batch.narrows) [[likely]]
                    return store_halves(reinterpret_cast<Source*>(batch.after.data) + corner);
            if constexpr (DEALS) each_pair([&](int v) INLINE_LAMBDA { EvenAndOdd::merge(states[v], states[v + 1]); });
            T* const after = reinterpret_cast<T*>(batch.after.data) + corner;
            if constexpr (VECTORS > 0 && R::PARTS == 1)
                if (batch.streams) [[unlikely]]
                    return unrolled<V>([&](int v) INLINE_LAMBDA { stream(tile.vector(after, v), states[v]); });
            unrolled<V>([&](int v) INLINE_LAMBDA {
                store_state<R>(tile.access(), tile.vector(after, v), batch.part_pitch, states[v]);
            });
        }

      private:
        ALWAYS_INLINE static void each_pair(auto visit) {
            unrolled<V / 2>([&](int pair) INLINE_LAMBDA { visit(2 * pair); });
        }

        ALWAYS_INLINE Value term(const Source* terms, int v) const {
            if constexpr (DEALS) return EvenAndOdd::widened(tile.vector(terms, v - v % 2), v % 2);
            else return load_as<T>(tile.access(), tile.vector(terms, v));
        }

        // Wide rows must not crowd the first cache.
        ALWAYS_INLINE void fetch_ahead(auto row_of, i64 member) const {
            constexpr i64 NEAR = BYTES <= 4 * CACHE_LINE ? AHEAD / 2 : AHEAD / 4;
            if (remote) [[unlikely]]
                tile.template fetch<Cache::second>(row_of(member + AHEAD));
            tile.template fetch<Cache::first>(row_of(member + NEAR));
        }

        ALWAYS_INLINE void store_halves(Source* to) const {
            if constexpr (DEALS)
                each_pair([&](int v) INLINE_LAMBDA {
                    EvenAndOdd::store_narrowed<ADDS>(tile.vector(to, v), states[v], states[v + 1]);
                });
            else unrolled<V>([&](int v) INLINE_LAMBDA { store_as(tile.access(), tile.vector(to, v), states[v]); });
        }

        const GroupBatch& batch;
        const Columns tile;
        const char* const source = displaced(batch.source, tile.column * sizeof(Source));
        const i64* const offsets = batch.offsets;
        const bool far = batch.far, remote = batch.remote;
        State<R, Value> states[V];
    };
};

}  // namespace

FoldGroups row_fold(const Problem& problem, DType source, Weights weights) {
    return with_struct(problem, problem.term, [&]<class Given>(Given) -> FoldGroups {
        using R = Folding<Given>;
        using T = typename R::Lane;
        const auto from = [&]<class Source>(Source) -> FoldGroups {
            if constexpr (std::is_same_v<R, Sum<T>>)
                if (weights == Weights::by_row) return RowFold<R, Source, Weights::by_row>::fold;
            if constexpr (std::is_same_v<R, Sum<Source>> && std::is_floating_point_v<T>)
                if (weights == Weights::by_head) return RowFold<R, Source, Weights::by_head>::fold;
            return weights == Weights::none ? RowFold<R, Source, Weights::none>::fold : nullptr;
        };
        if constexpr (std::is_same_v<T, float> && (std::is_same_v<R, Sum<T>> || std::is_same_v<R, Extreme<T, true>>)) {
            if (source == DType::f16) return from(Float16{});
            if (source == DType::bf16) return from(BFloat16{});
        }
        if constexpr (TAKES_REMAINDERS<R>)
            if (problem.lifts) return RowFold<typename R::Monoid, T, Weights::none, true>::fold;
        if constexpr (sizeof(T) >= 4 && R::ARRAYS == 1) return same_bits(source, problem.term) ? from(T{}) : nullptr;
        return nullptr;
    });
}

LiftRun lifter(const Problem& problem) {
    return with_struct(problem, DType::f64, []<class R>(R) -> LiftRun {
        if constexpr (TAKES_REMAINDERS<R>) return lift_run<Folding<R>>;
        else return nullptr;
    });
}
