#include "tests/service/product.h"

#include <math.h>

jm_status product_open(struct product *product, const char *device) {
    jm_status status = product->connection ? JM_OK : jm_connect(NULL, &product->connection);
    if (!status && !product->host)
        status = jm_buffer_host(product->connection, sizeof(struct matrices), &product->host);
    if (!status && !product->queue)
        status = jm_queue_open(product->connection, device, &product->queue);
    if (!status && !product->staging)
        status = jm_buffer_device(product->queue, sizeof product->matrices->a, &product->staging);
    if (!status)
        product->matrices = jm_buffer_data(product->host);
    return status;
}

void product_close_queue(struct product *product) {
    jm_buffer_free(product->staging);
    jm_queue_close(product->queue);
    product->staging = NULL;
    product->queue = NULL;
    product->graph = NULL;
}

void product_close(struct product *product) {
    jm_disconnect(product->connection);
    *product = (struct product){0};
}

static jm_status submit(struct product *product, jm_job job) {
    job.struct_size = sizeof job;
    jm_status status = jm_submit(product->queue, &job, &product->last_ticket);
    if (!status && !product->first_ticket)
        product->first_ticket = product->last_ticket;
    return status;
}

static void name_operands(const struct product *product, jm_operand operands[3]) {
    static const char *const names[] = {"a", "b", "d"};
    for (int i = 0; i < 3; i++)
        operands[i] = (jm_operand){
            names[i], jm_matrix(product->host, i * sizeof product->matrices->a, JM_F32, SIDE, SIDE)};
}

static jm_status add_product(jm_graph *graph, const char *program, jm_buffer *a, jm_buffer *b, jm_buffer *d) {
    jm_operand operands[] = {{"a", jm_matrix(a, 0, JM_F32, SIDE, SIDE)},
                             {"b", jm_matrix(b, 0, JM_F32, SIDE, SIDE)},
                             {"d", jm_matrix(d, 0, JM_F32, SIDE, SIDE)}};
    return jm_graph_add(
        graph, &(jm_job){sizeof(jm_job), .program = program, .operands = operands, .operand_count = 3});
}

/* It first multiplies `a` by a constant identity. */
static jm_status open_graph(struct product *product) {
    float ones[SIDE][SIDE] = {0};
    for (int i = 0; i < SIDE; i++)
        ones[i][i] = 1;
    jm_buffer *identity = NULL, *same_a, *arguments[3];
    jm_status status = jm_graph_open(product->queue, &product->graph);
    for (int i = 0; i < 3 && !status; i++)
        status = jm_graph_argument(product->graph, sizeof ones, &arguments[i]);
    if (!status && !(status = jm_graph_temporary(product->graph, sizeof ones, &same_a)) &&
        !(status = jm_buffer_constant(product->queue, ones, sizeof ones, &identity)) &&
        !(status = add_product(product->graph, NULL, arguments[0], identity, same_a)))
        status = add_product(product->graph, "d = relu(acc) + 1", same_a, arguments[1], arguments[2]);
    jm_buffer_free(identity);
    return status;
}

static jm_status run_graph(struct product *product) {
    jm_argument arguments[3];
    for (int i = 0; i < 3; i++)
        arguments[i] = (jm_argument){product->host, i * sizeof product->matrices->a};
    jm_status status = product->graph ? JM_OK : open_graph(product);
    if (!status && !(status = jm_graph_run(product->graph, arguments, 3, NULL, 0, &product->last_ticket)))
        product->first_ticket = product->last_ticket;
    return status;
}

static uint64_t draw(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + 1;
    return *state >> 60;
}

jm_status product_submit(struct product *product, uint64_t seed) {
    bool is_staged = seed % FORMS == 1, is_graph = seed % FORMS == 3;
    product->is_fused = seed % FORMS >= 2;
    for (int row = 0; row < SIDE; row++) {
        for (int col = 0; col < SIDE; col++) {
            product->matrices->a[row][col] = (float)draw(&seed) - 8;
            product->matrices->b[row][col] = (float)draw(&seed) - 8;
            product->matrices->d[row][col] = NAN;
        }
    }
    jm_operand operands[3];
    name_operands(product, operands);
    product->first_ticket = 0;
    if (is_graph)
        return run_graph(product);
    if (is_staged) {
        jm_operand ends[] = {{"x", operands[0].tensor},
                             {"y", jm_matrix(product->staging, 0, JM_F32, SIDE, SIDE)}};
        jm_status status = submit(
            product, (jm_job){.kind = JM_APPLY, .program = "y = x", .operands = ends, .operand_count = 2});
        if (status)
            return status;
        operands[0].tensor = ends[1].tensor;
    }
    const char *program = product->is_fused ? "d = relu(acc) + 1" : NULL;
    return submit(product, (jm_job){.program = program, .operands = operands, .operand_count = 3});
}

jm_status product_submit_endless(struct product *product) {
    jm_operand operands[3];
    name_operands(product, operands);
    operands[0].tensor.sizes[1] = operands[1].tensor.sizes[0] = INT64_C(1) << 50;
    operands[0].tensor.strides[1] = operands[1].tensor.strides[0] = 0;
    product->first_ticket = 0;
    return submit(product, (jm_job){.operands = operands, .operand_count = 3});
}

jm_status product_wait(struct product *product, int timeout_ms) {
    jm_status status = JM_OK;
    for (jm_ticket ticket = product->first_ticket; !status && ticket <= product->last_ticket; ticket++)
        status = jm_wait(product->queue, ticket, timeout_ms, NULL);
    return status;
}

bool product_is_right(const struct product *product) {
    const struct matrices *matrices = product->matrices;
    for (int row = 0; row < SIDE; row++) {
        float sums[SIDE] = {0};
        for (int k = 0; k < SIDE; k++)
            for (int col = 0; col < SIDE; col++)
                sums[col] += matrices->a[row][k] * matrices->b[k][col];
        for (int col = 0; col < SIDE; col++)
            if (matrices->d[row][col] !=
                (product->is_fused ? (sums[col] > 0 ? sums[col] : 0) + 1 : sums[col]))
                return false;
    }
    return true;
}
