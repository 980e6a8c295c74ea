/* Passes that are given no time pause as often as they can. That must change no bit, and leave little work
 * and few page faults between two pauses. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "kernels/cpu/driver.h"
#include "kernels/cpu/nest.h"
#include "kernels/expr/expr.h"
#include "proto/clock.h"
#include "tests/unit/cmocka.h"

enum { PAGE = 4096 };

static const struct isa isa = ISA_NAMED(portable);

struct trial {
    const struct microkernel *kernel; /* NULL: an apply job on d */
    jm_type type, result;
    int64_t batches, m, n, k;
    int spread_slot; /* the operand with an element on each page, or -1 */
    int threads;
    const char *program; /* NULL: d = alpha*acc */
};

struct outcome {
    char *d;
    size_t d_bytes;
    int64_t calls, most_faults;
};

static struct ir_program *compile(const struct trial *trial, jm_type sum_type) {
    const struct expr_operand operands[] = {{NULL, trial->type}, {NULL, trial->type}, {"d", trial->result}};
    const struct expr_scalar alpha = {"alpha", NUMBER_NATURAL};
    struct expr_source source = {.text = trial->program ? trial->program : "d = alpha*acc",
                                 .acc = sum_type,
                                 .operands = operands,
                                 .operand_count = 3,
                                 .scalars = &alpha,
                                 .scalar_count = !trial->program};
    struct ir_program *typed, *lowered;
    struct failure failure;
    assert_int_equal(expr_compile(&source, &typed, &failure), JM_OK);
    assert_int_equal(ir_lower(typed, &lowered, &failure), JM_OK);
    free(typed);
    return lowered;
}

/* Returns its bytes. A spread operand is left untouched. */
static size_t make_operand(const struct trial *trial, int slot, struct operand *operand, char **data) {
    jm_type type = slot == SLOT_D ? trial->result : trial->type;
    int64_t rows = slot == SLOT_B ? trial->k : trial->m, columns = slot == SLOT_A ? trial->k : trial->n;
    int64_t stride = slot == trial->spread_slot ? PAGE / type_size(type) : 1;
    *operand = (struct operand){.type = type,
                                .packed_rows = 1,
                                .row_stride = columns * stride,
                                .col_stride = stride,
                                .batch_strides = {rows * columns * stride}};
    size_t bytes = (size_t)(trial->batches * rows * columns * stride) * type_size(type) + 1;
    *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(*data, MAP_FAILED);
    madvise(*data, bytes, MADV_NOHUGEPAGE);
    unsigned seed = slot;
    for (size_t i = 0; stride == 1 && i < bytes; i++) /* floats near 1, of either sign */
        (*data)[i] = (char)(i % 4 == 3 ? (rand_r(&seed) & 0x80) | 0x3f : rand_r(&seed));
    return bytes;
}

static int64_t faults_so_far(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

static void run_nest(const struct nest *nest, const struct arguments *arguments, uint64_t allowed_ns,
                     struct outcome *outcome) {
    static _Alignas(CACHE_LINE) struct scratch scratch;
    static _Alignas(CACHE_LINE) char sums[SUMS_BYTES], shared[32 * MIB];
    const struct schedule *schedule = nest_schedule(nest);
    struct work work = {nest, arguments, shared,
                        .counters = calloc(schedule->counters + 1, sizeof(atomic_int))};
    for (int64_t item = 0; item < schedule->items; item++) {
        struct cursor cursor = {.item = item, .sums = sums};
        for (double share = 0; share < 1; outcome->calls++) {
            int64_t before = faults_so_far();
            share = run_pass(&work, &cursor, &scratch, allowed_ns);
            int64_t faults = faults_so_far() - before;
            outcome->most_faults = MAX(outcome->most_faults, faults);
            assert_true(share > 0);
        }
    }
    free(work.counters);
}

static struct outcome run_trial(const struct trial *trial, uint64_t allowed_ns) {
    struct problem problem = {.is_product = trial->kernel,
                              .sum_type =
                                  trial->kernel ? type_of_sum(trial->type, trial->type) : JM_TYPE_NONE,
                              .shortcut = trial->program ? SHORTCUT_NONE : SHORTCUT_SCALE,
                              .m = trial->m,
                              .n = trial->n,
                              .k = trial->k,
                              .batch_count = trial->batches,
                              .batch_rank = 1,
                              .batch_sizes = {trial->batches},
                              .operand_count = 3};
    problem.program = compile(trial, problem.sum_type);
    struct arguments arguments = {.scalars = {{.kind = JM_INTEGER, .as.integer = 1}}};
    size_t bytes[3];
    for (int slot = SLOT_A; slot <= SLOT_D; slot++)
        bytes[slot] = make_operand(trial, slot, &problem.operands[slot], &arguments.data[slot]);
    struct machine machine = {trial->threads, trial->threads, MIB};
    struct nest *nest = nest_new(&(struct engine){&isa, trial->kernel}, &machine, &problem);
    if (trial->spread_slot >= 0)
        assert_true(nest_schedule(nest)->faults > MAX_ACTION_FAULTS);
    struct outcome outcome = {arguments.data[SLOT_D], bytes[SLOT_D], 0, 0};
    run_nest(nest, &arguments, allowed_ns, &outcome);
    nest_free(nest);
    free((void *)problem.program);
    for (int slot = SLOT_A; slot < SLOT_D; slot++)
        munmap(arguments.data[slot], bytes[slot]);
    return outcome;
}

/* Returns the outcome with pauses. */
static struct outcome compare(const struct trial *trial) {
    struct outcome whole = run_trial(trial, 1000 * SECOND), paused = run_trial(trial, 0);
    assert_int_equal(memcmp(whole.d, paused.d, whole.d_bytes), 0);
    assert_true(paused.calls > whole.calls);
    munmap(whole.d, whole.d_bytes);
    munmap(paused.d, paused.d_bytes);
    return paused;
}

static void check_arithmetic(const struct trial *trial) {
    double products = (double)(trial->batches * trial->m * trial->n * trial->k);
    double cycles =
        trial->kernel ? products / trial->kernel->speed / (4.0 / type_size(trial->kernel->element)) : 0;
    assert_true(cycles / (double)compare(trial).calls < ACTION_CYCLES);
}

/* The programs read what they write, so doing anything twice would show. */
static void test_pauses_change_no_bit(void **state) {
    (void)state;
    const struct microkernel *f32 = &portable_microkernels.f32;
    const struct trial trials[] = {
        {f32, JM_F32, JM_F32, 1, 150, 203, 2500, -1, 1, NULL},
        {f32, JM_F32, JM_BF16, 2, 150, 203, 300, -1, 1, NULL},
        {f32, JM_F32, JM_F32, 1, 150, 700, 90, -1, 2, "d = d + fmod(acc, 3)"},
        {f32, JM_F32, JM_F32, 1, 12, 16, 100000, -1, 8, "d = d + fmod(acc, 3) + fmod(acc, 5)"},
        {f32, JM_F32, JM_F32, 3, 200, 8, 900, -1, 1, NULL},
        {f32, JM_C64, JM_C64, 1, 70, 90, 1100, -1, 1, "d = d * acc"},
        {&portable_microkernels.f32_dot, JM_F16, JM_F32, 1, 300, 2, 9000, -1, 1, NULL},
        {NULL, JM_F32, JM_F32, 2, 100, 3001, 0, -1, 1, "d = d * 1.5 + col"},
    };
    for (size_t i = 0; i < sizeof trials / sizeof *trials; i++)
        check_arithmetic(&trials[i]);
    if (__builtin_cpu_supports("avx512vnni"))
        check_arithmetic(&(struct trial){&avx512_vnni, JM_S8, JM_S32, 1, 300, 520, 5000, -1, 1, NULL});
}

static void test_few_pages_fault_between_pauses(void **state) {
    (void)state;
    const struct microkernel *f32 = &portable_microkernels.f32;
    const struct trial trials[] = {
        {f32, JM_F32, JM_F32, 1, 24, 8, 1000, SLOT_A, 1, NULL},
        {f32, JM_F32, JM_F32, 1, 8, 100, 240, SLOT_B, 1, NULL},
        {f32, JM_F32, JM_F32, 1, 100, 160, 8, SLOT_D, 1, "d = d + acc"},
        {NULL, JM_F32, JM_F32, 1, 1, 16000, 0, SLOT_D, 1, "d = col"},
        {NULL, JM_F32, JM_F32, 200, 8, 10, 0, SLOT_D, 1, "d = row"},
    };
    /* A page that is read and then written faults twice. */
    for (size_t i = 0; i < sizeof trials / sizeof *trials; i++)
        assert_in_range(compare(&trials[i]).most_faults, 1, 3 * MAX_ACTION_FAULTS);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_pauses_change_no_bit),
                                       cmocka_unit_test(test_few_pages_fault_between_pauses)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
