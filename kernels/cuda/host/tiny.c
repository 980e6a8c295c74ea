#include <math.h>
#include <stdio.h>

#include "kernels/cuda/host/codegen.h"
#include "kernels/cuda/host/operand_layout.h"
#include "proto/arithmetic.h"

enum { THREADS = 256, WAVE_THREADS = 512, CACHED_SIDE = 16 };

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    double elements = (double)problem->batch_count * (double)problem->m * (double)problem->n;
    if (elements > INT32_MAX) {
        snprintf(reason, CHOICE_REASON, "the result has too many elements for a thread each");
        return false;
    }
    struct entry *entry = &choice->entries[choice->entry_count++];
    *entry = (struct entry){.file = "tiny", .fused = true};
    snprintf(entry->name, sizeof entry->name, "tiny_%s", type_name(kernel->a));
    snprintf(entry->arguments, sizeof entry->arguments, "%s", type_name(kernel->a));

    /* In larger matrices a warp's loads may each touch 32 lines. */
    double term_cycles = problem->m <= CACHED_SIDE && problem->n <= CACHED_SIDE ? 100 : 1000;
    if (kernel->a == JM_F64)
        term_cycles += WAVE_THREADS / 128.0 * gpu->f64_slowdown;
    double wave_cycles = 1200 + (double)problem->k * term_cycles +
                         WAVE_THREADS / 128.0 * program_cycles(problem->program, gpu);
    double busy = ceil(elements / WAVE_THREADS / gpu->multiprocessors) * wave_cycles / gpu->clock;
    choice->sum_order = 1;
    choice->seconds = 2.5e-6 + fmax(busy, traffic_seconds(gpu, problem));
    snprintf(reason, CHOICE_REASON, "the matrices are so small that each element gets a thread");
    return true;
}

static CUresult launch(const struct launch *launch) {
    const struct problem *problem = launch->problem;
    unsigned blocks = divide_up(problem->batch_count * problem->m * problem->n, THREADS);
    void *parameters[] = {(void *)launch->job};
    return launch_in_turn(launch, launch->functions[0], blocks, THREADS, 0, parameters);
}

#define ROW(type) \
    { .name = "cuda_tiny", .a = JM_##type, .b = JM_##type }

static const struct gpu_kernel kernels[] = {ROW(F64), ROW(F32), ROW(F16), ROW(BF16)};

const struct family tiny_family = {kernels, sizeof kernels / sizeof *kernels, choose, launch, NULL};
