#include <inttypes.h>
#include <string.h>

#include "client/jmctl/submit/task.h"
#include "client/jmctl/submit/tensor.h"

/* numpy.matmul makes a 1-D a into one row and a 1-D b into one column, and leaves them out of the result. */
struct vectors {
    bool no_rows, no_columns;
};

/* Counting from the last, which is 1. Missing ones are 1, as in broadcasting. */
static int64_t size_from_end(const struct shape *shape, uint32_t place) {
    return place <= shape->rank ? shape->sizes[shape->rank - place] : 1;
}

/* The shape with rows and columns, of size 1 where the user's lacks them. */
static jm_status matrix_shape(const struct matrix *matrix, struct vectors lacks, struct shape *full,
                              struct failure *failure) {
    const struct shape *shape = &matrix->shape;
    uint32_t kept = !lacks.no_rows + !lacks.no_columns;
    *full = *shape;
    full->rank = (shape->rank > kept ? shape->rank - kept : 0) + 2;
    if (full->rank > JM_MAX_RANK)
        return BAD_ARGUMENT(failure, "%s has more than %d batch dimensions", matrix->name, JM_MAX_RANK - 2);
    full->sizes[full->rank - 2] = lacks.no_rows ? 1 : size_from_end(shape, kept);
    full->sizes[full->rank - 1] = lacks.no_columns ? 1 : size_from_end(shape, 1);
    return JM_OK;
}

static struct shape user_shape(struct shape full, struct vectors lacks) {
    if (lacks.no_rows)
        full.sizes[full.rank - 2] = full.sizes[full.rank - 1];
    full.rank -= lacks.no_rows + lacks.no_columns;
    return full;
}

/* Grows *extent to take in `shape`, but never in its last `fixed` dimensions. */
static bool broadcast(struct shape *extent, const struct shape *shape, uint32_t fixed) {
    struct shape both = {.rank = extent->rank > shape->rank ? extent->rank : shape->rank};
    for (uint32_t place = 1; place <= both.rank; place++) {
        int64_t ours = size_from_end(extent, place), theirs = size_from_end(shape, place);
        if (theirs != 1 && theirs != ours && (ours != 1 || place <= fixed))
            return false;
        both.sizes[both.rank - place] = theirs == 1 ? ours : theirs;
    }
    *extent = both;
    return true;
}

static jm_status product_extent(struct task *task, const struct shape *full, struct failure *failure) {
    char a_text[SHAPE_TEXT], b_text[SHAPE_TEXT];
    const char *a = shape_text(&task->matrices[MATRIX_A].shape, a_text);
    const char *b = shape_text(&task->matrices[MATRIX_B].shape, b_text);
    if (!task->matrices[MATRIX_A].shape.rank || !task->matrices[MATRIX_B].shape.rank)
        return BAD_ARGUMENT(failure, "a is %s and b is %s, but each needs at least one dimension", a, b);
    int64_t columns = size_from_end(&full[MATRIX_A], 1), rows = size_from_end(&full[MATRIX_B], 2);
    if (columns != rows)
        return BAD_ARGUMENT(
            failure, "a is %s and b is %s: a's columns (%" PRId64 ") must match b's rows (%" PRId64 ")", a, b,
            columns, rows);
    struct shape right = full[MATRIX_B];
    right.sizes[right.rank - 2] = 1;
    task->extent = full[MATRIX_A];
    task->extent.sizes[task->extent.rank - 1] = 1;
    if (!broadcast(&task->extent, &right, 0))
        return BAD_ARGUMENT(failure, "a is %s and b is %s: each batch size must be the same in both, or 1", a,
                            b);
    return JM_OK;
}

/* An apply job's result has only as many dimensions as its largest input. */
static struct shape result_shape(const struct task *task, struct vectors lacks) {
    if (task->job.kind == JM_GEMM)
        return user_shape(task->extent, lacks);
    uint32_t rank = 0;
    FOR_EACH_MATRIX (matrix, task)
        if (is_input(matrix) && matrix->shape.rank > rank)
            rank = matrix->shape.rank;
    return user_shape(task->extent, (struct vectors){rank < 2, rank < 1});
}

static jm_status misfit(const struct matrix *matrix, struct shape result, const char *problem,
                        struct failure *failure) {
    char its[SHAPE_TEXT], wanted[SHAPE_TEXT];
    return BAD_ARGUMENT(failure, "%s (%s) is %s, but the result is %s: %s", matrix->name,
                        ESCAPED(matrix->source), shape_text(&matrix->shape, its), shape_text(&result, wanted),
                        problem);
}

static bool same_sizes(const struct shape *x, const struct shape *y) {
    for (uint32_t place = 1; place <= JM_MAX_RANK; place++)
        if (size_from_end(x, place) != size_from_end(y, place))
            return false;
    return true;
}

/* Sets task->extent, and each input's shape with rows and columns. */
static jm_status find_extent(struct task *task, struct vectors lacks, struct shape *full,
                             struct failure *failure) {
    bool is_product = task->job.kind == JM_GEMM;
    jm_status status = JM_OK;
    task->extent = (struct shape){2, {1, 1}};
    if (is_product) {
        status = matrix_shape(&task->matrices[MATRIX_A], (struct vectors){0}, &full[MATRIX_A], failure);
        if (!status)
            status = matrix_shape(&task->matrices[MATRIX_B], (struct vectors){.no_columns = lacks.no_columns},
                                  &full[MATRIX_B], failure);
        if (!status)
            status = product_extent(task, full, failure);
    }
    for (int i = is_product ? 2 : 0; !status && i < task->matrix_count; i++) {
        const struct matrix *matrix = &task->matrices[i];
        if (!is_input(matrix))
            continue;
        status = matrix_shape(matrix, lacks, &full[i], failure);
        if (!status && !broadcast(&task->extent, &full[i], is_product ? 2 : 0))
            status = misfit(matrix, result_shape(task, lacks),
                            "each size must be the same, or 1 to broadcast", failure);
    }
    return status;
}

/* benchdnn's tags: the letters of the dimensions, outermost first. An x stands for all those not named. */
static bool parse_tag(const char *tag, uint32_t rank, uint32_t *order) {
    uint32_t count = 0, seen = 0;
    for (const char *letter = tag; *letter; letter++) {
        if (*letter != 'x' && (*letter < 'a' || *letter >= (char)('a' + rank)))
            return false;
        for (uint32_t i = 0; i < rank; i++) {
            char name = (char)('a' + i);
            if (*letter == 'x' ? strchr(tag, name) != NULL : *letter != name)
                continue;
            if (seen & 1U << i)
                return false;
            seen |= 1U << i;
            order[count++] = i;
        }
    }
    return count == rank;
}

static jm_status lay_out(struct matrix *matrix, const struct shape *full, struct failure *failure) {
    jm_tensor *tensor = &matrix->tensor;
    uint64_t count;
    char text[SHAPE_TEXT];
    if (!shape_count(full, &count))
        return BAD_ARGUMENT(failure, "%s is too large: it would be %s", matrix->name, shape_text(full, text));
    tensor->rank = full->rank;
    memcpy(tensor->sizes, full->sizes, sizeof tensor->sizes);
    const char *tag = matrix->layout ? matrix->layout : "any";
    bool as_in_file = strcmp(tag, "any") == 0;
    tensor->packing = strcmp(tag, "vnni") == 0 ? JM_VNNI : JM_PLAIN;
    if (tensor->packing == JM_VNNI && type_size(tensor->type) > 2)
        return BAD_ARGUMENT(failure, "--layout %s=vnni needs an 8- or 16-bit type, not %s", matrix->name,
                            type_name(tensor->type));
    uint32_t order[JM_MAX_RANK];
    for (uint32_t i = 0; i < full->rank; i++)
        order[i] = as_in_file && matrix->file.column_major ? full->rank - 1 - i : i;
    if (!as_in_file && tensor->packing == JM_PLAIN && !parse_tag(tag, full->rank, order))
        return BAD_ARGUMENT(failure,
                            "--layout %s=%s: %s is %s, so its tag has each of the letters %.*s once, "
                            "outermost first; or is vnni",
                            matrix->name, tag, matrix->name, shape_text(full, text), (int)full->rank,
                            "abcdefgh");
    matrix->bytes = tensor_lay_out(tensor, order);
    return JM_OK;
}

jm_status settle_shapes(struct task *task, struct failure *failure) {
    bool is_product = task->job.kind == JM_GEMM;
    struct vectors lacks = {is_product && task->matrices[MATRIX_A].shape.rank == 1,
                            is_product && task->matrices[MATRIX_B].shape.rank == 1};
    struct shape full[MAX_MATRICES] = {0};
    jm_status status = find_extent(task, lacks, full, failure);
    if (status)
        return status;
    struct shape result = result_shape(task, lacks);
    char given[SHAPE_TEXT], found[SHAPE_TEXT];
    if (task->random_result.rank &&
        (task->random_result.rank != result.rank || !same_sizes(&task->random_result, &result)))
        return BAD_ARGUMENT(failure, "--random says that the result is %s, but it is %s",
                            shape_text(&task->random_result, given), shape_text(&result, found));
    for (int i = 0; !status && i < task->matrix_count; i++) {
        struct matrix *matrix = &task->matrices[i];
        if (!is_input(matrix))
            matrix->shape = result;
        else if (matrix->is_written && !same_sizes(&full[i], &task->extent))
            return misfit(matrix, result, "an operand that is written cannot broadcast", failure);
        status = lay_out(matrix, is_input(matrix) ? &full[i] : &task->extent, failure);
    }
    return status;
}
