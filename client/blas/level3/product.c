#include "client/blas/level3/product.h"

/* BLAS reads neither a nor b if alpha is 0, and leaves c untouched if beta is then 1. */
static void drop_idle_work(struct product *product) {
    if (product->alpha != 0 && product->a.columns)
        return;
    product->alpha = 0;
    product->a.columns = product->b.rows = 0;
    if (product->beta == 1)
        *product = product_block(*product, (struct range){0}, (struct range){0});
}

bool product_read(const struct request *request, struct product *product) {
    int64_t m = request->m, n = request->n, k = request->k;
    *product =
        (struct product){.a = request_matrix(request, request->a, request->lda, request->trans, m, k),
                         .b = request_matrix(request, request->b, request->ldb, request->trans_b, k, n),
                         .c = request_matrix(request, request->c, request->ldc, 'N', m, n),
                         .alpha = request->alpha,
                         .beta = request->beta,
                         .part = part_for(request->uplo),
                         .hermitian = request->kind == HERK};
    if (request->kind != GEMM) {
        product->b = transformed(product->a, product->hermitian ? 'C' : 'T');
        if (!trans_is_valid(request, product->hermitian))
            return false;
    }
    if (!pitch_is_valid(&product->a) || !pitch_is_valid(&product->b) || !pitch_is_valid(&product->c))
        return false;
    drop_idle_work(product);
    if (product->c.by_rows)
        *product = product_transposed(*product);
    return true;
}

struct cost product_cost(const struct product *product) {
    double m = (double)product->c.rows, n = (double)product->c.columns, k = (double)product->a.columns;
    double share = product->part == PART_ALL ? 1 : 0.5;
    return (struct cost){product->c.type, m * n * k * share, .slowness = 1,
                         .elements = (m * k + k * n + m * n) * share};
}

static char trans_for(const struct matrix *matrix) {
    return matrix->conjugate ? 'C' : matrix->by_rows ? 'T' : 'N';
}

void product_run(struct library library, struct product product) {
    if (product.c.by_rows)
        product = product_transposed(product);
    struct request request = {
        .kind = product.part == PART_ALL ? GEMM
                : product.hermitian      ? HERK
                                         : SYRK,
        .type = product.c.type,
        .uplo = product.part == PART_UPPER ? 'U' : 'L',
        .trans = trans_for(&product.a),
        .trans_b = trans_for(&product.b),
        .m = product.c.rows,
        .n = product.c.columns,
        .k = product.a.columns,
        .lda = product.a.pitch,
        .ldb = product.b.pitch,
        .ldc = product.c.pitch,
        .alpha = product.alpha,
        .beta = product.beta,
        .a = product.a.data,
        .b = product.b.data,
        .c = product.c.data,
    };
    library.run(library.context, &request);
}
