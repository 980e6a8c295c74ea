#include "server/worker/ipc/control.h"

#include <inttypes.h>
#include <sys/resource.h>

#include "server/discard.h"
#include "server/log.h"
#include "server/worker/event_loop.h"
#include "server/worker/ipc/ring_server.h"
#include "server/worker/memory/sharing.h"
#include "server/worker/plan/kernel_table.h"
#include "server/worker/schedule/run.h"

enum { ORDERS_PER_TURN = 8 };

static struct channel control;
static uv_poll_t control_poll;
static Control__Order *start_order, *inventory_order;

jm_status control_await_start(const Control__Start **start, int *ledger_memfd, struct failure *failure) {
    channel_open(&control, CONTROL_DESCRIPTOR, MAX_REPLY_BYTES);
    control.discard = discard_descriptor;
    if (!is_unix_stream(CONTROL_DESCRIPTOR))
        return FAIL(failure, JM_ERROR_INVALID, "this program is started by jmd, not by hand");
    jm_status status =
        channel_receive_blocking(&control, &control__order__descriptor, &start_order, FOREVER, failure);
    if (status)
        return status;
    if (start_order->body_case != CONTROL__ORDER__BODY_START)
        return FAIL(failure, JM_ERROR_PROTOCOL, "the first order is not to start");
    *start = start_order->start;
    *ledger_memfd = channel_take_descriptor(&control);
    return JM_OK;
}

/* No order or report may be lost, so a shortage is waited out. If it lasts, the supervisor sees a hang. */
static bool should_retry(jm_status status) {
    if (status == JM_ERROR_NO_MEMORY)
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL);
    return status == JM_ERROR_NO_MEMORY;
}

/* The supervisor always reads, so this never waits long. If it is gone, the next read says so. */
static void send_report(const Control__Report *report) {
    struct failure failure;
    while (should_retry(channel_send(&control, report, -1, &failure)))
        continue;
    while (should_retry(channel_flush_blocking(&control, FOREVER, &failure)))
        continue;
}

void control_report_ready(const Control__Ready *ready) {
    Control__Report report = CONTROL__REPORT__INIT;
    report.body_case = CONTROL__REPORT__BODY_READY;
    report.ready = (Control__Ready *)ready;
    send_report(&report);
}

static bool is_paging_in(void) {
    enum { FAULTS_PER_SECOND = 5000 };
    static uint64_t counted_at, counted;
    static bool verdict;
    uint64_t now = now_ns();
    struct rusage usage;
    if (now - counted_at < 100 * MILLISECOND || getrusage(RUSAGE_SELF, &usage))
        return verdict;
    uint64_t faults = usage.ru_minflt + usage.ru_majflt;
    verdict = faults - counted > (now - counted_at) / (SECOND / FAULTS_PER_SECOND);
    counted = faults;
    counted_at = now;
    return verdict;
}

static void answer_ping(void) {
    /* A slice that finished while this process was not running is no stall. */
    backend.poll();
    if (runs_are_stuck(start_order->start->hang_ms * MILLISECOND, is_paging_in()))
        device_lost("no slice of a running job has finished for %" PRIu32 " ms", start_order->start->hang_ms);
    Jm__Empty pong = JM__EMPTY__INIT;
    Control__Report report = CONTROL__REPORT__INIT;
    report.body_case = CONTROL__REPORT__BODY_PONG;
    report.pong = &pong;
    send_report(&report);
}

static void close_client(struct client *client) {
    if (!client)
        return;
    FOR_EACH (link, &client->queues)
        queue_close(OWNER(link, struct queue, of_client));
    buffers_free_all(client);
    client_disconnect(client);
}

void control_close_all(void) {
    FOR_EACH (link, &connected_clients)
        close_client(OWNER(link, struct client, link));
    sharing_end_all();
    uv_poll_stop(&control_poll);
}

static void open_queue(const Control__Open *identity) {
    int socket = channel_take_descriptor(&control);
    if (socket < 0)
        log_line(LOG_WARNING, "no descriptor is left for a queue of user %u", identity->uid);
    else
        queue_open(identity, socket);
}

static void start_draining(void) {
    /* What a client has put in its ring counts as accepted. */
    FOR_EACH (link, &connected_clients)
        while (!ring_server_catch_up_all(OWNER(link, struct client, link)))
            continue;
    runs_drain();
}

/* Takes the order. */
static void carry_out(Control__Order *order) {
    if (order->body_case == CONTROL__ORDER__BODY_OPEN) {
        open_queue(order->open);
    } else if (order->body_case == CONTROL__ORDER__BODY_CLOSE) {
        close_client(client_find(order->close));
    } else if (order->body_case == CONTROL__ORDER__BODY_PING) {
        answer_ping();
    } else if (order->body_case == CONTROL__ORDER__BODY_DRAIN) {
        start_draining();
    } else if (order->body_case == CONTROL__ORDER__BODY_INVENTORY) {
        table_set_inventory(order->inventory);
        Control__Order *earlier = inventory_order;
        inventory_order = order;
        order = earlier;
    }
    message_free(order);
}

static void on_control(uv_poll_t *poll, int poll_status, int events) {
    (void)poll, (void)poll_status, (void)events;
    loop_time = now_ns();
    for (int count = 0; count < ORDERS_PER_TURN || channel_has_frame(&control); count++) {
        Control__Order *order;
        struct failure failure;
        jm_status status = channel_receive(&control, &control__order__descriptor, &order, &failure);
        if (status == JM_PENDING)
            return;
        if (should_retry(status))
            continue;
        if (status == JM_ERROR_NO_DAEMON)
            _exit(0);
        if (status)
            device_lost("reading the supervisor's orders: %s", failure.text);
        carry_out(order);
    }
}

jm_status control_follow(struct failure *failure) {
    int error = uv_poll_init(uv_default_loop(), &control_poll, CONTROL_DESCRIPTOR);
    if (error)
        return FAIL(failure, JM_ERROR_SYSTEM, "watching the control socket: %s", uv_strerror(error));
    uv_poll_start(&control_poll, UV_READABLE, on_control);
    on_control(&control_poll, 0, UV_READABLE);
    return JM_OK;
}
