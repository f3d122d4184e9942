// A flat array of places along an axis, such as the starts of ranges or the order of rows.
#pragma once
#include "core/converter.hpp"
#include "core/indices.hpp"

// One of a kernel's arrays, with a stride that counts elements. It may be absent.
struct Flat {
    int place = -1;
    DType dtype = DType::i64;
    i64 stride = 1;

    bool given() const { return place >= 0; }
};

// Calls visit(Place{}) with the type that stores places of this dtype, which is int32 or int64.
auto with_place_type(DType dtype, auto visit) { return dtype == DType::i32 ? visit(std::int32_t{}) : visit(i64{}); }

// The values of a `Flat`. One that is absent counts up from `origin`.
class Places {
  public:
    Places(Flat flat, char* const* arrays, i64 origin = 0)
        : data_(flat.given() ? arrays[flat.place] : nullptr), flat_(flat), origin_(origin) {}
    explicit Places(const i64* values) : data_(reinterpret_cast<const char*>(values)) {}

    explicit operator bool() const { return data_; }

    // For places. `read` takes any integers.
    i64 operator[](i64 k) const {
        if (!data_) return origin_ + k;
        return with_place_type(flat_.dtype, [&]<class Place>(Place) -> i64 {
            return reinterpret_cast<const Place*>(data_)[k * flat_.stride];
        });
    }

    void read(Range some, i64* to) const {
        if (!data_) return count_up(to, {origin_ + some.first, some.count});
        read_as(flat_.dtype, data_ + some.first * flat_.stride * size_of(flat_.dtype), flat_.stride, to, some.count);
    }

  private:
    const char* data_;
    Flat flat_{};
    i64 origin_ = 0;
};

// The first of a range at which `holds` fails, or its end. It must not hold again after that.
inline i64 first_failing(Range range, auto holds) {
    while (range.count > 0) {
        const i64 half = range.count / 2;
        range = holds(range.first + half) ? Range{range.first + half + 1, range.count - half - 1}
                                          : Range{range.first, half};
    }
    return range.first;
}

// The same, at a cost that grows with its distance from the start and not with the range.
inline i64 first_failing_nearby(Range range, auto holds) {
    i64 span = 1;
    while (span < range.count && holds(range.first + span)) span *= 2;
    return first_failing({range.first + span / 2, std::min(span, range.count) - span / 2}, holds);
}
