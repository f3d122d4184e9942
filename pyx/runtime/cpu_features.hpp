// The instructions that this CPU has, and that the system saves the registers of. They are asked of the CPU itself,
// since `__builtin_cpu_supports` needs a run-time library that not every compiler sets up.
#pragma once
#if defined(__x86_64__)
#include <cpuid.h>
#endif

struct CpuFeatures {
    bool avx2 = false;    // all of x86-64-v3
    bool avx512 = false;  // all of x86-64-v4
    bool avx512_bfloat16 = false;

    // Asks only once, since a virtual machine takes many microseconds to answer.
    static const CpuFeatures& get() {
        static const CpuFeatures features;
        return features;
    }

#if defined(__x86_64__)
  private:
    struct Leaf {
        unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;

        explicit Leaf(unsigned number, unsigned part = 0) { __get_cpuid_count(number, part, &eax, &ebx, &ecx, &edx); }
    };

    static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

    static unsigned saved_registers() {
        unsigned low, high;
        asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
        return low;
    }

    CpuFeatures() {
        constexpr unsigned YMM_REGISTERS = 0x06, ZMM_REGISTERS = 0xe6;
        const Leaf basic(1), structured(7), extended(0x80000001);
        avx2 = has_all(basic.ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) &&
               has_all(structured.ebx, bit_AVX2 | bit_BMI | bit_BMI2) && has_all(extended.ecx, bit_LZCNT) &&
               has_all(saved_registers(), YMM_REGISTERS);
        avx512 = avx2 && has_all(saved_registers(), ZMM_REGISTERS) &&
                 has_all(structured.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
        avx512_bfloat16 = avx512 && has_all(Leaf(7, 1).eax, bit_AVX512BF16);
    }
#endif
};
