/* Takes every kind of request through libjm once, for test_sweep.py to inject failures into. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/service/product.h"

enum { FAILED_CLEANLY = 10, MISBEHAVED = 11, PATIENCE_MS = 20000 };

static bool any_was_wrong;

static jm_status query(jm_connection *connection) {
    jm_inventory *inventory;
    jm_status status = jm_query(connection, "auto", &inventory);
    if (!status)
        jm_inventory_free(inventory);
    return status;
}

/* Each form twice: the second time goes through the ring. */
static jm_status multiply(struct product *product) {
    jm_status status = JM_OK;
    for (uint64_t seed = 0; !status && seed < 2 * FORMS; seed++)
        if (!(status = product_submit(product, seed)) && !(status = product_wait(product, PATIENCE_MS)))
            any_was_wrong |= !product_is_right(product);
    return status;
}

static jm_status report(jm_graph *graph) {
    jm_step_report step;
    size_t count;
    jm_status status = jm_graph_report(graph, &step, 1, &count);
    any_was_wrong |= !status && count != 2;
    return status;
}

static jm_status cancel(struct product *product) {
    int wake_up;
    jm_status status = jm_queue_descriptor(product->queue, &wake_up);
    if (status || (status = product_submit_endless(product)) ||
        (status = jm_cancel(product->queue, product->last_ticket)))
        return status;
    status = product_wait(product, PATIENCE_MS);
    any_was_wrong |= status == JM_OK;
    return status == JM_ERROR_CANCELLED ? JM_OK : status;
}

static jm_status share(jm_connection *connection, jm_buffer *buffer) {
    int descriptor;
    jm_status status = jm_buffer_share(buffer, &descriptor);
    if (status)
        return status;
    jm_buffer *imported;
    status = jm_buffer_import(connection, descriptor, &imported);
    close(descriptor);
    if (!status)
        jm_buffer_free(imported);
    return status;
}

/* The second time, it is found. */
static jm_status bring_constant(jm_queue *queue) {
    static const char given[] = "constant";
    char seen[sizeof given] = "";
    jm_buffer *buffer;
    jm_status status = JM_OK;
    for (int time = 0; time < 2 && !status; time++)
        status = jm_buffer_constant(queue, given, sizeof given, &buffer);
    if (!status && !(status = jm_buffer_read(queue, buffer, 0, seen, sizeof seen)))
        any_was_wrong |= strcmp(seen, given) != 0;
    return status;
}

int main(void) {
    struct product product = {0};
    jm_status status;
    if (!(status = product_open(&product, NULL)) && !(status = query(product.connection)) &&
        !(status = multiply(&product)) && !(status = report(product.graph)) && !(status = cancel(&product)) &&
        !(status = bring_constant(product.queue)) && !(status = share(product.connection, product.host)))
        status = share(product.connection, product.staging);
    bool is_explained = status > JM_PENDING && *jm_error();
    if (status)
        fprintf(stderr, "%d: %s\n", status, jm_error());
    product_close(&product);
    return any_was_wrong || (status && !is_explained) ? MISBEHAVED : status ? FAILED_CLEANLY : 0;
}
