// The labels of a grouped scan: any integers, one for each step.
#pragma once
#include <bit>
#include <span>

#include "core/arithmetic.hpp"
#include "core/caches.hpp"
#include "scan/scan.hpp"

namespace scan {

// What one pass over some labels finds.
struct Survey {
    i64 lowest = INT64_MAX, highest = INT64_MIN;
    i64 rises = 0, falls = 0;  // from one label to the next

    void include(const Survey& other) {
        lowest = std::min(lowest, other.lowest);
        highest = std::max(highest, other.highest);
        rises += other.rises;
        falls += other.falls;
    }
};

// A hash table that numbers labels as it meets them. It is at most half full.
class Numbering {
  public:
    Numbering(const Team& team, i64 rows) : team_(team) {
        allocate(std::min<i64>(std::bit_ceil(u64(4 * rows)), CACHED));
    }

    i64 size() const { return size_; }

    void reserve(i64 more) {
        if (size_ + more > UINT32_MAX) throw std::bad_alloc();
        if (2 * (size_ + more) <= capacity_) return;
        const i64 old_capacity = capacity_;
        const std::unique_ptr<Buffer<Entry>> old = std::move(memory_);
        allocate(2 * capacity_);
        for (const Entry& entry : std::span(static_cast<const Entry*>(*old), old_capacity))
            if (entry.code >= 0) find(entry.label) = entry;
    }

    void expect(i64 label) const { prefetch(entries_, home_of(label)); }

    std::uint32_t code_of(i64 label) {
        Entry& entry = find(label);
        if (entry.code < 0) {
            entry = {label, size_};
            size_++;
        }
        return std::uint32_t(entry.code);
    }

  private:
    struct Entry {
        i64 label, code;
    };
    static constexpr i64 CACHED = 32768;  // entries. A table that is mostly empty seldom takes a second probe

    void allocate(i64 capacity) {
        memory_ = std::make_unique<Buffer<Entry>>(team_, capacity);
        entries_ = *memory_;
        capacity_ = capacity;
        std::fill_n(entries_, capacity, Entry{0, -1});
    }

    // The hash's highest bits, so that doubling the table keeps the entries in their order.
    i64 home_of(i64 label) const {
        constexpr u64 GOLDEN_RATIO = 0x9e3779b97f4a7c15;
        const u64 mixed = u64(label) * GOLDEN_RATIO;
        return (mixed ^ mixed >> 32) * GOLDEN_RATIO >> std::countl_zero(u64(capacity_ - 1));
    }

    // Its entry, or the free one where it belongs.
    Entry& find(i64 label) const {
        i64 place = home_of(label);
        while (entries_[place].code >= 0 && entries_[place].label != label) place = (place + 1) & (capacity_ - 1);
        return entries_[place];
    }

    const Team& team_;
    std::unique_ptr<Buffer<Entry>> memory_;
    Entry* entries_;
    i64 capacity_, size_ = 0;
};

class Labels {
  public:
    static constexpr i64 BATCH = 1024;  // labels that are read at a time

    Labels(const void* data, DType dtype, i64 stride, i64 count)
        : data_(static_cast<const char*>(data)),
          convert_(converter(dtype, DType::i64)),
          item_bytes_(size_of(dtype)),
          stride_(stride),
          count_(count) {}

    Survey survey(Range rows) const {
        using V = Vec<i64>;
        i64 labels[1 + BATCH + LANES<i64>];
        V lowest = splat<i64>(INT64_MAX), highest = splat<i64>(INT64_MIN), rises{}, falls{};
        for (i64 first = rows.first; first < rows.end(); first += BATCH) {
            const Range batch = rows.from(first, BATCH);
            read({std::max<i64>(first - 1, 0), 1}, labels);
            read(batch, labels + 1);
            store(labels + 1 + batch.count, splat(labels[batch.count]));
            for (i64 i = 0; i < batch.count; i += LANES<i64>) {
                const V before = load(labels + i), label = load(labels + i + 1);
                lowest = smaller(lowest, label);
                highest = larger(highest, label);
                rises -= label > before;
                falls -= label < before;
            }
        }
        Survey found;
        for (int lane = 0; lane < LANES<i64>; lane++)
            found.include({lowest[lane], highest[lane], rises[lane], falls[lane]});
        return found;
    }

    // Calls visit(run) for each run of equal labels that starts among those rows.
    void each_run(Range rows, auto visit) const {
        constexpr i64 NOT_YET = -1;
        i64 labels[BATCH], previous, start = rows.first ? NOT_YET : 0;
        read({std::max<i64>(rows.first - 1, 0), 1}, &previous);
        for (i64 first = rows.first; first < (start == NOT_YET ? rows.end() : count_); first += BATCH) {
            const Range batch = Range{0, count_}.from(first, BATCH);
            read(batch, labels);
            for (i64 i = 0; i < batch.count; i++) {
                if (labels[i] == previous) continue;
                if (start != NOT_YET) visit(Range{start, first + i - start});
                start = first + i;
                previous = labels[i];
                if (start >= rows.end()) return;
            }
        }
        if (start != NOT_YET) visit(Range{start, count_ - start});
    }

    // Each label's distance above `lowest`, for at most BATCH rows. It stays below `groups`, even if another thread has
    // changed the labels since they were surveyed.
    void offsets(Range rows, i64 lowest, i64 groups, std::uint32_t* found) const {
        i64 labels[BATCH];
        read(rows, labels);
        for (i64 i = 0; i < rows.count; i += LANES<i64>) {
            const auto distances = Vec<u64>(load_first(labels + i, std::min<i64>(rows.count - i, LANES<i64>)) - lowest);
            store(found + i, narrow_lanes<std::uint32_t>(smaller(distances, splat<u64>(groups - 1))));
        }
    }

    // Numbers the distinct labels from 0, and returns how many there are.
    i64 renumber(std::uint32_t* codes, const Team& team) const {
        constexpr i64 LOOKAHEAD = 16;
        Numbering numbering(team, count_);
        i64 labels[BATCH + LOOKAHEAD] = {};
        for (i64 first = 0; first < count_; first += BATCH) {
            const Range batch = Range{0, count_}.from(first, BATCH);
            read(batch, labels);
            numbering.reserve(batch.count);
            for (i64 i = 0; i < batch.count; i++) {
                numbering.expect(labels[i + LOOKAHEAD]);
                codes[first + i] = numbering.code_of(labels[i]);
            }
        }
        return numbering.size();
    }

  private:
    void read(Range rows, i64* labels) const {
        convert_(data_ + rows.first * stride_ * item_bytes_, stride_, labels, 1, rows.count);
    }

    const char* data_;
    Convert convert_;
    i64 item_bytes_, stride_, count_;
};

}  // namespace scan
