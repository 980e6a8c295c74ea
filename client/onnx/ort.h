/* ONNX Runtime's table of functions, and its types and errors beside jm's. */
#pragma once

#include <onnxruntime_c_api.h>

#include "client/onnx/translate/value.h"
#include "proto/failure.h"

/* That of the oldest ONNX Runtime that can load the plugin, whichever headers it is built with. */
enum { API_VERSION = 24 };

extern const OrtApi *ort;

/* Calls that function unless `error` is set already, and sets it. */
#define ASK(error, call) (void)((error) || ((error) = ort->call))

OrtStatus *to_ort(jm_status status, const struct failure *failure);
OrtStatus *out_of_memory(void);

/* JM_TYPE_NONE for a type that jm does not run. */
jm_type type_from_ort(ONNXTensorElementDataType type);

/* Gives a dense KNOWN value in the tensor's own memory. */
OrtStatus *read_tensor(const OrtValue *tensor, struct value *value);

__attribute__((format(printf, 3, 4))) void log_to(const OrtLogger *logger, OrtLoggingLevel level,
                                                  const char *format, ...);
