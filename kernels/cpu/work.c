#include <float.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/plan.h"

static void choose_blocking(struct blocking *blocking, const struct engine *engine,
                            const struct machine *machine, const struct problem *problem) {
    if (problem->is_product)
        block_product(blocking, engine, machine, problem);
    else
        block_apply(blocking, machine, problem);
}

double plan_estimate(const struct engine *engine, const struct machine *machine,
                     const struct problem *problem, char *reason, size_t reason_size) {
    struct blocking blocking;
    choose_blocking(&blocking, engine, machine, problem);
    const struct schedule *schedule = &blocking.schedule;
    const char *plural = schedule->threads > 1 ? "s" : "";
    if (!problem->is_product) {
        snprintf(reason, reason_size, "vector-wide on %d thread%s", schedule->threads, plural);
        return schedule->seconds;
    }
    bool turned = blocking.transposed;
    snprintf(reason, reason_size, "%dx%dx%d blocks%s on %d thread%s%s; a is %s, b is %s",
             turned ? blocking.block_columns : blocking.block_rows,
             turned ? blocking.block_rows : blocking.block_columns, blocking.chunk_depth,
             turned ? ", transposed," : "", schedule->threads, plural,
             blocking.k_parts > 1 ? " sharing K" : "",
             (turned ? blocking.b_in_place : blocking.a_in_place) ? "read in place" : "packed",
             (turned ? blocking.a_in_place : blocking.b_in_place) ? "read in place" : "packed");
    return schedule->seconds;
}

struct plan *plan_new(const struct engine *engine, const struct machine *machine,
                      const struct problem *problem) {
    struct plan *plan = calloc(1, sizeof *plan);
    if (!plan)
        return NULL;
    plan->problem = problem;
    plan->engine = *engine;
    choose_blocking(&plan->blocking, engine, machine, problem);
    choose_pacing(plan);
    if (problem->is_product)
        product_prepare(plan);
    plan->interpreter = interpreter_new(engine->isa, problem, plan->blocking.transposed);
    if (plan->interpreter)
        return plan;
    free(plan);
    return NULL;
}

void plan_free(struct plan *plan) {
    free(plan->interpreter);
    free(plan);
}

size_t plan_bytes(const struct plan *plan) {
    return sizeof *plan + malloc_usable_size(plan->interpreter);
}

const struct schedule *plan_schedule(const struct plan *plan) {
    return &plan->blocking.schedule;
}

/* Blocks run down the rows first, so that neighbours share their part of b. */
struct block block_at(const struct blocking *blocking, int64_t index) {
    if (blocking->row_blocks == 1 && blocking->column_blocks == 1) /* a tiny job would notice the divisions */
        return (struct block){index, index, {0, 0, blocking->block_rows, blocking->block_columns}};
    int64_t column_and_batch = index / blocking->row_blocks;
    int64_t row = index % blocking->row_blocks * blocking->block_rows;
    int64_t column = column_and_batch % blocking->column_blocks * blocking->block_columns;
    struct region region = {row, column, (int)least(blocking->block_rows, blocking->m - row),
                            (int)least(blocking->block_columns, blocking->n - column)};
    return (struct block){index, column_and_batch / blocking->column_blocks, region};
}

void run_program(const struct run *run, struct pace *pace, int64_t batch, struct region region,
                 const char *sums, struct scratch *scratch) {
    const struct plan *plan = run->plan;
    const struct pacing *pacing = &plan->pacing;
    ptrdiff_t pitch = plan->blocking.sums_pitch;
    for (int r = 0; r < region.rows; r += pacing->program_rows) {
        for (int c = 0; c < region.columns; c += pacing->program_columns) {
            if (!pace_admits(pace, pacing->program_cycles))
                continue;
            struct region part = {region.row + r, region.column + c,
                                  (int)least(pacing->program_rows, region.rows - r),
                                  (int)least(pacing->program_columns, region.columns - c)};
            const char *its_sums = sums ? sums + r * pitch + c * type_size(plan->problem->sum_type) : NULL;
            interpreter_run(plan->interpreter, run->arguments, batch, part, its_sums, pitch,
                            scratch->registers);
        }
    }
}

static double apply_step(const struct run *run, int64_t unit, struct pace *pace, struct scratch *scratch) {
    const struct blocking *blocking = &run->plan->blocking;
    interpreter_load(run->plan->interpreter, run->arguments,
                     (int64_t)blocking->block_rows * blocking->block_columns, scratch->registers);
    int64_t first = unit * blocking->blocks_per_unit;
    for (int64_t i = 0; i < least(blocking->blocks_per_unit, blocking->blocks - first); i++) {
        struct block block = block_at(blocking, first + i);
        run_program(run, pace, block.batch, block.region, NULL, scratch);
    }
    return pace->is_paused ? 0 : 1;
}

double run_step(const struct run *run, struct cursor *cursor, struct scratch *scratch, uint64_t allowed_ns) {
    struct pace pace = pace_from(cursor->actions_done, allowed_ns);
    double share = run->plan->problem->is_product ? product_step(run, cursor, &pace, scratch)
                                                  : apply_step(run, cursor->unit, &pace, scratch);
    cursor->actions_done = pace.is_paused ? pace.actions_done : 0;
    return share > 0 ? share : DBL_EPSILON;
}
