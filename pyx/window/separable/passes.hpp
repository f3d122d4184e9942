// The separable kernel's inner loops, once for each reducer. Sizes and strides here count bytes.
#pragma once
#include "window/lanes.hpp"
#include "window/prefetch.hpp"
#include "window/separable/lane_doubling.hpp"
#include "window/separable/sweeps.hpp"

namespace window {

// `batch` blocks of rows. Each row is `width` bytes of independent values.
struct Rows {
    const char* from;
    char* to;
    i64 width, from_row, to_row, batch, from_batch, to_batch;
};

inline i64 distance(const char* from, const char* to) { return i64(std::uintptr_t(to) - std::uintptr_t(from)); }

// Kernels see the states of any reducer as values of `value_bytes`. A state of several parts has the same place in
// each of several buffers, which lie `part_pitch` bytes apart.
struct Passes {
    i64 value_bytes, parts;
    bool selects;
    const char* identity;  // a vector for each part
    i64 part_pitch;

    // `carry` has room for one row.
    void (*sweep)(const Rows& rows, const Sweep* begin, const Sweep* end, char* carry, i64 part_pitch,
                  Prefetcher& prefetcher);
    // Each block of `to` becomes the combination of those that lie `shifts` from its block of `from`.
    // With a single block, `to` may be one of them, or lie before it.
    void (*combine)(const Rows& rows, const i64* shifts, int count, i64 part_pitch, Prefetcher& prefetcher);
    // Combines all the values in `bytes` into one.
    void (*collapse)(char* to, const char* from, i64 bytes, i64 part_pitch);
    // Every window of one row of single values, which have few parts. `scratch` has room for a window.
    void (*double_in_lanes)(const char* from, char* to, i64 outputs, i64 window, char* scratch, i64 part_pitch,
                            Prefetcher& prefetcher);
};

constexpr int FEW_PARTS = 4;  // of a state, of which several vectors fit in the registers

template <class Op>
class PassesFor {
    using T = typename Op::Lane;
    using V = State<Op>;
    static constexpr int L = LANES<T>;
    static constexpr int CHAINS = 4;  // of combines side by side, which hide the latency of each
    // Unrolled loops take long to compile. Rare reducers have none, and long combines, which hide their own latency,
    // few.
    static constexpr bool HAS_BLOCKS =
        Op::PARTS <= FEW_PARTS && !std::is_same_v<T, u64> && !std::is_same_v<Op, Prod<T>>;
    static constexpr bool UNROLLS = HAS_BLOCKS && Op::PARTS <= 2 && !std::is_same_v<Op, LogSumExp<T>>;

    template <class Access>
    struct OfStates {
        Access access;
        i64 part_pitch;

        ALWAYS_INLINE V get(const T* from) const { return load_state<Op>(access, from, part_pitch / sizeof(T)); }
        ALWAYS_INLINE void put(T* to, V state) const { store_state<Op>(access, to, part_pitch / sizeof(T), state); }
    };

    ALWAYS_INLINE static const T* at(const char* bytes) { return reinterpret_cast<const T*>(bytes); }
    ALWAYS_INLINE static T* at(char* bytes) { return reinterpret_cast<T*>(bytes); }

    // Calls body(offset, N, access) for blocks of N vectors.
    template <class Body>
    ALWAYS_INLINE static void each_block(i64 bytes, i64 part_pitch, Body body) {
        constexpr int MOST = Op::PARTS == 1 ? CHAINS : CHAINS / 2;
        const OfStates<Whole> whole{{}, part_pitch};
        i64 x = 0;
        if constexpr (HAS_BLOCKS)
            for (; x + MOST * VECTOR_BYTES <= bytes; x += MOST * VECTOR_BYTES)
                body(x, std::integral_constant<int, MOST>{}, whole);
        for (; x + VECTOR_BYTES <= bytes; x += VECTOR_BYTES) body(x, std::integral_constant<int, 1>{}, whole);
        if (x < bytes)
            body(x, std::integral_constant<int, 1>{}, OfStates<Partial>{{i64((bytes - x) / sizeof(T))}, part_pitch});
    }

    template <Sweep::Use USE>
    ALWAYS_INLINE static void sweep_one(const Rows& rows, const char* from, char* to, const Sweep sweep, char* carry,
                                        i64 part_pitch, Prefetcher::Cursor& ahead) {
        const i64 from_step = sweep.input_step * rows.from_row, to_step = sweep.output_step * rows.to_row;
        const i64 restart = sweep.advance * rows.from_row - sweep.taps * from_step;
        const OfStates<Whole> carried{{}, part_pitch};
        each_block(rows.width, part_pitch, [&](i64 x, auto n, auto access) INLINE_LAMBDA {
            constexpr int N = n;
            V running[N];
            const char* input = from + x;
            char* output = to + x;
            const auto take = [&]() INLINE_LAMBDA {
                UNROLLED for (int v = 0; v < N; v++)
                    running[v] = Op::combine(running[v], access.get(at(input) + v * L));
                input += from_step;
            };
            const auto take_many = [&](i64 taps) INLINE_LAMBDA {
                if constexpr (UNROLLS) {
                    for (; taps > 1; taps -= 2, input += 2 * from_step) {
                        UNROLLED for (int v = 0; v < N; v++)
                            running[v] = combine_both<Op>(running[v], access.get(at(input) + v * L),
                                                          access.get(at(input + from_step) + v * L));
                    }
                    if (taps) take();
                } else
                    for (; taps > 0; taps--) take();
            };
            const auto use = [&]() INLINE_LAMBDA {
                UNROLLED for (int v = 0; v < N; v++) {
                    T* const place = at(output) + v * L;
                    access.put(place,
                               USE == Sweep::Use::merge ? Op::combine(access.get(place), running[v]) : running[v]);
                }
                output += to_step;
                ahead.advance(N * VECTOR_BYTES);
            };
            UNROLLED for (int v = 0; v < N; v++)
                running[v] = sweep.resumes ? carried.get(at(carry + x) + v * L) : Op::identity();
            if constexpr (USE == Sweep::Use::fold) {
                i64 left = sweep.outputs;
                const bool in_pairs =
                    sweep.taps > 2 && sweep.advance == sweep.input_step;  // that share all taps but one
                for (; in_pairs && left > 1; left -= 2) {
                    const char* const first = input;
                    V shared[N];
                    UNROLLED for (int v = 0; v < N; v++)
                        running[v] = access.get(at(first + from_step) + v * L);
                    input += 2 * from_step;
                    take_many(sweep.taps - 2);
                    UNROLLED for (int v = 0; v < N; v++)
                        shared[v] = running[v];
                    for (const char* own : {first, input}) {
                        UNROLLED for (int v = 0; v < N; v++)
                            running[v] = Op::combine(shared[v], access.get(at(own) + v * L));
                        use();
                    }
                    input = first + 2 * from_step;
                }
                for (; left > 0; left--) {
                    UNROLLED for (int v = 0; v < N; v++)
                        running[v] = access.get(at(input) + v * L);
                    input += from_step;
                    take_many(sweep.taps - 1);
                    use();
                    input += restart;
                }
            } else if (UNROLLS && sweep.taps == 1 && sweep.use != Sweep::Use::keep) {
                for (i64 left = sweep.outputs; left > 0; left--) {
                    take();
                    use();
                }
            } else {
                for (i64 left = sweep.outputs; left > 0; left--) {
                    take_many(sweep.taps);
                    if (sweep.use != Sweep::Use::keep) use();
                }
            }
            if (sweep.suspends) UNROLLED
                for (int v = 0; v < N; v++) carried.put(at(carry + x) + v * L, running[v]);
        });
    }

    static void sweep(const Rows& given, const Sweep* begin, const Sweep* end, char* carry, i64 part_pitch,
                      Prefetcher& prefetcher) {
        const Rows rows = given;  // a copy, which no store can be thought to change
        Prefetcher::Cursor ahead(prefetcher);
        for (i64 block = 0; block < rows.batch; block++)
            for (const Sweep* each = begin; each < end; each++) {
                ahead.refill();
                const char* from = rows.from + block * rows.from_batch + each->input * rows.from_row;
                char* to = rows.to + block * rows.to_batch + each->output * rows.to_row;
                if (each->use == Sweep::Use::fold && each->taps)
                    sweep_one<Sweep::Use::fold>(rows, from, to, *each, carry, part_pitch, ahead);
                else if (each->use == Sweep::Use::merge)
                    sweep_one<Sweep::Use::merge>(rows, from, to, *each, carry, part_pitch, ahead);
                else sweep_one<Sweep::Use::store>(rows, from, to, *each, carry, part_pitch, ahead);
            }
    }

    template <int N, class Access>
    ALWAYS_INLINE static void combine_vectors(const char* from, i64 from_step, char* to, i64 to_step, const i64* shifts,
                                              int count, Access access) {
        V running[N];
        const auto tap = [&](i64 shift, int v)
                             INLINE_LAMBDA { return loaded_once(access.get(at(from + shift + v * from_step))); };
        const i64* const last = shifts + count - 1;
        UNROLLED for (int v = 0; v < N; v++)
            running[v] = tap(*last, v);
        for (const i64* pair = shifts; pair + 1 < last; pair += 2) {
            UNROLLED for (int v = 0; v < N; v++)
                running[v] = combine_both<Op>(running[v], tap(pair[0], v), tap(pair[1], v));
        }
        if (count % 2 == 0) {
            UNROLLED for (int v = 0; v < N; v++)
                running[v] = Op::combine(running[v], tap(last[-1], v));
        }
        UNROLLED for (int v = 0; v < N; v++)
            access.put(at(to + v * to_step), running[v]);
    }

    static void combine(const Rows& given, const i64* shifts, int count, i64 part_pitch, Prefetcher& prefetcher) {
        constexpr int MOST = HAS_BLOCKS ? std::max(2 * CHAINS / Op::PARTS / Op::PARTS, 1) : 1;
        const OfStates<Whole> whole{{}, part_pitch};
        const Rows rows = given;
        Prefetcher::Cursor ahead(prefetcher);
        const i64 wide = rows.width / (MOST * VECTOR_BYTES) * (MOST * VECTOR_BYTES);
        const bool side_by_side = UNROLLS && rows.batch >= CHAINS && rows.width >= VECTOR_BYTES;
        for (i64 block = 0; block < rows.batch && (wide || !side_by_side); block++) {
            const char* const from = rows.from + block * rows.from_batch;
            char* const to = rows.to + block * rows.to_batch;
            for (i64 x = 0; x < wide; x += MOST * VECTOR_BYTES) {
                ahead.refill();
                ahead.advance(MOST * VECTOR_BYTES);
                combine_vectors<MOST>(from + x, VECTOR_BYTES, to + x, VECTOR_BYTES, shifts, count, whole);
            }
            if (!side_by_side)
                each_vector<T>((rows.width - wide) / sizeof(T), [&](i64 i, auto access) INLINE_LAMBDA {
                    combine_vectors<1>(from + wide + i * sizeof(T), 0, to + wide + i * sizeof(T), 0, shifts, count,
                                       OfStates<decltype(access)>{access, part_pitch});
                });
        }
        // What is left of each block, several blocks at a time. The last vectors and blocks overlap those before.
        for (i64 done = 0; side_by_side && done < rows.batch; done += CHAINS)
            for (i64 x = wide; x < rows.width; x += VECTOR_BYTES) {
                const i64 block = std::min(done, rows.batch - CHAINS), start = std::min(x, rows.width - VECTOR_BYTES);
                ahead.advance(CHAINS * VECTOR_BYTES);
                combine_vectors<CHAINS>(rows.from + block * rows.from_batch + start, rows.from_batch,
                                        rows.to + block * rows.to_batch + start, rows.to_batch, shifts, count, whole);
            }
    }

    static void collapse(char* to, const char* from, i64 bytes, i64 part_pitch) {
        V running[CHAINS] = {Op::identity(), Op::identity(), Op::identity(), Op::identity()};
        each_block(bytes, part_pitch, [&](i64 x, auto n, auto states) INLINE_LAMBDA {
            constexpr int N = n;
            UNROLLED for (int v = 0; v < N; v++) {
                V terms = states.get(at(from + x) + v * L);
                if constexpr (std::is_same_v<decltype(states.access), Partial>)
                    terms = only_where<Op>(iota<Bits<T>>() < Bits<T>(states.access.count), terms);
                running[v] = Op::combine(running[v], terms);
            }
        });
        const V all = Op::combine(Op::combine(running[0], running[1]), Op::combine(running[2], running[3]));
        OfStates<Partial>{{1}, part_pitch}.put(at(to), across_lanes<Op>(all));
    }

    static void double_in_lanes(const char* from, char* to, i64 outputs, i64 window, char* scratch, i64 part_pitch,
                                Prefetcher& prefetcher) {
        if constexpr (sizeof(T) >= 4 && Op::PARTS <= FEW_PARTS)
            LaneDoubling<Op>::run(at(from), at(to), outputs, window, part_pitch / sizeof(T), at(scratch), prefetcher);
    }

  public:
    static Passes table() {
        static const V identity = Op::identity();
        return {sizeof(T), Op::PARTS, Op::SELECTS,    reinterpret_cast<const char*>(&identity), 0, sweep,
                combine,   collapse,  double_in_lanes};
    }
};

}  // namespace window
