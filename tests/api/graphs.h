/* What the tests of graphs share: ways to add steps, and a small encoder written as plain ones. */
#pragma once

#include <stdbool.h>

#include "tests/api/client.h"

/* Dense f32 matrices in new stand-ins. */
jm_tensor argument(jm_graph *graph, int64_t rows, int64_t columns);
jm_tensor temporary(jm_graph *graph, int64_t rows, int64_t columns);

#define ADD(graph, job) assert_ok(jm_graph_add(graph, job))

enum { WORDS = 50, LONGEST = 96, WIDTH = 64, HEADS = 2, INNER = 128, LAYERS = 2 };

/* Its arguments are the words, as s64; a mask with one f32 for each; and the pooled result, as f32. */
struct encoder {
    int length;
    jm_type type;
    bool has_batch;   /* its tensors are 1 x length x width */
    bool is_unpooled; /* the result has a row for each word */
    bool masks_pairs; /* the layers share a length x length mask */
};

/* Any queue gets the same bytes, in constants of its own. The scale of the scores is the scalar `scale`. */
jm_graph *encoder_open(jm_queue *on, struct encoder encoder);
