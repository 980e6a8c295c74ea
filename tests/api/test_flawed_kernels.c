/* What clients see of the kernels in flawed_backend.c, under a limit of 3 jobs in flight. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

#include "tests/api/client.h"

/* Multiplies elements 2 and 3 into the given one. */
static jm_status submit(jm_queue *on, const char *kernel, int result, jm_ticket *ticket) {
    return jm_submit(
        on,
        GEMM(OPERANDS({"a", floats_at(2, 1, 1)}, {"b", floats_at(3, 1, 1)}, {"d", floats_at(result, 1, 1)}),
             .kernel = kernel),
        ticket);
}

static void a_wrong_kernel_is_withdrawn(void **state) {
    (void)state;
    jm_inventory *inventory;
    assert_ok(jm_query(connection, NULL, &inventory));
    const jm_kernel_info *kernels = jm_inventory_device(inventory, 0)->kernels;
    assert_contains(kernels[0].withdrawn, "known-answer test: element 23, 0 of the result is wrong");
    assert_null(kernels[1].withdrawn);
    jm_inventory_free(inventory);

    jm_ticket ticket;
    jm_report report = {.struct_size = sizeof report};
    assert_fails(submit(queue, "wrong", 0, &ticket), JM_ERROR_UNSUPPORTED, "withdrawn");
    assert_ok(submit(queue, NULL, 0, &ticket));
    assert_ok(jm_wait(queue, ticket, -1, &report));
    assert_string_equal(report.kernel, "right");
    assert_true(floats[0] == 6);
    assert_fails(copy(queue, floats_at(0, 1, 1), floats_at(1, 1, 1)), JM_ERROR_UNSUPPORTED,
                 "cpu:0 cannot run apply jobs; no other device here can");
}

static void a_failure_aborts_later_jobs_until_it_is_seen(void **state) {
    (void)state;
    jm_ticket failed, later;
    assert_ok(submit(queue, "fails", 0, &failed));
    assert_ok(submit(queue, "right", 16, &later));
    assert_fails(jm_wait(queue, later, -1, NULL), JM_ERROR_ABORTED, "job 1");
    assert_fails(jm_wait(queue, failed, -1, NULL), JM_ERROR_SYSTEM, "the engine caught fire");
    assert_true(floats[16] == 16);
    assert_ok(submit(queue, "right", 16, &later));
    assert_ok(jm_wait(queue, later, -1, NULL));
    assert_true(floats[16] == 6);
}

static void jobs_wait_in_order_behind_a_compile(void **state) {
    (void)state;
    jm_ticket ticket;
    assert_ok(submit(queue, "compiles", 0, &ticket));
    assert_ok(
        run(GEMM(OPERANDS({"a", floats_at(0, 1, 1)}, {"b", floats_at(5, 1, 1)}, {"d", floats_at(1, 1, 1)}))));
    assert_true(floats[1] == 30);
    /* These are closed with their compiles running or waiting. */
    for (int result = 4; result < 6; result++)
        assert_ok(submit(queue, "compiles", result, &ticket));
}

static void a_failed_compile_is_tried_again(void **state) {
    (void)state;
    jm_ticket ticket;
    assert_ok(submit(queue, "compiles-at-second-try", 0, &ticket));
    assert_fails(jm_wait(queue, ticket, -1, NULL), JM_ERROR_SYSTEM, "the compiler crashed");
    assert_ok(submit(queue, "compiles-at-second-try", 0, &ticket));
    assert_ok(jm_wait(queue, ticket, -1, NULL));
    assert_true(floats[0] == 6);
}

static atomic_bool was_submitted;

static void *submit_new_plan(void *on) {
    was_submitted = submit(on, "right", 4, NULL) == JM_OK;
    return NULL;
}

static void the_users_limit_holds_back_other_queues(void **state) {
    (void)state;
    jm_queue *repeating, *fresh;
    jm_ticket stuck, repeat;
    assert_ok(jm_queue_open(connection, NULL, &repeating));
    assert_ok(jm_queue_open(connection, NULL, &fresh));
    assert_ok(submit(repeating, "right", 0, &repeat));
    assert_ok(jm_wait(repeating, repeat, -1, NULL));
    for (int i = 0; i < 3; i++)
        assert_ok(submit(queue, "never-ends", 0, &stuck));
    while (daemon_totals().jobs_in_flight < 3)
        usleep(1000);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, submit_new_plan, fresh), 0);
    assert_ok(submit(repeating, "right", 16, &repeat));
    assert_int_equal(jm_wait(repeating, repeat, 100, NULL), JM_PENDING);
    assert_false(was_submitted);
    assert_ok(jm_cancel(queue, stuck));
    assert_ok(jm_cancel(queue, 1));
    pthread_join(thread, NULL);
    assert_true(was_submitted);
    assert_ok(jm_wait(repeating, repeat, -1, NULL));
    assert_true(floats[16] == 6);
}

static void *submit_until_stopped(void *on) {
    for (jm_ticket ticket; !was_submitted && submit(on, "right", 16, &ticket) == JM_OK;)
        jm_wait(on, ticket, -1, NULL);
    return NULL;
}

static void a_long_search_holds_up_no_other_queue(void **state) {
    (void)state;
    jm_queue *other;
    assert_ok(jm_queue_open(connection, NULL, &other));
    jm_tensor a = floats_at(2, 1, 1), b = floats_at(3, 1, 1);
    a.sizes[1] = b.sizes[0] = INT64_C(1) << 40;
    a.strides[1] = b.strides[0] = 0;
    pthread_t thread;
    was_submitted = false;
    assert_int_equal(pthread_create(&thread, NULL, submit_until_stopped, other), 0);
    jm_status status = jm_submit(
        queue, GEMM(OPERANDS({"a", a}, {"b", b}, {"d", floats_at(0, 1, 1)}), .kernel = "right"), NULL);
    was_submitted = true;
    pthread_join(thread, NULL);
    assert_fails(status, JM_ERROR_UNSUPPORTED, "other jobs ran meanwhile");
}

int main(void) {
    const struct CMUnitTest tests[] = {CLIENT_TEST(a_wrong_kernel_is_withdrawn),
                                       CLIENT_TEST(a_failure_aborts_later_jobs_until_it_is_seen),
                                       CLIENT_TEST(jobs_wait_in_order_behind_a_compile),
                                       CLIENT_TEST(a_failed_compile_is_tried_again),
                                       CLIENT_TEST(the_users_limit_holds_back_other_queues),
                                       CLIENT_TEST(a_long_search_holds_up_no_other_queue)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
