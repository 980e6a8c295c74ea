/* One checked Decompose request, done by cuSOLVER. */
#pragma once

#include "proto/failure.h"
#include "server/decomposition.h"

struct needs {
    size_t offsets[ARRAY_COUNT], info, workspace; /* within one allocation on the device */
    size_t workspace_bytes, device_bytes, host_bytes;
};

jm_status decompose_open(int device_index, struct failure *failure);

jm_status decompose_measure(const Jm__Decompose *request, struct needs *needs, struct failure *failure);

/* `buffer` holds the request's arrays. After JM_ERROR_SYSTEM, the process should end. */
jm_status decompose_run(const Jm__Decompose *request, const struct needs *needs, char *buffer,
                        struct failure *failure);
