/* The worker's one GPU: its context, its memory, and streams of commands. Any thread may call these. */
#pragma once

#include <level_zero/ze_api.h>

#include "kernels/xe/slice.h"
#include "server/worker/backend.h"

struct device {
    ze_driver_handle_t driver;
    ze_device_handle_t handle;
    ze_context_handle_t context;
    uint32_t compute_ordinal;
    uint64_t plain_allocation_limit; /* beyond which the driver must be asked to relax it */
    struct xe_gpu gpu;
};

extern struct device device;

/* Turns a driver's result into a status. A lost device does not return. */
jm_status driver_status(ze_result_t result, const char *call, struct failure *failure);
#define DRIVER(failure, function, ...) driver_status(function(__VA_ARGS__), #function, failure)

jm_status device_allocate(uint64_t size, char **address, struct failure *failure);
jm_status device_allocate_pinned(uint64_t size, char **address, struct failure *failure);
void device_free(char *address); /* either kind, or NULL */

/* For one thread at a time. Each command has ended when its call returns: Level Zero 1.4 does not order the
 * commands of an immediate list. */
struct stream {
    ze_command_list_handle_t list;
    ze_event_pool_handle_t pool;
    ze_event_handle_t event;
};

jm_status stream_open(struct stream *stream, struct failure *failure);
void stream_close(struct stream *stream); /* also after a failed open */
jm_status stream_copy(struct stream *stream, char *to, const char *from, uint64_t size,
                      struct failure *failure);
jm_status stream_zero(struct stream *stream, char *address, uint64_t size, struct failure *failure);

/* No two threads may launch one kernel at once. */
jm_status stream_launch(struct stream *stream, ze_kernel_handle_t kernel, struct xe_grid grid,
                        const char *launch, struct failure *failure);
