/* Work in this process on diagonal blocks and panels. None of it conjugates unless it says so. */
#pragma once

#include "client/blas/resident/session.h"

/* Writes the whole square that a triangle stands for. `mirror` is 'T' for a symmetric matrix, 'C' for a
 * Hermitian one, and 0 for a triangular one. */
void block_expand(struct matrix to, struct region from, char mirror);

/* b = t^-1 * b, where b is stored by rows. */
void block_solve(struct region t, struct matrix b);

/* Whether the inverse is good enough that one step of refinement gives substitution's backward error. Both
 * matrices are expanded, and stored by rows. */
bool block_inverse_serves(struct matrix t, struct matrix inverse);
