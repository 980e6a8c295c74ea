/* Faults of ordering within a kernel spoil one product in thousands, and only on real hardware. */
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/elements.h"
#include "kernels/reference/random.h"
#include "tests/cuda/trial.h"

enum { SIDE = 8192, PANEL = 128, ROUNDS = 100 };

/* Every sum of their products is exact. */
static void fill_with_small_integers(jm_type type, char *values, size_t count) {
    int8_t *integers = malloc(count);
    for (size_t i = 0; i < count; i++)
        integers[i] = (int8_t)((int)(random_bits(1, i) % 9) - 4);
    elements_convert(type, values, JM_S8, integers, count);
    free(integers);
}

static jm_tensor block(jm_buffer *matrix, jm_type type, int64_t row, int64_t column, int64_t rows,
                       int64_t columns) {
    return (jm_tensor){matrix,   (row * SIDE + column) * type_size(type), type, JM_PLAIN, 2, {rows, columns},
                       {SIDE, 1}};
}

/* A Cholesky factorisation's product, which is split along K, so that some warps store while others load. */
static jm_ticket update_panel(jm_buffer *matrix, jm_type type, jm_precision precision, int64_t done,
                              int sign) {
    jm_tensor panel = block(matrix, type, done, done, PANEL, SIDE - done);
    jm_operand operands[] = {{"a", jm_transposed(block(matrix, type, 0, done, done, PANEL))},
                             {"b", block(matrix, type, 0, done, done, SIDE - done)},
                             {"c", panel},
                             {"d", panel}};
    jm_scalar scalars[] = {{"alpha", {JM_REAL, {sign}, 0}}, {"beta", {JM_REAL, {1}, 0}}};
    jm_job job = {sizeof job,         JM_GEMM,           .operands = operands,  .operand_count = 4,
                  .scalars = scalars, .scalar_count = 2, .precision = precision};
    jm_ticket ticket;
    assert_ok(jm_submit(queue, &job, &ticket));
    return ticket;
}

static void add_and_subtract(jm_type type, jm_precision precision) {
    size_t line = SIDE * type_size(type), bytes = SIDE * line;
    jm_buffer *before, *after;
    assert_ok(jm_buffer_host(connection, bytes, &before));
    assert_ok(jm_buffer_host(connection, bytes, &after));
    fill_with_small_integers(type, jm_buffer_data(before), (size_t)SIDE * SIDE);
    jm_buffer *matrix = upload(before);
    jm_ticket last = 0;
    for (int round = 0; round < ROUNDS; round++)
        for (int64_t done = PANEL; done < SIDE; done += PANEL) {
            update_panel(matrix, type, precision, done, -1);
            last = update_panel(matrix, type, precision, done, 1);
        }
    assert_ok(jm_wait(queue, last, -1, NULL));
    copy_buffer(after, matrix);
    const char *wanted = jm_buffer_data(before), *found = jm_buffer_data(after);
    for (size_t row = 0; row < SIDE; row++)
        if (memcmp(wanted + row * line, found + row * line, line) != 0)
            fail_msg("%s: row %zu has changed", type_name(type), row);
    jm_buffer_free(matrix);
    jm_buffer_free(after);
    jm_buffer_free(before);
}

static void f64_products_cancel_exactly(void **state) {
    (void)state;
    add_and_subtract(JM_F64, JM_PRECISION_FULL);
}

static void f32_products_cancel_exactly(void **state) {
    (void)state;
    add_and_subtract(JM_F32, JM_PRECISION_FULL);
    add_and_subtract(JM_F32, JM_PRECISION_TF32);
    add_and_subtract(JM_F32, JM_PRECISION_SPLIT);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(f64_products_cancel_exactly),
                                       cmocka_unit_test(f32_products_cancel_exactly)};
    return RUN_ON_GPU(tests, argc, argv);
}
