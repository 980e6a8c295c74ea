/* A run's way through the passes and their loops. */
#include "server/worker/plan/passes/passes.h"

static int64_t value_at(const struct moving *moving, const struct pass_cursor *cursor) {
    int64_t value = moving->start;
    for (int loop = 0; loop < MOST_NESTED_LOOPS; loop++)
        value += cursor->trips[loop] * moving->advances[loop];
    return value;
}

static void move_on(struct pass_cursor *cursor, const struct pass *pass) {
    for (int level = MOST_NESTED_LOOPS; level--;) {
        const struct loop *loop = &pass->loops[level];
        if (!loop->trips)
            continue;
        if (++cursor->trips[level] < loop->trips) {
            cursor->next = loop->first;
            return;
        }
        cursor->trips[level] = 0;
    }
    cursor->next++;
}

const struct pass *passes_next(const struct passes *passes, struct pass_cursor *cursor,
                               const struct task *job, struct memory *const arenas[ARENAS],
                               struct task *task) {
    const struct pass *pass = passes->list[cursor->next];
    task->problem = &pass->problem;
    task->kernel = pass->step.kernel;
    for (int slot = 0; slot < pass->problem.operand_count; slot++) {
        int source = pass->operands[slot].source;
        bool is_temporary = source >= FIRST_ARENA;
        task->memory[slot] = is_temporary ? arenas[source - FIRST_ARENA] : job->memory[source];
        task->arguments.data[slot] =
            (is_temporary ? task->memory[slot]->address : job->arguments.data[source]) +
            value_at(&pass->operands[slot], cursor);
    }
    jm_number *scalars = task->arguments.scalars;
    scalars[SCALAR_ALPHA] = scalars[SCALAR_BETA] = (jm_number){.kind = JM_INTEGER, .as.integer = 1};
    for (int i = 0; i < pass->problem.scalar_count; i++) {
        const struct moving *scalar = &pass->scalars[i];
        scalars[i] = scalar->source == OWN_SCALAR
                         ? (jm_number){.kind = JM_INTEGER, .as.integer = value_at(scalar, cursor)}
                         : job->arguments.scalars[scalar->source];
    }
    move_on(cursor, pass);
    return pass;
}
