#include "server/backends/ze/inventory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/arithmetic.h"
#include "server/backends/ze/device.h"
#include "server/backends/ze/extensions.h"

enum { INTEL_VENDOR = 0x8086, MAX_LISTED = 64 };

/* Each list's length is asked for first: Intel's driver 22.43 does not lower a count that is too high. */
static uint32_t *capped(uint32_t *count) {
    *count = MIN(*count, MAX_LISTED);
    return count;
}

/* Counts Intel's GPUs over all drivers, and makes the one numbered `wanted` the device. */
static int enumerate(int wanted, struct failure *failure) {
    ze_driver_handle_t drivers[MAX_LISTED];
    uint32_t driver_count = 0;
    if (zeInit(ZE_INIT_FLAG_GPU_ONLY) || zeDriverGet(&driver_count, NULL) ||
        zeDriverGet(capped(&driver_count), drivers))
        driver_count = 0;
    int found = 0;
    for (uint32_t i = 0; i < driver_count; i++) {
        ze_device_handle_t handles[MAX_LISTED];
        uint32_t count = 0;
        if (zeDeviceGet(drivers[i], &count, NULL) || zeDeviceGet(drivers[i], capped(&count), handles))
            continue;
        for (uint32_t j = 0; j < count; j++) {
            ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES};
            if (zeDeviceGetProperties(handles[j], &properties) || properties.type != ZE_DEVICE_TYPE_GPU ||
                properties.vendorId != INTEL_VENDOR)
                continue;
            if (found++ == wanted)
                device = (struct device){.driver = drivers[i], .handle = handles[j]};
        }
    }
    if (found == 0 || found <= wanted)
        failure_set(failure, JM_ERROR_NOT_FOUND, "Level Zero finds %d Intel GPUs", found);
    return found;
}

int inventory_count(struct failure *failure) {
    return enumerate(-1, failure);
}

/* A query that the driver does not list is left off the chain, and keeps a stype of 0. */
struct queries {
    struct extension_query ip_version, block_io, dot_product;
};

static jm_status choose_queries(struct queries *queries, struct failure *failure) {
    uint32_t count = 0;
    jm_status status = DRIVER(failure, zeDriverGetExtensionProperties, device.driver, &count, NULL);
    if (status || count == 0)
        return status;
    ze_driver_extension_properties_t *extensions = calloc(count, sizeof *extensions);
    if (!extensions)
        return FAIL_NO_MEMORY(failure);
    status = DRIVER(failure, zeDriverGetExtensionProperties, device.driver, &count, extensions);
    for (uint32_t i = 0; !status && i < count; i++) {
        if (strcmp(extensions[i].name, IP_VERSION_EXTENSION) == 0)
            queries->ip_version.stype = IP_VERSION_STYPE;
        else if (strcmp(extensions[i].name, BLOCK_IO_EXTENSION) == 0)
            queries->block_io.stype = BLOCK_IO_STYPE;
        else if (strcmp(extensions[i].name, DOT_PRODUCT_EXTENSION) == 0)
            queries->dot_product.stype = DOT_PRODUCT_STYPE;
    }
    free(extensions);
    return status;
}

static void *chain(struct extension_query *query, void *rest) {
    query->next = rest;
    return query->stype ? query : rest;
}

static jm_status read_memory(uint64_t *total, struct failure *failure) {
    ze_device_memory_properties_t memories[MAX_LISTED];
    uint32_t count = 0;
    for (uint32_t i = 0; i < MAX_LISTED; i++)
        memories[i] = (ze_device_memory_properties_t){.stype = ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES};
    if (DRIVER(failure, zeDeviceGetMemoryProperties, device.handle, &count, NULL) ||
        DRIVER(failure, zeDeviceGetMemoryProperties, device.handle, capped(&count), memories))
        return failure->code;
    *total = 0;
    for (uint32_t i = 0; i < count; i++)
        *total += memories[i].totalSize;
    return JM_OK;
}

static jm_status find_compute_queue(struct failure *failure) {
    ze_command_queue_group_properties_t groups[MAX_LISTED];
    uint32_t count = 0;
    for (uint32_t i = 0; i < MAX_LISTED; i++)
        groups[i] =
            (ze_command_queue_group_properties_t){.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES};
    if (DRIVER(failure, zeDeviceGetCommandQueueGroupProperties, device.handle, &count, NULL) ||
        DRIVER(failure, zeDeviceGetCommandQueueGroupProperties, device.handle, capped(&count), groups))
        return failure->code;
    for (device.compute_ordinal = 0; device.compute_ordinal < count; device.compute_ordinal++)
        if (groups[device.compute_ordinal].flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE)
            return JM_OK;
    return FAIL(failure, JM_ERROR_UNSUPPORTED, "the GPU has no compute queue");
}

static uint32_t smallest_sub_group(const ze_device_compute_properties_t *compute) {
    uint32_t smallest = UINT32_MAX;
    for (uint32_t i = 0; i < compute->numSubGroupSizes; i++)
        smallest = MIN(smallest, compute->subGroupSizes[i]);
    return smallest;
}

static void name_device(const ze_device_properties_t *properties, struct device_facts *facts) {
    static char model[ZE_MAX_DEVICE_NAME], uuid[2 * ZE_MAX_DEVICE_UUID_SIZE + 5];
    snprintf(model, sizeof model, "%s", properties->name);
    for (int i = 0, length = 0; i < ZE_MAX_DEVICE_UUID_SIZE; i++)
        length += snprintf(uuid + length, sizeof uuid - length,
                           i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x", properties->uuid.id[i]);
    facts->model = model;
    facts->uuid = uuid;
}

static jm_status read_properties(struct queries *queries, struct device_facts *facts,
                                 struct failure *failure) {
    ze_device_properties_t properties = {.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
                                         .pNext =
                                             chain(&queries->ip_version, chain(&queries->block_io, NULL))};
    ze_device_module_properties_t module = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES,
                                            .pNext = chain(&queries->dot_product, NULL)};
    ze_device_compute_properties_t compute = {.stype = ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES};
    if (DRIVER(failure, zeDeviceGetProperties, device.handle, &properties) ||
        DRIVER(failure, zeDeviceGetModuleProperties, device.handle, &module) ||
        DRIVER(failure, zeDeviceGetComputeProperties, device.handle, &compute))
        return failure->code;

    /* The driver's word comes first; the table of architectures speaks for a driver too old to be asked. */
    const struct xe_architecture *architecture =
        xe_architecture_of(queries->ip_version.value, properties.deviceId);
    bool has_xmx =
        queries->dot_product.stype ? queries->dot_product.value & DOT_PRODUCT_DPAS : architecture->xmx;
    uint32_t block_io = queries->block_io.value;
    if (!queries->block_io.stype && architecture->block_io)
        block_io = BLOCK_IO_LOAD | BLOCK_IO_STORE;

    uint32_t sub_group = smallest_sub_group(&compute);
    double lanes = (double)properties.numSlices * properties.numSubslicesPerSlice *
                   properties.numEUsPerSubslice * properties.physicalEUSimdWidth;
    device.plain_allocation_limit = properties.maxMemAllocSize;
    device.gpu = (struct xe_gpu){.lanes = sub_group == 8 ? 8 : 16,
                                 .xmx = has_xmx && (sub_group == 8 || sub_group == 16),
                                 .fp64 = module.flags & ZE_DEVICE_MODULE_FLAG_FP64,
                                 .clock = properties.coreClockRate ? properties.coreClockRate * 1e6 : 1e9,
                                 .lane_count = lanes > 0 ? lanes : 256};
    name_device(&properties, facts);
    facts->shares_memory = properties.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED;
    facts->arch = architecture->name;
    facts->engine = device.gpu.xmx ? "xmx" : "vector";
    facts->block_io = block_io ? xe_block_rules : (jm_block_io){0};
    facts->block_io.load = facts->block_io.prefetch = (block_io & BLOCK_IO_LOAD) != 0;
    facts->block_io.store = (block_io & BLOCK_IO_STORE) != 0;
    return JM_OK;
}

jm_status inventory_read(int index, struct device_facts *facts, struct failure *failure) {
    if (enumerate(index, failure) <= index)
        return JM_ERROR_NOT_FOUND;
    struct queries queries = {0};
    if (choose_queries(&queries, failure) || read_properties(&queries, facts, failure) ||
        read_memory(&facts->memory, failure))
        return failure->code;
    return find_compute_queue(failure);
}
