#include "tests/api/client.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/session.h"

jm_connection *connection;
jm_queue *queue;
jm_buffer *memory;
float *floats;

int client_open(void **state) {
    (void)state;
    assert_ok(jm_connect(NULL, &connection));
    assert_ok(jm_queue_open(connection, NULL, &queue));
    assert_ok(jm_buffer_host(connection, MEMORY_FLOATS * sizeof(float), &memory));
    floats = jm_buffer_data(memory);
    for (int i = 0; i < MEMORY_FLOATS; i++)
        floats[i] = (float)i;
    return 0;
}

int client_close(void **state) {
    (void)state;
    jm_disconnect(connection);
    return 0;
}

jm_tensor floats_at(int first, int64_t rows, int64_t columns) {
    return jm_matrix(memory, first * sizeof(float), JM_F32, rows, columns);
}

jm_status run_on(jm_queue *on, const jm_job *job) {
    jm_ticket ticket;
    jm_status status = jm_submit(on, job, &ticket);
    return status ? status : jm_wait(on, ticket, -1, NULL);
}

jm_status run(const jm_job *job) {
    return run_on(queue, job);
}

jm_status copy(jm_queue *on, jm_tensor to, jm_tensor from) {
    return run_on(on, APPLY("y = x", OPERANDS({"y", to}, {"x", from})));
}

jm_ticket submit_endless(jm_queue *on) {
    jm_tensor a = floats_at(0, 1, INT64_C(1) << 60), b = floats_at(0, INT64_C(1) << 60, 1);
    a.strides[1] = b.strides[0] = 0;
    jm_ticket ticket = 0;
    assert_ok(jm_submit(on, GEMM(OPERANDS({"a", a}, {"b", b}, {"d", floats_at(MEMORY_FLOATS - 1, 1, 1)})),
                        &ticket));
    return ticket;
}

struct totals daemon_totals(void) {
    struct session session;
    struct failure failure;
    Jm__Empty empty = JM__EMPTY__INIT;
    Jm__Request request = JM__REQUEST__INIT;
    request.body_case = JM__REQUEST__BODY_STATUS;
    request.status = &empty;
    Jm__Reply *reply;
    assert_int_equal(session_open(&session, NULL, FOREVER, &failure), JM_OK);
    assert_int_equal(session_call(&session, &request, -1, JM__REPLY__BODY_STATUS, &reply, &failure), JM_OK);
    const Jm__Usage *usage = reply->status->total;
    struct ucred peer = {0};
    getsockopt(session.rpc.socket.number, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    struct totals totals = {usage->device_memory, usage->host_memory, usage->jobs_in_flight,
                            usage->jobs_merged,   peer.pid,           (pid_t)reply->status->devices[0]->pid};
    message_free(reply);
    session_close(&session);
    return totals;
}

void stop_process(pid_t pid) {
    assert_true(pid > 1);
    assert_int_equal(kill(pid, SIGSTOP), 0);
    char path[32], text[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    while (!strstr(text, ") T ")) {
        FILE *file = fopen(path, "r");
        assert_non_null(file);
        assert_non_null(fgets(text, sizeof text, file));
        fclose(file);
    }
}

void await_device_memory(uint64_t bytes) {
    for (int tries = 0; tries < 3000 && daemon_totals().device_memory != bytes; tries++)
        usleep(10000);
    assert_int_equal(daemon_totals().device_memory, bytes);
}
