// A .netlap file, which model_file.py writes: tables, and then weights. All words are little-endian.
// A member that ends in _at is a place in the file. Texts end with a zero.
#pragma once
#include <stdint.h>

struct header {
    char magic[8];
    uint64_t checksum;  // the CRC-32 of the tables, from the next member on
    uint64_t file_bytes, table_bytes;
    uint64_t inputs, outputs, plans;
    uint64_t precision_at, ports_at, plans_at;
};

struct port {
    uint64_t name_at, type_at, rank, shape_at, bytes;
};

// A device runs the first plan that suits it.
struct plan {
    uint64_t most_threads;
    uint64_t features_at;  // LLVM's names for what the CPU must have, with spaces between
    uint64_t has_extensions, is_for_in_order;
    uint64_t description_at, details_at;  // the second is JSON
    uint64_t launches, launches_at;
    uint64_t slots, slots_at;
    uint64_t steps, step_ends_at;                           // for each step, the launch after its last
    uint64_t weights_start, weights_span, weights_in_use;  // in bytes, from the end of the tables
    uint64_t arena_bytes, scratch_bytes, faults;
};

// As in the scheduler's table, where the first two become addresses.
struct launch {
    uint64_t kernel, first_slot, tasks;
};

// An argument of a kernel. The inputs and then the outputs are the regions from FIRST_PORT on.
enum region { NOTHING, ARENA, WEIGHTS, FAULTS, FIRST_PORT };
struct slot {
    uint64_t region, offset;
};
