/* What runs inside which loop. Division by division, outermost first: the reductions along the divided axis
 * are finished in loops of their own, then one loop does what varies along the axis, and then comes the rest.
 * An output is thus written only after all that reads the input that it may be. */
#include <string.h>

#include "server/worker/plan/passes/splitter.h"

/* A value that no block changes is computed before the loop if it takes at most this share of the arena.
 */
enum { HOISTED_SHARE = 64 };

/* Blocks of one size, which are the trips of one loop. */
struct span {
    int64_t start, size, trips;
};

struct open_loop {
    struct mark mark;
    int first;
    double outer_trips;
};

/* A last block too short for a top joins the one before. Returns how many spans there are. */
static int find_spans(const struct division *division, bool first_is_apart, int64_t shortest,
                      struct span spans[3]) {
    int64_t block = division->block, trips = division->size / block, rest = division->size % block;
    if (rest && rest < shortest) {
        trips--;
        rest += block;
    }
    int count = 0;
    int64_t apart = first_is_apart && trips;
    if (apart)
        spans[count++] = (struct span){0, block, 1};
    if (trips > apart)
        spans[count++] = (struct span){apart * block, block, trips - apart};
    if (rest)
        spans[count++] = (struct span){trips * block, rest, 1};
    return count;
}

static struct open_loop open_loop(struct splitter *splitter, int level, const struct span *span) {
    struct open_loop loop = {places_mark(splitter), splitter->passes->count, splitter->trips};
    splitter->divisions[level].start = span->start;
    splitter->divisions[level].current = span->size;
    splitter->open_loops |= 1U << level;
    splitter->trips *= (double)span->trips;
    return loop;
}

static void close_loop(struct splitter *splitter, int level, const struct span *span, struct open_loop loop) {
    struct passes *passes = splitter->passes;
    if (passes->count > loop.first)
        passes->list[passes->count - 1]->loops[level] = (struct loop){loop.first, span->trips};
    splitter->open_loops &= ~(1U << level);
    splitter->trips = loop.outer_trips;
    places_release(splitter, loop.mark);
}

static bool varies_along(const struct value *value, const struct division *division) {
    return value->domain.sizes[division->axis] == division->size;
}

static bool crosses(const struct value *reduction, const struct division *division) {
    return reduced_axis(&reduction->node) == division->axis && varies_along(reduction, division);
}

static void loops_reduce(struct splitter *splitter, const struct group *group, int level);

/* Computes, ahead of a loop, the reductions beneath the set that run across its blocks or are alike in all.
 */
static void hoist(struct splitter *splitter, struct value_set *set, int level) {
    const struct division *division = &splitter->divisions[level];
    values_reach(splitter, set, true);
    for (int id = 0; id < splitter->value_count; id++) {
        const struct value *value = &splitter->values[id];
        if (!set->has[id] || !is_pending(value))
            continue;
        struct shape block = block_of(splitter, &value->shape);
        double bytes = shape_elements(&block) * type_size(value->node.type);
        set->has[id] =
            crosses(value, division) ||
            (!varies_along(value, division) && bytes * HOISTED_SHARE <= (double)splitter->limits.arena_bytes);
    }
    for (struct group group; !splitter->status && group_lowest(splitter, set, &group);) {
        group_give_places(splitter, &group, set);
        loops_reduce(splitter, &group, level);
        group_note_known(splitter, &group);
    }
}

/* Positions count from the start of the job's axis afterwards, if `loop` is not -1. */
static void copy_results(struct splitter *splitter, const struct group *group,
                         const struct place *const *from, const struct place *const *to, int loop) {
    draft_start(splitter, &splitter->values[group->values[0]].shape, 0);
    for (int i = 0; i < group->count; i++) {
        const struct ir_node *node = &splitter->values[group->values[i]].node;
        if (!to[i])
            continue;
        node_id result = draft_load(splitter, from[i], node->type, 0);
        draft_store(splitter, to[i],
                    loop >= 0 && ir_gives_index(node) ? draft_from_origin(splitter, result, loop) : result,
                    0);
    }
    pass_insist(splitter, pass_try(splitter, draft_finish(splitter, 0)));
}

/* The results so far lie beside the latest block's, and the two are folded as parts are. */
static void reduce_across(struct splitter *splitter, const struct group *group, int level) {
    const struct value *first = &splitter->values[group->values[0]];
    const int axis = reduced_axis(&first->node), k = first->node.k;
    struct mark mark = places_mark(splitter);
    struct group block = *group, fold = *group;
    const struct place *so_far[MOST_IN_GROUP], *latest[MOST_IN_GROUP];
    struct shape both = block_of(splitter, &first->shape);
    both.sizes[axis] = 2 * k;
    for (int i = 0; i < group->count; i++) {
        jm_type type = splitter->values[group->values[i]].node.type;
        fold.to[i] = block.to[i] = temporary(splitter, type, &first->shape);
        fold.from[i] = temporary_sized(splitter, type, &first->shape, &both, DEVICE_ARENA);
        so_far[i] = place_within(splitter, fold.from[i], axis, 0, k);
        latest[i] = place_within(splitter, fold.from[i], axis, k, k);
    }
    struct span spans[3];
    int span_count = find_spans(&splitter->divisions[level], true, k, spans);
    for (const struct span *span = spans; span < spans + span_count; span++) {
        struct open_loop loop = open_loop(splitter, level, span);
        loops_reduce(splitter, &block, level + 1);
        if (span > spans) {
            copy_results(splitter, group, block.to, latest, level);
            fold_results(splitter, &fold, 2 * k);
        }
        copy_results(splitter, group, block.to, so_far, -1);
        close_loop(splitter, level, span, loop);
    }
    copy_results(splitter, group, block.to, group->to, -1);
    places_release(splitter, mark);
}

static void loops_reduce(struct splitter *splitter, const struct group *group, int level) {
    if (splitter->status)
        return;
    if (level == splitter->division_count) {
        block_reduce(splitter, group);
        return;
    }
    const struct division *division = &splitter->divisions[level];
    const struct value *first = &splitter->values[group->values[0]];
    struct value_set arguments;
    group_arguments(splitter, group, &arguments);
    hoist(splitter, &arguments, level);
    if (crosses(first, division)) {
        reduce_across(splitter, group, level);
    } else if (varies_along(first, division)) {
        struct span spans[3];
        for (int i = 0, count = find_spans(division, false, 1, spans); i < count; i++) {
            struct open_loop loop = open_loop(splitter, level, &spans[i]);
            loops_reduce(splitter, group, level + 1);
            close_loop(splitter, level, &spans[i], loop);
        }
    } else {
        loops_reduce(splitter, group, level + 1);
    }
}

void loops_store(struct splitter *splitter, const struct value_set *stores, int level) {
    if (splitter->status || !memchr(stores->has, true, splitter->value_count))
        return;
    if (level == splitter->division_count) {
        block_store(splitter, stores);
        return;
    }
    const struct division *division = &splitter->divisions[level];
    struct value_set varying = *stores, others = *stores;
    hoist(splitter, &varying, level);
    for (int id = 0; id < splitter->value_count; id++) {
        varying.has[id] = stores->has[id] && varies_along(&splitter->values[id], division);
        others.has[id] = stores->has[id] && !varying.has[id];
    }
    struct span spans[3];
    for (int i = 0, count = find_spans(division, false, 1, spans); i < count; i++) {
        struct open_loop loop = open_loop(splitter, level, &spans[i]);
        loops_store(splitter, &varying, level + 1);
        close_loop(splitter, level, &spans[i], loop);
    }
    loops_store(splitter, &others, level + 1);
}
