#include "kernels/cuda/host/operand_layout.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cuda/abi/repack.h"
#include "proto/arithmetic.h"

#define TMA_PITCH_LIMIT (INT64_C(1) << 40)
enum { TMA_ALIGNMENT = 16, SECTOR_BYTES = 32 };

/* An operand as lines that run along K, or for the result along its rows. Strides count elements. */
struct lines {
    int64_t count, length;
    int64_t stride, element_stride;
};

static struct lines lines_of(const struct problem *problem, int slot) {
    const struct operand *operand = &problem->operands[slot];
    if (slot == SLOT_B)
        return (struct lines){problem->n, problem->k, operand->col_stride, operand->row_stride};
    return (struct lines){problem->m, slot == SLOT_A ? problem->k : problem->n, operand->row_stride,
                          operand->col_stride};
}

static struct lines crossed(struct lines lines) {
    return (struct lines){lines.length, lines.count, lines.element_stride, lines.stride};
}

int64_t depth_of(const struct problem *problem, struct format format) {
    /* The cap only keeps sizes in range: so deep a product is sliced. */
    return round_up(MIN(problem->k, TMA_PITCH_LIMIT) * reals_of(problem), format.split ? 8 : 1) * format.size;
}

static int64_t batch_size(const struct problem *problem, int slot, int dimension) {
    return problem->operands[slot].batch_strides[dimension] ? problem->batch_sizes[dimension] : 1;
}

/* How many different matrices an operand has. */
static int64_t matrices_of(const struct problem *problem, int slot) {
    int64_t count = 1;
    for (int i = 0; i < problem->batch_rank; i++)
        count *= batch_size(problem, slot, i);
    return count;
}

double distinct_bytes(const struct problem *problem, int slot) {
    const struct operand *operand = &problem->operands[slot];
    double rows = (double)(slot == SLOT_B ? problem->k : problem->m);
    double cols = (double)(slot == SLOT_A ? problem->k : problem->n);
    return (operand->row_stride ? rows : 1) * (operand->col_stride ? cols : 1) *
           (double)matrices_of(problem, slot) * type_size(operand->type);
}

double traffic_seconds(const struct gpu *gpu, const struct problem *problem) {
    const double bandwidth_share = 0.7; /* less than the tiled kernels', whose accesses are wider */
    double bytes = 0;
    for (int slot = 0; slot < problem->operand_count; slot++)
        bytes += distinct_bytes(problem, slot);
    return bytes / (gpu->bandwidth * bandwidth_share);
}

static int64_t common_divisor(int64_t x, int64_t y) {
    while (y) {
        int64_t rest = x % y;
        x = y;
        y = rest;
    }
    return x;
}

static bool is_pitch(int64_t bytes) {
    return bytes > 0 && bytes % TMA_ALIGNMENT == 0 && bytes < TMA_PITCH_LIMIT;
}

/* Any batch dimensions become one, whose pitch divides all their strides. */
static bool merge_batches(const struct problem *problem, int slot, struct operand_layout *layout) {
    const struct operand *operand = &problem->operands[slot];
    int64_t pitch = 0, last = 0;
    for (int i = 0; i < problem->batch_rank; i++) {
        if (batch_size(problem, slot, i) == 1)
            continue;
        if (operand->batch_strides[i] < 0)
            return false;
        pitch = common_divisor(pitch, operand->batch_strides[i]);
    }
    for (int i = 0; pitch && i < problem->batch_rank; i++) {
        last += operand->batch_strides[i] / pitch * (problem->batch_sizes[i] - 1);
        layout->batch_strides[i] = operand->batch_strides[i] / pitch;
    }
    layout->matrix_pitch = pitch ? pitch * type_size(operand->type) : TMA_ALIGNMENT;
    layout->matrix_count = last + 1;
    return last < INT32_MAX;
}

/* Returns the rule that the operand breaks if it cannot be read in place as these lines. */
static const char *layout_in_place(const struct problem *problem, int slot, struct lines lines,
                                   struct operand_layout *layout) {
    const struct operand *operand = &problem->operands[slot];
    layout->pitch = lines.count > 1 ? lines.stride * type_size(operand->type) : TMA_ALIGNMENT;
    if (operand->packed_rows > 1)
        return "is VNNI-packed";
    if (lines.length > 1 && lines.element_stride != 1)
        return "is not contiguous along K";
    if (operand->alignment < TMA_ALIGNMENT)
        return "does not start at a multiple of 16 bytes";
    if (!is_pitch(layout->pitch))
        return "has a pitch that is not a positive multiple of 16 bytes";
    if (!merge_batches(problem, slot, layout) || !is_pitch(layout->matrix_pitch))
        return "has a batch stride that is not a positive multiple of 16 bytes";
    return NULL;
}

enum layout_kind layout_kind_of(const struct problem *problem, int slot, struct format format,
                                const char **why) {
    bool complex = reals_of(problem) == 2;
    *why = format.split                ? "is split in two"
           : format.widened            ? "is widened to f16"
           : complex && slot == SLOT_B ? "is made real"
                                       : NULL;
    if (*why)
        return LAYOUT_REPACKED;
    struct operand_layout layout;
    struct lines lines = lines_of(problem, slot);
    *why = layout_in_place(problem, slot, lines, &layout);
    bool crosses = *why && format.any_layout[slot] && !complex && (lines.stride == 1 || lines.count == 1);
    if (crosses) {
        lines = crossed(lines);
        *why = layout_in_place(problem, slot, lines, &layout);
    }
    if (!*why && format.whole_words && lines.length * reals_of(problem) % (TMA_ALIGNMENT / format.size))
        *why = "has lines that are not a multiple of 16 bytes long";
    return *why ? LAYOUT_REPACKED : crosses ? LAYOUT_TRANSPOSED : LAYOUT_ALONG_K;
}

enum store_method store_method_of(const struct problem *problem, struct operand_layout *layout) {
    const struct operand *d = &problem->operands[SLOT_D];
    bool is_narrow = problem->sum_type == JM_F32 && (d->type == JM_BF16 || d->type == JM_F16);
    if (problem->shortcut != SHORTCUT_SCALE || type_size(problem->sum_type) != 4 ||
        (d->type != problem->sum_type && !is_narrow) || d->packed_rows > 1 ||
        (problem->n > 1 && d->col_stride != 1) || !merge_batches(problem, SLOT_D, layout))
        return STORE_STAGED;
    layout->line_elements = K_BLOCK_BYTES / type_size(d->type);
    int64_t row_bytes = problem->n * type_size(d->type);
    if (!layout_in_place(problem, SLOT_D, lines_of(problem, SLOT_D), layout) &&
        row_bytes % TMA_ALIGNMENT == 0)
        return STORE_TMA;
    return (d->alignment | row_bytes | layout->pitch | layout->matrix_pitch) % 4 ? STORE_HALF_WORDS
                                                                                 : STORE_WORDS;
}

/* Long lines start on a cache line, so that each stage reads whole ones. */
static int64_t repacked_pitch(const struct problem *problem, struct format format) {
    int64_t depth = depth_of(problem, format);
    return round_up(depth, depth > 8 * K_BLOCK_BYTES ? K_BLOCK_BYTES
                           : depth > TMA_ALIGNMENT   ? SECTOR_BYTES
                                                     : TMA_ALIGNMENT);
}

static int64_t repacked_lines(const struct problem *problem, int slot) {
    return slot == SLOT_A ? problem->m : problem->n * reals_of(problem);
}

uint64_t repacked_bytes(const struct problem *problem, int slot, struct format format) {
    double bytes = (double)matrices_of(problem, slot) * (double)repacked_lines(problem, slot) *
                   (double)repacked_pitch(problem, format);
    return round_up((int64_t)fmin(bytes, 0x1p52), K_BLOCK_BYTES * 8);
}

void add_repacking(const struct gpu *gpu, const struct problem *problem, struct format format,
                   const uint8_t layouts[2], struct choice *choice) {
    static const double REPACK_SECONDS = 1.5e-06, REPACK_BANDWIDTH_SHARE = 0.82;
    if (layouts[SLOT_A] != LAYOUT_REPACKED && layouts[SLOT_B] != LAYOUT_REPACKED)
        return;
    for (int slot = SLOT_A; slot <= SLOT_B; slot++) {
        if (layouts[slot] != LAYOUT_REPACKED)
            continue;
        uint64_t bytes = repacked_bytes(problem, slot, format);
        choice->workspace += bytes;
        choice->seconds +=
            (distinct_bytes(problem, slot) + (double)bytes) / (gpu->bandwidth * REPACK_BANDWIDTH_SHARE);
    }
    choice->seconds += REPACK_SECONDS;
    choice->entries[choice->entry_count++] = (struct entry){.file = "repack", .name = "repack_operands"};
}

static int log2_up(int64_t value) {
    return value > 1 ? 64 - __builtin_clzll(value - 1) : 0;
}

static enum repack_mode repack_mode(jm_type type, struct format format) {
    if (format.widened)
        return type == JM_E4M3 ? REPACK_E4M3 : REPACK_E5M2;
    return format.split ? REPACK_SPLIT : REPACK_1_BYTE + log2_up(format.size);
}

/* The real b is [re, -im; im, re] by line and K. Conjugating a negates all that meets its imaginary parts. */
static uint32_t negated_parts(const struct problem *problem) {
    enum { FIRST_ODD = 2, SECOND_EVEN = 4, SECOND_ODD = 8 };
    return FIRST_ODD ^ (problem->conjugate_b ? FIRST_ODD | SECOND_EVEN : 0) ^
           (problem->conjugate_a ? FIRST_ODD | SECOND_ODD : 0);
}

/* Neighbouring threads follow the operand's smaller stride, as far as it has elements for them. */
static void shape_repack_blocks(struct repack *repack) {
    int64_t words = repack->pitch / (repack->mode == REPACK_SPLIT ? 32 : 16);
    int most = log2_up(words) - log2_up(REPACK_WORDS),
        least = log2_up(REPACK_THREADS) - log2_up(repack->lines);
    int shift = llabs(repack->k.stride) < llabs(repack->line.stride) ? MIN(most, 5) : 1;
    least = MIN(least, most);
    repack->thread_shift = MAX(shift, MAX(least, 1));
    int64_t block_words = REPACK_WORDS << repack->thread_shift,
            block_lines = REPACK_THREADS >> repack->thread_shift;
    repack->blocks_along_k = divisor_of(divide_up(words, block_words));
    repack->blocks = repack->blocks_along_k.value * divide_up(repack->lines, block_lines);
}

static void plan_repack(const struct launch *launch, int slot, struct format format,
                        struct operand_layout *layout, struct repack *repack) {
    const struct problem *problem = launch->problem;
    const struct operand *operand = &problem->operands[slot];
    struct lines lines = lines_of(problem, slot);
    int reals = reals_of(problem), packing = operand->packed_rows / 2;
    *repack = (struct repack){
        .from = launch->job->views[slot].data,
        .to = layout->data,
        .line = {lines.stride * reals, slot == SLOT_A ? packing : 0, repacked_lines(problem, slot)},
        .k = {lines.element_stride * reals, (slot == SLOT_B ? packing : 0) + reals - 1, problem->k * reals},
        .pitch = repacked_pitch(problem, format),
        .batch_rank = problem->batch_rank,
        .mode = repack_mode(operand->type, format),
        .paired = reals == 2 && slot == SLOT_B};
    repack->negated = repack->paired ? negated_parts(problem) : 0;
    layout->pitch = repack->pitch;
    layout->matrix_pitch = repack->pitch * repack->line.size;
    layout->matrix_count = 1;
    for (int i = problem->batch_rank - 1; i >= 0; i--) {
        repack->batch_strides[i] = operand->batch_strides[i] * reals;
        repack->batch_sizes[i] = divisor_of(batch_size(problem, slot, i));
        layout->batch_strides[i] = operand->batch_strides[i] ? layout->matrix_count : 0;
        layout->matrix_count *= repack->batch_sizes[i].value;
    }
    repack->matrix_lines = divisor_of(repack->line.size);
    repack->lines = repack->line.size * layout->matrix_count;
    shape_repack_blocks(repack);
}

CUresult prepare_factors(const struct launch *launch, struct format format, const uint8_t layouts[2],
                         CUfunction function, char *workspace, struct tiling *tiling) {
    struct repacks repacks = {0};
    for (int slot = SLOT_A; slot <= SLOT_B; slot++) {
        struct operand_layout *layout = &tiling->operands[slot];
        if (layouts[slot] == LAYOUT_REPACKED) {
            layout->data = workspace;
            workspace += repacked_bytes(launch->problem, slot, format);
            plan_repack(launch, slot, format, layout, &repacks.of[slot]);
            continue;
        }
        struct lines lines = lines_of(launch->problem, slot);
        layout->data = launch->job->views[slot].data;
        layout->transposed = layouts[slot] == LAYOUT_TRANSPOSED;
        if (layout_in_place(launch->problem, slot, layout->transposed ? crossed(lines) : lines, layout))
            return CUDA_ERROR_INVALID_VALUE;
    }
    unsigned blocks = repacks.of[SLOT_A].blocks + repacks.of[SLOT_B].blocks;
    void *parameters[] = {&repacks};
    return blocks ? launch_overlapped(launch, function, blocks, REPACK_THREADS, 1, 0, parameters)
                  : CUDA_SUCCESS;
}
