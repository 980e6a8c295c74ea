/* A code with the sentence that names its cause. */
#pragma once

#include "proto/jm_types.h"

enum { FAILURE_TEXT = 1020 };

struct failure {
    jm_status code;
    char text[FAILURE_TEXT];
};

/* The arguments may include failure->text. */
__attribute__((format(printf, 3, 4))) void failure_set(struct failure *failure, jm_status code,
                                                       const char *format, ...);

/* Sets "WHAT: strerror(errno)", with the code that errno implies. */
void failure_set_errno(struct failure *failure, const char *what);

/* For `return FAIL(...)`. Macros, so that analysers can see that the result is not JM_OK. */
#define FAIL(failure, code, ...) (failure_set(failure, code, __VA_ARGS__), (jm_status)(code))
#define FAIL_ERRNO(failure, what) \
    (failure_set_errno(failure, what), (failure)->code ? (failure)->code : JM_ERROR_SYSTEM)
#define FAIL_NO_MEMORY(failure) FAIL(failure, JM_ERROR_NO_MEMORY, "out of host memory")

/* Refuses bad input, in a function that has a `failure`. */
#define INVALID(...) FAIL(failure, JM_ERROR_INVALID, __VA_ARGS__)
