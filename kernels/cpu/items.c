#include "kernels/cpu/items.h"

#include <float.h>
#include <math.h>

enum {
    ITEM_CYCLES = 25000,   /* below this, claiming an item would show */
    SHARED_CYCLES = 30000, /* a job shorter than this is not worth a second thread */
    THREAD_CYCLES = 6000,  /* nor is a share shorter than this */
    SHORT_CYCLES = 500000, /* a job this short ends before a sleeping event loop would have paid off */
    LANE_STATE_BYTES = 4 * MIB,
    JOB_STATE_BYTES = 64 * MIB
};

/* Threads do not keep pace: the last ends about this share of an item after the average. */
#define STRAGGLING 0.45

int threads_for(const struct machine *machine, double cycles) {
    bool has_spare_cores = machine->short_job_threads > 1;
    if (cycles < (has_spare_cores ? SHARED_CYCLES : 4 * SHARED_CYCLES))
        return 1;
    bool is_short = has_spare_cores && cycles < (double)SHORT_CYCLES * machine->threads;
    return (int)fmin(cycles / THREAD_CYCLES, is_short ? machine->short_job_threads : machine->threads);
}

/* Large items leave threads idle at the end. */
void schedule_items(struct blocking *blocking, double block_cycles, int threads) {
    struct schedule *schedule = &blocking->schedule;
    int64_t blocks = blocking->k_parts > 1 ? 1 : (int64_t)(ITEM_CYCLES / block_cycles);
    blocks = MIN(blocks, blocking->blocks / threads);
    blocking->blocks_per_item = MAX(1, blocks / blocking->blocks_per_part) * blocking->blocks_per_part;
    blocking->blocks_per_pass = (int64_t)(8 * ITEM_CYCLES / block_cycles);
    schedule->items = divide_up(blocking->blocks, blocking->blocks_per_item) * blocking->k_parts;
    schedule->threads = (int)MIN(threads, schedule->items);
    double item_cycles = block_cycles * (double)blocking->blocks_per_item / blocking->k_parts;
    double rounds = (double)divide_up(schedule->items, threads) + (schedule->threads > 1 ? STRAGGLING : 0);
    schedule->seconds =
        (rounds * item_cycles + (schedule->threads > 1 ? THREAD_CYCLES : 0)) / CYCLES_PER_SECOND;
}

struct blocking oriented_blocking(const struct problem *problem, bool transposed) {
    bool reduces = problem->program->reduction_count;
    int64_t width = reduces ? MIN(problem->n, problem->part_width) : problem->n;
    return (struct blocking){.transposed = transposed,
                             .reduces = reduces,
                             .m = transposed ? problem->n : problem->m,
                             .n = transposed ? problem->m : problem->n,
                             .part_rows = transposed ? width : problem->m,
                             .part_columns = transposed ? problem->m : width,
                             .k_parts = 1};
}

int64_t most_held_rows(const struct machine *machine, const struct problem *problem) {
    if (!problem->program->reduction_count)
        return INT64_MAX;
    return MAX(1, MIN(LANE_STATE_BYTES, JOB_STATE_BYTES / machine->threads) / outline_of(problem).row_bytes);
}

void count_blocks(struct blocking *blocking, const struct problem *problem) {
    int64_t down = divide_up(blocking->part_rows, blocking->block_rows);
    int64_t across = divide_up(blocking->part_columns, blocking->block_columns);
    blocking->row_blocks = divide_up(blocking->m, blocking->part_rows) * down;
    blocking->column_blocks = divide_up(blocking->n, blocking->part_columns) * across;
    blocking->blocks_per_part = !blocking->reduces ? 1 : blocking->transposed ? down : across;
    blocking->blocks = blocking->row_blocks * blocking->column_blocks * problem->batch_count;
}

/* For a job of so many cycles, at this cost for each element. */
static int64_t block_elements(double cycles, double cost, int threads) {
    double block_cycles = fmin(threads == 1 ? cycles : cycles / (2 * threads), 8.0 * ITEM_CYCLES);
    return round_up(MAX(1, (int64_t)(block_cycles / cost)), 4 * VECTOR_GRAIN);
}

void block_apply(struct blocking *blocking, const struct machine *machine, const struct problem *problem) {
    bool transposed = problem->n < VECTOR_GRAIN && program_cost(problem, true) < program_cost(problem, false);
    double cost = program_cost(problem, transposed);
    *blocking = oriented_blocking(problem, transposed);
    double cycles = cost * (double)(problem->m * problem->n * problem->batch_count);
    int threads = threads_for(machine, cycles);
    int64_t elements = block_elements(cycles, cost, threads);
    /* An operand that lies the other way needs many rows at once. */
    bool crosses = blocking->m >= VECTOR_GRAIN && program_crosses(problem, transposed);
    blocking->block_columns = (int)MAX(1, MIN(blocking->n, crosses ? MIN(elements, 256) : elements));
    blocking->block_rows = (int)MAX(1, MIN(blocking->m, divide_up(elements, blocking->block_columns)));
    count_blocks(blocking, problem);
    schedule_items(blocking, cost * blocking->block_rows * blocking->block_columns + 200, threads);
}

/* Long runs along the rows, and with several stages few enough rows to stay in cache between them. */
static void shape_along(struct blocking *blocking, const struct problem *problem, int64_t elements) {
    bool crosses = program_crosses(problem, false);
    elements = outline_of(problem).stage_count > 1 ? MIN(elements, 16 * KIB) : elements;
    int64_t widest = MAX(crosses ? elements / VECTOR_GRAIN : elements, VECTOR_GRAIN);
    int64_t count = (blocking->part_columns - 1) / widest + 1;
    blocking->block_columns =
        (int)MIN(round_up(divide_up(blocking->part_columns, count), VECTOR_GRAIN), blocking->part_columns);
    blocking->block_rows =
        (int)MIN(MIN(blocking->m, 512), MAX(1, elements / MAX(blocking->block_columns, 1)));
}

/* Many rows side by side, so that memory is read in long runs, but not so many as to leave threads idle. */
static void shape_across(struct blocking *blocking, const struct problem *problem, int64_t elements,
                         int threads) {
    int64_t others = problem->batch_count * part_count(problem), rows = 512;
    while (rows > 2 * VECTOR_GRAIN && threads > 1 && others * divide_up(problem->m, rows) < 2 * threads)
        rows /= 2;
    blocking->block_columns = (int)MIN(problem->m, rows);
    blocking->block_rows =
        (int)MAX(1, MIN(blocking->part_rows, divide_up(elements, blocking->block_columns)));
}

void block_reduction(struct blocking *blocking, const struct machine *machine,
                     const struct problem *problem) {
    const struct outline outline = outline_of(problem);
    const double width = (double)MIN(problem->n, problem->part_width);
    const double per_run = 25.0 * problem->program->reduction_count;
    const double along = program_cost(problem, false) + per_run / width;
    const double across = program_cost(problem, true) + per_run / (double)MIN(problem->m, 256);
    *blocking = oriented_blocking(problem, problem->m >= VECTOR_GRAIN && across < along && !outline.has_top);
    const double cost = (blocking->transposed ? across : along) + outline.ending_cycles / width;
    double cycles = cost * (double)(problem->m * problem->n * problem->batch_count);
    int threads = threads_for(machine, cycles);
    int64_t elements = block_elements(cycles, cost, threads);
    if (blocking->transposed)
        shape_across(blocking, problem, elements, threads);
    else
        shape_along(blocking, problem, elements);
    int *rows = blocking->transposed ? &blocking->block_columns : &blocking->block_rows;
    *rows = (int)MIN(*rows, most_held_rows(machine, problem));
    count_blocks(blocking, problem);
    schedule_items(
        blocking, cost * blocking->block_rows * blocking->block_columns + 500 * outline.stage_count, threads);
}

/* The blocks of a part come first, then the groups of rows, which share that part of b. */
static struct block block_in_part(const struct blocking *blocking, int64_t index) {
    const bool turned = blocking->transposed;
    const int64_t per_part = blocking->blocks_per_part, n = turned ? blocking->m : blocking->n;
    const int64_t groups = turned ? blocking->column_blocks : blocking->row_blocks;
    const int64_t width = turned ? blocking->part_rows : blocking->part_columns, parts = (n - 1) / width + 1;
    const int64_t within = index % per_part, group = index / per_part % groups;
    const int64_t part = index / per_part / groups % parts, batch = index / per_part / groups / parts;
    const int64_t end = MIN(n, (part + 1) * width);
    const int64_t row = turned ? part * width + within * blocking->block_rows : group * blocking->block_rows;
    const int64_t column =
        turned ? group * blocking->block_columns : part * width + within * blocking->block_columns;
    struct region region = {row, column,
                            (int)MAX(0, MIN(blocking->block_rows, (turned ? end : blocking->m) - row)),
                            (int)MAX(0, MIN(blocking->block_columns, (turned ? blocking->n : end) - column))};
    return (struct block){index, batch, region};
}

/* Blocks run down the rows first, so that neighbours share their part of b. */
struct block block_at(const struct blocking *blocking, int64_t index) {
    if (blocking->row_blocks == 1 && blocking->column_blocks == 1) /* a tiny job would notice the divisions */
        return (struct block){index, index, {0, 0, blocking->block_rows, blocking->block_columns}};
    if (blocking->reduces)
        return block_in_part(blocking, index);
    int64_t column_and_batch = index / blocking->row_blocks;
    int64_t row = index % blocking->row_blocks * blocking->block_rows;
    int64_t column = column_and_batch % blocking->column_blocks * blocking->block_columns;
    struct region region = {row, column, (int)MIN(blocking->block_rows, blocking->m - row),
                            (int)MIN(blocking->block_columns, blocking->n - column)};
    return (struct block){index, column_and_batch / blocking->column_blocks, region};
}

struct steps steps_of_pass(const struct blocking *blocking, const struct cursor *cursor, int64_t per_block) {
    int64_t first_block = cursor->item * blocking->blocks_per_item;
    int64_t total = MIN(blocking->blocks_per_item, blocking->blocks - first_block) * per_block;
    int64_t count = blocking->blocks_per_pass ? blocking->blocks_per_pass * per_block : 1;
    return (struct steps){first_block, cursor->pass * count, MIN((cursor->pass + 1) * count, total), total};
}

double end_of_pass(const struct steps *steps, struct cursor *cursor, const struct pace *pace) {
    int64_t done = pace->is_paused ? steps->first : steps->end;
    cursor->pass += !pace->is_paused;
    return done < steps->total ? fmin((double)done / (double)steps->total, 1 - DBL_EPSILON) : 1;
}
