/* What a worker and its solvers share: where a Decompose request's arrays lie in its buffer. */
#pragma once

#include "proto/arithmetic.h"
#include "proto/jm.pb-c.h"
#include "proto/types.h"

/* No size is above this, so no array's bytes overflow. */
enum { DECOMPOSITION_SIDE = 1 << 28 };

/* A solver's exit status if it lacks a library, as the loader gives it, or is of another release. */
enum { SOLVER_NOT_LOADED = 127 };

enum array { ARRAY_MATRIX, ARRAY_VECTORS, ARRAY_VALUES, ARRAY_RIGHT, ARRAY_COUNT };

static inline bool is_singular(const Jm__Decompose *request) {
    return request->kind == JM__DECOMPOSE__KIND__SINGULAR;
}

static inline uint64_t array_offset(const Jm__Decompose *request, enum array array) {
    return array == ARRAY_VALUES ? request->values : array == ARRAY_RIGHT ? request->right : request->matrix;
}

static inline uint64_t array_bytes(const Jm__Decompose *request, enum array array) {
    jm_type type = (jm_type)request->type;
    const uint64_t elements[ARRAY_COUNT] = {
        [ARRAY_MATRIX] = request->rows * request->columns,
        [ARRAY_VECTORS] = request->rows * request->vectors,
        [ARRAY_VALUES] = request->columns,
        [ARRAY_RIGHT] = is_singular(request) && request->vectors ? request->columns * request->columns : 0};
    return elements[array] * type_size(array == ARRAY_VALUES ? type_part(type) : type);
}
