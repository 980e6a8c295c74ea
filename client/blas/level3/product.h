/* A valid BLAS call, free of its interface: c = alpha*a*b + beta*c, on all of c or on one triangle. */
#pragma once

#include <complex.h>

#include "proto/arithmetic.h"
#include "proto/types.h"

struct range {
    int64_t start, count;
};

/* Its lines, which are columns unless `by_rows`, are contiguous and `pitch` elements apart. */
struct matrix {
    char *data;
    jm_type type;
    bool by_rows, conjugate;
    int64_t rows, columns, pitch;
};

enum part { PART_ALL, PART_UPPER, PART_LOWER };

struct product {
    struct matrix a, b, c;
    double complex alpha, beta;
    enum part part; /* for a triangle, b is a's transpose */
    bool hermitian; /* c's diagonal is real */
};

static inline int64_t line_count(const struct matrix *matrix) {
    return matrix->by_rows ? matrix->rows : matrix->columns;
}

static inline int64_t line_length(const struct matrix *matrix) {
    return matrix->by_rows ? matrix->columns : matrix->rows;
}

static inline struct matrix transposed(struct matrix matrix) {
    int64_t rows = matrix.rows;
    matrix.rows = matrix.columns;
    matrix.columns = rows;
    matrix.by_rows = !matrix.by_rows;
    return matrix;
}

static inline int64_t byte_offset(const struct matrix *matrix, int64_t row, int64_t column) {
    int64_t elements = matrix->by_rows ? row * matrix->pitch + column : column * matrix->pitch + row;
    return elements * type_size(matrix->type);
}

static inline struct matrix submatrix(struct matrix matrix, struct range rows, struct range columns) {
    if (rows.count && columns.count) /* an empty matrix may have no address */
        matrix.data += byte_offset(&matrix, rows.start, columns.start);
    matrix.rows = rows.count;
    matrix.columns = columns.count;
    return matrix;
}

/* The same work, as c' = b'a'. */
static inline struct product product_transposed(struct product product) {
    struct matrix a = product.a;
    product.a = transposed(product.b);
    product.b = transposed(a);
    product.c = transposed(product.c);
    if (product.part != PART_ALL)
        product.part = product.part == PART_UPPER ? PART_LOWER : PART_UPPER;
    return product;
}

/* In a triangle, the block must be a square on the diagonal or lie clear of it. */
static inline struct product product_block(struct product product, struct range rows, struct range columns) {
    struct range depth = {0, product.a.columns};
    product.a = submatrix(product.a, rows, depth);
    product.b = submatrix(product.b, depth, columns);
    product.c = submatrix(product.c, rows, columns);
    if (rows.start != columns.start || rows.count != columns.count) {
        product.part = PART_ALL;
        product.hermitian = false;
    }
    return product;
}

static inline double product_flops(const struct product *product) {
    double terms = (double)product->c.rows * (double)product->c.columns * (double)product->a.columns;
    return terms * (type_is_complex(product->c.type) ? 8 : 2) / (product->part == PART_ALL ? 1 : 2);
}
