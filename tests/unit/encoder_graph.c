#include "tests/unit/encoder_graph.h"

static struct encoder shape;

static struct sizes with_columns(struct sizes sizes, int64_t columns) {
    sizes.of[sizes.rank - 1] = columns;
    return sizes;
}

static struct tensor unary(const char *program, struct tensor x) {
    struct tensor y = tensor_new(SCRATCH, shape.type, x.sizes);
    ADD_JOB(program, "xy", x, y);
    return y;
}

static struct tensor binary(const char *program, struct tensor x, struct tensor z) {
    struct tensor y = tensor_new(SCRATCH, shape.type, x.sizes);
    ADD_JOB(program, "xzy", x, z, y);
    return y;
}

static struct tensor reduced(const char *program, struct tensor x) {
    struct tensor y = tensor_new(SCRATCH, shape.type, with_columns(x.sizes, 1));
    ADD_JOB(program, "xy", x, y);
    return y;
}

static struct tensor product(struct tensor a, struct tensor b) {
    struct tensor d = tensor_new(SCRATCH, shape.type, with_columns(a.sizes, b.sizes.of[b.sizes.rank - 1]));
    ADD_JOB(NULL, "abd", a, b, d);
    return d;
}

static struct tensor vector(int64_t width) {
    return tensor_new(CONSTANT, shape.type, SIZES(width));
}

static struct tensor linear(struct tensor x, int64_t width) {
    return binary("y = x + z", product(x, tensor_new(CONSTANT, shape.type, SIZES(x.sizes.of[2], width))),
                  vector(width));
}

static struct tensor layer_norm(struct tensor x) {
    struct tensor centred = binary("y = x - z", x, reduced("y = row_mean(x)", x));
    struct tensor variance = reduced("y = row_mean(x)", unary("y = x * x", centred));
    struct tensor normal =
        binary("y = x / z", centred, unary("y = sqrt(x)", unary("y = x + 1e-5", variance)));
    return binary("y = x + z", binary("y = x * z", normal, vector(x.sizes.of[2])), vector(x.sizes.of[2]));
}

static struct tensor gelu(struct tensor x) {
    struct tensor gate = unary("y = x + 1", unary("y = erf(x)", unary("y = x / 1.4142135", x)));
    return unary("y = x * 0.5", binary("y = x * z", x, gate));
}

static struct tensor softmax(struct tensor x) {
    struct tensor powers = unary("y = exp(x)", binary("y = x - z", x, reduced("y = row_max(x)", x)));
    return binary("y = x / z", powers, reduced("y = row_sum(x)", powers));
}

static struct tensor heads_of(struct tensor x) {
    struct sizes sizes = SIZES(shape.batch, shape.length, shape.heads, shape.head_width);
    return tensor_swapped(tensor_reshaped(linear(x, x.sizes.of[2]), sizes), 1, 2);
}

static struct tensor attention(struct tensor x, struct tensor mask) {
    struct tensor queries = unary("y = x * 0.5", unary("y = x", heads_of(x)));
    struct tensor keys = unary("y = x", tensor_swapped(heads_of(x), 2, 3)),
                  values = unary("y = x", heads_of(x));
    struct tensor scores = binary("y = x + z", unary("y = x * 0.01", product(queries, keys)), mask);
    return tensor_reshaped(unary("y = x", tensor_swapped(product(softmax(scores), values), 1, 2)), x.sizes);
}

void graph_add_encoder(struct encoder encoder) {
    shape = encoder;
    int64_t width = shape.heads * shape.head_width;
    struct tensor ids = tensor_new(ARGUMENT, JM_S64, SIZES(shape.batch, shape.length, 1));
    struct tensor x = tensor_new(SCRATCH, shape.type, SIZES(shape.batch, shape.length, width));
    ADD_JOB("y = take(t, i)", "tiy", tensor_new(CONSTANT, shape.type, SIZES(16, width)), ids, x);
    struct tensor positions = tensor_new(CONSTANT, shape.type, SIZES(512, width));
    x = layer_norm(binary("y = x + z", x, tensor_sliced(positions, 0, 0, shape.length)));
    struct tensor mask =
        unary("y = x * -3", tensor_new(ARGUMENT, JM_F32, SIZES(shape.batch, 1, 1, shape.length)));
    for (int layer = 0; layer < shape.layers; layer++) {
        x = layer_norm(binary("y = x + z", linear(attention(x, mask), width), x));
        x = layer_norm(binary("y = x + z", linear(gelu(linear(x, 4 * width)), width), x));
    }
    ADD_JOB("y = x", "xy", x, tensor_new(ARGUMENT, shape.type, x.sizes));
}
