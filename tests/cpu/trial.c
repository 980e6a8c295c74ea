#include "tests/cpu/trial.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/parts.h"
#include "kernels/expr/expr.h"
#include "proto/clock.h"
#include "tests/unit/cmocka.h"

const struct engine *vector_engines(void) {
    static const struct isa portable = ISA_NAMED(portable), avx2 = ISA_NAMED(avx2),
                            avx512 = ISA_NAMED(avx512);
    static const struct engine engines[] = {{&avx512, &avx512_microkernels.f32},
                                            {&avx2, &avx2_microkernels.f32},
                                            {&portable, &portable_microkernels.f32},
                                            {0}};
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        return engines;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? engines + 1 : engines + 2;
}

struct matrix matrix_new(const char *name, jm_type type, int64_t rows, int64_t columns,
                         bool is_column_major) {
    void *data = calloc(rows * columns, type_size(type));
    assert_non_null(data);
    return (struct matrix){name, type, rows, columns, is_column_major, data};
}

static struct ir_program *compile(const struct trial *trial, const struct problem *problem) {
    struct expr_operand operands[MAX_SLOTS];
    for (int i = 0; i < problem->operand_count; i++)
        operands[i] = (struct expr_operand){trial->matrices[i].name, trial->matrices[i].type};
    struct expr_source source = {trial->program, operands, problem->operand_count, .acc = problem->sum_type};
    struct ir_program *typed, *lowered;
    struct failure failure;
    if (expr_compile(&source, &typed, &failure) != JM_OK)
        fail_msg("%s", failure.text);
    assert_int_equal(ir_lower(typed, &lowered, &failure), JM_OK);
    free(typed);
    return lowered;
}

static struct operand operand_of(const struct matrix *matrix) {
    return (struct operand){.type = matrix->type,
                            .packed_rows = 1,
                            .row_stride = matrix->rows > 1 ? place_in(matrix, 1, 0) : 0,
                            .col_stride = matrix->columns > 1 ? place_in(matrix, 0, 1) : 0};
}

struct problem problem_of(const struct trial *trial) {
    struct problem problem = {.is_product = trial->k,
                              .m = trial->m,
                              .n = trial->n,
                              .k = trial->k,
                              .batch_count = 1,
                              .features = trial->features,
                              .part_results = 1};
    if (problem.is_product)
        problem.sum_type = type_of_sum(trial->matrices[SLOT_A].type, trial->matrices[SLOT_B].type);
    for (; trial->matrices[problem.operand_count].type; problem.operand_count++)
        problem.operands[problem.operand_count] = operand_of(&trial->matrices[problem.operand_count]);
    problem.program = compile(trial, &problem);
    for (uint32_t i = 0; i < problem.program->node_count; i++)
        problem.part_results = MAX(problem.part_results, problem.program->nodes[i].k);
    for (int slot = 0; slot < problem.operand_count; slot++) {
        const struct matrix *matrix = &trial->matrices[slot];
        if (slot_is_written(&problem, slot) &&
            (trial->features & FEATURE_REDUCE || matrix->columns < trial->n))
            problem.reduced |= 1U << slot;
        if (problem.program->tables >> slot & 1)
            problem.table_rows[slot] = matrix->rows;
    }
    problem.part_width = trial->part_width                  ? trial->part_width
                         : trial->features & FEATURE_REDUCE ? choose_part_width(&problem)
                                                            : trial->n;
    return problem;
}

/* The state starts as rubbish, and is no larger than the schedule says. */
void run_items(const struct work *work, const struct schedule *schedule, bool pauses, struct report *report) {
    static _Alignas(CACHE_LINE) struct scratch scratch;
    static _Alignas(CACHE_LINE) char sums[SUMS_BYTES];
    char *state = aligned_alloc(CACHE_LINE, MAX(schedule->state_bytes, CACHE_LINE));
    memset(state, 0x7f, schedule->state_bytes);
    for (int64_t item = 0; item < schedule->items; item++) {
        struct cursor cursor = {.item = item, .sums = sums, .state = state};
        while (run_pass(work, &cursor, &scratch, pauses ? 0 : 1000 * SECOND) < 1)
            report->pauses += cursor.actions_done > 0;
    }
    free(state);
}

struct report run_trial(const struct trial *trial) {
    struct problem problem = problem_of(trial);
    struct engine engine = {trial->engine.isa, problem.is_product ? trial->engine.microkernel : NULL};
    struct machine machine = {MAX(trial->threads, 1), MAX(trial->threads, 1), MIB};
    struct report report = {0};
    if (nest_estimate(&engine, &machine, &problem, report.reason, sizeof report.reason) < 0)
        fail_msg("%s", report.reason);
    struct arguments arguments = {0};
    for (int slot = 0; slot < problem.operand_count; slot++)
        arguments.data[slot] = trial->matrices[slot].data;
    atomic_bool met_bad_index = false;
    struct nest *nest = nest_new(&engine, &machine, &problem);
    run_items(&(struct work){nest, &arguments, .met_bad_index = &met_bad_index}, nest_schedule(nest),
              trial->pauses, &report);
    report.met_bad_index = met_bad_index;
    nest_free(nest);
    free((void *)problem.program);
    return report;
}

void free_trial(struct trial *trial) {
    for (struct matrix *matrix = trial->matrices; matrix->type; matrix++)
        free(matrix->data);
}
