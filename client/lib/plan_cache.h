/* The jobs that a queue's worker already has as plans, found by everything that a plan fixes. */
#pragma once

#include "client/lib/handles.h"
#include "proto/extent.h"

enum {
    NAME_WORDS = MAX_NAME_BYTES / 8 + 2,
    KEY_WORDS = 8 + MAX_PROGRAM_BYTES / 8 + NAME_WORDS + JOB_OPERANDS * (NAME_WORDS + 1 + 2 * JM_MAX_RANK) +
                JM_MAX_SCALARS * (NAME_WORDS + 1)
};

struct plan_key {
    uint64_t hash;
    size_t length;
    uint64_t words[KEY_WORDS];
};

struct cached_plan {
    struct cached_plan *next; /* in its bucket */
    int references;           /* the cache and recent tickets */
    uint32_t id;
    uint32_t written;  /* bit i: operand i */
    bool is_usable;    /* through the ring */
    jm_status refusal; /* if that came after the job had its ticket; `reason` then has the cause */
    uint64_t hash, took_ns;
    size_t key_length;
    uint64_t *key;
    char kernel[sizeof((jm_report){0}.kernel)], reason[sizeof((jm_report){0}.reason)];
    /* Where each operand lay when the worker accepted the job. */
    struct placement {
        struct extent extent;
        uint64_t identity, offset;
    } operands[];
};

/* For a job whose counts, ranks, types and lengths are within the limits. */
void plan_key_make(const jm_job *job, struct plan_key *key);

struct cached_plan *plan_cache_find(const struct plan_cache *cache, const struct plan_key *key);

/* A plan, not yet in the cache, with the id to ask for: `replaced`'s if that is not NULL. NULL without
 * memory. */
struct cached_plan *plan_cache_draft(struct plan_cache **cache, const jm_job *job, const struct plan_key *key,
                                     const struct cached_plan *replaced);

/* Once the worker has accepted the job. */
void plan_cache_add(struct plan_cache *cache, struct cached_plan *plan, const jm_job *job);

/* Whether the worker is sure to accept this run. A doubtful one goes by the socket, so that a refusal always
 * comes from jm_submit. */
bool plan_surely_accepts(const struct cached_plan *plan, const jm_job *job);

void cached_plan_release(struct cached_plan *plan);
void plan_cache_free(struct plan_cache *cache);
