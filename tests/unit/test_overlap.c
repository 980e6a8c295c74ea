/* Extents and the overlap search, against marking every byte. */
#include <stdlib.h>
#include <string.h>

#include "proto/extent.h"
#include "server/worker/plan/overlap.h"
#include "tests/unit/cmocka.h"

enum { ARENA = 1 << 14, TRIALS = 20000 };

static unsigned seed = 1;

static int between(int least, int most) {
    return least + rand_r(&seed) % (most - least + 1);
}

static struct footprint random_view(void) {
    struct footprint view = {.element_size = 1 << between(0, 2), .rank = between(1, 4)};
    view.start = ARENA / 2 + between(-12, 12) * view.element_size;
    for (int i = 0; i < view.rank; i++) {
        view.sizes[i] = between(1, 4);
        view.strides[i] = between(-24, 24);
    }
    return view;
}

/* Returns whether some byte was marked already. */
static bool mark(const struct footprint *view, int axis, int64_t place, bool *bytes) {
    bool repeated = false;
    if (axis == view->rank) {
        for (int i = 0; i < view->element_size; i++) {
            repeated |= bytes[place + i];
            bytes[place + i] = true;
        }
        return repeated;
    }
    for (int64_t i = 0; i < view->sizes[axis]; i++)
        repeated |= mark(view, axis + 1, place + i * view->strides[axis] * view->element_size, bytes);
    return repeated;
}

static void agrees_with_marking_bytes(void **state) {
    (void)state;
    int overlaps = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct footprint one = random_view(), other = random_view();
        bool ones[ARENA] = {0}, others[ARENA] = {0}, shared = false;
        bool repeats = mark(&one, 0, one.start, ones);
        mark(&other, 0, other.start, others);
        for (int i = ARENA / 2 - 1300; i < ARENA / 2 + 1300; i++)
            shared |= ones[i] && others[i];
        assert_int_equal(overlap_within(&one, &(int){OVERLAP_BUDGET}), repeats ? OVERLAPPING : DISJOINT);
        assert_int_equal(overlap_between(&one, &other, &(int){OVERLAP_BUDGET}),
                         shared ? OVERLAPPING : DISJOINT);
        overlaps += shared;
    }
    assert_in_range(overlaps, TRIALS / 10, TRIALS * 9 / 10);
}

static void decides_huge_blocks_in_a_few_steps(void **state) {
    (void)state;
    const int64_t side = 1 << 20;
    struct footprint left = {0, 8, 2, {side, side / 2}, {side, 1}}, right = left;
    right.start = side / 2 * 8;
    assert_int_equal(overlap_between(&left, &right, &(int){8}), DISJOINT);
    right.start -= 8;
    assert_int_equal(overlap_between(&left, &right, &(int){8}), OVERLAPPING);
    struct footprint even = {0, 4, 2, {side, side / 2}, {side, 2}}, odd = even;
    odd.start = 4;
    assert_int_equal(overlap_between(&even, &odd, &(int){8}), DISJOINT);
}

static void gives_up_when_the_budget_is_spent(void **state) {
    (void)state;
    struct footprint awkward = {0, 1, 2, {10000, 10000}, {100003, 99991}};
    assert_int_equal(overlap_within(&awkward, &(int){1}), UNDECIDED);
}

static void extents_are_exact_for_packed_rows(void **state) {
    (void)state;
    for (int trial = 0; trial < TRIALS; trial++) {
        jm_type type = between(0, 1) ? JM_S8 : JM_BF16;
        jm_packing packing = between(0, 1);
        int64_t sizes[] = {between(1, 9), between(1, 4)}, strides[] = {between(-9, 9), between(-9, 9)};
        int64_t low = 0, high = 0, group = packing_rows(packing, type);
        for (int64_t row = 0; row < sizes[0]; row++)
            for (int64_t column = 0; column < sizes[1]; column++) {
                int64_t place = row / group * strides[0] + column * strides[1] + row % group;
                low = place < low ? place : low;
                high = place > high ? place : high;
            }
        struct extent extent;
        assert_true(extent_of(type, packing, 2, sizes, strides, &extent));
        assert_int_equal(extent.low, low * type_size(type));
        assert_int_equal(extent.high, (high + 1) * type_size(type));
    }
}

static void extents_never_wrap(void **state) {
    (void)state;
    const int64_t cases[][2] = {
        {2, INT64_MAX},        {2, INT64_MIN},        {INT64_C(1) << 32 | 1, INT64_C(1) << 32},
        {INT64_C(1) << 62, 4}, {2, INT64_C(1) << 60}, {2, -(INT64_C(1) << 43)}};
    struct extent extent;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_false(extent_of(JM_C128, JM_PLAIN, 1, &cases[i][0], &cases[i][1], &extent));
    assert_false(extent_fits((struct extent){0, 16}, UINT64_MAX - 7, 64));
    assert_false(extent_fits((struct extent){-16, 4}, 12, 64));
    assert_true(extent_fits((struct extent){-16, 48}, 16, 64));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_marking_bytes), cmocka_unit_test(decides_huge_blocks_in_a_few_steps),
        cmocka_unit_test(gives_up_when_the_budget_is_spent),
        cmocka_unit_test(extents_are_exact_for_packed_rows), cmocka_unit_test(extents_never_wrap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
