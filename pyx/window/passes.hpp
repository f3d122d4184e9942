// The separable kernel's inner loops, once for each reducer. Sizes and strides here count bytes.
#pragma once
#include "window/prefetch.hpp"
#include "window/reducers.hpp"
#include "window/sweeps.hpp"

namespace window {

// `batch` blocks of rows. Each row is `width` bytes of independent values.
struct Rows {
    const char* from;
    char* to;
    i64 width, from_row, to_row, batch, from_batch, to_batch;
};

struct Passes {
    i64 value_bytes;
    bool idempotent;
    const char* identity;  // one vector

    // `carry` has room for one row.
    void (*sweep)(const Rows& rows, const Sweep* begin, const Sweep* end, char* carry, Prefetcher& prefetcher);
    // to = combine(taps...), elementwise. `to` may be a tap, or lie before one.
    void (*combine)(char* to, const char* const* taps, int count, i64 bytes, Prefetcher& prefetcher);
    // Combines all the values in `bytes` into one.
    void (*collapse)(char* to, const char* from, i64 bytes);
};

template <class Op>
class PassesFor {
    using T = typename Op::Lane;
    using V = Vec<T>;
    static constexpr int L = LANES<T>;

    ALWAYS_INLINE static const T* at(const char* bytes) { return reinterpret_cast<const T*>(bytes); }
    ALWAYS_INLINE static T* at(char* bytes) { return reinterpret_cast<T*>(bytes); }

    // Calls body(offset, N, access) for blocks of N vectors.
    template <int MOST = 4, class Body>
    ALWAYS_INLINE static void each_block(i64 bytes, Body body) {
        i64 x = 0;
        for (; x + MOST * VECTOR_BYTES <= bytes; x += MOST * VECTOR_BYTES) body(x, std::integral_constant<int, MOST>{}, Whole{});
        for (; x + VECTOR_BYTES <= bytes; x += VECTOR_BYTES) body(x, std::integral_constant<int, 1>{}, Whole{});
        if (x < bytes) body(x, std::integral_constant<int, 1>{}, Partial{i64((bytes - x) / sizeof(T))});
    }

    template <Sweep::Use USE>
    ALWAYS_INLINE static void sweep_one(const Rows& rows, const char* from, char* to, const Sweep sweep, char* carry, Prefetcher::Cursor& ahead) {
        const i64 from_step = sweep.input_step * rows.from_row, to_step = sweep.output_step * rows.to_row;
        const i64 restart = sweep.advance * rows.from_row - sweep.taps * from_step;
        each_block(rows.width, [&](i64 x, auto n, auto access) INLINE_LAMBDA {
            constexpr int N = n;
            V running[N];
            const char* input = from + x;
            char* output = to + x;
            const auto take = [&]() INLINE_LAMBDA {
                UNROLLED for (int v = 0; v < N; v++) running[v] = Op::combine(running[v], access.get(at(input) + v * L));
                input += from_step;
            };
            const auto take_many = [&](i64 taps) INLINE_LAMBDA {
                for (; taps > 1; taps -= 2, input += 2 * from_step) {
                    UNROLLED for (int v = 0; v < N; v++)
                        running[v] = combine_both<Op>(running[v], access.get(at(input) + v * L), access.get(at(input + from_step) + v * L));
                }
                if (taps) take();
            };
            const auto use = [&]() INLINE_LAMBDA {
                UNROLLED for (int v = 0; v < N; v++) {
                    T* const place = at(output) + v * L;
                    access.put(place, USE == Sweep::Use::merge ? Op::combine(access.get(place), running[v]) : running[v]);
                }
                output += to_step;
                ahead.advance(N * VECTOR_BYTES);
            };
            UNROLLED for (int v = 0; v < N; v++) running[v] = sweep.resumes ? load(at(carry + x) + v * L) : Op::identity();
            if (USE == Sweep::Use::fold && sweep.taps) {
                i64 left = sweep.outputs;
                for (; left > 1 && sweep.taps > 2 && sweep.advance == sweep.input_step; left -= 2) {  // two windows share all taps but one
                    const char* const first = input;
                    V shared[N];
                    UNROLLED for (int v = 0; v < N; v++) running[v] = access.get(at(first + from_step) + v * L);
                    input += 2 * from_step;
                    take_many(sweep.taps - 2);
                    UNROLLED for (int v = 0; v < N; v++) shared[v] = running[v];
                    for (const char* own : {first, input}) {
                        UNROLLED for (int v = 0; v < N; v++) running[v] = Op::combine(shared[v], access.get(at(own) + v * L));
                        use();
                    }
                    input = first + 2 * from_step;
                }
                for (; left--; input += restart) {
                    UNROLLED for (int v = 0; v < N; v++) running[v] = access.get(at(input) + v * L);
                    input += from_step;
                    take_many(sweep.taps - 1);
                    use();
                }
            } else if (sweep.taps == 1 && sweep.use != Sweep::Use::keep) {
                for (i64 o = sweep.outputs; o--;) take(), use();
            } else {
                for (i64 o = sweep.outputs; o--;) {
                    take_many(sweep.taps);
                    if (sweep.use != Sweep::Use::keep) use();
                }
            }
            if (sweep.suspends) UNROLLED for (int v = 0; v < N; v++) store(at(carry + x) + v * L, running[v]);
        });
    }

    static void sweep(const Rows& given, const Sweep* begin, const Sweep* end, char* carry, Prefetcher& prefetcher) {
        const Rows rows = given;  // a copy, which no store can be thought to change
        Prefetcher::Cursor ahead(prefetcher);
        for (i64 block = 0; block < rows.batch; block++)
            for (const Sweep* each = begin; each < end; each++) {
                ahead.refill();
                const char* from = rows.from + block * rows.from_batch + each->input * rows.from_row;
                char* to = rows.to + block * rows.to_batch + each->output * rows.to_row;
                if (each->use == Sweep::Use::fold) sweep_one<Sweep::Use::fold>(rows, from, to, *each, carry, ahead);
                else if (each->use == Sweep::Use::merge) sweep_one<Sweep::Use::merge>(rows, from, to, *each, carry, ahead);
                else sweep_one<Sweep::Use::store>(rows, from, to, *each, carry, ahead);
            }
    }

    static void combine(char* to, const char* const* taps, int count, i64 bytes, Prefetcher& prefetcher) {
        Prefetcher::Cursor ahead(prefetcher);
        const char* const* const last = taps + count - 1;
        each_block<8>(bytes, [&](i64 x, auto n, auto access) INLINE_LAMBDA {
            constexpr int N = n;
            if (N > 1) ahead.refill(), ahead.advance(N * VECTOR_BYTES);
            V running[N];
            const T* a = at(*last + x);
            UNROLLED for (int v = 0; v < N; v++) running[v] = access.get(a + v * L);
            for (const char* const* tap = taps; tap + 1 < last; tap += 2) {
                const T *a = at(tap[0] + x), *b = at(tap[1] + x);
                UNROLLED for (int v = 0; v < N; v++) running[v] = combine_both<Op>(running[v], access.get(a + v * L), access.get(b + v * L));
            }
            if (count % 2 == 0) {
                a = at(last[-1] + x);
                UNROLLED for (int v = 0; v < N; v++) running[v] = Op::combine(running[v], access.get(a + v * L));
            }
            UNROLLED for (int v = 0; v < N; v++) access.put(at(to + x) + v * L, running[v]);
        });
    }

    template <int DISTANCE>
    ALWAYS_INLINE static V across_lanes(V values) {
        if constexpr (DISTANCE < Op::LANES_PER_VALUE) return values;
        else return across_lanes<DISTANCE / 2>(Op::combine(values, shuffle(values, values, [](int i) { return i ^ DISTANCE; })));
    }

    static void collapse(char* to, const char* from, i64 bytes) {
        V running[4] = {Op::identity(), Op::identity(), Op::identity(), Op::identity()};
        each_block(bytes, [&](i64 x, auto n, auto access) INLINE_LAMBDA {
            constexpr int N = n;
            UNROLLED for (int v = 0; v < N; v++) {
                V terms = access.get(at(from + x) + v * L);
                if constexpr (std::is_same_v<decltype(access), Partial>) terms = iota<Bits<T>>() < Bits<T>(access.count) ? terms : Op::identity();
                running[v] = Op::combine(running[v], terms);
            }
        });
        const V all = Op::combine(Op::combine(running[0], running[1]), Op::combine(running[2], running[3]));
        store_first(at(to), across_lanes<L / 2>(all), Op::LANES_PER_VALUE);
    }

  public:
    static const Passes& table() {
        static const V identity = Op::identity();
        static const Passes passes{sizeof(T) * Op::LANES_PER_VALUE, Op::IDEMPOTENT, reinterpret_cast<const char*>(&identity), sweep, combine, collapse};
        return passes;
    }
};

}  // namespace window
