// Loads a model's file and runs it, as executable.py and threads/pool.py do for the JIT.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "generated.h"
#include "internal.h"

enum { HUGE_PAGE = 2 << 20, STACK_BYTES = 1 << 20 };

struct mapping {
    char *start;
    size_t bytes;
};

struct worker {
    netlap_model *model;
    pthread_t thread;
    int index, cpu;
};

struct netlap_model {
    struct mapping tables, weights, memory;
    const struct plan *plan;
    // These lie in `memory`. The kernels and the scheduler take every address as a 64-bit word.
    char *arena, *scratch;
    int64_t *state, *addresses, *faults;
    struct launch *launches;
    struct worker *workers;
    int threads, started;
    pthread_mutex_t mutex;
    pthread_cond_t condition;
};

static const struct generated *const generated = &netlap_generated;

#define WORD(address) ((int64_t)(uintptr_t)(address))

const void *netlap_at(const netlap_model *model, uint64_t place) { return model->tables.start + place; }
const struct header *netlap_header(const netlap_model *model) { return netlap_at(model, 0); }
const struct plan *netlap_plan(const netlap_model *model) { return model->plan; }

static uint32_t crc32(const unsigned char *data, size_t count) {
    uint32_t crc = ~0u;
    while (count--) {
        crc ^= *data++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

// A file of -1 gives zeros that can be written.
static bool map(struct mapping *mapping, int file, uint64_t offset, uint64_t bytes) {
    if (!bytes) return true;
    if (bytes > SIZE_MAX / 2) return false;
    int access = PROT_READ | (file < 0 ? PROT_WRITE : 0), kind = MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0);
    void *start = mmap(NULL, bytes, access, kind, file, (off_t)offset);
    if (start == MAP_FAILED) return false;
    *mapping = (struct mapping){start, bytes};
    if (bytes >= HUGE_PAGE) madvise(start, bytes, MADV_HUGEPAGE);  // only a wish
    return true;
}

static netlap_status read_tables(netlap_model *model, int file) {
    struct header header;
    size_t unsummed = offsetof(struct header, file_bytes);
    if (read(file, &header, sizeof header) != sizeof header || memcmp(header.magic, "netlap\0\1", 8) ||
        header.file_bytes != (uint64_t)lseek(file, 0, SEEK_END) || header.table_bytes < sizeof header ||
        header.table_bytes > header.file_bytes)
        return NETLAP_BAD_FILE;
    if (!map(&model->tables, file, 0, header.table_bytes)) return NETLAP_OUT_OF_MEMORY;
    bool is_whole = crc32(netlap_at(model, unsummed), header.table_bytes - unsummed) == header.checksum;
    return is_whole ? NETLAP_OK : NETLAP_BAD_FILE;
}

static bool has_features(const char *names) {
    for (size_t length; (length = strcspn(names, " ")); names += length + (names[length] == ' '))
        if (!netlap_has_feature(names, length)) return false;
    return true;
}

static bool any_core_is_among(const cpu_set_t *cpus, const uint32_t *cores) {
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus) && netlap_core_is_among(cpu, cores)) return true;
    return false;
}

// Some vendors' kernels list the first core's features for all, so a core known to lack them has a veto.
static const struct plan *choose_plan(const netlap_model *model, const cpu_set_t *cpus) {
    const struct header *header = netlap_header(model);
    const struct plan *plan = netlap_at(model, header->plans_at);
    bool in_order = any_core_is_among(cpus, generated->in_order_cores);
    bool vetoed = any_core_is_among(cpus, generated->armv8_0_cores);
    const struct plan *otherwise = NULL;  // code for in-order cores is right on any
    for (uint64_t left = header->plans; left; left--, plan++) {
        if (plan->most_threads < (uint64_t)model->threads || (plan->has_extensions && vetoed)) continue;
        if (!has_features(netlap_at(model, plan->features_at))) continue;
        if (in_order || !plan->is_for_in_order) return plan;
        if (!otherwise) otherwise = plan;
    }
    return otherwise;
}

// The place of the next piece of the model's memory, on a cache line that no other piece shares.
static uint64_t reserve(uint64_t *total, uint64_t bytes) {
    uint64_t place = *total;
    *total += (bytes + 127) / 128 * 128;
    return place;
}

static bool allocate(netlap_model *model, int file) {
    const struct plan *plan = model->plan;
    uint64_t total = 0, threads = (uint64_t)model->threads;
    uint64_t arena = reserve(&total, plan->arena_bytes);
    uint64_t scratch = reserve(&total, threads * plan->scratch_bytes);
    uint64_t state = reserve(&total, 8 * (generated->state.queues + threads * generated->words_apart));
    uint64_t addresses = reserve(&total, 8 * plan->slots), faults = reserve(&total, 8 * plan->faults);
    uint64_t launches = reserve(&total, plan->launches * sizeof(struct launch));
    uint64_t workers = reserve(&total, threads * sizeof(struct worker));
    uint64_t slack = total >= HUGE_PAGE ? HUGE_PAGE : 0;
    if (!map(&model->memory, -1, 0, total + slack)) return false;
    char *start = model->memory.start + (slack ? -(uintptr_t)model->memory.start % HUGE_PAGE : 0);
    model->arena = start + arena, model->scratch = start + scratch;
    model->state = (void *)(start + state), model->addresses = (void *)(start + addresses);
    model->faults = (void *)(start + faults), model->launches = (void *)(start + launches);
    model->workers = (void *)(start + workers);
    return map(&model->weights, file, netlap_header(model)->table_bytes + plan->weights_start, plan->weights_span);
}

static int by_key(const void *key, const void *kernel) {
    uint64_t a = *(const uint64_t *)key, b = ((const struct kernel *)kernel)->key;
    return (a > b) - (a < b);
}

static bool relocate(netlap_model *model) {
    const struct plan *plan = model->plan;
    const struct slot *slots = netlap_at(model, plan->slots_at);
    const void *regions[] = {NULL, model->arena, model->weights.start, model->faults};
    for (uint64_t i = 0; i < plan->slots; i++)
        if (slots[i].region < FIRST_PORT) model->addresses[i] = WORD(regions[slots[i].region]) + slots[i].offset;
    const struct launch *launches = netlap_at(model, plan->launches_at);
    for (uint64_t i = 0; i < plan->launches; i++) {
        const struct kernel *kernel =
            bsearch(&launches[i].kernel, generated->kernels, generated->kernel_count, sizeof *kernel, by_key);
        if (!kernel) return false;
        int64_t *arguments = model->addresses + launches[i].first_slot;
        model->launches[i] = (struct launch){WORD(kernel->code), WORD(arguments), launches[i].tasks};
    }
    return true;
}

static void *serve(void *argument) {
    const struct worker *worker = argument;
    if (worker->cpu >= 0) {
        cpu_set_t own;
        CPU_ZERO(&own);
        CPU_SET(worker->cpu, &own);
        sched_setaffinity(0, sizeof own, &own);
    }
    generated->serve(WORD(worker->model->state), worker->index);
    return NULL;
}

static bool start_threads(netlap_model *model, const int *cpus, bool crowded) {
    int64_t *state = model->state;
    state[generated->state.threads] = model->threads;
    state[generated->state.spins] = crowded ? generated->spins_when_crowded : generated->spins;
    state[generated->state.mutex] = WORD(&model->mutex);
    state[generated->state.condition] = WORD(&model->condition);
    state[generated->state.lock] = WORD(pthread_mutex_lock);
    state[generated->state.unlock] = WORD(pthread_mutex_unlock);
    state[generated->state.wait] = WORD(pthread_cond_wait);
    state[generated->state.wake_all] = WORD(pthread_cond_broadcast);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (int index = 1; index < model->threads; index++) {
        struct worker *worker = &model->workers[model->started];
        *worker = (struct worker){.model = model, .index = index, .cpu = cpus ? cpus[index] : -1};
        if (pthread_create(&worker->thread, &attributes, serve, worker)) break;
        model->started++;
    }
    pthread_attr_destroy(&attributes);
    return model->started == model->threads - 1;
}

static netlap_status load(netlap_model *model, int file, int threads, const int *cpus) {
    cpu_set_t in_use;
    CPU_ZERO(&in_use);
    for (int i = 0; cpus && i < threads; i++) CPU_SET(cpus[i], &in_use);
    if (!cpus) sched_getaffinity(0, sizeof in_use, &in_use);
    int count = CPU_COUNT(&in_use);
    model->threads = threads ? threads : count ? count : 1;
    netlap_status status = read_tables(model, file);
    if (status) return status;
    if (!(model->plan = choose_plan(model, &in_use))) return NETLAP_UNSUPPORTED_CPU;
    if (!allocate(model, file)) return NETLAP_OUT_OF_MEMORY;
    if (!relocate(model)) return NETLAP_OTHER_LIBRARY;
    return start_threads(model, cpus, model->threads > count) ? NETLAP_OK : NETLAP_OUT_OF_MEMORY;
}

netlap_status netlap_create_on(const char *path, int threads, const int *cpus, netlap_model **result) {
    if (!result) return NETLAP_BAD_ARGUMENT;
    *result = NULL;
    if (!path || threads < 0 || threads > NETLAP_MAX_THREADS) return NETLAP_BAD_ARGUMENT;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return errno == ENOMEM ? NETLAP_OUT_OF_MEMORY : NETLAP_NO_FILE;
    netlap_model *model = calloc(1, sizeof *model);
    if (model) pthread_mutex_init(&model->mutex, NULL), pthread_cond_init(&model->condition, NULL);
    netlap_status status = model ? load(model, file, threads, cpus) : NETLAP_OUT_OF_MEMORY;
    close(file);
    if (status) netlap_destroy(model);
    else *result = model;
    return status;
}

netlap_status netlap_create(const char *path, int threads, netlap_model **model) {
    return netlap_create_on(path, threads, NULL, model);
}

void netlap_run_launches(netlap_model *model, uint64_t first, uint64_t stop) {
    int64_t job[] = {WORD(model->state), first, WORD(model->launches), stop, WORD(model->scratch),
                     model->plan->scratch_bytes};
    generated->run(job);
}

netlap_status netlap_run(netlap_model *model, const void *const inputs[], void *const outputs[]) {
    if (!model || !outputs || (!inputs && netlap_input_count(model))) return NETLAP_BAD_ARGUMENT;
    const struct plan *plan = model->plan;
    const struct slot *slots = netlap_at(model, plan->slots_at);
    uint64_t first_output = netlap_input_count(model);
    for (uint64_t i = 0; i < plan->slots; i++) {
        if (slots[i].region < FIRST_PORT) continue;
        uint64_t port = slots[i].region - FIRST_PORT;
        const void *array = port < first_output ? inputs[port] : outputs[port - first_output];
        if (!array) return NETLAP_BAD_ARGUMENT;
        model->addresses[i] = WORD(array) + slots[i].offset;
    }
    netlap_run_launches(model, 0, plan->launches);
    netlap_status status = NETLAP_OK;
    for (uint64_t i = 0; i < plan->faults; i++)
        if (model->faults[i]) model->faults[i] = 0, status = NETLAP_BAD_INDEX;
    return status;
}

void netlap_destroy(netlap_model *model) {
    if (!model) return;
    if (model->started) generated->quit(WORD(model->state));
    for (int i = 0; i < model->started; i++) pthread_join(model->workers[i].thread, NULL);
    const struct mapping mappings[] = {model->memory, model->weights, model->tables};
    for (int i = 0; i < 3; i++)
        if (mappings[i].start) munmap(mappings[i].start, mappings[i].bytes);
    pthread_cond_destroy(&model->condition);
    pthread_mutex_destroy(&model->mutex);
    free(model);
}

int netlap_threads(const netlap_model *model) { return model->threads; }
size_t netlap_input_count(const netlap_model *model) { return netlap_header(model)->inputs; }
size_t netlap_output_count(const netlap_model *model) { return netlap_header(model)->outputs; }

static netlap_tensor tensor(const netlap_model *model, size_t index) {
    const struct port *port = (const struct port *)netlap_at(model, netlap_header(model)->ports_at) + index;
    return (netlap_tensor){netlap_at(model, port->name_at), netlap_at(model, port->type_at), port->rank,
                           netlap_at(model, port->shape_at), port->bytes};
}

netlap_tensor netlap_input(const netlap_model *model, size_t index) {
    return index < netlap_input_count(model) ? tensor(model, index) : (netlap_tensor){0};
}

netlap_tensor netlap_output(const netlap_model *model, size_t index) {
    return index < netlap_output_count(model) ? tensor(model, netlap_input_count(model) + index) : (netlap_tensor){0};
}

const char *netlap_message(netlap_status status) {
    switch (status) {
    case NETLAP_OK: return "ok";
    case NETLAP_BAD_ARGUMENT: return "an argument is null or out of range";
    case NETLAP_NO_FILE: return "the model's file cannot be opened";
    case NETLAP_BAD_FILE: return "the model's file is cut short, damaged, or of another kind or version";
    case NETLAP_OTHER_LIBRARY: return "the model's file belongs to another bundle, which has its kernels";
    case NETLAP_UNSUPPORTED_CPU: return "this CPU lacks instructions that all of the model's kernels need";
    case NETLAP_OUT_OF_MEMORY: return "the model does not fit in the memory or the address space";
    case NETLAP_BAD_INDEX: return "an index is outside its axis; check the inputs that it follows from";
    }
    return "unknown status";
}
