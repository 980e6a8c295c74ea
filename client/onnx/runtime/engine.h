/* A session's way to the daemon, from any thread. It connects anew after fork, and after a loss. */
#pragma once

#include "client/onnx/runtime/lane.h"
#include "client/onnx/runtime/weights.h"

struct engine {
    char device[64];
    jm_precision precision;
    bool multiplies_in_bf16;
    struct weights weights;
    struct attachment *attachment;
};

/* Connects, and puts the weights that the model uses on the device. */
jm_status engine_load(struct engine *engine, const struct model *model, struct failure *failure);

jm_status engine_run(struct engine *engine, const struct call *call, struct failure *failure);
void engine_free(struct engine *engine);
