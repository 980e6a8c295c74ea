#include "server/backends/cuda/device.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_ARCH = 75 };

#define YIELD_NS (200 * MICROSECOND)
#define NAP_NS (30 * MICROSECOND)
#define BETWEEN_PAUSES_NS (300 * MICROSECOND)

struct device device;

static pthread_mutex_t pause_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool paused;
static uint64_t resumed_ns;

static const char *error_text(CUresult result) {
    const char *text = NULL;
    driver.cuGetErrorString(result, &text);
    return text ? text : "an unknown error";
}

bool has_ended(CUresult answer) {
    if (answer != CUDA_SUCCESS && answer != CUDA_ERROR_NOT_READY)
        device_lost("the GPU failed: %s", error_text(answer));
    return answer == CUDA_SUCCESS;
}

jm_status device_check(CUresult result, const char *what, struct failure *failure) {
    if (result == CUDA_SUCCESS)
        return JM_OK;
    if (device.streams[STREAM_DIRECT])
        has_ended(driver.cuStreamQuery(device.streams[STREAM_DIRECT]));
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return FAIL(failure, JM_ERROR_NO_MEMORY, "%s: %s", what, error_text(result));
    return FAIL(failure, JM_ERROR_SYSTEM, "%s: %s", what, error_text(result));
}

int device_count(struct failure *failure) {
    /* A kernel loaded at its first launch would wait there for all running ones. */
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
    int count = 0;
    if (driver_load(failure) || device_check(driver.cuInit(0), "starting the NVIDIA driver", failure) ||
        device_check(driver.cuDeviceGetCount(&count), "counting GPUs", failure))
        return 0;
    return count;
}

static int attribute(CUdevice_attribute which) {
    int value = 0;
    driver.cuDeviceGetAttribute(&value, which, device.handle);
    return value;
}

static struct gpu measure_gpu(void) {
    int f64_slowdown = attribute(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO);
    return (struct gpu){
        .arch = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
        .f64_slowdown = f64_slowdown,
        .clock = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
        .bandwidth = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                     attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
    };
}

/* In the form that nvidia-smi prints and CUDA_VISIBLE_DEVICES takes. */
static void write_uuid(const CUuuid *uuid, char *text) {
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        text += sprintf(text, "%s%02x", starts_group ? "-" : "", (unsigned char)uuid->bytes[i]);
    }
}

static jm_status describe(struct device_facts *facts, struct failure *failure) {
    static char model[128], uuid_text[48], arch[32];
    CUuuid uuid;
    size_t memory;
    if (device_check(driver.cuDeviceGetName(model, sizeof model, device.handle), "naming the GPU", failure) ||
        device_check(driver.cuDeviceGetUuid(&uuid, device.handle), "identifying the GPU", failure) ||
        device_check(driver.cuDeviceTotalMem(&memory, device.handle), "sizing the GPU's memory", failure))
        return failure->code;
    device.gpu = gpu_classify(device.stated = measure_gpu(), (struct gpu_rates){0});
    device.memory = memory;
    device.reaches_host = attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
    if (device.gpu.arch < OLDEST_ARCH || !attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
        return FAIL(failure, JM_ERROR_UNSUPPORTED, "%s (sm_%d) is too old: jm needs sm_%d and memory pools",
                    model, device.gpu.arch, OLDEST_ARCH);

    write_uuid(&uuid, uuid_text);
    snprintf(arch, sizeof arch, "nvidia_gpu_sm_%d", device.gpu.arch);
    *facts = (struct device_facts){.uuid = uuid_text, .model = model, .arch = arch, .engine = "tensor_core"};
    facts->memory = memory;
    facts->speed = 2 * 128 * device.gpu.multiprocessors * device.gpu.clock;
    if (attribute(CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED))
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

static CUresult create_streams(void) {
    int lowest, highest;
    CUresult result = driver.cuCtxGetStreamPriorityRange(&lowest, &highest);
    for (int role = 0; role < STREAM_COUNT && !result; role++)
        result = driver.cuStreamCreateWithPriority(&device.streams[role], CU_STREAM_NON_BLOCKING,
                                                   role == STREAM_SMALL ? highest : lowest);
    return result;
}

jm_status device_open(int index, struct device_facts *facts, struct failure *failure) {
    if (index >= device_count(failure))
        return FAIL(failure, JM_ERROR_NOT_FOUND, "there is no NVIDIA GPU number %d", index);
    if (device_check(driver.cuDeviceGet(&device.handle, index), "finding the GPU", failure) ||
        describe(facts, failure) ||
        device_check(driver.cuDevicePrimaryCtxRetain(&device.context, device.handle), "opening the GPU",
                     failure))
        return failure->code;
    device_enter();
    if (device_check(create_streams(), "creating streams", failure) ||
        device_check(driver.cuMemHostAlloc((void **)&device.control, sizeof *device.control, 0),
                     "pinning memory", failure))
        return failure->code;
    *device.control = (struct small_control){0};
    return JM_OK;
}

/* The context takes everything that was made in it along. */
void device_close(void) {
    device_contend(SMALL_STOP);
    stream_drain(STREAM_SMALL);
    driver.cuDevicePrimaryCtxRelease(device.handle);
}

void device_enter(void) {
    driver.cuCtxSetCurrent(device.context);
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
    while (!has_ended(driver.cuStreamQuery(device.streams[role])))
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
