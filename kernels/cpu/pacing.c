/* Sizes and weighs the actions of a plan's steps. pace.h says what they are for. */
#include <math.h>

#include "kernels/cpu/plan.h"

enum { TILE_OVERHEAD_CYCLES = 128, MAX_PROGRAM_FAULTS = CLOCK_CYCLES / FAULT_CYCLES };

/* Of the operands in `slots`, which have the result's shape. Rows and columns are the blocking's. */
static double result_faults(const struct plan *plan, uint32_t slots, int64_t rows, int64_t columns,
                            int64_t batches) {
    bool turned = plan->blocking.transposed;
    double faults = 0;
    for (; slots; slots &= slots - 1)
        faults += faults_in(plan->problem, __builtin_ctz(slots), turned ? columns : rows,
                            turned ? rows : columns, batches);
    return faults;
}

static double factor_faults(const struct plan *plan, bool is_b, int64_t lines, int64_t depth,
                            int64_t batches) {
    return is_b != plan->blocking.transposed ? faults_in(plan->problem, SLOT_B, depth, lines, batches)
                                             : faults_in(plan->problem, SLOT_A, lines, depth, batches);
}

static uint32_t program_slots(const struct plan *plan) {
    return plan->problem->program->read | plan->problem->program->written;
}

static double all_faults(const struct plan *plan, int64_t batches) {
    const struct blocking *blocking = &plan->blocking;
    double faults = result_faults(plan, program_slots(plan), blocking->m, blocking->n, batches);
    if (!plan->problem->is_product)
        return faults;
    return faults + factor_faults(plan, false, blocking->m, blocking->k, batches) +
           factor_faults(plan, true, blocking->n, blocking->k, batches);
}

/* What the faults of those operands count for, on average over the batches of a unit. */
static int result_cycles(const struct plan *plan, uint32_t slots, int rows, int columns) {
    int64_t batches = least(plan->blocking.blocks_per_unit, plan->problem->batch_count);
    return (int)(FAULT_CYCLES * result_faults(plan, slots, rows, columns, batches) / (double)batches);
}

/* Above 1, the region is too much for one action. */
static double program_load(const struct plan *plan, double cost, int rows, int columns) {
    return fmax(cost * rows * columns / ACTION_CYCLES,
                result_faults(plan, program_slots(plan), rows, columns, 1) / MAX_PROGRAM_FAULTS);
}

static int half_of(int size) {
    return size > VECTOR_GRAIN ? (int)round_up(size / 2, VECTOR_GRAIN) : (size + 1) / 2;
}

/* Halves the region along whichever side helps more. Long rows are quickest, but an operand that lies the
 * other way needs several. */
static void size_program_action(const struct plan *plan, int rows, struct pacing *pacing) {
    const struct blocking *blocking = &plan->blocking;
    double cost = program_cost(plan->problem, blocking->transposed);
    int columns = blocking->block_columns;
    int fewest_rows = program_crosses(plan->problem, blocking->transposed) ? VECTOR_GRAIN : 1;
    for (double load; (load = program_load(plan, cost, rows, columns)) > 1;) {
        double shorter = program_load(plan, cost, half_of(rows), columns),
               narrower = program_load(plan, cost, rows, half_of(columns));
        if (columns > VECTOR_GRAIN && (rows <= fewest_rows || shorter > 1.5 * narrower))
            columns = half_of(columns);
        else if (columns > VECTOR_GRAIN || shorter < 0.9 * load)
            rows = half_of(rows);
        else
            break;
    }
    pacing->program_rows = rows;
    pacing->program_columns = columns;
    pacing->program_cycles =
        (int)(cost * rows * columns) + result_cycles(plan, program_slots(plan), rows, columns);
}

static double multiplying_cycles(const struct plan *plan, int64_t rows, int64_t columns) {
    const struct blocking *blocking = &plan->blocking;
    const struct microkernel *kernel = plan->engine.microkernel;
    int64_t lanes = round_up(columns * blocking->b.parts, kernel->style == STYLE_DOT ? 1 : kernel->lanes);
    return (double)(rows * lanes) * padded_words_in(&blocking->a, blocking->chunk_depth) / kernel->speed;
}

static void weigh_product(const struct plan *plan, struct pacing *pacing) {
    const struct blocking *blocking = &plan->blocking;
    int rows = blocking->strip_rows, columns = blocking->block_columns, depth = blocking->chunk_depth;
    double a = factor_faults(plan, false, rows, depth, 1), b = factor_faults(plan, true, columns, depth, 1);
    pacing->touches_a = a > MAX_ACTION_FAULTS;
    pacing->touches_b = b > MAX_ACTION_FAULTS;
    pacing->strip_cycles =
        (int)(FAULT_CYCLES * a) + result_cycles(plan, plan->problem->program->written, rows, columns);
    pacing->panel_cycles = (int)(FAULT_CYCLES * b);
    pacing->tile_cycles =
        TILE_OVERHEAD_CYCLES + (int)multiplying_cycles(plan, least(rows, blocking->tile_rows),
                                                       least(columns, blocking->tile_columns));
    int64_t batches = blocking->blocks_per_unit;
    pacing->is_direct = blocking->is_direct && all_faults(plan, batches) <= MAX_ACTION_FAULTS &&
                        multiplying_cycles(plan, blocking->m, blocking->n) * (double)batches <= ACTION_CYCLES;
}

void choose_pacing(struct plan *plan) {
    struct blocking *blocking = &plan->blocking;
    bool is_product = plan->problem->is_product;
    size_program_action(plan, is_product ? blocking->strip_rows : blocking->block_rows, &plan->pacing);
    if (is_product)
        weigh_product(plan, &plan->pacing);
    blocking->schedule.is_scattered = all_faults(plan, plan->problem->batch_count) > MAX_ACTION_FAULTS;
}
