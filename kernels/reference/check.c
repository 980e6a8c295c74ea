/* Chooses the positions to check, and compares what was stored at each with what is allowed. */
#include "kernels/reference/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/reference/compile.h"
#include "kernels/reference/elements.h"
#include "kernels/reference/random.h"
#include "kernels/reference/sums.h"
#include "proto/arithmetic.h"

enum { NODE_EFFORT = 50 }; /* a node takes about as long as this many multiply-adds */

struct checker {
    const struct check_job *finished;
    const jm_job *job;
    struct compiled compiled;
    const jm_tensor *output; /* any: they have one shape */
    int64_t batch;
    struct matrix matrices[JOB_OPERANDS]; /* of that batch */
    struct box *values;
    struct sum_space *space;
    struct box sums[BLOCK][BLOCK];
    struct check_result result;
    struct failure *failure;
};

/* Dimensions are counted from the last: 0 is the columns. */
static int64_t check_size(const jm_tensor *tensor, uint32_t dimension) {
    return tensor_size(tensor, JOB_COLUMNS - (int)dimension);
}

static int64_t stride_of(const jm_tensor *tensor, uint32_t dimension) {
    return check_size(tensor, dimension) == 1 ? 0 : tensor->strides[tensor->rank - 1 - dimension];
}

static uint32_t tensors_read(const struct compiled *compiled) {
    return compiled->program->read | (compiled->reads_factors ? 1U << compiled->a | 1U << compiled->b : 0);
}

static void enter_batch(struct checker *checker, int64_t batch) {
    checker->batch = batch;
    for (size_t i = 0; i < checker->job->operand_count; i++) {
        const jm_tensor *tensor = &checker->job->operands[i].tensor;
        int packed_rows = check_size(tensor, 1) == 1 ? 1 : packing_rows(tensor->packing, tensor->type);
        struct matrix matrix = {tensor->type, packed_rows, 0, stride_of(tensor, 1), stride_of(tensor, 0)};
        int64_t rest = batch;
        for (uint32_t dimension = 2; dimension < checker->output->rank; dimension++) {
            matrix.start += rest % check_size(checker->output, dimension) * stride_of(tensor, dimension);
            rest /= check_size(checker->output, dimension);
        }
        checker->matrices[i] = matrix;
    }
}

static long double half_at(const struct checker *checker, int tensor, const void *data, int64_t row,
                           int64_t col, int half) {
    const struct matrix *matrix = &checker->matrices[tensor];
    jm_type part = type_part(matrix->type);
    return element_value(part, matrix_element(matrix, data, row, col) + half * type_size(part));
}

static void describe_wrong(const struct checker *checker, const struct ir_node *store, int64_t row,
                           int64_t col, int half, long double found, struct range allowed) {
    const jm_tensor *tensor = &checker->job->operands[store->index].tensor;
    int digits = type_is_integer(tensor->type) ? 20 : type_part(tensor->type) == JM_F64 ? 17 : 9;
    char expected[128] = "nan";
    if (comes_before(allowed.low, allowed.high))
        snprintf(expected, sizeof expected, "from %.*Lg to %.*Lg", digits, allowed.low, digits, allowed.high);
    else if (range_has_numbers(allowed))
        snprintf(expected, sizeof expected, "%.*Lg", digits, allowed.low);
    const char *part = !type_is_complex(tensor->type) ? ""
                       : half                         ? "the imaginary part of "
                                                      : "the real part of ";
    failure_set(checker->failure, JM_ERROR_SYSTEM,
                "%s%s at batch %" PRId64 ", row %" PRId64 ", column %" PRId64 " is %.*Lg but should be %s",
                part, checker->job->operands[store->index].name, checker->batch, row, col, digits, found,
                expected);
}

/* The store's own rounding is left out, as are bounds so narrow that their ends are the usual results. */
static double share_of_bound(long double found, struct range exact, jm_type computed, jm_type part) {
    long double middle = (exact.low + exact.high) / 2, bound = exact.high - middle;
    struct precision precision = precision_of(computed);
    if (!type_is_real(computed) || !isfinite(bound) || !isfinite(found) ||
        bound <= 2 * precision.ulp * (fabsl(middle) + precision.smallest_normal))
        return 0;
    return (double)((fabsl(found - middle) - fabsl(element_rounded(part, middle) - middle)) / bound);
}

enum { WRONG = 1, UNDECIDED = 2 };

static int check_store(struct checker *checker, const struct ir_node *store, int64_t row, int64_t col) {
    const jm_tensor *tensor = &checker->job->operands[store->index].tensor;
    const struct box *value = &checker->values[store->arguments[0]];
    jm_type part = type_part(tensor->type);
    int verdict = 0;
    for (int half = 0; half <= type_is_complex(tensor->type); half++) {
        struct range exact = half ? value->im : value->re, allowed = range_rounded(exact, part);
        long double found =
            half_at(checker, store->index, checker->finished->after[store->index], row, col, half);
        if (part == JM_BOOL) /* the byte itself must be 0 or 1 */
            found = element_value(JM_U8, matrix_element(&checker->matrices[store->index],
                                                        checker->finished->after[store->index], row, col));
        double share = share_of_bound(found, exact, type_part(store->type), part);
        if (exact.low == -INFINITY && exact.high == INFINITY)
            verdict |= UNDECIDED;
        if (range_holds(allowed, found)) {
            share = MIN(share, 1);
        } else {
            if (checker->result.wrong == 0)
                describe_wrong(checker, store, row, col, half, found, allowed);
            verdict |= WRONG;
            share = share > 1 ? share : INFINITY;
        }
        checker->result.worst = MAX(share, checker->result.worst);
    }
    return verdict;
}

static struct box scalar_box(const struct ir_node *node, jm_number number) {
    jm_type part = type_part(node->type);
    if (type_is_integer(part))
        return (struct box){.re = range_of(element_value(part, &number.as))};
    struct box exact = {range_of(number_value(number)), range_of(number_imag(&number))};
    if (node->value.u32 == IR_SCALAR_TO_ODD)
        return exact;
    return (struct box){range_rounded(exact.re, part), range_rounded(exact.im, part)};
}

static struct box source_box(const struct checker *checker, const struct ir_node *node, int64_t row,
                             int64_t col) {
    if (node->op == IR_CONSTANT)
        return (struct box){.re = range_of(element_value(node->type, &node->value))};
    if (node->op == IR_SCALAR)
        return scalar_box(node, checker->compiled.scalars[node->index]);
    if (node->op != IR_LOAD)
        return (struct box){.re = range_of(node->op == IR_ROW   ? row
                                           : node->op == IR_COL ? col
                                                                : checker->batch)};
    const void *before = checker->finished->before[node->index];
    long double imag = type_is_complex(node->type) ? half_at(checker, node->index, before, row, col, 1) : 0;
    return (struct box){range_of(half_at(checker, node->index, before, row, col, 0)), range_of(imag)};
}

static struct box sum_as(jm_type type, const struct box *sum) {
    if (type != JM_S32)
        return *sum;
    int64_t exact = (int64_t)sum->re.low;
    return (struct box){.re = range_of(element_value(JM_S32, &exact))};
}

static void check_position(struct checker *checker, int64_t row, int64_t col, const struct box *sum) {
    const struct ir_program *program = checker->compiled.program;
    int verdict = 0;
    for (uint32_t i = 0; i < program->node_count; i++) {
        const struct ir_node *node = &program->nodes[i];
        if (node->op == IR_STORE)
            verdict |= check_store(checker, node, row, col);
        else if (node->argument_count > 0)
            checker->values[i] = evaluate(program, node, checker->values);
        else
            checker->values[i] =
                node->op == IR_ACC ? sum_as(node->type, sum) : source_box(checker, node, row, col);
    }
    checker->result.checked++;
    checker->result.wrong += (verdict & WRONG) != 0;
    checker->result.undecided += verdict == UNDECIDED;
}

static int64_t depth_of(const struct checker *checker) {
    return checker->compiled.reads_factors
               ? check_size(&checker->job->operands[checker->compiled.a].tensor, 0)
               : 0;
}

static void check_block(struct checker *checker, const struct lines *rows, const struct lines *cols) {
    const jm_job *job = checker->job;
    if (job->kind == JM_GEMM) {
        int a = checker->compiled.a, b = checker->compiled.b;
        struct product product = {{checker->matrices[a], checker->finished->before[a], job->conjugate_a},
                                  {checker->matrices[b], checker->finished->before[b], job->conjugate_b},
                                  depth_of(checker),
                                  job->precision};
        sum_block(checker->space, &product, rows, cols, checker->sums);
    }
    for (int i = 0; i < rows->count; i++)
        for (int j = 0; j < cols->count; j++)
            check_position(checker, rows->indices[i], cols->indices[j], &checker->sums[i][j]);
}

/* Divides `size` indices into `count` bands, and takes one from each: the two ends, and any in between. */
static struct lines pick_lines(int64_t first, int64_t count, int64_t size, uint64_t seed) {
    struct lines lines = {0};
    for (int64_t band = first; band < count && lines.count < BLOCK; band++) {
        int64_t start = (int64_t)((__int128)band * size / count),
                end = (int64_t)((__int128)(band + 1) * size / count);
        int64_t any = start + (int64_t)(random_bits(seed, band) % (end - start));
        lines.indices[lines.count++] = band == 0 ? 0 : band == count - 1 ? size - 1 : any;
    }
    return lines;
}

static int64_t lines_within(double wanted, int64_t size) {
    return wanted >= (double)size || size < 2 ? size : wanted < 2 ? 2 : (int64_t)wanted;
}

static void check_batches(struct checker *checker, int64_t batches, int64_t m, int64_t n) {
    const jm_job *job = checker->job;
    double effort = (double)(checker->finished->effort ? checker->finished->effort : CHECK_DEFAULT_EFFORT);
    bool is_complex = job->kind == JM_GEMM && type_is_complex(job->operands[checker->compiled.a].tensor.type);
    double each = (double)depth_of(checker) * (is_complex ? 4 : 1) +
                  NODE_EFFORT * checker->compiled.program->node_count;
    double positions = effort / each / (double)batches;
    int64_t row_count = lines_within(fmax(sqrt(positions), positions / (double)n), m);
    int64_t col_count = lines_within(positions / (double)row_count + 0.5, n);
    for (int64_t batch = 0; batch < batches; batch++) {
        enter_batch(checker, batch);
        for (int64_t i = 0; i < row_count; i += BLOCK)
            for (int64_t j = 0; j < col_count; j += BLOCK) {
                uint64_t seed = random_bits(batch, i * col_count + j);
                struct lines rows = pick_lines(i, row_count, m, seed),
                             cols = pick_lines(j, col_count, n, ~seed);
                check_block(checker, &rows, &cols);
            }
    }
}

static jm_status check_compiled(struct checker *checker) {
    const jm_job *job = checker->job;
    uint32_t read = tensors_read(&checker->compiled), written = checker->compiled.program->written;
    checker->output = &job->operands[__builtin_ctz(written)].tensor;
    int64_t m = check_size(checker->output, 1), n = check_size(checker->output, 0);
    checker->result.positions = tensor_count(checker->output);
    if (checker->result.positions == 0)
        return JM_OK;
    for (size_t i = 0; i < job->operand_count; i++)
        if ((read >> i & 1 && !checker->finished->before[i]) ||
            (written >> i & 1 && !checker->finished->after[i]))
            return FAIL(checker->failure, JM_ERROR_INVALID, "the values of %s are missing",
                        job->operands[i].name);
    checker->values = calloc(checker->compiled.program->node_count, sizeof *checker->values);
    checker->space = sum_space_new();
    if (!checker->values || !checker->space)
        return FAIL_NO_MEMORY(checker->failure);
    check_batches(checker, (int64_t)checker->result.positions / m / n, m, n);
    if (checker->result.wrong == 0)
        return JM_OK;
    return FAIL(checker->failure, JM_ERROR_SYSTEM, "%s (%" PRIu64 " wrong of %" PRIu64 " checked)",
                checker->failure->text, checker->result.wrong, checker->result.checked);
}

jm_status check_job(const struct check_job *finished, struct check_result *result, struct failure *failure) {
    struct checker checker = {finished, &finished->job, .failure = failure};
    jm_status status = compile_checked_job(checker.job, &checker.compiled, failure);
    if (status == JM_OK) {
        status = check_compiled(&checker);
        free(checker.compiled.program);
        free(checker.values);
        free(checker.space);
    }
    if (result)
        *result = checker.result;
    return status;
}
