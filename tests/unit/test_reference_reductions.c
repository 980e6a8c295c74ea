/* That the checker passes right reductions and lookups, and fails each fault that is planted in them. */
#include <math.h>
#include <string.h>

#include "kernels/reference/check.h"
#include "tests/unit/cmocka.h"

static struct failure failure;
static struct check_result result;

/* A dense matrix. Outputs are named y or i. */
struct given {
    const char *name;
    jm_type type;
    int64_t rows, columns;
    const void *data;
    bool repeats; /* its strides are 0 */
};

static bool job_passes(const char *program, const struct given *given, size_t count) {
    jm_operand operands[4];
    struct check_job job = {{.kind = given->name[0] == 'a' ? JM_GEMM : JM_APPLY,
                             .program = program,
                             .operands = operands,
                             .operand_count = count},
                            .effort = 1 << 22};
    for (size_t i = 0; i < count; i++) {
        const struct given *at = &given[i];
        operands[i] = (jm_operand){at->name,
                                   {NULL,
                                    0,
                                    at->type,
                                    JM_PLAIN,
                                    2,
                                    {at->rows, at->columns},
                                    {at->repeats ? 0 : at->columns, !at->repeats}}};
        job.before[i] = job.after[i] = at->data;
    }
    jm_status status = check_job(&job, &result, &failure);
    if (status != (result.wrong ? JM_ERROR_SYSTEM : JM_OK))
        fail_msg("%s: %s", program, failure.text);
    return status == JM_OK;
}

#define MATRIX(name, type, rows, columns, data) \
    { name, type, rows, columns, data, false }
#define PASSES(program, ...)                           \
    job_passes(program, (struct given[]){__VA_ARGS__}, \
               sizeof((struct given[]){__VA_ARGS__}) / sizeof(struct given))

static void each_reduction_has_its_value(__attribute__((unused)) void **state) {
    static const struct {
        const char *program;
        float x[4];
        double right, wrong;
    } cases[] = {{"y = row_sum(x)", {1, 2, 3, 4}, 10, 10 + 0x1p-20},
                 {"y = row_sum(x)", {1, INFINITY, 3, -INFINITY}, NAN, INFINITY},
                 {"y = row_sum(x)", {1, -INFINITY, 3, 4}, -INFINITY, NAN},
                 {"y = row_sum(s32(x))", {0x1p30F, 0x1p30F, 0x1p30F, 0x1p30F}, 0x1p32, 0},
                 {"y = row_mean(x)", {1, 2, 3, 4}, 2.5, 2.50001},
                 {"y = row_max(x)", {-4, -2, -3, -5}, -2, 0},
                 {"y = row_max(x)", {1, NAN, INFINITY, 4}, NAN, INFINITY},
                 {"y = row_min(x)", {4, 2, 3, 5}, 2, 0},
                 {"y = row_argmax(x)", {1, 7, 7, 4}, 1, 2},
                 {"y = row_argmax(x)", {-1, -0.0F, 0, -4}, 1, 2},
                 {"y = row_argmax(x)", {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, 0, -1},
                 {"y = row_argmax(x)", {INFINITY, 1, NAN, NAN}, 2, 0},
                 {"y = row_argmin(x)", {-INFINITY, 1, NAN, NAN}, 2, 3},
                 {"y = row_argmin(x) + 1", {3, 1, 1, 4}, 2, 3},
                 {"y = row_logsumexp(x)", {100, 100, -INFINITY, 0}, 100 + M_LN2, 100.694},
                 {"y = row_logsumexp(x)", {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, -INFINITY, NAN},
                 {"y = row_logsumexp(x)", {INFINITY, 1, INFINITY, 2}, INFINITY, NAN},
                 {"y = row_sum(x * col) + col_sum(row_max(x))", {1, 2, 3, 4}, 24, 14},
                 {"c = x - row_mean(x); y = row_mean(c*c)", {1, 2, 3, 4}, 1.25, 5.0 / 3}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        for (int is_right = 0; is_right <= 1; is_right++) {
            float y = (float)(is_right ? cases[i].right : cases[i].wrong);
            if (PASSES(cases[i].program, MATRIX("x", JM_F32, 1, 4, cases[i].x),
                       MATRIX("y", JM_F32, 1, 1, &y)) != is_right)
                fail_msg("case %zu, with %g: %s", i, y, is_right ? failure.text : "it passed");
        }
}

enum { LONG = 1 << 20 };

static float blocked_sum(const float *x, int count, int block) {
    float sum = 0;
    for (int first = 0; first < count; first += block) {
        float part = 0;
        for (int i = first; i < first + block; i++)
            part += x[i];
        sum += part;
    }
    return sum;
}

static bool sum_passes(const float *x, int count, float y) {
    return PASSES("y = col_sum(x)", MATRIX("x", JM_F32, count, 1, x), MATRIX("y", JM_F32, 1, 1, &y));
}

static void a_sum_may_be_blocked_but_not_naive_or_short(__attribute__((unused)) void **state) {
    static float x[LONG];
    for (int i = 0; i < LONG; i++)
        x[i] = 0.1F;
    assert_true(sum_passes(x, LONG, blocked_sum(x, LONG, 1024)));
    assert_false(sum_passes(x, LONG, blocked_sum(x, LONG, LONG)));
    assert_false(sum_passes(x, 16384, blocked_sum(x, 16383, 127)));
    for (int i = 0; i < LONG; i++)
        x[i] = 1;
    assert_true(sum_passes(x, LONG, LONG));
    assert_false(sum_passes(x, LONG, LONG - 1));
}

static bool top_passes(const float *x, const int64_t *index) {
    return PASSES("i = row_argtop(x, 3)", MATRIX("x", JM_F32, 1, 6, x), MATRIX("i", JM_S64, 1, 3, index));
}

static void a_top_of_exact_values_has_one_answer(__attribute__((unused)) void **state) {
    static const float x[] = {5, 9, NAN, 5, 1, 5};
    assert_true(top_passes(x, (int64_t[]){2, 1, 0}));
    assert_int_equal(result.checked, 3);
    assert_false(top_passes(x, (int64_t[]){2, 1, 3}));
    assert_contains(failure.text, "i at batch 0, row 0, column 2 is 3 but 0 should come before it");
    assert_false(top_passes(x, (int64_t[]){1, 2, 0}));
    assert_false(top_passes(x, (int64_t[]){1, 0, 3}));
    assert_false(top_passes(x, (int64_t[]){2, 1, 1}));
    assert_contains(failure.text, "1 was chosen already");
    assert_false(top_passes(x, (int64_t[]){2, 1, 6}));
    assert_true(PASSES("y = row_top(x, 4)", MATRIX("x", JM_F32, 1, 6, x),
                       MATRIX("y", JM_F32, 1, 4, ((float[]){NAN, 9, 5, 5}))));
    assert_false(PASSES("y = row_top(x, 4)", MATRIX("x", JM_F32, 1, 6, x),
                        MATRIX("y", JM_F32, 1, 4, ((float[]){NAN, 9, 5, 1}))));
}

static bool choice_passes(const char *program, const float *a, const float *b, int64_t k,
                          const int64_t *index) {
    return PASSES(program, MATRIX("a", JM_F32, 1, 2, a), MATRIX("b", JM_F32, 2, 4, b),
                  MATRIX("i", JM_S64, 1, k, index));
}

static void only_rounding_excuses_a_choice_after_a_product(__attribute__((unused)) void **state) {
    static const float inexact[] = {0.1F, 0.1F}, exact[] = {1, 1};
    static const float b[2][4] = {{1, 3, 7, 4}, {2, 7, 3, 5}}; /* the sums are 3, 10, 10 and 9 */
    for (int64_t i = 0; i < 4; i++) {
        int64_t next = i + 1;
        assert_int_equal(choice_passes("i = row_argmax(acc)", inexact, *b, 1, &i), i == 1 || i == 2);
        assert_int_equal(choice_passes("i = row_argmax(acc) + 1", inexact, *b, 1, &next), i == 1 || i == 2);
        assert_int_equal(choice_passes("i = row_argmax(acc)", exact, *b, 1, &i), i == 1);
    }
    static const char top[] = "i = row_argtop(acc, 3)";
    assert_true(choice_passes(top, inexact, *b, 3, (int64_t[]){2, 1, 3}));
    assert_false(choice_passes(top, exact, *b, 3, (int64_t[]){2, 1, 3}));
    assert_false(choice_passes(top, inexact, *b, 3, (int64_t[]){2, 3, 1}));
    assert_false(choice_passes(top, inexact, *b, 3, (int64_t[]){1, 1, 3}));
    assert_false(choice_passes(top, inexact, *b, 3, (int64_t[]){1, 2, 0}));
}

static bool take_passes(const int8_t *ids, const float *y) {
    static const float table[] = {10, 11, 20, 21, 30, 31};
    return PASSES("y = take(table, ids)", MATRIX("table", JM_F32, 3, 2, table),
                  MATRIX("ids", JM_S8, 2, 1, ids), MATRIX("y", JM_F32, 2, 2, y));
}

static void a_take_reads_the_rows_that_are_named(__attribute__((unused)) void **state) {
    assert_true(take_passes((int8_t[]){1, -1}, (float[]){20, 21, 30, 31}));
    assert_false(take_passes((int8_t[]){1, -1}, (float[]){20, 21, 10, 11}));
    assert_false(take_passes((int8_t[]){1, 3}, (float[]){20, 21, 0, 0}));
    assert_contains(failure.text, "table has no row 3");
}

enum { SIDE = 300 };

static void a_sample_has_both_ends_and_small_jobs_are_whole(__attribute__((unused)) void **state) {
    static float x[SIDE][SIDE], y[SIDE][SIDE];
    for (int i = 0; i < SIDE * SIDE; i++) {
        x[i / SIDE][i % SIDE] = (float)i;
        y[i / SIDE][i % SIDE] = (float)(i % SIDE);
    }
    for (int corner = -1; corner < 4; corner++) {
        float *element = &y[corner & 1 ? SIDE - 1 : 0][corner & 2 ? SIDE - 1 : 0], kept = *element;
        *element += corner < 0 ? 0.0F : 1.0F;
        assert_int_equal(PASSES("y = x - row_min(x)", MATRIX("x", JM_F32, SIDE, SIDE, x),
                                MATRIX("y", JM_F32, SIDE, SIDE, y)),
                         corner < 0);
        assert_in_range(result.checked, 1000, SIDE * SIDE / 2);
        *element = kept;
    }
    assert_true(
        PASSES("y = x - row_min(x)", MATRIX("x", JM_F32, 7, SIDE, x), MATRIX("y", JM_F32, 7, SIDE, y)));
    assert_int_equal(result.checked, 7 * SIDE);
    for (int i = 0; i < 7 * SIDE; i++)
        y[i / SIDE][i % SIDE]++;
    assert_false(
        PASSES("y = x - row_min(x)", MATRIX("x", JM_F32, 7, SIDE, x), MATRIX("y", JM_F32, 7, SIDE, y)));
    assert_int_equal(result.wrong, 7 * SIDE);
}

static void an_output_that_would_take_hours_is_left_out(__attribute__((unused)) void **state) {
    const float one = 1, count = LONG;
    assert_true(PASSES("i = row_sum(x); y = col_sum(i)", {"x", JM_F32, LONG, LONG, &one, true},
                       {"i", JM_F32, LONG, 1, &count, true}, MATRIX("y", JM_F32, 1, 1, &one)));
    assert_int_equal(result.left_out, 1 << 2);
    assert_int_equal(result.checked, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_reduction_has_its_value),
                                       cmocka_unit_test(a_sum_may_be_blocked_but_not_naive_or_short),
                                       cmocka_unit_test(a_top_of_exact_values_has_one_answer),
                                       cmocka_unit_test(only_rounding_excuses_a_choice_after_a_product),
                                       cmocka_unit_test(a_take_reads_the_rows_that_are_named),
                                       cmocka_unit_test(a_sample_has_both_ends_and_small_jobs_are_whole),
                                       cmocka_unit_test(an_output_that_would_take_hours_is_left_out)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
