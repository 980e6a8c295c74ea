#include "server/worker/ipc/control.h"

#include <inttypes.h>
#include <sys/resource.h>

#include "server/discard.h"
#include "server/log.h"
#include "server/worker/ipc/ring_server.h"
#include "server/worker/memory/sharing.h"

enum { COMMANDS_PER_TURN = 8 };

jm_status control_await_start(struct control *control, const Control__Start **start, int *ledger_memfd,
                              struct failure *failure) {
    channel_open(&control->channel, CONTROL_DESCRIPTOR, MAX_REPLY_BYTES);
    control->channel.discard = discard_descriptor;
    if (!is_unix_stream(CONTROL_DESCRIPTOR))
        return FAIL(failure, JM_ERROR_INVALID, "this program is started by jmd, not by hand");
    jm_status status = channel_receive_blocking(&control->channel, &control__command__descriptor,
                                                &control->start, FOREVER, failure);
    if (status)
        return status;
    if (control->start->body_case != CONTROL__COMMAND__BODY_START)
        return FAIL(failure, JM_ERROR_PROTOCOL, "the first command is not to start");
    *start = control->start->start;
    *ledger_memfd = channel_take_descriptor(&control->channel);
    return JM_OK;
}

/* No command or report may be lost, so a shortage is waited out. If it lasts, the supervisor sees a hang. */
static bool should_retry(jm_status status) {
    if (status == JM_ERROR_NO_MEMORY)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    return status == JM_ERROR_NO_MEMORY;
}

/* The supervisor always reads, so this never waits long. If it is gone, the next read says so. */
void control_report(struct control *control, const Control__Report *report) {
    struct failure failure;
    while (should_retry(channel_send(&control->channel, report, -1, &failure)))
        continue;
    while (should_retry(channel_flush_blocking(&control->channel, FOREVER, &failure)))
        continue;
}

static bool is_paging_in(struct page_faults *faults) {
    enum { FAULTS_PER_SECOND = 5000 };
    uint64_t now = now_ns(), elapsed = now - faults->counted_at;
    struct rusage usage;
    if (elapsed < 100 * MILLISECOND || getrusage(RUSAGE_SELF, &usage))
        return faults->are_frequent;
    uint64_t count = usage.ru_minflt + usage.ru_majflt;
    *faults =
        (struct page_faults){count, now, count - faults->count > elapsed / (SECOND / FAULTS_PER_SECOND)};
    return faults->are_frequent;
}

static void answer_ping(struct control *control) {
    /* A slice that finished while this process was not running is no stall. */
    backend.poll();
    uint32_t hang_ms = control->start->start->hang_ms;
    if (scheduler_is_stuck(&control->server->scheduler, hang_ms * MILLISECOND,
                           is_paging_in(&control->faults)))
        device_lost("no slice of a running job has finished for %" PRIu32 " ms", hang_ms);
    control_report(control, &REPORT(PONG, pong, &EMPTY_BODY));
}

static void close_client(struct client *client) {
    if (!client)
        return;
    FOR_EACH (queue, struct queue, of_client, &client->queues)
        server_close_queue(queue);
    buffers_free_all(client);
    client_disconnect(client);
}

void control_close_all(struct control *control) {
    FOR_EACH (client, struct client, link, &control->server->accounts->clients)
        close_client(client);
    sharing_end_all(control->server->planner->buffers);
    uv_poll_stop(&control->poll);
}

static void open_queue(struct control *control, const Control__Open *identity) {
    int socket = channel_take_descriptor(&control->channel);
    if (socket < 0)
        log_line(LOG_WARNING, "no descriptor is left for a queue of user %u", identity->uid);
    else
        server_open_queue(control->server, identity, socket);
}

static void start_draining(struct server *server) {
    /* What a client has put in its ring counts as accepted. */
    FOR_EACH (client, struct client, link, &server->accounts->clients)
        while (!ring_server_catch_up_all(client))
            continue;
    server->scheduler.runs.is_draining = true;
}

/* Takes the command. */
static void carry_out(struct control *control, Control__Command *command) {
    if (command->body_case == CONTROL__COMMAND__BODY_OPEN) {
        open_queue(control, command->open);
    } else if (command->body_case == CONTROL__COMMAND__BODY_CLOSE) {
        close_client(client_find(control->server->accounts, command->close));
    } else if (command->body_case == CONTROL__COMMAND__BODY_PING) {
        answer_ping(control);
    } else if (command->body_case == CONTROL__COMMAND__BODY_DRAIN) {
        start_draining(control->server);
    } else if (command->body_case == CONTROL__COMMAND__BODY_INVENTORY) {
        table_set_inventory(control->server->planner->table, command->inventory);
        Control__Command *earlier = control->inventory;
        control->inventory = command;
        command = earlier;
    }
    message_free(command);
}

static void on_control(uv_poll_t *poll, int poll_status, int events) {
    (void)poll_status, (void)events;
    struct control *control = OWNER(poll, struct control, poll);
    control->server->scheduler.runs.now = now_ns();
    for (int count = 0; count < COMMANDS_PER_TURN || channel_has_frame(&control->channel); count++) {
        Control__Command *command;
        struct failure failure;
        jm_status status =
            channel_receive(&control->channel, &control__command__descriptor, &command, &failure);
        if (status == JM_PENDING)
            return;
        if (should_retry(status))
            continue;
        if (status == JM_ERROR_NO_DAEMON)
            _exit(0);
        if (status)
            device_lost("reading the control channel: %s", failure.text);
        carry_out(control, command);
    }
}

jm_status control_follow(struct control *control, struct server *server, struct failure *failure) {
    control->server = server;
    int error = uv_poll_init(uv_default_loop(), &control->poll, CONTROL_DESCRIPTOR);
    if (error)
        return FAIL(failure, JM_ERROR_SYSTEM, "watching the control socket: %s", uv_strerror(error));
    uv_poll_start(&control->poll, UV_READABLE, on_control);
    on_control(&control->poll, 0, UV_READABLE);
    return JM_OK;
}
