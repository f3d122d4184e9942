// The labels of a grouped scan: any integers, one for each step.
#pragma once
#include <bit>

#include "core/arithmetic.hpp"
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

    // Numbers the distinct labels from 0, by a hash table that is at most half full. Returns how many there are.
    i64 renumber(std::uint32_t* codes) const {
        std::vector<Entry> table(4 * BATCH);
        i64 labels[BATCH], groups = 0;
        for (i64 first = 0; first < count_; first += BATCH) {
            if (groups + BATCH > UINT32_MAX) throw std::bad_alloc();
            if (4 * groups > std::ssize(table)) table = doubled(table);
            const Range batch = Range{0, count_}.from(first, BATCH);
            read(batch, labels);
            for (i64 i = 0; i < batch.count; i++) {
                Entry& entry = find(table, labels[i]);
                if (entry.code < 0) entry = {labels[i], groups++};
                codes[first + i] = std::uint32_t(entry.code);
            }
        }
        return groups;
    }

  private:
    struct Entry {
        i64 label = 0, code = -1;
    };

    void read(Range rows, i64* labels) const {
        convert_(data_ + rows.first * stride_ * item_bytes_, stride_, labels, 1, rows.count);
    }

    // Its entry, or the free one where it belongs.
    static Entry& find(std::vector<Entry>& table, i64 label) {
        constexpr u64 GOLDEN_RATIO = 0x9e3779b97f4a7c15;
        const u64 last = table.size() - 1, mixed = u64(label) * GOLDEN_RATIO;
        u64 place = (mixed ^ mixed >> 32) * GOLDEN_RATIO >> std::countl_zero(last);
        while (table[place].code >= 0 && table[place].label != label) place = (place + 1) & last;
        return table[place];
    }

    static std::vector<Entry> doubled(const std::vector<Entry>& table) {
        std::vector<Entry> larger(2 * table.size());
        for (const Entry& entry : table)
            if (entry.code >= 0) find(larger, entry.label) = entry;
        return larger;
    }

    const char* data_;
    Convert convert_;
    i64 item_bytes_, stride_, count_;
};

}  // namespace scan
