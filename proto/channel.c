#include "proto/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/jm.pb-c.h"
#include "proto/standard.h"

enum { HEADER_BYTES = 4, MIN_INPUT_BYTES = 1024, KERNEL_MAX_DESCRIPTORS = 253 };

struct outgoing {
    struct outgoing *next;
    int descriptor;
    size_t size, sent;
    uint8_t bytes[];
};

void channel_open(struct channel *channel, int socket, uint32_t max_frame) {
    *channel = (struct channel){.socket = socket, .max_frame = max_frame, .discard = close};
}

static void drop_first_unsent(struct channel *channel) {
    struct outgoing *frame = channel->first_unsent;
    channel->first_unsent = frame->next;
    channel->unsent_bytes -= frame->size;
    if (frame->descriptor >= 0)
        close(frame->descriptor);
    free(frame);
}

void channel_clear(struct channel *channel) {
    while (channel->first_unsent)
        drop_first_unsent(channel);
    while (channel->descriptor_count)
        channel->discard(channel_take_descriptor(channel));
    free(channel->input);
    *channel = (struct channel){.socket = -1, .discard = channel->discard};
}

void channel_close(struct channel *channel) {
    int socket = channel->socket;
    if (socket < 0)
        return;
    channel_clear(channel);
    channel->discard(socket);
}

int channel_take_descriptor(struct channel *channel) {
    if (channel->descriptor_count == 0)
        return -1;
    int descriptor = channel->descriptors[0];
    memmove(channel->descriptors, channel->descriptors + 1, --channel->descriptor_count * sizeof(int));
    return descriptor;
}

/* Just the header's size until that has come. */
static size_t frame_bytes(const struct channel *channel) {
    uint32_t length = 0;
    if (channel->input_end - channel->input_start >= HEADER_BYTES)
        memcpy(&length, channel->input + channel->input_start, HEADER_BYTES);
    return HEADER_BYTES + (size_t)le32toh(length);
}

static bool frame_is_oversized(const struct channel *channel) {
    return frame_bytes(channel) - HEADER_BYTES > channel->max_frame;
}

bool channel_has_frame(const struct channel *channel) {
    return channel->input_end - channel->input_start >= frame_bytes(channel) || frame_is_oversized(channel);
}

static jm_status socket_failure(struct failure *failure) {
    if (errno == EAGAIN || errno == EINTR)
        return JM_PENDING;
    if (errno == EPIPE || errno == ECONNRESET || errno == EBADF)
        return FAIL(failure, JM_ERROR_NO_DAEMON, "the other side hung up");
    return FAIL_ERRNO(failure, "using the socket");
}

static jm_status keep_descriptors(struct channel *channel, struct msghdr *header, struct failure *failure) {
    bool stray = false;
    for (struct cmsghdr *control = CMSG_FIRSTHDR(header); control; control = CMSG_NXTHDR(header, control)) {
        if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
            continue;
        size_t count = (control->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        for (size_t i = 0; i < count; i++) {
            int descriptor;
            memcpy(&descriptor, CMSG_DATA(control) + i * sizeof(int), sizeof(int));
            stray |= count > 1 || channel->descriptor_count == CHANNEL_DESCRIPTORS;
            if (stray)
                channel->discard(descriptor);
            else
                channel->descriptors[channel->descriptor_count++] = above_standard(descriptor);
        }
    }
    if (stray)
        return FAIL(failure, JM_ERROR_PROTOCOL, "descriptors came that no request takes");
    /* A lost descriptor keeps its place, so that only its own request fails. */
    if (header->msg_flags & MSG_CTRUNC) {
        if (channel->descriptor_count == CHANNEL_DESCRIPTORS)
            return FAIL(failure, JM_ERROR_LIMIT, "the daemon has run out of descriptors");
        channel->descriptors[channel->descriptor_count++] = -1;
    }
    return JM_OK;
}

static jm_status read_more(struct channel *channel, struct failure *failure) {
    size_t held = channel->input_end - channel->input_start;
    size_t wanted = frame_bytes(channel) < MIN_INPUT_BYTES ? MIN_INPUT_BYTES : frame_bytes(channel);
    if (held)
        memmove(channel->input, channel->input + channel->input_start, held);
    channel->input_start = 0;
    channel->input_end = held;
    if (wanted != channel->input_capacity) {
        uint8_t *input = realloc(channel->input, wanted);
        if (!input)
            return FAIL_NO_MEMORY(failure);
        channel->input = input;
        channel->input_capacity = wanted;
    }

    /* Room for all that a peer can send: the kernel would close the rest on this thread. */
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(KERNEL_MAX_DESCRIPTORS * sizeof(int))];
    struct iovec room = {channel->input + held, wanted - held};
    struct msghdr header = {
        .msg_iov = &room, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t count = recvmsg(channel->socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (count == 0)
        errno = EPIPE;
    if (count <= 0)
        return socket_failure(failure);
    channel->input_end += count;
    return keep_descriptors(channel, &header, failure);
}

jm_status channel_receive(struct channel *channel, const ProtobufCMessageDescriptor *type, void *message_out,
                          struct failure *failure) {
    while (!channel_has_frame(channel)) {
        jm_status status = read_more(channel, failure);
        if (status)
            return status;
    }
    size_t length = frame_bytes(channel) - HEADER_BYTES;
    if (frame_is_oversized(channel))
        return FAIL(failure, JM_ERROR_PROTOCOL, "a frame of %zu bytes is past the limit of %u", length,
                    channel->max_frame);
    const uint8_t *body = channel->input + channel->input_start + HEADER_BYTES;
    errno = 0;
    ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, length, body);
    if (!message && errno == ENOMEM)
        return FAIL_NO_MEMORY(failure);
    channel->input_start += HEADER_BYTES + length;
    if (!message)
        return FAIL(failure, JM_ERROR_PROTOCOL, "a frame is not a valid %s message", type->name);
    memcpy(message_out, &message, sizeof message);
    return JM_OK;
}

static ssize_t send_part(int socket, struct outgoing *frame, int descriptor) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct iovec rest = {frame->bytes + frame->sent, frame->size - frame->sent};
    struct msghdr header = {.msg_iov = &rest, .msg_iovlen = 1};
    if (descriptor >= 0 && frame->sent == 0) {
        header.msg_control = control;
        header.msg_controllen = sizeof control;
        struct cmsghdr *rights = (struct cmsghdr *)control;
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
    }
    ssize_t count = sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count > 0)
        frame->sent += count;
    return count;
}

jm_status channel_send(struct channel *channel, const void *message, int descriptor,
                       struct failure *failure) {
    size_t length = protobuf_c_message_get_packed_size(message);
    struct outgoing *frame = malloc(sizeof *frame + HEADER_BYTES + length);
    if (!frame)
        return FAIL_NO_MEMORY(failure);
    *frame = (struct outgoing){.descriptor = -1, .size = HEADER_BYTES + length};
    uint32_t header = htole32((uint32_t)length);
    memcpy(frame->bytes, &header, HEADER_BYTES);
    protobuf_c_message_pack(message, frame->bytes + HEADER_BYTES);

    jm_status status = JM_PENDING;
    if (!channel->first_unsent && send_part(channel->socket, frame, descriptor) < 0)
        status = socket_failure(failure);
    else if (frame->sent == frame->size)
        status = JM_OK;
    if (status == JM_PENDING && descriptor >= 0 && frame->sent == 0 &&
        (frame->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, FIRST_FREE_DESCRIPTOR)) < 0)
        status = FAIL_ERRNO(failure, "keeping a descriptor to send");
    if (status != JM_PENDING) {
        free(frame);
        return status;
    }
    *(channel->first_unsent ? &channel->last_unsent->next : &channel->first_unsent) = frame;
    channel->last_unsent = frame;
    channel->unsent_bytes += frame->size;
    return JM_OK;
}

jm_status channel_flush(struct channel *channel, struct failure *failure) {
    while (channel->first_unsent) {
        struct outgoing *frame = channel->first_unsent;
        if (send_part(channel->socket, frame, frame->descriptor) < 0)
            return socket_failure(failure);
        if (frame->sent == frame->size)
            drop_first_unsent(channel);
    }
    return JM_OK;
}

static bool wait_until_ready(const struct channel *channel, short events, uint64_t deadline) {
    uint64_t now = now_ns();
    if (now >= deadline)
        return false;
    struct timespec timeout = timespec_of(deadline - now);
    ppoll(&(struct pollfd){channel->socket, events, 0}, 1, deadline == FOREVER ? NULL : &timeout, NULL);
    return true;
}

jm_status channel_flush_blocking(struct channel *channel, uint64_t deadline, struct failure *failure) {
    jm_status status;
    while ((status = channel_flush(channel, failure)) == JM_PENDING)
        if (!wait_until_ready(channel, POLLOUT, deadline))
            break;
    return status;
}

jm_status channel_receive_blocking(struct channel *channel, const ProtobufCMessageDescriptor *type,
                                   void *message_out, uint64_t deadline, struct failure *failure) {
    jm_status status;
    while ((status = channel_receive(channel, type, message_out, failure)) == JM_PENDING)
        if (!wait_until_ready(channel, POLLIN, deadline))
            break;
    return status;
}

jm_status channel_send_error(struct channel *channel, const struct failure *error, struct failure *failure) {
    return channel_send(channel, &ERROR_REPLY(error), -1, failure);
}

static int socket_option(int descriptor, int option) {
    int value = -1;
    getsockopt(descriptor, SOL_SOCKET, option, &value, &(socklen_t){sizeof value});
    return value;
}

bool is_unix_stream(int descriptor) {
    return socket_option(descriptor, SO_DOMAIN) == AF_UNIX &&
           socket_option(descriptor, SO_TYPE) == SOCK_STREAM;
}
