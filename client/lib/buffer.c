#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "client/lib/handles.h"

jm_status memfd_make(const char *name, uint64_t size, struct descriptor *memfd) {
    /* A memfd counts as a file, and passing this limit would raise SIGXFSZ. */
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && size > file_size.rlim_cur)
        return FAIL(thread_failure(), JM_ERROR_LIMIT,
                    "%" PRIu64 " bytes of shared memory is past this process's limit of %" PRIu64
                    " on a file's size (ulimit -f)",
                    size, (uint64_t)file_size.rlim_cur);
    if (!descriptor_memfd(name, memfd) || ftruncate(memfd->number, (off_t)size) < 0 ||
        fcntl(memfd->number, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        return FAIL_ERRNO(thread_failure(), "making shared memory");
    return JM_OK;
}

jm_status memfd_map(int memfd, uint64_t size, bool read_only, void **data) {
    void *mapping = mmap(NULL, size ? size : 1, read_only ? PROT_READ : PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_NORESERVE, memfd, 0);
    if (mapping == MAP_FAILED)
        return FAIL_ERRNO(thread_failure(), "mapping shared memory");
    madvise(mapping, size ? size : 1, MADV_DONTFORK);
    *data = mapping;
    return JM_OK;
}

static jm_status buffer_create(jm_connection *connection, uint64_t size, jm_buffer **created) {
    if (size > MAX_BUFFER_BYTES)
        return FAIL(thread_failure(), JM_ERROR_LIMIT, "%" PRIu64 " bytes is past a buffer's limit of 2^46",
                    size);
    jm_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return FAIL_NO_MEMORY(thread_failure());
    pthread_mutex_lock(&handles_lock);
    int word = 0;
    while (word < ID_WORDS && connection->ids_in_use[word] == UINT64_MAX)
        word++;
    if (word < ID_WORDS) {
        int bit = __builtin_ctzll(~connection->ids_in_use[word]);
        uint32_t id = word * 64 + bit;
        connection->ids_in_use[word] |= UINT64_C(1) << bit;
        /* Counting down from the top keeps a device buffer's identity clear of inode numbers. */
        *buffer = (jm_buffer){.connection = connection, .id = id, .size = size, .identity = ~(uint64_t)id};
        list_append(&connection->buffers, &buffer->link);
    }
    pthread_mutex_unlock(&handles_lock);
    if (word == ID_WORDS) {
        free(buffer);
        return FAIL(thread_failure(), JM_ERROR_LIMIT, "a connection holds at most %d buffers", MAX_BUFFER_ID);
    }
    *created = buffer;
    return JM_OK;
}

void buffer_destroy(jm_buffer *buffer) {
    pthread_mutex_lock(&handles_lock);
    list_remove(&buffer->link);
    buffer->connection->ids_in_use[buffer->id / 64] &= ~(UINT64_C(1) << buffer->id % 64);
    pthread_mutex_unlock(&handles_lock);
    descriptor_close(buffer->memfd);
    if (buffer->data)
        munmap(buffer->data, buffer->size ? buffer->size : 1);
    free(buffer);
}

static jm_status check_result_place(jm_buffer **place) {
    if (!place)
        return REFUSE("there is no place to put the buffer");
    *place = NULL;
    return JM_OK;
}

static jm_status hand_over(jm_status status, jm_buffer *buffer, jm_buffer **place) {
    if (status)
        buffer_destroy(buffer);
    else
        *place = buffer;
    return status;
}

static bool is_known(const struct station *station, uint32_t id) {
    return station->known_ids[id / 64] >> id % 64 & 1;
}

static jm_status check_memfd(const jm_buffer *buffer) {
    return descriptor_is_ours(buffer->memfd) ? JM_OK
                                             : REFUSE("the program has closed the buffer's descriptor");
}

static jm_status post(struct station *station, const jm_buffer *buffer, Jm__Request__BodyCase body,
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
    return line_post(&station->line, &request, descriptor, thread_failure());
}

static bool worker_answers(void *queue) {
    return queue_ping(queue) == JM_OK;
}

/* Each request about a buffer, but for freeing. The caller holds the station's lock. Zeroing or pinning much
 * memory takes long, and meanwhile a queue, if one is given, shows that the worker lives. */
static jm_status ask(struct station *station, jm_queue *queue, jm_buffer *buffer, Jm__Request__BodyCase body,
                     int descriptor) {
    const struct witness *witness = queue ? &(struct witness){PING_NS, worker_answers, queue} : NULL;
    jm_status status = line_settle(&station->line, witness, thread_failure());
    if (status || (body == JM__REQUEST__BODY_MAP_BUFFER && (status = check_memfd(buffer))) ||
        (status = post(station, buffer, body, descriptor)))
        return status;
    bool creates = body != JM__REQUEST__BODY_SHARE_BUFFER;
    Jm__Reply *reply;
    status = line_await(&station->line, witness, creates ? JM__REPLY__BODY_BUFFER : JM__REPLY__BODY__NOT_SET,
                        &reply, thread_failure());
    /* A silent worker will still make the buffer, under an id that is free for the next. */
    if (status == JM_PENDING && creates && post(station, buffer, JM__REQUEST__BODY_FREE_BUFFER, -1))
        line_break(&station->line);
    if (!creates && status <= JM_PENDING)
        buffer->read_only = true;
    if (status)
        return status;
    if (creates)
        station->known_ids[buffer->id / 64] |= UINT64_C(1) << buffer->id % 64;
    if (body == JM__REQUEST__BODY_IMPORT_BUFFER)
        buffer->size = reply->buffer->size;
    message_free(reply);
    return JM_OK;
}

static jm_status ask_locked(struct station *station, jm_queue *queue, jm_buffer *buffer,
                            Jm__Request__BodyCase body, int descriptor) {
    pthread_mutex_lock(&station->lock);
    bool is_done = body == JM__REQUEST__BODY_MAP_BUFFER && is_known(station, buffer->id);
    jm_status status = is_done ? JM_OK : ask(station, queue, buffer, body, descriptor);
    pthread_mutex_unlock(&station->lock);
    return worker_result(status, &station->line, station->device);
}

jm_status buffer_introduce(jm_buffer *buffer, const char *operand_name, jm_queue *queue) {
    struct station *station = queue->station;
    if (is_known(station, buffer->id))
        return JM_OK;
    struct failure *failure = thread_failure();
    jm_status status;
    if (!buffer->station)
        status = ask_locked(station, queue, buffer, JM__REQUEST__BODY_MAP_BUFFER, buffer->memfd.number);
    else if (strcmp(buffer->station->device, station->device) == 0)
        status = fail_device_lost(station->device);
    else
        status = REFUSE("its buffer is on %s, and the queue on %s", buffer->station->device, station->device);
    return status ? FAIL(failure, status, "operand '%s': %s", operand_name, failure->text) : JM_OK;
}

static jm_status map_host(jm_buffer *buffer) {
    struct stat file;
    if (fstat(buffer->memfd.number, &file) < 0)
        return FAIL_ERRNO(thread_failure(), "examining the memfd");
    buffer->identity = file.st_ino;
    buffer->size = file.st_size;
    pthread_mutex_lock(&handles_lock);
    jm_status status = memfd_map(buffer->memfd.number, buffer->size, buffer->read_only, &buffer->data);
    pthread_mutex_unlock(&handles_lock);
    return status;
}

jm_status jm_buffer_host(jm_connection *connection, uint64_t size, jm_buffer **place) {
    jm_buffer *buffer;
    jm_status status = check_result_place(place);
    if (status || (status = connection_check(connection, "connection")) ||
        (status = buffer_create(connection, size, &buffer)))
        return status;
    if (!(status = memfd_make("jm-buffer", size, &buffer->memfd)))
        status = map_host(buffer);
    return hand_over(status, buffer, place);
}

jm_status jm_buffer_device(jm_queue *queue, uint64_t size, jm_buffer **place) {
    jm_buffer *buffer;
    jm_status status = check_result_place(place);
    if (status || (status = CHECK_HANDLE(queue)) ||
        (status = buffer_create(queue->connection, size, &buffer)))
        return status;
    buffer->station = queue->station;
    return hand_over(ask_locked(buffer->station, queue, buffer, JM__REQUEST__BODY_ALLOCATE_BUFFER, -1),
                     buffer, place);
}

jm_status jm_buffer_share(jm_buffer *buffer, int *descriptor) {
    jm_status status = CHECK_HANDLE(buffer);
    if (status)
        return status;
    if (!descriptor)
        return REFUSE("jm_buffer_share has no place to put the descriptor");
    struct descriptor ends[2];
    if (!buffer->station && (status = check_memfd(buffer)))
        return status;
    if (!(buffer->station ? descriptor_pipe(ends) : descriptor_copy(buffer->memfd.number, ends)))
        return FAIL_ERRNO(thread_failure(), "making the buffer's descriptor");
    if (buffer->station) {
        status = ask_locked(buffer->station, NULL, buffer, JM__REQUEST__BODY_SHARE_BUFFER, ends[1].number);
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
    Jm__Query query = JM__QUERY__INIT;
    Jm__Request request = JM__REQUEST__INIT;
    request.body_case = JM__REQUEST__BODY_QUERY;
    request.query = &query;
    Jm__Reply *reply;
    jm_status status = connection_call(buffer->connection, &request, -1, JM__REPLY__BODY_INVENTORY, &reply);
    if (status)
        return status;
    struct failure worst = {JM_ERROR_NOT_FOUND, "the descriptor stands for no buffer on any device of this "
                                                "daemon; a lost device takes its shared buffers with it"};
    for (size_t i = 0; i < reply->inventory->n_devices && !buffer->station; i++) {
        struct station *station;
        if (!(status = station_for(buffer->connection, reply->inventory->devices[i]->name, &station)) &&
            !(status = ask_locked(station, NULL, buffer, JM__REQUEST__BODY_IMPORT_BUFFER, descriptor)))
            buffer->station = station;
        if (status == JM_PENDING || status == JM_ERROR_LIMIT || status == JM_ERROR_NO_MEMORY)
            worst = *thread_failure();
    }
    message_free(reply);
    buffer->read_only = true;
    return buffer->station ? JM_OK : FAIL(thread_failure(), worst.code, "%s", worst.text);
}

jm_status jm_buffer_import(jm_connection *connection, int descriptor, jm_buffer **place) {
    jm_buffer *buffer;
    jm_status status = check_result_place(place);
    if (status || (status = connection_check(connection, "connection")))
        return status;
    int seals = fcntl(descriptor, F_GET_SEALS);
    if (seals < 0 && fcntl(descriptor, F_GETPIPE_SZ) < 0)
        return REFUSE("descriptor %d is neither a memfd nor one from jm_buffer_share", descriptor);
    if ((status = buffer_create(connection, 0, &buffer)))
        return status;
    status = seals < 0 ? import_shared(buffer, descriptor) : import_memfd(buffer, descriptor, seals);
    return hand_over(status, buffer, place);
}

void *jm_buffer_data(const jm_buffer *buffer) {
    return buffer ? buffer->data : NULL;
}

uint64_t jm_buffer_size(const jm_buffer *buffer) {
    return buffer ? buffer->size : 0;
}

const char *jm_buffer_location(const jm_buffer *buffer) {
    return !buffer ? "" : buffer->station ? buffer->station->device : "host";
}

/* The request goes out even to a silent worker. */
static void free_at(struct station *station, const jm_buffer *buffer) {
    pthread_mutex_lock(&station->lock);
    station->known_ids[buffer->id / 64] &= ~(UINT64_C(1) << buffer->id % 64);
    if (post(station, buffer, JM__REQUEST__BODY_FREE_BUFFER, -1) == JM_OK)
        line_settle(&station->line, NULL, thread_failure());
    pthread_mutex_unlock(&station->lock);
}

void jm_buffer_free(jm_buffer *buffer) {
    if (!buffer)
        return;
    /* Cleaning up after a failure must not replace that failure's sentence. */
    struct failure earlier = *thread_failure();
    jm_connection *connection = buffer->connection;
    for (struct station *station = connection->stations; station; station = station->next)
        if (!connection->is_inherited && is_known(station, buffer->id))
            free_at(station, buffer);
    *thread_failure() = earlier;
    buffer_destroy(buffer);
}
