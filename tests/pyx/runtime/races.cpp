// Drives the thread pool and the allocator from several threads at once, for `make sanitize-threads`.
#include <cstdio>
#include <random>

#include "runtime/block_cache.hpp"
#include "runtime/thread_pool.hpp"

namespace {

// Launches of many sizes. Tasks write plain memory that the caller then reads, so a missing barrier is a race.
bool call_repeatedly(unsigned seed) {
    std::mt19937 random(seed);
    for (int call = 0; call < 1500; call++) {
        const Team team{int(1 + random() % 6), launch, block_cache::allocate, block_cache::release};
        const i64 tasks = 1 + random() % 40, scratch_bytes = i64(8) << random() % 18;
        const Buffer<i64> squares(team, tasks + random() % 2 * 20'000);
        team.run(tasks, scratch_bytes, [&](i64 task, char* scratch) {
            scratch[0] = scratch[scratch_bytes - 1] = char(task);
            squares[task] = task * scratch[0];
        });
        for (i64 task = 0; task < tasks; task++)
            if (squares[task] != task * task) return false;
        if (call % 200 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));  // the helpers fall asleep
        if (call % 300 == 0) ThreadPool::get().before_fork(), ThreadPool::get().after_fork();
    }
    return true;
}

}  // namespace

int main() {
    constexpr int CALLERS = 4;
    std::atomic<int> passed = 0;
    std::vector<std::thread> callers;
    for (unsigned seed = 0; seed < CALLERS; seed++) callers.emplace_back([&, seed] { passed += call_repeatedly(seed); });
    for (std::thread& caller : callers) caller.join();
    std::printf("%d passed, %d failed\n", passed.load(), CALLERS - passed);
    return passed != CALLERS;
}
