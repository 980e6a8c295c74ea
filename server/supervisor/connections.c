#include "server/supervisor/connections.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>

#include "server/discard.h"
#include "server/log.h"
#include "server/supervisor/options.h"
#include "server/supervisor/requests.h"

enum { REQUESTS_PER_TURN = 8 };

static struct link waiting_clients = LIST_OF(waiting_clients);
static size_t client_count, crowd; /* the most clients since the heap was trimmed */
static uv_timer_t idle_timer;
static void (*on_idle)(void);

static void check_idle(uv_timer_t *timer) {
    (void)timer;
    if (!client_count)
        on_idle();
}

static void restart_idle_timer(void) {
    if (on_idle)
        uv_timer_start(&idle_timer, check_idle, options.exit_ms, 0);
}

void clients_watch_for_idle(void (*idle)(void)) {
    on_idle = options.exit_ms ? idle : NULL;
    uv_timer_init(uv_default_loop(), &idle_timer);
    restart_idle_timer();
}

static void end_request(struct client *client) {
    if (!client->request)
        return;
    list_remove(&client->waiting);
    message_free(client->request);
    client->request = NULL;
    discard_descriptor(client->queue_socket);
}

static void on_closed(uv_handle_t *handle) {
    free(handle->data);
    /* Otherwise the heap would stay as large as the greatest crowd made it. */
    if (--client_count < crowd / 8) {
        crowd = client_count;
        malloc_trim(0);
    }
    restart_idle_timer();
}

static void close_client(struct client *client) {
    end_request(client);
    FOR_EACH (seat, struct seat, of_client, &client->seats)
        seat_leave(seat);
    list_remove(&client->link);
    uv_close((uv_handle_t *)&client->poll, on_closed);
    channel_close(&client->channel);
}

static void drop(struct client *client, const struct failure *why) {
    if (why->code != JM_ERROR_NO_DAEMON) {
        log_line(LOG_WARNING, "dropped a client (uid %u, pid %d): %s", client->peer.uid, client->peer.pid,
                 why->text);
        struct failure ignored;
        channel_send_error(&client->channel, why, &ignored);
    }
    close_client(client);
}

static jm_status take_request(struct client *client, struct failure *failure) {
    struct channel *channel = &client->channel;
    jm_status status = channel_receive(channel, &jm__request__descriptor, &client->request, failure);
    if (status)
        return status;
    list_insert_after(&waiting_clients, &client->waiting);
    bool opens = client->request->body_case == JM__REQUEST__BODY_OPEN_QUEUE;
    client->queue_socket = opens ? channel_take_descriptor(channel) : -1;
    client->handover = (struct handover){0};
    client->scan_started = false;
    if (client->greeted == (client->request->body_case == JM__REQUEST__BODY_HELLO))
        return FAIL(failure, JM_ERROR_PROTOCOL, "a connection starts with Hello, and has only the one");
    if (channel->descriptor_count && channel->input_start == channel->input_end)
        return FAIL(failure, JM_ERROR_PROTOCOL, "a descriptor came that no request takes");
    return JM_OK;
}

/* Answers one request. JM_PENDING if it must wait; after any error, the client is to be dropped. */
static jm_status serve_one(struct client *client, struct failure *failure) {
    jm_status status = channel_flush(&client->channel, failure);
    if (!status && !client->request)
        status = take_request(client, failure);
    if (status)
        return status;
    struct failure refusal;
    status = request_answer(client, &refusal);
    if (status == JM_PENDING)
        return status;
    end_request(client);
    return status ? channel_send_error(&client->channel, &refusal, failure) : JM_OK;
}

static void on_event(uv_poll_t *poll, int status, int events);

static void serve(struct client *client) {
    struct failure failure;
    jm_status status = JM_OK;
    for (int turn = 0; turn < REQUESTS_PER_TURN && !status; turn++)
        status = serve_one(client, &failure);
    if (status && status != JM_PENDING) {
        drop(client, &failure);
        return;
    }
    /* Asking to write also brings back, on the next turn, a client whose requests are already read. */
    bool has_more = client->channel.unsent_bytes || channel_has_frame(&client->channel);
    int events = client->request ? UV_DISCONNECT : has_more ? UV_WRITABLE : UV_READABLE;
    uv_poll_start(&client->poll, events, on_event);
}

static void on_event(uv_poll_t *poll, int status, int events) {
    (void)events;
    struct client *client = poll->data;
    if (status < 0 || client->request)
        close_client(client);
    else
        serve(client);
}

void clients_resume(void) {
    /* One that comes to wait again goes to the head, and so is not met twice. */
    FOR_EACH (client, struct client, waiting, &waiting_clients)
        serve(client);
}

void client_turn_away(int socket, const struct failure *why) {
    log_line(LOG_WARNING, "turned a client away: %s", why->text);
    struct channel channel;
    struct failure ignored;
    channel_open(&channel, socket, 0);
    channel.discard = discard_descriptor;
    channel_send_error(&channel, why, &ignored);
    channel_close(&channel);
}

static jm_status identify(int socket, struct ucred *peer, struct failure *failure) {
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}))
        return FAIL_ERRNO(failure, "identifying the client");
    uint64_t count = 0;
    FOR_EACH (other, struct client, link, &clients)
        count += other->peer.uid == peer->uid;
    if (count >= options.connections)
        return FAIL(failure, JM_ERROR_LIMIT,
                    "user %u is at the limit of %" PRIu64 " connections (jmd --max-connections)", peer->uid,
                    options.connections);
    return JM_OK;
}

static jm_status open_client(int socket, struct failure *failure) {
    static uint64_t last_id;
    struct ucred peer;
    jm_status status = identify(socket, &peer, failure);
    if (status)
        return status;
    struct client *client = calloc(1, sizeof *client);
    if (!client)
        return FAIL_NO_MEMORY(failure);
    int error = uv_poll_init(uv_default_loop(), &client->poll, socket);
    if (error) {
        free(client);
        return FAIL(failure, JM_ERROR_SYSTEM, "polling the client's socket: %s", uv_strerror(error));
    }
    client->poll.data = client;
    client->id = ++last_id;
    client->peer = peer;
    channel_open(&client->channel, socket, MAX_REQUEST_BYTES);
    client->channel.discard = discard_descriptor;
    list_init(&client->seats);
    list_append(&clients, &client->link);
    if (++client_count > crowd)
        crowd = client_count;
    serve(client);
    return JM_OK;
}

void client_admit(int socket) {
    struct failure failure;
    if (open_client(socket, &failure))
        client_turn_away(socket, &failure);
}
