/* cuBLAS as a process would call it for small products: on its own stream, waiting for each result. */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include "proto/types.h"
#include "tests/bench/clients.h"

static cublasHandle_t handle;
static cudaStream_t stream;
static void *on_device[3], *pinned[3];

#define MUST(call) must((int)(call), #call)

static void must(int error, const char *call) {
    if (error)
        bench_fatal("%s failed with code %d", call, error);
}

static size_t bytes_of(const struct product *product, int place) {
    const jm_tensor *tensor = &product->operands[place].tensor;
    return tensor->sizes[0] * tensor->sizes[1] * type_size(tensor->type);
}

static void upload(const struct product *product) {
    for (int place = PRODUCT_A; place <= PRODUCT_B; place++)
        MUST(cudaMemcpyAsync(on_device[place], pinned[place], bytes_of(product, place),
                             cudaMemcpyHostToDevice, stream));
}

static void download(const struct product *product) {
    MUST(cudaMemcpyAsync(pinned[PRODUCT_D], on_device[PRODUCT_D], bytes_of(product, PRODUCT_D),
                         cudaMemcpyDeviceToHost, stream));
}

static void open_cublas(const struct product *product) {
    if (!handle) {
        MUST(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
        MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        MUST(cublasCreate(&handle));
        MUST(cublasSetStream(handle, stream));
    }
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++) {
        jm_type type = product->operands[place].tensor.type;
        MUST(cudaMalloc(&on_device[place], bytes_of(product, place)));
        MUST(cudaMallocHost(&pinned[place], bytes_of(product, place)));
        if (place != PRODUCT_D)
            pattern_fill(pinned[place], type, place, bytes_of(product, place) / type_size(type));
    }
    upload(product);
}

static void multiply(const struct product *product) {
    static const float one_f32 = 1, zero_f32 = 0;
    static const double one_f64[2] = {1, 0}, zero_f64[2] = {0, 0};
    const jm_tensor *a = &product->operands[PRODUCT_A].tensor, *b = &product->operands[PRODUCT_B].tensor;
    int m = (int)a->sizes[0], k = (int)a->sizes[1], n = (int)b->sizes[1];
    bool is_bf16 = a->type == JM_BF16;
    cudaDataType type = is_bf16 ? CUDA_R_16BF : a->type == JM_F64 ? CUDA_R_64F : CUDA_C_64F;
    if (!product->on_device)
        upload(product);
    /* cuBLAS is column-major, so it computes the transpose. */
    MUST(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, is_bf16 ? (const void *)&one_f32 : one_f64,
                      on_device[PRODUCT_B], type, n, on_device[PRODUCT_A], type, k,
                      is_bf16 ? (const void *)&zero_f32 : zero_f64, on_device[PRODUCT_D], type, n,
                      is_bf16 ? CUBLAS_COMPUTE_32F : CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT));
    if (!product->on_device)
        download(product);
    MUST(cudaStreamSynchronize(stream));
}

static const void *fetch_result(const struct product *product) {
    download(product);
    MUST(cudaStreamSynchronize(stream));
    return pinned[PRODUCT_D];
}

static void close_cublas(void) {
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++) {
        MUST(cudaFree(on_device[place]));
        MUST(cudaFreeHost(pinned[place]));
    }
}

static uint64_t free_device_memory(void) {
    size_t available, total;
    MUST(cudaMemGetInfo(&available, &total));
    return available;
}

const struct library library_cublas = {"cuBLAS",     open_cublas,  multiply,
                                       fetch_result, close_cublas, free_device_memory};
