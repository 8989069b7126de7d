// What netlap-run needs beyond netlap.h.
#pragma once
#include <stdbool.h>

#include "model_file.h"
#include "netlap.h"

enum { NETLAP_MAX_THREADS = 1024 };

// `cpus` has one for each thread, or is null. The caller pins itself.
netlap_status netlap_create_on(const char *path, int threads, const int *cpus, netlap_model **model);

// Launches first..stop, on the arrays of the latest netlap_run.
void netlap_run_launches(netlap_model *model, uint64_t first, uint64_t stop);

const struct header *netlap_header(const netlap_model *model);
const struct plan *netlap_plan(const netlap_model *model);
const void *netlap_at(const netlap_model *model, uint64_t place);

// cpu.c
extern const char *const netlap_feature_names[];  // all that can be asked for, up to a null
bool netlap_has_feature(const char *name, size_t length);
bool netlap_core_is_among(int cpu, const uint32_t *cores);
// The number that a file such as "cpufreq/cpuinfo_max_freq" holds for a CPU, or 0.
uint64_t netlap_cpu_number(int cpu, const char *file);
