// Scatter by partition, for narrow rows and a result that outgrows the cache. First each of the `chunks` of updates is
// dealt into buckets of 2**`bucket_bits` slots. Then each bucket is a private table, which takes its updates in order.
//
// With `halves`, each half of the chunks has a table of its own. That gives the bits of two private tables.
//
// A tile of updates that all go to one bucket, as nearly all do if the index is nearly sorted, stays where it is.
#include "index/kernels.hpp"
#include "index/table_kernel.hpp"

namespace {

class Partition : public TableKernel {
  public:
    Partition(const Problem& problem, const Schedule& schedule) : TableKernel(problem, schedule) {
        require(problem.width <= PIECE, "a partition copies rows of at most half a tile");
        require(!schedule.carries, "a partition's tables have no room for carries");
    }

    bool run(char* const* arrays, const Team& team) const override {
        const i64 chunks = schedule_.chunks;
        const i64 tables = 1 + schedule_.halves, each = chunks / tables, bytes = table_bytes(bucket_slots_, 0);
        const Buffer<char> records(team, chunks * most_records_ * record_bytes_);
        const Buffer<Segment> segments(team, chunks * most_segments_);
        Flag fault;
        team.run(chunks, 3 * Arena::bytes(buckets_), [&](i64 chunk, char* scratch) {
            Dealer dealer(*this, records + chunk * most_records_ * record_bytes_, segments + chunk * most_segments_,
                          Arena(scratch));
            const Range half = piece_of(problem_.lookup.rows, tables, chunk / each);
            const Range own = piece_of(half.count, each, chunk % each);
            if (!deal(arrays, {half.first + own.first, own.count}, dealer)) fault.raise();
        });
        if (fault) return false;

        team.run(buckets_, tables * bytes, [&](i64 bucket, char* memory) {
            const Range slots = Range{0, problem_.slots}.from(bucket * bucket_slots_, bucket_slots_);
            const auto folded = [&](i64 half) {
                const Table table = table_in(memory + half * bytes, arrays, {slots, {0, problem_.width}}, half == 0);
                open(arrays, table, half == 0);
                fold_bucket(arrays, table, segments + half * each * most_segments_ + bucket, each);
                return table;
            };
            const Table first = folded(0), later = schedule_.halves ? folded(1) : first;
            close(arrays, first, schedule_.halves ? &later : nullptr);
        });
        return true;
    }

  private:
    using Place = std::int32_t;        // within a bucket. A record is one of these, then a row of terms.
    static constexpr i64 STAGGER = 9;  // records, or the buckets would all write to the same few sets of the cache
    static constexpr i64 MOVE = 16;    // bytes of a row that are copied at once

    // Consecutive updates of one bucket: so many records, or with no `records`, those rows of the operands.
    struct Segment {
        const char* records;
        Range rows;
        Segment* next;
    };

    // One chunk's list of segments for each bucket. Records fill pages, which are handed out as they are needed.
    struct Dealer {
        Dealer(const Partition& kernel, char* records, Segment* segments, Arena arena)
            : kernel(kernel),
              records(records),
              starts(arena.take<i64>(kernel.buckets_)),
              ends(arena.take<i64>(kernel.buckets_)),
              tails(arena.take<Segment*>(kernel.buckets_)),
              spare_segment(segments + kernel.buckets_),
              spare_page(kernel.buckets_ * kernel.page_) {
            for (i64 bucket = 0; bucket < kernel.buckets_; bucket++) {
                starts[bucket] = bucket * kernel.page_ + bucket * STAGGER % kernel.page_;
                ends[bucket] = starts[bucket];
                segments[bucket] = {};
                tails[bucket] = segments + bucket;
            }
        }

        void append(i64 bucket, const char* first, Range rows) {
            *spare_segment = {first, rows, nullptr};
            tails[bucket]->next = spare_segment;
            tails[bucket] = spare_segment++;
        }

        void end_segment(i64 bucket) {
            const i64 start = std::exchange(starts[bucket], ends[bucket]);
            if (start < ends[bucket]) append(bucket, records + start * kernel.record_bytes_, {0, ends[bucket] - start});
        }

        [[gnu::noinline]] void turn_page(i64 bucket) {
            end_segment(bucket);
            starts[bucket] = spare_page;
            ends[bucket] = spare_page;
            spare_page += kernel.page_;
        }

        // BYTES is the size of a row of terms, or 0 for any.
        template <int BYTES>
        [[gnu::noinline]] void deal(const i64* slots, const Updates& given) {
            const Updates updates = given;
            const i64 size = BYTES ? BYTES : kernel.row_bytes_, page_mask = kernel.page_ - 1;
            const i64 bits = kernel.schedule_.bucket_bits, place_mask = kernel.bucket_slots_ - 1;
            i64* const next = ends;
            char* const first = records;
            char* places[PIECE];  // found first, so that no store waits for its address
            alignas(CACHE_LINE) char unwanted[sizeof(Place) + PIECE * sizeof(double)];
            const auto find_place = [&](i64 k, i64 bucket) INLINE_LAMBDA {
                if (bucket < 0) [[unlikely]] {
                    places[k] = unwanted;
                    return;
                }
                const i64 at = next[bucket]++;
                places[k] = first + at * (sizeof(Place) + size);
                prefetch_to_write(places[k], CACHE_LINE);
                if ((at & page_mask) == page_mask) [[unlikely]]
                    turn_page(bucket);
            };
            const auto write_record = [=](i64 k, char* record) INLINE_LAMBDA {
                const Place place = Place(slots[k] & place_mask);
                const char* const terms = updates.terms + k * updates.term_pitch;
                prefetch(terms, PAGE);
                std::memcpy(record, &place, sizeof place);
                if (BYTES || size < MOVE) return void(std::memcpy(record + sizeof place, terms, size));
                for (i64 byte = 0; byte < size; byte += MOVE) {
                    const i64 at = std::min(byte, size - MOVE);
                    std::memcpy(record + sizeof place + at, terms + at, MOVE);
                }
            };
            fetching_ahead(updates.count, [=](i64 k) INLINE_LAMBDA { return slots[k] >> bits; }, find_place);
            fetching_ahead(updates.count, [&](i64 k) INLINE_LAMBDA { return places[k]; }, write_record);
        }

        const Partition& kernel;
        char* const records;
        i64 *const starts, *const ends;  // of each bucket's records that no segment has yet
        Segment **const tails, *spare_segment;
        i64 spare_page;
    };

    bool deal(char* const* arrays, Range rows, Dealer& dealer) const {
        const auto deal_tile = row_bytes_ == 2    ? &Dealer::deal<2>
                               : row_bytes_ == 4  ? &Dealer::deal<4>
                               : row_bytes_ == 8  ? &Dealer::deal<8>
                               : row_bytes_ == 12 ? &Dealer::deal<12>
                               : row_bytes_ == 16 ? &Dealer::deal<16>
                               : row_bytes_ == 32 ? &Dealer::deal<32>
                                                  : &Dealer::deal<0>;
        alignas(CACHE_LINE) i64 slots[PIECE], terms[TILE];
        for (const Range tile : PartsOf{rows, height_}) {
            const Found found = index_.list(arrays, tile, 0, -1, slots);
            if (found == Found::fault) return false;
            if (found == Found::all_valid && share_a_bucket(slots, tile.count)) {
                dealer.end_segment(slots[0] >> schedule_.bucket_bits);
                dealer.append(slots[0] >> schedule_.bucket_bits, nullptr, tile);
            } else (dealer.*deal_tile)(slots, updates_of(arrays, {tile, {0, problem_.width}}, slots, terms));
        }
        for (i64 bucket = 0; bucket < buckets_; bucket++) dealer.end_segment(bucket);
        return true;
    }

    // `heads` is the start of the bucket's list in the first of so many chunks.
    void fold_bucket(char* const* arrays, const Table& table, const Segment* heads, i64 chunks) const {
        Segment waiting{};  // its records are fetched while those before them are folded
        i64 folded = 0;
        const auto fold_waiting = [&] {
            if (!waiting.rows.count) return;
            // This is the index's second reading. If another thread has changed it since, strays are passed over.
            if (!waiting.records) return void(fold_rows(arrays, table, waiting.rows));
            const Updates records{.places = {waiting.records, record_bytes_, false},
                                  .slots = {0, table.tile.rows.count},
                                  .terms = waiting.records + sizeof(Place),
                                  .term_pitch = record_bytes_,
                                  .count = waiting.rows.count,
                                  .position = folded};
            loops_of(table).fold(table, records);
            recentre_some(table, records);
            folded += waiting.rows.count;
        };
        for (i64 chunk = 0; chunk < chunks; chunk++)
            for (const Segment* next = heads[chunk * most_segments_].next; next; next = next->next) {
                if (next->records) prefetch_bytes<Cache::second>(next->records, next->rows.count * record_bytes_);
                prefetch(next->next, 0);
                fold_waiting();
                waiting = *next;
            }
        fold_waiting();
    }

    bool share_a_bucket(const i64* slots, i64 count) const {
        if (count < LANES<i64> || (slots[0] ^ slots[count - 1]) >= bucket_slots_) return false;
        Vec<i64> differences{};
        for (i64 i = 0; i < count; i += LANES<i64>)
            differences |= load(slots + std::min(i, count - LANES<i64>)) ^ slots[0];
        return !any_lane((differences & -bucket_slots_) != 0);
    }

    const i64 bucket_slots_ = i64(1) << schedule_.bucket_bits, buckets_ = ceil_div(problem_.slots, bucket_slots_);
    const i64 row_bytes_ = problem_.width * term_item_, record_bytes_ = sizeof(Place) + row_bytes_;
    const i64 page_ = i64(1) << schedule_.page_bits, height_ = rows_at_once(problem_.width);
    // Of one chunk. A bucket may leave part of its first page and of its last unused, and a tile may end two segments.
    const i64 chunk_rows_ = ceil_div(problem_.lookup.rows, schedule_.chunks) + 1;
    const i64 most_records_ = chunk_rows_ + 2 * buckets_ * page_;
    const i64 most_segments_ = most_records_ / page_ + 2 * ceil_div(chunk_rows_, height_) + buckets_;
};

}  // namespace

Kernel* make_partition(const Problem& problem, const Schedule& schedule) { return new Partition(problem, schedule); }
