// The coefficients of the cubic spline through the values along one axis.
#include "resample/panels.hpp"

namespace resample {
namespace {

// Arrays: the source and the result, which may be the same.
template <class T>
struct SplineFilter : Kernel {
    const Prefilter plan;

    explicit SplineFilter(const Prefilter& plan) : plan(plan) {}

    bool run(char* const* arrays, const Team& team) const override {
        const auto put = [&](T* values, char* to, i64 stride, i64 count) {
            Rows<T>::write(plan.lines.result.dtype, values, to, stride, count);
        };
        each_line(plan.lines, arrays, team, T(0), 0, [&](auto line, char*) { solve(line); }, put);
        return true;
    }

    // A recursion each way solves for a line with zeros beyond it. Any other border adds a ripple from each end.
    template <class V>
    void solve(const Line<V> line) const {
        const i64 last = line.length - 1;
        const V pole = T(POLE) - V{};
        for (i64 end : {i64(0), last}) line[end] = line[end] * T(plan.end_scale_before) + T(plan.end_term);

        V carried{};
        for (i64 place = 0; place <= last; place++) {
            carried = multiply_add(pole, carried, line[place]);
            line[place] = carried;
        }
        carried *= T(POLE + 2);
        line[last] = carried;
        for (i64 place = last - 1; place >= 0; place--) {
            carried = multiply_add(pole, carried, line[place] * T(-6 * POLE));
            line[place] = carried;
        }

        const V low = line[0] * T(plan.near_end) + line[last] * T(plan.far_end);
        const V high = line[0] * T(plan.far_end) + line[last] * T(plan.near_end);
        T power = 1;
        for (i64 step = 0; step < plan.horizon; step++) {
            line[step] -= low * power;
            line[last - step] -= high * power;
            power *= T(POLE);
        }
        for (i64 end : {i64(0), last}) line[end] *= T(plan.end_scale_after);
    }
};

}  // namespace

Kernel* make_prefilter(const Prefilter& plan) { return make_for<SplineFilter>(plan.lines.working, plan); }

}  // namespace resample
