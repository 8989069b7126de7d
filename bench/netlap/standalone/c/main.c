// benchdarknet's arguments and lines. With --device or --round it serves netlap instead; see docs/protocol.md.
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

static const char USAGE[] =
    "usage: netlap-run [LOOPS] [THREADS] [POWERSAVE] [GPU] [COOLING] [model=NAME] [input=FILE] [output=FILE] [log=FILE]\n\n"
    "Checks and times the bundle's networks, and prints min, max and avg in milliseconds.\n\n"
    "  LOOPS      timed runs of each network (default 4)\n"
    "  THREADS    default: one for each CPU that taskset and POWERSAVE allow\n"
    "  POWERSAVE  0 all cores (default), 1 the little ones, 2 the big ones\n"
    "  GPU        -1, since a bundle has only CPU kernels\n"
    "  COOLING    1 pauses 10 s before each network; 0 (default) and -1 do not\n"
    "  model=     only this one\n"
    "  input=     its inputs' raw values, one tensor after another; output= gets the outputs likewise\n"
    "  log=       adds every sample and the device's conditions to this file, for `netlap import`\n";

enum { LOOPS, THREADS, POWERSAVE, GPU, COOLING, POSITIONS };
static const struct {
    const char *name;
    long least, most;
} RANGES[POSITIONS] = {{"LOOPS", 1, 1000000}, {"THREADS", 1, NETLAP_MAX_THREADS}, {"POWERSAVE", 0, 2}, {"GPU", -1, 255}, {"COOLING", -1, 1}};
enum { WARMUP_RUNS = 3, COOLING_S = 10, EXIT_FAILED = 1, EXIT_USAGE = 2 };

static struct order order;

__attribute__((format(printf, 1, 2))) static _Noreturn void refuse(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("error: ", stderr), vfprintf(stderr, format, values), fputs("\n", stderr);
    va_end(values);
    exit(EXIT_USAGE);
}

// What follows "key=" in the word, or null.
static const char *value_of(const char *word, const char *key) {
    size_t length = strlen(key);
    return !strncmp(word, key, length) && word[length] == '=' ? word + length + 1 : NULL;
}

static uint64_t speeds[CPU_SETSIZE];

static int fastest_first(const void *first, const void *second) {
    int a = *(const int *)first, b = *(const int *)second;
    return speeds[a] == speeds[b] ? a - b : speeds[a] < speeds[b] ? 1 : -1;
}

// Capacity, or else frequency. Returns the speed up to which a core is little, or 0 if all are alike.
static uint64_t read_speeds(void) {
    const char *files[] = {"cpu_capacity", "cpufreq/cpuinfo_max_freq"};
    for (int measure = 0; measure < 2; measure++) {
        uint64_t slowest = UINT64_MAX, fastest = 0;
        for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            uint64_t speed = speeds[cpu] = netlap_cpu_number(cpu, files[measure]);
            if (speed && speed < slowest) slowest = speed;
            if (speed > fastest) fastest = speed;
        }
        if (fastest && slowest < fastest * 17 / 20) return slowest * 21 / 20;  // equal cores differ a little
    }
    return 0;
}

// Returns the POWERSAVE that is in force.
static long choose_cpus(long threads, long powersave) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) refuse("cannot read the CPU mask: %s", strerror(errno));
    uint64_t little = read_speeds();
    int cpus[CPU_SETSIZE], count = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && (!powersave || (little && speeds[cpu] <= little) == (powersave == 1)))
            cpus[count++] = cpu;
    if (!count) return choose_cpus(threads, 0);
    qsort(cpus, (size_t)count, sizeof *cpus, fastest_first);
    order.threads = threads ? (int)threads : count;
    for (int i = 0; i < order.threads; i++) order.cpus[i] = cpus[i % count];
    return powersave;
}

static void print_failure(const char *name, const char *status, const char *message) {
    fprintf(stderr, "%16s  %s: %s\n", name, status, message);
}

static _Noreturn void time_and_print(const char *name) {
    FILE *score = fopen("/proc/self/oom_score_adj", "we");  // so that the list outlives it
    if (score) fputs("1000", score), fclose(score);
    struct outcome outcome = measure(&order);
    if (strcmp(outcome.status, "ok")) print_failure(name, outcome.status, outcome.message), exit(EXIT_FAILED);
    fprintf(stderr, "%16s  min = %7.2f  max = %7.2f  avg = %7.2f\n", name, outcome.min_ms, outcome.max_ms, outcome.avg_ms);
    if (*outcome.message) fprintf(stderr, "warning: %s was not checked: %s\n", name, outcome.message);
    exit(EXIT_SUCCESS);
}

// In a process of its own, which may die.
static bool time_model(const char *folder, const char *name) {
    static char model[4096], check[4096];
    if (snprintf(model, sizeof model, "%s/%s.netlap", folder, name) >= (int)sizeof model ||
        snprintf(check, sizeof check, "%s/%s.check", folder, name) >= (int)sizeof check)
        refuse("the bundle's path is too long");
    order.model = model, order.check = check;
    begin("round");
    put_text("model", name);
    put(",\"unix_time\":%lld,\"loops\":%ld,\"warmup\":%ld,\"cool\":%g", (long long)time(NULL), order.most, order.warmup, order.cool_s);
    put(",\"own_input\":%s", order.input ? "true" : "false");
    end();
    int status;
    pid_t child = fork();
    if (!child) time_and_print(name);
    if (child < 0 || waitpid(child, &status, 0) < 0) refuse("cannot start a process: %s", strerror(errno));
    if (WIFEXITED(status)) return !WEXITSTATUS(status);
    bool was_killed = WTERMSIG(status) == SIGKILL;
    const char *word = was_killed ? "out of memory" : "crashed";
    const char *cause = was_killed ? "it was killed, as the kernel does for want of memory" : strsignal(WTERMSIG(status));
    print_failure(name, word, cause);
    put("\n");  // after whatever it was writing
    send_failure(word, cause);
    return false;
}

static void read_arguments(char **words, long numbers[], const char **model, const char **log) {
    const char *keys[] = {"model", "input", "output", "log"}, **values[] = {model, &order.input, &order.output, log};
    for (int position = 0; *words; words++) {
        if (!strcmp(*words, "-h") || !strcmp(*words, "--help")) fputs(USAGE, stderr), exit(EXIT_SUCCESS);
        if (strchr(*words, '=')) {
            int key = 0;
            while (key < 4 && !value_of(*words, keys[key])) key++;
            if (key == 4) refuse("unknown argument %s; there are model=, input=, output= and log=", *words);
            if (*values[key]) refuse("%s= is given twice", keys[key]);
            *values[key] = value_of(*words, keys[key]);
            continue;
        }
        if (position == POSITIONS) refuse("unexpected argument '%s'; see netlap-run -h", *words);
        char *rest;
        long number = strtol(*words, &rest, 10), least = RANGES[position].least, most = RANGES[position].most;
        if (*rest || rest == *words || number < least || number > most)
            refuse("%s must be a whole number from %ld to %ld, not '%s'", RANGES[position].name, least, most, *words);
        numbers[position++] = number;
    }
    if (numbers[GPU] >= 0) refuse("a bundle has only CPU kernels, so GPU must be -1");
}

static void require_bundled(const char *model) {
    for (const char *const *name = bundled_models; *name; name++)
        if (!strcmp(*name, model)) return;
    fprintf(stderr, "error: the bundle has no model '%s', only:", model);
    for (const char *const *name = bundled_models; *name; name++) fprintf(stderr, " %s", *name);
    fputs("\n", stderr), exit(EXIT_USAGE);
}

static int run_list(char **words) {
    long numbers[POSITIONS] = {[LOOPS] = 4, [GPU] = -1};
    const char *model = NULL, *log = NULL;
    read_arguments(words, numbers, &model, &log);
    if (model) require_bundled(model);
    if ((order.input || order.output) && !model && *bundled_models && bundled_models[1])
        refuse("input= and output= are for one model; name it with model=");
    if (log && !(messages = fopen(log, "ae"))) refuse("%s: %s", log, strerror(errno));
    static char folder[4096];
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0) refuse("cannot find the bundle: is /proc mounted?");
    *strrchr(folder, '/') = 0;

    long powersave = choose_cpus(numbers[THREADS], numbers[POWERSAVE]);
    order.fewest = order.most = numbers[LOOPS];
    order.warmup = WARMUP_RUNS, order.cool_s = numbers[COOLING] == 1 ? COOLING_S : 0;
    fprintf(stderr, "loop_count = %ld\nnum_threads = %d\npowersave = %ld\ngpu_device = -1\n", order.most, order.threads, powersave);
    if (numbers[COOLING]) fprintf(stderr, "cooling_down = %ld\n", numbers[COOLING]);
    if (powersave != numbers[POWERSAVE])
        fprintf(stderr, "note: powersave %ld is not applied: no such core is allowed\n", numbers[POWERSAVE]);
    send_device();
    bool all_timed = true;
    for (const char *const *name = bundled_models; *name; name++)
        if (!model || !strcmp(*name, model)) all_timed &= time_model(folder, *name);
    return all_timed ? EXIT_SUCCESS : EXIT_FAILED;
}

// The words are netlap's own: MODEL CHECK WARMUP FEWEST MOST SECONDS PACE COLD LAYERS CPU...
static int serve_round(int count, char **words) {
    enum { FIRST_CPU = 9 };
    if (count <= FIRST_CPU || count > FIRST_CPU + NETLAP_MAX_THREADS) refuse("--round is for netlap's own use");
    order = (struct order){.model = words[0], .check = words[1], .warmup = atol(words[2]), .fewest = atol(words[3]),
                           .most = atol(words[4]), .seconds = atof(words[5]), .pace = atof(words[6]),
                           .cold = atoi(words[7]), .layers = atoi(words[8]), .threads = count - FIRST_CPU,
                           .waits_for_parent = true};
    for (int i = 0; i < order.threads; i++) order.cpus[i] = atoi(words[FIRST_CPU + i]);
    begin("started"), end();
    int folder = open(".", O_RDONLY | O_CLOEXEC);  // one round at a time, whoever asks
    flock(folder, LOCK_EX);                        // in silence, so the parent's timeout limits the wait
    measure(&order);
    return EXIT_SUCCESS;
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "--device")) return messages = stdout, send_device(), EXIT_SUCCESS;
    if (count > 1 && !strcmp(words[1], "--round")) return messages = stdout, serve_round(count - 2, words + 2);
    return run_list(words + 1);
}
