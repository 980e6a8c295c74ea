/* Measured rates size the slices, but never move the places where K is divided. */
#include "tests/unit/cmocka.h"

#include "kernels/xe/plan.h"

static const struct xe_gpu stated = {
    .lanes = 16, .xmx = true, .fp64 = true, .clock = 2e9, .lane_count = 2048};
static const struct ir_program scaling = {.written = 1 << SLOT_D};

static struct problem product(int64_t side, int64_t k, bool on_device) {
    struct problem problem = {.is_product = true,
                              .sum_type = JM_F32,
                              .shortcut = SHORTCUT_SCALE,
                              .batch_count = 1,
                              .operand_count = 3,
                              .program = &scaling};
    problem.m = problem.n = side;
    problem.k = k;
    for (int slot = 0; slot < problem.operand_count; slot++)
        problem.operands[slot] =
            (struct operand){JM_F32, 1, 64, on_device, slot == SLOT_A ? k : side, .col_stride = 1};
    return problem;
}

static struct problem slice_at_rate(struct problem problem, double flops) {
    struct xe_gpu gpu = stated;
    gpu.flops[JM_F32] = flops;
    struct xe_plan plan;
    assert_true(xe_make_plan(&gpu, XE_GENERAL, &problem, &plan));
    return plan.slicing.full;
}

static void a_slower_gpu_gets_smaller_slices(void **state) {
    (void)state;
    struct problem fast = slice_at_rate(product(16384, 512, true), 10e12);
    struct problem slow = slice_at_rate(product(16384, 512, true), 0.2e12);
    assert_true(4 * slow.m * slow.n <= fast.m * fast.n);
}

static void no_rate_moves_the_divisions_of_k(void **state) {
    (void)state;
    for (int on_device = 0; on_device < 2; on_device++)
        for (int64_t side = 10; side < 30000; side *= 3)
            for (int64_t k = 100; k < 3000000; k *= 3) {
                struct problem problem = product(side, k, on_device);
                for (int64_t flops = 1000000; flops < 1000000000000000; flops *= 10)
                    assert_int_equal(slice_at_rate(problem, (double)flops).k, slice_at_rate(problem, 0).k);
            }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_slower_gpu_gets_smaller_slices),
                                       cmocka_unit_test(no_rate_moves_the_divisions_of_k)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
