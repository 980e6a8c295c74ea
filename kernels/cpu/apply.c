/* Runs the program: over a product's sums, or as a job of its own. */
#include "kernels/cpu/nest.h"

void run_program(const struct work *work, struct pace *pace, int64_t batch, struct region region,
                 const char *sums, struct scratch *scratch) {
    const struct nest *nest = work->nest;
    const struct pacing *pacing = &nest->pacing;
    ptrdiff_t pitch = nest->blocking.sums_pitch, size = sums ? type_size(nest->problem->sum_type) : 0;
    const struct setting setting = {work->arguments, batch, scratch->registers,
                                    .met_bad_index = work->met_bad_index};
    for (int r = 0; r < region.rows; r += pacing->program_rows) {
        for (int c = 0; c < region.columns; c += pacing->program_columns) {
            if (!pace_admits(pace, pacing->program_cycles))
                continue;
            struct region part = {region.row + r, region.column + c,
                                  MIN(pacing->program_rows, region.rows - r),
                                  MIN(pacing->program_columns, region.columns - c)};
            char *its_sums = sums ? (char *)sums + r * pitch + c * size : NULL;
            interpreter_run(nest->interpreter, &setting, part, (struct grid){its_sums, pitch, size});
        }
    }
}

double apply_pass(const struct work *work, int64_t item, struct pace *pace, struct scratch *scratch) {
    const struct blocking *blocking = &work->nest->blocking;
    interpreter_load(work->nest->interpreter, work->arguments,
                     (int64_t)blocking->block_rows * blocking->block_columns, scratch->registers);
    int64_t first = item * blocking->blocks_per_item;
    for (int64_t i = 0; i < MIN(blocking->blocks_per_item, blocking->blocks - first); i++) {
        struct block block = block_at(blocking, first + i);
        run_program(work, pace, block.batch, block.region, NULL, scratch);
    }
    return pace->is_paused ? 0 : 1;
}
