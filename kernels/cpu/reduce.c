/* Runs the stages of a program with reductions: over a product's sums, or as a job of its own. */
#include "kernels/cpu/nest.h"

/* Everything here has the problem's rows and columns, however the nest and the sweeps are turned. */
struct visit {
    const struct nest *nest;
    struct pace *pace;
    struct setting setting;
};

static struct region turned_if(bool is_turned, struct region region) {
    return is_turned ? (struct region){region.column, region.row, region.columns, region.rows} : region;
}

static void run_paced(struct visit *visit, const struct interpreter *interpreter, bool is_turned,
                      struct region region, struct grid sums) {
    const struct pacing *pacing = &visit->nest->pacing;
    struct region action = turned_if(visit->nest->blocking.transposed,
                                     (struct region){0, 0, pacing->program_rows, pacing->program_columns});
    bool is_loaded = false;
    for (int r = 0; r < region.rows; r += action.rows) {
        for (int c = 0; c < region.columns; c += action.columns) {
            if (!pace_admits(visit->pace, pacing->program_cycles))
                continue;
            if (!is_loaded)
                interpreter_load(interpreter, visit->setting.arguments, (int64_t)region.rows * region.columns,
                                 visit->setting.registers);
            is_loaded = true;
            struct region part = {region.row + r, region.column + c, MIN(action.rows, region.rows - r),
                                  MIN(action.columns, region.columns - c)};
            char *first = sums.data ? sums.data + r * sums.pitch + c * sums.stride : NULL;
            interpreter_run(interpreter, &visit->setting, turned_if(is_turned, part),
                            is_turned ? (struct grid){first, sums.stride, sums.pitch}
                                      : (struct grid){first, sums.pitch, sums.stride});
        }
    }
}

/* Begins or ends the stage's folds for the region's rows, in a part of this width. */
static void tell_folds(const struct visit *visit, const struct stage *stage, struct region region,
                       int64_t width, bool ends) {
    const struct nest *nest = visit->nest;
    const int most = nest->pacing.ending_rows;
    struct fold_span span = {visit->setting.state, nest->stages->held_rows, .columns = width};
    for (int r = 0; r < region.rows && stage->fold_count; r += most) {
        span.row = (int)(region.row - visit->setting.first_row) + r;
        span.rows = MIN(most, region.rows - r);
        if (!pace_admits(visit->pace, ends ? (int64_t)span.rows * nest->pacing.ending_cycles : 0))
            continue;
        for (int i = 0; i < stage->fold_count; i++) {
            const struct fold *fold = &nest->stages->folds[stage->first_fold + i];
            const struct fold_routines *routines = nest->engine.isa->folds[fold->kind];
            if (ends ? routines->end : routines->begin)
                (ends ? routines->end : routines->begin)(fold, &span);
        }
    }
}

static void run_stage(struct visit *visit, const struct stage *stage, struct region region,
                      struct grid sums) {
    const struct problem *problem = visit->nest->problem;
    const int64_t part = region.column / problem->part_width, origin = part * problem->part_width;
    const int64_t width = MIN(problem->part_width, problem->n - origin);
    visit->setting.first_column = origin;
    if (region.column == origin)
        tell_folds(visit, stage, region, width, false);
    run_paced(visit, stage->sweep, visit->nest->stages->is_across, region, sums);
    if (region.column + region.columns < origin + width)
        return;
    tell_folds(visit, stage, region, width, true);
    region.column = visit->setting.first_column = part * problem->part_results;
    region.columns = (int)MIN(problem->part_results, width);
    if (stage->ending)
        run_paced(visit, stage->ending, false, region, (struct grid){0});
}

static struct visit visit_to(const struct work *work, const struct cursor *cursor, struct pace *pace,
                             const struct block *block, struct scratch *scratch) {
    const struct nest *nest = work->nest;
    return (struct visit){nest,
                          pace,
                          {work->arguments, block->batch, scratch->registers, work->met_bad_index,
                           cursor->state, nest->stages->held_rows,
                           .first_row = turned_if(nest->blocking.transposed, block->region).row}};
}

void reduce_sums(const struct work *work, const struct cursor *cursor, struct pace *pace,
                 const struct block *block, struct region region, const char *sums, struct scratch *scratch) {
    const struct nest *nest = work->nest;
    struct visit visit = visit_to(work, cursor, pace, block, scratch);
    const bool is_turned = nest->blocking.transposed;
    const ptrdiff_t pitch = nest->blocking.sums_pitch, size = type_size(nest->problem->sum_type);
    struct grid grid = {(char *)sums, is_turned ? size : pitch, is_turned ? pitch : size};
    for (int i = 0; i < nest->stages->count; i++)
        run_stage(&visit, &nest->stages->list[i], turned_if(is_turned, region), grid);
}

/* A step is one stage of one block. A stage goes through all of a part's blocks before the next begins. */
double reduce_pass(const struct work *work, struct cursor *cursor, struct pace *pace,
                   struct scratch *scratch) {
    const struct nest *nest = work->nest;
    const struct blocking *blocking = &nest->blocking;
    const int64_t per_part = blocking->blocks_per_part, count = nest->stages->count;
    const struct steps steps = steps_of_pass(blocking, cursor, count);
    for (int64_t step = steps.first; step < steps.end && !pace->is_paused; step++) {
        int64_t sweep = step / per_part;
        struct block block =
            block_at(blocking, steps.first_block + sweep / count * per_part + step % per_part);
        struct visit visit = visit_to(work, cursor, pace, &block, scratch);
        if (!block_is_empty(&block))
            run_stage(&visit, &nest->stages->list[sweep % count],
                      turned_if(blocking->transposed, block.region), (struct grid){0});
    }
    return end_of_pass(&steps, cursor, pace);
}
