/* Memory and streams. Device memory is ordinary memory, filled with 0x7b. Streams run at random either as
 * early or as late as their order allows, which exposes a missing dependency. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/abi/apply.h"
#include "kernels/cuda/abi/moves.h"
#include "kernels/reference/random.h"
#include "proto/clock.h"
#include "tests/cuda/simulated/emulated.h"
#include "tests/cuda/simulated/kernels.h"
#include "tests/cuda/simulated/simulated.h"

enum { MOST_RANGES = 4096, TIMES_KEPT = 4096 };

enum kind { KERNEL, TRANSFER, FILL, FREE, WAIT };

/* Also what is filled or freed. */
struct copy {
    char *to;
    const char *from;
    size_t to_pitch, from_pitch, width, height;
};

struct CUevent_st {
    cudaStream_t stream;
    uint64_t position;
};

struct operation {
    struct operation *next;
    enum kind kind;
    enum kernel_kind kernel;
    struct copy copy;
    struct CUevent_st awaited;
    uint32_t target;
    struct device_job job;
    struct emulated_launch *emulated;
};

struct CUstream_st {
    struct operation *first, **end;
    uint64_t queued, done;
    uint64_t ended_ns[TIMES_KEPT]; /* after so many operations, on a clock that runs only during them */
};

struct range {
    const char *start;
    size_t size;
    bool on_device;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct range ranges[MOST_RANGES];
static _Atomic uint64_t used_bytes;
static uint64_t draws;
static _Atomic cudaError_t sticky_error;

/* With the lock held. An empty range at 0 finds a free place. */
static struct range *find_range(const char *start, size_t size) {
    for (struct range *range = ranges; range < ranges + MOST_RANGES; range++)
        if ((uintptr_t)range->start <= (uintptr_t)start &&
            (uintptr_t)start + size <= (uintptr_t)range->start + range->size)
            return range;
    return NULL;
}

static cudaError_t add_range(const void *start, size_t size, bool on_device) {
    pthread_mutex_lock(&lock);
    struct range *range = start ? find_range(NULL, 0) : NULL;
    if (range) {
        *range = (struct range){start, size, on_device};
        used_bytes += on_device ? size : 0;
    }
    pthread_mutex_unlock(&lock);
    return range ? cudaSuccess : cudaErrorMemoryAllocation;
}

static void remove_range(const char *start) {
    struct range *range = find_range(start, 1);
    used_bytes -= range->on_device ? range->size : 0;
    *range = (struct range){0};
}

/* The one generated program that it runs is that of the worker's known-answer test, d = a + a. */
static void double_floats(const struct device_job *job) {
    for (int64_t i = 0; i < job->n; i++)
        ((float *)job->views[1].data)[i] = 2 * ((float *)job->views[0].data)[i];
}

static void multiply(const struct device_job *job) {
    uint64_t began = now_ns();
    simulate_product(job);
    if (type_part(job->views[VIEW_A].type) == JM_F64 && current_gpu()->slow_f64 > 1) {
        struct timespec delay = timespec_of((now_ns() - began) * (current_gpu()->slow_f64 - 1));
        nanosleep(&delay, NULL);
    }
}

static void run_emulated(struct emulated_launch *launch) {
    const char *complaint = sticky_error ? NULL : emulate(launch);
    if (complaint) {
        fprintf(stderr, "an emulated kernel failed: %s\n", complaint);
        sticky_error = cudaErrorLaunchFailure;
    }
    free(launch);
}

static void perform(const struct operation *operation) {
    const struct copy *copy = &operation->copy;
    if (operation->kernel == PRODUCT)
        multiply(&operation->job);
    if (operation->kernel == COPY)
        simulate_copy(&operation->job, operation->target);
    if (operation->kernel == DOUBLE)
        double_floats(&operation->job);
    if (operation->kernel == EMULATED)
        run_emulated(operation->emulated);
    if (operation->kind == FILL)
        memset(copy->to, (int)operation->target, copy->width);
    for (size_t i = 0; operation->kind == TRANSFER && i < copy->height; i++)
        memcpy(copy->to + i * copy->to_pitch, copy->from + i * copy->from_pitch, copy->width);
    if (operation->kind == FREE) {
        remove_range(copy->to);
        free(copy->to);
    }
}

/* With the lock held. Unless forced, stops at a wait for another stream. */
static void run_until(cudaStream_t stream, uint64_t position, bool forces) {
    while (stream && stream->first && stream->done < position) {
        struct operation *operation = stream->first;
        const struct CUevent_st *awaited = &operation->awaited;
        if (awaited->stream && awaited->stream->done < awaited->position && !forces)
            return;
        run_until(awaited->stream, awaited->position, true);
        uint64_t began = now_ns(), elapsed = stream->ended_ns[stream->done % TIMES_KEPT];
        perform(operation);
        stream->ended_ns[(stream->done + 1) % TIMES_KEPT] = elapsed + now_ns() - began;
        if (!(stream->first = operation->next))
            stream->end = &stream->first;
        stream->done++;
        free(operation);
    }
}

static cudaError_t enqueue(cudaStream_t stream, const struct operation *model) {
    current_gpu();
    if (model->kind != FREE && countdown_ends())
        return cudaErrorInvalidValue;
    struct operation *operation = malloc(sizeof *operation);
    if (!operation)
        return cudaErrorMemoryAllocation;
    *operation = *model;
    pthread_mutex_lock(&lock);
    *stream->end = operation;
    stream->end = &operation->next;
    stream->queued++;
    if (random_bits(0, draws++) % 2)
        run_until(stream, stream->queued, false);
    pthread_mutex_unlock(&lock);
    return sticky_error;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    static struct CUstream_st streams[16];
    static atomic_int count;
    *stream = &streams[count++];
    (*stream)->end = &(*stream)->first;
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    static struct CUevent_st events[512];
    static int count;
    *event = &events[count++];
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    *event = (struct CUevent_st){stream, stream->queued};
    pthread_mutex_unlock(&lock);
    return sticky_error;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    pthread_mutex_lock(&lock);
    bool is_ready = random_bits(0, draws++) % 4 == 0;
    if (is_ready)
        run_until(event->stream, event->position, true);
    pthread_mutex_unlock(&lock);
    return sticky_error ? sticky_error : is_ready ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    run_until(stream, stream->queued, true);
    pthread_mutex_unlock(&lock);
    return sticky_error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return cudaStreamQuery(stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return enqueue(stream, &(struct operation){.kind = WAIT, .awaited = *event});
}

/* Stricter than the real one, which would take memory that is not pinned, slowly. */
cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                              size_t height, enum cudaMemcpyKind kind, cudaStream_t stream) {
    pthread_mutex_lock(&lock);
    const struct range *from = find_range(src, (height - 1) * spitch + width);
    const struct range *to = find_range(dst, (height - 1) * dpitch + width);
    bool is_valid = from && to && from->on_device != to->on_device && spitch >= width && dpitch >= width &&
                    kind == (to->on_device ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost);
    pthread_mutex_unlock(&lock);
    struct operation operation = {.kind = TRANSFER, .copy = {dst, src, dpitch, spitch, width, height}};
    return is_valid ? enqueue(stream, &operation) : cudaErrorInvalidValue;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return cudaMemcpy2DAsync(dst, count, src, count, count, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    return enqueue(stream,
                   &(struct operation){.kind = FILL, .copy = {devPtr, .width = count}, .target = value});
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *total = (size_t)current_gpu()->memory_mib << 20;
    *free = *total - used_bytes;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    size_t room, total;
    cudaMemGetInfo(&room, &total);
    *devPtr = NULL;
    if (size <= room && posix_memalign(devPtr, 256, size) == 0)
        memset(*devPtr, 0x7b, size);
    return add_range(*devPtr, size, true);
}

cudaError_t cudaFree(void *devPtr) {
    cudaHostUnregister(devPtr);
    free(devPtr);
    return sticky_error;
}

static cudaError_t need_pools(void) {
    return current_gpu()->pools ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream) {
    return need_pools() ? need_pools() : cudaMalloc(devPtr, size);
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
    return need_pools() ? need_pools()
                        : enqueue(hStream, &(struct operation){.kind = FREE, .copy.to = devPtr});
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *memPool, int device) {
    *memPool = NULL;
    return need_pools();
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
    return posix_memalign(pHost, 4096, size) ? cudaErrorMemoryAllocation : add_range(*pHost, size, false);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags) {
    if (flags & cudaHostRegisterReadOnly && !current_gpu()->pins_read_only)
        return cudaErrorNotSupported;
    return current_gpu()->pins ? add_range(ptr, size, false) : cudaErrorMemoryAllocation;
}

cudaError_t cudaHostUnregister(void *ptr) {
    current_gpu();
    pthread_mutex_lock(&lock);
    remove_range(ptr);
    pthread_mutex_unlock(&lock);
    return cudaSuccess;
}

bool is_reachable(const char *address) {
    pthread_mutex_lock(&lock);
    bool is_known = find_range(address, 1);
    pthread_mutex_unlock(&lock);
    return is_known;
}

static cudaError_t enqueue_moves(CUstream stream, const struct moves *moves, unsigned count) {
    cudaError_t result = cudaSuccess;
    for (const struct move *move = moves->of; move < moves->of + count && !result; move++) {
        struct copy copy = {.to = move->to,
                            .from = move->from,
                            .to_pitch = move->to_stride,
                            .from_pitch = move->from_stride,
                            .width = move->row_words << move->word_shift,
                            .height = move->rows};
        if (!is_reachable(move->to) || !is_reachable(move->from))
            abort();
        result = enqueue(stream, &(struct operation){.kind = TRANSFER, .copy = copy});
    }
    return result;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
    struct operation operation = {.kind = KERNEL, .kernel = function->kind};
    CUstream stream = config->hStream;
    if (operation.kernel == EMULATED) {
        operation.emulated = emulated_launch_of(config, function, parameters);
        return operation.emulated ? (CUresult)enqueue(stream, &operation) : CUDA_ERROR_INVALID_VALUE;
    }
    if (operation.kernel == MOVES)
        return (CUresult)enqueue_moves(stream, parameters[0],
                                       config->gridDimX / ((struct moves *)parameters[0])->blocks_each);
    if (operation.kernel == TRAP)
        sticky_error = cudaErrorIllegalAddress;
    if (operation.kernel == SMALL_JOBS && !sticky_error)
        simulate_small_jobs(parameters[0]);
    if (operation.kernel == COPY)
        operation.target = ((const struct apply_grid *)parameters[1])->target;
    if (operation.kernel != PRODUCT && operation.kernel != COPY && operation.kernel != DOUBLE)
        return (CUresult)sticky_error;
    operation.job = *(const struct device_job *)parameters[0];
    return (CUresult)enqueue(stream, &operation);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    CUlaunchConfig config = {blocks,    blocks_y,  blocks_z, threads,
                             threads_y, threads_z, shared,   .hStream = stream};
    return cuLaunchKernelEx(&config, function, parameters, extra);
}

/* clang-format off */
ANSWER(cudaError_t, cudaDeviceGetStreamPriorityRange, (int *least, int *greatest), *least = *greatest = 0)
ANSWER(cudaError_t, cudaMemPoolSetAttribute, (cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value), )
ANSWER(cudaError_t, cudaMemPoolGetAttribute, (cudaMemPool_t pool, enum cudaMemPoolAttr which, void *value),
       *(uint64_t *)value = 0)
ANSWER(cudaError_t, cudaMemPoolTrimTo, (cudaMemPool_t pool, size_t bytes), )
ANSWER(cudaError_t, cudaEventElapsedTime, (float *ms, cudaEvent_t start, cudaEvent_t end),
       *ms = (float)(end->stream->ended_ns[end->position % TIMES_KEPT] -
                     start->stream->ended_ns[start->position % TIMES_KEPT]) / (float)MILLISECOND)
/* clang-format on */
