/* The format that an output's name asks for, and its bytes. */
#pragma once

#include <limits.h>

#include "client/jmctl/submit/task.h"

struct content {
    const struct matrix *matrix;
    const char *tensor_name;
};

/* With neither a separator nor tensors' names, it is a .npy file. Only safetensors has several contents. */
struct target {
    char path[PATH_MAX]; /* without :NAME */
    char separator;
    bool was_named; /* as FILE:NAME */
    struct content contents[MAX_MATRICES];
    int count;
};

/* Fails if the format cannot hold the matrix. */
jm_status target_choose(struct target *target, const struct matrix *matrix, struct failure *failure);

/* Adds the one content of `other`, which has the same file. False if the file cannot hold them both. */
bool target_join(struct target *target, const struct target *other);

/* Whether the file holds tensors that the user may expect to stay. */
bool target_loses_tensors(const struct target *target);

/* False if out of memory. It stops early on the stream's error, or on Ctrl-C. */
bool target_write(const struct target *target, FILE *stream);
