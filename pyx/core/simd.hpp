// Vectors of the width this module is built for, and their loads and stores. `arithmetic.hpp`, `casts.hpp` and
// `masks.hpp` wrap the other intrinsics that kernels share.
#pragma once
#include <cstring>
#include <type_traits>
#include <utility>
#if defined(__SSE3__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/kernel.hpp"

#define ALWAYS_INLINE [[gnu::always_inline]] inline
#define INLINE_LAMBDA __attribute__((always_inline))

#if VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int REGISTERS = 32;
#else
constexpr int REGISTERS = 16;
#endif

template <class T, class... Others>
constexpr bool IS_AMONG = (std::is_same_v<T, Others> || ...);

template <class T>
constexpr int LANES = VECTOR_BYTES / sizeof(T);

template <class T, int N>
struct VectorOf {
    typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = LANES<T>>
using Vec = typename VectorOf<T, N>::type;

template <class V>
using Element = std::remove_cvref_t<decltype(std::declval<V>()[0])>;

template <class V>
constexpr int WIDTH = sizeof(V) / sizeof(Element<V>);

// The compiler optimises a body again in each function that it is inlined through, so this is one function deep.
template <class Steps>
struct Unrolled;

template <int... I>
struct Unrolled<std::integer_sequence<int, I...>> {
    ALWAYS_INLINE void operator()(auto body) const { (body(std::integral_constant<int, I>{}), ...); }
};

// unrolled<N>(body) calls body(i) for i in [0, N), with i a compile-time constant.
template <int N>
constexpr Unrolled<std::make_integer_sequence<int, N>> unrolled;

// Hides how an address or a stride was made, so that the compiler does not trade it for several others.
ALWAYS_INLINE auto opaque(auto value) {
    asm("" : "+r"(value));
    return value;
}

// Lane i of the result is lane Pick{}(i) of a followed by b.
template <class V, class Pick>
ALWAYS_INLINE V shuffle(V a, V b, Pick) {
    return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
        return __builtin_shufflevector(a, b, Pick{}(I)...);
    }(std::make_integer_sequence<int, WIDTH<V>>{});
}

template <class T, int N = LANES<T>>
ALWAYS_INLINE Vec<T, N> splat(T value) {
    return value - Vec<T, N>{};  // subtracting zero keeps -0.0, and compiles to a plain broadcast
}

template <class T, int N = LANES<T>>
ALWAYS_INLINE Vec<T, N> iota() {
    return []<int... I>(std::integer_sequence<int, I...>)
               INLINE_LAMBDA { return Vec<T, N>{T(I)...}; }(std::make_integer_sequence<int, N>{});
}

template <class T, int N = LANES<T>>
ALWAYS_INLINE Vec<T, N> load(const T* from) {
    // Typed as T, unlike a memcpy, so that the compiler knows what a store cannot change.
    typedef T Unaligned __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T))));
    return *reinterpret_cast<const Unaligned*>(from);
}

template <class V>
ALWAYS_INLINE void store(Element<V>* to, V value) {
    typedef Element<V> Unaligned __attribute__((vector_size(sizeof(V)), aligned(sizeof(Element<V>))));
    *reinterpret_cast<Unaligned*>(to) = value;
}

// A store that bypasses the caches, to an address aligned to the vector. Whole cache lines written so are never
// read first, which leaves the bandwidth to the loads. The thread must call `end_streams` before others read them.
template <class V>
ALWAYS_INLINE void stream(Element<V>* to, V value) {
    fence::check(to, sizeof value);
#if defined(__AVX512F__)
    if constexpr (sizeof value == 64) return _mm512_stream_si512(reinterpret_cast<__m512i*>(to), __m512i(value));
#endif
#if defined(__AVX__)
    if constexpr (sizeof value == 32) return _mm256_stream_si256(reinterpret_cast<__m256i*>(to), __m256i(value));
#endif
#if defined(__SSE2__)
    if constexpr (sizeof value == 16) return _mm_stream_si128(reinterpret_cast<__m128i*>(to), __m128i(value));
#endif
    store(to, value);
}

ALWAYS_INLINE void end_streams() {
#if defined(__SSE2__)
    _mm_sfence();
#endif
}

// The first `count` lanes, and zeros after them. Touches no memory beyond.
template <class T>
ALWAYS_INLINE Vec<T> load_first(const T* from, i64 count) {
    fence::check(from, std::min<i64>(count, LANES<T>) * sizeof(T));
#if defined(__AVX512BW__) && VECTOR_BYTES == 64
    return Vec<T>(_mm512_maskz_loadu_epi8(_bzhi_u64(~0ull, unsigned(count * sizeof(T))), from));
#else
#if defined(__AVX2__) && VECTOR_BYTES == 32
    if constexpr (sizeof(T) >= 4) {
        const auto mask = iota<int>() < int(count * (sizeof(T) / 4));
        return Vec<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(mask)));
    }
#endif
    Vec<T> value{};
    std::memcpy(&value, from, count * sizeof(T));
    return value;
#endif
}

template <class V>
ALWAYS_INLINE void store_first(Element<V>* to, V value, i64 count) {
    fence::check(to, std::min<i64>(count, WIDTH<V>) * sizeof *to);
#if defined(__AVX512BW__) && VECTOR_BYTES == 64
    if constexpr (sizeof(V) == 64)
        return _mm512_mask_storeu_epi8(to, _bzhi_u64(~0ull, unsigned(count * sizeof(Element<V>))), __m512i(value));
#endif
    // AVX2's masked store is microcoded on AMD, so go by halves.
    constexpr int HALF = WIDTH<V> / 2;
    if (count >= WIDTH<V>) return store(to, value);
    if constexpr (HALF == 1) {
        if (count) *to = value[0];
    } else {
        Vec<Element<V>, HALF> halves[2];
        std::memcpy(halves, &value, sizeof value);
        if (count < HALF) return store_first(to, halves[0], count);
        store(to, halves[0]);
        store_first(to + HALF, halves[1], count - HALF);
    }
}

// The lanes of a, then those of b.
template <class V>
ALWAYS_INLINE Vec<Element<V>, 2 * WIDTH<V>> join(V a, V b) {
#if defined(__AVX__)
    if constexpr (std::is_same_v<V, Vec<double, 2>>) return Vec<double, 4>(_mm256_set_m128d(b, a));
    else
#endif
        return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
            return __builtin_shufflevector(a, b, I...);
        }(std::make_integer_sequence<int, 2 * WIDTH<V>>{});
}

template <int N, class V>
ALWAYS_INLINE Vec<Element<V>, N> first_lanes(V values) {
    return [&]<int... I>(std::integer_sequence<int, I...>) INLINE_LAMBDA {
        return __builtin_shufflevector(values, values, I...);
    }(std::make_integer_sequence<int, N>{});
}
