#include "server/backends/ze/device.h"

#include "proto/arithmetic.h"

enum { ALIGNMENT = 256, HANG_SECONDS = 30, MOST_ZEROED = 256 << 20 };

struct device device;

jm_status driver_status(ze_result_t result, const char *call, struct failure *failure) {
    switch (result) {
    case ZE_RESULT_SUCCESS:
        return JM_OK;
    case ZE_RESULT_ERROR_DEVICE_LOST:
    case ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET:
        device_lost("the GPU was lost in %s", call);
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
        return FAIL(failure, JM_ERROR_NO_MEMORY, "out of device memory in %s", call);
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
        return FAIL(failure, JM_ERROR_NO_MEMORY, "out of host memory in %s", call);
    case ZE_RESULT_ERROR_UNSUPPORTED_SIZE:
        return FAIL(failure, JM_ERROR_NO_MEMORY, "more memory than the device can give in %s", call);
    default:
        return FAIL(failure, JM_ERROR_SYSTEM, "%s failed with Level Zero error %#x", call, (unsigned)result);
    }
}

jm_status device_allocate(uint64_t size, char **address, struct failure *failure) {
    ze_relaxed_allocation_limits_exp_desc_t relaxed = {
        .stype = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
        .flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE};
    ze_device_mem_alloc_desc_t description = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
                                              .pNext =
                                                  size > device.plain_allocation_limit ? &relaxed : NULL};
    void *memory = NULL;
    jm_status status = DRIVER(failure, zeMemAllocDevice, device.context, &description, size, ALIGNMENT,
                              device.handle, &memory);
    if (status)
        return status;
    /* The driver overcommits: without this, a shortage would show up later, in someone else's launch.
     * In capture mode it has nothing that manages residency, and answers "uninitialized". */
    ze_result_t result = zeContextMakeMemoryResident(device.context, device.handle, memory, size);
    if (result != ZE_RESULT_ERROR_UNINITIALIZED)
        status = driver_status(result, "zeContextMakeMemoryResident", failure);
    if (status)
        device_free(memory);
    else
        *address = memory;
    return status;
}

jm_status device_allocate_pinned(uint64_t size, char **address, struct failure *failure) {
    ze_host_mem_alloc_desc_t description = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC};
    void *memory = NULL;
    jm_status status =
        DRIVER(failure, zeMemAllocHost, device.context, &description, size, ALIGNMENT, &memory);
    *address = memory;
    return status;
}

void device_free(char *address) {
    if (address)
        zeMemFree(device.context, address);
}

jm_status stream_open(struct stream *stream, struct failure *failure) {
    ze_command_queue_desc_t queue = {.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                     .ordinal = device.compute_ordinal,
                                     .mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    ze_event_pool_desc_t pool = {
        .stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, .flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE, .count = 1};
    ze_event_desc_t event = {.stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
                             .signal = ZE_EVENT_SCOPE_FLAG_HOST,
                             .wait = ZE_EVENT_SCOPE_FLAG_HOST};
    if (DRIVER(failure, zeCommandListCreateImmediate, device.context, device.handle, &queue, &stream->list) ||
        DRIVER(failure, zeEventPoolCreate, device.context, &pool, 1, &device.handle, &stream->pool))
        return failure->code;
    return DRIVER(failure, zeEventCreate, stream->pool, &event, &stream->event);
}

void stream_close(struct stream *stream) {
    if (stream->list)
        zeCommandListDestroy(stream->list);
    if (stream->event)
        zeEventDestroy(stream->event);
    if (stream->pool)
        zeEventPoolDestroy(stream->pool);
    *stream = (struct stream){0};
}

/* A command that cannot be seen to end may still be writing, so only a new process is safe. */
static jm_status await(struct stream *stream, jm_status appended) {
    if (appended)
        return appended;
    ze_result_t result = zeEventHostSynchronize(stream->event, HANG_SECONDS * SECOND);
    if (result == ZE_RESULT_NOT_READY)
        device_lost("the GPU has not finished a command in %d seconds", HANG_SECONDS);
    struct failure failure;
    if (driver_status(result, "zeEventHostSynchronize", &failure) ||
        DRIVER(&failure, zeEventHostReset, stream->event))
        device_lost("%s", failure.text);
    return JM_OK;
}

jm_status stream_copy(struct stream *stream, char *to, const char *from, uint64_t size,
                      struct failure *failure) {
    return await(stream, DRIVER(failure, zeCommandListAppendMemoryCopy, stream->list, to, from, size,
                                stream->event, 0, NULL));
}

jm_status stream_zero(struct stream *stream, char *address, uint64_t size, struct failure *failure) {
    static const uint8_t zero = 0;
    jm_status status = JM_OK;
    for (uint64_t done = 0; !status && done < size; done += MOST_ZEROED) {
        status =
            await(stream, DRIVER(failure, zeCommandListAppendMemoryFill, stream->list, address + done, &zero,
                                 sizeof zero, MIN(size - done, MOST_ZEROED), stream->event, 0, NULL));
    }
    return status;
}

jm_status stream_launch(struct stream *stream, ze_kernel_handle_t kernel, struct xe_grid grid,
                        const char *launch, struct failure *failure) {
    ze_group_count_t groups = {grid.x, grid.y, grid.z};
    jm_status status = DRIVER(failure, zeKernelSetArgumentValue, kernel, 0, sizeof launch, &launch);
    if (status)
        return status;
    return await(stream, DRIVER(failure, zeCommandListAppendLaunchKernel, stream->list, kernel, &groups,
                                stream->event, 0, NULL));
}
