// What this device's CPU can do, and what its kernel allows. It asks as backends/cpu/host.py does.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "internal.h"

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
enum { AVX = 0x6, AVX512 = 0xe6, AMX = 0x60000 };  // the registers that the kernel must save
enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };

// Name, leaf, subleaf, register, bit, saved state.
#define FEATURES(X)                                                                                       \
    X("avx2", 7, 0, EBX, 5, AVX) X("fma", 1, 0, ECX, 12, AVX) X("f16c", 1, 0, ECX, 29, AVX)               \
    X("bmi", 7, 0, EBX, 3, 0) X("bmi2", 7, 0, EBX, 8, 0) X("movbe", 1, 0, ECX, 22, 0)                     \
    X("lzcnt", 0x80000001, 0, ECX, 5, 0) X("avxvnni", 7, 1, EAX, 4, AVX)                                  \
    X("avx512f", 7, 0, EBX, 16, AVX512) X("avx512dq", 7, 0, EBX, 17, AVX512)                              \
    X("avx512cd", 7, 0, EBX, 28, AVX512) X("avx512bw", 7, 0, EBX, 30, AVX512)                             \
    X("avx512vl", 7, 0, EBX, 31, AVX512) X("avx512vbmi", 7, 0, ECX, 1, AVX512)                            \
    X("avx512vnni", 7, 0, ECX, 11, AVX512) X("avx512bf16", 7, 1, EAX, 5, AVX512)                          \
    X("amx-bf16", 7, 0, EDX, 22, AMX) X("amx-tile", 7, 0, EDX, 24, AMX) X("amx-int8", 7, 0, EDX, 25, AMX)

static bool has(unsigned leaf, unsigned subleaf, int place, int bit, unsigned state) {
    unsigned found[4], saved, high;
    if (!__get_cpuid_count(leaf, subleaf, found, found + 1, found + 2, found + 3)) return false;
    if (!(found[place] >> bit & 1)) return false;
    if (!state) return true;
    if (!has(1, 0, ECX, 27, 0)) return false;  // without it, xgetbv is illegal too
    __asm__("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    return (saved & state) == state && (state != AMX || !syscall(ARCH_PRCTL, REQUEST_PERMISSION, TILE_DATA));
}

#elif defined(__riscv)
#define FEATURES(X) X("v", 0) X("zvl128b", 128) X("zvl256b", 256)

// Linux sets the bit only for version 1.0, and only if the process may use it.
static bool has(unsigned long bits) {
    unsigned long bytes;
    if (!(getauxval(AT_HWCAP) >> ('V' - 'A') & 1)) return false;
    __asm__ volatile("csrr %0, 0xc22" : "=r"(bytes));  // vlenb
    return 8 * bytes >= bits;
}

#else
#if defined(__aarch64__)
#define FEATURES(X) X("fullfp16", AT_HWCAP, 10) X("dotprod", AT_HWCAP, 20) X("bf16", AT_HWCAP2, 14)
#else
#define FEATURES(X) X("neon", AT_HWCAP, 12)
#endif

static bool has(unsigned long entry, int bit) { return getauxval(entry) >> bit & 1; }
#endif

#define NAME(name, ...) name,
const char *const netlap_feature_names[] = {FEATURES(NAME) NULL};

bool netlap_has_feature(const char *wanted, size_t length) {
#define ASK(name, ...) \
    if (strlen(name) == length && !memcmp(name, wanted, length)) return has(__VA_ARGS__);
    FEATURES(ASK)
    return false;
}

uint64_t netlap_cpu_number(int cpu, const char *file) {
    char path[128], text[32] = "";
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/%s", cpu, file);
    FILE *stream = fopen(path, "re");
    if (!stream) return 0;
    bool was_read = fgets(text, sizeof text, stream);
    fclose(stream);
    return was_read ? strtoull(text, NULL, 0) : 0;
}

bool netlap_core_is_among(int cpu, const uint32_t *cores) {
    uint64_t midr = netlap_cpu_number(cpu, "regs/identification/midr_el1");
    for (; *cores; cores++)
        if (*cores == ((midr >> 24 & 0xff) << 12 | (midr >> 4 & 0xfff))) return true;
    return false;
}
