/* Checks that a job's shapes agree, broadcasts its inputs, and merges what dimensions it can. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/worker/plan/description.h"

enum { ROWS = JM_MAX_RANK - 2, COLUMNS, SHAPE_TEXT = JM_MAX_RANK * 21 };

/* One dimension of the whole job, with each slot's stride along it. */
struct axis {
    int64_t size;
    int64_t strides[MAX_SLOTS];
};

/* Every tensor is taken to have JM_MAX_RANK dimensions, the missing leading ones of size 1. */
static int64_t size_along(const Jm__Operand *operand, int axis) {
    int index = axis - (JM_MAX_RANK - (int)operand->n_sizes);
    return index < 0 ? 1 : operand->sizes[index];
}

static int64_t stride_along(const Jm__Operand *operand, int axis) {
    return size_along(operand, axis) == 1 ? 0
                                          : operand->strides[axis - (JM_MAX_RANK - (int)operand->n_sizes)];
}

static const char *shape_text(const Jm__Operand *operand, char text[SHAPE_TEXT]) {
    int length = sprintf(text, "%" PRId64, operand->n_sizes ? operand->sizes[0] : 1);
    for (size_t i = 1; i < operand->n_sizes; i++)
        length += sprintf(text + length, "x%" PRId64, operand->sizes[i]);
    return text;
}

static jm_status mismatch(const Jm__Operand *one, const Jm__Operand *other, const char *rule,
                          struct failure *failure) {
    char texts[2][SHAPE_TEXT];
    return FAIL(failure, JM_ERROR_INVALID, "operand '%s' is %s and operand '%s' is %s, but %s", one->name,
                shape_text(one, texts[0]), other->name, shape_text(other, texts[1]), rule);
}

static bool broadcasts(const Jm__Operand *input, const Jm__Operand *output, int axis_count) {
    for (int axis = 0; axis < axis_count; axis++)
        if (size_along(input, axis) != 1 && size_along(input, axis) != size_along(output, axis))
            return false;
    return true;
}

static jm_status check_product(const Jm__Operand *a, const Jm__Operand *b, const Jm__Operand *output,
                               struct failure *failure) {
    static const char batches[] = "each batch size of a factor must be 1 or the output's";
    if (size_along(a, COLUMNS) != size_along(b, ROWS))
        return mismatch(a, b, "a must have as many columns as b has rows", failure);
    if (size_along(a, ROWS) != size_along(output, ROWS))
        return mismatch(a, output, "an output must have as many rows as a", failure);
    if (size_along(b, COLUMNS) != size_along(output, COLUMNS))
        return mismatch(b, output, "an output must have as many columns as b", failure);
    if (!broadcasts(a, output, ROWS))
        return mismatch(a, output, batches, failure);
    return broadcasts(b, output, ROWS) ? JM_OK : mismatch(b, output, batches, failure);
}

static jm_status check_element_wise(const Jm__Operand *operand, bool written, const Jm__Operand *output,
                                    struct failure *failure) {
    bool fits = broadcasts(operand, output, JM_MAX_RANK);
    if (written && !(fits && broadcasts(output, operand, JM_MAX_RANK)))
        return mismatch(operand, output, "all outputs must have one shape", failure);
    return fits ? JM_OK
                : mismatch(operand, output, "each size of an input must be 1 or the output's", failure);
}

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
    const struct axis *rows = &axes[ROWS], *columns = &axes[COLUMNS];
    if (has_free_order(problem)) {
        sort_by_stride(axes, __builtin_ctz(problem->program->written));
        int count = merge(axes, JM_MAX_RANK, problem->operand_count);
        columns = count ? &axes[--count] : &unit;
        rows = count ? &axes[--count] : &unit;
        problem->batch_rank = count;
    } else {
        problem->batch_rank = merge(axes, ROWS, problem->operand_count);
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

static void place_operand(const Jm__Operand *given, const struct operand_rule *rule, struct operand *operand,
                          struct axis *axes) {
    operand->type = (jm_type)given->type == JM_BOOL ? JM_U8 : (jm_type)given->type;
    operand->alignment = rule->alignment;
    operand->on_device = rule->on_device;
    int group = packing_rows((jm_packing)given->packing, operand->type);
    for (int axis = 0; axis < JM_MAX_RANK; axis++)
        axes[axis].strides[rule->slot] = stride_along(given, axis);
    /* Rows that fill no more than one group are simply adjacent, and their stride was never checked. */
    int64_t rows = size_along(given, ROWS);
    operand->packed_rows = rows > group ? group : 1;
    if (rows > 1 && rows <= group)
        axes[ROWS].strides[rule->slot] = 1;
}

jm_status description_lay_out(struct description *description, const Jm__Job *job, const Jm__Operand *a,
                              const Jm__Operand *b, struct failure *failure) {
    int first_written = 0;
    while (!description->operands[first_written].written)
        first_written++;
    const Jm__Operand *output = job->operands[first_written];
    if (a && check_product(a, b, output, failure))
        return JM_ERROR_INVALID;
    for (int i = 0; i < description->operand_count; i++)
        if (!(a && (job->operands[i] == a || job->operands[i] == b)) &&
            check_element_wise(job->operands[i], description->operands[i].written, output, failure))
            return JM_ERROR_INVALID;
    description->is_empty = description->operands[first_written].extent.high == 0;
    if (description->is_empty)
        return JM_OK;

    struct axis axes[JM_MAX_RANK] = {0};
    int64_t elements = 1;
    for (int axis = 0; axis < JM_MAX_RANK; axis++) {
        axes[axis].size = size_along(output, axis);
        if (__builtin_mul_overflow(elements, axes[axis].size, &elements))
            return FAIL(failure, JM_ERROR_INVALID, "operand '%s' is written, but overlaps itself",
                        output->name);
    }
    struct problem *problem = &description->problem;
    for (int i = 0; i < description->operand_count; i++)
        if (description->operands[i].slot != UNUSED_SLOT)
            place_operand(job->operands[i], &description->operands[i],
                          &problem->operands[description->operands[i].slot], axes);
    problem->k = a && problem->is_product ? size_along(a, COLUMNS) : 0;
    set_dimensions(problem, axes);
    return JM_OK;
}
