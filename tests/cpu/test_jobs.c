/* Kept packings, slices and repeatable bits, seen from a client. */
#include <jm.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/cmocka.h"

enum { QUEUES = 4, PATIENCE_MS = 60000 };

static jm_connection *connection;
static jm_queue *queues[QUEUES];

static int open_queues(void **state) {
    (void)state;
    jm_status status = jm_connect(NULL, &connection);
    for (int i = 0; i < QUEUES && !status; i++)
        status = jm_queue_open(connection, "cpu:0", &queues[i]);
    return status;
}

static int disconnect(void **state) {
    (void)state;
    jm_disconnect(connection);
    return 0;
}

static float *values_of(jm_tensor tensor) {
    return jm_buffer_data(tensor.buffer);
}

static jm_tensor random_matrix(int64_t rows, int64_t columns) {
    static unsigned seed = 1;
    jm_buffer *buffer;
    assert_int_equal(jm_buffer_host(connection, rows * columns * sizeof(float), &buffer), JM_OK);
    jm_tensor tensor = jm_matrix(buffer, 0, JM_F32, rows, columns);
    for (int64_t i = 0; i < rows * columns; i++)
        values_of(tensor)[i] = (float)rand_r(&seed) / (float)RAND_MAX - 0.5F;
    return tensor;
}

static jm_ticket submit(jm_queue *queue, const char *program, const jm_operand *operands, size_t count) {
    jm_job job = {.struct_size = sizeof job,
                  .kind = program ? JM_APPLY : JM_GEMM,
                  .program = program,
                  .operands = operands,
                  .operand_count = count};
    jm_ticket ticket;
    assert_int_equal(jm_submit(queue, &job, &ticket), JM_OK);
    return ticket;
}

static jm_ticket start_product(jm_queue *queue, jm_tensor a, jm_tensor b, jm_tensor d) {
    return submit(queue, NULL, (jm_operand[]){{"a", a}, {"b", b}, {"d", d}}, 3);
}

static void finish(jm_queue *queue, jm_ticket ticket) {
    assert_int_equal(jm_wait(queue, ticket, PATIENCE_MS, NULL), JM_OK);
}

static void assert_same(jm_tensor one, jm_tensor other) {
    assert_int_equal(memcmp(values_of(one), values_of(other), jm_buffer_size(one.buffer)), 0);
}

static void round_to_whole(jm_tensor matrix) {
    float *values = values_of(matrix);
    for (size_t i = 0, count = jm_buffer_size(matrix.buffer) / sizeof *values; i < count; i++)
        values[i] = (float)(int)(values[i] * 16);
}

/* b and d are dense. */
static void assert_exact_product(jm_tensor a, jm_tensor b, jm_tensor d) {
    const float *x = values_of(a), *y = values_of(b), *z = values_of(d);
    const int64_t n = d.sizes[1];
    for (int64_t i = 0; i < d.sizes[0] * n; i++) {
        float sum = 0;
        for (int64_t k = 0; k < a.sizes[1]; k++)
            sum += x[i / n * a.strides[0] + k * a.strides[1]] * y[k * n + i % n];
        assert_true(z[i] == sum);
    }
}

/* One number, seen as rows and columns of 2^50. */
static jm_ticket start_endless_product(jm_queue *queue, int64_t side) {
    jm_tensor a = random_matrix(1, 1), b = a;
    a.sizes[0] = b.sizes[1] = side;
    a.sizes[1] = b.sizes[0] = INT64_C(1) << 50;
    a.strides[0] = a.strides[1] = b.strides[0] = b.strides[1] = 0;
    return start_product(queue, a, b, random_matrix(side, side));
}

static void cancel(jm_queue *queue, jm_ticket ticket) {
    assert_int_equal(jm_cancel(queue, ticket), JM_OK);
    assert_int_equal(jm_wait(queue, ticket, PATIENCE_MS, NULL), JM_ERROR_CANCELLED);
}

static void test_a_kept_packing_follows_its_buffer(void **state) {
    (void)state;
    enum { M = 200, N = 330, K = 700 };
    jm_queue *queue = queues[0];
    jm_tensor a = random_matrix(M, K), expected = random_matrix(M, N), d = random_matrix(M, N);
    jm_tensor kept = jm_matrix(NULL, 0, JM_F32, K, N);
    for (int generation = 0; generation < 4; generation++) {
        if (generation % 2 == 0) {
            jm_buffer_free(kept.buffer);
            assert_int_equal(jm_buffer_device(queue, sizeof(float) * K * N, &kept.buffer), JM_OK);
        }
        jm_tensor b = random_matrix(K, N);
        submit(queue, "y = x", (jm_operand[]){{"y", kept}, {"x", b}}, 2);
        start_product(queue, a, b, expected);
        for (int use = 0; use < 3; use++) {
            memset(values_of(d), 0, sizeof(float) * M * N);
            finish(queue, start_product(queue, a, kept, d));
            assert_same(d, expected);
        }
    }
}

static jm_tensor rows_of(jm_tensor matrix, int64_t rows) {
    matrix.sizes[0] = rows;
    return matrix;
}

/* Each height has its own blocking, and they fill and read one packing. */
static void test_weights_give_a_row_the_same_bits_at_any_height(void **state) {
    (void)state;
    enum { M = 80, N = 200, K = 1100 };
    static const int64_t heights[] = {M, 1, 40, 2, 13, M};
    jm_queue *queue = queues[0];
    jm_tensor a = random_matrix(M, K), expected = random_matrix(M, N), d = random_matrix(M, N);
    for (int is_turned = 0; is_turned < 2; is_turned++) {
        jm_tensor weights = jm_matrix(NULL, 0, JM_F32, K, N);
        weights.strides[0] = is_turned ? 1 : N;
        weights.strides[1] = is_turned ? K : 1;
        assert_int_equal(jm_buffer_device(queue, sizeof(float) * K * N, &weights.buffer), JM_OK);
        finish(queue, submit(queue, "y = x", (jm_operand[]){{"y", weights}, {"x", random_matrix(K, N)}}, 2));
        finish(queue, start_product(queue, a, weights, expected));
        for (size_t i = 1; i < sizeof heights / sizeof *heights; i++) {
            memset(values_of(d), 0, sizeof(float) * M * N);
            finish(queue, start_product(queue, rows_of(a, heights[i]), weights, rows_of(d, heights[i])));
            assert_memory_equal(values_of(d), values_of(expected), sizeof(float) * heights[i] * N);
        }
    }
}

/* Such a b is streamed in shallow chunks. Small whole numbers make the sums exact in any order. */
static void test_few_rows_by_a_large_matrix(void **state) {
    (void)state;
    enum { M = 3, N = 4088, K = 1203 };
    jm_tensor a = random_matrix(M, K), b = random_matrix(K, N), d = random_matrix(M, N);
    round_to_whole(a);
    round_to_whole(b);
    finish(queues[0], start_product(queues[0], a, b, d));
    assert_exact_product(a, b, d);
}

/* They are queued faster than they run, so they wait in the pool's lines, with tiny ones among them. */
static void test_queued_jobs_take_effect_in_order(void **state) {
    (void)state;
    enum { SIDE = 450, ROUNDS = 30 };
    jm_tensor x = random_matrix(SIDE, SIDE);
    jm_ticket ticket = submit(queues[0], "x = 0", (jm_operand[]){{"x", x}}, 1);
    for (int round = 0; round < ROUNDS; round++) {
        submit(queues[0], "x = x + 1", (jm_operand[]){{"x", x}}, 1);
        ticket = submit(queues[0], "x = 3 - x", (jm_operand[]){{"x", rows_of(x, 1)}}, 1);
    }
    finish(queues[0], ticket);
    for (int i = 0; i < SIDE * SIDE; i++)
        assert_true(values_of(x)[i] == (i < SIDE ? 0 : ROUNDS));
}

/* The endless jobs take threads away in mid-block, and the second shape has threads share its K. */
static void test_bits_do_not_depend_on_the_load(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {{300, 500, 2100}, {5, 16, 200000}, {16, 16, 16}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        int64_t m = shapes[i][0], n = shapes[i][1], k = shapes[i][2];
        jm_tensor a = random_matrix(m, k), b = random_matrix(k, n), alone = random_matrix(m, n);
        finish(queues[0], start_product(queues[0], a, b, alone));
        jm_ticket wide = start_endless_product(queues[2], 300), narrow = start_endless_product(queues[3], 1);
        for (int round = 0; round < 3; round++) {
            jm_tensor results[] = {random_matrix(m, n), random_matrix(m, n)};
            jm_ticket first = start_product(queues[0], a, b, results[0]);
            finish(queues[1], start_product(queues[1], a, b, results[1]));
            finish(queues[0], first);
            assert_same(results[0], alone);
            assert_same(results[1], alone);
        }
        cancel(queues[2], wide);
        cancel(queues[3], narrow);
    }
}

/* The page faults of `a` make its passes pause, and the other job takes their threads meanwhile. */
static void test_a_paused_pass_keeps_its_scratch(void **state) {
    (void)state;
    enum { M = 96, N = 64, K = 500, PAGE_FLOATS = 1024 };
    jm_tensor a = jm_matrix(NULL, 0, JM_F32, M, K), b = random_matrix(K, N), d = random_matrix(M, N);
    assert_int_equal(jm_buffer_host(connection, sizeof(float) * M * K * PAGE_FLOATS, &a.buffer), JM_OK);
    a.strides[0] *= PAGE_FLOATS;
    a.strides[1] *= PAGE_FLOATS;
    for (int row = 0; row < M; row++)
        values_of(a)[row * a.strides[0] + row * a.strides[1]] = 1;
    jm_ticket endless = start_endless_product(queues[1], 300);
    finish(queues[0], start_product(queues[0], a, b, d));
    cancel(queues[1], endless);
    assert_same(d, b); /* b's first rows */
    jm_buffer_free(a.buffer);
}

static void test_more_endless_jobs_than_seats_starve_nobody(void **state) {
    (void)state;
    enum { HOGS = 70 };
    jm_queue *hogs[HOGS];
    for (int i = 0; i < HOGS; i++) {
        assert_int_equal(jm_queue_open(connection, "cpu:0", &hogs[i]), JM_OK);
        start_endless_product(hogs[i], 1);
    }
    jm_tensor square = random_matrix(300, 300);
    finish(queues[0], start_product(queues[0], square, square, random_matrix(300, 300)));
    for (int i = 0; i < HOGS; i++)
        jm_queue_close(hogs[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_kept_packing_follows_its_buffer),
                                       cmocka_unit_test(test_weights_give_a_row_the_same_bits_at_any_height),
                                       cmocka_unit_test(test_few_rows_by_a_large_matrix),
                                       cmocka_unit_test(test_queued_jobs_take_effect_in_order),
                                       cmocka_unit_test(test_bits_do_not_depend_on_the_load),
                                       cmocka_unit_test(test_a_paused_pass_keeps_its_scratch),
                                       cmocka_unit_test(test_more_endless_jobs_than_seats_starve_nobody)};
    return cmocka_run_group_tests(tests, open_queues, disconnect);
}
