// Resizes any axes in one pass, with no array between the source and the result.
#include <optional>

#include "resample/blender.hpp"
#include "resample/strip.hpp"

namespace resample {
namespace {

// Arrays: the source and the result.
template <class T>
class Resize : public Kernel {
  public:
    explicit Resize(const Resizing& plan) : plan_(plan) {
        if (!plan.keeps_tables) return;
        kept_bands_ = outer_bands();
        each_strip([&](Strip<T>&& strip) { kept_strips_.push_back(std::move(strip)); });
    }

    bool run(char* const* arrays, const Team& team) const override {
        if (plan_.keeps_tables) {
            for (const Strip<T>& strip : kept_strips_) run_strip(kept_bands_, strip, arrays, team);
        } else {
            const Bands bands = outer_bands();
            each_strip([&](const Strip<T>& strip) { run_strip(bands, strip, arrays, team); });
        }
        return true;
    }

  private:
    Band whole_band(const Stretch& stretch) const {
        Band band(plan_.spline, plan_.basis, stretch, {0, stretch.outputs});
        return plan_.transposed ? band.transposed(stretch.size) : band;
    }

    Bands outer_bands() const {
        Bands bands;
        for (const ResizedAxis& axis : plan_.outer) {
            bands.axes.push_back({whole_band(axis.stretch), axis.source_stride, axis.result_stride});
            bands.rows *= bands.axes.back().outputs();
            bands.most_terms *= std::max<i64>(bands.axes.back().most_taps(), 1);
        }
        if (plan_.outer.empty()) bands.axes.push_back({Band::of_one(), 0, 0});
        return bands;
    }

    void each_strip(auto body) const {
        const Stretch& stretch = plan_.row.stretch;
        const Range all{0, plan_.transposed ? stretch.size : stretch.outputs};
        std::optional<Band> whole;  // any output may read a given input, so a transpose cannot be made in parts
        if (plan_.resizes_row && plan_.transposed) whole = whole_band(stretch);
        for (i64 first = 0; first < all.count; first += plan_.strip) {
            const Range places = all.from(first, plan_.strip);
            if (!plan_.resizes_row) body(Strip<T>(places));
            else if (whole) body(Strip<T>(*whole, 0, places, plan_));
            else body(Strip<T>(Band(plan_.spline, plan_.basis, stretch, places), first, places, plan_));
        }
    }

    void run_strip(const Bands& bands, const Strip<T>& strip, char* const* arrays, const Team& team) const {
        const i64 rows = plan_.source_planes.count() * bands.rows, groups = ceil_div(rows, ROWS);
        const i64 tasks = std::min(plan_.tasks, groups), held = std::min<i64>(rows, ROWS);
        const i64 inputs = std::max(strip.inputs.count, Strip<T>::WINDOW), outputs = strip.outputs.count;
        const i64 scratch = held * (Arena::bytes(inputs, sizeof(T)) + Arena::bytes(outputs, sizeof(T))) +
                            Blender<T>::bytes(plan_, bands, inputs);
        const i64 item = size_of(plan_.dtype);
        char* const result = arrays[1] + strip.outputs.first * plan_.row.result_stride * item;
        const bool is_direct = stores<T>(plan_.dtype) && plan_.row.result_stride == 1;
        const bool may_borrow = plan_.resizes_row && strip.inputs.count >= Strip<T>::WINDOW;

        team.run(tasks, scratch, [&](i64 task, char* room) {
            Arena arena(room);
            Blender<T> blender(plan_, bands, arrays[0], strip.inputs, inputs, arena);
            T *input_room[ROWS], *output_room[ROWS];
            for (int row = 0; row < held; row++) {
                input_room[row] = arena.take<T>(inputs);
                output_room[row] = arena.take<T>(outputs);
            }
            const Range own = piece_of(groups, tasks, task);
            blender.start_at(own.first * ROWS);
            for (i64 first = own.first * ROWS; first < own.end() * ROWS; first += ROWS) {
                const int count = std::min<i64>(ROWS, rows - first);
                std::array<const T*, ROWS> blended;
                std::array<T*, ROWS> resized;
                char* results[ROWS];
                bool is_lost[ROWS];
                for (int row = 0; row < count; row++) {
                    blender.next();
                    results[row] = result + blender.offset() * item;
                    is_lost[row] = blender.is_lost();
                    resized[row] = is_direct ? reinterpret_cast<T*>(results[row]) : output_room[row];
                    blended[row] = blender.values(plan_.resizes_row ? input_room[row] : resized[row], may_borrow);
                }
                std::fill(blended.begin() + count, blended.end(), blended[0]);
                std::fill(resized.begin() + count, resized.end(), resized[0]);
                if (plan_.resizes_row) strip.run(blended, resized);
                for (int row = 0; row < count; row++) {
                    if (is_lost[row]) std::fill_n(resized[row], outputs, from_bits<T>(plan_.spline.missing));
                    if (!is_direct)
                        Rows<T>::write(plan_.dtype, resized[row], results[row], plan_.row.result_stride, outputs,
                                       plan_.spline.rounds_away);
                }
            }
        });
    }

    const Resizing plan_;
    Bands kept_bands_;
    std::vector<Strip<T>> kept_strips_;
};

}  // namespace

Kernel* make_resize(const Resizing& plan) { return make_for<Resize>(plan.working, plan); }

}  // namespace resample
