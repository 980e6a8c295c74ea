/* A fold reduces rows as their elements pass, in order of column, a span at a time. However the spans are
 * cut, and whichever way they lie, it gives the same bits. kernels/cpu/vector has the routines. */
#pragma once

#include "kernels/expr/ir.h"

/* Column c of a part is added to lane c % SUM_LANES, in 64 bits, and the lanes are added pairwise. */
enum { SUM_LANES = 16 };

/* A best is a maximum or a minimum, with its index. */
enum fold_kind { FOLD_SUM, FOLD_BEST, FOLD_TOP, FOLD_KINDS };

/* A fold's state is arrays in a lane's memory, at these offsets. Each has `room` entries for each row. */
struct fold {
    enum fold_kind kind;
    jm_type type;
    bool is_across;   /* spans are transposed: vectors run across the rows, not along each. Never a top's. */
    bool seeks_least; /* it is a minimum */
    bool gives_index;
    int k, room;
    ptrdiff_t values, indices; /* the results, at the end: the first k of each row */
    ptrdiff_t keys;            /* of those values */
    ptrdiff_t lanes, errors;   /* a sum's: SUM_LANES for each row. Only f64 sums have errors. */
    ptrdiff_t bars, counts;    /* a top's, one for each row: the key to beat, and the entries in use */
};

/* Where a fold is: some of the rows that its state holds, and columns of their part. */
struct fold_span {
    char *state;
    int held_rows;  /* in all */
    int row, rows;  /* counted from the first that is held */
    int64_t column; /* counted from the part's first */
    int64_t columns;
    int64_t origin; /* the part's first column */

    /* Dense. A vector may be read from any key on. Without `indices`, a column is its own index. */
    const char *values, *keys;
    const int64_t *indices;
};

/* `begin` and `end` take whole parts, and no elements. `begin` may be NULL, and so may `end`. */
struct fold_routines {
    void (*begin)(const struct fold *fold, const struct fold_span *span);
    void (*feed)(const struct fold *fold, const struct fold_span *span);
    void (*end)(const struct fold *fold, const struct fold_span *span);
};
