#include <limits.h>

#include "proto/cgroup.h"
#include "tests/unit/cmocka.h"

static int cores_of(const char *list) {
    return cgroup_limits(list, "cgroups").cores;
}

static int64_t memory_of(const char *list) {
    return cgroup_limits(list, "cgroups").memory;
}

static void test_the_tightest_ancestor_sets_the_limits(void **state) {
    (void)state;
    assert_int_equal(cores_of("cgroups/nested.list"), 3);
    assert_int_equal(memory_of("cgroups/nested.list"), INT64_C(4) << 30);
}

static void test_version_1_is_read_from_each_controller(void **state) {
    (void)state;
    assert_int_equal(cores_of("cgroups/version-1.list"), 1);
    assert_int_equal(memory_of("cgroups/version-1.list"), 1 << 20);
}

static void test_no_quota_sets_no_limit(void **state) {
    (void)state;
    assert_int_equal(cores_of("cgroups/unlimited.list"), INT_MAX);
    assert_int_equal(memory_of("cgroups/unlimited.list"), INT64_MAX);
    assert_int_equal(cores_of("cgroups/missing.list"), INT_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_the_tightest_ancestor_sets_the_limits),
                                       cmocka_unit_test(test_version_1_is_read_from_each_controller),
                                       cmocka_unit_test(test_no_quota_sets_no_limit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
