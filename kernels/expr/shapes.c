#include "kernels/expr/shapes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/arithmetic.h"

struct shaper {
    const jm_job *job;
    const struct ir_program *ir;
    const jm_operand *operands[JOB_OPERANDS]; /* by slot */
    int64_t whole[JM_MAX_RANK];               /* the job's shape; ANY_SIZE where its operands differ */
    struct value_shape *shapes;
    struct failure *failure;
};

static const char *axis_name(int axis) {
    return axis == JOB_ROWS ? "rows" : "columns";
}

static bool has_shape(const jm_operand *operand) {
    return operand->tensor.rank <= JM_MAX_RANK;
}

static bool holds_top(const struct ir_program *ir, int slot) {
    const struct ir_node *store = ir_store_of(ir, slot);
    return store && ir_is_top(&ir->nodes[store->arguments[0]]);
}

/* A table's rows and a top's columns say nothing of the job's. */
static int64_t common_size(const struct shaper *shaper, int axis) {
    int64_t common = 1;
    for (int slot = 0; slot < JOB_OPERANDS; slot++) {
        const jm_operand *operand = shaper->operands[slot];
        if (!operand || !has_shape(operand) ||
            (axis == JOB_ROWS ? shaper->ir->tables >> slot & 1 : holds_top(shaper->ir, slot)))
            continue;
        int64_t size = tensor_size(&operand->tensor, axis);
        if (size != 1 && common != 1 && size != common)
            return ANY_SIZE;
        common = size == 1 ? common : size;
    }
    return common;
}

static jm_status find_whole(struct shaper *shaper) {
    const jm_job *job = shaper->job;
    if (job_batch_shape(job, shaper->whole, shaper->failure))
        return JM_ERROR_INVALID;
    for (int axis = JOB_ROWS; axis <= JOB_COLUMNS; axis++) {
        int factor = job->kind == JM_GEMM ? job_operand(job, axis == JOB_ROWS ? "a" : "b") : -1;
        shaper->whole[axis] =
            factor < 0 ? common_size(shaper, axis) : tensor_size(&job->operands[factor].tensor, axis);
    }
    return JM_OK;
}

static void take_sizes(struct value_shape *shape, const jm_operand *operand) {
    for (int axis = 0; axis < JM_MAX_RANK; axis++)
        shape->sizes[axis] = has_shape(operand) ? tensor_size(&operand->tensor, axis) : 1;
    shape->rank = has_shape(operand) ? operand->tensor.rank : 0;
}

/* What a node varies along by itself, before it meets its arguments. */
static void start_shape(const struct shaper *shaper, const struct ir_node *node, struct value_shape *shape) {
    for (int axis = 0; axis < JM_MAX_RANK; axis++)
        shape->sizes[axis] = node->op == IR_BATCH && axis < JOB_ROWS ? shaper->whole[axis] : 1;
    if (node->op == IR_LOAD || node->op == IR_TAKE)
        take_sizes(shape, shaper->operands[node->index]);
    if (node->op == IR_TAKE)
        shape->sizes[JOB_ROWS] = 1;
    if (node->op == IR_ROW || node->op == IR_COL)
        shape->sizes[node->op == IR_ROW ? JOB_ROWS : JOB_COLUMNS] = ANY_SIZE;
    if (node->op == IR_ACC || (node->op == IR_CONSTANT && node->index == IR_EMPTY_SUM))
        shape->rank = job_product_shape(shaper->job, shape->sizes);
}

/* The name of an operand, or acc, from which a node has its size along the axis. */
static const char *source_name(const struct shaper *shaper, uint32_t id, int axis) {
    const struct ir_node *node = &shaper->ir->nodes[id];
    for (int i = 0; i < node->argument_count; i++)
        if (shaper->shapes[node->arguments[i]].sizes[axis] == shaper->shapes[id].sizes[axis])
            return source_name(shaper, node->arguments[i], axis);
    if (node->op == IR_LOAD || node->op == IR_TAKE)
        return shaper->operands[node->index]->name;
    if (node->op == IR_REDUCE)
        return ir_is_top(node) && axis == JOB_COLUMNS ? "k" : axis == JOB_ROWS ? "row" : "col";
    return node->op == IR_BATCH ? "batch" : "acc";
}

/* Batch sizes are already known to agree. */
static jm_status broadcast(const struct shaper *shaper, uint32_t id, uint32_t argument) {
    bool takes = shaper->ir->nodes[id].op == IR_TAKE;
    shaper->shapes[id].rank = MAX(shaper->shapes[id].rank, shaper->shapes[argument].rank);
    for (int axis = 0; axis < JM_MAX_RANK; axis++) {
        int64_t *size = &shaper->shapes[id].sizes[axis], other = shaper->shapes[argument].sizes[axis];
        if (*size == 1 || (*size == ANY_SIZE && other != 1))
            *size = other;
        else if (other != 1 && other != ANY_SIZE && other != *size)
            return FAIL(shaper->failure, JM_ERROR_INVALID,
                        "'%s' has %" PRId64 " %s and '%s' has %" PRId64 ", but %s",
                        source_name(shaper, id, axis), *size, axis_name(axis),
                        source_name(shaper, argument, axis), other,
                        takes ? "to take whole rows the indices must be one column"
                              : "where values meet each size must be the same in both, or 1 to broadcast");
    }
    return JM_OK;
}

/* A coordinate that has met no operand runs through the job's rows or columns. */
static jm_status settle_coordinates(const struct shaper *shaper, struct value_shape *shape) {
    for (int axis = JOB_ROWS; axis <= JOB_COLUMNS; axis++) {
        if (shape->sizes[axis] == ANY_SIZE && shaper->whole[axis] == ANY_SIZE)
            return FAIL(shaper->failure, JM_ERROR_INVALID,
                        "the operands differ in their %s, so '%s' must meet one of them to have a size",
                        axis_name(axis), axis == JOB_ROWS ? "row" : "col");
        if (shape->sizes[axis] == ANY_SIZE)
            shape->sizes[axis] = shaper->whole[axis];
    }
    for (int axis = 0; axis < JM_MAX_RANK; axis++)
        if (shape->sizes[axis] != 1)
            shape->rank = MAX(shape->rank, (uint32_t)(JM_MAX_RANK - axis));
    return JM_OK;
}

static jm_status reduce_shape(const struct shaper *shaper, const struct ir_node *node,
                              struct value_shape *shape) {
    struct failure *failure = shaper->failure;
    if (settle_coordinates(shaper, shape))
        return JM_ERROR_INVALID;
    int axis = reduced_axis(node);
    shape->length = shape->sizes[axis];
    shape->sizes[axis] = node->k;
    if (ir_is_top(node) && node->k > shape->length)
        return INVALID("k is %d, but the rows have only %" PRId64 " element%s", node->k, shape->length,
                       shape->length == 1 ? "" : "s");
    if (!shape->length && node->reduction >= REDUCE_MAX)
        return INVALID("'%s' has no %s, and so no greatest or least value",
                       source_name(shaper, node->arguments[0], axis), axis_name(axis));
    return JM_OK;
}

static jm_status store_shape(const struct shaper *shaper, const struct ir_node *node,
                             struct value_shape *shape) {
    const jm_operand *output = shaper->operands[node->index];
    if (!has_shape(output))
        return settle_coordinates(shaper, shape);
    struct value_shape value = *shape;
    take_sizes(shape, output);
    bool is_top = ir_is_top(&shaper->ir->nodes[node->arguments[0]]), fits = true;
    int first = JOB_ROWS;
    for (int axis = JOB_COLUMNS; axis >= 0; axis--) {
        int64_t *size = &value.sizes[axis];
        *size = *size == ANY_SIZE ? shape->sizes[axis] : *size;
        fits &= *size == shape->sizes[axis] || (*size == 1 && !(is_top && axis == JOB_COLUMNS));
        first = axis < first && *size != 1 ? axis : first;
    }
    char texts[2][SHAPE_TEXT];
    return fits
               ? JM_OK
               : FAIL(shaper->failure, JM_ERROR_INVALID, "operand '%s' is %s, but what is stored to it is %s",
                      output->name, sizes_text(output->tensor.rank, output->tensor.sizes, texts[0]),
                      sizes_text(JM_MAX_RANK - first, value.sizes + first, texts[1]));
}

static jm_status find_shape(const struct shaper *shaper, uint32_t id) {
    const struct ir_node *node = &shaper->ir->nodes[id];
    struct value_shape *shape = &shaper->shapes[id];
    start_shape(shaper, node, shape);
    for (int i = 0; i < node->argument_count; i++)
        if (broadcast(shaper, id, node->arguments[i]))
            return JM_ERROR_INVALID;
    if (node->op == IR_REDUCE)
        return reduce_shape(shaper, node, shape);
    return node->op == IR_STORE ? store_shape(shaper, node, shape) : JM_OK;
}

jm_status job_value_shapes(const jm_job *job, const struct job_program *program, struct value_shape **shapes,
                           struct failure *failure) {
    struct shaper shaper = {.job = job, .ir = program->ir, .failure = failure};
    for (size_t i = 0; i < job->operand_count; i++)
        if (program->operand_slots[i] != UNUSED_SLOT)
            shaper.operands[program->operand_slots[i]] = &job->operands[i];
    *shapes = NULL;
    shaper.shapes = calloc(program->ir->node_count, sizeof *shaper.shapes);
    jm_status status = shaper.shapes ? find_whole(&shaper) : FAIL_NO_MEMORY(failure);
    for (uint32_t id = 0; !status && id < program->ir->node_count; id++)
        status = find_shape(&shaper, id);
    if (status)
        free(shaper.shapes);
    else
        *shapes = shaper.shapes;
    return status;
}
