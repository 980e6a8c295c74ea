#include "client/onnx/ort.h"

#include <stdarg.h>
#include <stdio.h>

const OrtApi *ort;

/* Never ORT_EP_FAIL, at which a Python session would move to the CPU for good, and load a copy there. */
OrtStatus *to_ort(jm_status status, const struct failure *failure) {
    if (!status)
        return NULL;
    char text[sizeof failure->text + sizeof "jm: "];
    snprintf(text, sizeof text, "jm: %s", failure->text);
    return ort->CreateStatus(status == JM_ERROR_INVALID ? ORT_INVALID_ARGUMENT : ORT_FAIL, text);
}

OrtStatus *out_of_memory(void) {
    struct failure failure;
    return to_ort(FAIL_NO_MEMORY(&failure), &failure);
}

#define ROW(THEIRS, OURS) [ONNX_TENSOR_ELEMENT_DATA_TYPE_##THEIRS] = JM_##OURS

jm_type type_from_ort(ONNXTensorElementDataType type) {
    static const jm_type types[] = {ROW(DOUBLE, F64),    ROW(FLOAT, F32),  ROW(FLOAT16, F16),
                                    ROW(BFLOAT16, BF16), ROW(INT8, S8),    ROW(UINT8, U8),
                                    ROW(INT16, S16),     ROW(UINT16, U16), ROW(INT32, S32),
                                    ROW(UINT32, U32),    ROW(INT64, S64),  ROW(BOOL, BOOL)};
    return (size_t)type < sizeof types / sizeof *types ? types[type] : JM_TYPE_NONE;
}

OrtStatus *read_tensor(const OrtValue *tensor, struct value *value) {
    OrtStatus *error = NULL;
    OrtTensorTypeAndShapeInfo *info = NULL;
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    size_t rank = 0;
    struct value shape = {0};
    const void *bytes = NULL;
    ASK(error, GetTensorTypeAndShape(tensor, &info));
    ASK(error, GetTensorElementType(info, &type));
    ASK(error, GetDimensionsCount(info, &rank));
    struct failure failure;
    if (rank > MAX_RANK)
        error = to_ort(
            FAIL(&failure, JM_ERROR_INVALID, "a tensor has %zu axes, and the limit is %d", rank, MAX_RANK),
            &failure);
    ASK(error, GetDimensions(info, shape.sizes, rank));
    ASK(error, GetTensorData(tensor, &bytes));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    shape.rank = error ? 0 : (int)rank;
    *value = dense_like(shape, type_from_ort(type));
    value->origin = KNOWN;
    value->bytes = bytes;
    return error;
}

void log_to(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...) {
    char text[FAILURE_TEXT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    ort->ReleaseStatus(ort->Logger_LogMessage(logger, level, text, "", 0, "jm"));
}
