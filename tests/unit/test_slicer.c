/* The slicer and the stager, on a device that is only memory. */
#include <stdlib.h>
#include <string.h>

#include "kernels/slicer/slicer.h"
#include "kernels/slicer/stager.h"
#include "tests/unit/cmocka.h"

static const struct ir_program stores_d = {.written = 1 << SLOT_D};

/* Of host operands in batches of 3 x 2: a by columns, b in VNNI and lacking the outer axis, and d with a gap
 * after each row, upside down. */
static struct problem product(int64_t m, int64_t n, int64_t k) {
    int64_t b_size = (k + 1) / 2 * 2 * n, d_size = m * (n + 1);
    return (struct problem){.is_product = true,
                            .sizes = {3, 2, [AXIS_ROW] = m, n, k},
                            .batch_count = 6,
                            .batch_rank = 2,
                            .operand_count = 3,
                            .program = &stores_d,
                            .operands = {{JM_U16, 1, 2, false, 1, m, {2 * m * k, m * k}},
                                         {JM_U16, 2, 2, false, 2 * n, 2, {0, b_size}},
                                         {JM_U16, 1, 2, false, -(n + 1), 1, {2 * d_size, d_size}}}};
}

static double most_terms;
static struct problem last_judged;

/* A start costs as much as a million terms, and tiles are 192 wide. */
static enum verdict judge(void *context, const struct slicing *slicing, struct slice_cost *cost) {
    (void)context;
    const struct problem *full = &slicing->full;
    double terms = (double)(full->batch_count * full->m * full->n) * (double)full->k;
    last_judged = *full;
    *cost = (struct slice_cost){(terms + 1e6) * 1e-12, 192, 192, true};
    return most_terms < 0 ? SLICE_REFUSED : terms <= most_terms ? SLICE_FITS : SLICE_TOO_LARGE;
}

static uint64_t lay_out_by_rows(const void *context, struct problem *slice, int slot) {
    (void)context;
    int64_t rows = axis_size(slice, row_axis(slice, slot)), pitch = slice->sizes[col_axis(slice, slot)] + 3;
    int64_t elements = rows * pitch;
    struct operand *copy = &slice->operands[slot];
    *copy = (struct operand){JM_U16, 1, 2, true, pitch, 1, {0}};
    for (int i = slice->batch_rank - 1; i >= 0; elements *= slice->batch_sizes[i--])
        copy->batch_strides[i] = elements;
    return elements * sizeof(uint16_t);
}

static const struct slicer plain = {.most_staged = 1 << 30, .lay_out = lay_out_densely, .judge = judge};
static const struct slicer tuned = {1 << 26, lay_out_densely, true, 1e10, 1e-3, .judge = judge};

static struct slicing sliced(const struct slicer *slicer, struct problem whole, double terms) {
    struct slicing slicing = {.whole = whole};
    most_terms = terms;
    assert_int_equal(slicer_run(slicer, &slicing), SLICE_FITS);
    assert_memory_equal(last_judged.sizes, slicing.full.sizes, sizeof last_judged.sizes);
    return slicing;
}

static void batches_are_divided_first_and_k_last(void **state) {
    (void)state;
    static const int64_t cases[][6] = {{6 << 24, 3, 2, 256, 256, 256},
                                       {2 << 24, 1, 2, 256, 256, 256},
                                       {1 << 23, 1, 1, 128, 256, 256},
                                       {1 << 20, 1, 1, 64, 64, 256},
                                       {1, 1, 1, 64, 64, 64}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        struct slicing slicing = sliced(&plain, product(256, 256, 256), (double)cases[i][0]);
        assert_memory_equal(slicing.size, &cases[i][1], 2 * sizeof(int64_t));
        assert_memory_equal(&slicing.size[AXIS_ROW], &cases[i][3], 3 * sizeof(int64_t));
    }
}

static void tuned_slices_keep_within_the_limits(void **state) {
    (void)state;
    for (int i = 0; i < 256; i++) {
        struct problem whole = product(777 << i % 4, 1001 << i / 4 % 4, 515 << i / 16 % 4 * 2);
        for (int slot = 0; slot < 3; slot++)
            whole.operands[slot].on_device = i / 64 > slot;
        struct slicing slicing = sliced(&tuned, whole, 1e10);
        const struct problem *full = &slicing.full;
        assert_true(full->batch_count * full->m * full->n * full->k <= 10000000000);
        assert_true(slicing.staged_bytes <= tuned.most_staged);
        assert_int_equal(slicing.staged_bytes == 0, i / 64 == 3);
        for (int axis = AXIS_ROW; axis < AXIS_COUNT; axis++)
            assert_true(slicing.parts[axis] == 1 || slicing.size[axis] % SLICE_GRANULE == 0);
    }
}

static void refusals_and_endless_jobs_are_told_apart(void **state) {
    (void)state;
    struct slicing slicing = {.whole = product(1 << 26, 1 << 26, 1 << 26)};
    most_terms = -1;
    assert_int_equal(slicer_run(&plain, &slicing), SLICE_REFUSED);
    most_terms = 1;
    assert_int_equal(slicer_run(&plain, &slicing), SLICE_TOO_LARGE);
}

/* d gets 10 results for each part. */
static struct problem reduced(int64_t m, int64_t n, int64_t k, int64_t part_width) {
    struct problem problem = product(m, n, k);
    problem.features = FEATURE_REDUCE;
    problem.reduced = 1 << SLOT_D;
    problem.part_width = part_width;
    problem.part_results = 10;
    return problem;
}

static void slices_divide_neither_a_part_nor_its_sums(void **state) {
    (void)state;
    for (int i = 0; i < 24; i++) {
        int64_t terms = (int64_t)FEWEST_REDUCED_ROWS * 320 * 1000 << i / 2;
        struct slicing slicing =
            sliced(i % 2 ? &tuned : &plain, reduced(777, 100001, 1000, 320), (double)terms);
        assert_int_equal(slicing.size[AXIS_SUMMED], 1000);
        assert_true(slicing.parts[AXIS_COLUMN] == 1 || slicing.size[AXIS_COLUMN] % 320 == 0);
        assert_true(slicing.full.m * slicing.full.n * slicing.full.k <= terms);
    }
    struct slicing slicing = {.whole = reduced(777, 100001, 1000, 320)};
    most_terms = FEWEST_REDUCED_ROWS * 320 * 1000 - 1;
    assert_int_equal(slicer_run(&plain, &slicing), SLICE_TOO_LARGE);
}

enum { M = 70, N = 67, K = 131, ROOM = 1 << 16, WINDOW = 1000, UNTOUCHED = 0x5555 };

struct lane {
    const struct slicing *slicing;
    struct slice slice;
    uint16_t host[3][ROOM], copies[3][ROOM], sums[ROOM];
    int calls, failing_call, launches, turns;
};

static uint16_t *element(uint16_t *data, const struct problem *problem, int slot, int64_t batch, int64_t row,
                         int64_t col) {
    const struct operand *operand = &problem->operands[slot];
    return data + batch_offset(problem, operand, batch) + element_offset(operand, row, col);
}

static uint16_t *host_data(struct lane *lane, int slot) {
    return lane->host[slot] + (slot == SLOT_D ? M * (N + 1) : 0);
}

static jm_status count_call(struct lane *lane, struct failure *failure) {
    return ++lane->calls == lane->failing_call ? FAIL(failure, JM_ERROR_SYSTEM, "call %d", lane->calls)
                                               : JM_OK;
}

/* Through windows that end in the middle of lines. */
static jm_status copy(void *context, int slot, bool uploads, struct failure *failure) {
    struct lane *lane = context;
    if (count_call(lane, failure))
        return failure->code;
    struct lines lines[2];
    lines_of(lane->slicing, &lane->slice, slot, (char *)host_data(lane, slot), lines);
    for (int64_t start = 0; start < (int64_t)lane->slicing->copy_bytes[slot]; start += WINDOW)
        for (int i = 0; i < 2; i++)
            lines_copy(&lines[i], (char *)lane->copies[slot] + start, start, start + WINDOW, uploads);
    assert_true(lines[0].has_ended && lines[1].has_ended);
    return JM_OK;
}

static uint16_t dot(uint16_t *a, uint16_t *b, const struct problem *problem, int64_t index) {
    int64_t batch = index / problem->n / problem->m, row = index / problem->n % problem->m;
    uint32_t sum = 0;
    for (int64_t i = 0; i < problem->k; i++)
        sum += (uint32_t)*element(a, problem, SLOT_A, batch, row, i) *
               *element(b, problem, SLOT_B, batch, i, index % problem->n);
    return (uint16_t)sum;
}

static uint16_t *result(uint16_t *d, const struct problem *problem, int64_t index) {
    int64_t row = index / problem->n;
    return element(d, problem, SLOT_D, row / problem->m, row % problem->m, index % problem->n);
}

static jm_status launch(void *context, struct failure *failure) {
    struct lane *lane = context;
    struct problem problem;
    slice_problem(lane->slicing, &lane->slice, &problem);
    lane->launches++;
    for (int64_t i = 0; i < problem.batch_count * problem.m * problem.n; i++) {
        uint16_t carried = lane->slice.origin[AXIS_SUMMED] ? lane->sums[i] : 0;
        lane->sums[i] = carried + dot(lane->copies[SLOT_A], lane->copies[SLOT_B], &problem, i);
        if (slice_ends_sums(lane->slicing, &lane->slice))
            *result(lane->copies[SLOT_D], &problem, i) = lane->sums[i];
    }
    return count_call(lane, failure);
}

static jm_status turn(void *context, struct failure *failure) {
    struct lane *lane = context;
    lane->turns++;
    return count_call(lane, failure);
}

static struct lane lane;

/* Runs every slice, and returns how many failed. */
static int run_all(const struct slicing *slicing, int failing_call, struct failure *failure) {
    static const struct stager stager = {copy, launch, turn, turn};
    lane = (struct lane){.slicing = slicing, .failing_call = failing_call};
    for (int i = 0; i < ROOM; i++) {
        lane.host[SLOT_A][i] = (uint16_t)random();
        lane.host[SLOT_B][i] = (uint16_t)random();
        lane.host[SLOT_D][i] = UNTOUCHED;
    }
    atomic_bool has_failed = false;
    int failures = 0;
    for (int64_t i = 0; i < slicing->count; i++) {
        lane.slice = slice_at(slicing, i);
        failures += stager_run(&stager, &lane, slicing, &lane.slice, &has_failed, failure) != JM_OK;
    }
    assert_int_equal(lane.turns, 2 * slicing->count);
    return failures;
}

static void assert_d_is_untouched(void) {
    for (int i = 0; i < ROOM; i++)
        assert_int_equal(lane.host[SLOT_D][i], UNTOUCHED);
}

static void staged_slices_make_the_product_and_write_nothing_else(void **state) {
    (void)state;
    const struct slicer by_rows = {.most_staged = 1 << 30, .lay_out = lay_out_by_rows, .judge = judge};
    const double terms[] = {4 * M * N * K, 2 * M * N * K, 1};
    for (int i = 0; i < 6; i++) {
        struct slicing slicing = sliced(i % 2 ? &by_rows : &plain, product(M, N, K), terms[i / 2]);
        struct failure failure;
        assert_int_equal(run_all(&slicing, 0, &failure), 0);
        assert_int_equal(slice_first_batch(&slicing, &lane.slice), i / 2 == 2 ? 5 : 4);
        for (int j = 0; j < 6 * M * N; j++) {
            uint16_t *d = result(host_data(&lane, SLOT_D), &slicing.whole, j);
            assert_int_equal(*d, dot(lane.host[SLOT_A], lane.host[SLOT_B], &slicing.whole, j));
            *d = UNTOUCHED;
        }
        assert_d_is_untouched();
    }
}

/* The second part has 3 columns, and so 3 results. */
static void a_slice_downloads_only_its_own_parts(void **state) {
    (void)state;
    struct slicing slicing = sliced(&plain, reduced(M, N, 1, 64), 64 * 64);
    assert_int_equal(slicing.parts[AXIS_COLUMN], 2);
    struct failure failure;
    lane = (struct lane){.slicing = &slicing};
    for (int i = 0; i < ROOM; i++)
        lane.host[SLOT_D][i] = UNTOUCHED;
    for (int64_t i = 0; i < slicing.count; i++) {
        lane.slice = slice_at(&slicing, i);
        for (int j = 0; j < ROOM; j++)
            lane.copies[SLOT_D][j] = lane.slice.origin[AXIS_COLUMN] / 64;
        assert_int_equal(copy(&lane, SLOT_D, false, &failure), JM_OK);
    }
    for (int j = 0; j < 6 * M * N; j++) {
        uint16_t *d = result(host_data(&lane, SLOT_D), &slicing.whole, j);
        assert_int_equal(*d, j % N < 13 ? j % N / 10 : UNTOUCHED);
        *d = UNTOUCHED;
    }
    assert_d_is_untouched();
}

/* A slice makes five calls, of which the fourth launches. The third slice ends its sums, and downloads. */
static void the_first_failure_stops_the_job(void **state) {
    (void)state;
    struct slicing slicing = sliced(&plain, product(M, N, K), 1);
    for (int call = 1; call <= 16; call++) {
        struct failure failure;
        assert_int_equal(run_all(&slicing, call, &failure), 1);
        assert_int_equal(strtol(failure.text + strlen("call"), NULL, 10), call);
        assert_int_equal(lane.launches, (call + 1) / 5);
        assert_d_is_untouched();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batches_are_divided_first_and_k_last),
        cmocka_unit_test(tuned_slices_keep_within_the_limits),
        cmocka_unit_test(refusals_and_endless_jobs_are_told_apart),
        cmocka_unit_test(staged_slices_make_the_product_and_write_nothing_else),
        cmocka_unit_test(slices_divide_neither_a_part_nor_its_sums),
        cmocka_unit_test(a_slice_downloads_only_its_own_parts),
        cmocka_unit_test(the_first_failure_stops_the_job)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
