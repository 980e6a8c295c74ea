/* The plain plans that a queue keeps, by the ids that its ring's entries give. */
#pragma once

#include "proto/ring.h"
#include "server/worker/plan/plan.h"

/* Zeroed, it is empty. */
struct plan_cache {
    struct plan **plans;
    uint32_t last, likely;    /* ids */
    uint32_t uncharged_bytes; /* of its plans' messages */
};

/* Replaces the plan of this id. False if the user has too many to keep another. */
bool plan_cache_keep(struct plan_cache *cache, uint32_t id, struct plan *plan, const Jm__Job *job);

static inline struct plan *plan_cache_find(const struct plan_cache *cache, uint64_t id) {
    return cache->plans && id < MAX_PLANS ? cache->plans[id] : NULL;
}

/* Among thousands of plans, each is out of the processor's cache when its next run comes. Clients tend to
 * repeat their sequences, so the plan that followed this one last time is fetched: its head as this run is
 * taken, and the rest as it ends. */
void plan_cache_note_run(struct plan_cache *cache, uint32_t id);
void plan_cache_prefetch_next(const struct plan_cache *cache);

void plan_cache_empty(struct plan_cache *cache);
