/* A small product through libjm, with an exact result that differs from run to run. */
#pragma once

#include <jm.h>
#include <stdbool.h>

enum { SIDE = 16, FORMS = 4 };

struct matrices {
    float a[SIDE][SIDE], b[SIDE][SIDE], d[SIDE][SIDE];
};

struct product {
    jm_connection *connection;
    jm_queue *queue;
    jm_buffer *host, *staging; /* staging is on the device */
    jm_graph *graph;
    struct matrices *matrices;
    bool is_fused;
    jm_ticket first_ticket, last_ticket;
};

/* Makes whatever the product still lacks; zero it first. */
jm_status product_open(struct product *product, const char *device);

/* Drops what goes with a lost device. */
void product_close_queue(struct product *product);
void product_close(struct product *product);

/* Draws new inputs and submits. Successive seeds take the forms in turn: plain, with `a` copied to the
 * device buffer first, with a program fused in, and as a graph that can be merged with other connections'. */
jm_status product_submit(struct product *product, uint64_t seed);
jm_status product_submit_endless(struct product *product);

/* Waits for each job of the latest submission. */
jm_status product_wait(struct product *product, int timeout_ms);

bool product_is_right(const struct product *product);
