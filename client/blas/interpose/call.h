/* A call as the program made it, and its meaning. */
#pragma once

#include <string.h>

#include "client/blas/level3/product.h"

/* X(arguments..., name, kind, element type, the C type in which CBLAS passes alpha and beta) */
#define EACH_ROUTINE(X, ...)                         \
    X(__VA_ARGS__, sgemm, GEMM, JM_F32, float)       \
    X(__VA_ARGS__, dgemm, GEMM, JM_F64, double)      \
    X(__VA_ARGS__, cgemm, GEMM, JM_C64, by_address)  \
    X(__VA_ARGS__, zgemm, GEMM, JM_C128, by_address) \
    X(__VA_ARGS__, ssyrk, SYRK, JM_F32, float)       \
    X(__VA_ARGS__, dsyrk, SYRK, JM_F64, double)      \
    X(__VA_ARGS__, csyrk, SYRK, JM_C64, by_address)  \
    X(__VA_ARGS__, zsyrk, SYRK, JM_C128, by_address) \
    X(__VA_ARGS__, cherk, HERK, JM_C64, float)       \
    X(__VA_ARGS__, zherk, HERK, JM_C128, double)

/* X(family, prefix, suffix, bytes in an integer): the usual names, then those of NumPy 1's wheels, SciPy's
 * and NumPy 2's. Each has a Fortran name, PREFIXdgemm_SUFFIX, and a C one, PREFIXcblas_dgemmSUFFIX. The usual
 * names do not tell how wide their integers are. */
#define EACH_FAMILY(X)           \
    X(FAMILY_PLAIN, , , 0)       \
    X(FAMILY_64, , 64_, 8)       \
    X(FAMILY_SCIPY, scipy_, , 4) \
    X(FAMILY_SCIPY_64, scipy_, 64_, 8)

typedef const void *by_address;

#define ROUTINE_ID(prefix, name, ...) prefix##name,
#define FAMILY_ID(family, ...) family,
enum routine { EACH_ROUTINE(ROUTINE_ID, ROUTINE_) ROUTINE_COUNT };
enum family { EACH_FAMILY(FAMILY_ID) FAMILY_COUNT };
enum kind { GEMM, SYRK, HERK };

struct routine_info {
    const char *name;
    enum kind kind;
    jm_type type, scalar_type;
};

extern const struct routine_info routines[ROUTINE_COUNT];
extern const int family_widths[FAMILY_COUNT];

/* Whose call it is, and so which BLAS would have had it. */
struct origin {
    const void *caller;
    enum family family;
    bool cblas;
};

/* Arguments are held by address, so they can be passed on without knowing their width. Options are Fortran's
 * letters or CBLAS's numbers, and CBLAS's sizes fill 64 bits. For syrk and herk, m is n, and b is unused. */
struct call {
    struct origin origin;
    enum routine routine;
    int order;
    by_address uplo, trans_a, trans_b, m, n, k, lda, ldb, ldc, alpha, beta, a, b;
    void *c;
};

/* Room for the arguments of a call that is made here. x86 stores the low byte first, so an int also serves
 * as a letter, and 64 bits as 32. */
struct arguments {
    int uplo, trans_a, trans_b;
    int64_t m, n, k, lda, ldb, ldc;
    union scalar {
        float complex narrow;
        double complex wide;
    } alpha, beta;
};

static inline int64_t read_integer(by_address address, int width) {
    int64_t wide;
    int32_t narrow;
    if (width == sizeof wide) {
        memcpy(&wide, address, sizeof wide);
        return wide;
    }
    memcpy(&narrow, address, sizeof narrow);
    return narrow;
}

/* `width` is the bytes in an integer. False if BLAS would refuse the call.
 * The product's c is stored by columns. */
bool call_to_product(const struct call *call, int width, struct product *product);

/* The call that does `product` through the origin's interface. It points into `arguments`. */
struct call call_from_product(struct origin origin, struct product product, struct arguments *arguments);
