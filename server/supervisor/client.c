#include "server/supervisor/client.h"

#include <unistd.h>

struct link clients = LIST_OF(clients);

bool client_is_admin(const struct client *client) {
    return client->peer.uid == 0 || client->peer.uid == geteuid();
}

jm_status client_seat(struct client *client, struct device *device, struct seat **seat,
                      struct failure *failure) {
    FOR_EACH (held, struct seat, of_client, &client->seats) {
        *seat = held;
        if ((*seat)->device == device)
            return JM_OK;
    }
    jm_status status = seat_take(device, client->id, seat, failure);
    if (!status)
        list_append(&client->seats, &(*seat)->of_client);
    return status;
}
