// What sets the OpenMP libraries apart.
#pragma once
#include <cstdlib>
#include <cstring>

// Only LLVM's and Intel's have this. Either may stand in for GCC's at run time, so no macro can tell.
extern "C" [[gnu::weak]] int kmp_get_blocktime();

// Whether a forked child can start threads. GCC's library ends its threads when it is paused. The others only put them
// to sleep, and start afresh in the child unless KMP_INIT_AT_FORK forbids it, as it does once scikit-learn is imported.
inline bool openmp_survives_fork() {
    const char* const restarts = std::getenv("KMP_INIT_AT_FORK");
    return !kmp_get_blocktime || !restarts || std::strchr("1tTyY", *restarts);
}
