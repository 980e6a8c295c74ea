/* Which products may run beside those before them. No test of results could be sure to meet a race. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "server/backends/cuda/routes/independence.h"

enum { SIDE = 16, BYTES = SIDE * SIDE * 4, CONSTANT = -1, MOST_STEPS = 6 };

/* Where a, b, d and c start, in bytes. */
typedef int places[SLOT_C + 1];

static const struct ir_program adds_c = {.read = 1 << SLOT_C, .written = 1 << SLOT_D};
static struct problem problem;
static struct plan plan;

static int reset(void **state) {
    (void)state;
    problem = (struct problem){.is_product = true,
                               .m = SIDE,
                               .n = SIDE,
                               .k = SIDE,
                               .batch_count = 1,
                               .operand_count = SLOT_C + 1,
                               .program = &adds_c};
    for (int slot = 0; slot <= SLOT_C; slot++)
        problem.operands[slot] = (struct operand){JM_F32, 1, 64, true, SIDE, .col_stride = 1};
    plan = (struct plan){.slicing.count = 1};
    return 0;
}

/* Bit i: step i does not wait. */
static unsigned judge(const places *steps, int count) {
    static char values[8 * BYTES], weights[BYTES];
    static struct memory writable, constant = {.read_only = true};
    static struct task tasks[MOST_STEPS];
    struct burst burst = {0};
    unsigned independent = 0;
    for (int i = 0; i < count; i++) {
        tasks[i] = (struct task){&problem, .prepared = &plan};
        for (int slot = 0; slot <= SLOT_C; slot++) {
            tasks[i].memory[slot] = steps[i][slot] == CONSTANT ? &constant : &writable;
            tasks[i].arguments.data[slot] = steps[i][slot] == CONSTANT ? weights : values + steps[i][slot];
        }
        struct launch_options options = {.is_independent = is_independent(&burst, &tasks[i])};
        burst.slices[burst.count++] = (struct burst_slice){&tasks[i], 0, options};
        independent |= (unsigned)options.is_independent << i;
    }
    return independent;
}

#define JUDGE(...) judge((places[]){__VA_ARGS__}, sizeof((places[]){__VA_ARGS__}) / sizeof(places))
#define INTO(d) \
    { 0, CONSTANT, d, CONSTANT }

static void a_few_products_of_one_input_run_together(void **state) {
    (void)state;
    assert_int_equal(
        JUDGE(INTO(BYTES), INTO(2 * BYTES), INTO(3 * BYTES), INTO(4 * BYTES), INTO(5 * BYTES), INTO(BYTES)),
        0x2e);
}

static void any_overlap_with_an_output_waits(void **state) {
    (void)state;
    assert_int_equal(JUDGE(INTO(BYTES), INTO(2 * BYTES - 4)), 0);
    assert_int_equal(JUDGE(INTO(BYTES), INTO(2 * BYTES), INTO(BYTES)), 2);
    assert_int_equal(JUDGE(INTO(BYTES), {0, BYTES, 2 * BYTES, CONSTANT}), 0);
    assert_int_equal(JUDGE({0, 2 * BYTES, BYTES, CONSTANT}, INTO(2 * BYTES)), 0);
    assert_int_equal(JUDGE(INTO(BYTES), {BYTES, CONSTANT, 2 * BYTES, CONSTANT}), 0);
    problem.operands[SLOT_D].row_stride = -SIDE;
    assert_int_equal(JUDGE(INTO(3 * BYTES), {0, 2 * BYTES, 5 * BYTES, CONSTANT}), 0);
    assert_int_equal(JUDGE(INTO(3 * BYTES), INTO(5 * BYTES)), 2);
}

static void a_changing_input_or_a_workspace_waits(void **state) {
    (void)state;
    assert_int_equal(JUDGE(INTO(BYTES), {0, CONSTANT, 2 * BYTES, 4 * BYTES}), 0);
    plan.choice.workspace = 1;
    assert_int_equal(JUDGE(INTO(BYTES), INTO(2 * BYTES)), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_few_products_of_one_input_run_together, reset),
        cmocka_unit_test_setup(any_overlap_with_an_output_waits, reset),
        cmocka_unit_test_setup(a_changing_input_or_a_workspace_waits, reset)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
