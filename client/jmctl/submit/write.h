/* The format that an output's name asks for, and its bytes. */
#ifndef JM_JMCTL_SUBMIT_WRITE_H
#define JM_JMCTL_SUBMIT_WRITE_H

#include <limits.h>

#include "client/jmctl/submit/task.h"

/* With neither a separator nor a tensor's name, it is a .npy file. */
struct target {
    char path[PATH_MAX]; /* without :NAME */
    char separator;
    const char *tensor_name;
};

/* Fails if the format cannot hold the matrix. */
jm_status target_choose(struct target *target, const struct matrix *matrix, struct failure *failure);

/* False if out of memory. It stops early on the stream's error, or on Ctrl-C. */
bool target_write(const struct target *target, const struct matrix *matrix, FILE *stream);

#endif
