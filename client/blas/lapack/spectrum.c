/* Eigenvalues and singular values, from the device's solver. In each routine's operands, b takes the
 * eigenvectors or left singular vectors, and c the right ones; one that is not wanted has no columns. */
#include "client/blas/lapack/spectrum.h"

#include <math.h>

/* A solver's own copies pass through pageable memory, at a fraction of the threads' rate. */
static const double solver_passes = 5;

static struct matrix dense(char *data, jm_type type, int64_t rows, int64_t columns) {
    return (struct matrix){data, type, false, false, rows, columns, rows};
}

static void decompose(struct session *session, jm_decomposition_kind kind, const struct operands *operands,
                      char *values) {
    jm_type type = session->type, real = type_part(type);
    int64_t rows = operands->a.matrix.rows, columns = operands->a.matrix.columns;
    int64_t vectors = operands->b.matrix.columns, right_side = operands->c.matrix.columns;
    int64_t right_offset = rows * MAX(columns, vectors) * type_size(type);
    int64_t values_offset = right_offset + right_side * right_side * type_size(type);
    jm_buffer *buffer = session_solver_buffer(session, values_offset + columns * type_size(real));
    if (!buffer) {
        session_stop(session, STOP_FAILED);
        return;
    }
    char *data = jm_buffer_data(buffer);
    struct region_copy copy = {dense(data, type, rows, columns),
                               operands->a.matrix,
                               operands->a,
                               {{0, rows}, {0, columns}},
                               .clears = true};
    session_check_range(session, region_copy(&copy), 2);
    session_decompose(session,
                      &(jm_decomposition){sizeof(jm_decomposition), kind, type, rows, columns, vectors,
                                          buffer, .values = values_offset, .right = right_offset});
    struct matrix found = dense(data + values_offset, real, columns, 1);
    for (int64_t i = 0; i < columns && !session->stop; i++)
        if (!isfinite(creal(read_number(element_at(&found, i, 0), real))))
            session_stop(session, STOP_UNUSUAL);
    session_give(session, (struct region){.matrix = dense(values, real, columns, 1)}, found);
    if (vectors)
        session_give(session, operands->b, dense(data, type, rows, vectors));
    if (right_side)
        session_give(session, operands->c, dense(data + right_offset, type, right_side, right_side));
}

/* The costs are estimates, for OpenBLAS on 16 cores and cuSOLVER on an H100. */

static bool is_whole_spectrum(const struct request *request) {
    if (request->range != 'I')
        return request->range != 'V';
    return read_integer(request->first, request->width) == 1 &&
           read_integer(request->last, request->width) == request->n;
}

static bool has_least_workspace(const struct request *request) {
    int64_t n = MIN(request->n, INT32_MAX / 2), lwork = request->lwork, lrwork = request->lrwork;
    bool is_real = !type_is_complex(request->type);
    if (request->range)
        return request->liwork >= 10 * n && (is_real ? lwork >= 26 * n : lwork >= 2 * n && lrwork >= 24 * n);
    if (request->job == 'N')
        return request->liwork >= 1 && (is_real ? lwork > 2 * n : lwork > n && lrwork >= n);
    return request->liwork >= 3 + 5 * n &&
           (is_real ? lwork > n * (6 + 2 * n) : lwork >= n * (2 + n) && lrwork > n * (5 + 2 * n));
}

static bool read_eigen(const struct request *request, struct operands *operands, struct cost *cost) {
    bool has_vectors = request->job == 'V';
    int64_t side = has_vectors ? request->n : 0;
    operands->a = triangle_of(request, request->n);
    operands->a.diagonal = DIAGONAL_REAL;
    operands->b = request->range ? region_of(request, request->b, request->ldb, side, side)
                                 : region_of(request, request->a, request->lda, side, side);
    double n = (double)request->n;
    *cost = (struct cost){request->type,
                          n * n * n * (has_vectors ? 7.0 / 3 : 2.0 / 3),
                          .slowness = 3,
                          .elements = n * n * (1 + has_vectors) * solver_passes,
                          .jobs = 100 + 1.5 * n,
                          .solver_terms = n * n * n * (has_vectors ? 30 : 20),
                          .lacks_method = !is_whole_spectrum(request)};
    return (has_vectors || request->job == 'N') && pitches_are_valid(operands) &&
           has_least_workspace(request);
}

static int64_t run_eigen(struct session *session, const struct request *request,
                         const struct operands *operands) {
    decompose(session, request->uplo == 'U' ? JM_EIGEN_UPPER : JM_EIGEN_LOWER, operands, request->values);
    char *found = request->range ? session_integers(session, request, request->found, 1) : NULL;
    if (found)
        write_integer(found, request->width, request->n);
    char *support = found && request->job == 'V'
                        ? session_integers(session, request, request->support, 2 * request->n)
                        : NULL;
    for (int64_t i = 0; support && i < 2 * request->n; i++) /* any element of a vector may be other than 0 */
        write_integer(support + i * request->width, request->width, i % 2 ? request->n : 1);
    return 0;
}

const struct method eigen_method = {read_eigen, run_eigen};

/* A wide matrix is transposed, and its two sets of vectors change places. */
static bool read_singular(const struct request *request, struct operands *operands, struct cost *cost) {
    int64_t rows = MAX(request->m, request->n), columns = MIN(request->m, request->n);
    char job = request->job, turn = request->m < request->n ? 'T' : 'N';
    int64_t vectors = job == 'A' ? rows : job == 'S' ? columns : 0, side = job == 'N' ? 0 : columns;
    struct region a = region_of(request, request->a, request->lda, request->m, request->n);
    struct region u = region_of(request, request->b, request->ldb, 0, 0),
                  vt = region_of(request, request->c, request->ldc, 0, 0);
    *operands = (struct operands){region_transformed(a, turn), region_transformed(turn == 'T' ? vt : u, turn),
                                  region_transformed(turn == 'T' ? u : vt, turn)};
    operands->b.matrix =
        submatrix(operands->b.matrix, (struct range){0, vectors ? rows : 0}, (struct range){0, vectors});
    operands->c.matrix = submatrix(operands->c.matrix, (struct range){0, side}, (struct range){0, side});
    bool is_valid = job != 'V' && pitches_are_valid(operands) && request->lwork > 0;
    if (job == 'O')
        operands->b = operands->a;
    double m = (double)rows, n = (double)columns, k = (double)operands->b.matrix.columns;
    double terms = m * n * (n + 2 * k) + n * n * n * (side ? 5.0 / 3 : 1.0 / 3);
    *cost = (struct cost){request->type,
                          terms,
                          .slowness = 3 + 3 * n / MAX(m, 1),
                          .elements = (m * (n + k) + n * (double)side) * solver_passes,
                          .jobs = 100 + n * (side ? 15 : 6),
                          .solver_terms = 60 * m * n * n + 10 * m * n * k + 400 * m * n * (double)side};
    return is_valid;
}

static int64_t run_singular(struct session *session, const struct request *request,
                            const struct operands *operands) {
    session_check_workspace(session, *request);
    decompose(session, JM_SINGULAR, operands, request->values);
    return 0;
}

const struct method singular_method = {read_singular, run_singular};
