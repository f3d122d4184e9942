// What a kernel is, and the threads and memory that the runtime lends it.
#pragma once
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "core/fences.hpp"

using i64 = std::int64_t;
using u64 = std::uint64_t;

constexpr i64 ceil_div(i64 a, i64 b) { return a / b + (a % b > 0); }
constexpr i64 floor_div(i64 a, i64 b) { return a / b - (a % b < 0); }
constexpr i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

constexpr i64 CACHE_LINE = 64;
constexpr int MOST_ARRAYS = 72;  // of a kernel: an index for each axis, and the rest

// The threads and the memory that one call may use.
struct Team {
    using Body = void (*)(void* context, i64 task, int worker) noexcept;

    int threads;
    void (*launch)(int workers, i64 tasks, Body body, void* context);
    void* (*allocate)(size_t bytes);  // aligned to a cache line, or null
    void (*release)(void* block);

    // Calls work(task, scratch) for each task. Scratch is the thread's own, and is allocated before any task starts:
    // `work` must not allocate or throw.
    template <class Work>
    void run(i64 tasks, i64 scratch_bytes, Work work) const;
};

// Uninitialised memory for the length of one call.
template <class T>
class Buffer {
  public:
    Buffer(const Team& team, i64 count) : team_(team) {
        size_t bytes;
        if (__builtin_mul_overflow(count, sizeof(T), &bytes)) throw std::bad_alloc();
        if (!bytes) return;
        data_ = static_cast<T*>(team.allocate(bytes));
        if (!data_) throw std::bad_alloc();
    }
    Buffer(const Buffer&) = delete;
    ~Buffer() { team_.release(data_); }
    operator T*() const { return data_; }

  private:
    const Team& team_;
    T* data_ = nullptr;
};

// Hands out consecutive parts of a task's scratch, each aligned to a cache line and followed by a fence.
class Arena {
  public:
    explicit Arena(char* scratch) : next_(scratch) {}

    // The scratch that one part takes.
    static constexpr i64 bytes(i64 count, i64 item = 8) { return round_up(count * item, CACHE_LINE) + fence::BYTES; }

    template <class T>
    T* take(i64 count) {
        char* const part = std::exchange(next_, next_ + bytes(count, sizeof(T)));
        fence::clear(part, next_);  // an earlier arena may have cut the same scratch another way
        fence::raise(part + count * sizeof(T), next_);
        return reinterpret_cast<T*>(part);
    }

    // For the last part, whose end is the scratch's.
    template <class T>
    T* rest() const {
        return reinterpret_cast<T*>(next_);
    }

  private:
    char* next_;
};

template <class Work>
void Team::run(i64 tasks, i64 scratch_bytes, Work work) const {
    if (tasks <= 0) return;
    const int count = int(std::min<i64>(threads, tasks));
    const i64 pitch = Arena::bytes(scratch_bytes, 1);
    if (pitch > INT64_MAX / count) throw std::bad_alloc();
    const Buffer<char> scratch(*this, pitch * count);
    auto call = [&](i64 task, int worker) { work(task, Arena(scratch + worker * pitch).take<char>(scratch_bytes)); };
    Body body = [](void* context, i64 task, int worker) noexcept {
        (*static_cast<decltype(call)*>(context))(task, worker);
    };
    launch(count, tasks, body, &call);
}

// A planned computation. It is immutable, since many threads may run it at once.
struct Kernel {
    virtual ~Kernel() = default;

    // `arrays` holds the data of the operands, then of the results. Returns false on finding a bad index.
    virtual bool run(char* const* arrays, const Team& team) const = 0;
};
