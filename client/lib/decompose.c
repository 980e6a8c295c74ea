/* jm_decompose. The request has a socket of its own, so that the connection's other threads go on meanwhile.
 */
#include "client/lib/handles.h"

static Jm__Decompose message_for(const jm_decomposition *decomposition) {
    Jm__Decompose message = JM__DECOMPOSE__INIT;
    SET_FIELD(message, kind, (Jm__Decompose__Kind)decomposition->kind);
    SET_FIELD(message, type, (Jm__Type)decomposition->type);
    SET_FIELD(message, rows, decomposition->rows);
    SET_FIELD(message, columns, decomposition->columns);
    SET_FIELD(message, vectors, decomposition->vectors);
    SET_FIELD(message, buffer, decomposition->buffer->id);
    SET_FIELD(message, matrix, decomposition->matrix);
    SET_FIELD(message, values, decomposition->values);
    SET_FIELD(message, right, decomposition->right);
    return message;
}

jm_status jm_decompose(jm_queue *queue, const jm_decomposition *given) {
    enum { FIRST_BYTES = offsetof(jm_decomposition, right) + sizeof(uint64_t) };
    jm_decomposition ours;
    jm_status status = CHECK_HANDLE(queue);
    if (status || (status = read_growing_struct(&ours, sizeof ours, given, FIRST_BYTES, "jm_decomposition")))
        return status;
    jm_buffer *buffer = ours.buffer;
    if (!buffer || buffer->device || buffer->connection != queue->connection)
        return REFUSE("a decomposition takes a host buffer of the queue's connection");
    if ((status = check_type_and_rank("matrix", ours.type, 2)) ||
        (status = buffer_introduce(buffer, "matrix", queue)))
        return status;

    struct rpc rpc = {0};
    char device[DEVICE_NAME_TEXT];
    if (!(status = worker_connect(queue->connection, queue->device->name, &rpc, device))) {
        const struct witness witness = queue_witness(queue);
        Jm__Decompose message = message_for(&ours);
        status = rpc_call(&rpc, &witness, &REQUEST(DECOMPOSE, decompose, &message), buffer->memfd.number,
                          JM__REPLY__BODY__NOT_SET, NULL, thread_failure());
        status = worker_result(status, &rpc, device);
    }
    rpc_close(&rpc);
    return status;
}
