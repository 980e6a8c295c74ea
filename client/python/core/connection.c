/* A connection and its buffers, each of which keeps it open. */
#include "client/python/core/core.h"

/* Python runs signal handlers only between calls, so none may wait long for a stopped daemon. */
enum { SILENCE_MS = 200 };

PyTypeObject *connection_type, *buffer_type;

static PyObject *connection_new(PyTypeObject *type, PyObject *Py_UNUSED(arguments),
                                PyObject *Py_UNUSED(keywords)) {
    Connection *connection = new_object(type, 0);
    jm_status status = connection ? ANSWERED(jm_connect_or_start(SILENCE_MS, &connection->handle)) : JM_OK;
    if (!status)
        return (PyObject *)connection;
    raise_status(status);
    Py_DECREF(connection);
    return NULL;
}

static void connection_free(Connection *connection) {
    jm_disconnect(connection->handle);
    free_object(connection);
}

Buffer *buffer_wrap(Connection *connection, jm_buffer *handle) {
    Buffer *buffer = new_object(buffer_type, 0);
    if (!buffer) {
        jm_buffer_free(handle);
        return NULL;
    }
    buffer->connection = (Connection *)Py_NewRef((PyObject *)connection);
    buffer->handle = handle;
    return buffer;
}

static PyObject *buffer_import(PyTypeObject *Py_UNUSED(type), PyObject *arguments,
                               PyObject *Py_UNUSED(keywords)) {
    Connection *connection;
    int descriptor;
    jm_buffer *handle;
    if (!PyArg_ParseTuple(arguments, "O!i", connection_type, &connection, &descriptor))
        return NULL;
    jm_status status = ANSWERED(jm_buffer_import(connection->handle, descriptor, &handle));
    return status ? raise_status(status) : buffer_wrap(connection, handle);
}

static void buffer_free(Buffer *buffer) {
    PyThreadState *saved = PyEval_SaveThread();
    jm_buffer_free(buffer->handle);
    PyEval_RestoreThread(saved);
    Py_DECREF(buffer->connection);
    free_object(buffer);
}

static PyObject *buffer_share(Buffer *buffer, PyObject *Py_UNUSED(unused)) {
    int descriptor;
    jm_status status = ANSWERED(jm_buffer_share(buffer->handle, &descriptor));
    return status ? raise_status(status) : PyLong_FromLong(descriptor);
}

static PyType_Slot connection_slots[] = {
    SLOT(tp_new, connection_new), SLOT(tp_dealloc, connection_free), {0}};
PyType_Spec connection_spec = SPEC("Connection", Connection, 0, 0, connection_slots);

static PyMethodDef methods[] = {METHOD("share", buffer_share, METH_NOARGS), {0}};
static PyType_Slot buffer_slots[] = {
    SLOT(tp_new, buffer_import), SLOT(tp_dealloc, buffer_free), SLOT(tp_methods, methods), {0}};
PyType_Spec buffer_spec = SPEC("Buffer", Buffer, 0, 0, buffer_slots);
