/* Maxima, minima and tops, against a stable sort: on every instruction set, lying either way, in ragged
 * parts.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cpu/trial.h"
#include "tests/unit/cmocka.h"

enum pattern { RANDOM, FEW_VALUES, RISING, FALLING, ALL_LOWEST, SPECIALS, PATTERNS };

static unsigned seed = 1;

/* Every type in the trials holds these exactly, but for the specials, which integers lack. */
static double element(enum pattern pattern, int64_t column, jm_type type) {
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, -0.0, -1, -2, -3, -0x1p-140};
    double lowest = type_is_real(type) ? -INFINITY : type == JM_S32 ? -0x1p31 : type == JM_S64 ? -0x1p63 : 0;
    switch (pattern) {
    case RISING:
        return floor((double)column / 1.5);
    case FALLING:
        return (double)(MIB - column);
    case FEW_VALUES:
        return rand_r(&seed) % 3;
    case ALL_LOWEST:
        return lowest;
    default:
        if (pattern == SPECIALS && type_is_real(type))
            return specials[rand_r(&seed) % 64 ? 3 + rand_r(&seed) % 8 : rand_r(&seed) % 3];
        return ldexp(rand_r(&seed) % MIB - (lowest < 0 ? MIB / 2 : 0), 8 * type_size(type) - 20);
    }
}

#define TYPES(X)     \
    X(JM_F32, float) \
    X(JM_F64, double) X(JM_S32, int32_t) X(JM_U32, uint32_t) X(JM_S64, int64_t) X(JM_U64, uint64_t)

static void set(struct matrix matrix, int64_t row, int64_t column, double value) {
#define SET(id, ctype)       \
    if (matrix.type == (id)) \
        AT(ctype, matrix, row, column) = (ctype)value;
    TYPES(SET)
}

static double get(struct matrix matrix, int64_t row, int64_t column) {
#define GET(id, ctype)       \
    if (matrix.type == (id)) \
        return (double)AT(ctype, matrix, row, column);
    TYPES(GET)
    return 0;
}

struct entry {
    double value, rank;
    int64_t column;
};

static int compare_entries(const void *left, const void *right) {
    const struct entry *x = left, *y = right;
    if (isnan(x->rank) != isnan(y->rank))
        return isnan(x->rank) ? -1 : 1;
    return x->rank > y->rank ? -1 : x->rank < y->rank ? 1 : x->column < y->column ? -1 : 1;
}

/* The matrices are x, and then the values and indices that were found. */
static void check_part(const struct matrix *matrices, int64_t row, int64_t first, int64_t count,
                       int64_t place, int k, double sign) {
    struct entry *entries = calloc(count, sizeof *entries);
    for (int64_t i = 0; i < count; i++) {
        double value = get(matrices[0], row, first + i);
        entries[i] = (struct entry){value, sign * value, first + i};
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    for (int i = 0; i < MIN(k, count); i++) {
        double found = get(matrices[1], row, place + i);
        assert_int_equal(AT(int64_t, matrices[2], row, place + i), entries[i].column);
        assert_memory_equal(&found, &entries[i].value, sizeof found);
    }
    free(entries);
}

struct shape {
    int64_t m, n, part_width;
    int k;
};

static void check_shape(const char *program, double sign, struct shape shape, jm_type type,
                        bool is_column_major) {
    const int64_t m = shape.m, n = shape.n, width = shape.part_width;
    const int64_t results = n / width * shape.k + MIN(n % width, shape.k);
    struct trial trial = {program,
                          .features = FEATURE_REDUCE,
                          .m = m,
                          .n = n,
                          .part_width = width,
                          .matrices = {matrix_new("x", type, m, n, is_column_major),
                                       matrix_new("v", type, m, results, false),
                                       matrix_new("i", JM_S64, m, results, true)}};
    for (int64_t r = 0; r < m; r++)
        for (int64_t c = 0; c < n; c++)
            set(trial.matrices[0], r, c, element(r % PATTERNS, c, type));
    for (const struct engine *engine = vector_engines(); engine->isa; engine++) {
        trial.engine = *engine;
        trial.threads = 1 + rand_r(&seed) % 16;
        trial.pauses = rand_r(&seed) % 2;
        memset(trial.matrices[1].data, 0x55, m * results * type_size(type));
        memset(trial.matrices[2].data, 0x55, m * results * sizeof(int64_t));
        run_trial(&trial);
        for (int64_t r = 0; r < m; r++)
            for (int64_t first = 0; first < n; first += width)
                check_part(trial.matrices, r, first, MIN(width, n - first), first / width * shape.k, shape.k,
                           sign);
    }
    free_trial(&trial);
}

static void check_everywhere(const char *program, double sign, struct shape shape) {
#define CHECK(id, ctype) \
    check_shape(program, sign, shape, id, false), check_shape(program, sign, shape, id, true);
    TYPES(CHECK)
}

static void test_the_first_extreme_wins(void **state) {
    (void)state;
    const struct shape shapes[] = {{6, 2, 64, 1}, {531, 3, 64, 1}, {37, 45, 64, 1}, {19, 1025, 512, 1}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        check_everywhere("v = row_max(x); i = row_argmax(x)", 1, shapes[i]);
        check_everywhere("i = row_argmin(x); v = row_min(x)", -1, shapes[i]);
    }
}

static void test_tops_are_exact_and_stable(void **state) {
    (void)state;
    const struct shape shapes[] = {
        {70, 8, 64, 2}, {6, 33, 64, 33}, {18, 1283, 640, 10}, {17, 1500, 2048, 100}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        char program[64];
        snprintf(program, sizeof program, "v = row_top(x, %d); i = row_argtop(x, %d)", shapes[i].k,
                 shapes[i].k);
        check_everywhere(program, 1, shapes[i]);
    }
    check_shape("v = row_top(x, 4096); i = row_argtop(x, 4096)", 1, (struct shape){6, 25000, 22016, 4096},
                JM_F32, false);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_first_extreme_wins),
                                       cmocka_unit_test(test_tops_are_exact_and_stable)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
