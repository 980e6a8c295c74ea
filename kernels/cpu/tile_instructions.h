/* AMX's instructions. Tiles are named by literal numbers. The tests put a model in this file's place. */
#pragma once

#include <cpuid.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

static inline bool tiles_exist(void) {
    const unsigned bf16_tile_and_int8 = 1U << 22 | 1U << 24 | 1U << 25;
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
           (edx & bf16_tile_and_int8) == bf16_tile_and_int8;
}

/* Returns 0, or why Linux refuses. */
static inline int tiles_request(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0 ? 0 : errno;
}

#define TILES_CONFIGURE(config) __asm__ volatile("ldtilecfg %0" : : "m"(*(config)))
#define TILES_RELEASE() __asm__ volatile("tilerelease")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_LOAD(tile, from, pitch) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile : : "r"(from), "r"(pitch) : "memory")
#define TILE_STREAM(tile, from, pitch) \
    __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #tile : : "r"(from), "r"(pitch) : "memory")
#define TILE_STORE(tile, to, pitch) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"(pitch) : "memory")
#define TILE_MULTIPLY(instruction, sums, a, b) \
    __asm__ volatile(#instruction " %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
