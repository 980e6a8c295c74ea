#include "server/backends/cpu/host.h"

#include <cpuid.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/microkernel.h"
#include "proto/arithmetic.h"
#include "proto/cgroup.h"

enum { HUGE_PAGE = 2 * MIB };

static const char *model_name(void) {
    static unsigned words[3 * 4 + 1];
    for (unsigned *word = words, leaf = 0x80000002; leaf <= 0x80000004; leaf++, word += 4)
        __get_cpuid(leaf, &word[0], &word[1], &word[2], &word[3]);
    char *text = (char *)words + strspn((char *)words, " ");
    for (size_t end = strlen(text); end > 0 && text[end - 1] == ' '; end--)
        text[end - 1] = '\0';
    return text;
}

/* The published tables name a CPU by what its AMX can multiply. */
static const char *architecture(void) {
    enum { AMX_TILE = 1 << 24, AMX_FP16 = 1 << 21, AMX_TF32 = 1 << 6 };
    unsigned features = 0, later_features = 0, tile_features = 0, unused;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    __get_cpuid_count(7, 1, &later_features, &unused, &unused, &unused);
    __get_cpuid_count(0x1e, 1, &tile_features, &unused, &unused, &unused);
    if (!(features & AMX_TILE))
        return "x86_64";
    return tile_features & AMX_TF32    ? "intel_cpu_dmr"
           : later_features & AMX_FP16 ? "intel_cpu_gnr"
                                       : "intel_cpu_spr";
}

void host_describe(struct device_facts *facts) {
    static char uuid[40];
    unsigned signature = 0, unused;
    __get_cpuid(1, &signature, &unused, &unused, &unused);
    snprintf(uuid, sizeof uuid, "%08x-0000-8000-8000-000000000000", signature);
    facts->uuid = uuid;
    facts->model = model_name();
    facts->arch = architecture();
    facts->memory = usable_memory();
    facts->shares_memory = true;
}

int64_t host_l2_bytes(void) {
    int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return MAX(bytes, 256 * KIB);
}

void *pages_map(size_t size, bool huge) {
    size_t slack = huge && size >= HUGE_PAGE ? HUGE_PAGE : 0;
    if (size > PTRDIFF_MAX / 2)
        return NULL;
    size = round_up((int64_t)MAX(size, 1), sysconf(_SC_PAGESIZE));
    char *start = mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (!slack)
        return start;
    size_t before = -(uintptr_t)start % HUGE_PAGE;
    if (before)
        munmap(start, before);
    munmap(start + before + size, slack - before);
    madvise(start + before, size, MADV_HUGEPAGE);
    return start + before;
}

void pages_unmap(void *pages, size_t size) {
    if (pages)
        munmap(pages, size);
}
