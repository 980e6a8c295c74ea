#include "server/backends/cuda/device.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_ARCH = 75, OLDEST_TMA_ARCH = 90 };

#define YIELD_NS (200 * MICROSECOND)
#define NAP_NS (30 * MICROSECOND)
#define BETWEEN_PAUSES_NS (300 * MICROSECOND)

struct device device;

static pthread_mutex_t pause_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool paused;
static uint64_t resumed_ns;

bool has_ended(cudaError_t answer) {
    if (answer != cudaSuccess && answer != cudaErrorNotReady)
        device_lost("the GPU failed: %s", cudaGetErrorString(answer));
    return answer == cudaSuccess;
}

jm_status device_check(cudaError_t result, const char *what, struct failure *failure) {
    if (result == cudaSuccess)
        return JM_OK;
    if (device.streams[STREAM_DIRECT])
        has_ended(cudaStreamQuery(device.streams[STREAM_DIRECT]));
    if (result == cudaErrorMemoryAllocation)
        return FAIL(failure, JM_ERROR_NO_MEMORY, "%s: %s", what, cudaGetErrorString(result));
    return FAIL(failure, JM_ERROR_SYSTEM, "%s: %s", what, cudaGetErrorString(result));
}

/* Within a major version, a driver serves a runtime that is newer than itself. */
static jm_status count_gpus(int *count, struct failure *failure) {
    int offered = 0, needed = 0;
    cudaDriverGetVersion(&offered);
    cudaRuntimeGetVersion(&needed);
    if (!offered)
        return FAIL(failure, JM_ERROR_NOT_FOUND, "no NVIDIA driver is installed");
    if (offered / 1000 < needed / 1000)
        return FAIL(failure, JM_ERROR_UNSUPPORTED,
                    "the NVIDIA driver supports CUDA %d.%d, which is too old for this worker's runtime, CUDA "
                    "%d.%d: update the driver, or build jm with an older toolkit",
                    offered / 1000, offered % 1000 / 10, needed / 1000, needed % 1000 / 10);
    cudaError_t result = cudaGetDeviceCount(count);
    if (result == cudaErrorNoDevice || result == cudaErrorStubLibrary)
        return FAIL(failure, JM_ERROR_NOT_FOUND, "%s", cudaGetErrorString(result));
    return device_check(result, "starting the NVIDIA driver", failure);
}

int device_count(struct failure *failure) {
    /* A kernel loaded at its first launch would wait there for all running ones. */
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    int count = 0;
    jm_status status = count_gpus(&count, failure);
    /* A driver that does not start is taken to have one GPU, which is then listed with the cause. */
    return status ? status != JM_ERROR_NOT_FOUND : count;
}

static int attribute(enum cudaDeviceAttr which) {
    int value = 0;
    cudaDeviceGetAttribute(&value, which, device.index);
    return value;
}

static struct gpu measure_gpu(void) {
    int f64_slowdown = attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio);
    return (struct gpu){
        .arch =
            attribute(cudaDevAttrComputeCapabilityMajor) * 10 + attribute(cudaDevAttrComputeCapabilityMinor),
        .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
        .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
        .l2_bytes = attribute(cudaDevAttrL2CacheSize),
        .f64_slowdown = f64_slowdown,
        .clock = 1e3 * attribute(cudaDevAttrClockRate),
        .bandwidth =
            2e3 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8,
    };
}

/* In the form that nvidia-smi prints and CUDA_VISIBLE_DEVICES takes. Only its name marks a MIG instance. */
static void write_uuid(const CUuuid *uuid, const char *model, char *text) {
    text += sprintf(text, "%s", strstr(model, " MIG ") ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        text += sprintf(text, "%s%02x", starts_group ? "-" : "", (unsigned char)uuid->bytes[i]);
    }
}

/* The driver's own call promises a MIG instance's UUID, and not that of its GPU. */
static CUresult get_uuid(CUuuid *uuid) {
    CUdevice handle;
    CUresult result = driver.cuDeviceGet(&handle, device.index);
    return result ? result : driver.cuDeviceGetUuid(uuid, handle);
}

static jm_status describe(struct device_facts *facts, struct failure *failure) {
    static struct cudaDeviceProp properties;
    static char uuid_text[48], arch[32];
    const char *model = properties.name;
    CUuuid uuid;
    if (device_check(cudaGetDeviceProperties(&properties, device.index), "describing the GPU", failure) ||
        device_check(from_driver(get_uuid(&uuid)), "identifying the GPU", failure))
        return failure->code;
    device.gpu = gpu_classify(device.stated = measure_gpu(), (struct gpu_rates){0});
    device.memory = properties.totalGlobalMem;
    device.reaches_host = attribute(cudaDevAttrCanUseHostPointerForRegisteredMem);
    device.pins_read_only = attribute(cudaDevAttrHostRegisterReadOnlySupported);
    device.has_pools = attribute(cudaDevAttrMemoryPoolsSupported);
    if (device.gpu.arch < OLDEST_ARCH)
        return FAIL(failure, JM_ERROR_UNSUPPORTED, "%s (sm_%d) is too old: jm needs sm_%d", model,
                    device.gpu.arch, OLDEST_ARCH);

    write_uuid(&uuid, model, uuid_text);
    snprintf(arch, sizeof arch, "nvidia_gpu_sm_%d", device.gpu.arch);
    *facts = (struct device_facts){.uuid = uuid_text, .model = model, .arch = arch, .engine = "tensor_core"};
    facts->memory = device.memory;
    facts->is_exclusive = attribute(cudaDevAttrComputeMode) == cudaComputeModeExclusiveProcess;
    if (device.gpu.arch >= OLDEST_TMA_ARCH)
        facts->block_io = (jm_block_io){.load = 1,
                                        .store = 1,
                                        .prefetch = 1,
                                        .base_alignment = 16,
                                        .pitch_alignment = 16,
                                        .width_alignment = 1,
                                        .min_width = 1,
                                        .max_pitch = (UINT64_C(1) << 40) - 16};
    return JM_OK;
}

static cudaError_t create_streams(void) {
    int lowest, highest;
    cudaError_t result = cudaDeviceGetStreamPriorityRange(&lowest, &highest);
    for (int role = 0; role < STREAM_COUNT && !result; role++)
        result = cudaStreamCreateWithPriority(&device.streams[role], cudaStreamNonBlocking,
                                              role == STREAM_SMALL ? highest : lowest);
    return result;
}

jm_status device_open(int index, struct device_facts *facts, struct failure *failure) {
    device.index = index;
    int count;
    if (count_gpus(&count, failure) || driver_load(failure) || describe(facts, failure) ||
        device_check(cudaSetDevice(index), "opening the GPU", failure) ||
        device_check(create_streams(), "creating streams", failure) ||
        device_check(cudaHostAlloc((void **)&device.control, sizeof *device.control, 0), "pinning memory",
                     failure))
        return failure->code;
    *device.control = (struct small_control){0};
    return JM_OK;
}

/* The context takes everything that was made in it along. */
void device_close(void) {
    device_contend(SMALL_STOP);
    stream_drain(STREAM_SMALL);
    cudaDeviceReset();
}

void device_enter(void) {
    static _Thread_local bool has_entered;
    if (!has_entered)
        has_entered = cudaSetDevice(device.index) == cudaSuccess;
}

static void sleep_for(uint64_t ns) {
    struct timespec time = timespec_of(ns);
    nanosleep(&time, NULL);
}

void back_off(uint64_t since) {
    if (now_ns() - since < YIELD_NS)
        sched_yield();
    else
        sleep_for(NAP_NS);
}

void stream_drain(enum stream_role role) {
    uint64_t since = now_ns();
    while (!has_ended(cudaStreamQuery(device.streams[role])))
        back_off(since);
}

void device_contend(int change) {
    __atomic_fetch_add(&device.control->contenders, change, __ATOMIC_RELAXED);
}

/* Small jobs go on until the long slices have ended, and get a turn between two pauses. */
void device_pause(void) {
    pthread_mutex_lock(&pause_lock);
    if (now_ns() - resumed_ns < BETWEEN_PAUSES_NS)
        sleep_for(BETWEEN_PAUSES_NS);
    paused = true;
    stream_drain(STREAM_DIRECT);
    stream_drain(STREAM_COMPUTE);
    device_contend(SMALL_STOP);
    stream_drain(STREAM_SMALL);
}

void device_resume(void) {
    device_contend(-SMALL_STOP);
    paused = false;
    resumed_ns = now_ns();
    pthread_mutex_unlock(&pause_lock);
    worker_wake();
}

bool device_is_paused(void) {
    return paused;
}

void device_await_resume(void) {
    for (uint64_t since = now_ns(); paused;)
        back_off(since);
}
