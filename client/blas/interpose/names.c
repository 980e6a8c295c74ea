/* Everything that libjmblas exports: each routine under each family's Fortran and CBLAS names. */
#include "client/blas/interpose/dispatch.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parameter lists. */
#define EXPORT(symbol, parameters, ...)                            \
    __attribute__((visibility("default"))) void symbol parameters; \
    void symbol parameters {                                       \
        dispatch(&(struct call){__VA_ARGS__});                     \
    }

#define FROM(family, cblas) .origin = {__builtin_return_address(0), family, cblas}
#define ADDRESS_OF_float(x) &x
#define ADDRESS_OF_double(x) &x
#define ADDRESS_OF_by_address(x) x

/* Fortran's hidden string lengths are not declared, because many C callers leave them out.
 * A CBLAS size of either width has a register or 8 bytes of stack, and all of that is passed on. */
#define EXPORT_GEMM(family, fortran_name, cblas_name, id, SCALAR)                                            \
    EXPORT(fortran_name,                                                                                     \
           (by_address trans_a, by_address trans_b, by_address m, by_address n, by_address k,                \
            by_address alpha, by_address a, by_address lda, by_address b, by_address ldb, by_address beta,   \
            void *c, by_address ldc),                                                                        \
           FROM(family, false), id, 0, NULL, trans_a, trans_b, m, n, k, lda, ldb, ldc, alpha, beta, a, b, c) \
    EXPORT(cblas_name,                                                                                       \
           (int order, int trans_a, int trans_b, int64_t m, int64_t n, int64_t k, SCALAR alpha,              \
            by_address a, int64_t lda, by_address b, int64_t ldb, SCALAR beta, void *c, int64_t ldc),        \
           FROM(family, true), id, order, NULL, &trans_a, &trans_b, &m, &n, &k, &lda, &ldb, &ldc,            \
           ADDRESS_OF_##SCALAR(alpha), ADDRESS_OF_##SCALAR(beta), a, b, c)

#define EXPORT_SYRK(family, fortran_name, cblas_name, id, SCALAR)                                           \
    EXPORT(fortran_name,                                                                                    \
           (by_address uplo, by_address trans, by_address n, by_address k, by_address alpha, by_address a,  \
            by_address lda, by_address beta, void *c, by_address ldc),                                      \
           FROM(family, false), id, 0, uplo, trans, NULL, n, n, k, lda, NULL, ldc, alpha, beta, a, NULL, c) \
    EXPORT(cblas_name,                                                                                      \
           (int order, int uplo, int trans, int64_t n, int64_t k, SCALAR alpha, by_address a, int64_t lda,  \
            SCALAR beta, void *c, int64_t ldc),                                                             \
           FROM(family, true), id, order, &uplo, &trans, NULL, &n, &n, &k, &lda, NULL, &ldc,                \
           ADDRESS_OF_##SCALAR(alpha), ADDRESS_OF_##SCALAR(beta), a, NULL, c)

#define EXPORT_HERK EXPORT_SYRK
/* NOLINTEND(bugprone-macro-parentheses) */

#define EXPORT_ROUTINE(family, prefix, suffix, width, name, kind, type, SCALAR) \
    EXPORT_##kind(family, prefix##name##_##suffix, prefix##cblas_##name##suffix, ROUTINE_##name, SCALAR)
#define EXPORT_FAMILY(...) EACH_ROUTINE(EXPORT_ROUTINE, __VA_ARGS__)

EACH_FAMILY(EXPORT_FAMILY)
