#include "server/worker/schedule/merge/graphs.h"

#include <stdlib.h>

#include "server/worker/schedule/graph_run.h"
#include "server/worker/schedule/merge/family.h"

/* What merging knows of a graph's plan. */
struct kinship {
    struct plan_attachment attachment;
    int key_step;          /* see family_key_step */
    struct family *family; /* from its first turn on */
};

struct graph_member {
    struct member member;
    int place; /* in its walk */
};

static struct kinship *kinship_of(const struct plan *plan) {
    return OWNER(plan->attachment, struct kinship, attachment);
}

static struct family *family_of(struct merger *merger) {
    return OWNER(merger, struct family, merger);
}

static struct merger *home_of(struct member *member, bool makes) {
    const struct run *run = member->run;
    struct kinship *kinship = kinship_of(run->plan);
    if (makes && !kinship->family && !run->plan->failure)
        kinship->family = family_for(run->queue->runs, run->plan);
    return kinship->family ? &kinship->family->merger : NULL;
}

static bool are_alike(struct member *one, struct member *other) {
    return home_of(one, true) && home_of(one, true) == home_of(other, true);
}

/* Returns their rows. */
static int gather(struct member *leader, int most_rows, struct member *company[MOST_WALKERS], int *count) {
    int rows = leader->rows, examined = 0;
    company[0] = leader;
    *count = 1;
    FOR_EACH (member, struct member, link, leader->waiting) {
        if (member != leader && rows + member->rows <= most_rows && is_first_in_queue(member->run) &&
            members_are_alike(leader, member)) {
            company[(*count)++] = member;
            rows += member->rows;
        }
        if (++examined == MOST_EXAMINED || *count == MOST_WALKERS)
            break;
    }
    return rows;
}

static bool is_repeatable(const struct member *member) {
    return walker_of(member->run)->graph->definition->is_repeatable;
}

static bool are_repeatable(struct member *const *company, int count) {
    for (int i = 0; i < count; i++)
        if (!is_repeatable(company[i]))
            return false;
    return true;
}

static void close_walk(struct unfolding *unfolding) {
    walk_close(OWNER(unfolding, struct walk, unfolding));
}

/* Nobody can tell whose index was bad in a launch that they share, so they must all be able to start again.
 */
static uint64_t who_may_share_takes(struct member *const *company, int count) {
    uint64_t trusted = 0;
    for (int i = 0; i < count; i++)
        trusted |= (uint64_t)!company[i]->run->queue->has_spoilt_merge << i;
    return are_repeatable(company, count) ? trusted : 0;
}

/* What a merge of these steps would save a run that otherwise goes next, beyond the cost of starting again.
 */
static int64_t gain_of_regrouping(const struct plan *plan, int steps) {
    return steps * (int64_t)plan->planner->table->device->least_step_ns - REGROUPING_NS;
}

/* On a GPU, a few runs take little longer than one. But clients that each send a run when the last has ended
 * fall into two groups, which take turns: one's runs arrive just after the other's have started. */
static bool should_listen(const struct merger *merger, struct member *const *company, int count) {
    const struct plan *plan = company[0]->run->plan;
    return (merger->has_had_company || count > 1) && merger->queue.runs->clients_spin &&
           gain_of_regrouping(plan, plan->step_count) > REGROUPING_NS && are_repeatable(company, count);
}

/* If the newcomers would gain more time in all than the members lose. Runs that end together come back
 * together, so the gain counts for the next merge too. */
static bool should_regroup(struct merger *merger, struct member *member) {
    struct family *family = family_of(merger);
    struct plan *plan = member->run->plan;
    int64_t gain = 2 * gain_of_regrouping(plan, plan->step_count - 1 - family->walk.step);
    int64_t loss = merger->spent_ns + REGROUPING_NS;
    if (gain <= loss)
        return false;
    struct member *company[MOST_WALKERS];
    int count, others_rows = merger->rows - member->rows;
    int rows = others_rows + gather(member, merger->most_rows - others_rows, company, &count);
    int newcomers = count - 1;
    if (newcomers * gain <= merger->job_count * loss || merger->job_count + newcomers > MOST_WALKERS)
        return false;
    const struct stacked_plan *stacked = family_plan(family, plan, rows);
    return stacked && stacked->height >= rows;
}

/* A run that is alone takes the merger's walk too, if that listens. */
static bool begin(struct merger *merger, struct member *leader) {
    struct family *family = family_of(merger);
    struct member *company[MOST_WALKERS];
    int count, rows = gather(leader, merger->most_rows, company, &count);
    const struct stacked_plan *stacked = count > 1 ? family_plan(family, leader->run->plan, rows) : NULL;
    if (count > 1 && (!stacked || stacked->height < rows))
        gather(leader, stacked ? stacked->height : 0, company, &count);
    merger->listens = should_listen(merger, company, count);
    merger->has_had_company = count > 1;
    if (count == 1 && !merger->listens)
        return false;
    for (int i = 0; i < count; i++)
        family->walkers[i] = walker_of(company[i]->run);
    struct walk *walk = &family->walk;
    stacked = count > 1 ? stacked : &(const struct stacked_plan){0};
    walk_open(walk, family->walkers, count, stacked->plan, stacked->height);
    walk->unfolding.release = close_walk;
    walk->stacks = stacked->stacks;
    walk->listens = merger->listens;
    walk->sharing_takes = who_may_share_takes(company, count);
    if (run_add_unfolding(&merger->queue, count > 1 ? stacked->plan : leader->run->plan, &walk->unfolding,
                          UINT64_MAX, &merger->failure))
        return false;
    for (int i = 0; i < count; i++) {
        OWNER(company[i], struct graph_member, member)->place = i;
        member_join(company[i], merger);
    }
    return true;
}

static bool may_go_back(struct member *member) {
    return is_repeatable(member) || !family_of(member->merger)->walk.listed_steps;
}

/* Only its members give a merge turns. */
static void stopped(struct member *member) {
    struct walk *walk = &family_of(member->merger)->walk;
    walk_drop(walk, OWNER(member, struct graph_member, member)->place);
    if (!walk->live)
        run_cancel_all(&member->merger->queue);
}

static void release(struct member *member) {
    member->run->queue->has_spoilt_merge |= member->was_sent_back && member->run->status == JM_ERROR_INVALID;
    free(OWNER(member, struct graph_member, member));
}

static void on_plan_gone(struct plan_attachment *attachment) {
    struct kinship *kinship = OWNER(attachment, struct kinship, attachment);
    if (kinship->family)
        run_queue_release(&kinship->family->merger.queue);
    free(kinship);
}

static void examine(const struct definition *definition) {
    struct kinship *kinship = malloc(sizeof *kinship);
    if (!kinship)
        return;
    *kinship = (struct kinship){{on_plan_gone}, .key_step = family_key_step(definition)};
    definition->plan->attachment = &kinship->attachment;
}

void merge_enlist_graph(struct run *run) {
    static const struct merge_kind kind = {home_of, are_alike,   begin,   should_regroup,
                                           NULL,    may_go_back, stopped, release};
    const struct walker *walker = walker_of(run);
    const struct plan *plan = run->plan;
    if (!plan->attachment)
        examine(walker->graph->definition);
    int key_step = plan->attachment ? kinship_of(plan)->key_step : -1;
    struct graph_member *joining = key_step < 0 || run->status ? NULL : malloc(sizeof *joining);
    if (!joining)
        return;
    *joining = (struct graph_member){.member = {.kind = &kind, .run = run, .rows = (int)plan->layout.rows}};
    member_enlist(&joining->member,
                  walker_source(walker, (int)place_of_b(&plan->steps[key_step])->source).memory);
}
