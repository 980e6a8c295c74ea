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

extern _Atomic(struct binding *) bindings[FAMILY_COUNT][2][ROUTINE_COUNT];

/* NULL until binding_for has found it. */
static inline struct binding *binding_known(struct origin origin, enum routine routine) {
    struct binding *binding = bindings[origin.family][origin.cblas][routine];
    uintptr_t caller = (uintptr_t)origin.caller;
    while (binding && (caller < binding->start || caller >= binding->end))
        binding = binding->next;
    return binding;
}

/* `spare` holds one that has no function, or that there is no memory to keep. */
struct binding *binding_for(const struct call *call, struct binding *spare);

enum { SYMBOL_TEXT = 32 };
const char *symbol_of(const struct call *call, char symbol[SYMBOL_TEXT]);
