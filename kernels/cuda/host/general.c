#include <math.h>
#include <stdio.h>

#include "kernels/cuda/host/codegen.h"
#include "kernels/cuda/host/traffic.h"

enum { TILE = 64, DEPTH = 16, THREADS = 256 };

static unsigned tiles_in(int64_t size) {
    return (unsigned)((size - 1) / TILE + 1);
}

/* In f32 multiply-adds. */
static double cost_of_product(jm_type sum, const struct gpu *gpu) {
    double real = type_part(sum) == JM_F64 ? gpu->f64_slowdown
                  : sum == JM_S32          ? 2
                  : type_is_integer(sum)   ? 8
                                           : 1;
    return type_is_complex(sum) ? 4 * real : real;
}

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    (void)kernel;
    struct entry *entry = &choice->entries[choice->entry_count++];
    *entry = (struct entry){.file = "general", .fused = true};
    snprintf(entry->name, sizeof entry->name, "general_%s", type_name(problem->sum_type));
    snprintf(entry->arguments, sizeof entry->arguments, "%s", type_name(problem->sum_type));

    double tiles =
        (double)problem->batch_count * ceil((double)problem->m / TILE) * ceil((double)problem->n / TILE);
    double step_cycles = 1900 + TILE * TILE * DEPTH / 128.0 * cost_of_product(problem->sum_type, gpu);
    double finish_cycles = 500 + TILE * TILE / 128.0 * program_cycles(problem->program, gpu);
    double tile_cycles = finish_cycles + ceil((double)problem->k / DEPTH) * step_cycles;
    double busy = ceil(tiles / gpu->multiprocessors) * tile_cycles / gpu->clock;
    choice->seconds = 4e-6 + fmax(busy, traffic_seconds(gpu, problem));
    snprintf(reason, CHOICE_REASON, "takes any type and layout, on the ordinary cores");
    return true;
}

static CUresult launch(const struct launch *launch) {
    const struct problem *problem = launch->problem;
    unsigned down = tiles_in(problem->m), across = tiles_in(problem->n);
    void *parameters[] = {(void *)launch->job, &down, &across};
    return driver.cuLaunchKernel(launch->functions[0], (unsigned)problem->batch_count * down * across, 1, 1,
                                 THREADS, 1, 1, 0, launch->stream, parameters, NULL);
}

#define ROW(a_type, b_type) \
    { .name = "cuda_general", .a = JM_##a_type, .b = JM_##b_type }

static const struct gpu_kernel kernels[] = {
    ROW(F64, F64),   ROW(F32, F32),   ROW(F16, F16),   ROW(BF16, BF16), ROW(E4M3, E4M3), ROW(E4M3, E5M2),
    ROW(E5M2, E4M3), ROW(E5M2, E5M2), ROW(S8, S8),     ROW(S8, U8),     ROW(U8, S8),     ROW(U8, U8),
    ROW(S16, S16),   ROW(U16, U16),   ROW(S32, S32),   ROW(U32, U32),   ROW(S64, S64),   ROW(U64, U64),
    ROW(C32, C32),   ROW(C64, C64),   ROW(C128, C128),
};

const struct family general_family = {kernels, sizeof kernels / sizeof *kernels, choose, launch};
