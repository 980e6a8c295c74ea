/* Programs that close their standard descriptors, or libjm's. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/client.h"

enum { MOST = 64, ROUNDS = 50 };

static atomic_bool is_logging;
static atomic_int lines_written;

static void *log_lines(void *unused) {
    for (int number = 0; is_logging; number = (number + 1) % 3)
        lines_written += send(number, "noise", 5, MSG_NOSIGNAL) > 0 || write(number, "noise", 5) > 0;
    return unused;
}

/* Whether 0, 1 and 2 are still closed, with one of each kind of descriptor open. */
static bool make_every_kind(void) {
    jm_connection *own = NULL;
    jm_queue *lane;
    jm_buffer *host, *device, *imported;
    int given[3] = {-1, -1, -1};
    bool is_wrong = jm_connect(NULL, &own) || jm_queue_open(own, NULL, &lane) ||
                    jm_queue_descriptor(lane, &given[0]) || jm_buffer_host(own, 8, &host) ||
                    jm_buffer_share(host, &given[1]) || jm_buffer_import(own, given[1], &imported) ||
                    jm_buffer_device(lane, 8, &device) || jm_buffer_share(device, &given[2]);
    for (int number = 0; number < 3; number++)
        is_wrong |= fcntl(number, F_GETFD) >= 0;
    close(given[1]);
    close(given[2]);
    jm_disconnect(own);
    return !is_wrong;
}

static void none_is_standard_even_for_a_moment(void **state) {
    (void)state;
    int saved[3], round = 0;
    for (int number = 0; number < 3; number++) {
        saved[number] = fcntl(number, F_DUPFD, 3);
        close(number);
    }
    pthread_t logger;
    is_logging = true;
    int error = pthread_create(&logger, NULL, log_lines, NULL);
    while (round < ROUNDS && make_every_kind())
        round++;
    is_logging = false;
    if (!error)
        pthread_join(logger, NULL);
    for (int number = 0; number < 3; number++) {
        dup2(saved[number], number);
        close(saved[number]);
    }
    assert_int_equal(error, 0);
    assert_int_equal(round, ROUNDS);
    assert_int_equal(lines_written, 0);
}

static bool frees_number_0;

/* Plays one thread that closes a descriptor at the worst moment, and another that prints to it. */
int memfd_create(const char *name, unsigned flags) {
    if (frees_number_0)
        close(0);
    frees_number_0 = false;
    int number = (int)syscall(SYS_memfd_create, name, flags);
    lines_written += number == 0 && write(0, "noise", 5) > 0;
    return number;
}

static void a_buffer_that_was_standard_for_a_moment_is_not_used(void **state) {
    jm_buffer *buffer;
    assert_ok(jm_connect(NULL, &connection));
    int saved = dup(0);
    lines_written = 0;
    frees_number_0 = true;
    assert_ok(jm_buffer_host(connection, 8, &buffer));
    assert_int_equal(fcntl(0, F_GETFD), -1);
    dup2(saved, 0);
    close(saved);
    assert_int_equal(lines_written, 1);
    assert_int_equal(*(uint64_t *)jm_buffer_data(buffer), 0);
    client_close(state);
}

/* Gives every number from 3 to a socket that has one byte waiting, and returns the socket's other end. */
static int take_over(void) {
    int ends[2];
    closefrom(3);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    int far_end = fcntl(ends[1], F_DUPFD, MOST);
    for (int number = ends[1]; number < MOST; number++)
        assert_int_equal(dup2(ends[0], number), number);
    assert_int_equal(write(far_end, "x", 1), 1);
    return far_end;
}

static bool all_are_open(void) {
    int number = 3;
    while (number < MOST && fcntl(number, F_GETFD) >= 0)
        number++;
    return number == MOST;
}

static void assert_untouched(int far_end) {
    char bytes[2];
    assert_true(all_are_open());
    assert_int_equal(recv(far_end, bytes, 2, MSG_DONTWAIT), -1);
    assert_int_equal(recv(3, bytes, 2, MSG_DONTWAIT), 1);
    closefrom(3);
}

static void reused_numbers_are_left_alone(void **state) {
    jm_buffer *unknown, *device;
    jm_inventory *inventory;
    jm_queue *other;
    int descriptor;
    client_open(state);
    assert_ok(jm_buffer_host(connection, 4, &unknown));
    assert_ok(jm_queue_descriptor(queue, &descriptor));
    assert_ok(copy(queue, floats_at(0, 1, 1), floats_at(16, 1, 1)));
    int far_end = take_over();

    pid_t child = fork();
    if (child == 0)
        _exit(!all_are_open());
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);

    /* The worker may take a few from the ring before it sees the hang-up. */
    while (copy(queue, floats_at(0, 1, 1), floats_at(16, 1, 1)) != JM_ERROR_DEVICE_LOST)
        continue;
    assert_fails(jm_buffer_device(queue, 4, &device), JM_ERROR_DEVICE_LOST, "closed libjm's");
    assert_fails(jm_query(connection, NULL, &inventory), JM_ERROR_NO_DAEMON, "closed libjm's");
    assert_fails(jm_queue_open(connection, NULL, &other), JM_ERROR_NO_DAEMON, "closed libjm's");
    assert_fails(jm_queue_descriptor(queue, &descriptor), JM_ERROR_INVALID, "closed");
    assert_fails(jm_buffer_share(unknown, &descriptor), JM_ERROR_INVALID, "closed");
    assert_fails(copy(queue, jm_matrix(unknown, 0, JM_F32, 1, 1), floats_at(0, 1, 1)), JM_ERROR_INVALID,
                 "closed");
    assert_true(floats[0] == 16);
    jm_buffer_free(memory);
    client_close(state);
    assert_untouched(far_end);
}

static void a_new_connection_outlives_the_old_ones_end(void **state) {
    client_open(state);
    jm_connection *old = connection;
    closefrom(3);
    client_open(state);
    jm_disconnect(old);
    assert_ok(copy(queue, floats_at(0, 1, 1), floats_at(5, 1, 1)));
    assert_true(floats[0] == 5);
    client_close(state);
}

static void without_its_socket_a_wait_still_lasts_until_the_worker_lets_go(void **state) {
    const int signals[] = {SIGCONT, SIGKILL};
    for (int i = 0; i < 2; i++) {
        client_open(state);
        jm_ticket ticket = submit_endless(queue);
        pid_t worker = daemon_totals().worker;
        stop_process(worker);
        int far_end = take_over();
        jm_status while_stopped = jm_wait(queue, ticket, 250, NULL);
        kill(worker, signals[i]);
        assert_int_equal(while_stopped, JM_PENDING);
        assert_int_equal(jm_wait(queue, ticket, -1, NULL), i ? JM_ERROR_DEVICE_LOST : JM_ERROR_CANCELLED);
        client_close(state);
        assert_untouched(far_end);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(none_is_standard_even_for_a_moment),
        cmocka_unit_test(a_buffer_that_was_standard_for_a_moment_is_not_used),
        cmocka_unit_test(reused_numbers_are_left_alone),
        cmocka_unit_test(a_new_connection_outlives_the_old_ones_end),
        cmocka_unit_test(without_its_socket_a_wait_still_lasts_until_the_worker_lets_go)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
