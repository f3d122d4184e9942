// The arithmetic of every reducer, which all the families share. `reducers/state.hpp` says what a reducer is.
#pragma once
#include <stdexcept>

#include "core/names.hpp"
#include "core/reducers/comoments.hpp"
#include "core/reducers/ends.hpp"
#include "core/reducers/extremes.hpp"
#include "core/reducers/lifting.hpp"
#include "core/reducers/logsumexp.hpp"
#include "core/reducers/moments.hpp"
#include "core/reducers/product.hpp"
#include "core/reducers/sums.hpp"

// Calls visit(R{}) with the struct of a reducer, for arithmetic in T. `Visit` gives a null result for a reducer that
// it has no loops for, which is then an error: no reducer ever runs as another.
template <class T, class Visit>
auto with_reducer(Reducer reducer, Visit visit) {
    const auto on_floats = [&]<class R>(R) {
        if constexpr (std::is_floating_point_v<T>) return visit(R{});
        else return decltype(visit(Sum<T>{})){};
    };
    const auto on_doubles = [&]<class R>(R) {
        if constexpr (std::is_same_v<T, double>) return visit(R{});
        else return decltype(visit(Sum<T>{})){};
    };
    const auto on_words = [&]<class R>(R) {
        if constexpr (sizeof(T) >= 4) return visit(R{});
        else return decltype(visit(Sum<T>{})){};
    };
    const auto found = [&]() -> decltype(visit(Sum<T>{})) {
        switch (reducer) {
            case Reducer::sum: return visit(Sum<T>{});
            case Reducer::mean: return visit(Mean<T>{});
            case Reducer::prod: return visit(Prod<T>{});
            case Reducer::max: return visit(Extreme<T, true>{});
            case Reducer::min: return visit(Extreme<T, false>{});
            case Reducer::replace: return visit(Replace<T>{});
            case Reducer::logsumexp: return on_floats(LogSumExp<T>{});
            case Reducer::nansum: return on_floats(NanSum<T>{});
            case Reducer::nanmean: return on_floats(NanMean<T>{});
            case Reducer::nanmax: return on_floats(Extreme<T, true, true>{});
            case Reducer::nanmin: return on_floats(Extreme<T, false, true>{});
            case Reducer::count: return on_floats(Count<T>{});
            case Reducer::first: return on_words(End<T, false>{});
            case Reducer::last: return on_words(End<T, true>{});
            case Reducer::nanfirst: return on_floats(NanEnd<T, false>{});
            case Reducer::nanlast: return on_floats(NanEnd<T, true>{});
            case Reducer::var: return on_doubles(Moment<Variance, false>{});
            case Reducer::nanvar: return on_doubles(Moment<Variance, true>{});
            case Reducer::std: return on_doubles(Moment<Deviation, false>{});
            case Reducer::nanstd: return on_doubles(Moment<Deviation, true>{});
            case Reducer::skew: return on_doubles(Moment<Skewness, false>{});
            case Reducer::nanskew: return on_doubles(Moment<Skewness, true>{});
            case Reducer::kurtosis: return on_doubles(Moment<Kurtosis, false>{});
            case Reducer::nankurtosis: return on_doubles(Moment<Kurtosis, true>{});
            case Reducer::cov: return on_doubles(Comoment<Covariance, false>{});
            case Reducer::nancov: return on_doubles(Comoment<Covariance, true>{});
            case Reducer::corr: return on_doubles(Comoment<Pearson, false>{});
            case Reducer::nancorr: return on_doubles(Comoment<Pearson, true>{});
            case Reducer::rank:
            case Reducer::quantile:
            case Reducer::nanquantile: break;  // no state of a fixed size holds one
        }
        return {};
    }();
    if (!found) throw std::invalid_argument("this kernel has no loops for that reducer and dtype");
    return found;
}
