/* The worker's one GPU: its streams, what an error of CUDA's means, and taking turns on it. */
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/abi/small.h"
#include "kernels/cuda/host/speeds.h"
#include "proto/arithmetic.h"
#include "server/worker/backend.h"

#define MIB (UINT64_C(1) << 20)

enum stream_role {
    STREAM_DIRECT,   /* slices that the event loop launches */
    STREAM_COMPUTE,  /* slices that the feeder launches */
    STREAM_UPLOAD,   /* their operands */
    STREAM_DOWNLOAD, /* their results */
    STREAM_MEMORY,   /* allocating and zeroing buffers */
    STREAM_SMALL,    /* the small-job kernel, at high priority */
    STREAM_COUNT
};

struct device {
    int index;
    struct gpu stated, gpu; /* as the driver has it, and with the classes of its measured rates */
    uint64_t memory;
    bool reaches_host; /* kernels can use the worker's own addresses of pinned memory */
    bool pins_read_only, has_pools;
    cudaStream_t streams[STREAM_COUNT];
    struct small_control *control; /* pinned; how the small-job kernel is told to make way */
};

extern struct device device;

int device_count(struct failure *failure);
jm_status device_open(int index, struct device_facts *facts, struct failure *failure);
void device_close(void);

/* Fills in the table of the kernels that device.gpu can run. */
void list_kernels(struct device_facts *facts);

/* A thread calls this before it first uses CUDA. */
void device_enter(void);

/* Turns CUDA's answer into a status. After an error that poisons the context, it does not return. */
jm_status device_check(cudaError_t result, const char *what, struct failure *failure);

/* For the answer to a query of a stream or an event. Any error there means that the device is lost. */
bool has_ended(cudaError_t answer);

/* For threads that may block: waits until the stream is empty. */
void stream_drain(enum stream_role role);

/* Yields the processor just after `since`, and later sleeps a little. */
void back_off(uint64_t since);

/* The small-job kernel fills the GPU while it runs. Work that waits for the GPU is counted in and out. */
void device_contend(int change);

/* Loading a module and unpinning wait for every running kernel, and hold up all launches meanwhile. A thread
 * brackets them with these, which let the running slices end and start no others. */
void device_pause(void);
void device_resume(void);
bool device_is_paused(void);
void device_await_resume(void);

/* The runtime numbers its errors as the driver does. */
static inline cudaError_t from_driver(CUresult result) {
    return (cudaError_t)result;
}

/* The workspace that all slices on the direct route share. */
static inline uint64_t direct_workspace_bytes(void) {
    return MIN(device.memory / 64, 256 * MIB);
}
