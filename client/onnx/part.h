/* A claimed part of a model, which ONNX Runtime calls as one node. */
#pragma once

#include "client/onnx/ort.h"
#include "client/onnx/runtime/engine.h"

/* Reads the part, and puts its weights on the device. Whatever it gives, even on failure, is to be released.
 */
OrtStatus *part_compile(struct engine *engine, const OrtLogger *logger, const OrtGraph *graph,
                        const OrtNode *fused, OrtNodeComputeInfo **compiled);
void part_release(OrtNodeComputeInfo *compiled);
