/* A call as the program made it. */
#pragma once

#include "client/blas/interpose/routines.h"
#include "proto/arithmetic.h"

struct routine_info {
    const char *name;
    enum kind kind;
    jm_type type, alpha_type, beta_type;
};

extern const struct routine_info routines[ROUTINE_COUNT];
extern const int family_widths[FAMILY_COUNT];

/* Whose call it is, and so which library would have had it. */
struct origin {
    const void *caller;
    enum family family;
    bool cblas;
};

/* Arguments are held by address, so they can be passed on without knowing their width. Options are Fortran's
 * letters or CBLAS's numbers, and CBLAS's sizes fill 64 bits. Those that the routine lacks are NULL. */
struct call {
    struct origin origin;
    enum routine routine;
    int order;
    by_address side, uplo, trans, trans_b, diag, m, n, k, lda, ldb, ldc, lwork, alpha, beta;
    by_address a, b, c, pivots, tau, work, info;
    by_address job, range, lrwork, liwork, rwork, iwork, values, support, found, tolerance, lower, upper,
        first, last;
};

/* Room for the arguments of a call that is made here. x86 stores the low byte first, so an int also serves
 * as a letter, and 64 bits as 32. */
struct arguments {
    int side, uplo, trans, trans_b, diag;
    union number alpha, beta;
    int64_t info;
};

bool call_is_on_left(const struct call *call);

/* The call's size, as JM_BLAS_MIN counts it: m*n*k. For a routine with no k, that is a's order or its lesser
 * side; and for one that factors and solves, it is no less. */
static inline double call_size(const struct call *call, int width) {
    enum kind kind = routines[call->routine].kind;
    int64_t n = read_integer(call->n, width), m = call->m ? read_integer(call->m, width) : n;
    int64_t k = call->k ? read_integer(call->k, width) : MIN(m, n);
    if (kind == POSV || kind == GESV || kind == GELS || kind == GELSD || kind == COMPLEX_GELSD)
        k = MAX(k, MIN(m, n));
    else if (!call->k && call->side)
        k = call_is_on_left(call) ? m : n;
    return (double)m * (double)n * (double)k;
}

/* `width` is the bytes in an integer. False if an option has no such value, or a size is negative. */
bool call_to_request(const struct call *call, int width, struct request *request);

/* The call that does `request`, which is by columns, through the origin's interface. It points into both
 * `request` and `arguments`. */
struct call call_from_request(struct origin origin, const struct request *request,
                              struct arguments *arguments);
