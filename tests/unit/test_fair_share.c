/* Fairness, on a simulated device that runs one slice at a time. */
#include "proto/clock.h"
#include "server/worker/accounts/fair_share.h"
#include "tests/unit/cmocka.h"

enum { MAX_QUEUES = 130 };

static struct share root, users[2];
static struct simulated {
    struct share share;
    uint64_t slice_ns, estimate_ns, received_ns;
} queues[MAX_QUEUES];
static int queue_count;

static int reset(void **state) {
    (void)state;
    share_init(&root, NULL);
    share_init(&users[0], &root);
    share_init(&users[1], &root);
    queue_count = 0;
    return 0;
}

static struct simulated *add_queue(int user, uint64_t slice_ns) {
    struct simulated *queue = &queues[queue_count++];
    *queue = (struct simulated){.slice_ns = slice_ns, .estimate_ns = slice_ns};
    share_init(&queue->share, &users[user]);
    share_wait(&queue->share);
    return queue;
}

static void simulate(uint64_t duration) {
    for (int i = 0; i < queue_count; i++)
        queues[i].received_ns = 0;
    for (uint64_t clock = 0; clock < duration;) {
        struct simulated *queue = OWNER(share_next(&root), struct simulated, share);
        share_served(&queue->share);
        share_charge(&queue->share, (int64_t)queue->estimate_ns);
        clock += queue->slice_ns;
        queue->received_ns += queue->slice_ns;
        share_charge(&queue->share, (int64_t)(queue->slice_ns - queue->estimate_ns));
    }
}

#define ASSERT_NEAR(value, wanted, margin) assert_in_range(value, (wanted) - (margin), (wanted) + (margin))

static void users_come_before_queues(void **state) {
    (void)state;
    struct simulated *lone = add_queue(0, MILLISECOND);
    for (int i = 0; i < 100; i++)
        add_queue(1, 100 * MICROSECOND);
    simulate(SECOND);
    ASSERT_NEAR(lone->received_ns, SECOND / 2, MILLISECOND);
    for (int i = 1; i < queue_count; i++)
        ASSERT_NEAR(queues[i].received_ns, SECOND / 200, 100 * MICROSECOND);
}

static void time_counts_and_not_jobs(void **state) {
    (void)state;
    struct simulated *large = add_queue(0, 4 * MILLISECOND), *small = add_queue(0, 5 * MICROSECOND);
    simulate(SECOND);
    ASSERT_NEAR(large->received_ns, small->received_ns, 4 * MILLISECOND);
}

static void a_wrong_estimate_gains_nothing(void **state) {
    (void)state;
    struct simulated *under = add_queue(0, MILLISECOND), *over = add_queue(1, MILLISECOND);
    under->estimate_ns = 0;
    over->estimate_ns = 50 * MILLISECOND;
    simulate(SECOND);
    ASSERT_NEAR(under->received_ns, over->received_ns, MILLISECOND);
}

static void a_returning_queue_goes_first_but_hoards_little(void **state) {
    (void)state;
    for (int user = 0; user < 2; user++) {
        reset(NULL);
        struct simulated *busy = add_queue(0, MILLISECOND), *idle = add_queue(user, MILLISECOND);
        share_leave(&idle->share);
        simulate(10 * SECOND);
        assert_int_equal(idle->received_ns, 0);
        share_wait(&idle->share);
        assert_ptr_equal(share_next(&root), &idle->share);
        simulate(100 * MILLISECOND);
        assert_in_range(busy->received_ns, 44 * MILLISECOND, 50 * MILLISECOND);
    }
}

static void new_queues_do_not_starve_an_old_one(void **state) {
    (void)state;
    struct simulated *old = add_queue(0, MILLISECOND);
    simulate(SECOND);
    uint64_t received = 0;
    for (int i = 0; i < 100; i++) {
        struct simulated *fresh = add_queue(0, MILLISECOND);
        simulate(4 * MILLISECOND);
        received += old->received_ns;
        share_leave(&fresh->share);
    }
    assert_in_range(received, 100 * MILLISECOND, 300 * MILLISECOND);
}

static void nothing_waits_once_all_have_left(void **state) {
    (void)state;
    struct simulated *one = add_queue(0, 1), *other = add_queue(0, 1);
    share_leave(&one->share);
    assert_ptr_equal(share_next(&root), &other->share);
    share_leave(&other->share);
    assert_null(share_next(&root));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test_setup(users_come_before_queues, reset),
                                       cmocka_unit_test_setup(time_counts_and_not_jobs, reset),
                                       cmocka_unit_test_setup(a_wrong_estimate_gains_nothing, reset),
                                       cmocka_unit_test(a_returning_queue_goes_first_but_hoards_little),
                                       cmocka_unit_test_setup(new_queues_do_not_starve_an_old_one, reset),
                                       cmocka_unit_test_setup(nothing_waits_once_all_have_left, reset)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
