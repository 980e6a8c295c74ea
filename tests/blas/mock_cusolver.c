/* cuSOLVER and the CUDA runtime, as far as a solver uses them, on the system's LAPACK. It is as strict as
 * cuSOLVER's manual, and a device address faults if the solver touches it. */
#include <cuda_runtime_api.h>
#include <cusolverDn.h>
#include <dlfcn.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HOST_WORKSPACE = 1 << 20, LINES_OF_WORK = 8, GREATEST_ORDER = 25000 };

static char *const device_base = (char *)4096;
static char *memory; /* the one allocation */
static size_t memory_size;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "runtime error: the solver breaks this rule of cuSOLVER's: %s\n", what);
        abort();
    }
}

#define REQUIRE(condition) require(condition, #condition)

static void *reach(const void *address, size_t bytes) {
    size_t offset = (uintptr_t)address - (uintptr_t)device_base;
    REQUIRE(offset <= memory_size && bytes <= memory_size - offset && offset % 256 == 0);
    return memory + offset;
}

static bool is_complex(cudaDataType type) {
    return type == CUDA_C_32F || type == CUDA_C_64F;
}

static cudaDataType real_of(cudaDataType type) {
    return type == CUDA_R_32F || type == CUDA_C_32F ? CUDA_R_32F : CUDA_R_64F;
}

static size_t size_of(cudaDataType type) {
    return (real_of(type) == CUDA_R_32F ? sizeof(float) : sizeof(double)) << is_complex(type);
}

/* NOLINTBEGIN(readability-non-const-parameter, readability-inconsistent-declaration-parameter-name) */

const char *cudaGetErrorString(cudaError_t error) {
    return error ? "out of memory" : "no error";
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    REQUIRE(attribute == cudaDevAttrMpsEnabled && device == 0);
    *value = getenv("MOCK_MPS") != NULL;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    const char *loading = getenv("CUDA_MODULE_LOADING");
    REQUIRE(device == 0 && loading && strcmp(loading, "LAZY") == 0);
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **address, size_t size) {
    REQUIRE(!memory);
    if (!(memory = malloc(size)))
        return cudaErrorMemoryAllocation;
    memset(memory, 0xff, memory_size = size);
    *address = device_base;
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    REQUIRE(address == device_base);
    free(memory);
    memory = NULL;
    memory_size = 0;
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
    bool uploads = kind == cudaMemcpyHostToDevice;
    memcpy(uploads ? reach(to, bytes) : to, uploads ? from : reach(from, bytes), bytes);
    return cudaSuccess;
}

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t *handle) {
    *handle = dlopen("liblapack.so.3", RTLD_NOW);
    return *handle ? CUSOLVER_STATUS_SUCCESS : CUSOLVER_STATUS_NOT_INITIALIZED;
}

cusolverStatus_t cusolverDnCreateParams(cusolverDnParams_t *parameters) {
    *parameters = (cusolverDnParams_t)&memory;
    return CUSOLVER_STATUS_SUCCESS;
}

typedef const void *any;
typedef void routine(any, any, any, any, any, any, any, any, any, any, any, any, any, any, any, size_t,
                     size_t);

static routine *find(cusolverDnHandle_t handle, cudaDataType type, const char *name) {
    char symbol[16];
    snprintf(symbol, sizeof symbol, "%c%s_", "sdcz"[2 * is_complex(type) + (real_of(type) == CUDA_R_64F)],
             name);
    return dlsym(handle, symbol);
}

static size_t workspace_for(cudaDataType type, int64_t m) {
    return 2 * LINES_OF_WORK * m * size_of(type);
}

static bool starts_with_nan(cudaDataType type, const void *a) {
    return real_of(type) == CUDA_R_32F ? isnan(*(const float *)a) : isnan(*(const double *)a);
}

cusolverStatus_t cusolverDnXsyevd_bufferSize(cusolverDnHandle_t handle, cusolverDnParams_t parameters,
                                             cusolverEigMode_t mode, cublasFillMode_t triangle, int64_t n,
                                             cudaDataType type, const void *a, int64_t lda,
                                             cudaDataType w_type, const void *w, cudaDataType compute_type,
                                             size_t *device_bytes, size_t *host_bytes) {
    REQUIRE(handle && parameters && n >= 0 && lda >= n && lda >= 1 && w_type == real_of(type) &&
            compute_type == type);
    *device_bytes = workspace_for(type, n);
    *host_bytes = 0;
    return n > GREATEST_ORDER ? CUSOLVER_STATUS_INVALID_VALUE : CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXsyevd(cusolverDnHandle_t handle, cusolverDnParams_t parameters,
                                  cusolverEigMode_t mode, cublasFillMode_t triangle, int64_t n,
                                  cudaDataType type, void *a, int64_t lda, cudaDataType w_type, void *w,
                                  cudaDataType compute_type, void *workspace, size_t device_bytes, void *host,
                                  size_t host_bytes, int *info) {
    size_t least, least_on_host;
    cusolverDnXsyevd_bufferSize(handle, parameters, mode, triangle, n, type, a, lda, w_type, w, compute_type,
                                &least, &least_on_host);
    REQUIRE(device_bytes >= least);
    char *work = memset(reach(workspace, device_bytes), 0xff, device_bytes);
    int64_t lwork = LINES_OF_WORK * n;
    info = reach(info, sizeof *info);
    a = reach(a, n * lda * size_of(type));
    if (starts_with_nan(type, a))
        *info = 1;
    else
        find(handle, type, is_complex(type) ? "heev" : "syev")(
            mode == CUSOLVER_EIG_MODE_VECTOR ? "V" : "N", triangle == CUBLAS_FILL_MODE_UPPER ? "U" : "L", &n,
            a, &lda, reach(w, n * size_of(w_type)), work, &lwork,
            is_complex(type) ? work + least / 2 : (any)info, info, NULL, NULL, NULL, NULL, NULL, 1, 1);
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXgesvd_bufferSize(cusolverDnHandle_t handle, cusolverDnParams_t parameters,
                                             signed char left, signed char right, int64_t m, int64_t n,
                                             cudaDataType type, const void *a, int64_t lda,
                                             cudaDataType s_type, const void *s, cudaDataType u_type,
                                             const void *u, int64_t ldu, cudaDataType vt_type, const void *vt,
                                             int64_t ldvt, cudaDataType compute_type, size_t *device_bytes,
                                             size_t *host_bytes) {
    REQUIRE(handle && parameters && m >= n && n >= 1 && lda >= m && ldu >= m && ldvt >= n);
    REQUIRE(s_type == real_of(type) && u_type == type && vt_type == type && compute_type == type);
    *device_bytes = workspace_for(type, m);
    *host_bytes = HOST_WORKSPACE;
    return CUSOLVER_STATUS_SUCCESS;
}

cusolverStatus_t cusolverDnXgesvd(cusolverDnHandle_t handle, cusolverDnParams_t parameters, signed char left,
                                  signed char right, int64_t m, int64_t n, cudaDataType type, void *a,
                                  int64_t lda, cudaDataType s_type, void *s, cudaDataType u_type, void *u,
                                  int64_t ldu, cudaDataType vt_type, void *vt, int64_t ldvt,
                                  cudaDataType compute_type, void *workspace, size_t device_bytes, void *host,
                                  size_t host_bytes, int *info) {
    size_t least, least_on_host, size = size_of(type);
    cusolverDnXgesvd_bufferSize(handle, parameters, left, right, m, n, type, a, lda, s_type, s, u_type, u,
                                ldu, vt_type, vt, ldvt, compute_type, &least, &least_on_host);
    REQUIRE(device_bytes >= least && host_bytes >= least_on_host);
    memset(host, 0xff, host_bytes);
    char *work = memset(reach(workspace, device_bytes), 0xff, device_bytes);
    int64_t lwork = LINES_OF_WORK * m, vectors = left == 'A' ? m : left == 'S' ? n : 0;
    info = reach(info, sizeof *info);
    find(handle, type, "gesvd")(&left, &right, &m, &n, reach(a, n * lda * size), &lda,
                                reach(s, n * size_of(s_type)), reach(u, vectors * ldu * size), &ldu,
                                reach(vt, right == 'N' ? 0 : n * ldvt * size), &ldvt, work, &lwork,
                                is_complex(type) ? work + least / 2 : (any)info, info, 1, 1);
    return CUSOLVER_STATUS_SUCCESS;
}

/* NOLINTEND(readability-non-const-parameter, readability-inconsistent-declaration-parameter-name) */
