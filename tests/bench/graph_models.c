#include "tests/bench/graph_models.h"

#include <err.h>
#include <math.h>
#include <stdio.h>

static jm_graph *graph;
static jm_type type;

void must(jm_status status) {
    if (status)
        errx(1, "%s", jm_error());
}

static void load(struct model *model, int64_t rows, int64_t columns) {
    jm_tensor *weight = &model->weights[model->weight_count++];
    uint64_t size = rows * columns * jm_type_size(model->type);
    *weight = jm_matrix(NULL, 0, model->type, rows, columns);
    must(jm_buffer_constant(model->queue, model->next, size, &weight->buffer));
    model->next += size;
}

static void load_linear(struct model *model, int64_t outputs, int64_t inputs) {
    load(model, outputs, inputs);
    load(model, 1, outputs);
}

static void load_norm(struct model *model) {
    load(model, 1, WIDTH);
    load(model, 1, WIDTH);
}

void encoder_load(struct model *model) {
    load(model, WORDS, WIDTH);
    load(model, POSITIONS, WIDTH);
    load_norm(model);
    for (int layer = 0; layer < model->layers; layer++) {
        load_linear(model, 3 * WIDTH, WIDTH);
        load_linear(model, WIDTH, WIDTH);
        load_norm(model);
        load_linear(model, INNER, WIDTH);
        load_linear(model, WIDTH, INNER);
        load_norm(model);
    }
}

/* Dense, with the sizes of `like` but for the last. */
static jm_tensor stand_in(jm_status (*make)(jm_graph *, uint64_t, jm_buffer **), jm_tensor like,
                          int64_t columns) {
    jm_tensor tensor = {.type = type, .rank = like.rank};
    int64_t count = 1;
    for (uint32_t axis = like.rank; axis-- > 0; count *= tensor.sizes[axis]) {
        tensor.sizes[axis] = axis + 1 == like.rank ? columns : like.sizes[axis];
        tensor.strides[axis] = count;
    }
    must(make(graph, count * jm_type_size(type), &tensor.buffer));
    return tensor;
}

static int64_t columns_of(jm_tensor tensor) {
    return tensor.sizes[tensor.rank - 1];
}

static jm_tensor fresh(jm_tensor like) {
    return stand_in(jm_graph_temporary, like, columns_of(like));
}

/* Each operand is named by a letter. The last is the output, which it returns. */
static jm_tensor step(const char *program, const char *letters, const jm_tensor *tensors) {
    char names[8][2] = {{0}};
    jm_operand operands[8];
    size_t count = 0;
    for (; letters[count]; count++) {
        names[count][0] = letters[count];
        operands[count] = (jm_operand){names[count], tensors[count]};
    }
    must(jm_graph_add(graph, &(jm_job){sizeof(jm_job), program ? JM_APPLY : JM_GEMM, .program = program,
                                       .operands = operands, .operand_count = count}));
    return tensors[count - 1];
}

#define STEP(program, letters, ...) step(program, letters, (jm_tensor[]){__VA_ARGS__})

static jm_tensor product(jm_tensor a, jm_tensor b) {
    return STEP(NULL, "abd", a, b, stand_in(jm_graph_temporary, a, columns_of(b)));
}

static jm_tensor add(jm_tensor x, jm_tensor z) {
    return STEP("y = x + z", "xzy", x, z, fresh(x));
}

static jm_tensor linear(jm_tensor x, const jm_tensor weights[2]) {
    return add(product(x, jm_transposed(weights[0])), weights[1]);
}

static jm_tensor layer_norm(jm_tensor x, const jm_tensor weights[2], jm_tensor y) {
    return STEP("c = x - row_mean(x); y = c * rsqrt(row_mean(c*c) + 1e-5) * g + h", "xghy", x, weights[0],
                weights[1], y);
}

static void attend(jm_tensor queries, jm_tensor keys, jm_tensor values, jm_tensor output, bool is_causal) {
    char scaling[64];
    snprintf(scaling, sizeof scaling, "y = x * %.9g", 1 / sqrt((double)columns_of(queries)));
    jm_tensor x = product(queries, jm_transposed(keys));
    x = STEP(scaling, "xy", x, fresh(x));
    if (is_causal)
        x = STEP("y = col <= row ? x : -inf", "xy", x, fresh(x));
    x = STEP("e = exp(x - row_max(x)); y = e / row_sum(e)", "xy", x, fresh(x));
    STEP(NULL, "abd", x, values, output);
}

/* One of the parts of WIDTH columns, as a matrix for each sentence and head. */
static jm_tensor heads_of(jm_tensor x, int part) {
    return (jm_tensor){x.buffer,
                       part * WIDTH * jm_type_size(type),
                       type,
                       JM_PLAIN,
                       4,
                       {x.sizes[0], HEADS, x.sizes[1], WIDTH / HEADS},
                       {x.strides[0], WIDTH / HEADS, x.strides[1], 1}};
}

static jm_tensor layer(jm_tensor x, const jm_tensor weights[12], jm_tensor y) {
    jm_tensor parts = linear(x, weights), attended = fresh(x);
    attend(heads_of(parts, 0), heads_of(parts, 1), heads_of(parts, 2), heads_of(attended, 0), false);
    x = layer_norm(add(linear(attended, weights + 2), x), weights + 4, fresh(x));
    jm_tensor inner = linear(x, weights + 6);
    inner = STEP("y = gelu(x)", "xy", inner, fresh(inner));
    return layer_norm(add(linear(inner, weights + 8), x), weights + 10, y);
}

jm_graph *encoder_open(const struct model *model, int64_t sentences, int64_t length, int64_t pitch) {
    must(jm_graph_open(model->queue, &graph));
    type = model->type;
    jm_tensor words = {NULL, 0, JM_S64, JM_PLAIN, 3, {sentences, length, 1}, {pitch, 1, 1}};
    must(jm_graph_argument(graph, ((sentences - 1) * pitch + length) * sizeof(int64_t), &words.buffer));
    jm_tensor output = stand_in(jm_graph_argument, words, WIDTH), positions = model->weights[1];
    positions.sizes[0] = length;
    jm_tensor x = STEP("y = take(t, i)", "tiy", model->weights[0], words, fresh(output));
    x = layer_norm(add(x, positions), model->weights + 2, fresh(x));
    for (int i = 0; i < model->layers; i++)
        x = layer(x, model->weights + 4 + 12 * i, i + 1 < model->layers ? fresh(x) : output);
    return graph;
}

jm_graph *attention_open(const struct model *model, int64_t heads, int64_t length, bool is_causal) {
    must(jm_graph_open(model->queue, &graph));
    type = model->type;
    jm_tensor parts[3] = {
        stand_in(jm_graph_argument, (jm_tensor){.rank = 3, .sizes = {3 * heads, length}}, WIDE_HEAD)};
    parts[0].sizes[0] = heads;
    for (int i = 1; i < 3; i++) {
        parts[i] = parts[0];
        parts[i].offset = i * heads * length * WIDE_HEAD * jm_type_size(type);
    }
    attend(parts[0], parts[1], parts[2], stand_in(jm_graph_argument, parts[0], WIDE_HEAD), is_causal);
    return graph;
}
