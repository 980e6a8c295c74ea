/* Bounded connections, with the supervisor and the worker stopped. */
#include <signal.h>
#include <unistd.h>

#include "tests/api/client.h"

enum { SILENCE_MS = 300 };

/* A busy machine can be silent for that long too. */
#define assert_answers(call, status)            \
    do {                                        \
        jm_status answer;                       \
        while ((answer = (call)) == JM_PENDING) \
            continue;                           \
        assert_int_equal(answer, status);       \
    } while (0)

static struct totals daemon_pids;

static jm_status fill(const char *program, jm_ticket *ticket) {
    return jm_submit(queue, APPLY(program, OPERANDS({"y", floats_at(0, 1, 1)})), ticket);
}

static void fill_and_wait(const char *program) {
    jm_ticket ticket = 0;
    assert_answers(fill(program, &ticket), JM_OK);
    assert_answers(jm_wait(queue, ticket, -1, NULL), JM_OK);
}

static void open_with(int silence_ms) {
    assert_answers(jm_connect_bounded(NULL, silence_ms, &connection), JM_OK);
    assert_answers(jm_queue_open(connection, NULL, &queue), JM_OK);
    assert_ok(jm_buffer_host(connection, MEMORY_FLOATS * sizeof(float), &memory));
    floats = jm_buffer_data(memory);
    fill_and_wait("y = 1");
    daemon_pids = daemon_totals();
}

static void stop(void) {
    stop_process(daemon_pids.supervisor);
    stop_process(daemon_pids.worker);
}

static void resume(void) {
    kill(daemon_pids.supervisor, SIGCONT);
    kill(daemon_pids.worker, SIGCONT);
}

static int resume_and_close(void **state) {
    resume();
    return client_close(state);
}

static void a_long_job_is_not_silence(void **state) {
    (void)state;
    open_with(1000);
    assert_fails(jm_wait(queue, submit_endless(queue), 2500, NULL), JM_PENDING, "has not ended");
}

static void every_call_gives_up_and_can_be_repeated(void **state) {
    (void)state;
    jm_connection *second;
    jm_inventory *inventory;
    jm_queue *other;
    jm_buffer *device, *freed;
    open_with(SILENCE_MS);
    assert_answers(jm_buffer_device(queue, 1000, &freed), JM_OK);
    jm_ticket ticket = submit_endless(queue);
    stop();
    assert_fails(jm_connect_bounded(NULL, SILENCE_MS, &second), JM_PENDING, "does not answer");
    assert_fails(jm_query(connection, NULL, &inventory), JM_PENDING, "does not answer");
    assert_fails(jm_wait(queue, ticket, -1, NULL), JM_PENDING, "does not answer");
    assert_fails(jm_queue_open(connection, NULL, &other), JM_PENDING, "does not answer");
    assert_fails(jm_buffer_device(queue, 20, &device), JM_PENDING, "does not answer");
    assert_fails(jm_cancel(queue, ticket), JM_PENDING, "does not answer");
    assert_fails(fill("y = 2", NULL), JM_PENDING, "does not answer");
    jm_buffer_free(freed);
    resume();
    assert_answers(jm_cancel(queue, ticket), JM_OK);
    assert_answers(jm_wait(queue, ticket, -1, NULL), JM_ERROR_CANCELLED);
    assert_answers(jm_queue_open(connection, NULL, &other), JM_OK);
    for (int i = 0; i < 2; i++)
        assert_answers(jm_buffer_device(queue, 4, &device), JM_OK);
    await_device_memory(8);
    fill_and_wait("y = 3");
    assert_true(floats[0] == 3);
}

static void a_stopped_worker_is_silence_though_the_supervisor_answers(void **state) {
    (void)state;
    jm_queue *other;
    jm_inventory *inventory;
    open_with(SILENCE_MS);
    assert_answers(jm_query(connection, "cpu:0", &inventory), JM_OK);
    stop_process(daemon_pids.worker);
    const char *names[] = {"cpu:0", NULL, "auto", jm_inventory_device(inventory, 0)->uuid};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        jm_connection *own;
        assert_answers(jm_connect_bounded(NULL, SILENCE_MS, &own), JM_OK);
        assert_fails(jm_queue_open(own, names[i], &other), JM_PENDING, "does not answer");
        jm_disconnect(own);
    }
    jm_inventory_free(inventory);
}

static void a_job_that_was_sent_has_a_ticket(void **state) {
    (void)state;
    jm_ticket ticket;
    open_with(SILENCE_MS);
    stop();
    assert_ok(fill("y = 2", &ticket));
    assert_int_equal(jm_wait(queue, ticket, -1, NULL), JM_PENDING);
    resume();
    assert_answers(jm_wait(queue, ticket, -1, NULL), JM_OK);
    assert_true(floats[0] == 2);
    fill_and_wait("y = 3");
    stop();
    assert_ok(fill("y = nonsense", &ticket));
    resume();
    assert_answers(jm_wait(queue, ticket, -1, NULL), JM_ERROR_INVALID);
    assert_contains(jm_error(), "'nonsense'");
    fill_and_wait("y = 1");
    assert_true(floats[0] == 1);
}

static void a_full_queue_gives_up_and_closing_cancels(void **state) {
    (void)state;
    open_with(SILENCE_MS);
    submit_endless(queue);
    stop();
    jm_status status;
    while ((status = fill("y = 1", NULL)) == JM_OK)
        continue;
    assert_int_equal(status, JM_PENDING);
    jm_disconnect(connection);
    connection = NULL;
    resume();
    while (daemon_totals().jobs_in_flight)
        usleep(1000);
}

#define TEST(test) cmocka_unit_test_teardown(test, resume_and_close)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_long_job_is_not_silence), TEST(every_call_gives_up_and_can_be_repeated),
        TEST(a_stopped_worker_is_silence_though_the_supervisor_answers),
        TEST(a_job_that_was_sent_has_a_ticket), TEST(a_full_queue_gives_up_and_closing_cancels)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
