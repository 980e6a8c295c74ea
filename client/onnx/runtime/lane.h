/* What one call at a time uses: a queue, shared memory, and the graphs for the shapes that it has seen. */
#pragma once

#include "client/onnx/translate/translation.h"
#include "proto/list.h"

struct lane {
    struct link link;
    jm_connection *connection;
    struct target target;
    jm_buffer *memory;
    struct link graphs; /* the latest used comes first */
    size_t graph_count;
};

struct call {
    const struct model *model;
    const struct value *inputs; /* dense and KNOWN */
    /* Gives the memory for an output. It is called only once the run has succeeded. */
    jm_status (*place_output)(const struct call *call, size_t index, struct value shape, void **place,
                              struct failure *failure);
    void (*ran_new_graph)(const struct call *call, jm_graph *graph);
};

jm_status lane_run(struct lane *lane, const struct call *call, struct failure *failure);

/* Closes the graphs. The rest goes with the connection. */
void lane_free(struct lane *lane);

/* Passes a libjm result through, copying its sentence. */
static inline jm_status from_libjm(jm_status status, struct failure *failure) {
    return status ? FAIL(failure, status, "%s", jm_error()) : JM_OK;
}
