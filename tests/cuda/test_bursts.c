/* A graph's steps on CUDA: layers at any number of rows, and runs that are replayed. Tests named plain_* need
 * no generated code. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/reference/random.h"
#include "proto/types.h"
#include "tests/cuda/trial.h"

enum { PATIENCE_MS = 300000 };

static jm_tensor random_constant(jm_type type, int64_t rows, int64_t cols, struct held *held) {
    *held = hold_tensor((jm_tensor){.type = type, .rank = 4, .sizes = {1, 1, rows, cols}}, BY_ROWS);
    assert_ok(jm_buffer_constant(queue, held->before, jm_buffer_size(held->host), &held->tensor.buffer));
    return held->tensor;
}

static void run_graph(jm_graph *graph, const jm_argument *arguments, size_t count, const jm_scalar *scalar) {
    jm_ticket ticket;
    assert_ok(jm_graph_run(graph, arguments, count, scalar, scalar != NULL, &ticket));
    assert_ok(jm_wait(queue, ticket, PATIENCE_MS, NULL));
}

static void run_as_graph(const jm_job *job) {
    jm_graph *graph;
    assert_ok(jm_graph_open(queue, &graph));
    assert_ok(jm_graph_add(graph, job));
    run_graph(graph, NULL, 0, NULL);
    jm_graph_close(graph);
}

/* The first number of rows is the largest, and is checked. The others must give the same bits. */
static void try_layer(jm_type type, int64_t n, int64_t k, const int64_t *rows) {
    enum { A, B, BIAS, C, D, OPERANDS };
    static const char *const names[] = {"a", "b", "bias", "c", "d"};
    struct held held[OPERANDS];
    jm_operand operands[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        if (i == B || i == BIAS) {
            random_constant(type, i == B ? k : 1, n, &held[i]);
        } else {
            held[i] =
                hold_tensor((jm_tensor){.type = type, .rank = 4, .sizes = {1, 1, *rows, i ? n : k}}, BY_ROWS);
            place_held(&held[i], false);
        }
        operands[i] = (jm_operand){names[i], held[i].tensor};
    }
    jm_job job = {sizeof job, JM_GEMM, .program = "d = gelu(acc + bias) + c", .operands = operands,
                  .operand_count = OPERANDS};
    run_as_graph(&job);
    size_t pitch = held[D].tensor.strides[2] * type_size(type);
    char *expected = malloc(*rows * pitch), *seen = malloc(*rows * pitch);
    assert_ok(jm_buffer_read(queue, held[D].tensor.buffer, held[D].tensor.offset, expected, *rows * pitch));
    struct failure failure;
    if (check_held(&job, held, 1 << D, &failure))
        fail_msg("%s %ldx%ldx%ld: %s", type_name(type), *rows, n, k, failure.text);

    while (*++rows) {
        operands[A].tensor.sizes[2] = operands[C].tensor.sizes[2] = operands[D].tensor.sizes[2] = *rows;
        assert_ok(
            jm_buffer_write(queue, held[D].tensor.buffer, 0, held[D].before, jm_buffer_size(held[D].host)));
        run_as_graph(&job);
        assert_ok(jm_buffer_read(queue, held[D].tensor.buffer, held[D].tensor.offset, seen, *rows * pitch));
        if (memcmp(seen, expected, *rows * pitch) != 0)
            fail_msg("%s %ldx%ldx%ld has other bits than with more rows", type_name(type), *rows, n, k);
    }
    free(expected);
    free(seen);
    for (int i = 0; i < OPERANDS; i++)
        release_held(&held[i]);
}

static void a_layer_keeps_its_bits_at_any_number_of_rows(void **state) {
    (void)state;
    try_layer(JM_BF16, 200, 136, (int64_t[]){77, 1, 0});
    if (is_simulated()) {
        try_layer(JM_BF16, 200, 136, (int64_t[]){2100, 600, 9, 0});
        return;
    }
    static const int64_t rows[] = {16384, 3072, 768, 389, 64, 8, 1, 0};
    try_layer(JM_BF16, 1536, 384, rows);
    try_layer(JM_BF16, 384, 1536, rows);
    try_layer(JM_F16, 1024, 4096, rows);
    try_layer(JM_F32, 384, 384, rows);
}

/* After a few runs in quick succession, the small-job kernel takes over. A row of zeros meets negative
 * weights, which would show another sign of zero. */
static void a_small_layer_keeps_its_bits_when_repeated(void **state) {
    (void)state;
    enum { SIDE = 256, RUNS = 200 };
    if (is_simulated())
        skip();
    static uint16_t values[SIDE][SIDE];
    static float expected[SIDE][SIDE], seen[SIDE][SIDE];
    jm_buffer *factors, *results;
    elements_random(JM_BF16, values, (size_t)SIDE * SIDE, 1);
    for (int i = 0; i < SIDE; i++)
        values[i][SIDE - 1] |= 0x8000;
    assert_ok(jm_buffer_device(queue, 2 * sizeof values, &factors));
    assert_ok(jm_buffer_device(queue, sizeof seen, &results));
    assert_ok(jm_buffer_write(queue, factors, sizeof values, values, sizeof values));
    assert_ok(jm_buffer_write(queue, factors, 0, values, sizeof values - sizeof *values));
    jm_operand operands[] = {{"a", jm_matrix(factors, 0, JM_BF16, SIDE, SIDE)},
                             {"b", jm_matrix(factors, sizeof values, JM_BF16, SIDE, SIDE)},
                             {"d", jm_matrix(results, 0, JM_F32, SIDE, SIDE)}};
    jm_graph *graph;
    assert_ok(jm_graph_open(queue, &graph));
    assert_ok(jm_graph_add(graph, &(jm_job){sizeof(jm_job), JM_GEMM, .program = "d = gelu(acc)",
                                            .operands = operands, .operand_count = 3}));
    run_graph(graph, NULL, 0, NULL);
    assert_ok(jm_buffer_read(queue, results, 0, expected, sizeof expected));
    assert_ok(jm_buffer_write(queue, results, 0, seen, sizeof seen));
    for (int i = 0; i < RUNS; i++)
        run_graph(graph, NULL, 0, NULL);
    assert_ok(jm_buffer_read(queue, results, 0, seen, sizeof seen));
    assert_true(expected[0][0] != 0 || expected[0][1] != 0);
    assert_memory_equal(seen, expected, sizeof seen);
    jm_graph_close(graph);
    jm_buffer_free(factors);
    jm_buffer_free(results);
}

/* A single row has a shape that suits any length. */
static void a_sum_keeps_its_bits_in_a_single_row(void **state) {
    (void)state;
    enum { MANY = 3 };
    static const int64_t lengths[] = {7, 43, 300};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        struct held x;
        random_constant(JM_F32, MANY, lengths[i], &x);
        jm_buffer *sums;
        assert_ok(jm_buffer_device(queue, 2 * sizeof(float[MANY]), &sums));
        for (int first = 0; first <= MANY; first++) {
            int64_t rows = first < MANY ? 1 : MANY;
            uint64_t offset = x.tensor.offset + first % MANY * x.tensor.strides[2] * sizeof(float);
            jm_operand operands[] = {{"x", jm_matrix(x.tensor.buffer, offset, JM_F32, rows, lengths[i])},
                                     {"r", jm_matrix(sums, first * sizeof(float), JM_F32, rows, 1)}};
            operands[0].tensor.strides[0] = x.tensor.strides[2];
            run_as_graph(&(jm_job){sizeof(jm_job), JM_APPLY, .program = "r = row_sum(x / 3)",
                                   .operands = operands, .operand_count = 2});
        }
        uint32_t bits[2][MANY];
        assert_ok(jm_buffer_read(queue, sums, 0, bits, sizeof bits));
        assert_int_not_equal(bits[0][0], 0);
        assert_memory_equal(bits[0], bits[1], sizeof bits[0]);
        jm_buffer_free(sums);
        release_held(&x);
    }
}

enum { ROWS = 24, WIDTH = 32, STEPS = 6, VARIANTS = 2, BYTES = ROWS * WIDTH * sizeof(float) };

/* From one argument to another through STEPS products, each followed by `between` if that is not NULL. */
static jm_graph *open_network(jm_queue *on, int64_t rows, jm_type type, jm_tensor weights,
                              const char *between) {
    const uint64_t bytes = rows * WIDTH * sizeof(float);
    jm_graph *graph;
    jm_buffer *from, *to, *result;
    assert_ok(jm_graph_open(on, &graph));
    assert_ok(jm_graph_argument(graph, bytes, &from));
    assert_ok(jm_graph_argument(graph, bytes, &result));
    const jm_scalar scalars[] = {jm_real("alpha", 1)};
    for (int i = 0; i < (between ? 2 : 1) * STEPS; i++, from = to) {
        assert_ok(jm_graph_temporary(graph, bytes, &to));
        to = i + 1 < (between ? 2 : 1) * STEPS ? to : result;
        jm_operand operands[] = {{"a", jm_matrix(from, 0, type, rows, WIDTH)},
                                 {"d", jm_matrix(to, 0, type, rows, WIDTH)},
                                 {"b", weights}};
        jm_job product = {sizeof product,     JM_GEMM,          .operands = operands, .operand_count = 3,
                          .scalars = scalars, .scalar_count = 1};
        jm_job other = {sizeof other, JM_APPLY, .program = between, .operands = operands, .operand_count = 2};
        assert_ok(jm_graph_add(graph, between && i % 2 ? &other : &product));
    }
    return graph;
}

/* Returns the calls that queued the run's work, which only the simulated driver counts. */
static int run_variant(jm_graph *graph, jm_buffer *data, int variant, char result[BYTES]) {
    static const char zeros[BYTES];
    const uint64_t output = (uint64_t)(VARIANTS + variant) * BYTES;
    assert_ok(jm_buffer_write(queue, data, output, zeros, BYTES));
    const jm_scalar alpha = jm_real("alpha", variant ? -0.25 : 0.5);
    static atomic_int uncounted;
    atomic_int *countdown = is_simulated() ? map_countdown() : &uncounted;
    *countdown = INT32_MAX;
    run_graph(graph, (jm_argument[]){{data, (uint64_t)variant * BYTES}, {data, output}}, 2, &alpha);
    int calls = INT32_MAX - atomic_exchange(countdown, 0);
    assert_ok(jm_buffer_read(queue, data, output, result, BYTES));
    assert_memory_not_equal(result, zeros, BYTES);
    return calls;
}

/* The first runs are launched step by step, and interpreted unless their programs were at hand. */
static void try_replays(jm_type type, const char *between) {
    enum { REPLAYS = 12, PAUSE_US = 20000, MOST_RUNS = 3000 };
    struct held weights;
    jm_graph *graph = open_network(queue, ROWS, type, random_constant(type, WIDTH, WIDTH, &weights), between);
    char inputs[VARIANTS * BYTES], expected[VARIANTS][BYTES], seen[BYTES];
    jm_buffer *data;
    assert_ok(jm_buffer_device(queue, 2 * sizeof inputs, &data));
    elements_random(type, inputs, sizeof inputs / type_size(type), 1);
    assert_ok(jm_buffer_write(queue, data, 0, inputs, sizeof inputs));
    for (int i = 0; i < VARIANTS; i++)
        assert_true(run_variant(graph, data, i, expected[i]) >= STEPS * is_simulated());
    assert_memory_not_equal(expected[0], expected[1], BYTES);
    for (int run = 0, replays = 0; replays < (is_simulated() ? REPLAYS : 10 * REPLAYS); run++) {
        int variant = run / 2 % VARIANTS;
        replays += run_variant(graph, data, variant, seen) < STEPS;
        assert_memory_equal(seen, expected[variant], BYTES);
        assert_true(run < MOST_RUNS);
        usleep(PAUSE_US);
    }
    jm_graph_close(graph);
    jm_buffer_free(data);
    release_held(&weights);
}

static void plain_products_are_replayed_with_new_arguments(void **state) {
    (void)state;
    try_replays(JM_F32, NULL);
}

/* As for a model whose inputs have many lengths. No recording is idle for long enough to make way. */
static void plain_graphs_are_replayed_by_the_hundred(void **state) {
    (void)state;
    enum { GRAPHS = 200, MOST_ROUNDS = 100 };
    if (!is_simulated())
        skip();
    struct held weights;
    jm_tensor constant = random_constant(JM_F32, WIDTH, WIDTH, &weights);
    jm_buffer *data;
    assert_ok(jm_buffer_device(queue, 2 * sizeof(char[VARIANTS][BYTES]), &data));
    assert_ok(jm_buffer_write(queue, data, 0, weights.before + constant.offset, BYTES));
    jm_graph *graphs[GRAPHS];
    for (int i = 0; i < GRAPHS; i++) {
        constant.strides[2] = i % 20;
        constant.strides[3] = 1 + i / 20;
        graphs[i] = open_network(queue, ROWS, JM_F32, constant, NULL);
    }
    char seen[BYTES];
    for (int round = 0, replayed = 0; replayed < GRAPHS * 9 / 10; round++) {
        assert_true(round < MOST_ROUNDS);
        for (int i = replayed = 0; i < GRAPHS; i++)
            replayed += run_variant(graphs[i], data, 0, seen) < STEPS;
    }
    for (int i = 0; i < GRAPHS; i++)
        jm_graph_close(graphs[i]);
    jm_buffer_free(data);
    release_held(&weights);
}

/* One run has 24 rows, and the other 44 and 48 by turns. Both sums have one height, but the room that their
 * host arguments take differs. */
static void plain_merges_of_one_height_are_replayed_unchanged(void **state) {
    (void)state;
    enum { ROOM = 1 << 16, WANTED = 8, MOST_ROUNDS = 500 };
    if (!is_simulated())
        skip();
    struct held weights;
    const jm_tensor constant = random_constant(JM_F32, WIDTH, WIDTH, &weights);
    jm_queue *queues[2];
    jm_buffer *data, *spare;
    assert_ok(jm_buffer_host(connection, (uint64_t)3 * ROOM, &data));
    assert_ok(jm_buffer_device(queue, (uint64_t)2 * ROOM, &spare));
    for (int i = 0; i < 2; i++)
        assert_ok(jm_queue_open(connection, "cuda:0", &queues[i]));
    jm_graph *steady = open_network(queues[0], 24, JM_F32, constant, NULL),
             *varying[] = {open_network(queues[1], 44, JM_F32, constant, NULL),
                           open_network(queues[1], 48, JM_F32, constant, NULL)};
    const jm_tensor factor = jm_matrix(spare, 0, JM_F32, 128, 128);
    jm_operand operands[] = {{"a", factor}, {"b", factor}, {"d", jm_matrix(spare, ROOM, JM_F32, 128, 128)}};
    const jm_job delay = {sizeof delay, JM_GEMM, .operands = operands, .operand_count = 3};
    atomic_int *unchanged_nodes = map_countdown() + 1;
    for (int round = 0, merges_in_a_row = 0, unchanged = 0; unchanged < WANTED; round++) {
        assert_true(round < MOST_ROUNDS);
        jm_ticket tickets[2], last;
        jm_report report = {.struct_size = sizeof report};
        *unchanged_nodes = 0;
        assert_ok(jm_submit(queue, &delay, &last)); /* so that both runs are waiting */
        for (int i = 0; i < 2; i++)
            assert_ok(jm_graph_run(i ? varying[round % 2] : steady,
                                   (jm_argument[]){{data, 0}, {data, (1 + i) * (uint64_t)ROOM}}, 2, NULL, 0,
                                   &tickets[i]));
        for (int i = 0; i < 2; i++)
            assert_ok(jm_wait(queues[i], tickets[i], PATIENCE_MS, &report));
        assert_ok(jm_wait(queue, last, PATIENCE_MS, NULL));
        merges_in_a_row = report.merged ? merges_in_a_row + 1 : 0;
        unchanged += merges_in_a_row > 1 && *unchanged_nodes == STEPS;
    }
    for (int i = 0; i < 2; i++)
        jm_queue_close(queues[i]);
    jm_buffer_free(data);
    jm_buffer_free(spare);
    release_held(&weights);
}

/* The buffer comes to be pinned. One output crosses into its second section, and the other is not aligned.
 * Every other time, a short run that writes the same place is queued just ahead. */
static void plain_outputs_reach_a_host_buffer_in_order(void **state) {
    (void)state;
    enum { TALL = 1024, SIZE = sizeof(float[TALL][WIDTH]), RUNS = 64, SECTION = 8 << 20, GUARD = 64 };
    static const uint64_t outputs[] = {SECTION - SIZE / 2, GUARD + sizeof(float)};
    static char expected[GUARD + SIZE + GUARD];
    struct held weights, inputs;
    const jm_tensor constant = random_constant(JM_F32, WIDTH, WIDTH, &weights),
                    input = random_constant(JM_F32, TALL, WIDTH, &inputs);
    jm_graph *tall = open_network(queue, TALL, JM_F32, constant, NULL),
             *ahead = open_network(queue, ROWS, JM_F32, constant, NULL);
    jm_buffer *host;
    assert_ok(jm_buffer_host(connection, SECTION + SIZE, &host));
    const jm_scalar twice = jm_real("alpha", 2);
    for (int run = 0; run < RUNS; run++) {
        const jm_argument arguments[] = {{input.buffer, input.offset}, {host, outputs[run % 2]}};
        char *guarded = (char *)jm_buffer_data(host) + outputs[run % 2] - GUARD;
        memset(guarded, 0, sizeof expected);
        if (run / 2 % 2)
            assert_ok(jm_graph_run(ahead, arguments, 2, &twice, 1, &(jm_ticket){0}));
        run_graph(tall, arguments, 2, NULL);
        if (run == 0) {
            assert_memory_not_equal(guarded, expected, sizeof expected);
            memcpy(expected + GUARD, guarded + GUARD, SIZE);
        }
        assert_memory_equal(guarded, expected, sizeof expected);
    }
    jm_graph_close(tall);
    jm_graph_close(ahead);
    jm_buffer_free(host);
    release_held(&weights);
    release_held(&inputs);
}

static void programs_are_replayed_once_they_are_compiled(void **state) {
    (void)state;
    try_replays(JM_BF16, "c = a - row_mean(a); d = c * rsqrt(row_mean(c*c) + 1e-5)");
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(plain_products_are_replayed_with_new_arguments),
                                       cmocka_unit_test(plain_graphs_are_replayed_by_the_hundred),
                                       cmocka_unit_test(plain_merges_of_one_height_are_replayed_unchanged),
                                       cmocka_unit_test(plain_outputs_reach_a_host_buffer_in_order),
                                       cmocka_unit_test(programs_are_replayed_once_they_are_compiled),
                                       cmocka_unit_test(a_layer_keeps_its_bits_at_any_number_of_rows),
                                       cmocka_unit_test(a_small_layer_keeps_its_bits_when_repeated),
                                       cmocka_unit_test(a_sum_keeps_its_bits_in_a_single_row)};
    return RUN_ON_GPU(tests, argc, argv);
}
