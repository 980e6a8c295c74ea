/* Finds each pass its kernel, and lists it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/worker/plan/passes/splitter.h"

void pass_free(struct pass *pass) {
    if (pass)
        free((void *)pass->problem.program);
    free(pass);
}

static bool choose(struct splitter *splitter, struct pass *pass, struct wish wish) {
    return table_choose_pass(splitter->table, splitter->description, wish, &pass->problem, &pass->step.kernel,
                             splitter->latest_reason, splitter->failure) == JM_OK;
}

bool has_wish_for_any_pass(const struct splitter *splitter) {
    return !splitter->description->a && (splitter->limits.wish.name || splitter->limits.wish.kernel);
}

bool pass_choose_kernel(struct splitter *splitter, struct pass *pass) {
    if (!pass)
        return false;
    if (pass->problem.is_product)
        return choose(splitter, pass, splitter->limits.wish);
    return (has_wish_for_any_pass(splitter) && choose(splitter, pass, splitter->limits.wish)) ||
           choose(splitter, pass, (struct wish){0});
}

static void note_kernel(struct splitter *splitter, const struct pass *pass) {
    const struct problem *problem = &pass->problem;
    const struct wish *wish = &splitter->limits.wish;
    bool is_wished =
        has_wish_for_any_pass(splitter) &&
        (wish->name ? strcmp(wish->name, pass->step.kernel->name) == 0 : wish->kernel == pass->step.kernel);
    double elements = (double)problem->batch_count * (double)problem->m * (double)problem->n;
    double weight = problem->is_product || is_wished  ? INFINITY
                    : pass->step.kernel == &host_take ? 0
                                                      : elements;
    splitter->has_met_wish |= is_wished;
    if (splitter->passes->main && weight <= splitter->main_weight)
        return;
    splitter->main_weight = weight;
    splitter->passes->main = pass->step.kernel;
    memcpy(splitter->reason, splitter->latest_reason, REASON_TEXT);
}

void pass_append(struct splitter *splitter, struct pass *pass) {
    struct passes *passes = splitter->passes;
    if (passes->count == MOST_PASSES) {
        GIVE_UP(splitter, JM_ERROR_LIMIT, "the program needs more than %d passes", MOST_PASSES);
        pass_free(pass);
        return;
    }
    passes->list[passes->count++] = pass;
    passes->steps_run += splitter->trips;
    note_kernel(splitter, pass);
}

bool pass_try(struct splitter *splitter, struct pass *pass) {
    bool is_taken = pass_choose_kernel(splitter, pass);
    if (is_taken)
        pass_append(splitter, pass);
    else
        pass_free(pass);
    return is_taken;
}

void pass_insist(struct splitter *splitter, bool is_taken) {
    if (!is_taken && !splitter->status)
        splitter->status = splitter->failure->code;
}
