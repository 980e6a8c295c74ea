/* Under jmd --max-queues 3. A connection takes one more than it opens, for its buffers. */
#include "tests/api/client.h"

static void the_limit_is_reported_by_the_open(void **state) {
    (void)state;
    jm_connection *second;
    jm_queue *refused;
    assert_ok(jm_connect(NULL, &second));
    assert_fails(jm_queue_open(second, NULL, &refused), JM_ERROR_LIMIT, "is 3 queues");
    jm_disconnect(second);
}

int main(void) {
    const struct CMUnitTest tests[] = {CLIENT_TEST(the_limit_is_reported_by_the_open)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
