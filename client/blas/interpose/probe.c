#include "client/blas/interpose/probe.h"

#include <cpuid.h>
#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/blas/interpose/binding.h"
#include "client/blas/interpose/own.h"
#include "client/blas/level3/product.h"
#include "client/blas/runtime/rate_cache.h"
#include "proto/clock.h"

/* The gemm that the routine's own library would call. */
struct gemm {
    struct origin origin;
    jm_type type;
    const void *function;
};

static struct gemm gemm_beside(const struct call *call, const struct binding *binding) {
    struct gemm gemm = {call->origin, routines[call->routine].type, NULL};
    gemm.origin.caller = binding->function;
    struct request request = {.kind = GEMM, .type = gemm.type};
    struct arguments arguments;
    struct call like = call_from_request(gemm.origin, &request, &arguments);
    struct binding spare;
    gemm.function = binding->function ? binding_for(&like, &spare)->function : NULL;
    return gemm;
}

/* The width of integers */

enum { PAGE = 4096, PLACES_TRIED = 16 };

/* In elements of any type, a multiple of this has no bit set among the low 32. */
#define FAR_BYTES ((int64_t)sizeof(double complex) << 32)

/* Squares a 1 x 2 matrix whose pitch is 1 in its low 32 bits. So its second element is either a 0 beside the
 * first, or a 1 on a page far away. The call is valid either way; an invalid one might end the program. */
static int width_from_pages(const struct gemm *gemm, char *near, char *far) {
    jm_type type = gemm->type;
    far += type_size(type);
    write_number(far, type, 1);
    union number result = {.wide = 0};
    struct matrix a = {near, type, false, false, 1, 2, (far - near) / type_size(type)};
    struct product probe = {a, transposed(a), {(char *)&result, type, false, false, 1, 1, 1}, .alpha = 1};
    product_run(own_library(&gemm->origin), probe);
    return read_number(&result, type) == 1 ? 8 : 4;
}

static char *map_page(char *wish) {
    return mmap(wish, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static int find_width(struct gemm gemm) {
    char *first = gemm.function ? map_page(NULL) : MAP_FAILED;
    if (first == MAP_FAILED)
        return 0;
    int width = 0;
    for (int i = 1; !width && i <= PLACES_TRIED; i++) {
        char *wish = (intptr_t)first > i * FAR_BYTES ? first - i * FAR_BYTES : first + i * FAR_BYTES;
        char *other = map_page(wish);
        if (other == wish) /* mid-page, since a BLAS may load whole vectors round an element */
            width = width_from_pages(&gemm, (wish < first ? wish : first) + PAGE / 2,
                                     (wish < first ? first : wish) + PAGE / 2);
        if (other != MAP_FAILED)
            munmap(other, PAGE);
    }
    munmap(first, PAGE);
    return width;
}

int probe_width(const struct call *call) {
    if (family_widths[call->origin.family])
        return family_widths[call->origin.family];
    struct binding spare, *binding = binding_for(call, &spare);
    if (!binding->width)
        binding->width = binding->function ? find_width(gemm_beside(call, binding)) : 4;
    return binding->width;
}

/* The rate */

/* Optimised BLAS run this size on one thread, in microseconds, so the best of many tries escapes any load. */
enum { PROBE_SIZE = 48, MOST_TRIES = 200 };
#define PROBE_NS (2 * MILLISECOND)

static double measure_rate(const void *argument) {
    const struct gemm *gemm = argument;
    size_t bytes = (size_t)PROBE_SIZE * PROBE_SIZE * (size_t)type_size(gemm->type);
    char *memory = malloc(2 * bytes);
    if (!memory)
        return INFINITY;
    memset(memory, 0x3f, 2 * bytes); /* an ordinary number in every type */
    struct matrix square = {memory, gemm->type, false, false, PROBE_SIZE, PROBE_SIZE, PROBE_SIZE};
    struct product probe = {.a = square, .b = square, .c = square, .alpha = 1};
    probe.c.data += bytes;
    uint64_t best = FOREVER;
    for (uint64_t tries = 0; tries < 4 || (tries < MOST_TRIES && tries * best < PROBE_NS); tries++) {
        uint64_t started = now_ns();
        product_run(own_library(&gemm->origin), probe);
        uint64_t took = now_ns() - started;
        best = MIN(best, took);
    }
    free(memory);
    return flops_of(gemm->type, product_cost(&probe).terms) / (double)best * SECOND;
}

/* A rate belongs to one build of a library on one model of processor. */
static double find_rate(struct gemm gemm) {
    Dl_info library;
    struct stat file = {0};
    if (!gemm.function || !dladdr(gemm.function, &library))
        return INFINITY;
    stat(library.dli_fname, &file);
    unsigned model, unused;
    __cpuid(1, model, unused, unused, unused);
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%.150s-%jx-%jx-%x-%s", basename(library.dli_fname), (uintmax_t)file.st_size,
             (uintmax_t)file.st_mtime, model, type_name(gemm.type));
    return cached_rate(name, measure_rate, &gemm);
}

double probe_core_rate(const struct call *call) {
    struct binding spare, *binding = binding_for(call, &spare);
    if (binding->core_rate == 0)
        binding->core_rate = find_rate(gemm_beside(call, binding));
    return binding->core_rate;
}
