/* The rows of the table for narrow weights, what their kernels refuse, and what each is compiled for. */
#include "kernels/cuda/host/narrow.h"

#include <stdio.h>
#include <stdlib.h>

_Static_assert(sizeof(struct narrow_plan) <= sizeof((struct choice *)0)->detail,
               "a plan must fit in a choice");

enum { DEEPEST = 1 << 26 };

/* clang-format off */
#define MMA(a, b, features) {"cuda_mma_narrow", JM_##a, JM_##b, JM_PRECISION_FULL, {0}, 80, 0, 0, 0, features}
#define WGMMA(a, b, features) {"cuda_wgmma_narrow", JM_##a, JM_##b, JM_PRECISION_FULL, {0}, 90, 90, 0, 0, features}
#define WEIGHTS(row, a)                                                                                   \
    row(a, S4, FEATURE_SCALED), row(a, U4, FEATURE_SCALED), row(a, S8, FEATURE_SCALED),                   \
    row(a, U8, FEATURE_SCALED), row(a, E4M3, FEATURE_SCALED), row(a, E4M3, 0), row(a, E5M2, 0)

static const struct gpu_kernel kernels[] = {
    WEIGHTS(MMA, BF16), WEIGHTS(MMA, F16), WEIGHTS(MMA, F32), MMA(E4M3, E4M3, FEATURE_SCALED),
    MMA(F32, BF16, 0), MMA(F32, F16, 0), MMA(BF16, F16, 0), MMA(F16, BF16, 0),
    WEIGHTS(WGMMA, BF16), WEIGHTS(WGMMA, F16),
};
/* clang-format on */

static bool is_portable(const struct gpu_kernel *kernel) {
    return kernel->max_arch == 0;
}

const char *why_scales_refused(const struct problem *problem) {
    if (problem->k > DEEPEST)
        return "it takes a K of up to 2^26";
    for (int slot = SLOT_D; slot < problem->operand_count; slot++) {
        int factor = factor_of(problem, slot);
        if (factor < 0)
            continue;
        const struct scaling *scaling = &problem->scalings[factor];
        double span = 0;
        for (int axis = AXIS_ROW; axis < AXIS_COUNT; axis++)
            span += (double)llabs(axis_stride(problem, slot, axis)) *
                    (double)divide_up(problem->sizes[axis], stride_span(problem, slot, axis));
        if (span > INT32_MAX)
            return "its scales and zero points must lie within 2^31 elements";
        if (scaling->group_k && scaling->group_k < NARROW_CHUNK)
            return "it takes groups of 32 or more";
    }
    return NULL;
}

static const char *why_refused(const struct gpu_kernel *kernel, const struct problem *problem) {
    if (problem->operands[SLOT_A].type != kernel->a)
        return "it takes outputs that lie by rows";
    if (!is_portable(kernel) && (problem->scalings[SLOT_A].scale || has_real_zeros(problem)))
        return "it takes no scales for a, and no real zero points";
    return why_scales_refused(problem);
}

/* One factor may be repacked, unless it has 4 bits. */
static bool plan_operands(const struct problem *problem, struct narrow_plan *plan,
                          char reason[CHOICE_REASON]) {
    for (int slot = SLOT_A; slot <= SLOT_B; slot++) {
        const char *why;
        struct format format = {.size = type_size(problem->operands[slot].type)};
        plan->layouts[slot] = layout_kind_of(problem, slot, format, &why);
        if (!why)
            continue;
        snprintf(reason, CHOICE_REASON, "%s %s", slot == SLOT_A ? "a" : "b", why);
        if (plan->format.size || factor_bits(problem, slot) == 4)
            return false;
        plan->format = format;
    }
    return true;
}

void append_factor(const struct problem *problem, int slot, struct entry *entry) {
    const struct scaling *scaling = &problem->scalings[slot];
    size_t length = strlen(entry->arguments);
    snprintf(entry->arguments + length, sizeof entry->arguments - length,
             ", Factor<%s, %s, %d, %s, %d, %d, %d>", type_name(problem->operands[slot].type),
             type_name(scaling->scale ? problem->operands[scaling->scale].type : JM_F32), scaling->scale,
             type_name(problem->operands[scaling->zero ? scaling->zero : slot].type), scaling->zero,
             scaling->group_k, scaling->group_outer);
}

static void name_entry(const struct problem *problem, const struct narrow_plan *plan, struct entry *entry) {
    const struct stream_block *block = &plan->stream;
    int height = plan->blocking.height;
    *entry = (struct entry){.file = block->teams     ? "narrow_stream"
                                    : plan->portable ? "narrow"
                                                     : "narrow_wgmma",
                            .shared_bytes = narrow_shared_bytes(problem, plan),
                            .fused = true};
    snprintf(entry->name, sizeof entry->name, "narrow_%d", height);
    if (block->teams)
        snprintf(entry->arguments, sizeof entry->arguments, "%d, %d, %d, %d, %d", block->resident, height,
                 block->columns, block->warps, block->teams);
    else
        snprintf(entry->arguments, sizeof entry->arguments, "%d", height);
    append_factor(problem, SLOT_A, entry);
    append_factor(problem, SLOT_B, entry);
}

static int list_siblings(const struct gpu_kernel *kernel, const struct gpu *gpu,
                         const struct problem *problem, struct entry entries[MOST_SIBLINGS]) {
    int heights[MOST_SIBLINGS], count = narrow_heights(gpu, problem, is_portable(kernel), heights);
    struct problem sibling = *problem;
    for (int i = 0; i < count; i++) {
        struct narrow_plan plan = {.portable = is_portable(kernel)};
        sibling.m = heights[i];
        narrow_tile(gpu, &sibling, heights[i], &plan);
        name_entry(problem, &plan, &entries[i]);
    }
    return count;
}

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    struct narrow_plan plan = {.portable = is_portable(kernel)};
    const char *why = why_refused(kernel, problem);
    if (why)
        snprintf(reason, CHOICE_REASON, "%s", why);
    if (why || !plan_operands(problem, &plan, reason))
        return false;
    choice->seconds =
        narrow_shape(gpu, problem, &plan) + (plan.portable ? 0 : few_rows_penalty(gpu, problem));
    const struct blocking *blocking = &plan.blocking;
    choice->workspace = narrow_workspace(&plan);
    choice->granule_m = blocking->height;
    choice->granule_n = blocking->width;
    choice->sum_order = plan.portable || blocking->parts == 1 ? blocking->parts : 0;
    bool rounds = blocking->height == ROUNDING_ROWS;
    choice->sum_order <<= rounds; /* wgmma's is otherwise 0 or 1 */
    choice->siblings = problem->in_graph ? list_siblings : NULL;
    choice->entry_count = 1;
    name_entry(problem, &plan, &choice->entries[NARROW_PRODUCT]);
    add_repacking(gpu, problem, plan.format, plan.layouts, choice);
    memcpy(choice->detail, &plan, sizeof plan);
    int length = snprintf(reason, CHOICE_REASON, "%dx%d tiles, with b %s in registers%s", blocking->height,
                          blocking->width, rounds ? "rounded to bf16" : "decoded",
                          plan.format.size ? "; a factor is repacked" : "");
    if (blocking->parts > 1)
        snprintf(reason + length, CHOICE_REASON - length, "; %d are split %d ways along K",
                 blocking->split_tiles, blocking->parts);
    return true;
}

const struct family narrow_family = {kernels, sizeof kernels / sizeof *kernels, choose, narrow_launch, NULL};
