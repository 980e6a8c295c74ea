/* A session's weights. The process keeps no copy, so they are also saved in a file, from which a child of
 * fork or a new daemon gets them. A user's processes share that file, and the last to close it removes it. */
#pragma once

#include <stddef.h>

#include "proto/failure.h"

struct weight {
    jm_type type;
    const void *bytes; /* only while the model is being loaded */
    uint64_t size, hash, offset;
    int file;
};

struct weights {
    struct weight *all;
    size_t count, saved;
};

jm_status weights_add(struct weights *weights, jm_type type, const void *bytes, uint64_t size, size_t *index,
                      struct failure *failure);

/* Saves those that are new, and forgets their `bytes`. */
jm_status weights_save(struct weights *weights, struct failure *failure);

/* The caller frees the copy. */
jm_status weight_read(const struct weight *weight, void **copy, struct failure *failure);

void weights_free(struct weights *weights);
