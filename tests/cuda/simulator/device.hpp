// What NVRTC gives a kernel, for the host's compiler. Each CUDA thread is a fiber of scheduler.cpp.
#pragma once
#include <math.h>
#include <stddef.h>
#include <string.h>

#ifndef ENTRY
#define ENTRY
#endif
#define __shared__ static  // blocks run one at a time, and each finds what the last one left
#define INLINE inline
#define OUTLINE inline

struct Coordinates {
    unsigned x;
};
extern Coordinates threadIdx, blockIdx;

void wait_for_block(int line);
// Returns what each lane of the warp gave.
const unsigned long long* meet_warp(int line, unsigned mask, unsigned long long value);

template <class T>
T from_lane(int line, unsigned mask, T value, unsigned lane) {
    unsigned long long word = 0;
    memcpy(&word, &value, sizeof value);
    memcpy(&value, meet_warp(line, mask, word) + lane, sizeof value);
    return value;
}

unsigned ballot(int line, unsigned mask, bool vote);

#define OWN_LANE (threadIdx.x % 32)
#define __syncthreads() wait_for_block(__LINE__)
#define __syncwarp() meet_warp(__LINE__, ~0u, 0)
#define __ballot_sync(mask, vote) ballot(__LINE__, mask, vote)
#define __shfl_sync(mask, value, lane) from_lane(__LINE__, mask, value, lane)
#define __shfl_xor_sync(mask, value, bits) from_lane(__LINE__, mask, value, OWN_LANE ^ (bits))
#define __shfl_up_sync(mask, value, by) from_lane(__LINE__, mask, value, OWN_LANE - (int(OWN_LANE) < (by) ? 0 : (by)))

inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return __uint128_t(a) * b >> 64; }

#define ATOMIC(name, result)                                                                          \
    template <class T>                                                                                \
    T name(T* to, T value) {                                                                          \
        static_assert(T(1) / 2 == 0, "a floating-point atomic would make the bits depend on timing"); \
        const T old = *to;                                                                            \
        *to = result;                                                                                 \
        return old;                                                                                   \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicMax, old < value ? value : old)
ATOMIC(atomicMin, value < old ? value : old)

inline void __threadfence() {}
inline void __nanosleep(unsigned) { __builtin_trap(); }  // every block that has started is done, so none may be awaited

inline float from_float16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_float16(float value) { return __builtin_bit_cast(unsigned short, _Float16(value)); }
