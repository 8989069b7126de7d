// run_model FILE THREADS <inputs >outputs. Every array ends at a forbidden page.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "netlap.h"

enum { PAGE = 1 << 16 };

static void *guarded(size_t bytes) {
    size_t room = (bytes + PAGE - 1) / PAGE * PAGE;
    char *start = mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + room, PAGE, PROT_NONE)) abort();
    return start + room - bytes;
}

int main(int count, char **words) {
    netlap_model *model;
    netlap_status status = netlap_create(words[1], atoi(words[count - 1]), &model);
    const void *inputs[64];
    void *outputs[64];
    for (size_t i = 0; !status && i < netlap_input_count(model); i++) {
        size_t bytes = netlap_input(model, i).bytes;
        void *array = guarded(bytes);
        if (fread(array, bytes, 1, stdin) != 1) abort();
        inputs[i] = array;
    }
    for (size_t i = 0; !status && i < netlap_output_count(model); i++) outputs[i] = guarded(netlap_output(model, i).bytes);
    if (!status) status = netlap_run(model, inputs, outputs);
    for (size_t i = 0; !status && i < netlap_output_count(model); i++)
        fwrite(outputs[i], netlap_output(model, i).bytes, 1, stdout);
    if (status) fputs(netlap_message(status), stderr);
    netlap_destroy(model);
    return status;
}
