/* Who is connected to the daemon's socket, and which devices each uses. */
#pragma once

#include "server/supervisor/device.h"

struct client {
    uint64_t id;
    struct ucred peer;
    struct channel channel;
    uv_poll_t poll;
    bool greeted;
    struct link seats;
    struct device *auto_device;

    /* The request in hand, and how far it has come. No other is read until it is answered. */
    Jm__Request *request;
    int queue_socket;
    struct handover handover;
    bool scan_started;

    struct link link, waiting;
};

extern struct link clients;

/* Root and the daemon's owner. */
bool client_is_admin(const struct client *client);

/* The client's seat on the device, which it takes if it has none. */
jm_status client_seat(struct client *client, struct device *device, struct seat **seat,
                      struct failure *failure);
