// netlap-run: times a bundle's models, for a person or for netlap on another computer.
#pragma once
#include <stdio.h>

#include "internal.h"

// What runner.py generates. Each list ends with a null.
extern const char *const bundled_models[], *const fixed_files[], *const changing_files[];

struct order {
    const char *model, *check;  // files
    const char *input, *output;
    int threads, cpus[NETLAP_MAX_THREADS];
    long warmup;  // runs, or -1 for as long as they get faster
    long fewest, most;
    double seconds;  // after which `fewest` runs are enough
    double pace, cool_s;
    bool cold, layers, waits_for_parent;
};

struct outcome {
    const char *status;  // as in result files
    char message[400];   // why it failed, or why its output could not be checked
    double min_ms, max_ms, avg_ms;
};

// round.c
struct outcome measure(const struct order *order);

// check.c
struct check_file;
struct verdict {
    const char *word;  // "right", "wrong" or "unchecked"
    char message[400];
    double error, tolerance;
};
const struct check_file *open_check(const char *path, const netlap_model *model);  // null if it does not fit
const char *check_facts(const struct check_file *check);
const char *check_judge(const struct check_file *check);
const void *check_input(const struct check_file *check, size_t index);
struct verdict judge(const struct check_file *check, const netlap_model *model, void *const outputs[]);

// messages.c: lines of docs/protocol.md. They go nowhere while `messages` is null.
extern FILE *messages;
double now_s(void);
void begin(const char *kind);
void put(const char *format, ...) __attribute__((format(printf, 1, 2)));
void put_text(const char *name, const char *text);
void put_number(const char *name, double value);
void put_numbers(const char *name, const double *values, size_t count);
void end(void);
void send_files(const char *const patterns[]);
void send_device(void);
void send_failure(const char *status, const char *message);
