// For a model with one float input and one float output: cc example.c -L. -lnetlap -lpthread -lm
#include <stdio.h>
#include <stdlib.h>

#include "netlap.h"

int main(int argc, char **argv) {
    netlap_model *model;
    netlap_status status = netlap_create(argv[argc - 1], 0, &model);
    if (status) return fprintf(stderr, "%s\n", netlap_message(status)), 1;
    float *input = calloc(1, netlap_input(model, 0).bytes), *output = malloc(netlap_output(model, 0).bytes);
    status = netlap_run(model, (const void *[]){input}, (void *[]){output});
    printf("%s[0] = %g\n", netlap_output(model, 0).name, output[0]);
    free(input), free(output), netlap_destroy(model);
    return status;
}
