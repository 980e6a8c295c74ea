/* Products and solves with a triangle, by halves, down to diagonal blocks that this process prepares. */
#pragma once

#include "client/blas/resident/session.h"

/* The same triangle in both places. The diagonal blocks are read from `host`, and the rest from `device`. */
struct triangle {
    struct region host;
    struct placed device;
};

static inline struct triangle triangle_transformed(struct triangle t, char trans) {
    return (struct triangle){region_transformed(t.host, trans), placed_transformed(t.device, trans)};
}

static inline struct triangle triangle_conjugated(struct triangle t) {
    return triangle_transformed(triangle_transformed(t, 'C'), 'T');
}

/* Stops the session if the triangle is singular. */
void triangle_check(struct session *session, struct region t);

/* b = alpha * t^-1 * b */
void triangle_solve(struct session *session, struct triangle t, double complex alpha, struct placed b);

/* c = alpha*t*b + beta*c, where t is expanded as by block_expand. */
void triangle_multiply(struct session *session, struct triangle t, char mirror, double complex alpha,
                       struct placed b, double complex beta, struct placed c);
