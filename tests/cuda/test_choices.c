/* Which kernel the families' estimates pick, given a GPU's figures. Needs no GPU. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "kernels/cuda/family.h"
#include "tests/cuda/paired_shapes.h"

static const struct gpu H100 = {90, 132, 227 << 10, 50 << 20, 2, 1.98e9, 3.35e12, 1, 45e9};
static const struct gpu L4 = {89, 58, 99 << 10, 48 << 20, 64, 2.04e9, 0.3e12, 1, 45e9};

static struct operand dense(jm_type type, int64_t rows, int64_t cols, bool by_cols) {
    return (struct operand){type, 1, 64, true, by_cols ? 1 : cols, by_cols ? rows : 1, {rows * cols}};
}

static struct problem product_of(struct test_shape shape, int64_t batches) {
    static const struct ir_program stores_d = {.written = 1 << SLOT_D};
    return (struct problem){.is_product = true,
                            .sum_type = type_of_sum(shape.type, shape.type),
                            .shortcut = SHORTCUT_SCALE,
                            .m = shape.m,
                            .n = shape.n,
                            .k = shape.k,
                            .batch_count = batches,
                            .batch_rank = batches > 1,
                            .operand_count = SLOT_D + 1,
                            .batch_sizes = {batches},
                            .program = &stores_d,
                            .operands = {dense(shape.type, shape.m, shape.k, shape.a_by_cols),
                                         dense(shape.type, shape.k, shape.n, shape.b_by_cols),
                                         dense(result_type(shape.type), shape.m, shape.n, false)}};
}

struct pick {
    const char *kernel;
    double seconds;
    char reason[CHOICE_REASON];
};

static struct pick quickest(const struct gpu *gpu, const struct problem *problem) {
    struct pick best = {0};
    for (const struct family *const *family = families; *family; family++) {
        for (int i = 0; i < (*family)->kernel_count; i++) {
            const struct gpu_kernel *row = &(*family)->kernels[i];
            struct choice choice = {0};
            struct pick pick = {.kernel = row->name};
            if (row->a != problem->operands[SLOT_A].type || row->b != row->a ||
                row->precision != JM_PRECISION_FULL || gpu->arch < row->min_arch ||
                (row->max_arch && gpu->arch > row->max_arch) ||
                !(*family)->choose(row, gpu, problem, &choice, pick.reason))
                continue;
            pick.seconds = choice.seconds;
            if (!best.kernel || pick.seconds < best.seconds)
                best = pick;
        }
    }
    assert_non_null(best.kernel);
    return best;
}

static void the_paired_shapes_take_pairs(void **state) {
    (void)state;
    for (size_t i = 0; i < PAIRED_SHAPE_COUNT; i++) {
        struct problem problem = product_of(paired_shapes[i].shape, 1);
        struct pick pick = quickest(&H100, &problem);
        if (!strstr(pick.reason, "in pairs") ||
            (strstr(pick.reason, "side by side") != NULL) != paired_shapes[i].side_by_side)
            fail_msg("shape %zu takes %s", i, pick.reason);
    }
}

/* Pieces are sized by the estimate, so one that is too low would hold up other clients. */
static void no_estimate_outruns_the_memory(void **state) {
    (void)state;
    static const struct test_shape shapes[] = {
        {JM_BF16, 16384, 16384, .k = 8}, {JM_F32, 16384, 16384, .k = 2}, {JM_S64, 16384, 16384, .k = 1}};
    for (int i = 0; i < 2 * 3; i++) {
        const struct gpu *gpu = i % 2 ? &L4 : &H100;
        struct problem problem = product_of(shapes[i / 2], 1);
        problem.shortcut = SHORTCUT_NONE;
        for (; problem.operand_count < SLOT_C + 12; problem.operand_count++)
            problem.operands[problem.operand_count] = dense(JM_F64, problem.m, problem.n, false);
        double input_bytes = 12.0 * sizeof(double) * (double)(problem.m * problem.n);
        assert_true(quickest(gpu, &problem).seconds > input_bytes / gpu->bandwidth);
    }
}

static void only_odd_sizes_are_read_element_by_element(void **state) {
    (void)state;
    struct problem odd = product_of((struct test_shape){JM_BF16, 197, 64, .k = 197}, 1024);
    struct problem aligned = product_of((struct test_shape){JM_BF16, 16384, 64, .k = 4096}, 1);
    assert_string_equal(quickest(&H100, &odd).kernel, "cuda_unaligned");
    assert_string_equal(quickest(&H100, &aligned).kernel, "cuda_wgmma");
    assert_string_equal(quickest(&L4, &aligned).kernel, "cuda_mma");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_paired_shapes_take_pairs),
                                       cmocka_unit_test(no_estimate_outruns_the_memory),
                                       cmocka_unit_test(only_odd_sizes_are_read_element_by_element)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
