// Resizes the axes that lie outside a row: each row of the result starts as a blend of rows of the source.
#pragma once
#include "resample/band.hpp"
#include "resample/rows.hpp"
#include "resample/vectors.hpp"

namespace resample {

struct Bands {
    struct Axis : Band {
        i64 source_stride, result_stride;
    };

    std::vector<Axis> axes;        // at least one
    i64 rows = 1, most_terms = 1;  // in a plane of the result, and in the blend for one of those
};

// Goes through consecutive rows of the result. Those that differ only along the last outer axis make up a sheet.
template <class T>
class Blender {
    // A term for each way to choose a tap on some of the axes.
    struct Blend {
        WeightedRow<T>* terms;
        i64 count;
        double outside;  // the weight of the constant
        bool is_lost;
        i64 offset;  // in the result
    };

  public:
    static i64 bytes(const Resizing& plan, const Bands& bands, i64 room) {
        return 2 * Arena::bytes(bands.most_terms, sizeof(WeightedRow<T>)) + Arena::bytes(plan.slab, sizeof(T)) +
               Arena::bytes(std::max(room, plan.slab), sizeof(T));
    }

    // For some `values` of each row, which need so much `room`.
    Blender(const Resizing& plan, const Bands& bands, const char* source, Range values, i64 room, Arena& arena)
        : plan_(plan),
          bands_(bands),
          source_(source),
          values_(values),
          last_(bands.axes.size() - 1),
          dtype_(plan.slab ? plan.working : plan.source),
          item_(size_of(dtype_)),
          sheet_{arena.take<WeightedRow<T>>(bands.most_terms)},
          row_{arena.take<WeightedRow<T>>(bands.most_terms)},
          slab_(arena.take<T>(plan.slab)),
          spare_(arena.take<T>(std::max(room, plan.slab))) {}

    void start_at(i64 row) {
        const i64 length = bands_.axes[last_].outputs();
        open_sheet(row / length);
        place_ = row % length;
    }

    ALWAYS_INLINE void next() {
        if (place_ == bands_.axes[last_].outputs()) {
            open_sheet(sheet_number_ + 1);
            place_ = 0;
        }
        spread(sheet_, last_, place_++, item_, row_);
    }

    i64 offset() const { return row_.offset; }
    bool is_lost() const { return row_.is_lost; }

    // The row's values: in `to`; or, if it `may_borrow` and they need no change, where they lie in the source.
    ALWAYS_INLINE const T* values(T* to, bool may_borrow) {
        const i64 stride = plan_.row.source_stride;
        const bool is_copy = row_.count == 1 && row_.terms[0].weight == 1 && row_.outside == 0;
        if (is_copy && may_borrow && !plan_.slab && stores<T>(dtype_) && stride == 1)
            return reinterpret_cast<const T*>(row_.terms[0].start);
        if (is_copy) Rows<T>::read(dtype_, row_.terms[0].start, stride, to, values_.count);
        else if (only_moves(plan_)) std::fill_n(to, values_.count, pad());
        else Rows<T>::blend(dtype_, row_.terms, row_.count, stride, constant(row_), to, values_.count, spare_);
        return to;
    }

  private:
    T pad() const { return from_bits<T>(plan_.spline.pad); }
    T constant(const Blend& blend) const { return blend.outside ? T(blend.outside) * pad() : 0; }

    void open_sheet(i64 number) {
        const i64 item = size_of(plan_.source);
        i64 sheets = bands_.rows / bands_.axes[last_].outputs();  // within a plane, and then within each place
        const i64 plane = number / sheets;
        sheet_.terms[0] = {source_ + plan_.source_planes.offset(plane) * item, 1};
        sheet_ = {sheet_.terms, 1, 0, false, plan_.result_planes.offset(plane)};
        for (int axis = 0; axis < last_; axis++) {
            const i64 rest = number % sheets;
            sheets /= bands_.axes[axis].outputs();
            spread(sheet_, axis, rest / sheets, item, row_);
            std::swap(sheet_, row_);
        }
        if (plan_.slab) {
            Rows<T>::blend(plan_.source, sheet_.terms, sheet_.count, 1, constant(sheet_), slab_, plan_.slab, spare_);
            sheet_.terms[0] = {reinterpret_cast<char*>(slab_), 1};
            sheet_.count = 1;
            sheet_.outside = 0;
        }
        for (i64 term = 0; term < sheet_.count; term++)
            sheet_.terms[term].start += values_.first * plan_.row.source_stride * item_;
        sheet_number_ = number;
    }

    // Each term gives one for each tap of a place along this axis.
    ALWAYS_INLINE void spread(const Blend& from, int axis, i64 place, i64 item, Blend& to) const {
        const Bands::Axis& band = bands_.axes[axis];
        const i64 stride = band.source_stride * item;
        const auto taps = band.taps(place);
        WeightedRow<T>* next = to.terms;
        for (const WeightedRow<T>& term : std::span(from.terms, from.count))
            for (const Band::Tap& tap : taps) *next++ = {term.start + tap.place * stride, term.weight * T(tap.weight)};
        to.count = next - to.terms;
        to.outside = from.outside + (1 - from.outside) * band.outside[place];
        to.is_lost = from.is_lost || band.lost[place];
        to.offset = from.offset + place * band.result_stride;
    }

    const Resizing& plan_;
    const Bands& bands_;
    const char* source_;
    Range values_;
    int last_;
    DType dtype_;  // of the rows that are blended
    i64 item_;
    Blend sheet_, row_;
    T *slab_, *spare_;
    i64 sheet_number_ = 0, place_ = 0;
};

}  // namespace resample
