/* Opening a device, making memory on it, and waiting for all that is queued. */
#include "client/python/core/core.h"

PyTypeObject *device_type;

static struct link devices = LIST_OF(devices);

void devices_disown(void) {
    FOR_EACH (device, Device, link, &devices)
        device->is_inherited = true;
}

static PyObject *device_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    Connection *connection;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "O!s", connection_type, &connection, &name))
        return NULL;
    Device *device = new_object(type, 0);
    if (!device)
        return NULL;
    device->connection = (Connection *)Py_NewRef((PyObject *)connection);
    pthread_mutex_init(&device->submitting, NULL);
    pool_init(&device->pool);
    list_append(&devices, &device->link);
    jm_status status = ANSWERED(jm_queue_open(connection->handle, name, &device->queue));
    if (status || (status = jm_queue_keep_going(device->queue)))
        raise_status(status);
    if (status || !(device->name = PyUnicode_FromString(jm_queue_device(device->queue))) ||
        !(device->unreported = PyList_New(0)))
        Py_CLEAR(device);
    return (PyObject *)device;
}

static void device_free(Device *device) {
    list_remove(&device->link);
    pool_trim(&device->pool, 0);
    jm_queue_close(device->queue);
    Py_XDECREF(device->name);
    Py_XDECREF(device->unreported);
    Py_DECREF(device->connection);
    free_object(device);
}

static PyObject *device_allocate(Device *device, PyObject *arguments) {
    long long size;
    int is_pooled;
    if (!PyArg_ParseTuple(arguments, "Lp", &size, &is_pooled))
        return NULL;
    return (PyObject *)block_allocate(device, size, is_pooled);
}

static PyObject *device_constant(Device *device, PyObject *values) {
    Py_buffer bytes;
    jm_buffer *handle;
    if (PyObject_GetBuffer(values, &bytes, PyBUF_SIMPLE))
        return NULL;
    jm_status status = ANSWERED(jm_buffer_constant(device->queue, bytes.buf, bytes.len, &handle));
    void *block =
        status ? raise_on(device, status) : block_of_buffer(device, buffer_wrap(device->connection, handle));
    PyBuffer_Release(&bytes);
    return block;
}

static PyObject *device_cancel(Device *device, PyObject *number) {
    jm_ticket ticket = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred() || ANSWERED(jm_cancel(device->queue, ticket)) == JM_PENDING)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *device_wait(Device *device, PyObject *number) {
    jm_ticket ticket = PyLong_AsUnsignedLongLong(number);
    return !PyErr_Occurred() && log_wait(device, ticket) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *device_tickets(Device *device, PyObject *run) {
    return log_tickets(device, run == Py_None ? NULL : (Run *)run);
}

static PyObject *device_usable(Device *device) {
    return PyBool_FromLong(device_is_usable(device));
}

static bool drain(Device *device) {
    if (device->is_inherited || !device->unreported)
        return true;
    if (!log_wait(device, device->last))
        return false;
    if (!PyList_Size(device->unreported))
        return true;
    PyObject *first = Py_NewRef(PyList_GetItem(device->unreported, 0));
    PyList_SetSlice(device->unreported, 0, PY_SSIZE_T_MAX, NULL);
    raise_failure(device, first);
    Py_DECREF(first);
    return false;
}

PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    /* Holding a device keeps it in the list while other threads run. */
    Device *device = (Device *)Py_XNewRef(list_after(&devices, &devices, offsetof(Device, link)));
    while (device) {
        PyObject *next =
            drain(device) ? Py_XNewRef(list_after(&devices, &device->link, offsetof(Device, link))) : NULL;
        Py_DECREF(device);
        device = (Device *)next;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    METHOD("allocate", device_allocate, METH_VARARGS), METHOD("constant", device_constant, METH_O),
    METHOD("cancel", device_cancel, METH_O),           METHOD("wait", device_wait, METH_O),
    METHOD("tickets", device_tickets, METH_O),         {0}};
static PyMemberDef members[] = {MEMBER(Device, T_OBJECT, connection, READONLY),
                                MEMBER(Device, T_OBJECT, name, READONLY),
                                MEMBER(Device, T_BOOL, is_inherited, READONLY),
                                {0}};
static PyGetSetDef getters[] = {GETTER("is_usable", device_usable), {0}};
static PyType_Slot slots[] = {SLOT(tp_new, device_new),  SLOT(tp_dealloc, device_free),
                              SLOT(tp_methods, methods), SLOT(tp_members, members),
                              SLOT(tp_getset, getters),  {0}};
PyType_Spec device_spec = SPEC("Device", Device, 0, 0, slots);
