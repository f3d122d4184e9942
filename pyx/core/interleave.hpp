// Transposes rows into vector lanes and back.
#pragma once
#include <bit>

#include "core/simd.hpp"

template <int VALUE_BYTES>
class Interleaver {
    static constexpr int SIDE = 16 / VALUE_BYTES;  // values in the 16 bytes within which shuffles are cheap
    static constexpr int SLICES = VECTOR_BYTES / 16;
    using T = std::conditional_t<
        VALUE_BYTES == 1, std::uint8_t,
        std::conditional_t<VALUE_BYTES == 2, std::uint16_t, std::conditional_t<VALUE_BYTES == 4, float, double>>>;
    using V = Vec<T>;

    // Transposes the square in each 16-byte slice.
    ALWAYS_INLINE static void transpose(V (&square)[SIDE]) {
        unrolled<std::bit_width(unsigned(SIDE)) - 1>([&](auto) INLINE_LAMBDA {
            V next[SIDE];
            unrolled<SIDE>([&](auto i) INLINE_LAMBDA {
                constexpr int HALF = decltype(i)::value % 2;
                next[i] = shuffle(square[i / 2], square[i / 2 + SIDE / 2], [](int lane) {
                    return lane / SIDE * SIDE + lane % SIDE / 2 + HALF * SIDE / 2 + lane % 2 * LANES<T>;
                });
            });
            unrolled<SIDE>([&](auto i) INLINE_LAMBDA { square[i] = next[i]; });
        });
    }

    template <int COUNT>
    ALWAYS_INLINE static Vec<double, 2 * COUNT> slices(const char* const* rows, i64 x) {
        if constexpr (COUNT == 1) {
            Vec<double, 2> slice;
            std::memcpy(&slice, *rows + x, 16);
            return slice;
        } else {
            return join(slices<COUNT / 2>(rows, x), slices<COUNT / 2>(rows + COUNT / 2 * SIDE, x));
        }
    }

    // Calls body(x) for 16-byte steps, the last of which overlaps the one before.
    template <class Body>
    ALWAYS_INLINE static void each_square(i64 bytes, Body body) {
        for (i64 x = 0; x < bytes; x += 16) body(std::min(x, bytes - 16));
    }

  public:
    // Value i of row r goes to `block + i * pitch + r * VALUE_BYTES`, for one vector's worth of rows.
    static void gather(const char* const* given, i64 bytes, char* block, i64 pitch) {
        const char* rows[SIDE * SLICES];
        std::memcpy(rows, given, sizeof rows);
        if (bytes < 16) {
            for (i64 x = 0; x < bytes; x += VALUE_BYTES, block += pitch)
                for (int r = 0; r < SIDE * SLICES; r++) std::memcpy(block + r * VALUE_BYTES, rows[r] + x, VALUE_BYTES);
            return;
        }
        each_square(bytes, [&](i64 x) INLINE_LAMBDA {
            V square[SIDE];
            unrolled<SIDE>([&](auto i) INLINE_LAMBDA { square[i] = V(slices<SLICES>(rows + i, x)); });
            transpose(square);
            char* to = block + size_t(x) / VALUE_BYTES * pitch;
            unrolled<SIDE>([&](auto i) INLINE_LAMBDA { store(reinterpret_cast<T*>(to + i * pitch), square[i]); });
        });
    }

    static void scatter(char* const* given, i64 bytes, const char* block, i64 pitch) {
        char* rows[SIDE * SLICES];
        std::memcpy(rows, given, sizeof rows);
        if (bytes < 16) {
            for (i64 x = 0; x < bytes; x += VALUE_BYTES, block += pitch)
                for (int r = 0; r < SIDE * SLICES; r++) std::memcpy(rows[r] + x, block + r * VALUE_BYTES, VALUE_BYTES);
            return;
        }
        each_square(bytes, [&](i64 x) INLINE_LAMBDA {
            V square[SIDE];
            const char* from = block + size_t(x) / VALUE_BYTES * pitch;
            unrolled<SIDE>([&](auto i)
                               INLINE_LAMBDA { square[i] = load(reinterpret_cast<const T*>(from + i * pitch)); });
            transpose(square);
            unrolled<SIDE * SLICES>([&](auto r) INLINE_LAMBDA {
                constexpr int FIRST = decltype(r)::value / SIDE * 2;
                const auto whole = Vec<double>(square[r % SIDE]);
                const Vec<double, 2> slice = __builtin_shufflevector(whole, whole, FIRST, FIRST + 1);
                std::memcpy(rows[r] + x, &slice, 16);
            });
        });
    }
};

struct Interleaving {
    void (*gather)(const char* const* rows, i64 bytes, char* block, i64 pitch);
    void (*scatter)(char* const* rows, i64 bytes, const char* block, i64 pitch);

    template <int BYTES = 1>
    static Interleaving of(i64 value_bytes) {
        if constexpr (BYTES < 8)
            if (value_bytes > BYTES) return of<2 * BYTES>(value_bytes);
        return {Interleaver<BYTES>::gather, Interleaver<BYTES>::scatter};
    }
};
