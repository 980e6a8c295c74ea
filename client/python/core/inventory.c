/* The daemon's devices, as tuples in the order of the fields in _devices.py. */
#include "client/python/core/core.h"

/* A tuple of what `make` gives for each element. */
static PyObject *tuple_of(const void *elements, size_t count, size_t size, PyObject *(*make)(const void *)) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = make((const char *)elements + i * size);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *combination(const void *element) {
    const jm_combination *row = element;
    const jm_shapes *shapes = &row->shapes;
    return Py_BuildValue("sssssIIIIII", type_name(row->a), type_name(row->b), type_name(row->c),
                         type_name(row->d), precision_name(row->precision), shapes->msize, shapes->nsize,
                         shapes->ksize, shapes->max_msize, shapes->max_nsize, shapes->max_ksize);
}

static PyObject *rate(const void *element) {
    const jm_rate *row = element;
    return Py_BuildValue("ssd", type_name(row->type), precision_name(row->precision), row->flops);
}

static PyObject *device_fields(const jm_device_info *info) {
    return Py_BuildValue(
        "(yyyyyy)KNNd", info->name, info->uuid, info->model, info->arch, info->engine, info->note,
        (unsigned long long)info->memory,
        tuple_of(info->combinations, info->combination_count, sizeof *info->combinations, combination),
        tuple_of(info->rates, info->rate_count, sizeof *info->rates, rate), info->link_rate);
}

PyObject *query_devices(PyObject *Py_UNUSED(module), PyObject *connection) {
    jm_inventory *inventory;
    jm_status status = ANSWERED(jm_query(((Connection *)connection)->handle, NULL, &inventory));
    if (status)
        return raise_status(status);
    PyObject *list = PyList_New(0);
    const jm_device_info *info;
    for (size_t i = 0; list && (info = jm_inventory_device(inventory, i)); i++) {
        PyObject *fields = device_fields(info);
        if (!fields || PyList_Append(list, fields))
            Py_CLEAR(list);
        Py_XDECREF(fields);
    }
    jm_inventory_free(inventory);
    return list;
}
