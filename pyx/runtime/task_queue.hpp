// Hands out the tasks of one launch. Each worker starts on a consecutive share of its own, and then steals from the
// others. So from call to call it meets the same data, which may still be in its cache, and nobody waits for a
// straggler.
#pragma once
#include <atomic>

#include "core/range.hpp"
#include "runtime/float_mode.hpp"
#include "runtime/platform.hpp"

class TaskQueue {
  public:
    TaskQueue(int workers, i64 tasks, Team::Body body, void* context)
        : count_(std::min(workers, MOST_SHARES)), body_(body), context_(context) {
        for (int s = 0; s < count_; s++) shares_[s] = {cut(tasks, count_, s), cut(tasks, count_, s + 1)};
    }

    ~TaskQueue() { float_mode::has_overflowed |= has_overflowed_; }

    // Runs tasks until none is left.
    void drain(int worker) {
        const float_mode::Mode own_mode = float_mode::enter();
        for (int s = 0; s < count_; s++) {
            Share& share = shares_[(worker + s) % count_];
            for (i64 task = share.take(); task < share.end; task = share.take()) body_(context_, task, worker);
        }
        if (float_mode::take_overflow()) has_overflowed_ = true;
        float_mode::leave(own_mode);
    }

  private:
    static constexpr int MOST_SHARES = 64;

    struct alignas(platform::UNSHARED_BYTES) Share {
        i64 next, end;

        i64 take() { return __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED); }
    };

    Share shares_[MOST_SHARES];
    const int count_;
    const Team::Body body_;
    void* const context_;
    std::atomic<bool> has_overflowed_ = false;
};
