// Runs the .netlap files that were written with this library. Link with -lnetlap -lpthread -lm.
#ifndef NETLAP_H
#define NETLAP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct netlap_model netlap_model;

typedef enum {
    NETLAP_OK,
    NETLAP_BAD_ARGUMENT,
    NETLAP_NO_FILE,
    NETLAP_BAD_FILE,
    NETLAP_OTHER_LIBRARY,
    NETLAP_UNSUPPORTED_CPU,
    NETLAP_OUT_OF_MEMORY,
    NETLAP_BAD_INDEX,
} netlap_status;

// Its values lie one after another, in the model's own order of axes. The pointers last as long as the model.
typedef struct {
    const char *name;
    const char *type;  // as NumPy names it, such as "float32"
    size_t rank;
    const uint64_t *shape;
    size_t bytes;
} netlap_tensor;

// With 0 threads, there is one for each CPU that the caller may use. The file must stay as it is until the end.
netlap_status netlap_create(const char *path, int threads, netlap_model **model);

// The caller is one of the threads. Calls on one model must take turns, and no output may overlap an input.
netlap_status netlap_run(netlap_model *model, const void *const inputs[], void *const outputs[]);

void netlap_destroy(netlap_model *model);

int netlap_threads(const netlap_model *model);
size_t netlap_input_count(const netlap_model *model);
size_t netlap_output_count(const netlap_model *model);

// All zeros if there is no such tensor.
netlap_tensor netlap_input(const netlap_model *model, size_t index);
netlap_tensor netlap_output(const netlap_model *model, size_t index);

const char *netlap_message(netlap_status status);

#ifdef __cplusplus
}
#endif
#endif
