/* Each piece waits for a thread afresh, so a large plan keeps no other user from one. Pieces that have
 * another's program go last, when they should find it compiled. */
#include "server/worker/plan/compiles.h"

#include <stdlib.h>

#include "proto/hash.h"
#include "server/worker/plan/choosing.h"

enum { MOST_LANES = 16 };

struct piece {
    struct step *step;
    const struct problem *problem;
    uint64_t program; /* a hash */
    bool repeats;
};

struct lane {
    struct background_work work;
    struct compiles *compiles;
    const struct piece *piece; /* NULL while it is idle */
    struct failure failure;
};

struct compiles {
    struct plan *plan;
    void (*done)(struct plan *plan);
    int count, distinct, started, running, lane_count;
    struct piece *pieces;
    struct lane lanes[];
};

static int compare_pieces(const void *one, const void *other) {
    const struct piece *x = one, *y = other;
    return x->repeats != y->repeats ? x->repeats - y->repeats
                                    : (x->program > y->program) - (x->program < y->program);
}

/* Returns how many are not prepared. `pieces` may be NULL. */
static int list_pieces(struct plan *plan, struct piece *pieces) {
    int count = 0;
    for (struct step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        for (int i = 0; i < piece_count(step); i++) {
            struct step *piece = piece_of(step, i);
            const struct problem *problem = problem_of_piece(step, i);
            if (piece->is_prepared || piece->kernel == &host_take)
                continue;
            if (pieces)
                pieces[count] =
                    (struct piece){piece, problem,
                                   hash_bytes((uintptr_t)piece->kernel, problem->program->nodes,
                                              problem->program->node_count * sizeof(struct ir_node)),
                                   false};
            count++;
        }
    return count;
}

static void compiles_free(struct compiles *compiles) {
    compiles->plan->compiles = NULL;
    free(compiles->pieces);
    free(compiles);
}

static void compile(struct background_work *work) {
    struct lane *lane = OWNER(work, struct lane, work);
    lane->failure.code = piece_prepare(lane->piece->step, lane->piece->problem, true, &lane->failure);
}

static void on_compiled(struct background_work *work);

static void fill_lanes(struct compiles *compiles) {
    struct plan *plan = compiles->plan;
    bool has_all_programs = compiles->started - compiles->running >= compiles->distinct;
    int end = has_all_programs ? compiles->count : MIN(compiles->distinct, compiles->count);
    for (struct lane *lane = compiles->lanes; lane < compiles->lanes + compiles->lane_count; lane++) {
        if (lane->piece || compiles->started >= end)
            continue;
        lane->compiles = compiles;
        lane->piece = &compiles->pieces[compiles->started++];
        compiles->running++;
        background_start(plan->planner->background, &lane->work, plan->client, RESOURCE_COMPILES, compile,
                         on_compiled);
    }
}

static void stop(struct compiles *compiles) {
    compiles->count = 0;
    for (struct lane *lane = compiles->lanes; lane < compiles->lanes + compiles->lane_count; lane++)
        compiles->running -= lane->piece && background_withdraw(&lane->work);
}

static void on_compiled(struct background_work *work) {
    struct lane *lane = OWNER(work, struct lane, work);
    struct compiles *compiles = lane->compiles;
    struct plan *plan = compiles->plan;
    lane->piece = NULL;
    compiles->running--;
    if (lane->failure.code && compiles->count) {
        *plan->failure = lane->failure;
        stop(compiles);
    }
    fill_lanes(compiles);
    if (compiles->running)
        return;
    void (*done)(struct plan *) = compiles->done;
    plan->failure->code = compiles->count ? JM_OK : plan->failure->code;
    compiles_free(compiles);
    done(plan);
}

bool compiles_start(struct plan *plan, void (*done)(struct plan *plan)) {
    int count = list_pieces(plan, NULL), lanes = MIN(count, MOST_LANES);
    struct compiles *compiles = calloc(1, sizeof *compiles + lanes * sizeof *compiles->lanes);
    struct piece *pieces = calloc(count + 1, sizeof *pieces);
    if (!compiles || !pieces) {
        free(compiles);
        free(pieces);
        return false;
    }
    *compiles =
        (struct compiles){plan, done, list_pieces(plan, pieces), .lane_count = lanes, .pieces = pieces};
    qsort(pieces, count, sizeof *pieces, compare_pieces);
    for (int i = 0; i < count; i++) {
        pieces[i].repeats = i && pieces[i].program == pieces[i - 1].program;
        compiles->distinct += !pieces[i].repeats;
    }
    qsort(pieces, count, sizeof *pieces, compare_pieces);
    plan->compiles = compiles;
    fill_lanes(compiles);
    return true;
}

bool compiles_withdraw(struct plan *plan) {
    stop(plan->compiles);
    if (plan->compiles->running)
        return false;
    compiles_free(plan->compiles);
    return true;
}
