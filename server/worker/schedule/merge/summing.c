#include "server/worker/schedule/merge/summing.h"

#include "proto/hash.h"

/* Other reductions are exact, however the row is divided. */
static bool sums_floats(const struct ir_program *program) {
    for (const struct ir_node *node = program->nodes; node < program->nodes + program->node_count; node++)
        if (node->op == IR_REDUCE && type_is_real(node->type) &&
            (node->reduction == REDUCE_SUM || node->reduction == REDUCE_LOGSUMEXP))
            return true;
    return false;
}

static struct summing summing_of_passes(const struct passes *passes) {
    struct summing found = {0};
    for (int i = 0; i < passes->count; i++) {
        const struct step *step = &passes->list[i]->step;
        const struct problem *problem = &passes->list[i]->problem;
        if (sums_floats(problem->program)) {
            uint64_t division[] = {(uintptr_t)step->kernel, problem->features, problem->n,
                                   problem->part_width};
            found.reductions = hash_bytes(found.reductions, division, sizeof division);
        }
        if (!problem->is_product)
            continue;
        uint64_t order = backend.sum_order(step->prepared);
        if (found.kernel && (found.kernel != step->kernel || found.order != order))
            return (struct summing){0};
        found.kernel = step->kernel;
        found.order = order;
    }
    return found;
}

struct summing summing_of(const struct step *step) {
    return step->passes ? summing_of_passes(step->passes)
                        : (struct summing){step->kernel, backend.sum_order(step->prepared), 0};
}
