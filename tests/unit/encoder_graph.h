#pragma once

#include "tests/unit/model_graph.h"

struct encoder {
    jm_type type;
    int layers;
    int64_t batch, length, heads, head_width;
};

/* Adds a transformer's encoder in the small steps that ONNX has, with a copy for each transpose. */
void graph_add_encoder(struct encoder encoder);
