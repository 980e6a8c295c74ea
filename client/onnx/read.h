/* Copying one of ONNX Runtime's graphs into a model. */
#pragma once

#include "client/onnx/ort.h"
#include "client/onnx/runtime/weights.h"
#include "client/onnx/translate/model.h"

/* Only the nodes and their variables. `originals`, which the model's arena holds, are in the same order. */
OrtStatus *read_nodes(const OrtGraph *graph, struct model *model, const OrtNode ***originals);

/* All of a part that jm has claimed, which `fused` stands for. Its large constants join the weights. */
OrtStatus *read_part(const OrtGraph *graph, const OrtNode *fused, struct model *model,
                     struct weights *weights);
