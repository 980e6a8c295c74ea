#include "server/backends/cuda/solver/decompose.h"

#include <cuda_runtime_api.h>
#include <cusolverDn.h>
#include <stdlib.h>

enum { ALIGNMENT = 512 };

/* gesvd has been seen to give wrong values, and no error, from 19,000 x 19,000 on. */
enum { MOST_SINGULAR_ELEMENTS = 1 << 28 };

static cusolverDnHandle_t handle;
static cusolverDnParams_t parameters;

static jm_status runtime_check(cudaError_t error, const char *doing, struct failure *failure) {
    jm_status status = error == cudaErrorMemoryAllocation ? JM_ERROR_NO_MEMORY : JM_ERROR_SYSTEM;
    return error ? FAIL(failure, status, "%s: %s", doing, cudaGetErrorString(error)) : JM_OK;
}

static jm_status solver_check(cusolverStatus_t error, const char *doing, struct failure *failure) {
    jm_status status = error == CUSOLVER_STATUS_ALLOC_FAILED ? JM_ERROR_NO_MEMORY : JM_ERROR_SYSTEM;
    return error ? FAIL(failure, status, "%s: cuSOLVER's status is %d", doing, error) : JM_OK;
}

jm_status decompose_open(int device_index, struct failure *failure) {
    /* The worker asks for eager loading, which here would bring in all of cuSOLVER and cuBLAS. */
    setenv("CUDA_MODULE_LOADING", "LAZY", true);
    int is_under_mps;
    if (runtime_check(cudaDeviceGetAttribute(&is_under_mps, cudaDevAttrMpsEnabled, device_index),
                      "opening the GPU", failure))
        return failure->code;
    if (is_under_mps)
        return FAIL(failure, JM_ERROR_UNSUPPORTED,
                    "no solver runs under MPS, where its fault or its death could take the worker with it");
    if (runtime_check(cudaSetDevice(device_index), "opening the GPU", failure) ||
        solver_check(cusolverDnCreate(&handle), "starting cuSOLVER", failure) ||
        solver_check(cusolverDnCreateParams(&parameters), "starting cuSOLVER", failure))
        return failure->code;
    return JM_OK;
}

/* A request in cuSOLVER's words. */
struct options {
    cudaDataType type, real_type;
    cusolverEigMode_t mode;
    cublasFillMode_t triangle;
    signed char left, right;
    int64_t m, n;
};

static cudaDataType cuda_type(jm_type type) {
    return type == JM_F32   ? CUDA_R_32F
           : type == JM_F64 ? CUDA_R_64F
           : type == JM_C64 ? CUDA_C_32F
                            : CUDA_C_64F;
}

static struct options options_of(const Jm__Decompose *request) {
    bool is_upper = request->kind == JM__DECOMPOSE__KIND__EIGEN_UPPER;
    return (struct options){.type = cuda_type((jm_type)request->type),
                            .real_type = cuda_type(type_part((jm_type)request->type)),
                            .mode = request->vectors ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR,
                            .triangle = is_upper ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER,
                            .left = (signed char)(!request->vectors                  ? 'N'
                                                  : request->vectors < request->rows ? 'S'
                                                                                     : 'A'),
                            .right = request->vectors ? 'A' : 'N',
                            .m = (int64_t)request->rows,
                            .n = (int64_t)request->columns};
}

static size_t take(struct needs *needs, size_t bytes) {
    size_t offset = needs->device_bytes;
    needs->device_bytes += (bytes / ALIGNMENT + 1) * ALIGNMENT;
    return offset;
}

jm_status decompose_measure(const Jm__Decompose *request, struct needs *needs, struct failure *failure) {
    if (is_singular(request) &&
        request->rows * MAX(request->columns, request->vectors) > MOST_SINGULAR_ELEMENTS)
        return FAIL(failure, JM_ERROR_LIMIT, "a matrix or its singular vectors may have at most %d elements",
                    MOST_SINGULAR_ELEMENTS);
    *needs = (struct needs){0};
    struct options is = options_of(request);
    cusolverStatus_t status =
        is_singular(request)
            ? cusolverDnXgesvd_bufferSize(handle, parameters, is.left, is.right, is.m, is.n, is.type, NULL,
                                          is.m, is.real_type, NULL, is.type, NULL, is.m, is.type, NULL, is.n,
                                          is.type, &needs->workspace_bytes, &needs->host_bytes)
            : cusolverDnXsyevd_bufferSize(handle, parameters, is.mode, is.triangle, is.n, is.type, NULL, is.n,
                                          is.real_type, NULL, is.type, &needs->workspace_bytes,
                                          &needs->host_bytes);
    if (status == CUSOLVER_STATUS_INVALID_VALUE) /* its workspace has 32-bit sizes within */
        return FAIL(failure, JM_ERROR_LIMIT, "the matrix is too large for cuSOLVER");
    /* Eigenvectors take the matrix's place. */
    for (enum array array = 0; array < ARRAY_COUNT; array++)
        if (array != ARRAY_VECTORS || is_singular(request))
            needs->offsets[array] = take(needs, array_bytes(request, array));
    needs->info = take(needs, sizeof(int));
    needs->workspace = take(needs, needs->workspace_bytes);
    return solver_check(status, "sizing the workspace", failure);
}

static jm_status solve(const Jm__Decompose *request, const struct needs *needs, char *device,
                       struct failure *failure) {
    void *host = malloc(MAX(needs->host_bytes, 1));
    if (!host)
        return FAIL_NO_MEMORY(failure);
    struct options is = options_of(request);
    char *a = device + needs->offsets[ARRAY_MATRIX], *values = device + needs->offsets[ARRAY_VALUES];
    char *u = device + needs->offsets[ARRAY_VECTORS], *vt = device + needs->offsets[ARRAY_RIGHT];
    char *workspace = device + needs->workspace;
    int info, *device_info = (int *)(device + needs->info);
    cusolverStatus_t status =
        is_singular(request)
            ? cusolverDnXgesvd(handle, parameters, is.left, is.right, is.m, is.n, is.type, a, is.m,
                               is.real_type, values, is.type, u, is.m, is.type, vt, is.n, is.type, workspace,
                               needs->workspace_bytes, host, needs->host_bytes, device_info)
            : cusolverDnXsyevd(handle, parameters, is.mode, is.triangle, is.n, is.type, a, is.n, is.real_type,
                               values, is.type, workspace, needs->workspace_bytes, host, needs->host_bytes,
                               device_info);
    cudaError_t error = cudaMemcpy(&info, device_info, sizeof info, cudaMemcpyDeviceToHost);
    free(host);
    if (solver_check(status, "decomposing", failure) || runtime_check(error, "decomposing", failure))
        return failure->code;
    return info ? INVALID("the decomposition did not converge: cuSOLVER's info is %d", info) : JM_OK;
}

jm_status decompose_run(const Jm__Decompose *request, const struct needs *needs, char *buffer,
                        struct failure *failure) {
    char *device;
    if (runtime_check(cudaMalloc((void **)&device, needs->device_bytes), "allocating the workspace", failure))
        return failure->code;
    jm_status status =
        runtime_check(cudaMemcpy(device + needs->offsets[ARRAY_MATRIX], buffer + request->matrix,
                                 array_bytes(request, ARRAY_MATRIX), cudaMemcpyHostToDevice),
                      "uploading the matrix", failure);
    if (!status)
        status = solve(request, needs, device, failure);
    for (enum array array = ARRAY_VECTORS; !status && array < ARRAY_COUNT; array++)
        if (array_bytes(request, array))
            status = runtime_check(cudaMemcpy(buffer + array_offset(request, array),
                                              device + needs->offsets[array], array_bytes(request, array),
                                              cudaMemcpyDeviceToHost),
                                   "downloading the results", failure);
    cudaFree(device);
    return status;
}
