// What linking.py knows, and the C code must not repeat.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct kernel {
    uint64_t key;
    void (*code)(void);
};

struct generated {
    const struct kernel *kernels;  // sorted by key
    size_t kernel_count;
    // The scheduler of threads/scheduler.py, and where the words of its state lie.
    void (*run)(int64_t *job);
    void (*serve)(int64_t state, int64_t thread);
    void (*quit)(int64_t state);
    struct {
        int threads, spins, mutex, condition, lock, unlock, wait, wake_all, queues;
    } state;
    int words_apart, spins, spins_when_crowded;
    // ARM cores as implementer << 12 | part, up to a zero.
    const uint32_t *in_order_cores, *armv8_0_cores;
};

extern const struct generated netlap_generated;
