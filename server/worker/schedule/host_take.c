#include "server/worker/schedule/host_take.h"

#include <stdlib.h>
#include <string.h>

/* Of one slice. Each piece may be a miss in the cache, or a fault. */
enum { MOST_BYTES = 4 << 20, MOST_PIECES = 1 << 14 };

/* A piece is one copy: some of a row if both sides are contiguous and one index serves it, else one element.
 */
struct slice {
    struct background_work work;
    struct task *task;
    int64_t first, end; /* pieces */
    uint64_t ns;
    bool has_bad_index;
};

static int64_t piece_columns(const struct problem *problem) {
    const struct operand *table = &problem->operands[HOST_TAKE_TABLE];
    bool are_rows = table->col_stride == 1 && !problem->operands[HOST_TAKE_INDICES].col_stride;
    return are_rows ? MIN(problem->n, MOST_BYTES / type_size(table->type)) : 1;
}

static char *address(const struct task *task, int slot, int64_t batch, int64_t row, int64_t column) {
    const struct operand *operand = &task->problem->operands[slot];
    int64_t element = batch_offset(task->problem, operand, batch) + element_offset(operand, row, column);
    return task->arguments.data[slot] + element * type_size(operand->type);
}

static void copy_pieces(struct background_work *work) {
    struct slice *slice = OWNER(work, struct slice, work);
    const struct task *task = slice->task;
    const struct problem *problem = task->problem;
    const int64_t columns = piece_columns(problem), in_row = (problem->n - 1) / columns + 1;
    const int64_t table_rows = problem->table_rows[HOST_TAKE_TABLE];
    uint64_t began = now_ns();
    for (int64_t piece = slice->first; piece < slice->end && !slice->has_bad_index; piece++) {
        int64_t column = piece % in_row * columns, row = piece / in_row % problem->m,
                batch = piece / in_row / problem->m;
        int64_t index = *(const int64_t *)address(task, HOST_TAKE_INDICES, batch, row, column);
        slice->has_bad_index = index < -table_rows || index >= table_rows;
        if (!slice->has_bad_index)
            memcpy(address(task, HOST_TAKE_ROWS, batch, row, column),
                   address(task, HOST_TAKE_TABLE, batch, index < 0 ? index + table_rows : index, column),
                   MIN(columns, problem->n - column) * type_size(problem->operands[HOST_TAKE_TABLE].type));
    }
    slice->ns = now_ns() - began;
}

static void on_copied(struct background_work *work) {
    static const struct failure bad_index = {JM_ERROR_INVALID, BAD_INDEX};
    struct slice *slice = OWNER(work, struct slice, work);
    slice_finished(slice->task, slice->ns, 0, slice->has_bad_index ? &bad_index : NULL);
    free(slice);
}

enum start_result host_take_start(struct task *task, struct background *background, struct client *client,
                                  struct failure *failure) {
    if (task->previous || task->slices_running)
        return START_BUSY;
    struct slice *slice = malloc(sizeof *slice);
    if (!slice) {
        (void)FAIL_NO_MEMORY(failure);
        return START_FAILED;
    }
    const struct problem *problem = task->problem;
    int64_t columns = piece_columns(problem);
    int64_t pieces = problem->batch_count * problem->m * divide_up(problem->n, columns);
    int64_t each =
        MIN(MOST_PIECES, MOST_BYTES / (columns * type_size(problem->operands[HOST_TAKE_TABLE].type)));
    int64_t first = (int64_t)task->slices_started * each, end = MIN(first + each, pieces);
    *slice = (struct slice){.task = task, .first = first, .end = end};
    task->progress = (float)end / (float)pieces;
    background_start(background, &slice->work, client, RESOURCE_TAKES, copy_pieces, on_copied);
    return end < pieces ? START_MORE : START_LAST;
}
