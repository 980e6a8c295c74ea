/* The tiles of the kernels for narrow weights, their parts along K, and their time. */
#include <math.h>

#include "kernels/cuda/host/codegen.h"
#include "kernels/cuda/host/narrow.h"

/* In cycles of the highest clock: counted from the instructions, and scaled to times on an H200. */
static const double START_CYCLES = 3500;
static const double JOIN_CYCLES = 1500, JOIN_ROW_CYCLES = 8; /* once, and for each row of each part */
static const double FINISH_ROW_CYCLES = 25;
static const double DECODE_CYCLES = 88;     /* on mma.sync: for a warp's chunk, */
static const double EIGHT_ROWS_CYCLES = 35; /* and for each pair of pieces in eight of its rows */
static const double LONE_WARP_SHARE = 0.6;  /* more, with no other on its scheduler */
static const double STAGE_ROW_CYCLES = 14.5, LEAST_STAGE_CYCLES = 1030; /* on wgmma */
static const double FOLD_ROW_CYCLES = 1.5;                              /* more, for each further fold */
static const double ROUNDED_ROW_CYCLES = 12;                            /* in place of those three */
static const double BANDWIDTH_SHARE = 0.85;

enum { FEW_ROWS = 64, USUAL_PARTS = 8, MOST_PARTS = 32, LEAST_PART_STAGES = 2, EVEN_WAVES = 4, L2_BANDS = 5 };

static int portable_shared_bytes(const struct problem *problem, int height) {
    return NARROW_STAGES * mma_stage_bytes(problem, height, NARROW_WIDTH);
}

int narrow_shared_bytes(const struct problem *problem, const struct narrow_plan *plan) {
    const struct blocking *blocking = &plan->blocking;
    if (!plan->portable)
        return NARROW_RING + CONSUMER_WARPS * TURNING_BYTES(BOX_ROWS) + BARRIER_BYTES;
    if (!plan->stream.teams)
        return portable_shared_bytes(problem, blocking->height);
    return plan->stream.teams * blocking->stages *
               mma_stage_bytes(problem, blocking->height, blocking->width) +
           BARRIER_BYTES;
}

/* The instructions that one pair of elements takes: see narrow_codes.cuh. */
static int pieces_of(const struct problem *problem) {
    jm_type a = problem->operands[SLOT_A].type, b = problem->operands[SLOT_B].type;
    return (a == JM_F32 ? 3 : a == JM_F16 && b == JM_BF16 ? 2 : 1) * (b == JM_F16 ? 2 : 1);
}

/* The kernel multiplies a code by its scale in bf16, and has room for three stages only with 4 bits. */
static bool may_round(const struct problem *problem) {
    return problem->operands[SLOT_A].type == JM_BF16 && factor_bits(problem, SLOT_B) == 4 &&
           problem->operands[problem->scalings[SLOT_B].scale].type == JM_BF16;
}

int narrow_heights(const struct gpu *gpu, const struct problem *problem, bool portable,
                   int heights[MOST_SIBLINGS]) {
    bool needs_registers =
        pieces_of(problem) > 1 || problem->scalings[SLOT_A].scale || has_real_zeros(problem);
    int count = 0, most = !portable ? 2 * GROUP_ROWS : needs_registers ? FEW_ROWS / 2 : FEW_ROWS;
    for (int height = portable ? 8 : GROUP_ROWS; height <= most; height *= 2)
        if (!count || !portable || portable_shared_bytes(problem, height) <= gpu->shared_bytes)
            heights[count++] = height;
    if (!portable && may_round(problem))
        heights[count++] = ROUNDING_ROWS;
    return count;
}

static double tiles_of(const struct problem *problem, int height) {
    return (double)problem->batch_count * ceil((double)problem->m / height) *
           ceil((double)problem->n / NARROW_WIDTH);
}

static double finish_cycles(const struct gpu *gpu, const struct problem *problem, int height, int parts) {
    double program = problem->shortcut == SHORTCUT_NONE ? program_cycles(problem->program, gpu) : 0;
    return height * (FINISH_ROW_CYCLES + program) +
           (parts > 1 ? JOIN_CYCLES + JOIN_ROW_CYCLES * height * parts : 0);
}

static double resident_blocks(const struct gpu *gpu, const struct problem *problem, int height) {
    int fitting = gpu->shared_bytes / portable_shared_bytes(problem, height);
    return MAX(MIN(fitting, height <= 16 ? NARROW_BLOCKS : 2), 1);
}

/* Up to FEW_ROWS, the parts do not depend on the rows, and so neither do the bits. */
static int most_mma_parts(const struct gpu *gpu, const struct problem *problem) {
    double tiles = tiles_of(problem, FEW_ROWS);
    double most = fmin(fmax(USUAL_PARTS, gpu->multiprocessors / tiles), MOST_PARTS);
    if (tiles * FEW_ROWS / 16 * NARROW_THREADS / 32 > LAUNCH_COUNTERS)
        return 1;
    return (int)fmax(fmin(most, mma_stages(problem) / LEAST_PART_STAGES), 1);
}

/* All blocks should run at once, or else in several waves, since a few stragglers cannot keep the memory
 * busy. */
static int portable_parts(const struct gpu *gpu, const struct problem *problem) {
    double tiles = tiles_of(problem, FEW_ROWS),
           slots = gpu->multiprocessors * resident_blocks(gpu, problem, 16);
    double wanted = tiles <= slots           ? floor(slots / tiles)
                    : problem->m <= FEW_ROWS ? round(EVEN_WAVES * slots / tiles)
                                             : 1;
    return filled_parts(problem, (int)fmax(fmin(wanted, most_mma_parts(gpu, problem)), 1));
}

static double portable_cycles(const struct gpu *gpu, const struct problem *problem,
                              const struct blocking *blocking) {
    double depth = stage_depth(problem, true), stages = mma_stages(problem);
    double tiles = tiles_of(problem, blocking->height);
    double chunk = DECODE_CYCLES +
                   blocking->height / 8.0 * EIGHT_ROWS_CYCLES * pieces_of(problem) * gpu->tensor_slowdown;
    double block = ceil(stages / blocking->parts) * depth / NARROW_CHUNK * chunk;
    double turns = ceil(tiles * blocking->parts / gpu->multiprocessors);
    double waves = ceil(turns / resident_blocks(gpu, problem, blocking->height));
    return (turns + LONE_WARP_SHARE * waves / 2) * block +
           waves * finish_cycles(gpu, problem, blocking->height, blocking->parts);
}

/* The tiles of a last, partial wave may be split. A graph's rows keep their order unless that costs much. */
static double shape_hopper(const struct gpu *gpu, const struct problem *problem, struct blocking *blocking) {
    int group = problem->scalings[SLOT_B].group_k, height = blocking->height;
    double folds = group && group < NARROW_FOLD ? NARROW_FOLD / (double)group : 1;
    double stage = fmax(height * STAGE_ROW_CYCLES * gpu->tensor_slowdown, LEAST_STAGE_CYCLES) +
                   (folds - 1) * height * FOLD_ROW_CYCLES;
    if (height == ROUNDING_ROWS)
        stage = height * ROUNDED_ROW_CYCLES * gpu->tensor_slowdown;
    double stages = ceil((double)problem->k / NARROW_FOLD), tiles = tiles_of(problem, height);
    double whole_waves = floor(tiles / gpu->multiprocessors), rest = fmod(tiles, gpu->multiprocessors);
    bool may_split = !problem->in_graph || 2 * tiles <= gpu->multiprocessors;
    double best = INFINITY;
    for (int parts = 1; parts == 1 || (may_split && parts <= MIN(USUAL_PARTS, stages / LEAST_PART_STAGES));
         parts++) {
        double cycles = ceil(rest * parts / gpu->multiprocessors) *
                        (ceil(stages / parts) * stage + finish_cycles(gpu, problem, height, parts));
        if (cycles < best) {
            best = cycles;
            blocking->parts = parts;
            blocking->split_tiles = parts > 1 ? (int)rest : 0;
        }
    }
    return best + whole_waves * (stages * stage + finish_cycles(gpu, problem, height, 1));
}

static double memory_cycles(const struct gpu *gpu, const struct problem *problem) {
    double bytes = distinct_bytes(problem, SLOT_B) / (factor_bits(problem, SLOT_B) == 4 ? 2 : 1);
    for (int slot = 0; slot < problem->operand_count; slot++)
        if (slot == SLOT_A || !slot_is_factor(problem, slot))
            bytes += distinct_bytes(problem, slot);
    return bytes / (gpu->bandwidth * BANDWIDTH_SHARE) * gpu->clock;
}

/* A band of a is read by every wave, so it should stay in L2, of which each half has a copy. */
static int band_rows(const struct gpu *gpu, const struct problem *problem) {
    int64_t rows = gpu->l2_bytes / L2_BANDS / (problem->k * factor_bits(problem, SLOT_A) / 8);
    return (int)MIN(MAX(rows, 4 * GROUP_ROWS), 32 * GROUP_ROWS);
}

void narrow_tile(const struct gpu *gpu, const struct problem *problem, int height, struct narrow_plan *plan) {
    struct blocking *blocking = &plan->blocking;
    *blocking = (struct blocking){.height = height,
                                  .width = NARROW_WIDTH,
                                  .cluster = 1,
                                  .stages = 1,
                                  .band_rows = band_rows(gpu, problem)};
    plan->stream = (struct stream_block){0};
    if (!plan->portable)
        return;
    if (can_stream(gpu, problem) && problem->m <= FEW_ROWS)
        choose_stream(gpu, problem, most_mma_parts(gpu, problem), plan);
    else
        blocking->parts = portable_parts(gpu, problem);
    if (blocking->parts > 1)
        blocking->split_tiles = (int)(problem->batch_count * divide_up(problem->m, height) *
                                      divide_up(problem->n, blocking->width));
}

double narrow_shape(const struct gpu *gpu, const struct problem *problem, struct narrow_plan *plan) {
    int heights[MOST_SIBLINGS], count = narrow_heights(gpu, problem, plan->portable, heights);
    double best = INFINITY;
    for (int i = 0; i < count && (i == 0 || heights[i - 1] < problem->m); i++) {
        if (plan->portable && i + 1 < count && heights[i] < problem->m)
            continue; /* it would read b again */
        if (heights[i] == ROUNDING_ROWS && problem->m < ROUNDING_ROWS)
            continue;
        struct narrow_plan tried = *plan;
        narrow_tile(gpu, problem, heights[i], &tried);
        double cycles = tried.stream.teams
                            ? stream_cycles(gpu, problem, &tried.stream, tried.blocking.parts) +
                                  finish_cycles(gpu, problem, heights[i], 1)
                        : plan->portable ? portable_cycles(gpu, problem, &tried.blocking)
                                         : shape_hopper(gpu, problem, &tried.blocking);
        if (cycles < best) {
            best = cycles;
            *plan = tried;
        }
    }
    return (START_CYCLES + fmax(best, memory_cycles(gpu, problem))) / gpu->clock;
}

double few_rows_penalty(const struct gpu *gpu, const struct problem *problem) {
    enum { MOST_PORTABLE_ROWS = 16 };
    return problem->m > MOST_PORTABLE_ROWS
               ? 0
               : narrow_shape(gpu, problem, &(struct narrow_plan){.portable = true});
}
