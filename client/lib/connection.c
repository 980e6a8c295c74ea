/* Connections, their lines to workers, and what fork does to them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/handles.h"

pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;
static struct link connections = LIST_OF(connections);

static void lock_handles(void) {
    pthread_mutex_lock(&handles_lock);
}

static void unlock_handles(void) {
    pthread_mutex_unlock(&handles_lock);
}

static void disown(jm_connection *connection) {
    connection->is_inherited = true;
    FOR_EACH (link, &connection->queues)
        OWNER(link, jm_queue, link)->ring = NULL;
    FOR_EACH (link, &connection->buffers)
        OWNER(link, jm_buffer, link)->data = NULL;
}

static void in_child_of_fork(void) {
    FOR_EACH (link, &connections)
        disown(OWNER(link, jm_connection, link));
    unlock_handles();
}

static void watch_for_fork(void) {
    pthread_atfork(lock_handles, unlock_handles, in_child_of_fork);
}

jm_status connection_check(const jm_connection *connection, const char *handle_name) {
    if (!connection)
        return REFUSE("the %s is NULL", handle_name);
    if (connection->is_inherited)
        return FAIL(thread_failure(), JM_ERROR_FORKED,
                    "the %s belongs to the parent process: after fork, call jm_connect again", handle_name);
    return JM_OK;
}

static jm_status connect_with(const char *socket_path, uint64_t silence_ns, jm_connection **connected) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_for_fork);
    if (!connected)
        return REFUSE("jm_connect has no place to put the connection");
    jm_connection *connection = *connected = calloc(1, sizeof *connection);
    if (!connection)
        return FAIL_NO_MEMORY(thread_failure());
    pthread_mutex_init(&connection->lock, NULL);
    pthread_mutex_init(&connection->opening_station, NULL);
    connection->ids_in_use[0] = 1; /* 0 is no id */
    list_init(&connection->queues);
    list_init(&connection->buffers);
    lock_handles();
    list_append(&connections, &connection->link);
    unlock_handles();
    jm_status status = session_open(&connection->session, socket_path, silence_ns, thread_failure());
    if (status) {
        jm_disconnect(connection);
        *connected = NULL;
    }
    return status;
}

jm_status jm_connect(const char *socket_path, jm_connection **connected) {
    return connect_with(socket_path, FOREVER, connected);
}

jm_status jm_connect_bounded(const char *socket_path, int silence_ms, jm_connection **connected) {
    if (silence_ms > 0)
        return connect_with(socket_path, silence_ms * MILLISECOND, connected);
    if (connected)
        *connected = NULL;
    return REFUSE("silence_ms is %d, and must be positive", silence_ms);
}

void jm_disconnect(jm_connection *connection) {
    if (!connection)
        return;
    FOR_EACH (link, &connection->queues)
        jm_queue_close(OWNER(link, jm_queue, link));
    FOR_EACH (link, &connection->buffers)
        buffer_destroy(OWNER(link, jm_buffer, link));
    lock_handles();
    list_remove(&connection->link);
    unlock_handles();
    /* In a child, a thread of the parent may have been halfway through using a line. */
    for (struct station *station = connection->stations, *next; station; station = next) {
        next = station->next;
        if (!connection->is_inherited)
            line_close(&station->line);
        free(station);
    }
    if (!connection->is_inherited)
        session_close(&connection->session);
    free(connection);
}

jm_status connection_call(jm_connection *connection, const Jm__Request *request, int descriptor,
                          Jm__Reply__BodyCase expected, Jm__Reply **reply) {
    jm_status status = connection_check(connection, "connection");
    if (status)
        return status;
    struct session *session = &connection->session;
    pthread_mutex_lock(&connection->lock);
    status = session_call(session, request, descriptor, expected, reply, thread_failure());
    pthread_mutex_unlock(&connection->lock);
    if (status == JM_ERROR_NO_DAEMON && line_is_down(&session->line))
        failure_set(thread_failure(), status, "the connection to the jm daemon has ended%s: connect again",
                    line_was_taken(&session->line) ? ", as the program closed libjm's descriptor" : "");
    return status;
}

jm_status fail_device_lost(const char *device) {
    return FAIL(
        thread_failure(), JM_ERROR_DEVICE_LOST,
        "device %s was lost, with its queues and device buffers: its worker or the daemon has stopped, "
        "or the program closed libjm's descriptors",
        device);
}

jm_status worker_result(jm_status status, const struct line *line, const char *device) {
    return status == JM_ERROR_NO_DAEMON && line_is_down(line) ? fail_device_lost(device) : status;
}

jm_status connection_open_queue(jm_connection *connection, const char *device, struct line *line,
                                char opened[DEVICE_NAME_TEXT]) {
    if (device && strlen(device) > MAX_NAME_BYTES)
        return FAIL(thread_failure(), JM_ERROR_NOT_FOUND, "there is no device '%.63s...'", device);
    struct descriptor pair[2];
    if (!descriptor_socket_pair(pair))
        return FAIL_ERRNO(thread_failure(), "making a queue's socket");
    line_open(line, pair[0], &connection->session.patience);
    Jm__OpenQueue open = JM__OPEN_QUEUE__INIT;
    open.device = (char *)(device ? device : "auto");
    Jm__Request request = JM__REQUEST__INIT;
    request.body_case = JM__REQUEST__BODY_OPEN_QUEUE;
    request.open_queue = &open;
    Jm__Reply *reply;
    jm_status status =
        connection_call(connection, &request, pair[1].number, JM__REPLY__BODY_QUEUE_OPENED, &reply);
    descriptor_close(pair[1]);
    if (status)
        return status;
    snprintf(opened, DEVICE_NAME_TEXT, "%s", reply->queue_opened->device ? reply->queue_opened->device : "");
    message_free(reply);
    return JM_OK;
}

/* The struct stays, as handles and other threads may still point to it. */
static void shut(struct station *station) {
    pthread_mutex_lock(&station->lock);
    line_close(&station->line);
    pthread_mutex_unlock(&station->lock);
}

static jm_status open_station(jm_connection *connection, const char *device, struct station **opened) {
    struct station *station = calloc(1, sizeof *station);
    if (!station)
        return FAIL_NO_MEMORY(thread_failure());
    pthread_mutex_init(&station->lock, NULL);
    jm_status status = connection_open_queue(connection, device, &station->line, station->device);
    /* A worker that cannot take the queue says so only on the queue's own socket. */
    if (!status)
        status = worker_result(line_ping(&station->line, thread_failure()), &station->line, station->device);
    if (status) {
        line_close(&station->line);
        free(station);
        return status;
    }
    station->next = connection->stations;
    connection->stations = *opened = station;
    return JM_OK;
}

jm_status station_for(jm_connection *connection, const char *device, struct station **found) {
    pthread_mutex_lock(&connection->opening_station);
    struct station *station = connection->stations;
    while (station && strcmp(station->device, device) != 0)
        station = station->next;
    if (station && line_is_down(&station->line)) {
        shut(station);
        station = NULL;
    }
    *found = station;
    jm_status status = station ? JM_OK : open_station(connection, device, found);
    pthread_mutex_unlock(&connection->opening_station);
    return status;
}
