#include "client/lib/line.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

/* Nothing wakes a wait whose socket another thread closes. */
#define TICK_NS (100 * MILLISECOND)

/* What a daemon that is known to be silent gets, so that closing many handles is quick. */
#define GRACE_NS (10 * MILLISECOND)

void line_open(struct line *line, struct descriptor socket, struct patience *patience) {
    *line = (struct line){.socket = socket, .patience = patience};
    channel_open(&line->channel, socket.number, MAX_REPLY_BYTES);
}

void line_close(struct line *line) {
    line->is_broken = true;
    channel_clear(&line->channel);
    descriptor_close(line->socket);
}

void line_break(struct line *line) {
    line->is_broken = true;
    if (descriptor_is_ours(line->socket))
        shutdown(line->socket.number, SHUT_WR);
}

bool line_was_taken(const struct line *line) {
    return !descriptor_is_ours(line->socket);
}

bool line_has_hung_up(const struct line *line) {
    struct pollfd socket = {line->socket.number, POLLRDHUP, 0};
    return !line_was_taken(line) && poll(&socket, 1, 0) > 0 && !line_was_taken(line);
}

bool line_is_down(const struct line *line) {
    return line->is_broken || line_has_hung_up(line) || line_was_taken(line);
}

jm_status fail_silent(struct failure *failure) {
    return FAIL(failure, JM_PENDING, "the jm daemon does not answer; it may have been stopped");
}

static jm_status check_usable(const struct line *line, struct failure *failure) {
    if (line->is_broken || line_was_taken(line))
        return FAIL(failure, JM_ERROR_NO_DAEMON, "the socket is closed");
    return JM_OK;
}

/* A daemon that turns a client away says why before it hangs up, so only reading reports a hang-up. */
static jm_status unless_hung_up(jm_status status) {
    return status == JM_ERROR_NO_DAEMON ? JM_OK : status;
}

jm_status line_post(struct line *line, const Jm__Request *request, int descriptor, struct failure *failure) {
    jm_status status = check_usable(line, failure);
    if (!status)
        status = unless_hung_up(channel_send(&line->channel, request, descriptor, failure));
    if (!status && request->body_case != JM__REQUEST__BODY_WAKE)
        line->owed++;
    return status;
}

/* Sends and receives what it can. JM_OK once nothing is unsent or owed; *last is the latest reply. */
static jm_status exchange(struct line *line, Jm__Reply **last, struct failure *failure) {
    struct channel *channel = &line->channel;
    jm_status status = check_usable(line, failure);
    if (status)
        return status;
    status = channel_flush(channel, failure);
    if (!line->owed || unless_hung_up(status) > JM_PENDING)
        return status;
    Jm__Reply *reply;
    while (line->owed && !(status = channel_receive(channel, &jm__reply__descriptor, &reply, failure))) {
        message_free(*last);
        *last = reply;
        line->owed--;
        line->patience->is_silent = false;
    }
    for (int stray; (stray = channel_take_descriptor(channel)) >= 0;)
        close(stray);
    return status;
}

/* Returns the time that counts as silence, which leaves out any for which this process was stopped. */
static uint64_t wait_for_socket(const struct line *line, uint64_t most_ns) {
    uint64_t start = now_ns(), ns = most_ns < TICK_NS ? most_ns : TICK_NS;
    struct pollfd socket = {line->socket.number, POLLIN | (line->channel.unsent_bytes ? POLLOUT : 0), 0};
    struct timespec timeout = timespec_of(ns);
    ppoll(&socket, 1, &timeout, NULL);
    uint64_t took = now_ns() - start;
    return took < ns ? took : ns;
}

static jm_status drain(struct line *line, const struct witness *witness, Jm__Reply **last,
                       struct failure *failure) {
    jm_status status;
    for (uint64_t quiet = 0, asked = 0; (status = exchange(line, last, failure)) == JM_PENDING;) {
        uint64_t limit = line->patience->is_silent ? GRACE_NS : line->patience->silence_ns;
        if (quiet >= limit) {
            line->patience->is_silent = true;
            return fail_silent(failure);
        }
        uint64_t next = witness && limit != FOREVER ? asked + witness->interval_ns : FOREVER;
        if (!witness || quiet < next) {
            quiet += wait_for_socket(line, (next < limit ? next : limit) - quiet);
        } else {
            uint64_t start = now_ns();
            asked = quiet = witness->answers(witness->subject) ? 0 : quiet + now_ns() - start;
        }
    }
    if (status)
        line_break(line);
    return status;
}

jm_status line_settle(struct line *line, const struct witness *witness, struct failure *failure) {
    Jm__Reply *last = NULL;
    jm_status status =
        line->owed || line->channel.unsent_bytes ? drain(line, witness, &last, failure) : JM_OK;
    message_free(last);
    return status;
}

static jm_status check_reply(const Jm__Reply *reply, Jm__Reply__BodyCase expected, struct failure *failure) {
    const Jm__Error *error = reply ? reply->error : NULL;
    if (error)
        return FAIL(failure, (jm_status)error->code > JM_PENDING ? (jm_status)error->code : JM_ERROR_PROTOCOL,
                    "%s", error->message ? error->message : "the daemon gave no reason");
    if (!reply || reply->body_case != expected)
        return FAIL(failure, JM_ERROR_PROTOCOL, "the daemon's reply does not fit the request");
    return JM_OK;
}

jm_status line_await(struct line *line, const struct witness *witness, Jm__Reply__BodyCase expected,
                     Jm__Reply **reply, struct failure *failure) {
    Jm__Reply *last = NULL;
    jm_status status = drain(line, witness, &last, failure);
    if (!status)
        status = check_reply(last, expected, failure);
    if (reply && !status)
        *reply = last;
    else
        message_free(last);
    return status;
}

jm_status line_call(struct line *line, const struct witness *witness, const Jm__Request *request,
                    int descriptor, Jm__Reply__BodyCase expected, Jm__Reply **reply,
                    struct failure *failure) {
    jm_status status = line_settle(line, witness, failure);
    if (status || (status = line_post(line, request, descriptor, failure)))
        return status;
    return line_await(line, witness, expected, reply, failure);
}

Jm__Request empty_request(Jm__Request__BodyCase body) {
    static Jm__Empty empty = JM__EMPTY__INIT;
    Jm__Request request = JM__REQUEST__INIT;
    request.body_case = body;
    request.wake = &empty; /* the other cases share this member's place and type */
    return request;
}

jm_status line_ask(struct line *line, Jm__Request__BodyCase body, int descriptor, struct failure *failure) {
    Jm__Request request = empty_request(body);
    return line_call(line, NULL, &request, descriptor, JM__REPLY__BODY__NOT_SET, NULL, failure);
}

jm_status line_ping(struct line *line, struct failure *failure) {
    struct failure answer;
    jm_status status = line_ask(line, JM__REQUEST__BODY_PING, -1, &answer);
    /* The wheel's libjm may meet an earlier daemon, whose refusal is an answer too. */
    return !status || status == JM_ERROR_UNSUPPORTED ? JM_OK : FAIL(failure, status, "%s", answer.text);
}
