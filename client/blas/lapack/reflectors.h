/* Householder reflectors, applied a panel at a time as 1 - v*t*v'. */
#pragma once

#include "client/blas/resident/session.h"

/* As geqrf leaves them, in this process: the columns of `v` below its diagonal, with their factors `tau`. */
struct reflectors {
    struct matrix v; /* if it is conjugated, so is tau */
    const char *tau;
};

/* Factors `a` as geqrf does. */
void reflectors_make(struct session *session, struct placed a, char *tau);

/* c = q*c, or c = q'*c. */
void reflectors_apply(struct session *session, struct reflectors q, bool adjoint, struct placed c);

/* c = q*c, where c starts as the identity's first columns. */
void reflectors_expand(struct session *session, struct reflectors q, struct placed c);
