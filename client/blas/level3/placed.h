/* Matrices in jm buffers, and the jobs that libjmblas runs on them. */
#pragma once

#include "client/blas/level3/matrix.h"
#include "jm.h"

enum { LINE_ALIGNMENT = 128 }; /* bytes; suits every device's fastest loads */

/* Its matrix has data only in staging. */
struct placed {
    jm_buffer *buffer;
    int64_t offset;
    struct matrix matrix;
};

/* The bytes of a line, and of a whole matrix, once placed. */
int64_t padded_bytes(int64_t elements, jm_type type);
int64_t footprint(const struct matrix *matrix);

struct placed place(jm_buffer *buffer, int64_t offset, struct matrix like);
struct placed placed_block(struct placed placed, struct range rows, struct range columns);

static inline struct placed placed_rows(struct placed placed, struct range rows) {
    return placed_block(placed, rows, (struct range){0, placed.matrix.columns});
}

static inline struct placed placed_columns(struct placed placed, struct range columns) {
    return placed_block(placed, (struct range){0, placed.matrix.rows}, columns);
}

static inline struct placed placed_transformed(struct placed placed, char trans) {
    placed.matrix = transformed(placed.matrix, trans);
    return placed;
}

static inline struct placed placed_transposed(struct placed placed) {
    return placed_transformed(placed, 'T');
}

static inline struct placed placed_conjugated(struct placed placed) {
    placed.matrix = conjugated(placed.matrix);
    return placed;
}

/* These submit to a lane's queue of the thread's link, and return the ticket, or 0 if the link has failed.
 * Only a product's factors are conjugated. */
jm_ticket submit_copy(int lane, struct placed to, struct placed from);

/* Swaps rows[0] of x with rows[1], and so on. They all differ, and there is one pair or SWAPS_AT_ONCE. */
enum { SWAPS_AT_ONCE = 8 };
jm_ticket submit_swaps(int lane, struct placed x, const int64_t *rows, int pairs);

/* d = alpha*a*b + beta*c */
jm_ticket submit_product(int lane, struct placed d, double complex alpha, struct placed a, struct placed b,
                         double complex beta, struct placed c);
