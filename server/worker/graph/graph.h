/* A graph as one queue has it: a definition, and the buffers that it keeps. */
#pragma once

#include "server/worker/graph/definition.h"

struct graph {
    int references; /* its id, and its runs */
    struct definition *definition;
    struct client *client;
    uint64_t *step_ns;     /* in its latest run */
    uint64_t timed_ticket; /* that run's */

    /* The kept ranges that something could write, as indices of sources, sorted once for all the runs. */
    int *writable;
    int writable_count;

    /* The kept ranges follow the arguments, which are those of the run whose steps are being started. */
    struct location sources[];
};

/* Takes one buffer id for each kept range. */
jm_status graph_create(struct definition *definition, struct client *client, const uint32_t *ids,
                       size_t id_count, struct graph **graph, struct failure *failure);
void graph_release(struct graph *graph);

/* What one run gives, in the graph's order. */
struct graph_binding {
    uint32_t buffer_ids[JM_MAX_ARGUMENTS];
    uint64_t offsets[JM_MAX_ARGUMENTS];
    jm_number scalars[JM_MAX_RUN_SCALARS];
};

/* All the checks that a run needs, since the steps were checked against the signature. */
jm_status graph_bind(const struct graph *graph, const struct graph_binding *binding,
                     struct location *arguments, struct failure *failure);

static inline struct buffer *buffer_at(struct location location) {
    return OWNER(location.memory, struct buffer, memory);
}
