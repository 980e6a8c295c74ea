#include "tests/nvrtc/cases.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/abi/small.h"
#include "kernels/cuda/host/codegen.h"
#include "kernels/cuda/host/speeds.h"
#include "server/backends/cuda/jit/compiler.h"
#include "server/worker/plan/description.h"
#include "tests/cuda/attention_problem.h"
#include "tests/nvrtc/row_problems.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { MOST_CASES = 4096, SIDE = 2048, LAYER_COLUMNS = 1536 };

static const struct {
    int arch, shared_kib;
} gpus[] = {{75, 64}, {80, 163}, {86, 99}, {89, 99}, {90, 227}, {100, 227}, {120, 99}};

#define REAL_FUNCTIONS                                                                                  \
    "d = sqrt(x) + exp(x) + log(x) + log10(x) + pow(x, x) + sin(x) + cos(x) + tan(x) + asin(x) + "      \
    "acos(x) + atan(x) + sinh(x) + cosh(x) + tanh(x) + asinh(x) + acosh(x) + atanh(x) + cbrt(x) + "     \
    "exp2(x) + expm1(x) + log2(x) + log1p(x) + atan2(x, 2) + hypot(x, 3) + erf(x) + erfc(x) + "         \
    "tgamma(x) + lgamma(x) + fdim(x, 1) + fma(x, x, x) + fmax(x, 1) + fmin(x, 1) + fmod(x, 3) + "       \
    "remainder(x, 3) + copysign(2, x) + signbit(x) + isinf(x) + isnan(x) + floor(x) + ceil(x) + "       \
    "trunc(x) + round(x) + rint(x) + clamp(x, 0, 1) + sigmoid(x) + silu(x) + gelu(x) + gelu_tanh(x) + " \
    "round_to_tf32(x)"

/* Each value is read several times, so a compiler that walks it as a tree never ends. */
#define TWICE(text) text text
#define DEEP_CHOICES "y = x; " TWICE(TWICE(TWICE(TWICE(TWICE("y = y < x ? y * y : y + x; "))))) "d = y"

/* Programs from x to d. */
static const struct apply {
    jm_type x, d;
    const char *text;
} applies[] = {
    {JM_U8, JM_U8, "d = x"},
    {JM_C128, JM_C128, "d = x"},
    {JM_F32, JM_BF16, REAL_FUNCTIONS},
    {JM_F64, JM_F64, REAL_FUNCTIONS},
    {JM_F16, JM_F16, DEEP_CHOICES},
    {JM_C32, JM_C64, "d = exp(x) / sqrt(conj(x)) + tanh(x) * abs(x)"},
    {JM_S64, JM_U16, "d = div(x, row + 1) + x % (col - 3) + (x << batch ^ ~x >> 2) + min(abs(x), 7)"},
    {JM_E4M3, JM_E5M2, "d = f16(x) + bf16(x * 3) + e5m2(x) + e4m3(x / 3) + s8(x) + u32(x) + u64(x)"},
};

/* The first two suit any sum. The last gets a narrow d, so that its runs go across. */
static const char *const epilogues[] = {"d = acc * x + x", "d = col <= row ? acc : x", "d = gelu(acc + x)"};

static struct test_case cases[MOST_CASES];
static int case_count;

struct job {
    Jm__Job job;
    Jm__Operand operands[4], *pointers[4];
    int64_t sizes[4][2], strides[4][2];
    struct binding binding;
    bool is_layer;
    int narrow_turn; /* if not 0, the factors get the row's types, and scales */
};

static void add_matrix(struct job *job, char *name, jm_type type, int64_t rows, int64_t cols) {
    static struct memory memory = {.size = UINT64_MAX / 2, .on_device = true};
    size_t i = job->job.n_operands++;
    jm__operand__init(&job->operands[i]);
    job->operands[i].name = name;
    job->operands[i].has_type = true;
    job->operands[i].type = (Jm__Type)type;
    job->operands[i].n_sizes = job->operands[i].n_strides = 2;
    job->operands[i].sizes = memcpy(job->sizes[i], (int64_t[]){rows, cols}, sizeof job->sizes[i]);
    job->operands[i].strides = memcpy(job->strides[i], (int64_t[]){cols, 1}, sizeof job->strides[i]);
    job->pointers[i] = &job->operands[i];
    job->job.operands = job->pointers;
    job->binding.memory[i] = &memory;
}

static bool is_listed(const struct test_case *candidate) {
    for (const struct test_case *other = cases; other < cases + case_count; other++)
        if (other->arch == candidate->arch && strcmp(other->group, candidate->group) == 0 &&
            strcmp(other->entry.name, candidate->entry.name) == 0 &&
            strcmp(other->entry.arguments, candidate->entry.arguments) == 0)
            return true;
    return false;
}

static void add_entry(const struct entry *entry, int arch, const struct problem *problem, const char *text) {
    bool is_fused = entry->fused && problem->shortcut == SHORTCUT_NONE;
    struct test_case added = {.entry = *entry, .source = is_fused ? text : NULL, .arch = arch};
    if (is_fused && !problem->is_product && !problem->features)
        snprintf(added.group, sizeof added.group, "apply %s", type_name(problem->operands[0].type));
    else
        snprintf(added.group, sizeof added.group, "%s %.*s%s", entry->file, (int)strcspn(entry->name, "_"),
                 entry->name, is_fused ? " fused" : "");
    if (!(is_fused && problem->features & ~FEATURE_SCALED) && is_listed(&added))
        return;
    struct generated generated = {0};
    struct failure failure;
    if (is_fused && generate_program(problem, false, &generated, &failure))
        errx(1, "%s: %s", text, failure.text);
    added.generated = generated.text;
    added.operand_count = is_fused ? problem->operand_count : 0;
    if (case_count == MOST_CASES)
        errx(1, "there are more than %d cases", MOST_CASES);
    cases[case_count++] = added;
}

static struct gpu gpu_at(int index) {
    return (struct gpu){gpus[index].arch, 100, gpus[index].shared_kib << 10, 40 << 20, 2, 1.5e9, 2e12, 1,
                        FULL_LINK};
}

static int8_t add_table(struct problem *problem, jm_type type) {
    problem->operands[problem->operand_count] = (struct operand){type, 1, 64, true, 1, SIDE, {0}};
    return (int8_t)problem->operand_count++;
}

/* The turn picks the group, the scales' type, and whether there are zero points. */
static void make_narrow(struct problem *problem, const struct gpu_kernel *row, int turn) {
    static const jm_type scales[] = {JM_F32, JM_F16, JM_BF16};
    struct scaling *a = &problem->scalings[SLOT_A], *b = &problem->scalings[SLOT_B];
    problem->operands[SLOT_A].type = row->a;
    problem->operands[SLOT_B] = (struct operand){row->b, 1, 64, true, 1, SIDE, {0}};
    problem->features = row->features;
    if (row->features)
        *b = (struct scaling){add_table(problem, scales[turn % COUNT(scales)]), 0, (int16_t)(32 << turn % 4),
                              1};
    if (type_is_code(row->b) && turn % 3)
        b->zero = add_table(problem, turn % 3 == 1 || row->max_arch ? row->b : JM_F16);
    if (row->a == JM_E4M3) {
        *a = (struct scaling){add_table(problem, JM_F32), 0, 128, 1};
        b->group_k = b->group_outer = 128;
    }
}

/* Returns false if the kernel does not take the job on some GPU that has it. */
static bool add_job(const struct family *family, const struct gpu_kernel *row, const struct job *job) {
    struct description *description;
    struct failure failure;
    if (description_build(&job->job, &job->binding, &description, &failure))
        errx(1, "%s: %s", row->name, failure.text);
    description->problem.in_graph = job->is_layer;
    if (job->narrow_turn)
        make_narrow(&description->problem, row, job->narrow_turn);
    bool is_taken = true;
    for (int i = 0; i < COUNT(gpus); i++) {
        struct gpu gpu = gpu_at(i);
        if (!kernel_suits(row, gpu.arch, oldest_toolkit()))
            continue;
        struct choice choice = {0};
        char reason[CHOICE_REASON];
        is_taken &= family->choose(row, &gpu, &description->problem, &choice, reason);
        for (int j = 0; j < choice.entry_count; j++)
            add_entry(&choice.entries[j], gpu.arch, &description->problem, job->job.program);
        struct entry siblings[MOST_SIBLINGS];
        for (int j = choice.siblings ? choice.siblings(row, &gpu, &description->problem, siblings) : 0; j--;)
            add_entry(&siblings[j], gpu.arch, &description->problem, job->job.program);
    }
    description_free(description);
    return is_taken;
}

static bool add_product(const struct family *family, const struct gpu_kernel *row, int64_t n, int64_t k,
                        const char *epilogue) {
    struct job job = {.job = JM__JOB__INIT, .is_layer = n == LAYER_COLUMNS};
    job.job.kind = JM__JOB__KIND__GEMM;
    job.job.program = (char *)epilogue;
    add_matrix(&job, "a", row->a, SIDE, k);
    add_matrix(&job, "b", row->b, k, n);
    add_matrix(&job, "d", epilogue == epilogues[2] ? JM_BF16 : type_of_sum(row->a, row->b), SIDE, n);
    if (epilogue)
        add_matrix(&job, "x", JM_BF16, 1, n);
    return add_job(family, row, &job);
}

/* Both a wide and a narrow product, which some kernels tile differently. */
static void add_products(const struct family *family, const struct gpu_kernel *row, int turn) {
    const char *epilogue = epilogues[turn % (type_is_complex(row->a) ? 2 : COUNT(epilogues))];
    for (int64_t n = 4 * SIDE; n >= 32; n /= 256)
        for (int fused = 0; fused < 2; fused++)
            if (!add_product(family, row, n, SIDE, fused ? epilogue : NULL) &&
                !add_product(family, row, n, 8, fused ? epilogue : NULL))
                errx(1, "%s takes no %s product", row->name, type_name(row->a));
    if (row->a == JM_BF16 && row->shapes.nsize == 256)
        add_product(family, row, LAYER_COLUMNS, SIDE, epilogues[2]);
}

/* Only cuda_wgmma_scaled, whose built-in program has an epilogue of its own, is left plain. */
static void add_narrow_layer(const struct family *family, const struct gpu_kernel *row, int turn, int64_t m,
                             int64_t n, int64_t k) {
    struct job job = {.job = JM__JOB__INIT, .is_layer = true, .narrow_turn = turn + 1};
    job.job.kind = JM__JOB__KIND__GEMM;
    job.job.program = row->shapes.nsize ? NULL : (char *)epilogues[2];
    add_matrix(&job, "a", JM_BF16, m, k);
    add_matrix(&job, "b", JM_BF16, k, n);
    add_matrix(&job, "d", JM_BF16, m, n);
    if (job.job.program)
        add_matrix(&job, "x", JM_BF16, 1, n);
    if (!add_job(family, row, &job))
        errx(1, "%s takes no %s x %s product", row->name, type_name(row->a), type_name(row->b));
}

/* With 4 bits and bf16 scales, many rows get rounded weights, and a few get a wide block for each
 * multiprocessor. */
static void add_narrow(const struct family *family, const struct gpu_kernel *row, int turn) {
    enum { BF16_SCALES = 1, WIDE_BLOCKS = 224 * 100 };
    add_narrow_layer(family, row, turn, SIDE, SIDE, SIDE);
    if (row->a == JM_BF16 && row->b == JM_U4)
        add_narrow_layer(family, row, BF16_SCALES, row->max_arch ? 2048 : 16, WIDE_BLOCKS, 8192);
}

static void add_applies(const struct family *family, const struct gpu_kernel *row) {
    for (const struct apply *apply = applies; apply < applies + COUNT(applies); apply++) {
        struct job job = {.job = JM__JOB__INIT};
        job.job.kind = JM__JOB__KIND__APPLY;
        job.job.program = (char *)apply->text;
        add_matrix(&job, "x", apply->x, SIDE, SIDE);
        add_matrix(&job, "d", apply->d, SIDE, SIDE);
        if (!add_job(family, row, &job))
            errx(1, "%s does not take %s", row->name, apply->text);
    }
}

/* The longest rows are for sm_90 alone. */
static void add_row_problem(const struct family *family, const struct gpu_kernel *row,
                            const struct row_problem *given) {
    struct problem problem;
    build_row_problem(given, &problem);
    for (int i = 0; i < COUNT(gpus); i++) {
        struct gpu gpu = gpu_at(i);
        struct choice choice = {0};
        char reason[CHOICE_REASON];
        if (!kernel_suits(row, gpu.arch, oldest_toolkit()))
            continue;
        if (problem.features & FEATURE_REDUCE)
            problem.part_width = family->part_width(row, &gpu, &problem);
        if (!family->choose(row, &gpu, &problem, &choice, reason) && gpu.arch == 90)
            errx(1, "%s does not take %s: %s", row->name, given->text, reason);
        for (int j = 0; j < choice.entry_count; j++)
            add_entry(&choice.entries[j], gpu.arch, &problem, given->text);
    }
    free((void *)problem.program);
}

static void add_row_problems(const struct family *family, const struct gpu_kernel *row) {
    for (int i = 0; i < row_problem_count; i++)
        if (strcmp(row_problems[i].kernel, row->name) == 0 &&
            (!row->a || (row->a == row_problems[i].type && row->b == row->a)))
            add_row_problem(family, row, &row_problems[i]);
}

static void add_attention(const struct family *family, const struct gpu_kernel *row, int turn) {
    static const char *const names[] = {"scaled", "causal", "masked", "capped"};
    static const int64_t heads[] = {32, 64, 128};
    for (int i = 0; i < COUNT(heads) * COUNT(gpus); i++) {
        struct gpu gpu = gpu_at(i / COUNT(heads));
        if (!kernel_suits(row, gpu.arch, oldest_toolkit()))
            continue;
        enum scoring scoring = (i + turn) % COUNT(names);
        struct problem problem;
        build_attention(&(struct attention){row->a, heads[i % COUNT(heads)], SIDE, SIDE, .scoring = scoring},
                        &problem);
        struct choice choice = {0};
        char reason[CHOICE_REASON];
        if (!family->choose(row, &gpu, &problem, &choice, reason) ||
            choice.entries[0].shared_bytes > gpu.shared_bytes)
            errx(1, "%s does not take heads of %ld on sm_%d: %s", row->name, problem.k, gpu.arch, reason);
        add_entry(&choice.entries[0], gpu.arch, &problem, names[scoring]);
        free((void *)problem.program);
    }
}

static int compare_cases(const void *left, const void *right) {
    const struct test_case *x = left, *y = right;
    int order = strcmp(x->group, y->group);
    order = order ? order : strcmp(x->entry.name, y->entry.name);
    order = order ? order : strcmp(x->entry.arguments, y->entry.arguments);
    return order ? order : x->arch - y->arch;
}

const struct test_case *list_cases(int *count) {
    for (const struct family *const *family = families; *family; family++) {
        for (int i = 0; i < (*family)->kernel_count; i++) {
            const struct gpu_kernel *row = &(*family)->kernels[i];
            if (row->features & FEATURE_ATTENTION)
                add_attention(*family, row, i);
            else if (row->features & FEATURE_SCALED || (row->a && !type_of_sum(row->a, row->b)))
                add_narrow(*family, row, i);
            else if (row->features)
                add_row_problems(*family, row);
            else
                row->a ? add_products(*family, row, i) : add_applies(*family, row);
        }
    }
    for (int i = 0; i < COUNT(gpus); i++)
        if (gpus[i].arch >= SMALL_OLDEST_ARCH)
            add_entry(&(struct entry){.file = "small", .name = "small_jobs"}, gpus[i].arch, NULL, NULL);
    qsort(cases, case_count, sizeof *cases, compare_cases);
    *count = case_count;
    return cases;
}
