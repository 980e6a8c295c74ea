/* Finds the function that a call would have reached without libjmblas. */
#pragma once

#include <stdatomic.h>

#include "client/blas/interpose/call.h"

/* What a name means to the callers from `start` to `end`. One process can hold several private BLAS. */
struct binding {
    uintptr_t start, end;
    void *function;
    struct binding *next;
    atomic_int width;         /* of its integers, once known */
    _Atomic double core_rate; /* of its library's products, once known */
};

/* `spare` holds one that has no function, or that there is no memory to keep. */
struct binding *binding_for(const struct call *call, struct binding *spare);

enum { SYMBOL_TEXT = 32 };
const char *symbol_of(const struct call *call, char symbol[SYMBOL_TEXT]);
