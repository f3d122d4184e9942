// The instructions that C++ cannot name. NVIDIA's headers are not used, so NVRTC is all that a user needs.
#pragma once

// In a variant, the argument's KNOWN fields are constants. So a loop that they bound is unrolled, and a function that
// switches on them is inlined.
#ifdef VARIANT
#define UNROLL_KNOWN _Pragma("unroll")
constexpr bool IS_VARIANT = true;
#else
#define UNROLL_KNOWN _Pragma("unroll 1")
constexpr bool IS_VARIANT = false;
#endif

#ifdef __CUDA_ARCH__
#define INLINE __device__ __forceinline__
#ifdef VARIANT
#define OUTLINE INLINE
#else
#define OUTLINE __device__ __noinline__
#endif

INLINE float from_float16(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE unsigned short to_float16(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

// The larger, or NaN if either is.
template <class T>
INLINE T larger(T a, T b) {
    return a > b || a != a ? a : b;
}

#if __CUDA_ARCH__ >= 800
INLINE float larger(float a, float b) {
    float result;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
}
#endif
