#include "client/blas/resident/blocks.h"

#include <float.h>
#include <math.h>

static double complex element(const struct matrix *matrix, int64_t row, int64_t column) {
    return read_number(element_at(matrix, row, column), matrix->type);
}

static double complex expanded(const struct region *from, int64_t row, int64_t column, char mirror) {
    const struct matrix *matrix = &from->matrix;
    if (row == column && from->diagonal != DIAGONAL_STORED)
        return from->diagonal == DIAGONAL_UNIT ? 1 : creal(element(matrix, row, row));
    if (!matrix->data)
        return 0;
    if (from->part == PART_UPPER ? row <= column : row >= column)
        return element(matrix, row, column);
    return !mirror ? 0 : mirror == 'T' ? element(matrix, column, row) : conj(element(matrix, column, row));
}

void block_expand(struct matrix to, struct region from, char mirror) {
    for (int64_t column = 0; column < to.columns; column++)
        for (int64_t row = 0; row < to.rows; row++)
            write_number(element_at(&to, row, column), to.type, expanded(&from, row, column, mirror));
}

void block_solve(struct session *session, struct region t, struct matrix b) {
    enum part stored = t.matrix.by_rows ? part_transposed(t.part) : t.part;
    session_ask(session, (struct request){.kind = TRSM,
                                          .side = b.by_rows ? 'R' : 'L',
                                          .uplo = stored == PART_UPPER ? 'U' : 'L',
                                          .trans = t.matrix.by_rows == b.by_rows ? 'N' : 'T',
                                          .diag = t.diagonal == DIAGONAL_UNIT ? 'U' : 'N',
                                          .m = line_length(&b),
                                          .n = line_count(&b),
                                          .alpha = 1,
                                          .a = t.matrix.data,
                                          .lda = t.matrix.pitch,
                                          .b = b.data,
                                          .ldb = b.pitch});
}

static double magnitude(double complex value) {
    return fabs(creal(value)) + fabs(cimag(value));
}

/* With K = |t| |inverse|, multiplying b by the inverse leaves a residual of about eps K |b|, and refinement
 * one of (eps K)^2 |b|. That is below rounding while the norm of K is below 1/sqrt(eps). */
bool block_inverse_serves(struct matrix t, struct matrix inverse) {
    double inverse_sums[BLOCK] = {0}, sums[BLOCK] = {0};
    for (int64_t column = 0; column < t.rows; column++)
        for (int64_t row = 0; row < t.rows; row++)
            inverse_sums[row] += magnitude(element(&inverse, row, column));
    for (int64_t column = 0; column < t.rows; column++)
        for (int64_t row = 0; row < t.rows; row++)
            sums[row] += magnitude(element(&t, row, column)) * inverse_sums[column];
    double most = 1 / sqrt(type_part(t.type) == JM_F32 ? FLT_EPSILON : DBL_EPSILON);
    for (int64_t row = 0; row < t.rows; row++)
        if (!(sums[row] < most))
            return false;
    return true;
}
