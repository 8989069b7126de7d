// One round, in a process of its own: load, check, warm up and time, as measure/worker/ does in Python.
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

enum { MOST_TURNS = 15, MOST_IN_A_TURN = 100, FEWEST_PROFILES = 3, MOST_PROFILES = 50 };
static const double TURN_S = 0.2, STILL_FALLING = 0.98, FILES_EVERY_S = 1;

struct series {
    double *ms, *starts_s;
    size_t count;
};

// The process ends with its round, and so frees all of this.
static struct {
    const struct order *order;
    struct outcome outcome;
    netlap_model *model;
    const struct check_file *check;
    const void **inputs;
    void **outputs, *given;
    struct series warmup, timed;
    double due_s, files_due_s;
} the;

__attribute__((format(printf, 2, 3))) static bool fail(const char *status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(the.outcome.message, sizeof the.outcome.message, format, values);
    va_end(values);
    the.outcome.status = status;
    return false;
}

static bool succeeded(netlap_status status) {
    const char *word = status == NETLAP_OUT_OF_MEMORY     ? "out of memory"
                       : status == NETLAP_UNSUPPORTED_CPU ? "unsupported"
                                                          : "error";
    return !status || fail(word, "%s", netlap_message(status));
}

// A line such as "MemAvailable: 123 kB", or NAN.
static double bytes_in(const char *path, const char *name) {
    char line[128];
    double bytes = NAN;
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, name, strlen(name))) bytes = 1024 * atof(line + strlen(name));
    if (file) fclose(file);
    return bytes;
}

static void sleep_s(double seconds) {
    struct timespec span = {(time_t)seconds, (long)(1e9 * (seconds - floor(seconds)))};
    if (seconds > 0) nanosleep(&span, NULL);
}

static double cpu_s(void) { return (double)clock() / CLOCKS_PER_SEC; }

static void evict(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file >= 0) fsync(file), posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), close(file);
}

static bool load(void) {
    const struct order *order = the.order;
    if (order->cold) evict(order->model);
    cpu_set_t own;
    for (int i = order->threads - 1; i >= 0; i--) {  // so each CPU is tried, and this thread ends on the first
        CPU_ZERO(&own);
        CPU_SET(order->cpus[i], &own);
        if (sched_setaffinity(0, sizeof own, &own)) return fail("unavailable", "CPU %d is not allowed", order->cpus[i]);
    }
    double began = now_s();
    if (!succeeded(netlap_create_on(order->model, order->threads, order->cpus, &the.model))) return false;
    double load_ms = 1e3 * (now_s() - began);
    if (!(the.check = open_check(order->check, the.model)))
        return fail("error", "its .check file is missing, damaged or another model's");
    if (!order->waits_for_parent) begin("facts"), put(",\"facts\":%s", check_facts(the.check)), end();

    // Weights that do not fit would be read from the disk again in every run.
    const struct plan *plan = netlap_plan(the.model);
    double needed = (double)(plan->weights_in_use + plan->arena_bytes), available = bytes_in("/proc/meminfo", "MemAvailable:");
    if (needed > available)
        return fail("out of memory", "it needs %.0f MB, and %.0f MB are available", needed / 1e6, available / 1e6);

    begin("progress");
    put_number("load_ms", load_ms), put_number("compile_ms", 0);
    put(",\"effective\":{\"device\":\"cpu\",\"threads\":%d,\"cpus\":[", order->threads);
    for (int i = 0; i < order->threads; i++) put("%s%d", i ? "," : "", order->cpus[i]);
    put("],\"details\":%s", (const char *)netlap_at(the.model, plan->details_at));
    put_text("precision", netlap_at(the.model, netlap_header(the.model)->precision_at));
    put_text("description", netlap_at(the.model, plan->description_at));
    put("}");
    end();
    return true;
}

static bool make_room(struct series *series, long most) {
    return (series->ms = malloc(8 * (size_t)most + 8)) && (series->starts_s = malloc(8 * (size_t)most + 8));
}

static bool allocate(void) {
    size_t inputs = netlap_input_count(the.model), outputs = netlap_output_count(the.model);
    bool enough = (the.inputs = calloc(inputs + 1, sizeof(void *))) && (the.outputs = calloc(outputs, sizeof(void *)));
    for (size_t i = 0; enough && i < inputs; i++) the.inputs[i] = check_input(the.check, i);
    for (size_t i = 0; enough && i < outputs; i++)
        enough = !posix_memalign(&the.outputs[i], 64, netlap_output(the.model, i).bytes);
    long warmup = the.order->warmup < 0 ? MOST_TURNS * MOST_IN_A_TURN : the.order->warmup;
    enough = enough && make_room(&the.warmup, warmup) && make_room(&the.timed, the.order->most);
    return enough || succeeded(NETLAP_OUT_OF_MEMORY);
}

static bool run(void) { return succeeded(netlap_run(the.model, the.inputs, the.outputs)); }

static bool is_right(void) {
    struct verdict verdict = judge(the.check, the.model, the.outputs);
    begin("progress");
    put(",\"check\":{\"verdict\":\"%s\"", verdict.word);
    if (*check_judge(the.check)) put_text("against", check_judge(the.check)), put_number("error", verdict.error);
    if (*verdict.message) put_text("message", verdict.message);
    put_number("tolerance", verdict.tolerance);
    put("}");
    end();
    memcpy(the.outcome.message, verdict.message, sizeof verdict.message);
    return strcmp(verdict.word, "wrong") || fail("wrong output", "%s", verdict.message);
}

static bool run_first(void) {
    double began = now_s();
    if (!run()) return false;
    begin("progress"), put_number("first_ms", 1e3 * (now_s() - began)), end();
    return is_right();
}

static bool read_input(const char *path) {
    size_t count = netlap_input_count(the.model), total = 0, got = 0;
    for (size_t i = 0; i < count; i++) total += netlap_input(the.model, i).bytes;
    char *next = the.given = malloc(total + 8 * count + 1);
    if (!next) return succeeded(NETLAP_OUT_OF_MEMORY);
    FILE *file = fopen(path, "rbe");
    if (!file) return fail("error", "%s: %s", path, strerror(errno));
    for (size_t i = 0; i < count; i++) {
        size_t bytes = netlap_input(the.model, i).bytes;
        got += fread(next, 1, bytes, file);
        the.inputs[i] = next;
        next += (bytes + 7) / 8 * 8;
    }
    bool has_more = fgetc(file) != EOF;
    fclose(file);
    return (got == total && !has_more) || fail("error", "%s must hold exactly the inputs' %zu bytes", path, total);
}

static bool write_output(const char *path) {
    FILE *file = fopen(path, "wbe");
    bool written = file;
    for (size_t i = 0; written && i < netlap_output_count(the.model); i++)
        written = fwrite(the.outputs[i], netlap_output(the.model, i).bytes, 1, file);
    if (file && fclose(file)) written = false;
    return written || fail("error", "%s: %s", path, strerror(errno));
}

static void send_files_if_due(void) {
    if (now_s() < the.files_due_s) return;
    send_files(changing_files);
    the.files_due_s = now_s() + FILES_EVERY_S;
}

// A late run moves the schedule, as a dropped frame does: there is no catching up.
static void wait_for_turn(void) {
    the.due_s = fmax(the.due_s, now_s());
    for (double left; (left = the.due_s - now_s()) > 0; sleep_s(fmin(left, FILES_EVERY_S)))
        if (left > FILES_EVERY_S) send_files_if_due();
    the.due_s += 1 / the.order->pace;
}

// Adds `most` samples, or `fewest` once `seconds` have passed.
static bool extend(struct series *series, long fewest, long most, double seconds) {
    double ended = now_s(), deadline = ended + seconds;
    for (long taken = 0; taken < most && (ended < deadline || taken < fewest); taken++) {
        send_files_if_due();
        if (the.order->pace > 0) wait_for_turn();
        double began = now_s();
        if (!run()) return false;
        ended = now_s();
        series->starts_s[series->count] = began;
        series->ms[series->count++] = fmax(1e3 * (ended - began), 1e-6);
    }
    return true;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(const double *values, size_t count) {
    double sorted[MOST_IN_A_TURN];
    qsort(memcpy(sorted, values, count * sizeof *values), count, sizeof *values, ascending);
    return (sorted[count / 2] + sorted[(count - 1) / 2]) / 2;
}

static bool warm_up(void) {
    struct series *series = &the.warmup;
    if (the.order->warmup >= 0) return extend(series, the.order->warmup, the.order->warmup, 0);
    for (int turn = 0; turn < MOST_TURNS; turn++) {
        size_t first = series->count;
        if (!extend(series, 1, MOST_IN_A_TURN, TURN_S)) return false;
        size_t half = (series->count - first) / 2;
        if (half < 2 || median(series->ms + series->count - half, half) >= STILL_FALLING * median(series->ms + first, half))
            break;
    }
    return true;
}

static void *die_with_the_connection(void *unused) {
    for (char byte; read(STDIN_FILENO, &byte, 1) > 0;) continue;
    _exit(1);
    return unused;
}

// Afterwards a thread listens, so that even a run that hangs ends when the parent gives it up.
static void wait_for_parent(void) {
    for (char byte = 0; byte != '\n';)
        if (read(STDIN_FILENO, &byte, 1) < 1) _exit(1);
    pthread_t listener;
    if (!pthread_create(&listener, NULL, die_with_the_connection, NULL)) pthread_detach(listener);
}

static bool take_samples(void) {
    const struct order *order = the.order;
    struct series *timed = &the.timed;
    sleep_s(order->cool_s);
    send_files(changing_files);
    begin("ready"), end();
    if (order->waits_for_parent) wait_for_parent();
    double began = now_s(), cpu_before = cpu_s();
    the.files_due_s = began + FILES_EVERY_S;
    if (!warm_up() || !extend(timed, order->fewest, order->most, order->seconds)) return false;
    double own_cpu_s = cpu_s() - cpu_before, first_s = timed->starts_s[0];
    send_files(changing_files);
    begin("timed");
    put(",\"runs\":%zu", the.warmup.count + timed->count);
    put_number("own_cpu_s", own_cpu_s), put_number("warmup_s", first_s - began);
    end();

    struct outcome *outcome = &the.outcome;
    outcome->min_ms = INFINITY;
    for (size_t i = 0; i < timed->count; i++) {
        outcome->min_ms = fmin(outcome->min_ms, timed->ms[i]), outcome->max_ms = fmax(outcome->max_ms, timed->ms[i]);
        outcome->avg_ms += timed->ms[i] / (double)timed->count;
        timed->starts_s[i] -= first_s;
    }
    begin("progress");
    put_numbers("warmup_ms", the.warmup.ms, the.warmup.count), put_numbers("samples_ms", timed->ms, timed->count);
    if (order->pace > 0) put_numbers("starts_s", timed->starts_s, timed->count);
    put_number("peak_memory_bytes", bytes_in("/proc/self/status", "VmHWM:"));
    end();
    return true;
}

static bool profile(void) {
    const struct plan *plan = netlap_plan(the.model), *first = netlap_at(the.model, netlap_header(the.model)->plans_at);
    const uint64_t *ends = netlap_at(the.model, plan->step_ends_at);
    int runs = (int)fmin(fmax(round(1e3 / the.outcome.avg_ms), FEWEST_PROFILES), MOST_PROFILES);
    double *means_ms = calloc(plan->steps, sizeof *means_ms);
    if (!means_ms) return succeeded(NETLAP_OUT_OF_MEMORY);
    for (int left = runs; left; left--) {
        for (uint64_t step = 0; step < plan->steps; step++) {
            double began = now_s();
            netlap_run_launches(the.model, step ? ends[step - 1] : 0, ends[step]);
            means_ms[step] += 1e3 * (now_s() - began) / runs;
        }
        begin("progress"), end();
    }
    begin("steps"), put(",\"plan\":%td,\"runs\":%d", plan - first, runs), put_numbers("ms", means_ms, plan->steps), end();
    free(means_ms);
    return true;
}

struct outcome measure(const struct order *order) {
    the.order = order;
    the.outcome.status = "ok";
    bool is_done = load() && allocate() && run_first() && (!order->input || read_input(order->input)) &&
                   take_samples() && (order->input || is_right()) && (!order->output || write_output(order->output)) &&
                   (!order->layers || profile());
    if (is_done) begin("done"), put(",\"value\":null"), end();
    else send_failure(the.outcome.status, the.outcome.message);
    netlap_destroy(the.model);
    return the.outcome;
}
