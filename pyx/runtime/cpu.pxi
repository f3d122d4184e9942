# What this CPU can do.

cdef extern from "runtime/cpu_features.hpp":
    bint has_avx2 "CpuFeatures::get().avx2"
    bint has_avx512 "CpuFeatures::get().avx512"

cdef extern from "runtime/platform.hpp" namespace "platform":
    cpdef size_t cache_bytes(int level) except +
    cpdef int allowed_cores()


def supported_isas():
    """The instruction sets that this CPU runs, the best last."""
    return ("baseline", "avx2", "avx512")[: 1 + has_avx2 + has_avx512]
