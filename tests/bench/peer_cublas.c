#include "tests/bench/peer_cublas.h"

#include <math.h>
#include <stdlib.h>

#include "proto/types.h"

enum { WORKSPACE_BYTES = 128 << 20, PROPOSALS = MAX_CONTENDERS - 1, TUNING_ROUNDS = 3 };
#define TUNING_TURN_SECONDS 5e-4

static cublasHandle_t classic;
static cublasLtHandle_t lt;
static cudaStream_t stream;
static void *workspace;

static void start_libraries(void) {
    CUDA_MUST(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
    CUDA_MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA_MUST(cudaMalloc(&workspace, WORKSPACE_BYTES));
    CUDA_MUST(cublasLtCreate(&lt));
    CUDA_MUST(cublasCreate(&classic));
    CUDA_MUST(cublasSetMathMode(classic, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    CUDA_MUST(cublasSetStream(classic, stream));
    CUDA_MUST(cublasSetWorkspace(classic, workspace, WORKSPACE_BYTES));
}

static const jm_tensor *tensor_at(const struct cublas_peer *peer, int place) {
    return &peer->product->operands[place].tensor;
}

/* The pattern is uploaded once, and then doubles on the device. */
static char *copy_of(const jm_tensor *tensor, int place) {
    size_t bytes = jm_buffer_size(tensor->buffer), size = type_size(tensor->type);
    char *data, *pattern;
    CUDA_MUST(cudaMalloc((void **)&data, bytes));
    if (place == PRODUCT_D)
        return data;
    size_t filled = MIN(bytes, PATTERN_LENGTH * size);
    if (!(pattern = malloc(filled)))
        bench_fatal("out of memory");
    pattern_fill(pattern, tensor->type, place, filled / size);
    CUDA_MUST(cudaMemcpyAsync(data, pattern, filled, cudaMemcpyHostToDevice, stream));
    for (; filled < bytes; filled *= 2)
        CUDA_MUST(cudaMemcpyAsync(data + filled, data, MIN(bytes - filled, filled), cudaMemcpyDeviceToDevice,
                                  stream));
    CUDA_MUST(cudaStreamSynchronize(stream));
    free(pattern);
    return data;
}

static int batch_count(const struct cublas_peer *peer) {
    const jm_tensor *d = tensor_at(peer, PRODUCT_D);
    int64_t count = 1;
    for (uint32_t i = 0; i + 2 < d->rank; i++)
        count *= d->sizes[i];
    return (int)count;
}

/* In elements. */
static int64_t matrix_offset(const struct cublas_peer *peer, int place, int64_t batch) {
    const jm_tensor *tensor = tensor_at(peer, place), *d = tensor_at(peer, PRODUCT_D);
    int64_t offset = 0;
    for (int i = (int)d->rank - 3; i >= 0; i--) {
        offset += tensor->sizes[i] > 1 ? batch % d->sizes[i] * tensor->strides[i] : 0;
        batch /= d->sizes[i];
    }
    return offset;
}

static void list_matrices(struct cublas_peer *peer) {
    int count = batch_count(peer);
    size_t bytes = sizeof(void *) * 3 * count;
    void **matrices = malloc(bytes);
    if (!matrices)
        bench_fatal("out of memory");
    bool is_strided = true;
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++) {
        for (int i = 0; i < count; i++) {
            int64_t offset = matrix_offset(peer, place, i);
            is_strided &= offset == i * matrix_offset(peer, place, 1);
            matrices[place * count + i] =
                peer->data[place] + offset * type_size(tensor_at(peer, place)->type);
        }
    }
    if (!is_strided) {
        CUDA_MUST(cudaMalloc((void **)&peer->matrices, bytes));
        CUDA_MUST(cudaMemcpyAsync(peer->matrices, matrices, bytes, cudaMemcpyHostToDevice, stream));
        CUDA_MUST(cudaStreamSynchronize(stream));
    }
    free(matrices);
}

/* cuBLAS is column-major, so it sees each matrix transposed, and computes d' = b'a'. */
static struct cublas_matrix matrix_of(const struct cublas_peer *peer, int place) {
    static const cudaDataType types[TYPE_END] = {
        [JM_F64] = CUDA_R_64F, [JM_F32] = CUDA_R_32F,      [JM_F16] = CUDA_R_16F,
        [JM_S8] = CUDA_R_8I,   [JM_BF16] = CUDA_R_16BF,    [JM_S32] = CUDA_R_32I,
        [JM_C64] = CUDA_C_32F, [JM_E4M3] = CUDA_R_8F_E4M3, [JM_C128] = CUDA_C_64F};
    const jm_tensor *tensor = tensor_at(peer, place);
    const int64_t *sizes = tensor->sizes + tensor->rank - 2, *strides = tensor->strides + tensor->rank - 2;
    int inner = strides[1] == 1;
    return (struct cublas_matrix){.type = types[tensor->type],
                                  .operation = inner ? CUBLAS_OP_N : CUBLAS_OP_T,
                                  .rows = (int)sizes[inner],
                                  .columns = (int)sizes[!inner],
                                  .pitch = (int)MAX(strides[!inner], sizes[inner]),
                                  .batch_stride = matrix_offset(peer, place, 1)};
}

static void choose_arithmetic(struct cublas_peer *peer) {
    static const int32_t one_s32 = 1;
    static const float one_f32[2] = {1, 0};
    static const double one_f64[2] = {1, 0};
    jm_type input = tensor_at(peer, PRODUCT_A)->type;
    bool is_f64 = type_part(input) == JM_F64;
    peer->one = input == JM_S8 ? (const void *)&one_s32 : is_f64 ? (const void *)one_f64 : one_f32;
    peer->arithmetic = input == JM_S8                                      ? CUBLAS_COMPUTE_32I
                       : is_f64                                            ? CUBLAS_COMPUTE_64F
                       : peer->product->job.precision == JM_PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                           : CUBLAS_COMPUTE_32F;
}

static void describe_for_lt(struct cublas_peer *peer) {
    jm_type input = tensor_at(peer, PRODUCT_A)->type;
    cudaDataType scale = input == JM_S8         ? CUDA_R_32I
                         : type_size(input) < 4 ? CUDA_R_32F
                                                : peer->views[PRODUCT_A].type;
    CUDA_MUST(cublasLtMatmulDescCreate(&peer->description, peer->arithmetic, scale));
    CUDA_MUST(cublasLtMatmulDescSetAttribute(peer->description, CUBLASLT_MATMUL_DESC_TRANSA,
                                             &peer->views[PRODUCT_B].operation, sizeof(cublasOperation_t)));
    CUDA_MUST(cublasLtMatmulDescSetAttribute(peer->description, CUBLASLT_MATMUL_DESC_TRANSB,
                                             &peer->views[PRODUCT_A].operation, sizeof(cublasOperation_t)));
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++) {
        struct cublas_matrix *view = &peer->views[place];
        CUDA_MUST(
            cublasLtMatrixLayoutCreate(&view->layout, view->type, view->rows, view->columns, view->pitch));
        CUDA_MUST(cublasLtMatrixLayoutSetAttribute(view->layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                   &peer->batches, sizeof peer->batches));
        CUDA_MUST(cublasLtMatrixLayoutSetAttribute(view->layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                   &view->batch_stride, sizeof view->batch_stride));
    }
}

void cublas_peer_open(struct cublas_peer *peer, const struct product *product) {
    if (!stream)
        start_libraries();
    *peer = (struct cublas_peer){.product = product, .name = "cuBLAS", .stream = stream};
    for (int place = 0; place < (int)product->job.operand_count; place++)
        peer->data[place] = copy_of(tensor_at(peer, place), place);
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++)
        peer->views[place] = matrix_of(peer, place);
    peer->batches = batch_count(peer);
    list_matrices(peer);
    choose_arithmetic(peer);
    describe_for_lt(peer);
}

void cublas_peer_close(struct cublas_peer *peer) {
    for (size_t place = 0; place < peer->product->job.operand_count; place++)
        CUDA_MUST(cudaFree(peer->data[place]));
    CUDA_MUST(cudaFree(peer->matrices));
    for (int place = PRODUCT_A; place <= PRODUCT_D; place++)
        CUDA_MUST(cublasLtMatrixLayoutDestroy(peer->views[place].layout));
    CUDA_MUST(cublasLtMatmulDescDestroy(peer->description));
}

static cublasStatus_t multiply(const struct cublas_peer *peer) {
    static const double zero[2];
    const struct cublas_matrix *a = &peer->views[PRODUCT_A], *b = &peer->views[PRODUCT_B],
                               *d = &peer->views[PRODUCT_D];
    char *const *data = peer->data;
    int depth = a->operation == CUBLAS_OP_N ? a->rows : a->columns;
    if (peer->uses_lt)
        return cublasLtMatmul(lt, peer->description, peer->one, data[PRODUCT_B], b->layout, data[PRODUCT_A],
                              a->layout, zero, data[PRODUCT_D], d->layout, data[PRODUCT_D], d->layout,
                              &peer->algorithm, workspace, WORKSPACE_BYTES, stream);
    if (peer->matrices) {
        void **each_a = peer->matrices, **each_b = each_a + peer->batches, **each_d = each_b + peer->batches;
        return cublasGemmBatchedEx(classic, b->operation, a->operation, d->rows, d->columns, depth, peer->one,
                                   (const void **)each_b, b->type, b->pitch, (const void **)each_a, a->type,
                                   a->pitch, zero, each_d, d->type, d->pitch, peer->batches, peer->arithmetic,
                                   CUBLAS_GEMM_DEFAULT);
    }
    if (peer->batches > 1)
        return cublasGemmStridedBatchedEx(classic, b->operation, a->operation, d->rows, d->columns, depth,
                                          peer->one, data[PRODUCT_B], b->type, b->pitch, b->batch_stride,
                                          data[PRODUCT_A], a->type, a->pitch, a->batch_stride, zero,
                                          data[PRODUCT_D], d->type, d->pitch, d->batch_stride, peer->batches,
                                          peer->arithmetic, CUBLAS_GEMM_DEFAULT);
    return cublasGemmEx(classic, b->operation, a->operation, d->rows, d->columns, depth, peer->one,
                        data[PRODUCT_B], b->type, b->pitch, data[PRODUCT_A], a->type, a->pitch, zero,
                        data[PRODUCT_D], d->type, d->pitch, peer->arithmetic, CUBLAS_GEMM_DEFAULT);
}

void cublas_peer_multiply(const struct cublas_peer *peer) {
    CUDA_MUST(multiply(peer));
}

static void run(void *context, int repeats) {
    for (int i = 0; i < repeats; i++)
        cublas_peer_multiply(context);
    CUDA_MUST(cudaStreamSynchronize(stream));
}

struct contender cublas_peer_contender(struct cublas_peer *peer) {
    return (struct contender){run, peer, 0};
}

static int propose(const struct cublas_peer *peer, cublasLtMatmulHeuristicResult_t proposals[PROPOSALS]) {
    const struct cublas_matrix *views = peer->views;
    uint64_t bytes = WORKSPACE_BYTES;
    uint32_t reductions =
        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE; /* the others round partial sums to d's type */
    cublasLtMatmulPreference_t preference;
    CUDA_MUST(cublasLtMatmulPreferenceCreate(&preference));
    CUDA_MUST(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                   &bytes, sizeof bytes));
    if (type_size(tensor_at(peer, PRODUCT_D)->type) < 4)
        CUDA_MUST(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                       &reductions, sizeof reductions));
    int count = 0;
    cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        lt, peer->description, views[PRODUCT_B].layout, views[PRODUCT_A].layout, views[PRODUCT_D].layout,
        views[PRODUCT_D].layout, preference, PROPOSALS, proposals, &count);
    CUDA_MUST(cublasLtMatmulPreferenceDestroy(preference));
    return status == CUBLAS_STATUS_SUCCESS ? count : 0;
}

void cublas_peer_tune(struct cublas_peer *peer) {
    cublasLtMatmulHeuristicResult_t proposals[PROPOSALS];
    struct cublas_peer variants[MAX_CONTENDERS];
    struct contender contenders[MAX_CONTENDERS];
    int proposed = peer->matrices ? 0 : propose(peer, proposals), count = 0;
    for (int i = 0; i <= proposed; i++) {
        variants[count] = *peer;
        if (i < proposed) {
            variants[count].name = "cuBLASLt";
            variants[count].uses_lt = true;
            variants[count].algorithm = proposals[i].algo;
        }
        contenders[count] = cublas_peer_contender(&variants[count]);
        count += multiply(&variants[count]) == CUBLAS_STATUS_SUCCESS;
    }
    if (count == 0)
        bench_fatal("%s: neither cuBLAS nor cuBLASLt can run it", peer->product->name);
    bench_race(contenders, count, TUNING_ROUNDS, TUNING_TURN_SECONDS);
    double best = INFINITY;
    for (int i = 0; i < count; i++) {
        if (contenders[i].seconds < best) {
            best = contenders[i].seconds;
            *peer = variants[i];
        }
    }
}

static void read_device(const void *data, uint64_t offset, void *to, size_t size) {
    CUDA_MUST(cudaMemcpy(to, (const char *)data + offset, size, cudaMemcpyDeviceToHost));
}

struct result cublas_peer_result(const struct cublas_peer *peer) {
    return (struct result){peer->name, read_device, peer->data[PRODUCT_D]};
}
