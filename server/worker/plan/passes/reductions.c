/* A group of reductions as passes: one that gives a result for each part of a row, and then as many as it
 * takes to fold those. A column is a row of the transposed problem. */
#include "server/worker/plan/passes/splitter.h"

/* Folding gives the same kind of result again, and an arg form then reports the position that came with the
 * value that it chooses. */
static node_id draft_member(struct splitter *splitter, const struct group *group, int member) {
    const struct value *value = &splitter->values[group->values[member]];
    const struct ir_node *node = &value->node;
    bool gives_index = ir_gives_index(node);
    node_id argument, position = 0;
    if (group->from[member]) {
        const struct place *values = group->from[gives_index ? group_find(group, value->partner) : member];
        argument = draft_load(splitter, values, values->view.type, 0);
        position = gives_index ? draft_load(splitter, group->from[member], JM_S64, 0) : 0;
    } else {
        argument = draft_value(splitter, node->arguments[0]);
    }
    return build_reduction(&splitter->draft.builder,
                           node->reduction == REDUCE_MEAN ? REDUCE_SUM : node->reduction, ALONG_ROW, node->k,
                           argument, position);
}

static struct pass *draft_group(struct splitter *splitter, const struct group *group, int64_t length,
                                bool with_product) {
    const struct value *first = &splitter->values[group->values[0]];
    draft_start(splitter, &first->domain,
                (with_product ? WITH_PRODUCT : 0) | (first->node.axis == ALONG_COLUMN ? TRANSPOSED : 0));
    splitter->draft.sizes.sizes[reduced_axis(&first->node)] = length;
    for (int i = 0; i < group->count; i++)
        if (group->to[i])
            draft_store(splitter, group->to[i], draft_member(splitter, group, i), 0);
    return draft_finish(splitter, FEATURE_REDUCE);
}

/* Asks for a kernel and its width of part, with outputs that lie nowhere yet. The caller frees the pass. */
static struct pass *ask(struct splitter *splitter, const struct group *group, int64_t length,
                        bool with_product) {
    struct place nowhere[MOST_IN_GROUP];
    struct group trial = *group;
    for (int i = 0; i < group->count; i++) {
        nowhere[i] =
            (struct place){.view = {splitter->values[group->values[i]].node.type, 1, 64, .on_device = true}};
        trial.to[i] = &nowhere[i];
    }
    struct pass *pass = draft_group(splitter, &trial, length, with_product);
    if (pass_choose_kernel(splitter, pass))
        return pass;
    pass_free(pass);
    return NULL;
}

/* The same pass, now that its outputs have their places. */
static bool append_as_asked(struct splitter *splitter, struct pass *pass, const struct pass *asked) {
    if (!pass)
        return false;
    pass->step.kernel = asked->step.kernel;
    pass->problem.part_width = asked->problem.part_width;
    char objection[REASON_TEXT] = "";
    if (backend.estimate(pass->step.kernel, &pass->problem, objection) >= 0) {
        pass_append(splitter, pass);
        return true;
    }
    failure_set(splitter->failure, JM_ERROR_UNSUPPORTED, "%s cannot run this job with %s: %s",
                splitter->table->device_name, pass->step.kernel->name, objection);
    pass_free(pass);
    return false;
}

static bool reduce(struct splitter *splitter, const struct group *group, int64_t length, bool with_product) {
    struct pass *asked = ask(splitter, group, length, with_product);
    if (!asked)
        return false;
    const struct problem *problem = &asked->problem;
    const struct value *first = &splitter->values[group->values[0]];
    int64_t results = operand_columns(problem, __builtin_ctz(problem->reduced), length);
    bool has_parts = part_count(problem) > 1;

    struct mark mark = places_mark(splitter);
    struct group now = *group, next = *group;
    struct shape sizes = block_of(splitter, &first->domain);
    sizes.sizes[reduced_axis(&first->node)] = results;
    for (int i = 0; i < group->count && has_parts; i++)
        now.to[i] = next.from[i] = temporary_sized(splitter, splitter->values[group->values[i]].node.type,
                                                   &first->domain, &sizes, DEVICE_ARENA);
    bool is_taken = append_as_asked(splitter, draft_group(splitter, &now, length, with_product), asked);
    pass_free(asked);
    if (is_taken && has_parts)
        fold_results(splitter, &next, results);
    places_release(splitter, mark);
    return is_taken;
}

bool reduce_in_parts(struct splitter *splitter, const struct group *group, bool with_product) {
    const struct value *first = &splitter->values[group->values[0]];
    return reduce(splitter, group, block_of(splitter, &first->domain).sizes[reduced_axis(&first->node)],
                  with_product);
}

void fold_results(struct splitter *splitter, const struct group *group, int64_t length) {
    pass_insist(splitter, reduce(splitter, group, length, false));
}
