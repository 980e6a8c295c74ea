/* Blocks: getting device memory for one, and giving it back with the last view. */
#include "client/python/core/core.h"

PyTypeObject *block_type;

static Block *block_make(Device *device, uint64_t size) {
    Block *block = new_object(block_type, 0);
    if (block) {
        block->device = (Device *)Py_XNewRef((PyObject *)device);
        block->size = size;
        block->slot = -1;
    }
    return block;
}

Block *block_of_buffer(Device *device, Buffer *buffer) {
    Block *block = buffer ? block_make(device, jm_buffer_size(buffer->handle)) : NULL;
    if (block)
        block->memory.buffer = buffer;
    else
        Py_XDECREF((PyObject *)buffer);
    return block;
}

static bool is_shortage(jm_status status) {
    return status == JM_ERROR_LIMIT || status == JM_ERROR_NO_MEMORY;
}

/* Freed memory may still be held by jobs in flight, or by the pool. */
static Buffer *allocate_exactly(Device *device, uint64_t size) {
    jm_buffer *handle;
    jm_status status = ANSWERED(jm_buffer_device(device->queue, size, &handle));
    if (is_shortage(status)) {
        if (!log_wait(device, device->last))
            return NULL;
        pool_trim(&device->pool, 0);
        status = ANSWERED(jm_buffer_device(device->queue, size, &handle));
    }
    return status ? raise_on(device, status) : buffer_wrap(device->connection, handle);
}

/* At a limit, the chunk is left empty. */
static bool take_from_new_slab(Device *device, uint64_t size, struct chunk *chunk) {
    jm_buffer *handle;
    pool_trim(&device->pool, MOST_IDLE_BYTES);
    jm_status status = ANSWERED(jm_buffer_device(device->queue, pool_slab_bytes(size), &handle));
    if (status)
        return is_shortage(status) || raise_on(device, status);
    Buffer *buffer = buffer_wrap(device->connection, handle);
    return buffer && pool_add(&device->pool, size, buffer) && pool_take(&device->pool, size, chunk);
}

Block *block_allocate(Device *device, uint64_t size, bool is_pooled) {
    Block *block = block_make(device, size);
    if (!block || (is_pooled && pool_take(&device->pool, size, &block->memory)))
        return block;
    if ((!is_pooled || take_from_new_slab(device, size, &block->memory)) && !block->memory.buffer)
        block->memory.buffer = allocate_exactly(device, MAX(size, 1));
    if (!block->memory.buffer)
        Py_CLEAR(block);
    return block;
}

/* While jobs are in flight, more are likely to follow and want the memory. */
static void release(Block *block) {
    struct chunk memory = block->memory;
    Device *device = block->device;
    block->memory = (struct chunk){0};
    if (memory.slab) {
        pool_give_back(&device->pool, memory);
        if (device->judged == device->last)
            pool_trim(&device->pool, MOST_IDLE_BYTES);
    } else {
        Py_XDECREF((PyObject *)memory.buffer);
    }
    Py_CLEAR(block->retired);
    Py_CLEAR(block->owner);
    Py_CLEAR(block->origin);
}

void block_drop_view(Block *block) {
    if (--block->views == 0 && block->slot < 0)
        release(block);
}

static void block_free(Block *block) {
    release(block);
    Py_XDECREF(block->failure);
    Py_XDECREF((PyObject *)block->device);
    free_object(block);
}

static PyObject *block_new(PyTypeObject *Py_UNUSED(type), PyObject *arguments,
                           PyObject *Py_UNUSED(keywords)) {
    long long size;
    PyObject *owner, *device = Py_None, *buffer = Py_None;
    int slot = -1;
    if (!PyArg_ParseTuple(arguments, "LO|OiO!", &size, &owner, &device, &slot, buffer_type, &buffer))
        return NULL;
    Block *block = block_make(device == Py_None ? NULL : (Device *)device, size);
    if (block) {
        block->owner = Py_NewRef(owner);
        block->slot = slot;
        block->memory.buffer = buffer == Py_None ? NULL : (Buffer *)Py_NewRef(buffer);
    }
    return (PyObject *)block;
}

/* Exchanges memory and device with another block that has the same values, once its jobs have ended. */
static PyObject *block_swap(Block *block, Block *other) {
    const Block old = *block;
    block->memory = other->memory, block->device = other->device, block->last_write = other->last_write;
    other->memory = old.memory, other->device = old.device, other->last_write = old.last_write;
    if (block->is_captured && !block->retired) {
        block->retired = Py_NewRef((PyObject *)other);
        other->views++;
    }
    Py_RETURN_NONE;
}

static PyObject *block_wait(Block *block, PyObject *Py_UNUSED(unused)) {
    if (block->device && !log_wait(block->device, block->last_write))
        return NULL;
    return block->failure ? raise_failure(block->device, block->failure) : Py_NewRef(Py_None);
}

static PyObject *block_buffer(Block *block) {
    return Py_NewRef(block->memory.buffer && !block->memory.slab ? (PyObject *)block->memory.buffer
                                                                 : Py_None);
}

static PyMethodDef methods[] = {
    METHOD("swap", block_swap, METH_O), METHOD("wait", block_wait, METH_NOARGS), {0}};
static PyMemberDef members[] = {
    MEMBER(Block, T_OBJECT, device, READONLY),  MEMBER(Block, T_ULONGLONG, size, READONLY),
    MEMBER(Block, T_PYSSIZET, views, READONLY), MEMBER(Block, T_INT, slot, READONLY),
    MEMBER(Block, T_BOOL, is_captured, 0),      MEMBER(Block, T_OBJECT, owner, 0),
    MEMBER(Block, T_OBJECT, origin, 0),         {0}};
static PyGetSetDef getters[] = {GETTER("own_buffer", block_buffer), {0}};
static PyType_Slot slots[] = {SLOT(tp_new, block_new),   SLOT(tp_dealloc, block_free),
                              SLOT(tp_methods, methods), SLOT(tp_members, members),
                              SLOT(tp_getset, getters),  {0}};
PyType_Spec block_spec = SPEC("Block", Block, 0, 0, slots);
