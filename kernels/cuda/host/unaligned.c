/* The family that reads 16-bit factors at any alignment. It pays where repacking would cost as much as the
 * product: in small jobs, and in those that use each element only once or twice. */
#include "kernels/cuda/abi/unaligned.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/host/codegen.h"
#include "kernels/cuda/host/tiled.h"

enum { MOST_PITCH = 1 << 24 }; /* offsets within a tile are 32-bit */

/* Returns false unless the factor is contiguous along K, or else across it. */
static bool describe_factor(const struct problem *problem, int slot, struct operand_layout *layout) {
    const struct operand *factor = &problem->operands[slot];
    int64_t extent = slot == SLOT_A ? problem->m : problem->n;
    int64_t outer = slot == SLOT_A ? factor->row_stride : factor->col_stride;
    int64_t depth = slot == SLOT_A ? factor->col_stride : factor->row_stride;
    layout->transposed = depth != 1 && (outer == 1 || problem->k > 1);
    int64_t pitch = layout->transposed ? depth : outer;
    layout->pitch = pitch * type_size(factor->type);
    return (!layout->transposed || outer == 1 || extent == 1) && factor->packed_rows == 1 &&
           llabs(pitch) < MOST_PITCH;
}

/* Fitted on an H100. A few tiles are bound by the latency of each K block, and many by their instructions. */
static double seconds_of(const struct gpu *gpu, const struct problem *problem) {
    static const double START_CYCLES = 4800, LATENCY_CYCLES = 2125, K_BLOCK_CYCLES = 1140,
                        FINISH_CYCLES = 1130;
    double k_blocks = ceil((double)problem->k / UNALIGNED_SIDE);
    double tiles = (double)problem->batch_count * ceil((double)problem->m / UNALIGNED_SIDE) *
                   ceil((double)problem->n / UNALIGNED_SIDE);
    double finish = FINISH_CYCLES * (1 + (problem->operand_count - SLOT_C) / 4.0);
    if (problem->shortcut == SHORTCUT_NONE)
        finish += UNALIGNED_SIDE * UNALIGNED_SIDE / 128.0 * program_cycles(problem->program, gpu);
    double busy = ceil(tiles / gpu->multiprocessors) * (k_blocks * K_BLOCK_CYCLES + finish);
    busy = fmax(busy, traffic_seconds(gpu, problem) * gpu->clock);
    return hypot(START_CYCLES + k_blocks * LATENCY_CYCLES, busy) / gpu->clock;
}

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    (void)kernel;
    struct operand_layout layout;
    if (!describe_factor(problem, SLOT_A, &layout) || !describe_factor(problem, SLOT_B, &layout)) {
        snprintf(reason, CHOICE_REASON,
                 "it takes factors with contiguous rows or columns, less than 32 MiB apart");
        return false;
    }
    choice->sum_order = 1;
    choice->seconds = seconds_of(gpu, problem);
    struct entry *entry = &choice->entries[choice->entry_count++];
    *entry = (struct entry){.file = "unaligned", .name = "unaligned_f32", .fused = true};
    snprintf(entry->arguments, sizeof entry->arguments, "%u", access_of(problem));
    snprintf(reason, CHOICE_REASON, "64x64 tiles, read at any alignment without repacking");
    return true;
}

static CUresult launch(const struct launch *launch) {
    const struct problem *problem = launch->problem;
    struct tiling tiling = {.rows = problem->m, .cols = problem->n, .depth = problem->k * 2};
    describe_factor(problem, SLOT_A, &tiling.operands[VIEW_A]);
    describe_factor(problem, SLOT_B, &tiling.operands[VIEW_B]);
    tiling.operation = (problem->operands[SLOT_A].type == JM_BF16 ? OPERATION_BF16 : OPERATION_F16) +
                       tiling.operands[VIEW_A].transposed * FLAG_A +
                       tiling.operands[VIEW_B].transposed * FLAG_B;
    for (int i = 0; i < problem->batch_rank; i++)
        tiling.batch_sizes[i] = divisor_of(problem->batch_sizes[i]);
    blocking_apply(
        &(struct blocking){.height = UNALIGNED_SIDE, .width = UNALIGNED_SIDE, .cluster = 1, .stages = 1},
        problem->batch_count, &tiling);
    void *parameters[] = {&tiling, (void *)launch->job};
    return launch_overlapped(launch, launch->functions[0], tiling.spans, UNALIGNED_THREADS, 1, 0, parameters);
}

#define ROW(type) \
    { .name = "cuda_unaligned", .a = JM_##type, .b = JM_##type, .min_arch = 80 }

static const struct gpu_kernel kernels[] = {ROW(BF16), ROW(F16)};

const struct family unaligned_family = {kernels, sizeof kernels / sizeof *kernels, choose, launch, NULL};
