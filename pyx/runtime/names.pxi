# The enums that all families share. Their values are those of the C++ members of the same names.

cdef extern from "core/names.hpp":
    cpdef enum class DType:
        boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64

    cpdef enum class Mode:
        refuse, wrap, clip, drop, skip

    cpdef enum class Reducer:
        sum, mean, prod, logsumexp, max, min, replace, nansum, nanmean, nanmax, nanmin
        count, var, std, nanvar, nanstd, skew, kurtosis, nanskew, nankurtosis
        cov, corr, nancov, nancorr, first, last, nanfirst, nanlast
        quantile, nanquantile, rank

    cpdef enum class Interpolation:
        linear, lower, higher, nearest, midpoint
