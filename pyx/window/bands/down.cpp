// The passes down the lines of a band, or through the planes of a slab.
#include <stdexcept>

#include "core/reducers/extremes.hpp"
#include "core/reducers/sums.hpp"
#include "window/bands/loops.hpp"
#include "window/bands/widths.hpp"

namespace window {
namespace {

template <class T, class From>
ALWAYS_INLINE Vec<T> term(const char* at, int vector) {
    return widened<T>(load<From, LANES<T>>(reinterpret_cast<const From*>(at) + vector * LANES<T>));
}

template <class V>
ALWAYS_INLINE void put(char* at, int vector, V values) {
    store(reinterpret_cast<Element<V>*>(at) + vector * WIDTH<V>, values);
}

// A load after a store waits for it if their addresses end in the same 12 bits, so a block's stores come last.
template <class V, int R, int N>
ALWAYS_INLINE void put_block(char* to, i64 pitch, i64 x, const V (&block)[R][N]) {
    char* const first = to + opaque(x * i64(sizeof(Element<V>)));
    UNROLLED for (int r = 0; r < R; r++) UNROLLED
        for (int v = 0; v < N; v++) put(first + r * pitch, v, block[r][v]);
}

// R windows each take a suffix of the first R - 1 rows, the rows that all have in common, and a prefix of the last
// R - 1. Windows of R - 1 rows have none in common.
template <class Op, class From, int R, bool HAVE_COMMON>
void share_rows(const Down& given) {
    using T = typename Op::Lane;
    Down job = given;  // a copy, which no store can be thought to change
    for (i64 line = 0; line < job.lines; line += R, job.rows += R, job.to += R * job.to_pitch) {
        const char *first[R - 1], *last[R - 1];
        UNROLLED for (int r = 0; r < R - 1; r++) {
            first[r] = job.rows[r];
            last[r] = job.rows[job.taps + r];
        }
        each_block_of<T, 2>(job.width, [&](i64 x, i64, auto n) INLINE_LAMBDA {
            constexpr int N = n;
            const i64 offset = opaque((job.first + x) * i64(sizeof(From)));
            const auto get = [&](const char* row, int v)
                                 INLINE_LAMBDA { return loaded_once(term<T, From>(row + offset, v)); };
            Vec<T> prefix[N], windows[R][N];
            if constexpr (HAVE_COMMON) {
                UNROLLED for (int v = 0; v < N; v++)
                    prefix[v] = get(job.rows[R - 1], v);
                i64 row = R;
                for (; row + 1 < job.taps; row += 2) {
                    UNROLLED for (int v = 0; v < N; v++) {
                        const Vec<T> a = get(job.rows[row], v), b = get(job.rows[row + 1], v);
                        prefix[v] = Op::SELECTS ? combine_both<Op>(prefix[v], a, b) : prefix[v] + (a + b);
                    }
                }
                if (row < job.taps) UNROLLED
                    for (int v = 0; v < N; v++) prefix[v] = Op::combine(prefix[v], get(job.rows[row], v));
            }
            UNROLLED for (int r = R - 2; r >= 0; r--) UNROLLED
                for (int v = 0; v < N; v++)
                    windows[r][v] = r == R - 2 ? get(first[r], v) : Op::combine(windows[r + 1][v], get(first[r], v));
            UNROLLED for (int r = !HAVE_COMMON; r < R; r++) UNROLLED
                for (int v = 0; v < N; v++) {
                    if (r == 1 && !HAVE_COMMON) prefix[v] = get(last[0], v);
                    else if (r) prefix[v] = Op::combine(prefix[v], get(last[r - 1], v));
                    windows[r][v] = r < R - 1 ? Op::combine(prefix[v], windows[r][v]) : prefix[v];
                }
            put_block(job.to, job.to_pitch, x, windows);
            job.ahead.advance<T, R * N>();
        });
    }
}

template <class T, class From>
void run_sums(const Down& given) {
    Down job = given;
    each_block_of<T, 4>(job.width, [&](i64 x, i64 place, auto n) INLINE_LAMBDA {
        constexpr int N = n;
        const i64 offset = opaque((job.first + x) * i64(sizeof(From)));
        const auto get = [&](i64 row, int v) INLINE_LAMBDA { return term<T, From>(job.rows[row] + offset, v); };
        char* const carry = job.carry + place * sizeof(T);
        Vec<T> sums[N];
        UNROLLED for (int v = 0; v < N; v++)
            sums[v] = job.resumes ? term<T, T>(carry, v) : Vec<T>{};
        for (i64 row = 0; !job.resumes && row < job.taps - 1; row++) UNROLLED
            for (int v = 0; v < N; v++) sums[v] += get(row, v);
        for (i64 line = 0; line < job.lines; line++) {
            Vec<T> whole[1][N];
            UNROLLED for (int v = 0; v < N; v++) {
                whole[0][v] = sums[v] + get(line + job.taps - 1, v);
                sums[v] = whole[0][v] - get(line, v);
            }
            put_block(job.to + line * job.to_pitch, 0, x, whole);
            job.ahead.advance<T, N>();
        }
        UNROLLED for (int v = 0; v < N; v++)
            put(carry, v, sums[v]);
    });
}

// Each row is loaded and widened once for the four windows that it may be in.
template <class T, class From>
void weigh_rows(const Down& given) {
    constexpr int R = 4;
    Down job = given;
    const T* const weights = static_cast<const T*>(job.weights);
    for (i64 line = 0; line < job.lines; line += R, job.rows += R, job.to += R * job.to_pitch)
        each_block_of<T, 3>(job.width, [&](i64 x, i64, auto n) INLINE_LAMBDA {
            constexpr int N = n;
            const i64 offset = opaque((job.first + x) * i64(sizeof(From)));
            Vec<T> sums[R][N] = {};
            const auto add = [&](i64 row, int first_window, int last_window) INLINE_LAMBDA {
                Vec<T> terms[N];
                UNROLLED for (int v = 0; v < N; v++)
                    terms[v] = term<T, From>(job.rows[row] + offset, v);
                const T* const own = opaque(weights + row);  // or GCC keeps the weights in the sums' registers
                UNROLLED for (int r = first_window; r <= last_window; r++) {
                    const Vec<T> weight = splat(own[-r]);
                    UNROLLED for (int v = 0; v < N; v++)
                        ::add_product(sums[r][v], terms[v], weight);
                }
            };
            UNROLLED for (int r = 0; r < R - 1; r++)
                add(r, 0, r);
            for (i64 row = R - 1; row < job.taps; row++) add(row, 0, R - 1);
            UNROLLED for (int r = 1; r < R; r++)
                add(job.taps + r - 1, r, R - 1);
            put_block(job.to, job.to_pitch, x, sums);
            job.ahead.advance<T, R * N>();
        });
}

template <class Op, class From>
DownLoop shared(Sharing sharing) {
    if (sharing == Sharing::three_taps) return share_rows<Op, From, 4, false>;
    if (sharing == Sharing::fours) return share_rows<Op, From, 4, true>;
    if constexpr (Op::SELECTS || std::is_floating_point_v<From>) return share_rows<Op, From, MOST_SHARED, true>;
    else return run_sums<typename Op::Lane, From>;
}

template <class T, class From>
DownLoop loop_for(Fold fold, Sharing sharing) {
    constexpr bool IS_SAME = std::is_same_v<T, From>, IS_FLOAT = std::is_floating_point_v<T>;
    if (fold == Fold::max || fold == Fold::min) {
        if constexpr (IS_SAME && !std::is_same_v<T, std::int32_t>)
            return fold == Fold::max ? shared<Extreme<T, true>, T>(sharing) : shared<Extreme<T, false>, T>(sharing);
    } else if constexpr (IS_FLOAT) {
        if (fold == Fold::weighted) return weigh_rows<T, From>;
        if constexpr (IS_SAME) return shared<Sum<T>, T>(sharing);
    } else if constexpr (IS_AMONG<T, std::uint16_t, std::int32_t>) {
        return shared<Sum<T>, From>(sharing);
    }
    return nullptr;
}

}  // namespace

DownLoop down_loop(Fold fold, Sharing sharing, DType from, DType working) {
    const DownLoop found = with_band_type(working, [&]<class T>(T) {
        return with_band_type(from, [&]<class From>(From) -> DownLoop {
            constexpr bool WIDENS = sizeof(From) < sizeof(T) && !IS_AMONG<T, std::int16_t, double>;
            if constexpr (std::is_same_v<T, From> || WIDENS) return loop_for<T, From>(fold, sharing);
            else return nullptr;
        });
    });
    if (!found) throw std::invalid_argument("there is no pass down a band for that fold and those dtypes");
    return found;
}

}  // namespace window
