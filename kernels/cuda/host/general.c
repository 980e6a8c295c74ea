#include <math.h>
#include <stdio.h>

#include "kernels/cuda/host/codegen.h"
#include "kernels/cuda/host/operand_layout.h"
#include "proto/arithmetic.h"

enum { TILE = 64, DEPTH = 16, THREADS = 256 };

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
    double k_block_cycles = 1900 + TILE * TILE * DEPTH / 128.0 * cost_of_product(problem->sum_type, gpu);
    double finish_cycles = 500 + TILE * TILE / 128.0 * program_cycles(problem->program, gpu);
    double tile_cycles = finish_cycles + ceil((double)problem->k / DEPTH) * k_block_cycles;
    double busy = ceil(tiles / gpu->multiprocessors) * tile_cycles / gpu->clock;
    choice->sum_order = 1;
    choice->seconds = 4e-6 + fmax(busy, traffic_seconds(gpu, problem));
    snprintf(reason, CHOICE_REASON, "takes any type and layout, on the ordinary cores");
    return true;
}

static CUresult launch(const struct launch *launch) {
    const struct problem *problem = launch->problem;
    unsigned down = divide_up(problem->m, TILE), across = divide_up(problem->n, TILE);
    void *parameters[] = {(void *)launch->job, &down, &across};
    return launch_in_turn(launch, launch->functions[0], (unsigned)problem->batch_count * down * across,
                          THREADS, 0, parameters);
}

static struct gpu_kernel kernels[TYPE_END * TYPE_END];
struct family general_family = {kernels, 0, choose, launch, NULL};

/* It takes every pair of types that can be multiplied. */
__attribute__((constructor)) static void list_pairs(void) {
    for (jm_type a = JM_F64; type_is_valid(a); a++)
        for (jm_type b = JM_F64; type_is_valid(b); b++)
            if (type_of_sum(a, b) != JM_TYPE_NONE)
                kernels[general_family.kernel_count++] =
                    (struct gpu_kernel){.name = "cuda_general", .a = a, .b = b};
}
