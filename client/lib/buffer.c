#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/handles.h"

#define STAND_IN "its buffer is a stand-in, which only the steps of its own graph can use"

static jm_status buffer_create(jm_connection *connection, uint64_t size, jm_buffer **created) {
    if (size > MAX_BUFFER_BYTES)
        return FAIL(thread_failure(), JM_ERROR_LIMIT, "%" PRIu64 " bytes is past a buffer's limit of 2^46",
                    size);
    jm_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return FAIL_NO_MEMORY(thread_failure());
    lock_handles();
    int id = take_lowest_id(connection->ids_in_use, ID_WORDS);
    if (id >= 0) {
        /* Counting down from the top keeps a device buffer's identity clear of inode numbers. */
        *buffer = (jm_buffer){.connection = connection, .id = id, .size = size, .identity = ~(uint64_t)id};
        list_append(&connection->buffers, &buffer->link);
    }
    unlock_handles();
    if (id < 0) {
        free(buffer);
        return FAIL(thread_failure(), JM_ERROR_LIMIT, "a connection holds at most %d buffers", MAX_BUFFER_ID);
    }
    *created = buffer;
    return JM_OK;
}

void buffer_destroy(jm_buffer *buffer) {
    lock_handles();
    list_remove(&buffer->link);
    buffer->connection->ids_in_use[buffer->id / 64] &= ~(UINT64_C(1) << buffer->id % 64);
    unlock_handles();
    descriptor_close(buffer->memfd);
    if (buffer->data)
        munmap(buffer->data, MAX(buffer->size, 1));
    free(buffer);
}

static jm_status check_call(jm_buffer **place, const jm_connection *connection, const char *handle_name) {
    if (!place)
        return REFUSE("there is no place to put the buffer");
    *place = NULL;
    return connection_check(connection, handle_name);
}

jm_status buffer_hand_over(jm_status status, jm_buffer *buffer, jm_buffer **place) {
    if (status)
        buffer_destroy(buffer);
    else
        *place = buffer;
    return status;
}

static bool is_known(const struct device_link *device, uint32_t id) {
    return device->known_ids[id / 64] >> id % 64 & 1;
}

static jm_status check_memfd(const jm_buffer *buffer) {
    return descriptor_is_ours(buffer->memfd) ? JM_OK
                                             : REFUSE("the program has closed the buffer's descriptor");
}

static jm_status post(struct device_link *device, const jm_buffer *buffer, Jm__Request__BodyCase body,
                      int descriptor) {
    Jm__BufferId named = JM__BUFFER_ID__INIT;
    SET_FIELD(named, id, buffer->id);
    Jm__AllocateBuffer allocate = JM__ALLOCATE_BUFFER__INIT;
    SET_FIELD(allocate, id, buffer->id);
    SET_FIELD(allocate, size, buffer->size);
    Jm__Request request = JM__REQUEST__INIT;
    request.body_case = body;
    if (body == JM__REQUEST__BODY_ALLOCATE_BUFFER)
        request.allocate_buffer = &allocate;
    else
        request.map_buffer = &named; /* the other cases share this member's place and type */
    return rpc_post(&device->rpc, &request, descriptor, thread_failure());
}

void buffer_note_creation(struct device_link *device, const jm_buffer *buffer, jm_status outcome) {
    if (outcome == JM_OK)
        device->known_ids[buffer->id / 64] |= UINT64_C(1) << buffer->id % 64;
    /* A silent worker will still make the buffer, under an id that is free for the next. */
    if (outcome == JM_PENDING && post(device, buffer, JM__REQUEST__BODY_FREE_BUFFER, -1))
        rpc_break(&device->rpc);
}

/* Each request about a buffer, but for freeing. The caller holds the device link's lock. Zeroing or pinning
 * much memory takes long, and meanwhile a queue, if one is given, shows that the worker lives. */
static jm_status ask(struct device_link *device, jm_queue *queue, jm_buffer *buffer,
                     Jm__Request__BodyCase body, int descriptor) {
    const struct witness pings = queue_witness(queue), *witness = queue ? &pings : NULL;
    jm_status status = rpc_settle(&device->rpc, witness, thread_failure());
    if (status || (body == JM__REQUEST__BODY_MAP_BUFFER && (status = check_memfd(buffer))) ||
        (status = post(device, buffer, body, descriptor)))
        return status;
    bool creates = body != JM__REQUEST__BODY_SHARE_BUFFER;
    Jm__Reply *reply;
    status = rpc_await(&device->rpc, witness, creates ? JM__REPLY__BODY_BUFFER : JM__REPLY__BODY__NOT_SET,
                       &reply, thread_failure());
    if (creates)
        buffer_note_creation(device, buffer, status);
    else if (status <= JM_PENDING)
        buffer->read_only = true;
    if (status)
        return status;
    if (body == JM__REQUEST__BODY_IMPORT_BUFFER)
        buffer->size = reply->buffer->size;
    message_free(reply);
    return JM_OK;
}

static jm_status ask_locked(struct device_link *device, jm_queue *queue, jm_buffer *buffer,
                            Jm__Request__BodyCase body, int descriptor) {
    pthread_mutex_lock(&device->lock);
    bool is_done = body == JM__REQUEST__BODY_MAP_BUFFER && is_known(device, buffer->id);
    jm_status status = is_done ? JM_OK : ask(device, queue, buffer, body, descriptor);
    pthread_mutex_unlock(&device->lock);
    return worker_result(status, &device->rpc, device->name);
}

jm_status buffer_introduce(jm_buffer *buffer, const char *operand_name, jm_queue *queue) {
    struct device_link *device = queue->device;
    if (!buffer->graph && is_known(device, buffer->id))
        return JM_OK;
    struct failure *failure = thread_failure();
    jm_status status;
    if (buffer->graph)
        status = REFUSE(STAND_IN);
    else if (!buffer->device)
        status = ask_locked(device, queue, buffer, JM__REQUEST__BODY_MAP_BUFFER, buffer->memfd.number);
    else if (strcmp(buffer->device->name, device->name) == 0)
        status = fail_device_lost(device->name);
    else
        status = REFUSE("its buffer is on %s, and the queue on %s", buffer->device->name, device->name);
    return status && operand_name ? FAIL(failure, status, "operand '%s': %s", operand_name, failure->text)
                                  : status;
}

static jm_status map_host(jm_buffer *buffer) {
    struct stat file;
    if (fstat(buffer->memfd.number, &file) < 0)
        return FAIL_ERRNO(thread_failure(), "examining the memfd");
    buffer->identity = file.st_ino;
    buffer->size = file.st_size;
    return memfd_map(buffer->memfd.number, buffer->size, buffer->read_only, &buffer->data);
}

jm_status jm_buffer_host(jm_connection *connection, uint64_t size, jm_buffer **place) {
    jm_buffer *buffer;
    jm_status status = check_call(place, connection, "connection");
    if (status || (status = buffer_create(connection, size, &buffer)))
        return status;
    if (!(status = memfd_make("jm-buffer", size, &buffer->memfd)))
        status = map_host(buffer);
    return buffer_hand_over(status, buffer, place);
}

jm_status buffer_create_on(jm_queue *queue, uint64_t size, jm_buffer **place, jm_buffer **buffer) {
    jm_status status = check_call(place, queue ? queue->connection : NULL, "queue");
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a NULL queue has been refused
    if (status || (status = buffer_create(queue->connection, size, buffer)))
        return status;
    (*buffer)->device = queue->device;
    return JM_OK;
}

jm_status jm_buffer_device(jm_queue *queue, uint64_t size, jm_buffer **place) {
    jm_buffer *buffer;
    jm_status status = buffer_create_on(queue, size, place, &buffer);
    if (status)
        return status;
    return buffer_hand_over(ask_locked(buffer->device, queue, buffer, JM__REQUEST__BODY_ALLOCATE_BUFFER, -1),
                            buffer, place);
}

jm_status jm_buffer_share(jm_buffer *buffer, int *descriptor) {
    jm_status status = CHECK_HANDLE(buffer);
    if (status)
        return status;
    if (!descriptor)
        return REFUSE("jm_buffer_share has no place to put the descriptor");
    if (buffer->graph)
        return REFUSE(STAND_IN);
    struct descriptor ends[2];
    if (!buffer->device && (status = check_memfd(buffer)))
        return status;
    if (!(buffer->device ? descriptor_pipe(ends) : descriptor_copy(buffer->memfd.number, ends)))
        return FAIL_ERRNO(thread_failure(), "making the buffer's descriptor");
    if (buffer->device) {
        status = ask_locked(buffer->device, NULL, buffer, JM__REQUEST__BODY_SHARE_BUFFER, ends[1].number);
        descriptor_close(ends[1]);
    }
    if (status)
        descriptor_close(ends[0]);
    else
        *descriptor = descriptor_give_away(ends[0]);
    return status;
}

static jm_status import_memfd(jm_buffer *buffer, int memfd, int seals) {
    if (!(seals & F_SEAL_SHRINK))
        return REFUSE("the memfd is not sealed against shrinking (F_SEAL_SHRINK)");
    buffer->read_only =
        seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE) || (fcntl(memfd, F_GETFL) & O_ACCMODE) == O_RDONLY;
    if (!descriptor_copy(memfd, &buffer->memfd))
        return FAIL_ERRNO(thread_failure(), "copying the memfd");
    return map_host(buffer);
}

/* Only the worker that holds the buffer knows the descriptor, so each is asked. */
static jm_status import_shared(jm_buffer *buffer, int descriptor) {
    Jm__Reply *reply;
    jm_status status = connection_query(buffer->connection, NULL, 0, &reply);
    if (status)
        return status;
    struct failure worst = {JM_ERROR_NOT_FOUND, "the descriptor stands for no buffer on any device of this "
                                                "daemon; a lost device takes its shared buffers with it"};
    for (size_t i = 0; i < reply->inventory->n_devices && !buffer->device; i++) {
        struct device_link *device;
        if (!(status = device_link_for(buffer->connection, reply->inventory->devices[i]->name, &device)) &&
            !(status = ask_locked(device, NULL, buffer, JM__REQUEST__BODY_IMPORT_BUFFER, descriptor)))
            buffer->device = device;
        if (status == JM_PENDING || status == JM_ERROR_LIMIT || status == JM_ERROR_NO_MEMORY)
            worst = *thread_failure();
    }
    message_free(reply);
    buffer->read_only = true;
    return buffer->device ? JM_OK : FAIL(thread_failure(), worst.code, "%s", worst.text);
}

jm_status jm_buffer_import(jm_connection *connection, int descriptor, jm_buffer **place) {
    jm_buffer *buffer;
    jm_status status = check_call(place, connection, "connection");
    if (status)
        return status;
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 && fcntl(descriptor, F_GETPIPE_SZ) < 0)
        return REFUSE("descriptor %d is neither a memfd nor one from jm_buffer_share", descriptor);
    if ((status = buffer_create(connection, 0, &buffer)))
        return status;
    status = seals < 0 ? import_shared(buffer, descriptor) : import_memfd(buffer, descriptor, seals);
    return buffer_hand_over(status, buffer, place);
}

void *jm_buffer_data(const jm_buffer *buffer) {
    return buffer ? buffer->data : NULL;
}

uint64_t jm_buffer_size(const jm_buffer *buffer) {
    return buffer ? buffer->size : 0;
}

const char *jm_buffer_location(const jm_buffer *buffer) {
    return !buffer || buffer->graph ? "" : buffer->device ? buffer->device->name : "host";
}

/* The request goes out even to a silent worker. */
static void free_at(struct device_link *device, const jm_buffer *buffer) {
    pthread_mutex_lock(&device->lock);
    device->known_ids[buffer->id / 64] &= ~(UINT64_C(1) << buffer->id % 64);
    if (post(device, buffer, JM__REQUEST__BODY_FREE_BUFFER, -1) == JM_OK)
        rpc_settle(&device->rpc, NULL, thread_failure());
    pthread_mutex_unlock(&device->lock);
}

void jm_buffer_free(jm_buffer *buffer) {
    if (!buffer || buffer->graph || buffer->keepers-- > 0)
        return;
    /* Cleaning up after a failure must not replace that failure's sentence. */
    struct failure earlier = *thread_failure();
    jm_connection *connection = buffer->connection;
    for (struct device_link *device = connection->devices; device; device = device->next)
        if (!connection->is_inherited && is_known(device, buffer->id))
            free_at(device, buffer);
    *thread_failure() = earlier;
    buffer_destroy(buffer);
}
