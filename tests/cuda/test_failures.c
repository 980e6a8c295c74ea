/* On the simulated driver: each call that queues a job's work fails in turn. The job must fail, and
 * every element of its output must be either right or untouched, since device memory holds other clients'
 * data. */
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/trial.h"

#define UNTOUCHED (-1.0)

enum { LEAST_CALLS = 10 }; /* more than one slice makes */

static atomic_int *countdown;

static int find_countdown(void **state) {
    (void)state;
    countdown = map_countdown();
    return 0;
}

static void fill(jm_buffer *buffer, double value) {
    double *values = jm_buffer_data(buffer);
    for (uint64_t i = 0, count = jm_buffer_size(buffer) / sizeof *values; i < count; i++)
        values[i] = value;
}

static jm_tensor ones(int64_t rows, int64_t cols) {
    jm_buffer *buffer;
    assert_ok(jm_buffer_host(connection, rows * cols * sizeof(double), &buffer));
    fill(buffer, 1);
    return jm_matrix(buffer, 0, JM_F64, rows, cols);
}

/* The output is the last operand. */
static void fail_each_call(const jm_job *job, double right) {
    jm_buffer *output = job->operands[job->operand_count - 1].tensor.buffer;
    const double *values = jm_buffer_data(output);
    int call = 0;
    for (jm_status status = JM_ERROR_SYSTEM; status;) {
        fill(output, UNTOUCHED);
        *countdown = ++call;
        jm_ticket ticket;
        assert_ok(jm_submit(queue, job, &ticket));
        status = jm_wait(queue, ticket, -1, NULL);
        assert_int_equal(status, atomic_exchange(countdown, 0) ? JM_OK : JM_ERROR_SYSTEM);
        for (uint64_t i = 0, count = jm_buffer_size(output) / sizeof *values; i < count; i++)
            if (values[i] != right && (values[i] != UNTOUCHED || !status))
                fail_msg("after call %d failed, element %lu is %g", call, i, values[i]);
    }
    assert_true(call > LEAST_CALLS);
}

static void fail_product(int64_t m, int64_t n, int64_t k) {
    jm_operand operands[] = {{"a", ones(m, k)}, {"b", ones(k, n)}, {"d", ones(m, n)}};
    fail_each_call(
        &(jm_job){sizeof(jm_job), .operands = operands, .operand_count = 3, .kernel = "cuda_general"},
        (double)k);
}

static void with_a_copy_that_slices_share(void **state) {
    (void)state;
    fail_product(1100, 900, 1);
}

static void with_sums_carried_along_k(void **state) {
    (void)state;
    fail_product(2, 2, 90001);
}

/* The job lies on the device, and takes many slices. Its factors are one broadcast element. */
static void at_the_first_direct_launch(void **state) {
    (void)state;
    enum { SIDE = 1024, BATCH = 8 };
    jm_tensor one = ones(1, 1), result = ones(BATCH, SIDE * SIDE);
    fill(result.buffer, UNTOUCHED);
    jm_tensor factor = {
        .buffer = upload(one.buffer), .type = JM_F64, .rank = 3, .sizes = {BATCH, SIDE, SIDE}};
    jm_tensor d = factor;
    d.buffer = upload(result.buffer);
    d.strides[0] = SIDE * SIDE, d.strides[1] = SIDE, d.strides[2] = 1;
    jm_operand operands[] = {{"a", factor}, {"b", factor}, {"d", d}};
    jm_job job = {sizeof job, .operands = operands, .operand_count = 3, .kernel = "cuda_general"};
    jm_ticket ticket;
    *countdown = 1;
    assert_ok(jm_submit(queue, &job, &ticket));
    assert_int_equal(jm_wait(queue, ticket, -1, NULL), JM_ERROR_SYSTEM);
    assert_non_null(strstr(jm_error(), "launching a kernel"));
    copy_buffer(result.buffer, d.buffer);
    const double *values = jm_buffer_data(result.buffer);
    for (int i = 0; i < BATCH * SIDE * SIDE; i++)
        assert_true(values[i] == UNTOUCHED);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test_setup(with_a_copy_that_slices_share, find_countdown),
                                       cmocka_unit_test_setup(with_sums_carried_along_k, find_countdown),
                                       cmocka_unit_test_setup(at_the_first_direct_launch, find_countdown)};
    return RUN_ON_GPU(tests, argc, argv);
}
