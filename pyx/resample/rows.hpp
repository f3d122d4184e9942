// Reading, blending and writing rows of any dtype, in a working type T that is float or double.
#pragma once
#include "resample/kernels.hpp"

namespace resample {

template <class T>
struct WeightedRow {
    const char* start;
    T weight;
};

template <class T>
struct Rows {
    static void read(DType dtype, const char* from, i64 stride, T* to, i64 count);

    // An integer is the nearest one. Ties go to even, unless `rounds_away`, which spoils `from`.
    static void write(DType dtype, T* from, char* to, i64 stride, i64 count, bool rounds_away = false);

    // to = start + the sum of the weighted rows. `spare` has room for a row.
    static void blend(DType dtype, const WeightedRow<T>* rows, i64 terms, i64 stride, T start, T* to, i64 count,
                      T* spare);
};

extern template struct Rows<float>;
extern template struct Rows<double>;

}  // namespace resample
