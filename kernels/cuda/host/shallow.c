/* The family of f32 products with very little depth. */
#include "kernels/cuda/abi/shallow.h"

#include <math.h>
#include <stdio.h>

#include "kernels/cuda/host/codegen.h"
#include "proto/arithmetic.h"

enum { LINE_BYTES = 128, LEAST_ROWS = 64, WARP = 32, WARPS_TO_FILL = 16 /* a multiprocessor */ };

struct layout {
    struct shallow cover;
    unsigned threads;
    double blocks;
};

static struct layout layout_of(const struct gpu *gpu, const struct problem *problem) {
    int slot = __builtin_ctz(problem->program->written);
    const struct operand *output = &problem->operands[slot];
    int size = type_size(output->type), alignment = output->col_stride == 1 ? LINE_BYTES : 1, period;
    /* A long period leaves too few rows to pay for loading b. */
    for (;; alignment /= 2) {
        for (period = 1; output->row_stride % alignment * size * period % alignment;)
            period *= 2;
        if (period == 1 || problem->m >= period * LEAST_ROWS)
            break;
    }
    int64_t runs = divide_up(problem->n + (alignment - 1) / size, SHALLOW_RUN),
            across = divide_up(runs, SHALLOW_THREADS);
    int64_t warps = divide_up(runs, across * WARP), rows = divide_up(problem->m, period);
    double strips = (double)problem->batch_count * (double)(across * period);
    double to_fill = ceil(gpu->multiprocessors * WARPS_TO_FILL / (strips * (double)warps));
    int64_t block_rows = divide_up(rows, (int64_t)fmax(to_fill, (double)divide_up(rows, SHALLOW_ROWS)));
    int64_t down = divide_up(rows, block_rows);
    return (struct layout){
        {divisor_of(across), divisor_of(period), divisor_of(down), block_rows, alignment, slot, size},
        warps * WARP,
        strips * (double)down};
}

static double seconds_of(const struct gpu *gpu, const struct problem *problem, const struct layout *layout) {
    static const double START_SECONDS = 4.5e-6, SETUP_CYCLES = 2500, ROW_CYCLES = 160, BANDWIDTH_SHARE = 0.85;
    double row_cycles = ROW_CYCLES + SHALLOW_RUN * program_cycles(problem->program, gpu), bytes = 0;
    for (int slot = SLOT_D; slot < problem->operand_count; slot++) {
        const struct operand *operand = &problem->operands[slot];
        if (operand->row_stride && operand->col_stride)
            bytes += operand->col_stride == 1 ? type_size(operand->type) : WARP;
    }
    double warps = ceil(layout->blocks * layout->threads / WARP / (4 * gpu->multiprocessors));
    double compute = warps * (SETUP_CYCLES + layout->cover.rows * row_cycles) / gpu->clock;
    bytes *= (double)problem->batch_count * (double)problem->m * (double)problem->n;
    return START_SECONDS + fmax(compute, bytes / (gpu->bandwidth * BANDWIDTH_SHARE));
}

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    (void)kernel;
    bool is_packed = false;
    for (int slot = 0; slot < problem->operand_count; slot++)
        is_packed |= problem->operands[slot].packed_rows > 1;
    if (problem->k > SHALLOW_DEPTH || is_packed) {
        snprintf(reason, CHOICE_REASON, is_packed ? "it takes no VNNI operand" : "it takes K up to 16");
        return false;
    }
    struct layout layout = layout_of(gpu, problem);
    choice->sum_order = 1;
    choice->seconds = seconds_of(gpu, problem, &layout);
    choice->entries[choice->entry_count++] =
        (struct entry){.file = "shallow", .name = "shallow_f32", .fused = true};
    snprintf(reason, CHOICE_REASON, "K is so short that writing the result is all the work");
    return true;
}

static CUresult launch(const struct launch *launch) {
    struct layout layout = layout_of(launch->gpu, launch->problem);
    void *parameters[] = {&layout.cover, (void *)launch->job};
    return launch_in_turn(launch, launch->functions[0], (unsigned)layout.blocks, layout.threads, 0,
                          parameters);
}

static const struct gpu_kernel kernels[] = {{.name = "cuda_shallow", .a = JM_F32, .b = JM_F32}};

const struct family shallow_family = {kernels, sizeof kernels / sizeof *kernels, choose, launch, NULL};
