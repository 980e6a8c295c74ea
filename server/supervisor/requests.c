#include "server/supervisor/requests.h"

#include <string.h>

#include "proto/arithmetic.h"
#include "server/supervisor/inventory.h"
#include "server/supervisor/status.h"

static bool is_serving;

void requests_start(void) {
    is_serving = true;
}

static jm_status answer_hello(struct client *client, const Jm__Hello *theirs, struct failure *failure) {
    if (theirs->version < 1)
        return FAIL(failure, JM_ERROR_PROTOCOL, "Hello must give a version, from 1");
    Jm__Hello hello = JM__HELLO__INIT;
    SET_FIELD(hello, version, MIN(theirs->version, PROTOCOL_VERSION));
    hello.release = JM_RELEASE;
    jm_status status = channel_send(&client->channel, &REPLY(HELLO, hello, &hello), -1, failure);
    client->greeted = !status;
    return status;
}

/* `auto` is settled once, unless its device fails before it has ever run: the cache may have misled. */
static jm_status resolve(struct client *client, const char *name, struct device **device,
                         struct failure *failure) {
    if (name && strcmp(name, "auto") != 0)
        return inventory_find(name, device, failure);
    *device = client->auto_device;
    if (*device && ((*device)->has_run || device_works(*device)))
        return JM_OK;
    jm_status status = inventory_choose(device, failure);
    if (!status)
        status = client_seat(client, *device, &(struct seat *){0}, failure);
    if (!status)
        client->auto_device = *device;
    return status;
}

/* With no names, every device. */
static jm_status answer_query(struct client *client, char **names, size_t name_count,
                              struct failure *failure) {
    if (name_count > MAX_DEVICES)
        return FAIL(failure, JM_ERROR_INVALID, "a query may name at most %d devices", MAX_DEVICES);
    if (!name_count && inventory_is_incomplete())
        return JM_PENDING;
    struct device *devices[MAX_DEVICES];
    for (size_t i = 0; i < name_count; i++) {
        jm_status status = resolve(client, names[i], &devices[i], failure);
        if (status)
            return status;
    }
    Jm__Device *descriptions[MAX_DEVICES];
    Jm__Inventory inventory = JM__INVENTORY__INIT;
    inventory.devices = descriptions;
    inventory.n_devices = name_count ? name_count : inventory_list(devices);
    for (size_t i = 0; i < inventory.n_devices; i++)
        if (!(descriptions[i] = device_description(devices[i])))
            return device_refusal(devices[i], failure);
    return channel_send(&client->channel, &REPLY(INVENTORY, inventory, &inventory), -1, failure);
}

static jm_status answer_rescan(struct client *client, struct failure *failure) {
    if (!client_is_admin(client))
        return FAIL(failure, JM_ERROR_DENIED, "only root and the daemon's owner may rescan");
    if (!client->scan_started)
        inventory_scan();
    client->scan_started = true;
    return inventory_is_scanning() ? JM_PENDING : answer_query(client, NULL, 0, failure);
}

static jm_status answer_open_queue(struct client *client, const char *name, struct failure *failure) {
    if (client->queue_socket < 0)
        return FAIL(failure, JM_ERROR_INVALID,
                    "OpenQueue came with no descriptor, or the daemon has run out of them");
    if (!is_unix_stream(client->queue_socket))
        return FAIL(failure, JM_ERROR_INVALID, "OpenQueue takes one end of a Unix stream socket pair");
    struct device *device;
    struct seat *seat;
    jm_status status = resolve(client, name, &device, failure);
    if (!status)
        status = client_seat(client, device, &seat, failure);
    if (!status)
        status = seat_open_queue(seat, client->peer.uid, client->queue_socket, &client->handover, failure);
    if (status)
        return status;
    Jm__QueueOpened opened = JM__QUEUE_OPENED__INIT;
    opened.device = device->name;
    return channel_send(&client->channel, &REPLY(QUEUE_OPENED, queue_opened, &opened), -1, failure);
}

jm_status request_answer(struct client *client, struct failure *failure) {
    const Jm__Request *request = client->request;
    /* A later client's Hello may say more than this daemon knows: the version is agreed all the same. */
    if (request->body_case == JM__REQUEST__BODY_HELLO)
        return answer_hello(client, request->hello, failure);
    if (!is_serving)
        return JM_PENDING;
    jm_status status = message_check_known(request, failure);
    if (status)
        return status;
    switch (request->body_case) {
    case JM__REQUEST__BODY_QUERY:
        return answer_query(client, request->query->devices, request->query->n_devices, failure);
    case JM__REQUEST__BODY_STATUS:
        return status_send(client, failure);
    case JM__REQUEST__BODY_RESCAN:
        return answer_rescan(client, failure);
    case JM__REQUEST__BODY_OPEN_QUEUE:
        return answer_open_queue(client, request->open_queue->device, failure);
    default:
        return FAIL(failure, JM_ERROR_PROTOCOL, "the request is empty, or belongs on a queue's socket");
    }
}
