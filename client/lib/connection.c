/* Using a connection from any thread: its handles, and requests to the supervisor. */
#include "client/lib/handles.h"

static pthread_mutex_t handles_lock = PTHREAD_MUTEX_INITIALIZER;

void lock_handles(void) {
    pthread_mutex_lock(&handles_lock);
}

void unlock_handles(void) {
    pthread_mutex_unlock(&handles_lock);
}

jm_status connection_check(const jm_connection *connection, const char *handle_name) {
    if (!connection)
        return REFUSE("the %s is NULL", handle_name);
    if (connection->is_inherited)
        return FAIL(thread_failure(), JM_ERROR_FORKED,
                    "the %s belongs to the parent process: after fork, call jm_connect again", handle_name);
    return JM_OK;
}

jm_status connection_call(jm_connection *connection, const Jm__Request *request, int descriptor,
                          Jm__Reply__BodyCase expected, Jm__Reply **reply) {
    jm_status status = connection_check(connection, "connection");
    if (status)
        return status;
    struct session *session = &connection->session;
    pthread_mutex_lock(&connection->lock);
    status = session_call(session, request, descriptor, expected, reply, thread_failure());
    pthread_mutex_unlock(&connection->lock);
    if (status == JM_ERROR_NO_DAEMON && rpc_is_down(&session->rpc))
        failure_set(thread_failure(), status, "the connection to the jm daemon has ended%s: connect again",
                    rpc_was_taken(&session->rpc) ? ", as the program closed libjm's descriptor" : "");
    return status;
}

jm_status connection_query(jm_connection *connection, char **devices, size_t count, Jm__Reply **reply) {
    Jm__Query query = JM__QUERY__INIT;
    query.devices = devices;
    query.n_devices = count;
    return connection_call(connection, &REQUEST(QUERY, query, &query), -1, JM__REPLY__BODY_INVENTORY, reply);
}
