/* A view of a block. jm.Array adds the methods. */
#include "client/python/core/core.h"

PyTypeObject *view_type, *array_type;

PyObject *view_make(Block *block, int64_t offset, const struct layout *layout) {
    block->views++; /* first, since allocating may collect the block's other views */
    View *view = new_object(array_type, 0);
    if (!view) {
        block->views--;
        return NULL;
    }
    view->block = (Block *)Py_NewRef((PyObject *)block);
    view->offset = offset;
    view->layout = *layout;
    return (PyObject *)view;
}

/* With no strides it is dense. So is an axis of one element, so that equal views have equal keys. */
static PyObject *view_with_shape(Block *block, int64_t offset, struct layout layout, PyObject *shape,
                                 PyObject *strides) {
    int rank = read_sizes(shape, layout.sizes);
    if (rank < 0 || (strides != Py_None && read_sizes(strides, layout.strides) < 0))
        return NULL;
    layout.rank = rank;
    uint64_t dense = 1;
    for (int i = rank; i--; dense *= MAX(layout.sizes[i], 1))
        if (strides == Py_None || layout.sizes[i] == 1)
            layout.strides[i] = (int64_t)dense;
    return view_make(block, offset, &layout);
}

PyObject *view_of_block(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Block *block;
    PyObject *shape, *strides = Py_None;
    unsigned char type;
    long long offset = 0;
    int is_writeable = true;
    if (!PyArg_ParseTuple(arguments, "O!bO|OLp", block_type, &block, &type, &shape, &strides, &offset,
                          &is_writeable))
        return NULL;
    return view_with_shape(block, offset, (struct layout){type, .is_writeable = is_writeable}, shape,
                           strides);
}

static PyObject *view_with(View *view, PyObject *arguments) {
    PyObject *shape, *strides;
    long long skipped = 0;
    if (!PyArg_ParseTuple(arguments, "OO|L", &shape, &strides, &skipped))
        return NULL;
    return view_with_shape(view->block, view->offset + skipped * type_size(view->layout.type), view->layout,
                           shape, strides);
}

static PyObject *view_new(PyTypeObject *Py_UNUSED(type), PyObject *Py_UNUSED(arguments),
                          PyObject *Py_UNUSED(keywords)) {
    return PyErr_Format(PyExc_TypeError, "make a jm.Array with jm.array or jm.zeros");
}

static void view_free(View *view) {
    block_drop_view(view->block);
    Py_DECREF(view->block);
    free_object(view);
}

static PyObject *view_shape(View *view) {
    return tuple_of_sizes(view->layout.sizes, view->layout.rank);
}

static PyObject *view_strides(View *view) {
    return tuple_of_sizes(view->layout.strides, view->layout.rank);
}

/* NumPy's view of the same memory serves the request, and is kept by it. */
static int view_get_buffer(View *view, Py_buffer *buffer, int flags) {
    buffer->obj = NULL;
    if (view->block->device) {
        PyErr_Format(PyExc_BufferError, "an array on %U has no buffer; numpy.asarray copies it",
                     view->block->device->name);
        return -1;
    }
    PyObject *values = PyObject_CallMethod((PyObject *)view, "__array__", NULL);
    int result = values ? PyObject_GetBuffer(values, buffer, flags) : -1;
    Py_XDECREF(values);
    return result;
}

static PyMethodDef methods[] = {METHOD("_with", view_with, METH_VARARGS), {0}};
static PyMemberDef members[] = {
    {"ndim", T_UBYTE, offsetof(View, layout.rank), READONLY, NULL},
    {"_type", T_UBYTE, offsetof(View, layout.type), READONLY, NULL},
    {"_is_writeable", T_BOOL, offsetof(View, layout.is_writeable), READONLY, NULL},
    {"_offset", T_LONGLONG, offsetof(View, offset), READONLY, NULL},
    {"_block", T_OBJECT, offsetof(View, block), READONLY, NULL},
    {0}};
static PyGetSetDef getters[] = {GETTER("shape", view_shape), GETTER("_strides", view_strides), {0}};
static PyType_Slot slots[] = {SLOT(tp_new, view_new),
                              SLOT(tp_dealloc, view_free),
                              SLOT(bf_getbuffer, view_get_buffer),
                              SLOT(tp_methods, methods),
                              SLOT(tp_members, members),
                              SLOT(tp_getset, getters),
                              {0}};
PyType_Spec view_spec = SPEC("View", View, 0, Py_TPFLAGS_BASETYPE, slots);
