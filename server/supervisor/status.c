#include "server/supervisor/status.h"

#include <stdlib.h>

#include "server/supervisor/inventory.h"

/* A Usage message with room for all that it points to. */
struct usage_message {
    Jm__Usage usage;
    Jm__Failures failures[STATUS_END], *pointers[STATUS_END];
};

struct device_message {
    Jm__DeviceStatus status;
    struct usage_message usage;
};

struct client_message {
    Jm__ClientStatus status;
    struct usage_message usage;
    char *devices[MAX_DEVICES];
};

static Jm__Usage *fill_usage(struct usage_message *message, struct tally tally) {
    Jm__Usage *usage = &message->usage;
    jm__usage__init(usage);
    SET_FIELD(*usage, jobs_done, tally.counts[JM_OK]);
    SET_FIELD(*usage, jobs_in_flight, tally.counts[COUNT_IN_FLIGHT]);
    SET_FIELD(*usage, device_memory, tally.counts[COUNT_DEVICE_MEMORY]);
    SET_FIELD(*usage, host_memory, tally.counts[COUNT_HOST_MEMORY]);
    SET_FIELD(*usage, device_ns, tally.counts[COUNT_DEVICE_NS]);
    SET_FIELD(*usage, jobs_merged, tally.counts[COUNT_MERGED]);
    usage->failures = message->pointers;
    for (int code = JM_OK + 1; code < STATUS_END; code++) {
        if (!tally.counts[code])
            continue;
        Jm__Failures *failures = usage->failures[usage->n_failures++] = &message->failures[code];
        jm__failures__init(failures);
        SET_FIELD(*failures, code, (Jm__Code)code);
        SET_FIELD(*failures, count, tally.counts[code]);
    }
    return usage;
}

static Jm__DeviceStatus *fill_device(struct device_message *message, struct device *device,
                                     struct tally *total) {
    Jm__DeviceStatus *status = &message->status;
    jm__device_status__init(status);
    status->name = device->name;
    status->state = (char *)device_state_name(device);
    SET_FIELD(*status, pid, device->worker ? device->worker->process.pid : 0);
    SET_FIELD(*status, restarts, device->restarts);
    struct tally tally = device_tally(device);
    status->usage = fill_usage(&message->usage, tally);
    tally_add(total, tally);
    return status;
}

static Jm__ClientStatus *fill_client(struct client_message *message, const struct client *client) {
    Jm__ClientStatus *status = &message->status;
    jm__client_status__init(status);
    SET_FIELD(*status, id, client->id);
    SET_FIELD(*status, uid, client->peer.uid);
    SET_FIELD(*status, pid, client->peer.pid);
    status->devices = message->devices;
    struct tally tally = {0};
    FOR_EACH (seat, struct seat, of_client, &client->seats) {
        status->devices[status->n_devices++] = seat->device->name;
        tally_add(&tally, seat_tally(seat));
    }
    status->usage = fill_usage(&message->usage, tally);
    return status;
}

/* The asker is left out unless it uses a device: it is there only to look. */
static bool is_shown(const struct client *client, const struct client *asker, bool sees_all) {
    if (client == asker)
        return !list_is_empty(&client->seats);
    return sees_all || client->peer.uid == asker->peer.uid;
}

static jm_status send_with_clients(struct client *asker, Jm__Status *status, struct failure *failure) {
    bool sees_all = client_is_admin(asker);
    size_t room = 1;
    FOR_EACH (client, struct client, link, &clients)
        room += is_shown(client, asker, sees_all);
    struct client_message *messages = malloc(room * sizeof *messages);
    status->clients = malloc(room * sizeof *status->clients);
    jm_status result;
    if (messages && status->clients) {
        FOR_EACH (client, struct client, link, &clients) {
            size_t index = status->n_clients;
            if (is_shown(client, asker, sees_all))
                status->clients[status->n_clients++] = fill_client(&messages[index], client);
        }
        result = channel_send(&asker->channel, &REPLY(STATUS, status, status), -1, failure);
    } else {
        result = FAIL_NO_MEMORY(failure);
    }
    free(status->clients);
    free(messages);
    return result;
}

jm_status status_send(struct client *client, struct failure *failure) {
    struct device *devices[MAX_DEVICES];
    struct device_message messages[MAX_DEVICES];
    Jm__DeviceStatus *pointers[MAX_DEVICES];
    Jm__Status status = JM__STATUS__INIT;
    status.devices = pointers;
    status.n_devices = inventory_list(devices);
    struct tally total = {0};
    for (size_t i = 0; i < status.n_devices; i++)
        pointers[i] = fill_device(&messages[i], devices[i], &total);
    struct usage_message usage;
    status.total = fill_usage(&usage, total);
    return send_with_clients(client, &status, failure);
}
