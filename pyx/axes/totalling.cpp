// Reducers that add or multiply, and so take their terms in one pass.
#include "axes/accumulators.hpp"

namespace {

template <class T>
Accumulator in_lanes_of(const Reduction& reduction) {
    return with_reducer<T>(reduction.reducer, [&]<class R>(R) -> Accumulator {
        if constexpr (R::SELECTS || IS_CENTRED<R>) return {};
        else if constexpr (std::is_same_v<T, std::int32_t> && !std::is_same_v<Folding<R>, Sum<T>>) return {};
        else return {taking_at_once<Folding<R>>(reduction.types.term), Tier::of<R>()};
    });
}

template <class T>
Tier tier_in(Reducer reducer) {
    return with_reducer<T>(reducer, []<class R>(R) -> Tier {
        if constexpr (R::SELECTS || HAS_RUNNING<R>) return {};
        else return Tier::of<R>();
    });
}

}  // namespace

Accumulator totalling(const Reduction& reduction) {
    return with_running_type(reduction, [&]<class T>(T) { return in_lanes_of<T>(reduction); });
}

Tier wide_tier(const Reduction& reduction) {
    return reduction.types.total == DType::f64 ? tier_in<double>(reduction.reducer) : tier_in<i64>(reduction.reducer);
}
