/* The reference's conversions, and that its checker passes what is right and fails what is not. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/check.h"
#include "kernels/reference/elements.h"
#include "kernels/reference/random.h"
#include "tests/unit/cmocka.h"

static struct failure failure;
static struct check_result result;

static jm_number real(double value) {
    return (jm_number){.kind = JM_REAL, .as.real = value};
}

static uint64_t stored(jm_type type, jm_number value) {
    uint64_t bits = 0;
    element_write(type, &bits, value);
    return bits;
}

static void stores_match_known_codes(__attribute__((unused)) void **state) {
    static const struct {
        jm_type type;
        double value;
        uint64_t bits;
    } cases[] = {{JM_F16, 1, 0x3c00},
                 {JM_F16, 65519, 0x7bff},
                 {JM_F16, 65520, 0x7c00},
                 {JM_F16, -0x1p-24, 0x8001},
                 {JM_F16, 0x1p-25, 0},
                 {JM_BF16, -2, 0xc000},
                 {JM_BF16, 1e39, 0x7f80},
                 {JM_BF16, 0x1p-133, 1},
                 {JM_E4M3, 1, 0x38},
                 {JM_E4M3, 448, 0x7e},
                 {JM_E4M3, -INFINITY, 0xfe},
                 {JM_E4M3, NAN, 0x7f},
                 {JM_E4M3, 0x1p-9, 1},
                 {JM_E5M2, 57344, 0x7b},
                 {JM_E5M2, 61440, 0x7c},
                 {JM_E5M2, -0.0, 0x80},
                 {JM_S8, 2.5, 2},
                 {JM_S8, -3.5, 0xfc},
                 {JM_S8, -1e9, 0x80},
                 {JM_U8, 255.5, 255},
                 {JM_U16, -1, 0},
                 {JM_S32, NAN, 0},
                 {JM_S32, 0x1p31, INT32_MAX},
                 {JM_S64, INFINITY, INT64_MAX},
                 {JM_U64, 0x1p64, UINT64_MAX},
                 {JM_U64, 0x1p63, 1ULL << 63},
                 {JM_C32, 1, 0x3c00}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_int_equal(stored(cases[i].type, real(cases[i].value)), cases[i].bits);

    /* Just past a tie, by less than a double can hold. */
    jm_number integer = {.kind = JM_INTEGER, .as.integer = (INT64_C(0x101) << 54) + 1};
    assert_int_equal(stored(JM_BF16, integer), 0x5e81);
}

static void every_narrow_float_rounds_to_nearest_even(__attribute__((unused)) void **state) {
    for (jm_type type = JM_F16; type <= JM_E5M2; type++)
        for (uint64_t code = 0, next = 1; isfinite(element_read(type, &next).as.real); code = next++) {
            double value = element_read(type, &code).as.real;
            double tie = (value + element_read(type, &next).as.real) / 2;
            assert_int_equal(stored(type, real(value)), code);
            assert_int_equal(stored(type, real(nextafter(tie, 0))), code);
            assert_int_equal(stored(type, real(tie)), code % 2 ? next : code);
            assert_int_equal(stored(type, real(nextafter(tie, INFINITY))), next);
        }
}

static void random_elements_depend_on_seed_and_index_alone(__attribute__((unused)) void **state) {
    enum { FEW = 101, MANY = 70000 };
    static char few[FEW * 16], many[MANY * 16];
    for (jm_type type = JM_F64; type_is_valid(type); type++) {
        elements_random(type, few, FEW, 7);
        elements_random(type, many, MANY, 7);
        assert_memory_equal(few, many, FEW * type_size(type));
        elements_random(type, few, FEW, 8);
        assert_memory_not_equal(few, many, FEW * type_size(type));
    }
}

enum { M = 20, N = 24, MAX_K = 2048 };

/* Operands, and a sum of them worked out in one of several ways. */
static struct {
    float a[M * MAX_K], b[MAX_K * N], c[M * N], d[M * N];
    jm_operand operands[4];
    struct check_job check;
} product;

enum method { IN_ORDER, TRUNCATING, AS_TF32, DROPPING_A_TERM };

static float to_tf32(float value) {
    int exponent = 0;
    float fraction = frexpf(value, &exponent);
    return ldexpf(rintf(ldexpf(fraction, 11)), exponent - 11);
}

static float dot(int row, int col, int depth, enum method method) {
    float sum = 0;
    for (int k = method == DROPPING_A_TERM; k < depth; k++) {
        float x = product.a[row * depth + k], y = product.b[k * N + col];
        double exact = sum + (method == AS_TF32 ? (double)to_tf32(x) * to_tf32(y) : (double)x * y);
        sum = (float)exact;
        if (method == TRUNCATING && fabsf(sum) > fabs(exact))
            sum = nextafterf(sum, 0);
    }
    return sum;
}

static void multiply(int depth, enum method method, bool is_positive) {
    elements_random(JM_F32, product.a, M * depth, 1);
    elements_random(JM_F32, product.b, depth * N, 2);
    for (int i = 0; is_positive && i < depth * N; i++) {
        product.a[i % (M * depth)] = fabsf(product.a[i % (M * depth)]);
        product.b[i] = fabsf(product.b[i]);
    }
    for (int i = 0; i < M * N; i++)
        product.d[i] = dot(i / N, i % N, depth, method);
    product.operands[0] = (jm_operand){"a", {NULL, 0, JM_F32, JM_PLAIN, 2, {M, depth}, {depth, 1}}};
    product.operands[1] = (jm_operand){"b", {NULL, 0, JM_F32, JM_PLAIN, 2, {depth, N}, {N, 1}}};
    product.operands[2] = (jm_operand){"d", {NULL, 0, JM_F32, JM_PLAIN, 2, {M, N}, {N, 1}}};
    product.operands[3] = (jm_operand){"c", product.operands[2].tensor};
    product.check = (struct check_job){{.kind = JM_GEMM, .operands = product.operands, .operand_count = 3},
                                       .before = {product.a, product.b, NULL, product.c},
                                       .after[2] = product.d};
}

static bool passes(const struct check_job *job) {
    jm_status status = check_job(job, &result, &failure);
    assert_int_equal(status, result.wrong ? JM_ERROR_SYSTEM : JM_OK);
    return status == JM_OK;
}

static bool method_passes(int depth, enum method method, bool is_positive, jm_precision precision) {
    multiply(depth, method, is_positive);
    product.check.job.precision = precision;
    return passes(&product.check);
}

static void bounds_allow_rounding_and_no_more(__attribute__((unused)) void **state) {
    for (int depth = 2; depth <= MAX_K; depth *= 4) {
        assert_true(method_passes(depth, IN_ORDER, false, JM_PRECISION_FULL));
        assert_true(method_passes(depth, IN_ORDER, true, JM_PRECISION_FULL));
        assert_true(method_passes(depth, TRUNCATING, true, JM_PRECISION_SPLIT));
        assert_true(method_passes(depth, AS_TF32, false, JM_PRECISION_TF32));
        assert_false(method_passes(depth, AS_TF32, false, JM_PRECISION_FULL));
        assert_false(method_passes(depth, DROPPING_A_TERM, false, JM_PRECISION_FULL));
    }
    assert_false(method_passes(512, AS_TF32, false, JM_PRECISION_SPLIT));
    assert_false(method_passes(512, DROPPING_A_TERM, false, JM_PRECISION_TF32));
}

static void a_failure_names_the_element(__attribute__((unused)) void **state) {
    multiply(16, IN_ORDER, false);
    product.d[5 * N + 7] = NAN;
    assert_false(passes(&product.check));
    assert_int_equal(result.checked, M * N);
    assert_non_null(strstr(failure.text, "d at batch 0, row 5, column 7 is nan"));
    assert_non_null(strstr(failure.text, "(1 wrong of 480 checked)"));
}

static void terms_times_zero_are_not_read(__attribute__((unused)) void **state) {
    multiply(16, IN_ORDER, false);
    static jm_scalar scalar = {"beta", {.kind = JM_REAL}};
    product.check.job.scalars = &scalar;
    product.check.job.scalar_count = 1;
    product.check.job.operand_count = 4;
    product.check.before[3] = NULL;
    assert_true(passes(&product.check));

    scalar.name = "alpha";
    product.check.before[0] = product.check.before[1] = NULL;
    assert_int_equal(check_job(&product.check, NULL, &failure), JM_ERROR_INVALID);
    product.check.before[3] = product.c;
    assert_false(passes(&product.check));
    memcpy(product.c, product.d, sizeof product.c);
    assert_true(passes(&product.check));

    /* With K = 0, alpha leaves no trace either. */
    scalar.value = real(INFINITY);
    product.operands[0].tensor.sizes[1] = product.operands[1].tensor.sizes[0] = 0;
    assert_true(passes(&product.check));
}

static void a_sample_takes_in_every_corner(__attribute__((unused)) void **state) {
    enum { BATCHES = 3, SIDE = 100 };
    static int32_t y[BATCHES][SIDE][SIDE];
    for (int i = 0; i < BATCHES * SIDE * SIDE; i++)
        y[i / SIDE / SIDE][i / SIDE % SIDE][i % SIDE] = i;
    jm_operand operand = {"y", {NULL, 0, JM_S32, JM_PLAIN, 3, {BATCHES, SIDE, SIDE}, {SIDE * SIDE, SIDE, 1}}};
    struct check_job job = {{.kind = JM_APPLY,
                             .program = "y = (batch*100 + row)*100 + col",
                             .operands = &operand,
                             .operand_count = 1},
                            .after = {y},
                            .effort = 100000};
    assert_true(passes(&job));
    assert_in_range(result.checked, 100, 300);
    for (int corner = 0; corner < 4 * BATCHES; corner++) {
        int32_t *element = &y[corner / 4][corner & 1 ? SIDE - 1 : 0][corner & 2 ? SIDE - 1 : 0];
        *element ^= 1;
        assert_false(passes(&job));
        *element ^= 1;
    }
}

static void programs_carry_their_own_bounds(__attribute__((unused)) void **state) {
    static const struct {
        const char *program;
        double x, right, wrong;
    } cases[] = {{"y = x + 1", 0x1p-24, 1, 1 + 0x1p-23},
                 {"y = -x", 0, -0.0, 0},
                 {"y = max(x, 0)", NAN, NAN, 0},
                 {"y = s8(x)", 2.5, 2, 3},
                 {"y = exp(x)", 1, M_E * (1 + 1e-6), M_E * (1 + 1e-5)},
                 {"y = gelu(x)", 1, 0.8413447461, 0.8411919906},
                 {"y = x*x - 1", 1 + 0x1p-12, 0x1p-11 + 0x1p-24, 0x1p-11 + 0x1p-22},
                 {"y = fma(x, x, -1)", 1 + 0x1p-12, 0x1p-11 + 0x1p-24, 0x1p-11},
                 {"y = log(x) < 1 ? 5 : 6", M_E, 5, 7},
                 {"y = log(x) < 1 ? 5 : 6", 3, 6, 5},
                 {"y = s32(x) * s32(x)", 65536, 0, 0x1p32},
                 {"y = real(cos(c64(log(x)*3000 - 3000 + 6.2831853)))", M_E, 1, 0.999},
                 {"y = imag(sqrt(conj(c64(x))))", -4, -2, 2}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        float x = (float)cases[i].x, y = (float)cases[i].right;
        jm_operand operands[] = {{"x", {.type = JM_F32}}, {"y", {.type = JM_F32}}};
        struct check_job job = {
            {.kind = JM_APPLY, .program = cases[i].program, .operands = operands, .operand_count = 2},
            .before[0] = &x,
            .after[1] = &y};
        if (!passes(&job))
            fail_msg("%s: %s", cases[i].program, failure.text);
        y = (float)cases[i].wrong;
        if (passes(&job))
            fail_msg("%s: %g passed", cases[i].program, y);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(stores_match_known_codes),
                                       cmocka_unit_test(every_narrow_float_rounds_to_nearest_even),
                                       cmocka_unit_test(random_elements_depend_on_seed_and_index_alone),
                                       cmocka_unit_test(bounds_allow_rounding_and_no_more),
                                       cmocka_unit_test(a_failure_names_the_element),
                                       cmocka_unit_test(terms_times_zero_are_not_read),
                                       cmocka_unit_test(a_sample_takes_in_every_corner),
                                       cmocka_unit_test(programs_carry_their_own_bounds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
