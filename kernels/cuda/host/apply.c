#include "kernels/cuda/abi/apply.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/host/row_kernel.h"
#include "proto/arithmetic.h"

enum { DETAIL_WIDTH, DETAIL_ROUNDS };
extern const struct family take_family;

enum { SECTOR_BYTES = 32, WIDE_BYTES = 16, SHORT_PROGRAM = 48 };

static bool runs_down(const struct operand *operand) {
    return operand->row_stride != 0 && llabs(operand->row_stride) < llabs(operand->col_stride);
}

/* Wide enough for 16-byte accesses to the smallest type, if the largest then takes no more than two. */
static int run_width(const struct problem *problem) {
    int smallest = WIDE_BYTES, largest = 1;
    for (int i = 0; i < problem->operand_count; i++) {
        int size = type_size(problem->operands[i].type);
        smallest = MIN(size, smallest);
        largest = MAX(size, largest);
    }
    return largest > 2 * smallest ? 2 * WIDE_BYTES / largest : WIDE_BYTES / smallest;
}

static struct apply_grid lay_grid(const struct problem *problem, const struct choice *choice,
                                  int64_t *blocks) {
    int64_t runs = divide_up(problem->n, choice->detail[DETAIL_WIDTH]),
            lines = problem->batch_count * problem->m;
    int64_t rounds = choice->detail[DETAIL_ROUNDS], most_lanes = APPLY_THREADS;

    /* A warp then takes several rows, and so uses whole sectors of an operand that lies the other way. */
    for (int i = 0; i < problem->operand_count; i++)
        if (runs_down(&problem->operands[i]) && problem->m >= SECTOR_BYTES)
            most_lanes = 4;
    struct apply_grid grid = {.lines = (uint32_t)lines, .target = problem->program->written >> 1};
    while (1 << grid.lanes_shift < runs && 1 << grid.lanes_shift < most_lanes)
        grid.lanes_shift++;
    int64_t lanes = 1 << grid.lanes_shift;
    grid.goes_down = runs < lanes * rounds;
    int64_t across = divide_up(runs, grid.goes_down ? lanes : lanes * rounds);
    grid.blocks_across = (uint32_t)across;
    *blocks = across * divide_up(lines, APPLY_THREADS / lanes * (grid.goes_down ? rounds : 1));
    return grid;
}

static double bytes_per_element(const struct problem *problem) {
    double bytes = 0;
    for (int i = 0; i < problem->operand_count; i++) {
        const struct operand *operand = &problem->operands[i];
        int passes = (int)(problem->program->read >> i & 1) + (int)(problem->program->written >> i & 1);
        double stride = (double)llabs(problem->n > 1 ? operand->col_stride : operand->row_stride);
        bytes += passes * fmin(stride * type_size(operand->type), SECTOR_BYTES);
    }
    return bytes;
}

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    if (has_segments(problem))
        return take_family.choose(kernel, gpu, problem, choice, reason);
    bool copies = problem->shortcut == SHORTCUT_COPY;
    bool is_light = problem->program->node_count <= SHORT_PROGRAM && problem->operand_count <= 4;
    int width = run_width(problem), rounds = is_light ? 2 : 1;
    *choice = (struct choice){.entry_count = 1, .detail = {[DETAIL_WIDTH] = width, [DETAIL_ROUNDS] = rounds}};
    struct entry *entry = &choice->entries[0];
    *entry = (struct entry){.file = "apply", .name = "apply_program", .fused = true};
    static const char *const bits_of_size[] = {
        [1] = "u8", [2] = "u16", [4] = "u32", [8] = "u64", [16] = "c128"};
    int size = type_size(problem->operands[0].type);
    if (copies)
        snprintf(entry->name, sizeof entry->name, "copy_%d", size);
    snprintf(entry->arguments, sizeof entry->arguments, "%s, %d, %d", copies ? bits_of_size[size] : "f32",
             width, rounds);

    /* Every thread costs some time, so a slice of a few milliseconds has fewer than 2^32 of them. */
    int64_t blocks;
    lay_grid(problem, choice, &blocks);
    double elements = (double)(problem->batch_count * problem->m * problem->n);
    double thread_cycles = rounds * (40 + width * program_cycles(problem->program, gpu));
    double arithmetic =
        (double)blocks * APPLY_THREADS * thread_cycles / (gpu->multiprocessors * 128 * gpu->clock);
    choice->seconds = 2e-6 + fmax(arithmetic, elements * bytes_per_element(problem) / (0.9 * gpu->bandwidth));
    snprintf(reason, CHOICE_REASON, "%s, %d elements at a time", copies ? "a plain copy" : "generated code",
             width);
    return true;
}

static CUresult launch(const struct launch *launch) {
    if (has_segments(launch->problem))
        return take_family.launch(launch);
    int64_t blocks;
    struct apply_grid grid = lay_grid(launch->problem, launch->choice, &blocks);
    if (blocks <= launch->gpu->multiprocessors) {
        grid.bell = launch->options.bell;
        grid.ended = launch->counters;
    }
    void *parameters[] = {(void *)launch->job, &grid};
    return launch_overlapped(launch, launch->functions[0], (unsigned)blocks, APPLY_THREADS, 1, 0, parameters);
}

static const struct gpu_kernel kernels[] = {{.name = "cuda_apply"}};

const struct family apply_family = {kernels, 1, choose, launch, NULL};
