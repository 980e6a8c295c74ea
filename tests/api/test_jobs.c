/* Order, plans, waiting and cancelling. */
#include <malloc.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "tests/api/client.h"

static jm_status add(jm_queue *on, int first, double amount, jm_ticket *ticket) {
    jm_scalar scalar = {"s", {.as.real = amount}};
    return jm_submit(
        on,
        APPLY("y = y + s", OPERANDS({"y", floats_at(first, 1, 1)}), .scalars = &scalar, .scalar_count = 1),
        ticket);
}

static void dependent_jobs_keep_their_order(void **state) {
    (void)state;
    jm_ticket ticket = 0;
    floats[0] = -7;
    /* Offsets of every alignment class, so that new plans and repeats are mixed. */
    for (int i = 0; i < 1000; i++)
        assert_ok(jm_submit(
            queue, APPLY("y = x + 1", OPERANDS({"y", floats_at(i + 1, 1, 1)}, {"x", floats_at(i, 1, 1)})),
            &ticket));
    assert_int_equal(ticket, 1000);
    assert_ok(jm_wait(queue, ticket, -1, NULL));
    assert_true(floats[1000] == 993);
    assert_ok(jm_wait(queue, 1, 0, NULL));
}

static void scalars_change_between_runs(void **state) {
    (void)state;
    const struct {
        jm_number alpha, beta;
        float c, wanted;
    } runs[] = {{{.as.real = 2}, {.as.real = 3}, 10, 42},
                {{.as.real = -1}, {.as.real = 0.5}, 10, -1},
                {{.as.real = 2}, {.as.real = 0}, NAN, 12},
                {{.as.real = 0}, {.as.real = 2}, 10, 20},
                {{.as.real = 0}, {.as.real = -0.0}, NAN, 0},
                {{JM_INTEGER, {.integer = -4}, 0}, {JM_UNSIGNED, {.unsigned_integer = 5}, 0}, 10, 26},
                {{JM_INTEGER, {.integer = -5}, 0}, {JM_INTEGER, {.integer = 1}, 0}, 10, -20},
                {{.as.real = 1}, {.as.real = 1}, 10, 16}};
    for (size_t i = 0; i < 2 * sizeof runs / sizeof *runs; i++) {
        size_t index = i % (sizeof runs / sizeof *runs);
        jm_scalar scalars[] = {{"beta", runs[index].beta}, {"alpha", runs[index].alpha}};
        floats[2] = runs[index].alpha.as.real == 0 ? NAN : 2;
        floats[9] = runs[index].c;
        jm_tensor d = floats_at(9, 1, 1);
        assert_ok(run(GEMM(OPERANDS({"d", d}, {"c", d}, {"b", floats_at(3, 1, 1)}, {"a", floats_at(2, 1, 1)}),
                           .scalars = scalars, .scalar_count = 2)));
        assert_true(floats[9] == runs[index].wanted);
    }
}

static void more_plans_than_the_cache_holds(void **state) {
    (void)state;
    for (int i = 0; i < 2 * 5000; i++) {
        jm_tensor x = floats_at(16, 1, 2);
        x.strides[1] = 1 + i % 5000;
        assert_ok(copy(queue, floats_at(0, 1, 2), x));
        assert_true(floats[1] == (float)(17 + i % 5000));
    }
}

static void blocks_of_one_matrix_may_be_interleaved(void **state) {
    (void)state;
    jm_tensor left = floats_at(0, 8, 4), right = floats_at(4, 8, 4);
    left.strides[0] = right.strides[0] = 8;
    assert_ok(copy(queue, left, right));
    assert_true(floats[0] == 4 && floats[59] == 63 && floats[60] == 60);
}

static void empty_products(void **state) {
    (void)state;
    assert_ok(
        run(GEMM(OPERANDS({"a", floats_at(0, 0, 3)}, {"b", floats_at(0, 3, 2)}, {"d", floats_at(1, 0, 2)}))));
    assert_true(floats[1] == 1);
    jm_operand no_depth[] = {{"a", floats_at(0, 1, 0)}, {"b", floats_at(0, 0, 2)}, {"d", floats_at(1, 1, 2)}};
    assert_ok(run(GEMM(.operands = no_depth, .operand_count = 3)));
    assert_true(floats[1] == 0 && floats[2] == 0 && floats[3] == 3);
    assert_ok(run(GEMM(.operands = no_depth, .operand_count = 3, .program = "d = acc + 5 + col")));
    assert_true(floats[1] == 5 && floats[2] == 6);
}

static void cancelling_aborts_the_jobs_behind(void **state) {
    (void)state;
    jm_ticket endless = submit_endless(queue), behind, later, after;
    assert_ok(add(queue, 0, 1, &behind));
    jm_report report = {.struct_size = sizeof report};
    assert_fails(jm_wait(queue, endless, 20, &report), JM_PENDING, "has not ended");
    assert_true(report.progress < 1 && report.kernel[0]);
    assert_ok(jm_cancel(queue, endless));
    /* Enough that the first failure has left the ring before anyone asks. */
    for (int i = 0; i < 200; i++)
        assert_ok(add(queue, 0, 1, &later));
    assert_fails(jm_wait(queue, later, -1, NULL), JM_ERROR_ABORTED, "job 1, ahead of this one");
    assert_fails(jm_wait(queue, endless, -1, NULL), JM_ERROR_CANCELLED, "cancelled");
    assert_fails(jm_wait(queue, behind, -1, NULL), JM_ERROR_ABORTED, "job 1");
    assert_ok(add(queue, 0, 5, &after));
    assert_ok(jm_wait(queue, after, -1, NULL));
    assert_true(floats[0] == 5);
    assert_ok(jm_cancel(queue, after));
    assert_ok(jm_wait(queue, after, -1, NULL));
}

static void a_queue_may_keep_going(void **state) {
    (void)state;
    assert_ok(jm_queue_keep_going(queue));
    jm_ticket endless = submit_endless(queue), behind, later;
    assert_ok(add(queue, 0, 1, &behind));
    assert_ok(jm_cancel(queue, endless));
    assert_ok(add(queue, 0, 2, &later));
    assert_ok(jm_wait(queue, later, -1, NULL));
    assert_fails(jm_wait(queue, endless, -1, NULL), JM_ERROR_CANCELLED, "cancelled");
    assert_ok(jm_wait(queue, behind, -1, NULL));
    assert_true(floats[0] == 3);
}

static void cancelled_jobs_take_bounded_memory(void **state) {
    (void)state;
    size_t before = 0;
    jm_ticket ticket = 0, between = 0;
    for (int i = 0; i < 1500; i++) {
        if (i == 1100)
            before = mallinfo2().uordblks;
        assert_ok(add(queue, 0, 1, &between));
        ticket = submit_endless(queue);
        assert_ok(jm_cancel(queue, ticket));
        assert_int_equal(jm_wait(queue, ticket, -1, NULL), JM_ERROR_CANCELLED);
    }
    assert_true(mallinfo2().uordblks < before + 4096);
    assert_int_equal(jm_wait(queue, ticket - 2000, 0, NULL), JM_ERROR_CANCELLED);
    assert_ok(jm_wait(queue, between - 2000, 0, NULL));
    assert_fails(jm_wait(queue, 2, 0, NULL), JM_ERROR_NOT_FOUND, "forgotten");
}

static void a_report_is_filled_to_its_own_size(void **state) {
    (void)state;
    enum { FIRST_RELEASE_BYTES = 360 };
    jm_ticket ticket;
    assert_ok(add(queue, 0, 1, &ticket));
    union {
        jm_report report;
        unsigned char bytes[1024];
    } room;
    for (size_t size = FIRST_RELEASE_BYTES; size < sizeof room; size += 320) {
        memset(&room, 0xff, sizeof room);
        room.report.struct_size = size;
        assert_ok(jm_wait(queue, ticket, -1, &room.report));
        assert_true(room.report.struct_size == size && room.report.progress == 1 && room.bytes[size] == 0xff);
    }
    room.report.struct_size = FIRST_RELEASE_BYTES - 1;
    assert_fails(jm_wait(queue, ticket, -1, &room.report), JM_ERROR_INVALID, "struct_size");
}

static void other_queues_run_beside_an_endless_job(void **state) {
    (void)state;
    jm_queue *busy;
    assert_ok(jm_queue_open(connection, NULL, &busy));
    submit_endless(busy);
    for (int i = 0; i < 20; i++)
        assert_ok(copy(queue, floats_at(0, 1, 1), floats_at(16 + i, 1, 1)));
    assert_true(floats[0] == 35);
    jm_queue_close(busy);
    assert_int_equal(daemon_totals().jobs_in_flight, 0);
}

static void the_descriptor_announces_each_end(void **state) {
    (void)state;
    struct pollfd watch = {.events = POLLIN};
    assert_ok(jm_queue_descriptor(queue, &watch.fd));
    for (int i = 0; i < 3; i++) {
        jm_ticket ticket;
        assert_int_equal(poll(&watch, 1, 0), 0);
        assert_ok(add(queue, 0, 1, &ticket));
        assert_int_equal(poll(&watch, 1, 60000), 1);
        assert_ok(jm_wait(queue, ticket, 0, NULL));
    }
}

static void a_job_after_an_idle_spell_is_not_left_waiting(void **state) {
    (void)state;
    /* Pauses on both sides of the moment when the worker stops polling. */
    for (int pause = 0; pause < 600; pause++) {
        jm_ticket ticket;
        usleep(pause % 150);
        assert_ok(add(queue, 0, 1, &ticket));
        assert_ok(jm_wait(queue, ticket, 60000, NULL));
    }
    assert_true(floats[0] == 600);
}

enum { THREADS = 4, JOBS_EACH = 1000 };
static atomic_int next_thread, thread_errors;

static void *count_up(void *unused) {
    int first = 16 * next_thread++;
    for (int i = 1; i <= JOBS_EACH; i++) {
        jm_ticket ticket;
        thread_errors += add(queue, first, 1, &ticket) != JM_OK;
        if (i % 7 == 0 || i == JOBS_EACH)
            thread_errors += jm_wait(queue, ticket, -1, NULL) != JM_OK || floats[first] != (float)(first + i);
    }
    return unused;
}

static void threads_share_a_queue(void **state) {
    (void)state;
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, count_up, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(thread_errors, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {CLIENT_TEST(dependent_jobs_keep_their_order),
                                       CLIENT_TEST(scalars_change_between_runs),
                                       CLIENT_TEST(more_plans_than_the_cache_holds),
                                       CLIENT_TEST(blocks_of_one_matrix_may_be_interleaved),
                                       CLIENT_TEST(empty_products),
                                       CLIENT_TEST(cancelling_aborts_the_jobs_behind),
                                       CLIENT_TEST(a_queue_may_keep_going),
                                       CLIENT_TEST(cancelled_jobs_take_bounded_memory),
                                       CLIENT_TEST(a_report_is_filled_to_its_own_size),
                                       CLIENT_TEST(other_queues_run_beside_an_endless_job),
                                       CLIENT_TEST(the_descriptor_announces_each_end),
                                       CLIENT_TEST(a_job_after_an_idle_spell_is_not_left_waiting),
                                       CLIENT_TEST(threads_share_a_queue)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
