/* Checks an element-wise program, at all its positions or on a grid of them. */
#include "kernels/reference/checker.h"
#include "kernels/reference/random.h"

static void check_position(struct checker *checker, int64_t row, int64_t col, int i, int j) {
    const struct ir_program *program = checker->compiled.program;
    struct box *values = checker->values;
    int verdict = 0;
    for (uint32_t id = 0; id < program->node_count; id++) {
        const struct ir_node *node = &program->nodes[id];
        if (node->op == IR_STORE)
            verdict |= checker_compare(checker, node, row, col, &values[node->arguments[0]]);
        else if (node->argument_count > 0)
            values[id] = evaluate(program, node, values);
        else
            values[id] = node->op == IR_ACC ? checker_sum(checker, node, i, j)
                                            : checker_source(checker, node, row, col);
    }
    checker_record(checker, verdict);
}

static void check_block(struct checker *checker, const struct lines *rows, const struct lines *cols) {
    if (checker->job->kind == JM_GEMM)
        checker_multiply(checker, rows, cols);
    for (int i = 0; i < rows->count; i++)
        for (int j = 0; j < cols->count; j++)
            check_position(checker, rows->indices[i], cols->indices[j], i, j);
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
    double each = checker_sum_effort(checker) + NODE_EFFORT * checker->compiled.program->node_count;
    double positions = checker->effort / each / (double)batches;
    int64_t row_count = lines_within(fmax(sqrt(positions), positions / (double)n), m);
    int64_t col_count = lines_within(positions / (double)row_count + 0.5, n);
    for (int64_t batch = 0; batch < batches; batch++) {
        checker_enter_batch(checker, batch);
        for (int64_t i = 0; i < row_count; i += BLOCK)
            for (int64_t j = 0; j < col_count; j += BLOCK) {
                uint64_t seed = random_bits(batch, i * col_count + j);
                struct lines rows = pick_lines(i, row_count, m, seed),
                             cols = pick_lines(j, col_count, n, ~seed);
                check_block(checker, &rows, &cols);
            }
    }
}

void check_elementwise(struct checker *checker) {
    const jm_tensor *output =
        &checker->job->operands[__builtin_ctz(checker->compiled.program->written)].tensor;
    int64_t m = tensor_size(output, JOB_ROWS), n = tensor_size(output, JOB_COLUMNS);
    checker->result.positions = tensor_count(output); /* all outputs have one shape */
    check_batches(checker, (int64_t)checker->result.positions / m / n, m, n);
}
