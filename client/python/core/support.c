/* Errors, and conversions between Python's values and libjm's. */
#include "client/python/core/core.h"

/* A silent daemon makes calls give up at once, and a loop of them would take a whole core. */
void pause_if_pending(jm_status status) {
    if (status == JM_PENDING)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

void *raise_error(jm_status status, const char *sentence) {
    PyObject *text = PyUnicode_DecodeUTF8(sentence, (Py_ssize_t)strlen(sentence), "replace");
    PyObject *errors = text ? PyImport_ImportModule("jm._errors") : NULL;
    const char *kind = status == JM_ERROR_INVALID ? "Refusal" : "Error";
    PyObject *error = errors ? PyObject_CallMethod(errors, kind, "Os", text, jm_status_name(status)) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(text);
    return NULL;
}

void *raise_status(jm_status status) {
    return status == JM_PENDING ? NULL : raise_error(status, jm_error());
}

void *new_object(PyTypeObject *type, Py_ssize_t items) {
    return PyType_GenericAlloc(type, items);
}

void free_object(void *object) {
    PyTypeObject *type = Py_TYPE((PyObject *)object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

PyObject *tuple_of_sizes(const int64_t *sizes, uint32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        PyObject *size = PyLong_FromLongLong(sizes[i]);
        if (!size || PyTuple_SetItem(tuple, i, size))
            Py_CLEAR(tuple);
    }
    return tuple;
}

int read_sizes(PyObject *tuple, int64_t sizes[JM_MAX_RANK]) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count > JM_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "an array has %zd dimensions; jm takes up to %d", count, JM_MAX_RANK);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    return PyErr_Occurred() ? -1 : (int)count;
}

bool read_number(PyObject *object, const char *name, jm_number *number) {
    if (PyLong_Check(object)) {
        int overflow;
        *number = (jm_number){JM_INTEGER, .as.integer = PyLong_AsLongLongAndOverflow(object, &overflow)};
        if (overflow)
            *number = (jm_number){JM_UNSIGNED, .as.unsigned_integer = PyLong_AsUnsignedLongLong(object)};
        if (overflow && PyErr_Occurred())
            PyErr_Format(PyExc_OverflowError, "the scalar '%s' does not fit in 64 bits", name);
    } else if (PyComplex_Check(object)) {
        *number = (jm_number){JM_COMPLEX, {PyComplex_RealAsDouble(object)}, PyComplex_ImagAsDouble(object)};
    } else {
        *number = (jm_number){JM_REAL, {PyFloat_AsDouble(object)}, 0};
    }
    return !PyErr_Occurred();
}
