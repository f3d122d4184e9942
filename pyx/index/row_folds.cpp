#include "index/row_folds.hpp"

#include <array>

#include "core/caches.hpp"
#include "core/converter.hpp"
#include "index/folding.hpp"

namespace {

// Gives each lane of a vector of columns the weight of its own head. A whole vector of weights must be readable.
template <class T>
struct HeadLanes {
    HeadLanes() = default;
    HeadLanes(i64 column, i64 head_width)
        : first(column / head_width), is_one(column % head_width + LANES<T> <= head_width) {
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
    Vec<Bits<T>> picks{};
};

// What `access` would put of floats, rounded to a half type.
template <class Half, class Access, class Values>
ALWAYS_INLINE void store_as(Access access, Half* to, Values values) {
    if constexpr (std::is_same_v<Values, float>) *to = convert<Half>(values);
    else if constexpr (std::is_same_v<Access, Whole>) store(&to->bits, narrow<Half>(values));
    else access.put(&to->bits, join(narrow<Half>(values), narrow<Half>(values)));
}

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
    // A tile of less than a vector has one of these in the place of its number of vectors.
    static constexpr int ONE_VALUE = 0, PART_OF_ONE = -1, HALF_OF_ONE = -2;
    static constexpr i64 FEW_GROUPS = 16, FEW_MEMBERS = 8;  // whose rows stay in cache from one tile to the next
    static constexpr i64 LONG_CHAIN = 16;  // members, from which two chains of additions repay their merging

  public:
    static void fold(const GroupBatch& batch) {
        const Range all{0, batch.groups};
        if (batch.width == 1) return tile<ONE_VALUE>(batch, all, 0, 1);
        if constexpr (COMMON && R::PARTS == 1 && std::is_same_v<Source, T> && WEIGHTS != Weights::by_head && N >= 8)
            if (batch.width == N / 2) return tile<HALF_OF_ONE>(batch, all, 0, N / 2);
        if (batch.width < N) return tile<PART_OF_ONE>(batch, all, 0, batch.width);
        if (batch.width <= MOST * N) return tile_for(batch.width)(batch, all, 0, batch.width);
        for (Range some{0, 0}; some.end() < batch.groups;) {
            some = {some.end(), 1};
            while (some.end() < batch.groups && some.count < FEW_GROUPS &&
                   batch.starts[some.end() + 1] - batch.starts[some.first] <= FEW_MEMBERS)
                some.count++;
            for (i64 column = 0, width; column < batch.width; column += width) {
                const i64 left = batch.width - column;  // never leave less than a vector
                width = left <= MOST * N ? left : left < (MOST + 1) * N ? MOST / 2 * N : MOST * N;
                tile_for(width)(batch, some, column, width);
            }
        }
    }

  private:
    static auto tile_for(i64 width) {
        if (width > 4 * N) return tile<MOST>;
        if (width > 2 * N) return tile<std::min(MOST, 4)>;
        return width > N ? tile<2> : tile<(COMMON ? 1 : 2)>;
    }

    // Half of the vectors line up with each end of the tile, so by overlapping they cover any width from half of theirs
    // up.
    template <int VECTORS>
    [[gnu::noinline]] static void tile(const GroupBatch& given, Range groups, i64 column, i64 width) {
        constexpr int V = std::max(VECTORS, 1);
        const GroupBatch batch = given;  // a copy that no store can change
        const auto access = [=] {
            if constexpr (VECTORS == ONE_VALUE) return Exactly<1>{};
            else if constexpr (VECTORS == HALF_OF_ONE) return Exactly<N / 2>{};
            else if constexpr (VECTORS == PART_OF_ONE) return Partial{width};
            else return Whole{};
        }();
        using Value = decltype(access.get(static_cast<const T*>(nullptr)));
        const auto place = [=](int v) INLINE_LAMBDA { return V == 1 || v < V / 2 ? v * N : width - (V - v) * N; };
        const char* const source = displaced(batch.source, column * sizeof(Source));
        const auto row_of = [=](i64 k) INLINE_LAMBDA {
            return reinterpret_cast<const Source*>(displaced(source, batch.offsets[k]));
        };
        const auto fetch = [=]<Cache CACHE>(const Source* row) INLINE_LAMBDA {
            unrolled<V>([&](int v) INLINE_LAMBDA {
                if (v * N * sizeof(Source) % CACHE_LINE == 0) prefetch<CACHE>(row, place(v));
            });
            if (VECTORS != ONE_VALUE) prefetch<CACHE>(row, width - 1);
        };
        const bool is_distant = V == 1 ? batch.far : batch.remote;
        const Value fill = batch.empty ? all<Value>(*static_cast<const T*>(batch.empty)) : Value{};
        const auto weight_of = [&] {
            const T* const weights = static_cast<const T*>(batch.weights);
            if constexpr (WEIGHTS == Weights::by_head && VECTORS != ONE_VALUE) {
                std::array<HeadLanes<T>, V> lanes;
                for (int v = 0; v < V; v++) lanes[v] = {batch.head_start + column + place(v), batch.head_width};
                return [=](i64 k, int v) INLINE_LAMBDA { return lanes[v].spread(weights + k * batch.heads); };
            } else return [=](i64 k, int) INLINE_LAMBDA { return all<Value>(weights[k]); };
        }();
        for (i64 group = groups.first, k = batch.starts[group]; group < groups.end(); group++) {
            const i64 end = batch.starts[group + 1], row = batch.rows[group];
            State<R, Value> states[V];
            unrolled<V>([&](int v) INLINE_LAMBDA {
                const T* const before = reinterpret_cast<const T*>(batch.before.data);
                states[v] = before ? load_state<R>(access, before + row * batch.before.pitch + column + place(v),
                                                   batch.part_pitch)
                                   : R::template identity<Value>();
                if constexpr (R::PARTS == 1)
                    if (k == end && batch.empty) states[v] = fill;
            });
            const auto take = [&](auto& own, i64 member) INLINE_LAMBDA {
                if (is_distant) fetch.template operator()<Cache::second>(row_of(member + AHEAD));
                if (V > 1) fetch.template operator()<Cache::first>(row_of(member + (V == 2 ? AHEAD / 2 : AHEAD / 4)));
                unrolled<V>([&, terms = row_of(member)](int v) INLINE_LAMBDA {
                    const Value term = load_as<T>(access, terms + place(v));
                    if constexpr (WEIGHTS != Weights::none) own[v] = multiply_add(weight_of(member, v), term, own[v]);
                    else if constexpr (LIFTED)
                        own[v] = R::combine(own[v], load_state<R>(access, terms + place(v), batch.member_pitch));
                    else own[v] = absorb<R>(own[v], term, HAS_POSITIONS<R> ? batch.positions[member] : 0);
                });
            };
            if constexpr (V == 1 && COMMON && R::PARTS == 1)
                if (end - k >= LONG_CHAIN) {  // in two chains, since each step of one waits for the last
                    State<R, Value> others[V]{R::template identity<Value>()};
                    for (; k + 4 <= end; k += 4)
                        unrolled<4>([&](auto i) INLINE_LAMBDA { take(i % 2 ? others : states, k + i); });
                    states[0] = R::combine(states[0], others[0]);
                }
            for (; k < end; k++) take(states, k);
            if constexpr (ADDS && std::is_floating_point_v<T>)
                if (const i64 count = end - batch.starts[group]; batch.divides && count > 1)
                    unrolled<V>([&](int v) INLINE_LAMBDA { states[v] /= T(count); });
            if constexpr (IS_HALF<Source>)
                if (batch.narrows) {
                    Source* const halves =
                        reinterpret_cast<Source*>(batch.after.data) + row * batch.after.pitch + column;
                    unrolled<V>([&](int v) INLINE_LAMBDA { store_as(access, halves + place(v), states[v]); });
                    continue;
                }
            T* const after = reinterpret_cast<T*>(batch.after.data) + row * batch.after.pitch + column;
            unrolled<V>([&](int v) INLINE_LAMBDA {
                if constexpr (VECTORS > 0 && R::PARTS == 1)
                    if (batch.streams) return stream(after + place(v), states[v]);
                store_state<R>(access, after + place(v), batch.part_pitch, states[v]);
            });
        }
    }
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
