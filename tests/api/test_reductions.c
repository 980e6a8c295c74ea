/* Reductions and lookups whose right values are known: very long rows, bad indices, and the memory they take.
 */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/api/client.h"

enum { HUGE_LENGTH = 100000000 };

static jm_tensor repeated(int first, int64_t rows, int64_t columns) {
    jm_tensor tensor = floats_at(first, rows, columns);
    tensor.strides[0] = tensor.strides[1] = 0;
    return tensor;
}

static jm_tensor new_matrix(jm_type type, int64_t rows, int64_t columns) {
    jm_buffer *buffer = NULL;
    assert_ok(jm_buffer_host(connection, rows * columns * jm_type_size(type), &buffer));
    return jm_matrix(buffer, 0, type, rows, columns);
}

static void a_sum_of_many_ones_is_exact(void **state) {
    (void)state;
    const struct {
        const char *program;
        int64_t rows, columns;
    } sums[] = {{"y = row_sum(x)", 1, HUGE_LENGTH},
                {"y = col_sum(x)", HUGE_LENGTH, 1},
                {"y = col_sum(row_sum(x))", 10000, HUGE_LENGTH / 10000}};
    for (size_t i = 0; i < sizeof sums / sizeof *sums; i++) {
        floats[0] = 0;
        assert_ok(run(APPLY(sums[i].program, OPERANDS({"x", repeated(1, sums[i].rows, sums[i].columns)},
                                                      {"y", floats_at(0, 1, 1)}))));
        assert_int_equal((int64_t)floats[0], HUGE_LENGTH);
    }
}

/* Untouched pages read as zeros. */
static void a_huge_row_has_its_extremes_found(void **state) {
    (void)state;
    jm_tensor x = new_matrix(JM_S8, 1, HUGE_LENGTH), top = new_matrix(JM_S64, 1, 4),
              least = new_matrix(JM_S64, 1, 1);
    int8_t *values = jm_buffer_data(x.buffer);
    values[HUGE_LENGTH - 1] = 9;
    values[77777777] = values[(1 << 24) + 1] = 5;
    values[88888889] = values[HUGE_LENGTH - 2] = -3;
    assert_ok(run(APPLY("top = row_argtop(x, 4); least = row_argmin(x)",
                        OPERANDS({"x", x}, {"top", top}, {"least", least}))));
    const int64_t wanted[] = {HUGE_LENGTH - 1, (1 << 24) + 1, 77777777, 0};
    assert_memory_equal(jm_buffer_data(top.buffer), wanted, sizeof wanted);
    assert_int_equal(*(int64_t *)jm_buffer_data(least.buffer), 88888889);
}

static void empty_rows_sum_to_zero_and_have_no_maximum(void **state) {
    (void)state;
    jm_tensor x = floats_at(0, 2, 0);
    assert_ok(run(APPLY("y = row_sum(x); mean = row_mean(x); log_sum = row_logsumexp(x)",
                        OPERANDS({"x", x}, {"y", floats_at(10, 2, 1)}, {"mean", floats_at(12, 2, 1)},
                                 {"log_sum", floats_at(14, 2, 1)}))));
    for (int row = 0; row < 2; row++)
        assert_true(floats[10 + row] == 0 && isnan(floats[12 + row]) && floats[14 + row] == -INFINITY);
    assert_fails(run(APPLY("y = row_max(x)", OPERANDS({"x", x}, {"y", floats_at(10, 2, 1)}))),
                 JM_ERROR_INVALID, "no columns");
}

enum { TABLE_ROWS = 100, WIDTH = 16, LOOKUPS = 20000 };

struct lookup {
    jm_tensor table, ids, y;
};

/* Element j of the table's row i is WIDTH * i + j. */
static struct lookup new_lookup(jm_type index_type, bool on_device) {
    struct lookup lookup = {floats_at(0, TABLE_ROWS, WIDTH), new_matrix(index_type, LOOKUPS, 1),
                            new_matrix(JM_F32, LOOKUPS, WIDTH)};
    if (on_device)
        assert_ok(jm_buffer_constant(queue, floats, sizeof(float[TABLE_ROWS][WIDTH]), &lookup.table.buffer));
    return lookup;
}

static jm_ticket submit_lookup(jm_queue *on, const struct lookup *lookup) {
    jm_ticket ticket = 0;
    assert_ok(jm_submit(on,
                        APPLY("y = take(table, ids)",
                              OPERANDS({"table", lookup->table}, {"ids", lookup->ids}, {"y", lookup->y})),
                        &ticket));
    return ticket;
}

static float last_taken(const struct lookup *lookup) {
    return ((const float *)jm_buffer_data(lookup->y.buffer))[LOOKUPS * WIDTH - 1];
}

static void a_bad_index_fails_its_job_alone(void **state) {
    (void)state;
    static const struct {
        jm_type type;
        int64_t index;
    } bad[] = {{JM_S64, TABLE_ROWS}, {JM_S64, -TABLE_ROWS - 1},  {JM_S64, INT64_MIN},
               {JM_S64, INT64_MAX},  {JM_S64, INT64_C(1) << 32}, {JM_S64, INT64_C(1) << 58},
               {JM_U64, -1},         {JM_U32, UINT32_MAX},       {JM_U8, UINT8_MAX}};
    jm_queue *other = NULL;
    assert_ok(jm_queue_open(connection, NULL, &other));
    for (size_t i = 0; i < 2 * sizeof bad / sizeof *bad; i++) {
        struct lookup wrong = new_lookup(bad[i / 2].type, i % 2), right = new_lookup(bad[i / 2].type, i % 2);
        size_t size = jm_type_size(wrong.ids.type);
        char *last = (char *)jm_buffer_data(wrong.ids.buffer) + (LOOKUPS - 1) * size;
        memcpy(last, &bad[i / 2].index, size);
        jm_ticket failing = submit_lookup(queue, &wrong), beside = submit_lookup(other, &right);
        assert_fails(jm_wait(queue, failing, -1, NULL), JM_ERROR_INVALID, "outside its table");
        assert_ok(jm_wait(other, beside, -1, NULL));
        assert_true(last_taken(&right) == WIDTH - 1);

        memcpy(last, &(int64_t){wrong.ids.type == JM_S64 ? -1 : TABLE_ROWS - 1}, size);
        assert_ok(jm_wait(queue, submit_lookup(queue, &wrong), -1, NULL));
        assert_true(last_taken(&wrong) == TABLE_ROWS * WIDTH - 1);
    }
}

/* A job that checked an index and then read it again would bring in what lies beyond the table, or crash. */
static void an_index_may_change_while_its_job_runs(void **state) {
    (void)state;
    static const int64_t wild[] = {TABLE_ROWS, INT64_C(1) << 44};
    struct lookup lookup = new_lookup(JM_S64, false);
    volatile int64_t *index = (int64_t *)jm_buffer_data(lookup.ids.buffer) + LOOKUPS - 1;
    for (int round = 0; round < 100; round++) {
        jm_ticket ticket = submit_lookup(queue, &lookup);
        jm_status status = JM_PENDING;
        for (; status == JM_PENDING; status = jm_wait(queue, ticket, 0, NULL))
            for (int i = 0; i < 1000; i++)
                *index = i % 2 ? 1 : wild[round % 2];
        if (status)
            assert_fails(status, JM_ERROR_INVALID, "outside its table");
        else
            assert_true(last_taken(&lookup) == WIDTH - 1 || last_taken(&lookup) == 2 * WIDTH - 1);
    }
    assert_ok(jm_wait(queue, submit_lookup(queue, &lookup), -1, NULL));
    assert_true(last_taken(&lookup) == 2 * WIDTH - 1);
}

static int64_t worker_peak_bytes(void) {
    char path[32], line[128] = "";
    snprintf(path, sizeof path, "/proc/%d/status", daemon_totals().worker);
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    while (strncmp(line, "VmHWM:", 6) != 0)
        assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    return strtoll(line + 6, NULL, 10) << 10;
}

/* Its 2^27 sums would take 512 MiB. a's rows and b's columns count up from 0, so acc is row * col. */
static void a_reduced_product_is_never_stored(void **state) {
    (void)state;
    enum { M = 1 << 12, N = 1 << 15, K = 3, SCRATCH = 256 << 20 };
    jm_tensor best = new_matrix(JM_S64, M, K), least = new_matrix(JM_F32, 1, N);
    int64_t before = worker_peak_bytes();
    assert_ok(run(GEMM(.program = "best = row_argtop(-acc, 3); least = col_min(row_max(acc) - acc + col)",
                       OPERANDS({"a", floats_at(0, M, 1)}, {"b", floats_at(0, 1, N)}, {"best", best},
                                {"least", least}))));
    assert_in_range(worker_peak_bytes() - before, 0, SCRATCH);
    for (int i = 0; i < M * K; i++)
        assert_int_equal(((const int64_t *)jm_buffer_data(best.buffer))[i], i % K);
    assert_memory_equal(jm_buffer_data(least.buffer), floats, N * sizeof(float));
}

int main(void) {
    const struct CMUnitTest tests[] = {CLIENT_TEST(a_reduced_product_is_never_stored),
                                       CLIENT_TEST(a_sum_of_many_ones_is_exact),
                                       CLIENT_TEST(a_huge_row_has_its_extremes_found),
                                       CLIENT_TEST(empty_rows_sum_to_zero_and_have_no_maximum),
                                       CLIENT_TEST(a_bad_index_fails_its_job_alone),
                                       CLIENT_TEST(an_index_may_change_while_its_job_runs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
