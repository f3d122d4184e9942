// A block by dot products, several to a vector: each group of its lanes has a row of x, and all of them meet the same
// group of values from a row of weights. Neither operand is transposed, and a sum ends across one group alone.
// The rows of x are held in cache, and the weights stream past them once.
#pragma once
#include "dense/block.hpp"

template <class T>
struct GroupedPass {
    Rows<T> held;  // each has a step of several rows of x in a vector
    Rows<T> streamed;
    i64 rows, columns, depth;
    const T* addend;  // or null
    i64 addend_pitch;
    const Clamp<T>* clamp;  // or null
    T* sums;
    i64 pitch;
    Region later;  // the weights to fetch meanwhile, a run for each column
};

// The group at `from`, in every group of a vector. Given shuffles, GCC would not leave it all to the load.
template <class T>
ALWAYS_INLINE Vec<T> repeat_group(const T* from) {
    const auto group = Vec<float, 4>(load<T, GROUP<T>>(from));
#if defined(__AVX512F__)
    return Vec<T>(_mm512_maskz_broadcast_f32x4(0xffff, group));
#else
    return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
        return Vec<T>(Vec<float>{group[I % 4]...});
    }(std::make_integer_sequence<int, LANES<float>>{});
#endif
}

// The last step of a depth overlaps the one before it. This clears the lanes that they share.
template <class V, class T = Element<V>>
ALWAYS_INLINE V without_overlap(V values, i64 depth) {
    const auto places = iota<Bits<T>, WIDTH<V>>() % GROUP<T>;
    return V(Vec<Bits<T>, WIDTH<V>>(values) & (places >= Bits<T>(-depth & (GROUP<T> - 1))));
}

// Lane i of each group of the result is the sum of that group's lanes in vector i.
template <class V>
ALWAYS_INLINE V sum_groups(const V* vectors) {
    const auto pairs = [](V a, V b) INLINE_LAMBDA { return interleave<0>(a, b) + interleave<1>(a, b); };
    if constexpr (GROUP<Element<V>> == 2) return pairs(vectors[0], vectors[1]);
    else return pairs(pairs(vectors[0], vectors[2]), pairs(vectors[1], vectors[3]));
}

template <int NUMBER, class V>
ALWAYS_INLINE auto group_of(V values) {
    constexpr int G = GROUP<Element<V>>, HALF = WIDTH<V> / 2;
    if constexpr (WIDTH<V> == G) return values;
    else
        return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
            return group_of<NUMBER % (HALF / G)>(
                __builtin_shufflevector(values, values, (I + NUMBER * G / HALF * HALF)...));
        }(std::make_integer_sequence<int, HALF>{});
}

template <class T, int VECTORS>
ALWAYS_INLINE void multiply_groups(const GroupedPass<T>& pass, i64 vector, i64 column, const char*& later, i64 pace) {
    constexpr int L = LANES<T>, G = GROUP<T>, S = GROUPED_COLUMNS, STEPS = CACHE_LINE / sizeof(T) / G;
    i64 pitch = pass.streamed.pitch * sizeof(T), held_pitch = pass.held.pitch * sizeof(T);
    const i64 later_pitch = pass.later.pitch;
    const T* held = pass.held.data + vector * pass.held.pitch;
    const T* pairs[S / 2];  // a pointer for each row would not fit in the registers
    unrolled<S / 2>([&](int p)
                        INLINE_LAMBDA { pairs[p] = pass.streamed.data + (column + 2 * p) * pass.streamed.pitch; });
    const auto after = [](const T* from, i64 bytes) INLINE_LAMBDA {
        return reinterpret_cast<const T*>(reinterpret_cast<const char*>(from) + bytes);
    };

    Vec<T> sums[VECTORS * S];
    unrolled<VECTORS * S>([&](int i) INLINE_LAMBDA { sums[i] = Vec<T>{}; });
    const auto take_step = [&](int step, auto read) INLINE_LAMBDA {
        Vec<T> left[VECTORS];
        unrolled<VECTORS>([&](int v) INLINE_LAMBDA { left[v] = load(after(held, v * held_pitch) + step * L); });
        unrolled<S>([&](int s) INLINE_LAMBDA {
            const Vec<T> right = read(after(pairs[s / 2], s % 2 * pitch) + step * G);
            unrolled<VECTORS>([&](int v) INLINE_LAMBDA { add_product(sums[v * S + s], left[v], right); });
        });
    };
    const auto take_steps = [&]<int COUNT>() INLINE_LAMBDA {
        unrolled<COUNT>([&](int step) INLINE_LAMBDA {
            take_step(step, [](const T* from) INLINE_LAMBDA { return repeat_group(from); });
        });
        pitch = opaque(pitch);
        held_pitch = opaque(held_pitch);
        held = opaque(held + COUNT * L);
        unrolled<S / 2>([&](int p) INLINE_LAMBDA { pairs[p] = opaque(pairs[p] + COUNT * G); });
    };
    const auto fetch = [&]() INLINE_LAMBDA {
        unrolled<S / 2>([&](int p) INLINE_LAMBDA {
            const char* const first = opaque(displaced(later, 2 * p * later_pitch));
            prefetch<AHEAD>(first, 0);
            prefetch<AHEAD>(first, later_pitch);
        });
        later = displaced(later, pace);
    };
    const u64 depth = pass.depth;
    for (const T* const end = held + depth / (STEPS * G) * STEPS * L; held < end;) {
        fetch();
        take_steps.template operator()<STEPS>();
    }
    if (depth % (STEPS * G)) {
        fetch();
        for (u64 left = depth / G % STEPS; left > 0; left--) take_steps.template operator()<1>();
        if (depth % G)
            take_step(0, [=](const T* from)
                             INLINE_LAMBDA { return without_overlap(repeat_group(from + depth % G - G), depth); });
    }

    const i64 first_row = vector * GROUPED_ROWS, rows = pass.rows - first_row;
    const T* const addend = pass.addend;
    const Clamp<T>* const clamp = pass.clamp;
    const i64 sums_pitch = pass.pitch, addend_pitch = pass.addend_pitch;
    T* const corner = pass.sums + first_row * sums_pitch + column;
    unrolled<VECTORS * S / G>([&](auto number) INLINE_LAMBDA {
        constexpr int V = number * G / S, J = number * G % S;
        const Vec<T> dots = sum_groups(sums + number * G);
        unrolled<GROUPED_ROWS>([&](auto group) INLINE_LAMBDA {
            constexpr int ROW = V * GROUPED_ROWS + group;
            if (V == VECTORS - 1 && group > 0 && ROW >= rows) return;
            auto sum = group_of<group>(dots);
            if (addend) sum += load<T, G>(addend + (first_row + ROW) * addend_pitch + column + J);
            store(corner + ROW * sums_pitch + J, clamp ? (*clamp)(sum) : sum);
        });
    });
}

// The columns are a multiple of `GROUPED_COLUMNS`.
template <class T>
[[gnu::noinline]] void multiply_groups(const GroupedPass<T>& given) {
    const GroupedPass<T> pass = given;  // which no store to the sums can then change
    const Split tiles({0, ceil_div(pass.rows, GROUPED_ROWS)}, GROUPED_VECTORS);
    const i64 pace = ceil_div(pass.later.bytes, tiles.count * ceil_div(pass.depth * sizeof(T), CACHE_LINE));
    for (i64 column = 0; column < pass.columns; column += GROUPED_COLUMNS) {
        const char* later = displaced(pass.later.first, column * pass.later.pitch);
        for (i64 t = 0; t < tiles.count; t++) {
            const Range vectors = tiles[t];
            unrolled<GROUPED_VECTORS>([&](auto fewer) INLINE_LAMBDA {
                constexpr int VECTORS = GROUPED_VECTORS - fewer;
                if (vectors.count == VECTORS) multiply_groups<T, VECTORS>(pass, vectors.first, column, later, pace);
            });
        }
    }
}

template <class T>
class GroupedDots final : public Multiplier<T> {
    static constexpr int L = LANES<T>, G = GROUP<T>, S = GROUPED_COLUMNS;

  public:
    explicit GroupedDots(const Product& product)
        : chain_(product.chain),
          pitch_(odd_lines<T>(std::min(product.k, chain_))),
          held_pitch_(odd_lines<T>(ceil_div(std::min(product.k, chain_), G) * L)),
          batch_(round_up(ceil_div(BATCH_BYTES, pitch_ * sizeof(T)), S)) {}

    i64 scratch_bytes(i64 rows, i64) const override {
        return Arena::bytes(ceil_div(rows, GROUPED_ROWS) * held_pitch_, sizeof(T)) +
               Arena::bytes(copy_size(), sizeof(T)) + Arena::bytes(rows * S, sizeof(T));
    }

    void run(const Matrix& x, const Matrix& weights, const Block<T>& block, Arena arena) const override {
        const Range rows = block.rows, columns = block.columns, depth = block.depth;
        T* const held = arena.take<T>(ceil_div(rows.count, GROUPED_ROWS) * held_pitch_);
        T* const copy = arena.take<T>(copy_size()) + CACHE_LINE / sizeof(T);
        T* const last_sums = arena.take<T>(rows.count * S);
        const Range whole{columns.first, columns.count / S * S}, last = columns.from(whole.end(), S);
        for (const Range chain : PartsOf{depth, even_piece(depth.count, chain_, CACHE_LINE / sizeof(T))}) {
            const bool is_first = chain.first == depth.first, may_stay = chain.count >= G;
            const bool stays = may_stay && weights.lies_as<T>();
            const i64 lead = stays ? round_up(ceil_div(LEAD_BYTES, chain.count * sizeof(T)), S) : batch_;
            const auto pass_over = [&](Range some, Rows<T> streamed) {
                const i64 column = some.first - columns.first;
                Region later = weights.region(some, chain);
                later.first = displaced(later.first, lead * later.pitch);
                T* const sums = block.sums + column;
                return GroupedPass<T>{
                    .held = {held, held_pitch_},
                    .streamed = streamed,
                    .rows = rows.count,
                    .columns = some.count,
                    .depth = chain.count,
                    .addend = !is_first    ? sums
                              : block.bias ? block.bias + column
                                           : nullptr,
                    .addend_pitch = is_first ? 0 : block.pitch,
                    .clamp = chain.end() == depth.end() ? block.clamp : nullptr,
                    .sums = sums,
                    .pitch = block.pitch,
                    .later = later,
                };
            };
            hold(x, rows, chain, held, copy);
            for (const Range some : PartsOf{whole, stays ? whole.count : batch_})
                multiply_groups(pass_over(some, weights.provide(some, chain, may_stay, copy, pitch_)));
            if (!last.count) continue;
            fill(copy + last.count * pitch_, (S - last.count) * pitch_, T{});
            multiply_last(pass_over(last, weights.provide(last, chain, false, copy, pitch_)), last_sums);
        }
    }

  private:
    static constexpr i64 BATCH_BYTES = 8 << 10;  // of weights that are converted at a time
    static constexpr i64 LEAD_BYTES = 2 << 10;   // by which the prefetches run ahead

    // A cache line comes before the rows, since the last step of a very short chain starts there.
    i64 copy_size() const { return CACHE_LINE / sizeof(T) + std::max<i64>(batch_, L) * pitch_; }

    // Lays the rows side by side, a group at a time.
    void hold(const Matrix& x, Range rows, Range chain, T* held, T* copy) const {
        const i64 steps = ceil_div(chain.count, G);
        if (rows.count % GROUPED_ROWS) fill(held + rows.count / GROUPED_ROWS * held_pitch_, steps * L, T{});
        for (const Range some : PartsOf{rows, L}) {
            const Rows<T> given = x.provide(some, chain, chain.count >= G, copy, pitch_);
            for (i64 i = 0; i < some.count; i++) {
                const i64 row = some.first - rows.first + i;
                const T* const from = given.data + i * given.pitch;
                T* const to = held + row / GROUPED_ROWS * held_pitch_ + row % GROUPED_ROWS * G;
#pragma GCC unroll 4
                for (i64 step = 0; step < steps - 1; step++) store(to + step * L, load<T, G>(from + step * G));
                store(to + (steps - 1) * L, without_overlap(load<T, G>(from + chain.count - G), chain.count));
            }
        }
    }

    // For too few columns to fill a tile.
    static void multiply_last(const GroupedPass<T>& pass, T* products) {
        GroupedPass<T> padded = pass;
        padded.columns = S;
        padded.addend = nullptr;
        padded.clamp = nullptr;
        padded.sums = products;
        padded.pitch = S;
        multiply_groups(padded);
        for (i64 i = 0; i < pass.rows; i++)
            for (i64 j = 0; j < pass.columns; j++) {
                T sum = products[i * S + j];
                if (pass.addend) sum += pass.addend[i * pass.addend_pitch + j];
                pass.sums[i * pass.pitch + j] = pass.clamp ? (*pass.clamp)(sum) : sum;
            }
    }

    const i64 chain_, pitch_, held_pitch_, batch_;
};
