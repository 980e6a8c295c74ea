#include "client/blas/resident/vectors.h"

#include <math.h>

enum { VECTOR_BYTES = 32, REGISTERS = 8, COMPLEX_ROWS = 64 };

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */

/* Takes `COUNT` values of type `SUM` from y at a time, while there are that many. */
#define SUBTRACT_BY(SUM, COUNT)                                                                        \
    for (int64_t step = COUNT * sizeof(SUM) / sizeof *y; row + step <= rows; row += step) {            \
        SUM sums[COUNT];                                                                               \
        _Pragma("GCC unroll 8") for (int i = 0; i < COUNT; i++) sums[i] = ((const SUM *)(y + row))[i]; \
        for (int64_t k = 0; k < depth; k++)                                                            \
            _Pragma("GCC unroll 8") for (int i = 0; i < COUNT; i++) sums[i] -=                         \
                ((const SUM *)(a + k * pitch + row))[i] * x[k * x_step];                               \
        _Pragma("GCC unroll 8") for (int i = 0; i < COUNT; i++)((SUM *)(y + row))[i] = sums[i];        \
    }

#define DEFINE_ARITHMETIC(REAL)                                                                              \
    typedef REAL REAL##_vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL)), may_alias)); \
                                                                                                             \
    static __attribute__((target_clones("fma", "default"))) void subtract_##REAL(                            \
        REAL *y, const REAL *a, int64_t pitch, int64_t rows, int64_t depth, const REAL *x, int64_t x_step) { \
        int64_t row = 0;                                                                                     \
        SUBTRACT_BY(REAL##_vector, REGISTERS)                                                                \
        SUBTRACT_BY(REAL##_vector, 1)                                                                        \
        SUBTRACT_BY(REAL, 1)                                                                                 \
    }                                                                                                        \
                                                                                                             \
    static void subtract_complex_##REAL(REAL *y, struct matrix a, const REAL *x, int64_t x_step) {           \
        for (int64_t row = 0; row < a.rows; row += COMPLEX_ROWS) {                                           \
            int64_t count = 2 * MIN(COMPLEX_ROWS, a.rows - row);                                             \
            REAL *to = y + 2 * row, *from = (REAL *)a.data + 2 * row, turned[2 * COMPLEX_ROWS] = {0};        \
            subtract_##REAL(to, from, 2 * a.pitch, count, a.columns, x, 2 * x_step);                         \
            subtract_##REAL(turned, from, 2 * a.pitch, count, a.columns, x + 1, 2 * x_step);                 \
            for (int64_t i = 0; i < count; i += 2) {                                                         \
                to[i] -= turned[i + 1];                                                                      \
                to[i + 1] += turned[i];                                                                      \
            }                                                                                                \
        }                                                                                                    \
    }                                                                                                        \
                                                                                                             \
    static void scale_##REAL(REAL *y, int64_t count, REAL real, REAL imag) {                                 \
        for (int64_t i = 0; imag == 0 && i < count; i++)                                                     \
            y[i] *= real;                                                                                    \
        for (int64_t i = 0; imag != 0 && i < count; i += 2) {                                                \
            REAL first = y[i];                                                                               \
            y[i] = real * first - imag * y[i + 1];                                                           \
            y[i + 1] = real * y[i + 1] + imag * first;                                                       \
        }                                                                                                    \
    }

DEFINE_ARITHMETIC(float)
DEFINE_ARITHMETIC(double)
/* NOLINTEND(bugprone-macro-parentheses) */

void vector_subtract(char *y, struct matrix a, const char *x, int64_t x_step) {
    if (a.type == JM_F32)
        subtract_float((float *)y, (float *)a.data, a.pitch, a.rows, a.columns, (const float *)x, x_step);
    else if (a.type == JM_F64)
        subtract_double((double *)y, (double *)a.data, a.pitch, a.rows, a.columns, (const double *)x, x_step);
    else if (a.type == JM_C64)
        subtract_complex_float((float *)y, a, (const float *)x, x_step);
    else
        subtract_complex_double((double *)y, a, (const double *)x, x_step);
}

void vector_scale(struct matrix column, double complex factor) {
    int64_t count = column.rows << type_is_complex(column.type);
    double imag =
        type_is_complex(column.type) ? cimag(factor) : 0; /* a real one's is NaN if it is not finite */
    if (type_part(column.type) == JM_F32)
        scale_float((float *)column.data, count, (float)creal(factor), (float)imag);
    else
        scale_double((double *)column.data, count, creal(factor), imag);
}

static inline double magnitude_at(const struct matrix *column, int64_t row) {
    const float *floats = (const float *)column->data;
    const double *doubles = (const double *)column->data;
    return column->type == JM_F64   ? fabs(doubles[row])
           : column->type == JM_F32 ? fabsf(floats[row])
           : column->type == JM_C64 ? fabsf(floats[2 * row]) + fabsf(floats[2 * row + 1])
                                    : fabs(doubles[2 * row]) + fabs(doubles[2 * row + 1]);
}

struct greatest vector_greatest(struct matrix column) {
    struct greatest greatest = {0, -1};
    for (int64_t row = 0; row < column.rows; row++)
        if (__builtin_expect_with_probability(magnitude_at(&column, row) > greatest.magnitude, false, 1))
            greatest = (struct greatest){row, magnitude_at(&column, row)};
    return greatest;
}

double vector_weigh(struct matrix column, const double *weights) {
    double sum = 0;
    for (int64_t row = 0; row < column.rows; row++)
        sum += magnitude_at(&column, row) * (weights ? weights[row] : 1);
    return sum;
}
