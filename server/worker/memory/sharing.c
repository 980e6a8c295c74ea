#include "server/worker/memory/sharing.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "server/discard.h"

struct offer {
    struct link link;
    uv_poll_t poll;
    int write_end;
    uint64_t inode;
    struct buffer *buffer;
    struct client *payer;
};

/* A named pipe may lie on a client's FUSE mount, which must not be asked anything. */
static bool examine_pipe(int descriptor, struct statx *pipe) {
    return fcntl(descriptor, F_GETPIPE_SZ) >= 0 &&
           statx(descriptor, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_CTIME, pipe) == 0;
}

/* Pipes' inode numbers wrap around, so the time of creation must match too. */
static bool is_offer_of(const struct offer *offer, const struct statx *pipe) {
    struct statx offered;
    return offer->inode == pipe->stx_ino && examine_pipe(offer->write_end, &offered) &&
           offered.stx_dev_major == pipe->stx_dev_major && offered.stx_dev_minor == pipe->stx_dev_minor &&
           offered.stx_ctime.tv_sec == pipe->stx_ctime.tv_sec &&
           offered.stx_ctime.tv_nsec == pipe->stx_ctime.tv_nsec;
}

static struct offer *find_offer(struct buffers *buffers, const struct statx *pipe) {
    FOR_EACH (offer, struct offer, link, &buffers->offers)
        if (is_offer_of(offer, pipe))
            return offer;
    return NULL;
}

static void on_closed(uv_handle_t *handle) {
    struct offer *offer = OWNER(handle, struct offer, poll);
    discard_descriptor(offer->write_end);
    free(offer);
}

static void end_offer(struct offer *offer) {
    list_remove(&offer->link);
    buffer_release(offer->buffer);
    account_charge(offer->payer, RESOURCE_BUFFERS, -1);
    client_release(offer->payer);
    uv_close((uv_handle_t *)&offer->poll, on_closed);
}

static void on_last_holder_gone(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    end_offer(OWNER(poll, struct offer, poll));
}

jm_status sharing_offer(struct buffers *buffers, struct client *client, uint32_t id, int write_end,
                        struct failure *failure) {
    struct buffer *buffer;
    struct statx pipe;
    jm_status status = buffer_require(client, id, &buffer, failure);
    if (status || (status = account_check(client, RESOURCE_BUFFERS, 1, failure)))
        return status;
    if (!buffer->memory.on_device)
        return FAIL(failure, JM_ERROR_INVALID, "it is a host buffer: pass its memfd instead");
    if (buffer->writers)
        return FAIL(failure, JM_ERROR_INVALID, "an unfinished job writes it: wait for that job first");
    if (!examine_pipe(write_end, &pipe) || (fcntl(write_end, F_GETFL) & O_ACCMODE) != O_WRONLY ||
        find_offer(buffers, &pipe))
        return FAIL(failure, JM_ERROR_INVALID, "the descriptor is not the write end of a new pipe");
    struct offer *offer = calloc(1, sizeof *offer);
    if (!offer)
        return FAIL_NO_MEMORY(failure);
    int error = uv_poll_init(uv_default_loop(), &offer->poll, write_end);
    if (error) {
        free(offer);
        return FAIL(failure, JM_ERROR_SYSTEM, "watching the pipe: %s", uv_strerror(error));
    }
    uv_poll_start(&offer->poll, UV_DISCONNECT, on_last_holder_gone);
    offer->write_end = write_end;
    offer->inode = pipe.stx_ino;
    offer->buffer = buffer;
    offer->payer = client_hold(client);
    list_append(&buffers->offers, &offer->link);
    account_charge(client, RESOURCE_BUFFERS, 1);
    buffer->references++;
    buffer->memory.read_only = true;
    return JM_OK;
}

jm_status sharing_import(struct buffers *buffers, struct client *client, uint32_t id, int read_end,
                         struct failure *failure) {
    struct statx pipe;
    struct offer *offer = examine_pipe(read_end, &pipe) ? find_offer(buffers, &pipe) : NULL;
    if (!offer)
        return FAIL(failure, JM_ERROR_NOT_FOUND, "the descriptor stands for no buffer on this device");
    return buffer_name(client, id, offer->buffer, failure);
}

void sharing_end_all(struct buffers *buffers) {
    FOR_EACH (offer, struct offer, link, &buffers->offers)
        end_offer(offer);
}
