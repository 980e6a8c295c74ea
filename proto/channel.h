/* Length-prefixed protobuf messages, with descriptors, over a Unix stream socket.
 * No call blocks but those named so, whatever the socket's flags: a peer may share and change them. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#include "proto/failure.h"

enum {
    PROTOCOL_VERSION = 1,
    MAX_REQUEST_BYTES = 64 << 10,
    MAX_REPLY_BYTES = 16 << 20,
    CHANNEL_DESCRIPTORS = 2 /* the current frame's and the next one's */
};

struct outgoing;

struct channel {
    int socket;
    uint32_t max_frame; /* incoming */
    uint8_t *input;
    size_t input_start, input_end, input_capacity;
    int descriptors[CHANNEL_DESCRIPTORS];
    int descriptor_count;
    struct outgoing *first_unsent, *last_unsent;
    size_t unsent_bytes;
    /* Closes what the peer sent and nobody took. close() by default; that can block on a hostile file. */
    int (*discard)(int descriptor);
};

/* The channel owns the socket from here on. */
void channel_open(struct channel *channel, int socket, uint32_t max_frame);
void channel_close(struct channel *channel);

/* Frees all but the socket, which is the caller's again. */
void channel_clear(struct channel *channel);

/* JM_OK with a message for message_free; JM_PENDING if no whole frame has come; JM_ERROR_NO_DAEMON if the
 * peer hung up. JM_ERROR_NO_MEMORY loses nothing. After any other code the channel is of no more use. */
jm_status channel_receive(struct channel *channel, const ProtobufCMessageDescriptor *type, void *message_out,
                          struct failure *failure);

/* Whether channel_receive has a frame that poll() will not announce. */
bool channel_has_frame(const struct channel *channel);

/* The oldest descriptor received, now the caller's; -1 if none came or this process had no room for it. */
int channel_take_descriptor(struct channel *channel);

/* Sends what it can and keeps the rest for channel_flush. `descriptor`, unless -1, stays the caller's. */
jm_status channel_send(struct channel *channel, const void *message, int descriptor, struct failure *failure);

/* JM_PENDING while some is still unsent. */
jm_status channel_flush(struct channel *channel, struct failure *failure);

/* These two block, until `deadline` on now_ns()'s clock or FOREVER. They return JM_PENDING when it passes. */
jm_status channel_flush_blocking(struct channel *channel, uint64_t deadline, struct failure *failure);
jm_status channel_receive_blocking(struct channel *channel, const ProtobufCMessageDescriptor *type,
                                   void *message_out, uint64_t deadline, struct failure *failure);

/* Sends a Reply that holds only this error. */
jm_status channel_send_error(struct channel *channel, const struct failure *error, struct failure *failure);

void message_free(void *message);

/* Refuses a message that holds, at any depth, a field or an enum value that this build does not know. */
jm_status message_check_known(const void *message, struct failure *failure);

/* Whether the descriptor is a Unix stream socket. */
bool is_unix_stream(int descriptor);

/* Sets an optional protobuf-c field. */
#define SET_FIELD(message, field, value) ((message).has_##field = 1, (message).field = (value))

/* A message with this body, such as REQUEST(QUERY, query, &query). */
#define MESSAGE(Type, type, body_kind, field, body) \
    ((Type){PROTOBUF_C_MESSAGE_INIT(&type##__descriptor), .body_case = (body_kind), .field = (body)})
#define REQUEST(CASE, field, body) MESSAGE(Jm__Request, jm__request, JM__REQUEST__BODY_##CASE, field, body)
#define REPLY(CASE, field, body) MESSAGE(Jm__Reply, jm__reply, JM__REPLY__BODY_##CASE, field, body)

#define EMPTY_BODY ((Jm__Empty)JM__EMPTY__INIT)
#define ERROR_BODY(status, text)                                                                             \
    ((Jm__Error){PROTOBUF_C_MESSAGE_INIT(&jm__error__descriptor), .has_code = 1, .code = (Jm__Code)(status), \
                 .message = (char *)(text)})
#define ERROR_REPLY(failure) REPLY(_NOT_SET, error, &ERROR_BODY((failure)->code, (failure)->text))
