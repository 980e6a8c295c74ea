/* jm's execution provider for one session. */
#pragma once

#include "client/onnx/ort.h"

#define PROVIDER_NAME "JmExecutionProvider"

OrtStatus *provider_create(const OrtSessionOptions *options, const OrtLogger *logger, OrtEp **created);
void provider_release(OrtEp *callbacks);
