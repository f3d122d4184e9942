// Resizes any axes in one pass, with no array between the source and the result.
#include <optional>

#include "resample/rows.hpp"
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
    struct Bands {
        std::vector<Band> axes;
        i64 rows = 1, most_terms = 1;  // of a plane of the result, and in one of them
    };

    // What a row of the result is made of.
    struct Recipe {
        char* result;
        i64 terms;
        double outside;
        bool is_lost;
    };

    Band whole_band(const Stretch& stretch) const {
        Band band(plan_.spline, plan_.basis, stretch, {0, stretch.outputs});
        return plan_.transposed ? band.transposed(stretch.size) : band;
    }

    Bands outer_bands() const {
        Bands bands;
        for (const ResizedAxis& axis : plan_.outer) {
            bands.axes.push_back(whole_band(axis.stretch));
            bands.rows *= bands.axes.back().outputs();
            bands.most_terms *= std::max<i64>(bands.axes.back().most_taps(), 1);
        }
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
        const i64 inputs = strip.inputs.count + Strip<T>::OVERREAD, outputs = strip.outputs.count;
        const i64 scratch = (held + 1) * Arena::bytes(inputs, sizeof(T)) + held * Arena::bytes(outputs, sizeof(T)) +
                            Arena::bytes(bands.most_terms, sizeof(WeightedRow<T>));
        const char* const source = arrays[0] + strip.inputs.first * plan_.row.source_stride * size_of(plan_.source);
        char* const result = arrays[1] + strip.outputs.first * plan_.row.result_stride * size_of(plan_.dtype);
        const bool is_direct = stores<T>(plan_.dtype) && plan_.row.result_stride == 1;

        team.run(tasks, scratch, [&](i64 task, char* room) {
            Arena arena(room);
            WeightedRow<T>* const terms = arena.take<WeightedRow<T>>(bands.most_terms);
            T *const spare = arena.take<T>(inputs), *input_room[ROWS], *output_room[ROWS];
            for (int row = 0; row < held; row++) {
                input_room[row] = arena.take<T>(inputs);
                output_room[row] = arena.take<T>(outputs);
            }
            const Range own = piece_of(groups, tasks, task);
            for (i64 first = own.first * ROWS; first < own.end() * ROWS; first += ROWS) {
                const int count = std::min<i64>(ROWS, rows - first);
                Recipe recipes[ROWS];
                T *blended[ROWS], *resized[ROWS];
                for (int row = 0; row < count; row++) {
                    recipes[row] = list_terms(bands, first + row, source, result, terms);
                    resized[row] = is_direct ? reinterpret_cast<T*>(recipes[row].result) : output_room[row];
                    blended[row] = plan_.resizes_row ? input_room[row] : resized[row];
                    blend(recipes[row], terms, blended[row], strip.inputs.count, spare);
                }
                std::fill(blended + count, blended + ROWS, blended[0]);
                std::fill(resized + count, resized + ROWS, resized[0]);
                if (plan_.resizes_row) strip.run(blended, resized);
                for (int row = 0; row < count; row++) {
                    if (recipes[row].is_lost) std::fill_n(resized[row], outputs, from_bits<T>(plan_.spline.missing));
                    if (!is_direct)
                        Rows<T>::write(plan_.dtype, resized[row], recipes[row].result, plan_.row.result_stride, outputs,
                                       plan_.spline.rounds_away);
                }
            }
        });
    }

    // A term for each way to choose a tap on every outer axis.
    Recipe list_terms(const Bands& bands, i64 row, const char* source, char* result, WeightedRow<T>* terms) const {
        const i64 plane = row / bands.rows, item = size_of(plan_.source);
        i64 rest = row % bands.rows, offset = plan_.result_planes.offset(plane);
        Recipe recipe{nullptr, 1, 0, false};
        terms[0] = {source + plan_.source_planes.offset(plane) * item, 1};
        for (int axis = int(bands.axes.size()) - 1; axis >= 0; axis--) {
            const Band& band = bands.axes[axis];
            const i64 place = axis ? rest % band.outputs() : rest, stride = plan_.outer[axis].source_stride * item;
            const auto taps = band.taps(place);
            for (i64 tap = i64(taps.size()) - 1; tap >= 0; tap--)  // the first overwrites the list so far
                for (i64 term = 0; term < recipe.terms; term++)
                    terms[tap * recipe.terms + term] = {terms[term].start + taps[tap].place * stride,
                                                        terms[term].weight * T(taps[tap].weight)};
            recipe.terms *= taps.size();
            recipe.outside += (1 - recipe.outside) * band.outside[place];
            recipe.is_lost |= band.lost[place];
            offset += place * plan_.outer[axis].result_stride;
            if (axis) rest /= band.outputs();
        }
        recipe.result = result + offset * size_of(plan_.dtype);
        return recipe;
    }

    void blend(const Recipe& recipe, const WeightedRow<T>* terms, T* to, i64 count, T* spare) const {
        const T pad = from_bits<T>(plan_.spline.pad), start = recipe.outside ? T(recipe.outside) * pad : 0;
        const i64 stride = plan_.row.source_stride;
        if (!only_moves(plan_)) Rows<T>::blend(plan_.source, terms, recipe.terms, stride, start, to, count, spare);
        else if (recipe.terms) Rows<T>::read(plan_.source, terms[0].start, stride, to, count);
        else std::fill_n(to, count, pad);
    }

    const Resizing plan_;
    Bands kept_bands_;
    std::vector<Strip<T>> kept_strips_;
};

}  // namespace

Kernel* make_resize(const Resizing& plan) { return make_for<Resize>(plan.working, plan); }

}  // namespace resample
