/* Lays a job's operands along its axes, and merges what axes it can. */
#include <stdlib.h>

#include "server/worker/plan/description.h"

/* One dimension of the whole job, with each slot's stride along it. */
struct axis {
    int64_t size;
    int64_t strides[MAX_SLOTS];
};

static bool continues(const struct axis *outer, const struct axis *inner, int slot_count) {
    for (int slot = 0; slot < slot_count; slot++) {
        int64_t next;
        if (__builtin_mul_overflow(inner->strides[slot], inner->size, &next) || outer->strides[slot] != next)
            return false;
    }
    return true;
}

/* Drops axes of size 1 and joins neighbours that every operand walks as one. Returns how many are left. */
static int merge(struct axis *axes, int count, int slot_count) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        if (axes[i].size == 1)
            continue;
        if (kept && continues(&axes[kept - 1], &axes[i], slot_count))
            axes[i].size *= axes[--kept].size;
        axes[kept++] = axes[i];
    }
    return kept;
}

static void sort_by_stride(struct axis *axes, int slot) {
    for (int i = 1; i < JM_MAX_RANK; i++) {
        struct axis moved = axes[i];
        int place = i;
        for (; place > 0 && llabs(axes[place - 1].strides[slot]) < llabs(moved.strides[slot]); place--)
            axes[place] = axes[place - 1];
        axes[place] = moved;
    }
}

static bool has_free_order(const struct problem *problem) {
    for (int slot = 0; slot < problem->operand_count; slot++)
        if (problem->operands[slot].packed_rows > 1)
            return false;
    return !problem->is_product && !problem->program->uses_coordinates;
}

static void set_dimensions(struct problem *problem, struct axis *axes) {
    static const struct axis unit = {.size = 1};
    const struct axis *rows = &axes[AXIS_ROW], *columns = &axes[AXIS_COLUMN];
    if (has_free_order(problem)) {
        sort_by_stride(axes, __builtin_ctz(problem->program->written));
        int count = merge(axes, JM_MAX_RANK, problem->operand_count);
        columns = count ? &axes[--count] : &unit;
        rows = count ? &axes[--count] : &unit;
        problem->batch_rank = count;
    } else {
        problem->batch_rank = merge(axes, AXIS_ROW, problem->operand_count);
    }
    problem->m = rows->size;
    problem->n = columns->size;
    problem->batch_count = 1;
    for (int i = 0; i < problem->batch_rank; i++) {
        problem->batch_sizes[i] = axes[i].size;
        problem->batch_count *= axes[i].size;
    }
    for (int slot = 0; slot < problem->operand_count; slot++) {
        problem->operands[slot].row_stride = rows->strides[slot];
        problem->operands[slot].col_stride = columns->strides[slot];
        for (int i = 0; i < problem->batch_rank; i++)
            problem->operands[slot].batch_strides[i] = axes[i].strides[slot];
    }
}

static void place_operand(const jm_tensor *given, const struct operand_rule *rule, struct operand *operand,
                          struct axis *axes) {
    operand->type = given->type == JM_BOOL ? JM_U8 : given->type;
    operand->alignment = rule->alignment;
    operand->on_device = rule->on_device;
    int group = packing_rows(given->packing, operand->type);
    for (uint32_t i = 0; i < given->rank; i++)
        axes[JM_MAX_RANK - given->rank + i].strides[rule->slot] =
            given->sizes[i] == 1 ? 0 : given->strides[i];
    /* Rows that fill no more than one group are simply adjacent, and their stride was never checked. */
    int64_t rows = tensor_size(given, JOB_ROWS);
    operand->packed_rows = rows > group ? group : 1;
    if (rows > 1 && rows <= group)
        axes[AXIS_ROW].strides[rule->slot] = 1;
}

jm_status description_lay_out(struct description *description, const jm_job *job, uint32_t written,
                              struct failure *failure) {
    int64_t shape[JM_MAX_RANK];
    if (job_shape(job, written, shape, failure))
        return JM_ERROR_INVALID;
    const struct operand_rule *output = &description->operands[__builtin_ctz(written)];
    description->is_empty = output->extent.high == 0;
    if (description->is_empty)
        return JM_OK;

    struct axis axes[JM_MAX_RANK] = {0};
    int64_t elements = 1;
    for (int axis = 0; axis < JM_MAX_RANK; axis++) {
        axes[axis].size = shape[axis];
        if (__builtin_mul_overflow(elements, axes[axis].size, &elements))
            return INVALID("operand '%s' is written, but overlaps itself", output->name);
    }
    struct problem *problem = &description->problem;
    for (int i = 0; i < description->operand_count; i++)
        if (description->operands[i].slot != UNUSED_SLOT)
            place_operand(&job->operands[i].tensor, &description->operands[i],
                          &problem->operands[description->operands[i].slot], axes);
    problem->k =
        problem->is_product ? tensor_size(&job->operands[job_operand(job, "a")].tensor, JOB_COLUMNS) : 0;
    set_dimensions(problem, axes);
    return JM_OK;
}
