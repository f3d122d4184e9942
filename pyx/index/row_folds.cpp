#include "index/row_folds.hpp"

namespace {

template <class Source, class T, class Stored = T>
FoldRows<Stored> extreme_fold(bool largest, Extra extra) {
    const auto of = [&]<class Op>(Op) -> FoldRows<Stored> {
        if constexpr (!IS_HALF<Source>) {
            if (extra == Extra::winners) return RowFold<Op, Source, T, Extra::winners, Stored>::fold;
        }
        return extra == Extra::none ? RowFold<Op, Source, T, Extra::none, Stored>::fold : nullptr;
    };
    return largest ? of(Extreme<true>{}) : of(Extreme<false>{});
}

template <class Source, class T>
FoldRows<T> typed_fold(Reducer reducer, Extra extra) {
    if (reducer == Reducer::max || reducer == Reducer::min) return extreme_fold<Source, T>(reducer == Reducer::max, extra);
    if (reducer == Reducer::prod) {
        if constexpr (IS_HALF<Source>) return nullptr;
        else return RowFold<Product, Source, T, Extra::none, T>::fold;
    }
    return extra == Extra::weights ? RowFold<Sum, Source, T, Extra::weights, T>::fold : RowFold<Sum, Source, T, Extra::none, T>::fold;
}

}  // namespace

template <>
FoldRows<float> row_fold(Reducer reducer, Extra extra, DType source, DType) {
    return source == DType::f16    ? typed_fold<Float16, float>(reducer, extra)
           : source == DType::bf16 ? typed_fold<BFloat16, float>(reducer, extra)
                                   : typed_fold<float, float>(reducer, extra);
}

template <>
FoldRows<double> row_fold(Reducer reducer, Extra extra, DType source, DType) {
    return source == DType::f64 ? typed_fold<double, double>(reducer, extra) : nullptr;
}

template <>
FoldRows<i64> row_fold(Reducer reducer, Extra extra, DType source, DType working) {
    if (source != DType::i64 && source != DType::u64) return nullptr;
    const bool compares = reducer == Reducer::max || reducer == Reducer::min;
    return compares && working == DType::u64 ? extreme_fold<u64, u64, i64>(reducer == Reducer::max, extra) : typed_fold<i64, i64>(reducer, extra);
}
