# What this CPU can do.

cdef extern from *:
    """
    static int x86_level() {
    #if defined(__x86_64__)
    #define HAS __builtin_cpu_supports
        if (!(HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))) return 0;
        return HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq") && HAS("avx512vl") ? 2 : 1;
    #else
        return 0;
    #endif
    }
    """
    int x86_level()


def supported_isas():
    """The instruction sets that this CPU runs, the best last."""
    return ("baseline", "avx2", "avx512")[: x86_level() + 1]


cdef extern from "runtime/platform.hpp" namespace "platform":
    cpdef long cache_bytes(int level)
