/* Bringing a constant's bytes to its worker, a part at a time. */
#include <string.h>
#include <sys/mman.h>

#include "client/lib/handles.h"
#include "proto/hash.h"

struct window {
    struct descriptor memfd;
    void *data;
    uint64_t size;
};

/* Moves the part's offset to where the worker wants to go on. It starts again after a collision of hashes. */
static jm_status send_part(jm_queue *queue, Jm__ConstantPart *part, const struct window *window,
                           bool *is_whole) {
    struct rpc *rpc = &queue->device->rpc;
    const struct witness witness = queue_witness(queue);
    Jm__Request request = REQUEST(CONSTANT_PART, constant_part, part);
    Jm__Reply *reply;
    jm_status status = rpc_call(rpc, &witness, &request, window->memfd.number, JM__REPLY__BODY_BUFFER, &reply,
                                thread_failure());
    if (status)
        return status;
    *is_whole = !reply->buffer->has_next_part;
    part->offset = reply->buffer->next_part;
    message_free(reply);
    return *is_whole || part->offset < part->size
               ? JM_OK
               : FAIL(thread_failure(), JM_ERROR_PROTOCOL,
                      "the daemon asked for bytes past the constant's end");
}

static jm_status send_parts(jm_queue *queue, jm_buffer *buffer, const char *bytes,
                            const struct window *window) {
    struct device_link *device = buffer->device;
    Jm__ConstantPart part = JM__CONSTANT_PART__INIT;
    SET_FIELD(part, id, buffer->id);
    SET_FIELD(part, size, buffer->size);
    SET_FIELD(part, hash, hash_bytes(0, bytes, buffer->size));
    SET_FIELD(part, offset, 0);
    pthread_mutex_lock(&device->lock);
    const struct witness witness = queue_witness(queue);
    jm_status status = rpc_settle(&device->rpc, &witness, thread_failure());
    bool has_begun = status == JM_OK;
    for (bool is_whole = false; !status && !is_whole;) {
        memcpy(window->data, bytes + part.offset, MIN(window->size, part.size - part.offset));
        status = send_part(queue, &part, window, &is_whole);
    }
    if (has_begun)
        buffer_note_creation(device, buffer, status);
    pthread_mutex_unlock(&device->lock);
    return worker_result(status, &device->rpc, device->name);
}

jm_status jm_buffer_constant(jm_queue *queue, const void *bytes, uint64_t size, jm_buffer **place) {
    jm_buffer *buffer;
    jm_status status = buffer_create_on(queue, size, place, &buffer);
    if (status)
        return status;
    buffer->read_only = true;
    struct window window = {.size = MIN(size, CONSTANT_PART_BYTES)};
    if (!bytes && size)
        status = REFUSE("the pointer to the constant's bytes is NULL");
    else if (!(status = memfd_make("jm-constant", window.size, &window.memfd)) &&
             !(status = memfd_map(window.memfd.number, window.size, false, &window.data)))
        status = send_parts(queue, buffer, bytes ? bytes : "", &window);
    if (window.data)
        munmap(window.data, MAX(window.size, 1));
    descriptor_close(window.memfd);
    return buffer_hand_over(status, buffer, place);
}
