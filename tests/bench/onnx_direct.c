#include "tests/bench/onnx_direct.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/reference/elements.h"
#include "tests/bench/bench.h"

/* As in onnx_encoder.py and peer_onnx.py. */
enum { VOCABULARY = 30522, POSITIONS = 512, WIDTH = 384, INNER = 1536, HEADS = 12, LAYERS = 6 };
enum { SHORTEST = 8, STRIDE = 37, CHECKED = 45, WEIGHTS = 5 + 16 * LAYERS };

/* The arguments. Each of the first four has room for POSITIONS integers. */
enum { IDS, KINDS, PLACES, MASK, STATES, ARGUMENTS };

static struct {
    jm_type type;
    jm_queue *queue;
    jm_buffer *memory, *weights[WEIGHTS];
    const char *unread; /* of the file of weights */
    int next_weight;
    jm_graph *graph, *graphs[ENCODER_LENGTHS];
} encoder;

#define ADD(kind, program, ...) \
    add(kind, program, (jm_operand[]){__VA_ARGS__}, sizeof((jm_operand[]){__VA_ARGS__}) / sizeof(jm_operand))

/* Returns the last operand. */
static jm_tensor add(jm_job_kind kind, const char *program, const jm_operand *operands, size_t count) {
    jm_job job = {sizeof job, kind, .program = program, .operands = operands, .operand_count = count};
    bench_must(jm_graph_add(encoder.graph, &job), "cannot add a step");
    return operands[count - 1].tensor;
}

static jm_tensor weight(int64_t rows, int64_t columns) {
    jm_buffer **constant = &encoder.weights[encoder.next_weight++];
    uint64_t size = rows * columns * jm_type_size(encoder.type);
    if (!*constant) {
        bench_must(jm_buffer_constant(encoder.queue, encoder.unread, size, constant),
                   "cannot make a constant");
        encoder.unread += size;
    }
    return jm_matrix(*constant, 0, encoder.type, rows, columns);
}

static jm_tensor matrix_from(jm_status (*make)(jm_graph *, uint64_t, jm_buffer **), jm_type type,
                             int64_t rows, int64_t columns) {
    jm_buffer *stand_in;
    bench_must(make(encoder.graph, rows * columns * jm_type_size(type), &stand_in), "cannot make a stand-in");
    return jm_matrix(stand_in, 0, type, rows, columns);
}

static jm_tensor temporary(int64_t rows, int64_t columns) {
    return matrix_from(jm_graph_temporary, encoder.type, rows, columns);
}

static jm_tensor linear(jm_tensor x, int64_t columns, const char *program) {
    jm_tensor matrix = weight(x.sizes[1], columns), bias = weight(1, columns);
    return ADD(JM_GEMM, program, {"a", x}, {"b", matrix}, {"bias", bias},
               {"d", temporary(x.sizes[0], columns)});
}

static jm_tensor add_and_norm(jm_tensor x, jm_tensor other) {
    jm_tensor gain = weight(1, WIDTH), bias = weight(1, WIDTH);
    x = ADD(JM_APPLY, "y = x + u", {"x", x}, {"u", other}, {"y", temporary(x.sizes[0], WIDTH)});
    return ADD(JM_APPLY, "c = x - row_mean(x); y = c * rsqrt(row_mean(c*c) + 1e-5) * g + h", {"x", x},
               {"g", gain}, {"h", bias}, {"y", temporary(x.sizes[0], WIDTH)});
}

static jm_tensor by_heads(jm_tensor x) {
    return (jm_tensor){
        x.buffer, 0, x.type, JM_PLAIN, 3, {HEADS, x.sizes[0], WIDTH / HEADS}, {WIDTH / HEADS, WIDTH, 1}};
}

static jm_tensor new_scores(int64_t length) {
    jm_buffer *buffer = temporary(HEADS * length, length).buffer;
    return (jm_tensor){
        buffer, 0, encoder.type, JM_PLAIN, 3, {HEADS, length, length}, {length * length, length, 1}};
}

static jm_tensor layer(jm_tensor x, jm_tensor mask) {
    static const char with_bias[] = "d = acc + bias";
    int64_t length = x.sizes[0];
    jm_tensor q = linear(x, WIDTH, with_bias), k = linear(x, WIDTH, with_bias),
              v = linear(x, WIDTH, with_bias);
    jm_tensor s =
        ADD(JM_GEMM, NULL, {"a", by_heads(q)}, {"b", jm_transposed(by_heads(k))}, {"d", new_scores(length)});
    s = ADD(JM_APPLY, "y = x / 5.656854249492381 + mask", {"x", s}, {"mask", mask},
            {"y", new_scores(length)});
    s = ADD(JM_APPLY, "e = exp(x - row_max(x)); y = e / row_sum(e)", {"x", s}, {"y", new_scores(length)});
    jm_tensor mixed = temporary(length, WIDTH);
    ADD(JM_GEMM, NULL, {"a", s}, {"b", by_heads(v)}, {"d", by_heads(mixed)});
    x = add_and_norm(linear(mixed, WIDTH, with_bias), x);
    return add_and_norm(linear(linear(x, INNER, "d = gelu(acc + bias)"), WIDTH, with_bias), x);
}

static jm_graph *describe(int64_t length) {
    static const int64_t table_rows[] = {[IDS] = VOCABULARY, [KINDS] = 2, [PLACES] = POSITIONS};
    bench_must(jm_graph_open(encoder.queue, &encoder.graph), "cannot open a graph");
    encoder.next_weight = 0;
    jm_tensor parts[MASK];
    for (int i = 0; i < MASK; i++)
        parts[i] =
            ADD(JM_APPLY, "y = take(table, ids)", {"table", weight(table_rows[i], WIDTH)},
                {"ids", matrix_from(jm_graph_argument, JM_S64, length, 1)}, {"y", temporary(length, WIDTH)});
    jm_tensor x =
        ADD(JM_APPLY, "y = x + u", {"x", parts[IDS]}, {"u", parts[KINDS]}, {"y", temporary(length, WIDTH)});
    x = add_and_norm(x, parts[PLACES]);
    jm_tensor mask =
        ADD(JM_APPLY, "y = f32(1 - x) * -65504", {"x", matrix_from(jm_graph_argument, JM_S64, 1, length)},
            {"y", temporary(1, length)});
    for (int i = 0; i < LAYERS; i++)
        x = layer(x, mask);
    ADD(JM_APPLY, "y = x", {"x", x}, {"y", matrix_from(jm_graph_argument, encoder.type, length, WIDTH)});
    return encoder.graph;
}

static const char *encode(int length) {
    jm_graph **graph = &encoder.graphs[length - SHORTEST];
    if (!*graph)
        *graph = describe(length);
    int64_t(*lists)[POSITIONS] = jm_buffer_data(encoder.memory);
    jm_argument arguments[ARGUMENTS];
    for (int i = 0; i < ARGUMENTS; i++)
        arguments[i] = (jm_argument){encoder.memory, i * sizeof *lists};
    for (int i = 0; i < length; i++) {
        lists[IDS][i] = (i * 7919 + length) % VOCABULARY;
        lists[PLACES][i] = i;
        lists[MASK][i] = 1;
    }
    jm_ticket ticket;
    bench_must(jm_graph_run(*graph, arguments, ARGUMENTS, NULL, 0, &ticket), "cannot run the encoder");
    bench_must(jm_wait(encoder.queue, ticket, -1, NULL), "the encoder failed");
    return (const char *)lists[STATES];
}

static const void *map_file(const char *folder, const char *name, const char *suffix) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s%s", folder, name, suffix);
    int file = open(path, O_RDONLY);
    void *bytes =
        file < 0 ? MAP_FAILED : mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED)
        bench_fatal("cannot read %s: %m", path);
    close(file);
    return bytes;
}

static void open_encoder(const char *folder, const char *type, const char *device) {
    jm_connection *connection;
    encoder.type = type_named(type);
    encoder.unread = map_file(folder, type, ".raw");
    bench_must(jm_connect(NULL, &connection), "cannot connect");
    bench_must(jm_queue_open(connection, device, &encoder.queue), "cannot open a queue");
    bench_must(jm_buffer_host(connection, 1 << 20, &encoder.memory), "cannot make a buffer");
}

static double relative_error(const float *wanted) {
    const char *states = encode(CHECKED);
    double error = 0, size = 0;
    for (int i = 0; i < CHECKED * WIDTH; i++) {
        error +=
            pow((double)element_value(encoder.type, states + i * type_size(encoder.type)) - wanted[i], 2);
        size += (double)wanted[i] * wanted[i];
    }
    return sqrt(error / size);
}

void serve_direct(const char *folder) {
    unsigned turn = getpid();
    for (char line[256], type[16], device[64]; fgets(line, sizeof line, stdin);) {
        if (sscanf(line, "open %*s %15s %63s", type, device) == 2)
            open_encoder(folder, type, device);
        for (long left = *line == 'r' ? strtol(line + strlen("run"), NULL, 10) : 0; left; left--)
            encode((int)(SHORTEST + ++turn * STRIDE % ENCODER_LENGTHS));
        printf("%g\n", *line == 'c' ? relative_error(map_file(folder, "reference", "")) : 0);
        fflush(stdout);
    }
    _exit(EXIT_SUCCESS);
}
