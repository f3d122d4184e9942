// Runs a grid, a block at a time. Between two barriers each warp runs to the end before the next one starts, and
// so does each lane between two warp-level calls. The order flips with every launch, so a thread that needs
// another's write without a barrier between them gets a stale value in one order or the other.
#include <stdlib.h>
#include <ucontext.h>

#include "device.hpp"

Coordinates threadIdx, blockIdx;

namespace {

constexpr int THREADS = 256, WARP = 32, STACK_BYTES = (1 << 16) + 256, ARGUMENT_BYTES = 4096;
enum Stop { FINISHED, AT_BLOCK, AT_WARP };
enum Verdict { FINE, BLOCK_DIVERGED, WARP_DIVERGED };

struct Fiber {
    void* resume[5];
    Stop stop;
    int line;
    unsigned long long given;
    char stack[STACK_BYTES];
} fibers[THREADS];

void* scheduler[5];
void (*kernel)(const void*);
alignas(16) char argument[ARGUMENT_BYTES];
unsigned long long exchanged[WARP];
unsigned votes;
bool backwards, started;

// The compiler's own setjmp saves three words, where swapcontext makes a system call.
[[gnu::noipa]] void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void transfer(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}

void pause(Stop stop, int line) {
    Fiber& own = fibers[threadIdx.x];
    own.stop = stop, own.line = line;
    transfer(own.resume, scheduler);
}

void live() {
    for (;; kernel(argument)) pause(FINISHED, 0);
}

[[gnu::noipa]] void create(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = fibers[thread].stack, .ss_size = STACK_BYTES};
    makecontext(&context, live, 0);
    threadIdx.x = thread;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

bool together(int first, int count) {
    for (int thread = first; thread < first + count; ++thread)
        if (fibers[thread].stop != fibers[first].stop || fibers[thread].line != fibers[first].line) return false;
    return true;
}

// Until its lanes finish or reach a barrier.
bool run_warp(int first) {
    for (;;) {
        bool meeting = false;
        for (int lane = 0; lane < WARP; ++lane) {
            threadIdx.x = first + (backwards ? WARP - 1 - lane : lane);
            transfer(scheduler, fibers[threadIdx.x].resume);
            meeting |= fibers[threadIdx.x].stop == AT_WARP;
        }
        if (!meeting) return true;
        if (!together(first, WARP)) return false;
        votes = 0;
        for (int lane = 0; lane < WARP; ++lane) {
            exchanged[lane] = fibers[first + lane].given;
            votes |= unsigned(exchanged[lane] != 0) << lane;
        }
    }
}

Verdict run_block() {
    do {
        for (int first = 0; first < THREADS; first += WARP)
            if (!run_warp(backwards ? THREADS - WARP - first : first)) return WARP_DIVERGED;
        if (!together(0, THREADS)) return BLOCK_DIVERGED;
    } while (fibers[0].stop != FINISHED);
    return FINE;
}

}  // namespace

void wait_for_block(int line) { pause(AT_BLOCK, line); }

const unsigned long long* meet_warp(int line, unsigned mask, unsigned long long value) {
    if (mask != ~0u) abort();  // only whole warps are modelled
    fibers[threadIdx.x].given = value;
    pause(AT_WARP, line);
    return exchanged;
}

unsigned ballot(int line, unsigned mask, bool vote) {
    meet_warp(line, mask, vote);
    return votes;
}

extern "C" int launch(void (*entry)(const void*), const void* packed, int bytes, unsigned blocks, bool reversed) {
    for (int thread = 0; thread < THREADS && !started; ++thread) create(thread);
    started = true;
    kernel = entry;
    backwards = reversed;
    memcpy(argument, packed, bytes);
    for (unsigned block = 0; block < blocks; ++block) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        if (const Verdict verdict = run_block()) {
            started = false;  // the fibers are stuck
            return verdict;
        }
    }
    return FINE;
}
