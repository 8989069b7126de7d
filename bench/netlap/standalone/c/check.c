// Holds outputs to the values and limits that were worked out on the PC. check_file.py writes the file.
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runner.h"

// One for each input, of which only the place counts, and then one for each output.
struct entry {
    uint64_t values_at;  // an input as it is; an output as floats
    uint64_t scores_at, outer, count, inner;  // if the values are places along the middle axis of these
    double floor;        // if above 0, logarithms are compared, of no less than this
    double most_difference, most_distance, most_unequal;  // the largest, the Euclidean, and a count
    double scale, tolerance;
};

struct check_file {
    char magic[8];
    uint64_t bytes, model_checksum;
    uint64_t facts_at, judge_at, why_unchecked_at;  // texts, of which the first is JSON
    struct entry entries[];
};

static const void *at(const struct check_file *check, uint64_t place) { return (const char *)check + place; }

const char *check_facts(const struct check_file *check) { return at(check, check->facts_at); }
const char *check_judge(const struct check_file *check) { return at(check, check->judge_at); }
const void *check_input(const struct check_file *check, size_t i) { return at(check, check->entries[i].values_at); }

static size_t count_of(netlap_tensor tensor) {
    size_t count = 1;
    for (size_t axis = 0; axis < tensor.rank; axis++) count *= tensor.shape[axis];
    return count;
}

static bool holds(const struct check_file *check, uint64_t place, uint64_t bytes) {
    return place % 8 == 0 && place <= check->bytes && bytes <= check->bytes - place;
}

static bool fits(const struct check_file *check, const netlap_model *model) {
    size_t inputs = netlap_input_count(model), ports = inputs + netlap_output_count(model);
    bool sound = check->model_checksum == netlap_header(model)->checksum &&
                 holds(check, sizeof *check, ports * sizeof(struct entry)) && holds(check, check->facts_at, 1) &&
                 holds(check, check->judge_at, 1) && holds(check, check->why_unchecked_at, 1) &&
                 !*(const char *)at(check, check->bytes - 1);
    for (size_t i = 0; sound && i < ports; i++) {
        size_t bytes = i < inputs ? netlap_input(model, i).bytes : 4 * count_of(netlap_output(model, i - inputs));
        const struct entry *entry = &check->entries[i];
        sound = holds(check, entry->values_at, bytes) &&
                holds(check, entry->scores_at, 4 * entry->outer * entry->count * entry->inner);
    }
    return sound;
}

const struct check_file *open_check(const char *path, const netlap_model *model) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    off_t bytes = lseek(file, 0, SEEK_END);
    const struct check_file *check = mmap(NULL, (size_t)bytes, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (check == MAP_FAILED || bytes < (off_t)sizeof *check || memcmp(check->magic, "nlcheck\1", 8)) return NULL;
    return check->bytes == (uint64_t)bytes && fits(check, model) ? check : NULL;
}

// As a float, like the expected value.
static float value_at(const void *values, size_t index, char kind, size_t width) {
    if (kind == 'f') return ((const float *)values)[index];
    uint64_t bits = 0;
    memcpy(&bits, (const char *)values + index * width, width);
    int unused = 64 - 8 * (int)width;
    return kind == 'i' ? (float)((int64_t)(bits << unused) >> unused) : (float)bits;
}

// A place stands for its score, so that a tie may fall either way.
static float score_at(const struct check_file *check, const struct entry *entry, size_t index, size_t places, double place) {
    if (place < 0 || place >= (double)entry->count) return NAN;
    const float *scores = at(check, entry->scores_at);
    uint64_t outer = index / (places / entry->outer);
    return scores[(outer * entry->count + (uint64_t)place) * entry->inner + index % entry->inner];
}

struct verdict judge(const struct check_file *check, const netlap_model *model, void *const outputs[]) {
    const char *why_unchecked = at(check, check->why_unchecked_at);
    struct verdict verdict = {.word = *why_unchecked ? "unchecked" : "right", .error = 0, .tolerance = NAN};
    snprintf(verdict.message, sizeof verdict.message, "%s", why_unchecked);
    for (size_t port = 0; port < netlap_output_count(model); port++) {
        netlap_tensor tensor = netlap_output(model, port);
        const struct entry *entry = &check->entries[netlap_input_count(model) + port];
        const float *expected = at(check, entry->values_at);
        size_t count = count_of(tensor), width = tensor.bytes / count, unequal = 0;
        double largest = 0, squares = 0;
        bool spoilt = false;
        for (size_t i = 0; i < count; i++) {
            double value = value_at(outputs[port], i, tensor.type[0], width);
            if (entry->scores_at) value = score_at(check, entry, i, count, value);
            if (!isfinite(expected[i])) continue;
            spoilt |= !isfinite(value);
            double difference = fabs((entry->floor > 0 ? log(fmax(value, entry->floor)) : value) - expected[i]);
            largest = fmax(largest, difference), squares += difference * difference, unequal += difference > 0;
        }
        bool wrong = spoilt || largest > entry->most_difference || sqrt(squares) > entry->most_distance ||
                     (double)unequal > entry->most_unequal;
        if (wrong || largest / entry->scale >= verdict.error)
            verdict.error = largest / entry->scale, verdict.tolerance = entry->tolerance;
        if (!wrong) continue;
        verdict.word = "wrong";
        const char *form = spoilt ? "output '%.200s' holds NaN or infinity" : "output '%.200s' is off by %.2g";
        snprintf(verdict.message, sizeof verdict.message, form, tensor.name, verdict.error);
        break;
    }
    return verdict;
}
