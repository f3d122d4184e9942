// Shares the blocks of a product's result, or the parts of k, among threads.
//
// A sum has three levels, which keep float32 accurate at any k: a chain is summed in registers, a part's chains
// in memory, and the parts in float64, in order. A part is a slice, or a piece of a very long one.
#include <stdexcept>

#include "dense/dots.hpp"
#include "dense/grouped_dots.hpp"
#include "dense/short_rows.hpp"
#include "dense/swapped.hpp"
#include "dense/tiles.hpp"
#include "runtime/cpu_features.hpp"
#if defined(__AVX512F__)
#include "dense/pair_tiles.hpp"
#endif

namespace {

class Parts {
  public:
    Parts(i64 k, i64 slice, i64 longest)
        : k_(k),
          slice_(slice),
          longest_(longest),
          per_slice_(ceil_div(slice, longest)),
          count_(std::max<i64>(k / slice * per_slice_ + ceil_div(k % slice, longest), 1)) {}

    i64 count() const { return count_; }

    Range operator[](i64 part) const {
        const Range slice = Range{0, k_}.from(part / per_slice_ * slice_, slice_);
        return slice.from(slice.first + part % per_slice_ * longest_, longest_);
    }

  private:
    i64 k_, slice_, longest_, per_slice_, count_;
};

// The result, cut into equal blocks.
struct Grid {
    i64 m, n, rows, columns;

    i64 count() const { return ceil_div(m, rows) * ceil_div(n, columns); }
    Range rows_of(i64 block) const { return Range{0, m}.from(block % ceil_div(m, rows) * rows, rows); }
    Range columns_of(i64 block) const { return Range{0, n}.from(block / ceil_div(m, rows) * columns, columns); }
};

template <class T>
void add_to_totals(const T* sums, double* totals, i64 count, bool first) {
    i64 i = 0;
    for (; i + LANES<double> <= count; i += LANES<double>)
        store(totals + i, first ? load_as<double>(sums + i) : load(totals + i) + load_as<double>(sums + i));
    for (; i < count; i++) totals[i] = first ? sums[i] : totals[i] + sums[i];
}

template <class T>
std::unique_ptr<Multiplier<T>> multiplier_for(Product product) {
    if (product.swapped) {
        product.swapped = false;
        std::swap(product.m, product.n);
        std::swap(product.x, product.weights);
        return std::make_unique<Swapped<T>>(multiplier_for<T>(product));
    }
    switch (product.method) {
        case Method::tiles: return std::make_unique<Tiles<T>>(product);
        case Method::dots: return std::make_unique<Dots<T>>(product);
        case Method::grouped_dots: return std::make_unique<GroupedDots<T>>(product);
        case Method::short_rows: return std::make_unique<ShortRows<T>>(product);
        case Method::pair_tiles: break;
    }
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<T, float>)
        if (has_pair_tiles()) return std::make_unique<PairTiles>(product);
#endif
    throw std::invalid_argument("this CPU has no instruction for pairs of bfloat16");
}

template <class T>
class ProductKernel final : public Kernel {
  public:
    explicit ProductKernel(const Product& product)
        : product_(product),
          method_(multiplier_for<T>(product)),
          parts_(product.k, product.k_slice, product.longest_part),
          clamp_{T(product.low), T(product.high)},
          clamps_(product.low > -INFINITY || product.high < INFINITY),
          writes_in_place_(parts_.count() == 1 && stores<T>(product.dtype) && product.x.axes.size() == 1),
          grid_{product.m, product.n, product.block_rows, product.block_columns} {}

    bool run(char* const* arrays, const Team& team) const override {
        const Call call{{arrays[0], product_.x}, {arrays[1], product_.weights}, arrays[2], arrays[2 + product_.biased]};
        if (product_.parts_at_once) share_parts(call, team);
        else share_blocks(call, team);
        return true;
    }

  private:
    static constexpr i64 BAND_SUMS = 8 << 10;  // that are worth adding up on a thread of their own

    struct Call {
        Matrix x, weights;
        const char* bias;
        char* result;
    };

    static i64 bytes_of(i64 count) { return Arena::bytes(count, sizeof(T)); }
    i64 multiply_bytes() const { return bytes_of(grid_.columns) + method_->scratch_bytes(grid_.rows, grid_.columns); }

    void multiply(const Call& call, Range rows, Range columns, i64 part, T* sums, i64 pitch, Arena arena) const {
        Block<T> block{rows, columns, parts_[part], nullptr, clamps_ && parts_.count() == 1 ? &clamp_ : nullptr,
                       sums, pitch};
        T* const bias_copy = arena.take<T>(columns.count);
        if (product_.biased && part == 0) {
            const char* bias = call.bias + columns.first * product_.bias_stride * size_of(product_.dtype);
            copy_block(product_.dtype, bias, 0, product_.bias_stride, 1, columns.count, bias_copy, 0);
            block.bias = bias_copy;
        }
        method_->run(call.x, call.weights, block, arena);
    }

    void share_blocks(const Call& call, const Team& team) const {
        const i64 size = writes_in_place_ ? 0 : grid_.rows * grid_.columns;
        const i64 totals_size = parts_.count() > 1 ? size : 0;
        const i64 scratch_bytes = Arena::bytes(totals_size, sizeof(double)) + bytes_of(size) + multiply_bytes();
        team.run(grid_.count(), scratch_bytes, [&](i64 block, char* scratch) {
            Arena arena(scratch);
            const Range rows = grid_.rows_of(block), columns = grid_.columns_of(block);
            if (writes_in_place_) {
                T* corner = reinterpret_cast<T*>(call.result) + rows.first * product_.n + columns.first;
                return multiply(call, rows, columns, 0, corner, product_.n, arena);
            }
            double* totals = arena.take<double>(totals_size);
            T* sums = arena.take<T>(size);
            for (i64 part = 0; part < parts_.count(); part++) {
                multiply(call, rows, columns, part, sums, columns.count, arena);
                if (parts_.count() > 1) add_to_totals(sums, totals, rows.count * columns.count, part == 0);
            }
            if (parts_.count() > 1) round_totals(totals, sums, rows.count * columns.count);
            write(call, rows, columns, sums);
        });
    }

    // In rounds, so that the memory does not grow with k.
    void share_parts(const Call& call, const Team& team) const {
        const i64 m = product_.m, n = product_.n, pitch = bytes_of(m * n) / sizeof(T);
        const i64 round = product_.parts_at_once, per_task = product_.parts_per_task;
        const Buffer<T> sums(team, round * pitch);
        const Buffer<double> totals(team, m * n);
        for (i64 first = 0; first < parts_.count(); first += round) {
            const Range parts = Range{0, parts_.count()}.from(first, round);
            const i64 tasks_each = ceil_div(parts.count, per_task);
            team.run(grid_.count() * tasks_each, multiply_bytes(), [&](i64 task, char* scratch) {
                const Range rows = grid_.rows_of(task / tasks_each), columns = grid_.columns_of(task / tasks_each);
                const Range own = parts.from(first + task % tasks_each * per_task, per_task);
                for (i64 part = own.first; part < own.end(); part++)
                    multiply(call, rows, columns, part, sums + (part - first) * pitch + rows.first * n + columns.first,
                             n, Arena(scratch));
            });
            const i64 bands = std::clamp<i64>(m * n * parts.count / BAND_SUMS, 1, std::min<i64>(m, team.threads));
            team.run(bands, 0, [&](i64 band, char*) {
                const Range rows = piece_of(m, bands, band);
                T* const own = sums + rows.first * n;
                for (i64 i = 0; i < parts.count; i++)
                    add_to_totals(own + i * pitch, totals + rows.first * n, rows.count * n, first + i == 0);
                if (parts.end() < parts_.count()) return;
                round_totals(totals + rows.first * n, own, rows.count * n);
                write(call, rows, {0, n}, own);
            });
        }
    }

    void round_totals(const double* totals, T* sums, i64 count) const {
        copy_lines(totals, 0, 1, 1, count, sums, 0);
        if (clamps_) update(sums, count, clamp_);
    }

    void write(const Call& call, Range rows, Range columns, const T* sums) const {
        const i64 step = product_.x.axes[0].result_stride;
        with_float_type(product_.dtype, [&]<class To>(To) {
            if constexpr (sizeof(To) <= sizeof(T) && (std::is_same_v<T, float> || std::is_same_v<To, double>))
                for_each_run(product_.x.axes, rows, [&](Range run, i64, i64 row) {
                    for (i64 i = run.first; i < run.end(); i++)
                        convert_run(sums + i * columns.count, 1,
                                    reinterpret_cast<To*>(call.result) + (row + (i - run.first) * step) * product_.n +
                                        columns.first,
                                    1, columns.count);
                });
        });
    }

    const Product product_;
    const std::unique_ptr<const Multiplier<T>> method_;
    const Parts parts_;
    const Clamp<T> clamp_;
    const bool clamps_, writes_in_place_;
    const Grid grid_;
};

}  // namespace

bool has_pair_tiles() {
#if defined(__AVX512F__)
    return CpuFeatures::get().avx512_bfloat16;
#else
    return false;
#endif
}

Kernel* make_product(const Product& product) {
    if (product.dtype == DType::f64) return new ProductKernel<double>(product);
    return new ProductKernel<float>(product);
}
