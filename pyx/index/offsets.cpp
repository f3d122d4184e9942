#include "index/offsets.hpp"

namespace {

constexpr i64 DROPPED = -1, BAD = -2;

Found found_by(i64 lowest) {
    return lowest == BAD ? Found::fault : lowest == DROPPED ? Found::drops : Found::all_valid;
}

// to[i] = base + addends[i] + scaled(values[i]). Returns whether all lay in [0, limit).
template <class Value, class Scale>
ALWAYS_INLINE bool add_scaled(const Value* values, i64 count, i64 limit, Scale scaled, const i64* addends, i64 base,
                              i64* to) {
    Vec<i64> signs{};
    each_vector<i64>(count, [&](i64 i, auto access) INLINE_LAMBDA {
        prefetch(values, i + TILE);
        const Vec<i64> value = load_as<i64>(access, values + i);
        asm volatile("" ::: "memory");  // so it cannot be loaded again
        signs |= value | (limit - 1 - value);
        access.put(to + i, scaled(value) + (addends ? access.get(addends + i) + base : splat(base)));
    });
    return !any_lane(signs & INT64_MIN);
}

}  // namespace

Offsets::Offsets(const Lookup& lookup) : lookup_(lookup) {
    for (const IndexPart& part : lookup.parts) {
        parts_.emplace_back(part.values, DType::i64);
        is_linear_ &= part.slots.rows.size() == 1;
    }
    const std::vector<Axis>& axes = lookup.origins.rows;
    if (axes.size() > 1 || axes[0].stride != 0) find_pattern(axes);
    may_be_plain_ = parts_.size() == 1 && is_linear_ && !lookup.ranged && axes[0].stride == 0 &&
                    parts_[0].view.pitch() == 1 &&
                    (stores<i64>(parts_[0].view.dtype) || stores<std::int32_t>(parts_[0].view.dtype));
}

Found Offsets::list(char* const* arrays, Range rows, i64 shift, i64 nowhere, i64* offsets) const {
    bool valid = is_linear_;
    each_origin(rows, [&](Range run, const i64* pattern, i64 origin) {
        i64* const to = offsets + (run.first - rows.first);
        for (size_t part = 0; part < parts_.size() && valid; part++)
            valid = add_part(arrays, part, run, part ? to : pattern, part ? 0 : origin + shift, to);
    });
    return valid ? Found::all_valid : list_by_mode(arrays, rows, shift, nowhere, offsets);
}

Found Offsets::pick(char* const* arrays, const i64* rows, i64 count, i64 nowhere, i64* offsets) const {
    const IndexPart& part = lookup_.parts[0];
    const i64 stride = part.slots.pitch();
    i64 values[TILE];
    with_type(part.values.dtype, [&]<class Value>(Value) {
        const Value* const index = reinterpret_cast<const Value*>(part.values.data(arrays));
        const i64 pitch = part.values.pitch();
        if constexpr (std::is_integral_v<Value>)
            for (i64 k = 0; k < count; k++) values[k] = index[rows[k] * pitch];
    });
    if (add_scaled(values, count, part.limit, [=](auto x) { return x * stride; }, nullptr, 0, offsets))
        return Found::all_valid;
    apply_mode(part, values, count);
    for (i64 k = 0; k < count; k++) offsets[k] = values[k] < 0 ? nowhere : values[k] * stride;
    return found_by(*std::min_element(values, values + count));
}

bool Offsets::is_sound(char* const* arrays, const Team& team, i64 tasks) const {
    const auto has_slots = [](const IndexPart& part) { return part.limit > 0; };
    const bool mends = lookup_.mode == Mode::wrap || lookup_.mode == Mode::clip;
    if (lookup_.mode == Mode::drop || (mends && std::ranges::all_of(lookup_.parts, has_slots))) return true;
    Flag fault;
    team.run(tasks, 0, [&](i64 task, char*) {
        i64 offsets[TILE];
        for (const Range tile : PartsOf{piece_of(lookup_.rows, tasks, task), TILE})
            if (list(arrays, tile, 0, 0, offsets) == Found::fault) return fault.raise();
    });
    return !fault;
}

void Offsets::find_pattern(const std::vector<Axis>& axes) {
    pattern_ = {0};
    for (const Axis& axis : axes) {
        span_ = period_ * axis.extent;
        for (i64 i = period_; i < std::min(span_, TILE + period_); i++)
            pattern_.push_back(pattern_[i - period_] + axis.stride);
        if (&axis == &axes.back() || span_ > PIECE) return;
        period_ = span_;
    }
}

bool Offsets::add_part(char* const* arrays, size_t part, Range rows, const i64* addends, i64 base, i64* to) const {
    const Access& access = parts_[part];
    const i64 limit = lookup_.parts[part].limit, stride = lookup_.parts[part].slots.pitch();
    const auto add = [&](const auto* values) INLINE_LAMBDA {
        if (!std::has_single_bit(u64(stride)))
            return add_scaled(values, rows.count, limit, [=](auto x) { return x * stride; }, addends, base, to);
        const i64 bits = std::countr_zero(u64(stride));
        return add_scaled(values, rows.count, limit, [=](auto x) { return x << bits; }, addends, base, to);
    };
    const View& view = access.view;
    if (view.dtype == DType::i32 && view.pitch() == 1 && view.run(rows.first, rows.count) == rows.count)
        return add(reinterpret_cast<const std::int32_t*>(access.at(arrays, rows.first, 0)));
    i64 converted[TILE + LANES<i64>];
    if (lookup_.ranged) list_owners(arrays, rows, converted);
    return add(lookup_.ranged ? converted : static_cast<const i64*>(access.read(arrays, {rows, {0, 1}}, converted)));
}

void Offsets::list_owners(char* const* arrays, Range rows, i64* owners) const {
    const View& positions = lookup_.parts[0].values;
    const i64* const bounds = reinterpret_cast<const i64*>(positions.data(arrays));
    const i64 ranges = lookup_.parts[0].limit;
    const bool advances = positions.pitch() != 0;
    for (Range run{rows.first, 0}; run.end() < rows.end(); owners += run.count) {
        run = {run.end(), positions.run(run.end(), rows.end() - run.end())};
        const i64 first = positions.offset(run.first), last = first + run.count;
        i64 owner = std::upper_bound(bounds, bounds + ranges + 1, first) - bounds - 1;
        for (i64 position = first; position < last; owner++) {
            const i64 end = advances && owner < ranges ? std::clamp(i64{bounds[owner + 1]}, first, last) : last;
            do {
                store(owners + (position - first), splat(owner));
                position += LANES<i64>;
            } while (position < end);
            position = end;
        }
    }
}

Found Offsets::list_by_mode(char* const* arrays, Range rows, i64 shift, i64 nowhere, i64* offsets) const {
    alignas(CACHE_LINE) i64 values[TILE + LANES<i64>], lowest[TILE];
    each_origin(rows, [&](Range run, const i64* pattern, i64 origin) {
        i64* const to = offsets + (run.first - rows.first);
        each_vector<i64>(run.count, [&](i64 i, auto access) INLINE_LAMBDA {
            access.put(to + i, (pattern ? access.get(pattern + i) : Vec<i64>{}) + (shift + origin));
        });
    });
    Vec<i64> worst{};
    for (size_t part = 0; part < parts_.size(); part++) {
        if (lookup_.ranged) list_owners(arrays, rows, values);
        else parts_[part].copy(arrays, {rows, {0, 1}}, values);
        apply_mode(lookup_.parts[part], values, rows.count);
        const View& slots = lookup_.parts[part].slots;
        const i64 stride = is_linear_ ? slots.pitch() : 0;
        if (!is_linear_)
            for (i64 i = 0; i < rows.count; i++) offsets[i] += slots.offset(std::max<i64>(values[i], 0));
        each_vector<i64>(rows.count, [&](i64 i, auto access) INLINE_LAMBDA {
            const Vec<i64> value = access.get(values + i);
            const Vec<i64> low = part ? smaller(value, access.get(lowest + i)) : value;
            access.put(lowest + i, low);
            worst = smaller(worst, low);
            access.put(offsets + i, low < 0 ? splat(nowhere) : access.get(offsets + i) + value * stride);
        });
    }
    return found_by(any_lane(worst == BAD) ? BAD : any_lane(worst == DROPPED) ? DROPPED : 0);
}

void Offsets::apply_mode(const IndexPart& part, i64* values, i64 count) const {
    const i64 size = part.limit;
    const Mode mode = lookup_.mode;
    const bool is_unsigned = part.values.dtype == DType::u64;
    const auto each = [&](auto rule) {
        for (i64 i = 0; i < count; i++) values[i] = rule(values[i]);
    };
    if (size == 0 || (mode != Mode::wrap && mode != Mode::clip)) {
        const i64 outside = mode == Mode::drop ? DROPPED : BAD;
        const i64 minus_one = mode == Mode::skip && !is_unsigned ? DROPPED : outside;
        each_vector<i64>(count, [=](i64 i, auto access) INLINE_LAMBDA {
            const Vec<i64> x = access.get(values + i);
            access.put(values + i, ((x >= 0) & (x < size)) ? x : x == -1 ? splat(minus_one) : splat(outside));
        });
    } else if (is_unsigned) {
        each([=](u64 x) { return i64(mode == Mode::clip ? std::min<u64>(x, size - 1) : x % size); });
    } else if (mode == Mode::clip) {
        each_vector<i64>(count, [=](i64 i, auto access) INLINE_LAMBDA {
            access.put(values + i, smaller(larger(access.get(values + i), Vec<i64>{}), splat(size - 1)));
        });
    } else {
        Vec<i64> signs{};  // most need no division
        each_vector<i64>(count, [&](i64 i, auto access) INLINE_LAMBDA {
            const Vec<i64> x = access.get(values + i), wrapped = x < 0 ? x + size : x;
            access.put(values + i, wrapped);
            signs |= wrapped | (size - 1 - wrapped);
        });
        if (any_lane(signs & INT64_MIN))
            each([=](i64 x) {
                if (u64(x) >= u64(size)) x %= size;
                return x < 0 ? x + size : x;
            });
    }
}
