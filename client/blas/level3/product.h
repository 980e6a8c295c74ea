/* A valid gemm, syrk or herk: c = alpha*a*b + beta*c, on all of c or on one triangle. */
#pragma once

#include "client/blas/level3/matrix.h"

struct product {
    struct matrix a, b, c;
    double complex alpha, beta;
    enum part part; /* for a triangle, b is a's transpose */
    bool hermitian; /* c's diagonal is real */
};

/* The same work, as c' = b'a'. */
static inline struct product product_transposed(struct product product) {
    struct matrix a = product.a;
    product.a = transposed(product.b);
    product.b = transposed(a);
    product.c = transposed(product.c);
    product.part = part_transposed(product.part);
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

/* False if BLAS would refuse the request. The product's c is stored by columns. */
bool product_read(const struct request *request, struct product *product);

struct cost product_cost(const struct product *product);

/* Has the library do it. A factor that is conjugated must lie the other way than c. */
void product_run(struct library library, struct product product);
