/* What a program's text says of its outputs before it can be compiled, and promotion as in NumPy. */
#pragma once

#include "kernels/expr/job.h"

/* More than any program that compiles has. */
enum { MAX_TARGETS = 320 };

/* A name that the program assigns. */
struct target {
    char name[EXPR_MAX_NAME + 1];
    uint32_t types; /* bit t: a value of type t goes into it */
    bool is_cast;   /* some cast does */
    bool is_read;   /* its last value */
};

/* Returns their count. They are in the order of their first assignment. acc counts as being of `acc_type`. */
int find_targets(const jm_job *job, jm_type acc_type, struct target targets[MAX_TARGETS]);

/* The smallest type that holds values of all these, where bit t stands for type t. */
jm_type promoted_type(uint32_t types);
