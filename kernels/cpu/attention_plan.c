/* Costs are in cycles. */
#include "kernels/cpu/attention_plan.h"

#include <math.h>

#include "kernels/cpu/items.h"

/* Within these, no action of a pass is long or touches many pages. */
enum { COSTLIEST_SCORE = ACTION_CYCLES / KEY_CHUNK, LONGEST_STEP = 4 };

const char *objection_to_attention(const struct problem *problem) {
    if (problem->k > WIDEST_HEAD || problem->value_width > WIDEST_HEAD)
        return "its heads are wider than 256";
    if (program_cost(problem, false) > COSTLIEST_SCORE)
        return "its scores take too long to compute";
    for (int slot = 0; slot < problem->operand_count; slot++) {
        const struct operand *operand = &problem->operands[slot];
        if (MIN(llabs(operand->row_stride), llabs(operand->col_stride)) > LONGEST_STEP)
            return "an operand's elements lie far apart both ways";
    }
    return NULL;
}

/* For each query and key. */
static double multiplying_cycles(const struct microkernel *kernel, const struct problem *problem) {
    return (double)(problem->k + problem->value_width) * type_size(kernel->element) / 4 / kernel->speed;
}

double attention_seconds_at_full_speed(const struct microkernel *kernel, const struct problem *problem) {
    return (double)(problem->batch_count * problem->m * problem->n) * multiplying_cycles(kernel, problem) /
           CYCLES_PER_SECOND;
}

/* Of an average block of so many rows. Each packs the keys and values for itself. */
static double block_cycles(const struct nest *nest, const struct problem *problem, int64_t rows) {
    const struct microkernel *kernel = nest->engine.microkernel;
    const double keys = (double)keys_seen_by(problem, problem->m / 2 + rows / 2);
    const double score =
        multiplying_cycles(kernel, problem) + (double)nest->pacing.program_cycles / KEY_CHUNK + 0.7;
    const double packing = (double)(problem->k + problem->value_width) * type_size(kernel->element) * 0.12;
    return keys * ((double)rows * score + packing) + 100.0 * (double)rows + 1000;
}

static struct schedule schedule_blocks(const struct nest *nest, const struct machine *machine,
                                       const struct work *work, int block_rows) {
    struct schedule schedule = {.sum_order = 1, .query_rows = block_rows};
    double cycles = 0, longest = 0;
    for (int i = 0; i < MAX(work->segment_count, 1); i++) {
        const struct problem *problem = work->segment_count ? work->segments[i].problem : nest->problem;
        const int64_t blocks = divide_up(problem->m, block_rows);
        const double each = block_cycles(nest, problem, divide_up(problem->m, blocks));
        schedule.items += blocks * problem->batch_count;
        schedule.needs_sums |= problem->n > KEY_CHUNK;
        cycles += each * (double)(blocks * problem->batch_count);
        longest = fmax(longest, each);
    }
    schedule.threads = (int)MIN(threads_for(machine, cycles), schedule.items);
    schedule.seconds =
        (schedule.threads > 1 ? fmax(longest, cycles / schedule.threads + longest / 2) : cycles) /
        CYCLES_PER_SECOND;
    return schedule;
}

static double faults_of(const struct problem *problem) {
    const int64_t m = problem->m, n = problem->n, batches = problem->batch_count;
    double faults = faults_in(problem, SLOT_QUERIES, m, problem->k, batches) +
                    faults_in(problem, SLOT_KEYS, problem->k, n, batches) +
                    faults_in(problem, SLOT_VALUES, n, problem->value_width, batches) +
                    faults_in(problem, SLOT_ATTENDED, m, problem->value_width, batches);
    for (int slot = SLOT_VALUES + 1; slot < problem->operand_count; slot++)
        faults += faults_in(problem, slot, m, n, batches);
    return faults;
}

struct schedule schedule_attention(const struct work *work, const struct machine *machine) {
    const struct nest *nest = work->nest;
    const int strip = strip_height(nest->engine.microkernel);
    struct schedule best = schedule_blocks(nest, machine, work, MOST_STRIPS * strip);
    for (int strips = MOST_STRIPS / 2; strips > 0; strips /= 2) {
        struct schedule schedule = schedule_blocks(nest, machine, work, strips * strip);
        if (schedule.seconds < best.seconds)
            best = schedule;
    }
    for (int i = 0; i < MAX(work->segment_count, 1); i++)
        best.faults += faults_of(work->segment_count ? work->segments[i].problem : nest->problem);
    return best;
}

bool attention_prepare(struct nest *nest, const struct machine *machine) {
    const struct problem *problem = nest->problem;
    const int masks = problem->operand_count - SLOT_VALUES - 1;
    struct pacing *pacing = &nest->pacing;
    pacing->program_cycles = (int)(program_cost(problem, false) * KEY_CHUNK) + 1; /* for a row */
    pacing->program_rows = MAX(1, ACTION_CYCLES / (pacing->program_cycles + masks * FAULT_CYCLES));
    nest->blocking.schedule = schedule_attention(&(struct work){.nest = nest}, machine);
    return (nest->interpreter = interpreter_of_scores(nest->engine.isa, problem));
}
