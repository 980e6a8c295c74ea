/* What the blocking promises the loop nest, for every kernel, on machines larger than this one. */
#include <stdlib.h>

#include "kernels/cpu/amx.h"
#include "kernels/cpu/nest.h"
#include "kernels/cpu/parts.h"
#include "tests/unit/cmocka.h"

static const struct isa isa = ISA_NAMED(portable);

static const struct {
    const struct microkernel *kernel;
    jm_type type;
} pairings[] = {
    {&amx_bf16, JM_BF16},
    {&amx_bf16, JM_E4M3},
    {&amx_int8, JM_S8},
    {&amx_split, JM_F32},
    {&avx512_vnni, JM_U8},
    {&avx2_vnni, JM_S8},
    {&avx512_bf16, JM_BF16},
    {&avx512_microkernels.f32, JM_F32},
    {&avx512_microkernels.f32, JM_C32},
    {&avx512_microkernels.f64, JM_C128},
    {&avx512_microkernels.f32_dot, JM_F16},
    {&avx2_microkernels.f64_dot, JM_F64},
    {&avx2_microkernels.s16, JM_S8},
    {&portable_microkernels.s64, JM_S16},
    {&portable_microkernels.f64, JM_C128},
};

static unsigned seed = 1;

static int64_t random_size(int most_bits) {
    int bits = rand_r(&seed) % most_bits;
    return 1 + ((int64_t)rand_r(&seed) << 31 | rand_r(&seed)) % (INT64_C(2) << bits);
}

static struct operand random_operand(jm_type type, int64_t rows, int64_t columns) {
    int order = rand_r(&seed) % 5;
    return (struct operand){.type = type,
                            .packed_rows = 1,
                            .row_stride = order < 2 ? columns : order < 4,
                            .col_stride = order < 2   ? 1
                                          : order < 4 ? rows
                                                      : 0};
}

static struct problem random_problem(const struct microkernel *kernel, jm_type type) {
    static const struct ir_program empty;
    struct problem problem = {.is_product = true, .sum_type = type_of_sum(type, type), .program = &empty};
    problem.shortcut = SHORTCUT_SCALE;
    problem.m = random_size(rand_r(&seed) % 8 ? 14 : 26);
    problem.n = random_size(rand_r(&seed) % 8 ? 14 : 26);
    problem.k = random_size(rand_r(&seed) % 8 ? 14 : 58);
    problem.batch_count = rand_r(&seed) % 2 ? 1 : random_size(8);
    problem.operands[SLOT_A] = random_operand(type, problem.m, problem.k);
    problem.operands[SLOT_B] = random_operand(type, problem.k, problem.n);
    problem.operands[SLOT_D] = random_operand(problem.sum_type, problem.m, problem.n);
    if (kernel->style != STYLE_DOT && kernel->style != STYLE_SPLIT && rand_r(&seed) % 4 == 0) {
        int tiles = uses_tiles(kernel) ? 2 : 1;
        problem.tile_m = 1 + rand_r(&seed) % (kernel->rows / tiles);
        problem.tile_n = 1 + rand_r(&seed) % (kernel->columns / 2);
        problem.tile_k = 1 + rand_r(&seed) % 32;
    }
    return problem;
}

static void check_blocking(const struct blocking *blocking, const struct microkernel *kernel,
                           const struct machine *machine) {
    int64_t words = padded_words_in(&blocking->a, blocking->chunk_depth);
    int64_t slivers = divide_up(blocking->block_columns, blocking->tile_columns);
    int64_t b_rows = kernel->style == STYLE_DOT ? blocking->block_columns : slivers * words;
    assert_in_range(blocking->chunk_depth, 1, MAX_DEPTH);
    assert_in_range(b_rows * blocking->b_pitch, 1, B_CHUNK_BYTES);
    assert_in_range(blocking->strip_rows * blocking->a_pitch, 1, STRIP_BYTES);
    assert_in_range(blocking->strip_rows * blocking->sums_pitch, 1, STRIP_BYTES);
    assert_in_range(blocking->block_columns * blocking->b.parts * blocking->b.word_size, 1, MAX_B_ROW);
    if (blocking->chunks > 1)
        assert_in_range(blocking->block_rows * blocking->sums_pitch, 1, SUMS_BYTES);
    assert_in_range(blocking->schedule.shared_bytes, 0, 32 * MIB);
    assert_in_range(blocking->schedule.threads, 1, MIN(machine->threads, blocking->schedule.items));
    assert_true(blocking->k_parts == 1 || blocking->schedule.threads > 1);

    double pass_products = (double)blocking->block_rows * blocking->block_columns * (double)words;
    assert_true(pass_products / kernel->speed / CYCLES_PER_SECOND < 5e-3);
}

static void test_every_blocking_fits_the_scratch_and_keeps_passes_short(void **state) {
    (void)state;
    for (int i = 0; i < 30000; i++) {
        size_t which = i % (sizeof pairings / sizeof *pairings);
        struct engine engine = {&isa, pairings[which].kernel};
        struct machine machine = {.threads = (int)random_size(8), .l2_bytes = 256 * KIB << rand_r(&seed) % 5};
        machine.short_job_threads = (int)MAX(1, machine.threads - 2);
        struct problem problem = random_problem(engine.microkernel, pairings[which].type);
        struct blocking blocking;
        block_product(&blocking, &engine, &machine, &problem);
        check_blocking(&blocking, engine.microkernel, &machine);
    }
}

/* A top, a logsumexp or a maximum of acc. */
static void give_reduction(struct problem *problem, struct ir_program *program) {
    const enum ir_reduction kinds[] = {REDUCE_TOP, REDUCE_LOGSUMEXP, REDUCE_MAX};
    const enum ir_reduction kind = kinds[rand_r(&seed) % 3];
    const jm_type type = type_part(problem->sum_type);
    const int k = kind == REDUCE_TOP ? (int)random_size(12) : 1;
    *program = (struct ir_program){.written = 1 << SLOT_D, .reduction_count = 1, .node_count = 3};
    program->nodes[0] = (struct ir_node){IR_ACC, .type = type};
    program->nodes[1] = (struct ir_node){IR_REDUCE, type, .argument_count = 1, .reduction = kind, .k = k};
    program->nodes[2] = (struct ir_node){IR_STORE, type, SLOT_D, .arguments = {1}, .argument_count = 1};
    problem->program = program;
    problem->shortcut = SHORTCUT_NONE;
    problem->tile_m = problem->tile_n = problem->tile_k = 0;
    problem->n = MAX(problem->n, k);
    problem->features = FEATURE_REDUCE;
    problem->reduced = 1 << SLOT_D;
    problem->part_results = k;
    problem->part_width = choose_part_width(problem);
}

static void check_parts(const struct blocking *blocking, const struct problem *problem) {
    const struct outline outline = outline_of(problem);
    assert_true(problem->part_width >= problem->n || (problem->part_width % PART_GRANULE == 0 &&
                                                      problem->part_width >= 2 * problem->part_results));
    assert_int_equal(blocking->k_parts, 1);
    assert_int_equal(blocking->blocks_per_item % blocking->blocks_per_part, 0);
    assert_true(outline.stage_count == 1 || (blocking->blocks_per_part == 1 && !blocking->transposed));
    int held_rows = blocking->transposed ? blocking->block_columns : blocking->block_rows;
    assert_in_range(held_rows * outline.row_bytes, 1, 4 * MIB);
}

static void test_products_that_are_reduced_fit_too(void **state) {
    (void)state;
    struct ir_program *program = malloc(sizeof *program + 3 * sizeof(struct ir_node));
    for (int i = 0; i < 10000; i++) {
        size_t which = i % (sizeof pairings / sizeof *pairings);
        struct engine engine = {&isa, pairings[which].kernel};
        if (engine.microkernel->style == STYLE_DOT || engine.microkernel->style == STYLE_SPLIT)
            continue;
        struct machine machine = {.threads = (int)random_size(8), .l2_bytes = 256 * KIB << rand_r(&seed) % 5};
        struct problem problem = random_problem(engine.microkernel, pairings[which].type);
        give_reduction(&problem, program);
        assert_null(objection_to(&engine, &problem));
        struct blocking blocking;
        block_product(&blocking, &engine, &machine, &problem);
        check_blocking(&blocking, engine.microkernel, &machine);
        check_parts(&blocking, &problem);
    }
    free(program);
}

/* A pass that outlasted the hang timeout would cost every client the worker. */
static void test_the_costliest_program_gets_one_tile_a_pass(void **state) {
    (void)state;
    struct ir_program *program = calloc(1, sizeof *program + IR_MAX_NODES * sizeof(struct ir_node));
    while (program->node_count < IR_MAX_NODES)
        program->nodes[program->node_count++].op = IR_FMOD;
    for (int i = 0; i < 1000; i++) {
        size_t which = i % (sizeof pairings / sizeof *pairings);
        struct engine engine = {&isa, pairings[which].kernel};
        struct machine machine = {.threads = 1, .short_job_threads = 1, .l2_bytes = MIB};
        struct problem problem = random_problem(engine.microkernel, pairings[which].type);
        problem.shortcut = SHORTCUT_NONE;
        problem.program = program;
        struct blocking blocking;
        block_product(&blocking, &engine, &machine, &problem);
        int64_t elements = blocking.blocks_per_item * blocking.block_rows * blocking.block_columns;
        assert_in_range(elements, 1, MAX(blocking.tile_rows * blocking.tile_columns, 8));
    }
    free(program);
}

static struct problem dense_problem(jm_type type, int64_t m, int64_t n, int64_t k) {
    struct problem problem = random_problem(&avx512_microkernels.f32_dot, type);
    problem.m = m;
    problem.n = n;
    problem.k = k;
    problem.batch_count = 1;
    for (int slot = SLOT_A; slot <= SLOT_D; slot++) {
        problem.operands[slot].row_stride = slot == SLOT_A ? k : n;
        problem.operands[slot].col_stride = 1;
    }
    return problem;
}

static struct blocking blocking_on(int threads, const struct microkernel *kernel, struct problem problem) {
    struct blocking blocking;
    block_product(&blocking, &(struct engine){&isa, kernel}, &(struct machine){threads, threads - 2, 2 * MIB},
                  &problem);
    return blocking;
}

static void test_few_rows_stream_a_large_b_on_every_thread(void **state) {
    (void)state;
    const struct microkernel *kernels[] = {&avx512_microkernels.f32, &avx2_microkernels.f32};
    for (int i = 0; i < 8; i++) {
        const int threads = i % 2 ? 12 : 16, rows = i < 4 ? 1 : 4;
        struct blocking blocking =
            blocking_on(threads, kernels[i / 2 % 2], dense_problem(JM_F32, rows, 5000, 5000));
        assert_true(blocking.streams_b && !blocking.prefetches);
        assert_int_equal(blocking.schedule.threads, threads);
    }
}

static void test_threads_of_a_short_job_do_not_share_the_cache_lines_of_narrow_rows(void **state) {
    (void)state;
    struct problem problem = dense_problem(JM_F32, 240, 100, 150);
    problem.operands[SLOT_B].row_stride = 1;
    problem.operands[SLOT_B].col_stride = problem.k;
    struct blocking blocking = blocking_on(12, &avx512_microkernels.f32, problem);
    assert_true(blocking.schedule.threads > 1 && !blocking.transposed);
    assert_int_equal(blocking.column_blocks, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_blocking_fits_the_scratch_and_keeps_passes_short),
        cmocka_unit_test(test_products_that_are_reduced_fit_too),
        cmocka_unit_test(test_few_rows_stream_a_large_b_on_every_thread),
        cmocka_unit_test(test_threads_of_a_short_job_do_not_share_the_cache_lines_of_narrow_rows),
        cmocka_unit_test(test_the_costliest_program_gets_one_tile_a_pass)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
