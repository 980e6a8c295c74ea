/* Cutting, streaming and gathering. These need only the built-in kernels, so they run on the simulated driver
 * as well as on a GPU. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/reference/random.h"
#include "tests/cuda/trial.h"

enum { ALL_ON_HOST = 15, QUEUES = 12 };

static int64_t pick(int64_t count) {
    static uint64_t index;
    return (int64_t)(random_bits(1, index++) % (uint64_t)count);
}

static struct trial random_layouts(struct trial trial, int layout_count) {
    for (int i = 0; i < TRIAL_OPERANDS; i++)
        trial.layouts[i] = (enum layout)pick(layout_count);
    return trial;
}

static void gathers_every_type_and_layout(void **state) {
    (void)state;
    static const jm_type types[] = {JM_BF16, JM_F16, JM_F32, JM_F64, JM_C64, JM_C128};
    for (int i = 0; i < 96; i++) {
        int64_t step = i % 12 < 6 ? 8 : 1, most = 200 / step;
        struct trial trial = {step * (1 + pick(most)),
                              step * (1 + pick(most)),
                              step * (1 + pick(most)),
                              .type = types[i % 6],
                              .on_host = i % 24 < 12 ? 0 : pick(16),
                              .omits_c = pick(2),
                              .kernel = "cuda_small"};
        trial.conjugates = type_is_complex(trial.type) && pick(2);
        trial = random_layouts(trial, step == 8 ? ODD_ROWS : SCATTERED);
        run_trial(&trial);
    }
}

static void downloads_a_dense_result_from_any_offset(void **state) {
    (void)state;
    static const jm_type types[][2] = {
        {JM_F32, JM_S8}, {JM_BF16, JM_BF16}, {JM_F32, JM_F32}, {JM_F64, JM_F64}, {JM_C128, JM_C128}};
    for (int i = 0; i < 10; i++)
        run_trial(&(struct trial){257 + i, 259, 9, .type = types[i / 2][0], .d_type = types[i / 2][1],
                                  .layouts = {[TRIAL_D] = i % 2 ? SHIFTED : BY_COLS}, .on_host = ALL_ON_HOST,
                                  .omits_c = i < 5, .kernel = "cuda_small"});
}

static void copies_between_any_layouts(void **state) {
    (void)state;
    static const jm_type types[] = {JM_U8, JM_BF16, JM_F32, JM_F64, JM_C128};
    for (int i = 0; i < 35; i++) {
        struct trial trial = {1 + pick(300),       1 + pick(300),     0, {pick(3), pick(3)}, types[i % 5],
                              .on_host = pick(16), .program = "d = c"};
        trial = random_layouts(trial, LAYOUT_COUNT);
        run_trial(&trial);
    }
}

/* Each matrix's last group of rows lies between whole groups. */
static void uploads_ragged_packed_batches(void **state) {
    (void)state;
    for (int64_t cols = 14; cols < 20000; cols *= 30)
        run_trial(&(struct trial){41,
                                  cols,
                                  0,
                                  {2, 3},
                                  JM_U8,
                                  .layouts = {0, 0, PACKED},
                                  .on_host = ALL_ON_HOST,
                                  .program = "d = c"});
}

/* Long enough for several slices, and for lines that cross from one pinned section into the next. */
static void streams_large_copies(void **state) {
    (void)state;
    for (enum layout layout = 0; layout < LAYOUT_COUNT; layout++)
        run_trial(&(struct trial){1031, 1409, .type = layout == PACKED ? JM_F16 : JM_F64,
                                  .layouts = {0, 0, layout, layout}, .on_host = ALL_ON_HOST,
                                  .program = "d = c"});
}

static void streams_products(void **state) {
    (void)state;
    static const struct trial shapes[] = {{.m = 1100, .n = 900, .k = 5},
                                          {.m = 9, .n = 7, .k = 90001},
                                          {.m = 150, .n = 170, .k = 3, .batches = {5, 9}},
                                          {.m = 3, .n = 70000, .k = 9}};
    for (int i = 0; i < 12; i++) {
        struct trial trial = random_layouts(shapes[i % 4], LAYOUT_COUNT);
        trial.type = i < 8 ? JM_F64 : JM_BF16;
        trial.on_host = i < 4 ? ALL_ON_HOST : 1 + pick(15);
        trial.kernel = "cuda_general";
        run_trial(&trial);
    }
}

static void carries_sums_along_k(void **state) {
    (void)state;
    run_trial(&(struct trial){5, 11, 200003, .type = JM_S8, .d_type = JM_S32, .kernel = "cuda_general"});
    run_trial(&(struct trial){3, 2, 100001, {2, 1}, JM_C64, .conjugates = true, .kernel = "cuda_general"});
}

static jm_ticket submit_product(jm_queue *to, const char *kernel, jm_type type, int64_t size, jm_buffer *a,
                                jm_buffer *b, jm_buffer *d) {
    jm_operand operands[] = {{"a", jm_matrix(a, 0, type, size, size)},
                             {"b", jm_matrix(b, 0, type, size, size)},
                             {"d", jm_matrix(d, 0, type, size, size)}};
    jm_ticket ticket;
    assert_ok(jm_submit(
        to, &(jm_job){sizeof(jm_job), .operands = operands, .operand_count = 3, .kernel = kernel}, &ticket));
    return ticket;
}

static jm_buffer *host_buffer(uint64_t size) {
    jm_buffer *buffer;
    assert_ok(jm_buffer_host(connection, size, &buffer));
    return buffer;
}

/* Each job moves the rows of the last one's result up by one, whichever route it takes. */
static void keeps_a_queue_in_order(void **state) {
    (void)state;
    enum { SIZE = 96, JOBS = 60 };
    jm_buffer *shift = host_buffer(sizeof(float[SIZE][SIZE])),
              *values = host_buffer(sizeof(float[SIZE][SIZE]));
    float(*shifts)[SIZE] = jm_buffer_data(shift), (*rows)[SIZE] = jm_buffer_data(values);
    for (int i = 0; i < SIZE * SIZE; i++) {
        shifts[i / SIZE][i % SIZE] = i % SIZE == (i / SIZE + 1) % SIZE ? 1 : 0;
        rows[i / SIZE][i % SIZE] = (float)i;
    }
    jm_buffer *a = upload(shift), *turns[] = {values, upload(values), upload(values), upload(values),
                                              host_buffer(jm_buffer_size(values))};
    jm_ticket ticket = 0;
    for (int i = 0; i < JOBS; i++)
        ticket = submit_product(queue, i % 12 < 7 ? "cuda_small" : "cuda_general", JM_F32, SIZE, a,
                                turns[i % 5], turns[(i + 1) % 5]);
    assert_ok(jm_wait(queue, ticket, -1, NULL));
    for (int i = 0; i < SIZE * SIZE; i++)
        assert_true(rows[i / SIZE][i % SIZE] == (float)((i + JOBS * SIZE) % (SIZE * SIZE)));
}

/* The kernel stays resident between these jobs, and must not keep what it read from the host. */
static void sees_what_the_client_wrote_between_jobs(void **state) {
    (void)state;
    jm_buffer *a = host_buffer(sizeof(double[16][16])), *d = host_buffer(sizeof(double[16][16]));
    double *in = jm_buffer_data(a), *out = jm_buffer_data(d);
    for (int round = 1; round < 1000; round++) {
        for (int i = 0; i < 256; i++)
            in[i] = round;
        assert_ok(jm_wait(queue, submit_product(queue, "cuda_small", JM_F64, 16, a, a, d), -1, NULL));
        for (int i = 0; i < 256; i++)
            assert_true(out[i] == 16.0 * round * round);
    }
}

/* Not every GPU can pin such a buffer. */
static void reads_a_sealed_buffer(void **state) {
    (void)state;
    enum { SIZE = 24 };
    double values[SIZE * SIZE];
    for (int i = 0; i < SIZE * SIZE; i++)
        values[i] = 2;
    int memfd = memfd_create("sealed", MFD_ALLOW_SEALING);
    assert_int_equal(write(memfd, values, sizeof values), sizeof values);
    assert_int_equal(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_WRITE), 0);
    jm_buffer *a, *d = host_buffer(sizeof values);
    assert_ok(jm_buffer_import(connection, memfd, &a));
    close(memfd);
    assert_ok(jm_wait(queue, submit_product(queue, "cuda_small", JM_F64, SIZE, a, a, d), -1, NULL));
    for (int i = 0; i < SIZE * SIZE; i++)
        assert_true(((const double *)jm_buffer_data(d))[i] == 4 * SIZE);
}

/* Where nothing can be pinned, these take turns with the worker's own memory. */
static void keeps_apart_the_host_operands_of_many_queues(void **state) {
    (void)state;
    enum { SIZE = 16 };
    jm_queue *queues[QUEUES];
    jm_buffer *inputs[QUEUES], *outputs[QUEUES];
    jm_ticket tickets[QUEUES];
    for (int i = 0; i < QUEUES; i++) {
        assert_ok(jm_queue_open(connection, "cuda:0", &queues[i]));
        inputs[i] = host_buffer(sizeof(double[SIZE][SIZE]));
        outputs[i] = host_buffer(sizeof(double[SIZE][SIZE]));
        for (int j = 0; j < SIZE * SIZE; j++)
            ((double *)jm_buffer_data(inputs[i]))[j] = i + 1;
    }
    for (int i = 0; i < QUEUES; i++)
        tickets[i] = submit_product(queues[i], "cuda_small", JM_F64, SIZE, inputs[i], inputs[i], outputs[i]);
    jm_queue_close(queues[0]);
    for (int i = 1; i < QUEUES; i++) {
        assert_ok(jm_wait(queues[i], tickets[i], -1, NULL));
        for (int j = 0; j < SIZE * SIZE; j++)
            assert_true(((const double *)jm_buffer_data(outputs[i]))[j] == SIZE * (i + 1) * (i + 1));
        jm_queue_close(queues[i]);
    }
}

static void expect_same_bits(jm_type type, int64_t size) {
    uint64_t bytes = size * size * type_size(type);
    jm_buffer *alone = host_buffer(bytes), *result = host_buffer(bytes), *outputs[QUEUES];
    elements_random(type, jm_buffer_data(alone), size * size, 1);
    jm_buffer *a = upload(alone);
    assert_ok(jm_wait(queue, submit_product(queue, "cuda_small", type, size, a, a, alone), -1, NULL));

    jm_queue *queues[QUEUES];
    jm_ticket tickets[QUEUES];
    for (int i = 0; i < QUEUES; i++) {
        assert_ok(jm_queue_open(connection, "cuda:0", &queues[i]));
        assert_ok(jm_buffer_device(queue, bytes, &outputs[i]));
    }
    for (int i = 0; i < 3 * QUEUES; i++)
        tickets[i % QUEUES] =
            submit_product(queues[i % QUEUES], "cuda_small", type, size, a, a, outputs[i % QUEUES]);
    for (int i = 0; i < QUEUES; i++) {
        assert_ok(jm_wait(queues[i], tickets[i], -1, NULL));
        copy_buffer(result, outputs[i]);
        assert_memory_equal(jm_buffer_data(result), jm_buffer_data(alone), bytes);
        jm_queue_close(queues[i]);
    }
}

static void gives_the_same_bits_alone_and_under_load(void **state) {
    (void)state;
    expect_same_bits(JM_BF16, is_simulated() ? 72 : 1024);
    expect_same_bits(JM_F16, is_simulated() ? 72 : 520);
    expect_same_bits(JM_F64, is_simulated() ? 72 : 256);
}

static void zeroes_reused_memory(void **state) {
    (void)state;
    enum { SIZE = 1 << 20 };
    jm_buffer *host = host_buffer(SIZE), *fresh;
    char *bytes = memset(jm_buffer_data(host), 0x5a, SIZE);
    for (int i = 0; i < 4; i++)
        jm_buffer_free(upload(host));
    assert_ok(jm_buffer_device(queue, SIZE, &fresh));
    copy_buffer(host, fresh);
    assert_true(bytes[0] == 0 && memcmp(bytes, bytes + 1, SIZE - 1) == 0);
}

/* Together these are more than the smallest simulated GPU has. */
static void makes_room_for_buffers_of_other_sizes(void **state) {
    (void)state;
    for (uint64_t mib = 70; mib < 77; mib++) {
        jm_buffer *buffer;
        assert_ok(jm_buffer_device(queue, mib << 20, &buffer));
        jm_buffer_free(buffer);
    }
}

static void cancels_a_long_job(void **state) {
    (void)state;
    jm_buffer *buffer;
    assert_ok(jm_buffer_device(queue, 64, &buffer));
    jm_tensor a = {buffer, 0, JM_F32, JM_PLAIN, 2, {1, INT64_C(1) << 40}, {0, 0}};
    jm_tensor b = {buffer, 0, JM_F32, JM_PLAIN, 2, {INT64_C(1) << 40, 1}, {0, 0}};
    jm_operand operands[] = {{"a", a}, {"b", b}, {"d", jm_matrix(buffer, 16, JM_F32, 1, 1)}};
    jm_ticket ticket;
    assert_ok(jm_submit(
        queue, &(jm_job){sizeof(jm_job), .operands = operands, .operand_count = 3, .kernel = "cuda_general"},
        &ticket));
    assert_int_equal(jm_wait(queue, ticket, 30, NULL), JM_PENDING);
    assert_ok(jm_cancel(queue, ticket));
    assert_int_equal(jm_wait(queue, ticket, 10000, NULL), JM_ERROR_CANCELLED);
}

static void says_how_full_the_device_is(void **state) {
    (void)state;
    jm_inventory *inventory;
    assert_ok(jm_query(connection, "cuda:0", &inventory));
    uint64_t memory = jm_inventory_device(inventory, 0)->memory;
    jm_inventory_free(inventory);
    jm_buffer *buffer;
    assert_int_equal(jm_buffer_device(queue, memory - (64 << 20), &buffer), JM_ERROR_NO_MEMORY);
    assert_non_null(strstr(jm_error(), "were asked for a buffer"));
    assert_non_null(strstr(jm_error(), "are free"));
    run_trial(&(struct trial){20, 20, 20, .type = JM_F32, .kernel = "cuda_general"});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_between_any_layouts),
        cmocka_unit_test(uploads_ragged_packed_batches),
        cmocka_unit_test(streams_large_copies),
        cmocka_unit_test(streams_products),
        cmocka_unit_test(carries_sums_along_k),
        cmocka_unit_test(zeroes_reused_memory),
        cmocka_unit_test(makes_room_for_buffers_of_other_sizes),
        cmocka_unit_test(cancels_a_long_job),
        cmocka_unit_test(says_how_full_the_device_is),
        cmocka_unit_test(gathers_every_type_and_layout),
        cmocka_unit_test(downloads_a_dense_result_from_any_offset),
        cmocka_unit_test(keeps_a_queue_in_order),
        cmocka_unit_test(sees_what_the_client_wrote_between_jobs),
        cmocka_unit_test(reads_a_sealed_buffer),
        cmocka_unit_test(keeps_apart_the_host_operands_of_many_queues),
        cmocka_unit_test(gives_the_same_bits_alone_and_under_load),
    };
    return RUN_ON_GPU(tests, argc, argv);
}
