/* Constants, and copies to and from the program's own memory. It runs on any device. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/api/client.h"

/* Several parts of a constant, and a ragged end. */
enum { BYTES = (5 << 20) + 3, PROCESSES = 12 };

static char given[BYTES], seen[BYTES];

static jm_buffer *constant_on(jm_queue *on) {
    jm_buffer *buffer;
    assert_ok(jm_buffer_constant(on, given, BYTES, &buffer));
    return buffer;
}

static bool holds_given(jm_queue *on, jm_buffer *buffer) {
    memset(seen, 0, BYTES);
    return jm_buffer_read(on, buffer, 0, seen, BYTES) == JM_OK && memcmp(seen, given, BYTES) == 0;
}

static void equal_bytes_are_stored_once_until_the_last_holder_goes(void **state) {
    (void)state;
    await_device_memory(0);
    jm_connection *other;
    jm_queue *others_queue;
    assert_ok(jm_connect(NULL, &other));
    assert_ok(jm_queue_open(other, NULL, &others_queue));
    constant_on(others_queue);
    jm_buffer *buffer = constant_on(queue), *again = constant_on(queue);
    assert_int_equal(daemon_totals().device_memory, BYTES);
    assert_string_equal(jm_buffer_location(buffer), jm_queue_device(queue));

    given[BYTES - 1] ^= 1;
    jm_buffer *different = constant_on(queue);
    assert_int_equal(daemon_totals().device_memory, 2 * BYTES);
    assert_true(holds_given(queue, different));
    jm_buffer_free(different);
    given[BYTES - 1] ^= 1;

    jm_disconnect(other);
    jm_buffer_free(again);
    assert_true(holds_given(queue, buffer));
    jm_buffer_free(buffer);
    await_device_memory(0);
    assert_true(holds_given(queue, constant_on(queue)));
}

static _Noreturn void bring_and_hold(int report, int hold) {
    jm_buffer *buffer;
    char is_right = !jm_connect(NULL, &connection) && !jm_queue_open(connection, NULL, &queue) &&
                    !jm_buffer_constant(queue, given, BYTES, &buffer) && holds_given(queue, buffer);
    _exit(write(report, &is_right, 1) != 1 || read(hold, &is_right, 1) != 0);
}

static void many_processes_bring_one_at_once(void **state) {
    (void)state;
    await_device_memory(0);
    int reports[2] = {0}, hold[2] = {0};
    assert_true(pipe(reports) == 0 && pipe(hold) == 0);
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        if ((children[i] = fork()) == 0) {
            close(hold[1]);
            bring_and_hold(reports[1], hold[0]);
        }
    }
    close(reports[1]);
    for (int i = 0; i < PROCESSES; i++) {
        char is_right = 0;
        assert_true(read(reports[0], &is_right, 1) == 1 && is_right);
        assert_int_equal(daemon_totals().device_memory, BYTES);
    }
    close(hold[1]);
    for (int i = 0; i < PROCESSES; i++)
        assert_int_equal(waitpid(children[i], NULL, 0), children[i]);
    await_device_memory(0);
}

static void a_constant_cannot_be_written(void **state) {
    (void)state;
    jm_buffer *buffer = constant_on(queue), *empty;
    assert_fails(jm_buffer_write(queue, buffer, 0, "x", 1), JM_ERROR_INVALID, "read-only");
    assert_fails(copy(queue, jm_vector(buffer, 0, JM_F32, 4), floats_at(0, 1, 4)), JM_ERROR_INVALID,
                 "read-only");
    assert_fails(jm_buffer_constant(queue, NULL, 1, &empty), JM_ERROR_INVALID, "NULL");
    assert_fails(jm_buffer_constant(NULL, given, 1, &empty), JM_ERROR_INVALID, "queue");
    assert_ok(jm_buffer_constant(queue, NULL, 0, &empty));
    assert_int_equal(jm_buffer_size(empty), 0);
}

static void copies_keep_to_their_range(void **state) {
    (void)state;
    enum { LARGE = (16 << 20) + 5 }; /* more than libjm copies at once */
    jm_buffer *buffer;
    char *bytes = calloc(2, LARGE + 2), *back = bytes + LARGE + 2;
    for (int i = 1; i <= LARGE; i++)
        bytes[i] = given[i % BYTES];
    assert_ok(jm_buffer_device(queue, LARGE + 2, &buffer));
    assert_ok(jm_buffer_write(queue, buffer, 1, bytes + 1, LARGE));
    assert_ok(jm_buffer_read(queue, buffer, 0, back, LARGE + 2));
    assert_int_equal(memcmp(bytes, back, LARGE + 2), 0);
    assert_fails(jm_buffer_write(queue, buffer, 3, bytes, LARGE), JM_ERROR_INVALID, "outside the buffer");
    assert_fails(jm_buffer_read(queue, buffer, UINT64_MAX, back, 2), JM_ERROR_INVALID, "outside the buffer");
    assert_fails(jm_buffer_read(queue, NULL, 0, back, 1), JM_ERROR_INVALID, "buffer");
    assert_fails(jm_buffer_read(queue, buffer, 0, NULL, 1), JM_ERROR_INVALID, "NULL");
    free(bytes);
}

static void views_scalars_and_facts(void **state) {
    (void)state;
    jm_tensor row = jm_vector(memory, sizeof(float), JM_F32, 2);
    jm_scalar scalars[] = {jm_real("alpha", 0.5), jm_integer("beta", -2)};
    assert_ok(run(GEMM(OPERANDS({"a", jm_transposed(row)}, {"b", row},
                                {"c", jm_transposed(floats_at(4, 2, 2))}, {"d", floats_at(8, 2, 2)}),
                       .scalars = scalars, .scalar_count = 2)));
    assert_memory_equal(floats + 8, ((float[]){0.5F - 8, 1 - 12, 1 - 10, 2 - 14}), 4 * sizeof(float));
    jm_number number = jm_complex("z", 1, 2).value;
    assert_true(number.kind == JM_COMPLEX && number.as.real == 1 && number.imag == 2);

    assert_true(jm_type_size(JM_BF16) == 2 && jm_type_size(JM_C128) == 16 && jm_type_size(JM_TYPE_NONE) == 0);
    assert_string_equal(jm_status_name(JM_ERROR_DEVICE_LOST), "device_lost");
    char version[32];
    snprintf(version, sizeof version, "%d.%d.%d", JM_VERSION_MAJOR, JM_VERSION_MINOR, JM_VERSION_PATCH);
    assert_string_equal(jm_version(), version);
}

int main(void) {
    for (uint32_t i = 0; i < BYTES; i++)
        given[i] = (char)(i * 2654435761U >> 24);
    const struct CMUnitTest tests[] = {
        CLIENT_TEST(equal_bytes_are_stored_once_until_the_last_holder_goes),
        CLIENT_TEST(many_processes_bring_one_at_once), CLIENT_TEST(a_constant_cannot_be_written),
        CLIENT_TEST(copies_keep_to_their_range), CLIENT_TEST(views_scalars_and_facts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
