#include "tests/api/graphs.h"

#include <stdlib.h>

#include "kernels/reference/elements.h"

static jm_tensor stand_in(jm_graph *graph, bool is_argument, jm_type type, int64_t rows, int64_t columns) {
    jm_buffer *buffer;
    assert_ok((is_argument ? jm_graph_argument
                           : jm_graph_temporary)(graph, rows * columns * jm_type_size(type), &buffer));
    return jm_matrix(buffer, 0, type, rows, columns);
}

jm_tensor argument(jm_graph *graph, int64_t rows, int64_t columns) {
    return stand_in(graph, true, JM_F32, rows, columns);
}

jm_tensor temporary(jm_graph *graph, int64_t rows, int64_t columns) {
    return stand_in(graph, false, JM_F32, rows, columns);
}

static struct {
    jm_queue *queue;
    jm_graph *graph;
    struct encoder encoder;
    unsigned short random[3];
    jm_buffer *constants[32 * LAYERS];
    int constant_count;
} model;

static jm_tensor weights(int64_t rows, int64_t columns) {
    static char bytes[INNER * WIDTH * sizeof(float)];
    jm_type type = model.encoder.type;
    for (int64_t i = 0; i < rows * columns; i++)
        element_write(type, bytes + i * jm_type_size(type),
                      jm_real("", (erand48(model.random) - 0.5) / 2).value);
    jm_buffer **buffer = &model.constants[model.constant_count++];
    assert_ok(jm_buffer_constant(model.queue, bytes, rows * columns * jm_type_size(type), buffer));
    return jm_matrix(*buffer, 0, type, rows, columns);
}

static jm_tensor in_batch(jm_tensor rows, int64_t count, int64_t stride) {
    return (jm_tensor){rows.buffer,
                       rows.offset,
                       rows.type,
                       JM_PLAIN,
                       3,
                       {count, rows.sizes[0], rows.sizes[1]},
                       {stride, rows.strides[0], rows.strides[1]}};
}

static jm_tensor value(int64_t columns) {
    jm_tensor rows = stand_in(model.graph, false, model.encoder.type, model.encoder.length, columns);
    return model.encoder.has_batch ? in_batch(rows, 1, rows.sizes[0] * columns) : rows;
}

static int64_t columns_of(jm_tensor tensor) {
    return tensor.sizes[tensor.rank - 1];
}

static jm_tensor unary(const char *program, jm_tensor x, int64_t columns) {
    jm_tensor z = value(columns);
    ADD(model.graph, APPLY(program, OPERANDS({"x", x}, {"z", z})));
    return z;
}

static jm_tensor binary(const char *program, jm_tensor x, jm_tensor y) {
    jm_tensor z = value(columns_of(x));
    ADD(model.graph, APPLY(program, OPERANDS({"x", x}, {"y", y}, {"z", z})));
    return z;
}

static jm_tensor linear(jm_tensor x, int64_t columns) {
    jm_tensor d = value(columns);
    ADD(model.graph,
        GEMM(OPERANDS({"a", x}, {"b", jm_transposed(weights(columns, columns_of(x)))}, {"d", d})));
    return binary("z = x + y", d, weights(1, columns));
}

static jm_tensor normalise(jm_tensor x) {
    x = binary("z = x - y", x, unary("z = row_mean(x)", x, 1));
    x = binary("z = x * rsqrt(y + 1e-5)", x, unary("z = row_mean(x*x)", x, 1));
    x = binary("z = x * (1 + y)", x, weights(1, WIDTH));
    return binary("z = x + y", x, weights(1, WIDTH));
}

static jm_tensor heads_of(jm_tensor x) {
    jm_tensor head = {x.buffer, 0, x.type, JM_PLAIN, 2, {model.encoder.length, WIDTH / HEADS}, {WIDTH, 1}};
    return in_batch(head, HEADS, WIDTH / HEADS);
}

static jm_tensor new_scores(void) {
    int64_t length = model.encoder.length;
    jm_tensor scores = stand_in(model.graph, false, model.encoder.type, HEADS * length, length);
    scores.sizes[0] = length;
    return in_batch(scores, HEADS, length * length);
}

static jm_tensor attend(jm_tensor x, jm_tensor mask) {
    jm_tensor q = heads_of(linear(x, WIDTH)), k = heads_of(linear(x, WIDTH)), v = heads_of(linear(x, WIDTH));
    jm_tensor products = new_scores(), scores = new_scores(), shares = new_scores(), attended = value(WIDTH);
    jm_scalar scale = jm_real("scale", 0.25);
    ADD(model.graph, GEMM(OPERANDS({"a", q}, {"b", jm_transposed(k)}, {"d", products})));
    ADD(model.graph,
        APPLY("z = x*scale + (y - 1) * 1e4", OPERANDS({"x", products}, {"y", mask}, {"z", scores}),
              .scalars = &scale, .scalar_count = 1));
    ADD(model.graph,
        APPLY("e = exp(x - row_max(x)); z = e / row_sum(e)", OPERANDS({"x", scores}, {"z", shares})));
    ADD(model.graph, GEMM(OPERANDS({"a", shares}, {"b", v}, {"d", heads_of(attended)})));
    return linear(attended, WIDTH);
}

jm_graph *encoder_open(jm_queue *on, struct encoder encoder) {
    model = (__typeof__(model)){on, .encoder = encoder};
    assert_ok(jm_graph_open(on, &model.graph));
    jm_tensor words = stand_in(model.graph, true, JM_S64, encoder.length, 1),
              mask = argument(model.graph, 1, encoder.length);
    jm_tensor result = argument(model.graph, encoder.is_unpooled ? encoder.length : 1, WIDTH);
    jm_tensor x = value(WIDTH), positions = weights(LONGEST, WIDTH);
    positions.sizes[0] = encoder.length;
    ADD(model.graph, APPLY("z = take(table, words)",
                           OPERANDS({"table", weights(WORDS, WIDTH)}, {"words", words}, {"z", x})));
    x = normalise(binary("z = x + y", x, positions));
    jm_tensor seen = encoder.masks_pairs ? temporary(model.graph, encoder.length, encoder.length) : mask;
    if (encoder.masks_pairs)
        ADD(model.graph, APPLY("z = x <= y", OPERANDS({"x", jm_transposed(mask)}, {"y", mask}, {"z", seen})));
    for (int layer = 0; layer < LAYERS; layer++) {
        x = normalise(binary("z = x + y", attend(x, seen), x));
        x = normalise(binary("z = x + y", linear(unary("z = gelu(x)", linear(x, INNER), INNER), WIDTH), x));
    }
    if (encoder.has_batch)
        result = in_batch(result, 1, 0);
    if (encoder.is_unpooled)
        ADD(model.graph, APPLY("z = x", OPERANDS({"x", x}, {"z", result})));
    else
        ADD(model.graph, APPLY("z = col_sum(x*y) / col_sum(y)",
                               OPERANDS({"x", x}, {"y", jm_transposed(mask)}, {"z", result})));
    while (model.constant_count)
        jm_buffer_free(model.constants[--model.constant_count]);
    return model.graph;
}
