/* cuBLAS in this process, on copies of a product's data. */
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include "tests/bench/product.h"

#define CUDA_MUST(call) cuda_must((int)(call), #call)

static inline void cuda_must(int error, const char *call) {
    if (error)
        bench_fatal("%s failed with code %d", call, error);
}

/* An operand as cuBLAS sees it. Strides count elements. */
struct cublas_matrix {
    cudaDataType type;
    cublasOperation_t operation;
    int rows, columns, pitch;
    int64_t batch_stride;
    cublasLtMatrixLayout_t layout;
};

struct cublas_peer {
    const struct product *product;
    const char *name; /* of the library that won */
    cudaStream_t stream;
    char *data[PRODUCT_MAX_OPERANDS];
    struct cublas_matrix views[PRODUCT_D + 1];
    int batches;
    void **matrices; /* on the device: every a, then b, then d; NULL if one stride describes each batch */
    cublasComputeType_t arithmetic;
    const void *one;
    bool uses_lt;
    cublasLtMatmulDesc_t description;
    cublasLtMatmulAlgo_t algorithm;
};

/* Copies the operands to the device, where cuBLAS is ready to multiply them. */
void cublas_peer_open(struct cublas_peer *peer, const struct product *product);

/* Keeps the fastest of cuBLAS and the algorithms that cuBLASLt proposes. */
void cublas_peer_tune(struct cublas_peer *peer);
void cublas_peer_close(struct cublas_peer *peer);

/* Queues d = a*b on the peer's stream. */
void cublas_peer_multiply(const struct cublas_peer *peer);
struct contender cublas_peer_contender(struct cublas_peer *peer);
struct result cublas_peer_result(const struct cublas_peer *peer);

/* peer_gate.cu: queues d = silu(d)*c + e on bf16 elements, whose count is a multiple of 8. */
void gate_launch(void *d, const void *c, const void *e, size_t count, cudaStream_t stream);
