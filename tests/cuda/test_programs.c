/* Generated programs and large products, in jobs that are sliced, streamed or transposed. Needs a GPU. */
#include "tests/cuda/paired_shapes.h"
#include "tests/cuda/trial.h"

static void slices_know_their_coordinates(void **state) {
    (void)state;
    for (enum layout layout = BY_ROWS; layout <= BY_COLS; layout++) {
        struct trial trial = {1300,
                              900,
                              0,
                              {2, 3},
                              JM_F32,
                              .layouts = {0, 0, ODD_ROWS, layout},
                              .on_host = 15,
                              .program = "d = c + row - 3*col + 7*batch"};
        run_trial(&trial);
        trial.k = 700;
        trial.program = "d = acc*c + row - 3*col + 7*batch";
        run_trial(&trial);
    }
}

static void the_program_sees_the_whole_sum_once(void **state) {
    (void)state;
    run_trial(
        &(struct trial){70, 130, 150001, .type = JM_S8, .d_type = JM_S32, .program = "d += abs(acc) ^ c"});
    run_trial(
        &(struct trial){70, 130, 150001, .type = JM_F64, .on_host = 15, .program = "d += abs(acc) * c"});
}

static void tensor_kernels_take_streamed_slices(void **state) {
    (void)state;
    static const jm_type types[] = {JM_BF16, JM_F64, JM_E4M3, JM_C64};
    for (int i = 0; i < 4; i++)
        run_trial(&(struct trial){2500 + i, 2050, 3000 + i, .type = types[i], .layouts = {i, 3 - i, i, i},
                                  .on_host = 15});
}

static void pairs_of_tiles_overhang_the_edges(void **state) {
    (void)state;
    for (size_t i = 0; i < PAIRED_SHAPE_COUNT; i++) {
        struct test_shape shape = paired_shapes[i].shape;
        struct trial trial = {
            shape.m,
            shape.n,
            shape.k,
            .type = shape.type,
            .d_type = result_type(shape.type),
            .layouts = {shape.a_by_cols ? BY_COLS : BY_ROWS, shape.b_by_cols ? BY_COLS : BY_ROWS},
            .kernel = paired_kernel(shape.type),
            .omits_c = true};
        run_trial(&trial);
        trial.omits_c = false;
        trial.program = i < 2 ? "d = acc*c" : NULL;
        run_trial(&trial);
    }
}

static void a_program_reads_aligned_operands_up_to_their_edges(void **state) {
    (void)state;
    static const int64_t sizes[][2] = {{1, 8}, {3, 72}, {77, 200}, {2051, 2056}};
    for (int i = 0; i < 4; i++)
        run_trial(
            &(struct trial){sizes[i][0], sizes[i][1], 256, {2, 1}, JM_BF16, .program = "d += silu(acc) * c"});
}

static void beta_times_c_wraps_in_the_type_of_c(void **state) {
    (void)state;
    jm_buffer *buffer;
    assert_ok(jm_buffer_host(connection, 3 * sizeof(uint32_t), &buffer));
    uint32_t *values = jm_buffer_data(buffer);
    values[0] = 3;
    values[1] = (UINT32_C(1) << 31) + 5;
    jm_operand operands[] = {{"a", jm_matrix(buffer, 0, JM_U32, 1, 1)},
                             {"b", jm_matrix(buffer, 0, JM_U32, 1, 1)},
                             {"c", jm_matrix(buffer, 4, JM_U32, 1, 1)},
                             {"d", jm_matrix(buffer, 8, JM_U32, 1, 1)}};
    const jm_scalar beta = {"beta", {JM_INTEGER, {.integer = 2}, 0}};
    run_job(&(jm_job){sizeof(jm_job), .operands = operands, .operand_count = 4, .scalars = &beta,
                      .scalar_count = 1});
    assert_int_equal(values[2], 3 * 3 + 2 * 5);
}

/* Leaves about 600 MiB free, and multiplies 1,100 MiB of host operands. */
static void operands_may_exceed_the_free_memory(void **state) {
    (void)state;
    enum { MOST_BUFFERS = 4096, SPARED = 4 };
    const uint64_t size = 128 << 20;
    jm_buffer *buffers[MOST_BUFFERS];
    int count = 0;
    while (count < MOST_BUFFERS && jm_buffer_device(queue, size, &buffers[count]) == JM_OK)
        count++;
    assert_in_range(count, SPARED, MOST_BUFFERS - 1);
    for (int i = 0; i < SPARED; i++)
        jm_buffer_free(buffers[--count]);
    run_trial(&(struct trial){1000, 5000, 24000, .type = JM_F64, .on_host = 15, .omits_c = true});
    while (count > 0)
        jm_buffer_free(buffers[--count]);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(slices_know_their_coordinates),
                                       cmocka_unit_test(the_program_sees_the_whole_sum_once),
                                       cmocka_unit_test(tensor_kernels_take_streamed_slices),
                                       cmocka_unit_test(pairs_of_tiles_overhang_the_edges),
                                       cmocka_unit_test(a_program_reads_aligned_operands_up_to_their_edges),
                                       cmocka_unit_test(beta_times_c_wraps_in_the_type_of_c),
                                       cmocka_unit_test(operands_may_exceed_the_free_memory)};
    return RUN_ON_GPU(tests, argc, argv);
}
