// Lines of JSON for netlap, which alone interprets the kernel's files that they carry.
#include <fcntl.h>
#include <glob.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

FILE *messages;

double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void put(const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (messages) vfprintf(messages, format, values);
    va_end(values);
}

void begin(const char *kind) { put("{\"protocol\":1,\"kind\":\"%s\"", kind); }

void end(void) {
    put("}\n");
    if (messages && fflush(messages)) {
        perror("error: cannot write the log");
        _exit(2);
    }
}

// The kernel's files need not be UTF-8, so bytes beyond ASCII go as if they were Latin-1.
static void put_string(const char *text, size_t length) {
    put("\"");
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        put(byte < ' ' || byte > '~' || byte == '"' || byte == '\\' ? "\\u%04x" : "%c", byte);
    }
    put("\"");
}

void put_text(const char *name, const char *text) {
    put(",\"%s\":", name);
    put_string(text, strlen(text));
}

void put_number(const char *name, double value) {
    if (isfinite(value)) put(",\"%s\":%.12g", name, value);
    else put(",\"%s\":null", name);
}

void put_numbers(const char *name, const double *values, size_t count) {
    put(",\"%s\":[", name);
    for (size_t i = 0; i < count; i++) put("%s%.6f", i ? "," : "", values[i]);
    put("]");
}

// One that cannot be read is sent empty, as netlap would find it.
static void put_file(const char *path) {
    static char text[1 << 16];
    size_t length = 0;
    int file = open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t got; file >= 0 && (got = read(file, text + length, sizeof text - length)) > 0;) length += (size_t)got;
    if (file >= 0) close(file);
    put_string(path, strlen(path));
    put(":");
    put_string(text, length);
}

void send_files(const char *const patterns[]) {
    if (!messages) return;
    const char *separator = "";
    begin("files");
    put_number("time_s", now_s());
    put(",\"files\":{");
    for (; *patterns; patterns++) {
        glob_t found;
        if (glob(*patterns, GLOB_NOSORT, NULL, &found)) continue;
        for (size_t i = 0; i < found.gl_pathc; i++, separator = ",") put("%s", separator), put_file(found.gl_pathv[i]);
        globfree(&found);
    }
    put("}");
    end();
}

void send_device(void) {
    struct utsname names;
    const char *separator = "";
    uname(&names);
    begin("device");
    put_text("host", names.nodename), put_text("architecture", names.machine), put_text("kernel", names.release);
    put(",\"bits\":%zu,\"page_bytes\":%ld,\"features\":[", 8 * sizeof(void *), sysconf(_SC_PAGESIZE));
    for (const char *const *name = netlap_feature_names; *name; name++)
        if (netlap_has_feature(*name, strlen(*name))) put("%s\"%s\"", separator, *name), separator = ",";
    put("]");
    end();
    send_files(fixed_files);
    send_files(changing_files);
}

void send_failure(const char *status, const char *message) {
    begin("failed");
    put_text("status", status), put_text("message", message);
    end();
}
