/* cuda_reduce: the primitive for every reduction but top. */
#include <stdlib.h>

#include "kernels/cuda/host/row_kernel.h"

/* These two settle a sum's order. Parts are narrow, so that a single long row fills the GPU, and that a lane
 * adds few runs in turn. */
enum { LONGEST_WHOLE_ROW = 8192, PART_COLUMNS = 4096 };

/* These change only the speed. */
enum {
    THREADS = 256,
    UNITS_ACROSS = 16, /* at least, in a block that loads down the columns */
    BYTES_IN_FLIGHT = 128,
    MOST_GROUP_WORDS = 8, /* of a thread's folds */
    THREAD_CYCLES = 150
};

static int64_t part_width(const struct gpu_kernel *kernel, const struct gpu *gpu,
                          const struct problem *problem) {
    (void)kernel;
    int64_t least = 2 * problem->part_results;
    if (problem->n <= affordable_part(problem, gpu, LONGEST_WHOLE_ROW, least))
        return problem->n;
    return affordable_part(problem, gpu, PART_COLUMNS, least);
}

/* The widest of the inputs that vary both ways, or -1. */
static int main_input(const struct problem *problem, uint32_t views) {
    int main = -1;
    for (int i = 0; i < problem->operand_count; i++)
        if (problem->operands[i].row_stride &&
            column_bytes(problem, views & 1u << i) > (main < 0 ? 0 : column_bytes(problem, 1u << main)))
            main = i;
    return main;
}

static int fold_words(const struct ir_program *program) {
    int words = 0;
    for (const struct ir_node *node = program->nodes; node < program->nodes + program->node_count; node++) {
        bool is_pair = ir_gives_index(node) || node->reduction == REDUCE_LOGSUMEXP;
        if (node->op == IR_REDUCE)
            words += type_size(program->nodes[node->arguments[0]].type) / 4 * (is_pair ? 2 : 1);
    }
    return words;
}

static int group_rows(const struct problem *problem, int slot, int width, int bytes) {
    int rows = MIN(WIDEST_ACCESS / type_size(problem->operands[slot].type), MOST_GROUP_ROWS);
    while (rows > 1 && (problem->m % rows || !runs_are_aligned(problem, slot, true, rows) ||
                        rows * width * bytes > BYTES_IN_FLIGHT ||
                        rows * fold_words(problem->program) > MOST_GROUP_WORDS ||
                        affordable_elements(problem, rows * width) < rows * width))
        rows /= 2;
    return rows;
}

static bool choose(const struct gpu_kernel *kernel, const struct gpu *gpu, const struct problem *problem,
                   struct choice *choice, char reason[CHOICE_REASON]) {
    (void)kernel;
    struct row_analysis analysis;
    analyse_rows(problem, &analysis);
    if (find_top(problem->program) || !problem->program->reduction_count)
        return refuse_rows(reason, "it runs only reductions other than top");

    struct row_shape shape = walking_shape(problem, THREADS);
    int bytes = column_bytes(problem, analysis.early_views), main = main_input(problem, analysis.early_views);
    shape.down = main >= 0 && !problem->program->tables &&
                 llabs(problem->operands[main].row_stride) < llabs(problem->operands[main].col_stride);
    if (shape.down) {
        shape.threads = MAX(THREADS, UNITS_ACROSS * shape.lanes);
        shape.group_rows = group_rows(problem, main, shape.width, bytes);
    }
    shape.rounds = walking_rounds(problem, &shape, BYTES_IN_FLIGHT / MAX(bytes, 1));
    int held = shape.rounds * shape.width * shape.group_rows * bytes;
    shape.resident = resident_blocks(problem, shape.threads, held);
    choose_rows(gpu, problem, "reduce", &shape, THREAD_CYCLES, choice);
    snprintf(reason, CHOICE_REASON, "%d threads for each part of a row, loading %s", shape.lanes,
             shape.down ? "across rows" : "along it");
    return true;
}

static const struct gpu_kernel kernels[] = {
    {.name = "cuda_reduce", .features = FEATURE_REDUCE | FEATURE_TAKE}};

const struct family reduce_family = {kernels, 1, choose, launch_rows, part_width};
