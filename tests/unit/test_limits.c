/* The default limits, on machines and devices other than this one. */
#include "server/worker/accounts/limits.h"
#include "tests/unit/cmocka.h"

#define GIB (UINT64_C(1) << 30)

static const struct device_facts gpu = {.memory = 80 * GIB}, cpu = {.shares_memory = true};

static void test_all_users_together_leave_room_in_any_cgroup(void **state) {
    (void)state;
    Control__Start flags = {.queues = 2048};
    for (uint64_t memory = GIB / 8; memory <= 4096 * GIB; memory *= 2) {
        struct limits chosen = limits_choose(&flags, &cpu, memory, 0);
        const struct limit *of = chosen.of;
        uint64_t sum = chosen.machine_memory.all + of[RESOURCE_PLANS].all + of[RESOURCE_BOOKKEEPING].all +
                       of[RESOURCE_SCRATCH].all + of[RESOURCE_QUEUES].all * (256 << 10);
        assert_in_range(sum, memory / 4 * 3, memory / 8 * 7);
        assert_in_range(of[RESOURCE_QUEUES].each, 16, 2048);
        assert_in_range(of[RESOURCE_PLANS].each + of[RESOURCE_BOOKKEEPING].each, 1 << 20, GIB / 2);
    }
}

static void test_more_gpus_take_no_more_of_the_machine(void **state) {
    (void)state;
    Control__Start flags = {.queues = 2048};
    for (uint32_t count = 1; count <= 32; count++) {
        struct limits chosen = limits_choose(&flags, &gpu, 64 * GIB, count);
        const struct limit *of = chosen.of;
        uint64_t each =
            of[RESOURCE_PLANS].all + of[RESOURCE_BOOKKEEPING].all + of[RESOURCE_QUEUES].all * (256 << 10);
        assert_in_range(count * each, GIB, 3 * GIB / 2);
    }
}

static void test_only_a_shared_daemon_keeps_part_of_a_gpu_back(void **state) {
    (void)state;
    Control__Start flags = {0};
    assert_true(limits_choose(&flags, &gpu, 16 * GIB, 1).of[RESOURCE_DEVICE_MEMORY].each >= gpu.memory);
    flags.admits_many = true;
    assert_int_equal(limits_choose(&flags, &gpu, 16 * GIB, 1).of[RESOURCE_DEVICE_MEMORY].each, 60 * GIB);
    flags.device_memory = 78 * GIB;
    assert_int_equal(limits_choose(&flags, &gpu, 16 * GIB, 1).of[RESOURCE_DEVICE_MEMORY].each, 78 * GIB);
}

static void test_a_flag_for_gpus_does_not_lift_the_cpus_budget(void **state) {
    (void)state;
    Control__Start flags = {.device_memory = 64 * GIB};
    struct memory buffer = {.size = GIB, .on_device = true};
    struct limits on_cpu = limits_choose(&flags, &cpu, 10 * GIB, 0),
                  on_gpu = limits_choose(&flags, &gpu, 10 * GIB, 1);
    assert_int_equal(on_cpu.machine_memory.all, 7 * GIB);
    assert_true(limits_buffer_bytes(&on_cpu, &buffer) >= GIB);
    assert_true(limits_buffer_bytes(&on_gpu, &buffer) < GIB / 1024);
    buffer.on_device = false;
    assert_true(limits_buffer_bytes(&on_gpu, &buffer) >= GIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_all_users_together_leave_room_in_any_cgroup),
                                       cmocka_unit_test(test_more_gpus_take_no_more_of_the_machine),
                                       cmocka_unit_test(test_only_a_shared_daemon_keeps_part_of_a_gpu_back),
                                       cmocka_unit_test(test_a_flag_for_gpus_does_not_lift_the_cpus_budget)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
