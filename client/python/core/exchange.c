/* What Python cannot see of other libraries' arrays. */
#include "client/python/core/core.h"

PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *object) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(object, &buffer, PyBUF_STRIDES))
        return NULL;
    void *address = buffer.buf;
    PyBuffer_Release(&buffer);
    return PyLong_FromVoidPtr(address);
}

/* The start of DLPack's DLTensor, and of its DLManagedTensorVersioned. A DLManagedTensor starts with its
 * tensor. */
struct dlpack_tensor {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
};

struct dlpack_versioned {
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
    struct dlpack_tensor tensor;
};

/* Replaces the code of a capsule's type if the dictionary has it, and returns the old one. NumPy does the
 * rest of DLPack, but knows no bf16 or 8-bit floats, so these pass through it as unsigned integers. */
PyObject *swap_dlpack_code(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *codes;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyDict_Type, &codes))
        return NULL;
    struct dlpack_tensor *tensor;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        struct dlpack_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major != 1)
            return PyErr_Format(PyExc_BufferError, "jm does not know version %u of DLPack", versioned->major);
        tensor = &versioned->tensor;
    } else if (!(tensor = PyCapsule_GetPointer(capsule, "dltensor"))) {
        return NULL;
    }
    PyObject *old = PyLong_FromLong(tensor->code), *replacement = old ? PyDict_GetItem(codes, old) : NULL;
    if (replacement)
        tensor->code = PyLong_AsLong(replacement);
    return old;
}
