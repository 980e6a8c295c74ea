/* The connection's socket: finding the daemon, agreeing a version, and asking it things. */
#pragma once

#include <sys/un.h>

#include "client/lib/rpc.h"

struct session {
    struct rpc rpc;
    struct patience patience;
    struct sockaddr_un address;
};

/* A NULL path means $JM_SOCKET if set; otherwise $XDG_RUNTIME_DIR/jm/jm.sock, then /run/jm/jm.sock,
 * then the private daemon. This and later calls give JM_PENDING once the daemon has been silent for so long,
 * unless that is FOREVER.
 */
jm_status session_open(struct session *session, const char *socket_path, uint64_t silence_ns,
                       struct failure *failure);
void session_close(struct session *session);

/* rpc_call on the session's socket. */
jm_status session_call(struct session *session, const Jm__Request *request, int descriptor,
                       Jm__Reply__BodyCase expected, Jm__Reply **reply, struct failure *failure);

/* Whether a worker with this pid, as the daemon counts them, may still run. It needs no open socket. */
bool session_may_have_worker(const struct session *session, uint32_t pid);
