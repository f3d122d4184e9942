// The dtypes, reducers and modes, as the planners name them. The runtime gives Python these enums.
#pragma once

enum class DType { boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64 };

// The reducers that a primitive can name.
enum class Reducer {
    sum,
    mean,
    prod,
    logsumexp,
    max,
    min,
    replace,
    nansum,
    nanmean,
    nanmax,
    nanmin,
    count,
    var,
    std,
    nanvar,
    nanstd,
    skew,
    kurtosis,
    nanskew,
    nankurtosis,
    cov,
    corr,
    nancov,
    nancorr,
    first,
    last,
    nanfirst,
    nanlast,
    quantile,
    nanquantile,
    rank
};

// The methods of a quantile.
enum class Interpolation { linear, lower, higher, nearest, midpoint };

// What becomes of an index that is out of range. `refuse` is the mode "raise".
enum class Mode { refuse, wrap, clip, drop, skip };
