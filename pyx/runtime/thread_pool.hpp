// The threads that help a caller with its tasks.
//
// Whoever waits yields its core, and the caller does the share of a helper that is late. So beside another library's
// busy threads, such as those of NumPy's BLAS, a call never waits for the scheduler.
#pragma once
#include <deque>
#include <mutex>

#include "runtime/openmp.hpp"

class ThreadPool {
  public:
    // Never destroyed, since its threads outlive the program's static objects.
    static ThreadPool& get() {
        static ThreadPool& pool = *new ThreadPool;
        return pool;
    }

    // One call has the helpers at a time. Others meanwhile work alone.
    void run(TaskQueue& queue, int workers) {
        const std::unique_lock held(lock_, std::try_to_lock);
        if (!held) return queue.drain(0);
        const int helpers = start_helpers(workers - 1);
        queue_ = &queue;
        for (int h = 0; h < helpers; h++) helpers_[h].send(Helper::called);
        queue.drain(0);
        for (int h = 0; h < helpers; h++) helpers_[h].settle();
    }

    // A forked child would have none of the threads, so they end first. The next call starts new ones.
    void before_fork() {
        lock_.lock();
        for (Helper& helper : helpers_) {
            helper.send(Helper::dismissed);
            helper.thread.join();
        }
        helpers_.clear();
    }

    void after_fork() { lock_.unlock(); }

  private:
    // Its state is a phase, and a count of calls so that even one that it missed wakes it.
    struct alignas(platform::UNSHARED_BYTES) Helper {
        enum Phase : unsigned { idle, called, working, dismissed, PHASES };

        std::atomic<unsigned> state = idle;
        std::thread thread;

        Helper(ThreadPool& pool, int worker) : thread([this, &pool, worker] { serve(pool, worker); }) {}

        void send(Phase phase) {
            state += PHASES + phase;
            state.notify_one();
        }

        // Withdraws the call, or waits for the end of the work.
        void settle() {
            unsigned seen = state;
            if (seen % PHASES == called && state.compare_exchange_strong(seen, seen - called)) return;
            spin_until([&] { return state % PHASES == idle; });
        }

        void serve(ThreadPool& pool, int worker) {
            openmp::allow_all_places();
            for (unsigned seen = state; seen % PHASES != dismissed; seen = state) {
                if (seen % PHASES == idle) {
                    const auto deadline = std::chrono::steady_clock::now() + SPIN_TIME;
                    spin_until([&] { return state != seen || std::chrono::steady_clock::now() > deadline; });
                    state.wait(seen);
                } else if (state.compare_exchange_strong(seen, seen - called + working)) {
                    pool.queue_->drain(worker);
                    state -= working;
                }
            }
        }
    };

    // How long a helper stays awake after a call. Waking from sleep takes tens of microseconds.
    static constexpr std::chrono::milliseconds SPIN_TIME{1};

    // Yielding takes a microsecond, which a short call would notice, so it comes only every few.
    static void spin_until(auto is_done) {
        for (unsigned turn = 1; !is_done(); turn++) turn % 256 ? platform::relax() : std::this_thread::yield();
    }

    // Returns how many of them there are. Fewer threads give the same result.
    int start_helpers(int wanted) {
        try {
            while (std::ssize(helpers_) < wanted) helpers_.emplace_back(*this, int(helpers_.size()) + 1);
        } catch (const std::exception&) {
        }
        return std::min(wanted, int(helpers_.size()));
    }

    std::mutex lock_;
    std::deque<Helper> helpers_;
    TaskQueue* queue_ = nullptr;
};

inline thread_local openmp::BorrowedTeam borrowed_team;

// The `launch` of a Team.
inline void launch(int workers, i64 tasks, Team::Body body, void* context) noexcept {
    if (workers == 1) {
        for (i64 task = 0; task < tasks; task++) body(context, task, 0);
        return;
    }
    TaskQueue queue(workers, tasks, body, context);
    if (!borrowed_team.run(queue, workers)) ThreadPool::get().run(queue, workers);
}
