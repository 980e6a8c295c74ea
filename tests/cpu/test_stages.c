/* Sums, chains, tables and products that feed reductions: their values, and that nothing changes their bits.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/amx.h"
#include "kernels/cpu/pace.h"
#include "tests/cpu/trial.h"
#include "tests/unit/cmocka.h"

/* From -1 to 1, and the same whatever the matrix's size. */
static double noise(int64_t row, int64_t column) {
    uint64_t bits = ((uint64_t)row << 32 | (uint64_t)column) + 1;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 29) * UINT64_C(0x9e3779b97f4a7c15);
    return (double)(bits >> 11) * 0x1p-52 - 1;
}

static struct matrix noisy(const char *name, jm_type type, int64_t rows, int64_t columns,
                           bool is_column_major) {
    struct matrix matrix = matrix_new(name, type, rows, columns, is_column_major);
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t c = 0; c < columns; c++) {
            union ir_value narrow = {.f32 = (float)noise(r, c)};
            if (type == JM_F64)
                AT(double, matrix, r, c) = noise(r, c);
            else if (type == JM_F32)
                AT(float, matrix, r, c) = narrow.f32;
            else
                AT(uint16_t, matrix, r, c) = narrow.u32 >> 16;
        }
    }
    return matrix;
}

static void assert_near(double found, double wanted, double tolerance) {
    if (!(fabs(found - wanted) <= tolerance))
        fail_msg("%.17g is not within %g of %.17g", found, tolerance, wanted);
}

/* Magnitudes differ widely, so that another order would give other bits. Returns row 0's sum. */
static double first_sum(struct trial trial, jm_type type, bool is_column_major) {
    trial.program = "s = row_sum(x)";
    trial.features = FEATURE_REDUCE;
    trial.part_width = trial.n;
    struct matrix x = trial.matrices[0] = noisy("x", type, trial.m, trial.n, is_column_major);
    const struct matrix sums = matrix_new("s", JM_F64, trial.m, 1, false);
    trial.matrices[1] = sums;
    for (int64_t c = 0; c + 1 < trial.n; c += 5) {
        double large = c % 10 ? -0x1p60 : 0x1p60;
        if (type == JM_F32)
            AT(float, x, 0, c) = (float)large;
        else
            AT(double, x, 0, c) = large * large;
    }
    run_trial(&trial);
    for (int64_t r = 1; r < trial.m; r++) {
        long double wanted = 0;
        for (int64_t c = 0; c < trial.n; c++)
            wanted += type == JM_F32 ? (float)noise(r, c) : noise(r, c);
        assert_near(AT(double, trial.matrices[1], r, 0), (double)wanted, type == JM_F32 ? 1e-5 : 1e-13);
    }
    double sum = AT(double, sums, 0, 0);
    free_trial(&trial);
    return sum;
}

static void test_a_sum_depends_on_its_row_alone(void **state) {
    (void)state;
    const int64_t lengths[] = {7, 20, 67, 1000, 9007}, heights[] = {1, 3, 41};
    for (int i = 0; i < 10; i++) {
        jm_type type = i % 2 ? JM_F64 : JM_F32;
        struct trial trial = {.engine = *vector_engines(), .m = 1, .n = lengths[i / 2]};
        double alone = first_sum(trial, type, false);
        for (const struct engine *engine = vector_engines(); engine->isa; engine++) {
            for (int j = 0; j < 6; j++) {
                trial = (struct trial){
                    .engine = *engine, .m = heights[j / 2], .n = trial.n, .threads = 3 * j, .pauses = j % 3};
                assert_near(first_sum(trial, type, j % 2), alone, 0);
            }
        }
    }
}

static void test_long_sums_lose_nothing(void **state) {
    (void)state;
    struct matrix x = matrix_new("x", JM_F32, 1, 1, false), y = matrix_new("y", JM_F64, 1, 1, false);
    struct matrix s = matrix_new("s", JM_F32, 1, 1, false), t = matrix_new("t", JM_F64, 1, 1, false);
    struct trial trial = {"s = row_sum(x); t = row_sum(y)", *vector_engines(), FEATURE_REDUCE,
                          .matrices = {x, y, s, t}};
    trial.m = 1;
    trial.n = trial.part_width = 20000000;
    AT(float, x, 0, 0) = 1;
    AT(double, y, 0, 0) = 0.1;
    run_trial(&trial);
    assert_near(AT(float, s, 0, 0), 2e7, 0);
    assert_near(AT(double, t, 0, 0), 2e6, 5e-10);
    AT(double, y, 0, 0) = -INFINITY;
    run_trial(&trial);
    assert_true(AT(double, t, 0, 0) == -INFINITY);
    free_trial(&trial);
}

static void check_softmax(struct trial trial, bool is_column_major) {
    trial.program = "e = exp(x - row_max(x)); l = 2 * row_logsumexp(x); x = e / row_sum(e)";
    trial.features = FEATURE_CHAIN;
    struct matrix x = trial.matrices[0] = noisy("x", JM_F32, trial.m, trial.n, is_column_major);
    struct matrix l = trial.matrices[1] = matrix_new("l", JM_F32, trial.m, 1, false);
    struct report report = run_trial(&trial);
    assert_true(!trial.pauses || report.pauses > 0);
    for (int64_t r = 0; r < trial.m; r++) {
        double sum = 0;
        for (int64_t c = 0; c < trial.n; c++)
            sum += exp(noise(r, c));
        assert_near(AT(float, l, r, 0), 2 * log(sum), 1e-5);
        for (int64_t c = 0; c < trial.n; c++)
            assert_near(AT(float, x, r, c) * sum, exp(noise(r, c)), 1e-5);
    }
    free_trial(&trial);
}

/* It works in place, so anything that was done twice, or stored too soon, would show. */
static void test_chains(void **state) {
    (void)state;
    const int64_t shapes[][2] = {{6000, 5}, {700, 64}, {33, 2051}, {1, 300000}};
    for (const struct engine *engine = vector_engines(); engine->isa; engine++) {
        for (int i = 0; i < 8; i++) {
            struct trial trial = {
                .engine = *engine, .m = shapes[i / 2][0], .n = shapes[i / 2][1], .pauses = i % 3};
            check_softmax(trial, i % 2);
        }
    }
}

static void test_logsumexp_at_the_extremes(void **state) {
    (void)state;
    const float rows[][3] = {{-INFINITY, -INFINITY, -INFINITY},
                             {INFINITY, 1, INFINITY},
                             {3e38F, -3e38F, 3e38F},
                             {INFINITY, NAN, NAN}};
    struct matrix x = matrix_new("x", JM_F32, 4, 2, false), l = matrix_new("l", JM_F32, 4, 1, false);
    struct trial trial = {"l = row_logsumexp(x)", *vector_engines(), FEATURE_REDUCE, 4, 2,
                          .matrices = {x, l}};
    for (int r = 0; r < 4; r++)
        memcpy(&AT(float, x, r, 0), rows[r], 2 * sizeof(float));
    run_trial(&trial);
    for (int r = 0; r < 4; r++) {
        float found = AT(float, l, r, 0);
        assert_true(found == rows[r][2] || (isnan(found) && isnan(rows[r][2])));
    }
    free_trial(&trial);
}

static void check_take(int64_t n, int64_t index_columns, bool is_column_major) {
    enum { M = 50, ROWS = 20 };
    struct matrix table = noisy("table", JM_F32, ROWS, n, is_column_major);
    struct matrix ids = matrix_new("ids", JM_S64, M, index_columns, false);
    struct matrix y = matrix_new("y", JM_F32, M, n, is_column_major);
    struct trial trial = {"y = take(table, ids)",     *vector_engines(), FEATURE_TAKE, M, n,
                          .matrices = {table, ids, y}};
    for (int64_t i = 0; i < M * index_columns; i++)
        ((int64_t *)ids.data)[i] = i % (2 * ROWS) - ROWS;
    assert_false(run_trial(&trial).met_bad_index);
    for (int64_t i = 0; i < M * n; i++) {
        int64_t row = (AT(int64_t, ids, i / n, i % index_columns) + ROWS) % ROWS;
        assert_near(AT(float, y, i / n, i % n), AT(float, table, row, i % n), 0);
    }
    const int64_t bad[] = {ROWS, -ROWS - 1, INT64_MIN, INT64_MAX};
    for (int i = 0; i < 4; i++) {
        AT(int64_t, ids, M - 1, index_columns - 1) = bad[i];
        assert_true(run_trial(&trial).met_bad_index);
    }
    free_trial(&trial);
}

static void test_take_checks_every_index(void **state) {
    (void)state;
    const int64_t widths[] = {1, 3, 64, 1100};
    for (int i = 0; i < 16; i++)
        check_take(widths[i / 4], i & 2 ? widths[i / 4] : 1, i & 1);
}

/* Each element may be on a page of its own, and fault. */
static void test_scattered_takes_pause_often(void **state) {
    (void)state;
    enum { COUNT = 64 * KIB };
    for (int64_t m = 1; m <= COUNT; m *= COUNT) {
        struct matrix table = matrix_new("table", JM_F32, 16 * MIB, 1, false);
        struct matrix ids = matrix_new("ids", JM_S64, m, COUNT / m, false);
        struct matrix y = matrix_new("y", JM_F32, m, COUNT / m, false);
        struct trial trial = {"y = take(table, ids)", *vector_engines(),          FEATURE_TAKE, m, COUNT / m,
                              .pauses = true,         .matrices = {table, ids, y}};
        assert_true(run_trial(&trial).pauses >= COUNT / MAX_ACTION_FAULTS);
        free_trial(&trial);
    }
}

/* Leaves the outputs v, i and s in the trial, for three parts. */
static bool search(struct trial *trial, jm_type type) {
    enum { N = 2500, WIDTH = 1088, TOP = 3 };
    const int64_t m = trial->m;
    bool is_top = strstr(trial->program, "top");
    trial->features = FEATURE_REDUCE;
    trial->n = N;
    trial->part_width = WIDTH;
    trial->matrices[0] = noisy(NULL, type, m, trial->k, false);
    trial->matrices[1] = noisy(NULL, type, trial->k, N, true);
    trial->matrices[2] = matrix_new("v", JM_F32, m, is_top ? 3 * TOP : 3, false);
    trial->matrices[3] = matrix_new("i", JM_S64, m, is_top ? 3 * TOP : 3, false);
    return strstr(run_trial(trial).reason, "transposed");
}

static void check_best_of_first_part(const struct trial *trial, int64_t row) {
    double greatest = -INFINITY, found = 0;
    for (int64_t c = 0; c < trial->part_width; c++) {
        double sum = 0;
        for (int64_t k = 0; k < trial->k; k++)
            sum += noise(row, k) * noise(k, c);
        greatest = fmax(greatest, sum);
        found = c == AT(int64_t, trial->matrices[3], row, 0) ? sum : found;
    }
    assert_near(found, greatest, 0.2);
}

/* Returns how many of the products were transposed. */
static int check_stacking(struct engine engine, jm_type type, const char *program, int64_t k) {
    struct trial alone = {program, engine, .m = 1, .k = k};
    int turns = search(&alone, type);
    const int64_t heights[] = {5, 16, 70};
    for (int i = 0; i < 3; i++) {
        struct trial stacked = {program,        engine, .m = heights[i], .k = k, .threads = 1 + 4 * i,
                                .pauses = i > 0};
        turns += search(&stacked, type);
        assert_memory_equal(stacked.matrices[2].data, alone.matrices[2].data, 4 * alone.matrices[2].columns);
        assert_memory_equal(stacked.matrices[3].data, alone.matrices[3].data, 8 * alone.matrices[3].columns);
        check_best_of_first_part(&stacked, stacked.m - 1);
        free_trial(&stacked);
    }
    free_trial(&alone);
    return turns;
}

static void test_a_row_of_a_product_keeps_its_bits_among_others(void **state) {
    (void)state;
    const char *top = "v = row_top(acc, 3); i = row_argtop(acc, 3)",
               *sum = "v = row_sum(acc); i = row_argmax(acc)";
    for (const struct engine *engine = vector_engines(); engine->isa; engine++) {
        check_stacking(*engine, JM_F32, top, 37);
        assert_in_range(check_stacking(*engine, JM_F32, sum, 300), 1, 4);
    }
    const struct engine amx = {vector_engines()->isa, &amx_bf16};
    check_stacking(amx, JM_BF16, top, 40);
    assert_in_range(check_stacking(amx, JM_BF16, sum, 64), 1, 4);
}

static void test_a_chain_follows_a_product(void **state) {
    (void)state;
    enum { M = 20, N = 1000, K = 64 };
    struct matrix y = matrix_new("y", JM_F32, M, N, false);
    struct trial trial = {
        "y = acc - row_sum(acc) / 1000",
        *vector_engines(),
        FEATURE_CHAIN,
        M,
        N,
        K,
        .pauses = true,
        .matrices = {noisy(NULL, JM_F32, M, K, false), noisy(NULL, JM_F32, K, N, false), y}};
    assert_true(run_trial(&trial).pauses > 0);
    for (int r = 0; r < M; r++) {
        double sums[N] = {0}, mean = 0;
        for (int c = 0; c < N; c++) {
            for (int k = 0; k < K; k++)
                sums[c] += noise(r, k) * noise(k, c);
            mean += sums[c] / N;
        }
        for (int c = 0; c < N; c++)
            assert_near(AT(float, y, r, c), sums[c] - mean, 1e-4);
    }
    free_trial(&trial);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_sum_depends_on_its_row_alone),
                                       cmocka_unit_test(test_long_sums_lose_nothing),
                                       cmocka_unit_test(test_chains),
                                       cmocka_unit_test(test_logsumexp_at_the_extremes),
                                       cmocka_unit_test(test_take_checks_every_index),
                                       cmocka_unit_test(test_scattered_takes_pause_often),
                                       cmocka_unit_test(test_a_row_of_a_product_keeps_its_bits_among_others),
                                       cmocka_unit_test(test_a_chain_follows_a_product)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
