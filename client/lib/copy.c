/* Copying between the program's own memory and a buffer, as jobs over a bounded host buffer. */
#include <inttypes.h>
#include <string.h>

#include "client/lib/handles.h"

#define WINDOW_BYTES (UINT64_C(16) << 20)

static jm_status run_copy(jm_queue *queue, jm_tensor to, jm_tensor from) {
    jm_operand operands[] = {{"y", to}, {"x", from}};
    jm_job job = {sizeof job, JM_APPLY, .program = "y = x", .operands = operands, .operand_count = 2};
    jm_ticket ticket;
    jm_status status = jm_submit(queue, &job, &ticket);
    return status ? status : jm_wait(queue, ticket, -1, NULL);
}

static jm_status check_range(const jm_buffer *buffer, uint64_t offset, const void *bytes, uint64_t size) {
    if (!bytes && size)
        return REFUSE("the pointer to %" PRIu64 " bytes is NULL", size);
    if (offset > buffer->size || size > buffer->size - offset)
        return REFUSE("%" PRIu64 " bytes at offset %" PRIu64 " reach outside the buffer of %" PRIu64 " bytes",
                      size, offset, buffer->size);
    return JM_OK;
}

static jm_status copy(jm_queue *queue, jm_buffer *buffer, uint64_t offset, char *bytes, uint64_t size,
                      bool writes) {
    jm_buffer *window;
    jm_status status;
    if ((status = CHECK_HANDLE(queue)) || (status = CHECK_HANDLE(buffer)) ||
        (status = check_range(buffer, offset, bytes, size)))
        return status;
    if (writes && buffer->read_only)
        return REFUSE("the buffer is read-only");
    if ((status = jm_buffer_host(queue->connection, MIN(size, WINDOW_BYTES), &window)))
        return status;
    for (uint64_t done = 0; done < size && !status; done += WINDOW_BYTES) {
        int64_t count = (int64_t)MIN(size - done, WINDOW_BYTES);
        jm_tensor near = jm_vector(window, 0, JM_U8, count),
                  far = jm_vector(buffer, offset + done, JM_U8, count);
        if (writes)
            memcpy(window->data, bytes + done, count);
        status = writes ? run_copy(queue, far, near) : run_copy(queue, near, far);
        if (!writes && !status)
            memcpy(bytes + done, window->data, count);
    }
    jm_buffer_free(window);
    return status;
}

jm_status jm_buffer_write(jm_queue *queue, jm_buffer *buffer, uint64_t offset, const void *bytes,
                          uint64_t size) {
    return copy(queue, buffer, offset, (char *)bytes, size, true);
}

jm_status jm_buffer_read(jm_queue *queue, jm_buffer *buffer, uint64_t offset, void *bytes, uint64_t size) {
    return copy(queue, buffer, offset, bytes, size, false);
}
