/* A device's jobs run whatever becomes of those ahead. Their outcomes are read here, in order, and a failure
 * passes from the blocks that a job reads to those that it writes. */
#include "client/python/core/core.h"
#include "proto/ring.h"

enum { WAIT_MS = 50, MOST_UNREPORTED = 1024 };

void *raise_on(Device *device, jm_status status) {
    device->is_lost |= status == JM_ERROR_DEVICE_LOST || status == JM_ERROR_NO_DAEMON;
    return raise_status(status);
}

void *raise_failure(Device *device, PyObject *failure) {
    Py_INCREF(failure);
    for (Py_ssize_t i = PyList_Size(device->unreported); i--;)
        if (PyList_GetItem(device->unreported, i) == failure)
            PySequence_DelItem(device->unreported, i);
    const char *text = PyBytes_AsString(failure);
    raise_error((jm_status)(unsigned char)text[0], text + 1);
    Py_DECREF(failure);
    return NULL;
}

static void replace(PyObject **place, PyObject *failure) {
    PyObject *old = *place;
    *place = Py_XNewRef(failure);
    Py_XDECREF(old);
}

static PyObject *inherited_failure(struct logged job) {
    for (const struct use *use = job.step->uses; use < job.step->uses + job.step->use_count; use++)
        if (use->access & READ && job.run->places[use->slot].block->failure)
            return job.run->places[use->slot].block->failure;
    return NULL;
}

/* A block that is overwritten whole is sound again. */
static void pass_on(struct logged job, PyObject *failure) {
    for (const struct use *use = job.step->uses; use < job.step->uses + job.step->use_count; use++) {
        Block *block = job.run->places[use->slot].block;
        if (use->access & WRITTEN && block->device && (failure || use->bytes == block->size))
            replace(&block->failure, failure);
    }
    if (!job.run->failure)
        job.run->failure = Py_XNewRef(failure);
}

/* The job has ended, or its device is lost. */
static bool judge_oldest(Device *device) {
    jm_ticket ticket = device->judged + 1;
    struct logged job = device->log[ticket % LOG_LENGTH];
    jm_status status = jm_wait(device->queue, ticket, 0, NULL);
    PyObject *failure = Py_XNewRef(inherited_failure(job));
    device->is_lost |= status == JM_ERROR_DEVICE_LOST;
    if (status && !failure) {
        if (!(failure = PyBytes_FromFormat("%c%s", MIN((int)status, UINT8_MAX), jm_error())))
            return false;
        bool is_news = status != JM_ERROR_CANCELLED && PyList_Size(device->unreported) < MOST_UNREPORTED &&
                       !(device->is_lost && PyList_Size(device->unreported));
        if (is_news && PyList_Append(device->unreported, failure))
            PyErr_Clear(); /* the arrays still have it */
    }
    pass_on(job, failure);
    Py_XDECREF(failure);
    device->judged = ticket;
    Py_DECREF(job.run); /* last, since other threads may run meanwhile */
    return true;
}

bool log_wait(Device *device, jm_ticket ticket) {
    if (ticket <= device->judged)
        return true;
    jm_status status = ANSWERED(jm_wait(device->queue, ticket, WAIT_MS, NULL));
    if (status == JM_PENDING || status == JM_ERROR_FORKED)
        return raise_status(status);
    while (device->judged < (status == JM_ERROR_DEVICE_LOST ? device->last : ticket))
        if (!judge_oldest(device))
            return false;
    pool_trim(&device->pool, device->judged == device->last ? MOST_IDLE_BYTES : UINT64_MAX);
    return true;
}

static jm_argument argument_of(const Run *run, const struct use *use) {
    const struct place *place = &run->places[use->slot];
    const struct chunk *memory = &place->block->memory;
    return (jm_argument){memory->buffer ? memory->buffer->handle : NULL,
                         memory->offset + place->offset + use->offset};
}

/* Unless it fails, the device stays locked. */
static jm_status submit(Device *device, const struct step *step, const jm_argument *arguments,
                        const jm_number *numbers) {
    jm_operand operands[JM_MAX_OPERANDS + 2];
    jm_scalar scalars[JM_MAX_SCALARS];
    jm_job job = step->job ? *step->job : (jm_job){0};
    for (int i = 0; job.operands && i < step->argument_count; i++) {
        operands[i] = job.operands[i];
        operands[i].tensor.buffer = arguments[i].buffer;
        operands[i].tensor.offset = arguments[i].offset;
    }
    for (size_t i = 0; i < job.scalar_count; i++)
        scalars[i] = (jm_scalar){job.scalars[i].name,
                                 step->sources[i] < 0 ? job.scalars[i].value : numbers[step->sources[i]]};
    job.operands = operands;
    job.scalars = scalars;
    if (pthread_mutex_trylock(&device->submitting)) {
        struct timespec deadline = timespec_of(now_ns() + WAIT_MS * MILLISECOND);
        if (pthread_mutex_clocklock(&device->submitting, CLOCK_MONOTONIC, &deadline))
            return JM_PENDING;
    }
    jm_status status = JM_PENDING;
    /* libjm would wait for room too, but past any Ctrl-C. */
    if (device->last < QUEUE_DEPTH ||
        jm_wait(device->queue, device->last + 1 - QUEUE_DEPTH, WAIT_MS, NULL) != JM_PENDING)
        status = step->job ? jm_submit(device->queue, &job, NULL)
                           : jm_graph_run(step->graph, arguments, step->argument_count, NULL, 0, NULL);
    if (status)
        pthread_mutex_unlock(&device->submitting);
    return status;
}

bool log_submit(Run *run, const struct step *step, const jm_number *numbers) {
    Device *device = run->device;
    jm_argument arguments[JM_MAX_ARGUMENTS];
    for (int i = 0; i < step->argument_count; i++)
        arguments[i] = argument_of(run, &step->uses[i]);
    jm_status status = ANSWERED(submit(device, step, arguments, numbers));
    if (status)
        return raise_on(device, status);
    run->ticket = ++device->last;
    device->log[run->ticket % LOG_LENGTH] = (struct logged){(Run *)Py_NewRef((PyObject *)run), step};
    pthread_mutex_unlock(&device->submitting);
    for (const struct use *use = step->uses; use < step->uses + step->use_count; use++)
        if (use->access & WRITTEN)
            run->places[use->slot].block->last_write = run->ticket;
    /* A job that is older than the queue is deep has ended. */
    while (device->last - device->judged > QUEUE_DEPTH)
        if (!judge_oldest(device))
            return false;
    return true;
}

static bool feeds(struct logged earlier, struct logged later) {
    for (const struct use *in = later.step->uses; in < later.step->uses + later.step->use_count; in++)
        for (int i = 0; in->access & READ && i < earlier.step->use_count; i++)
            if (earlier.step->uses[i].access & WRITTEN &&
                earlier.run->places[earlier.step->uses[i].slot].block == later.run->places[in->slot].block)
                return true;
    return false;
}

PyObject *log_tickets(Device *device, const Run *run) {
    PyObject *tickets = PyList_New(0);
    struct logged chosen[LOG_LENGTH];
    int count = 0;
    for (jm_ticket ticket = device->last; tickets && ticket > device->judged; ticket--) {
        struct logged job = device->log[ticket % LOG_LENGTH];
        bool is_needed = !run || job.run == run;
        for (int i = 0; i < count && !is_needed; i++)
            is_needed = feeds(job, chosen[i]);
        if (!is_needed || !pthread_equal(job.run->thread, pthread_self()))
            continue;
        chosen[count++] = job;
        PyObject *number = PyLong_FromUnsignedLongLong(ticket);
        if (!number || PyList_Append(tickets, number))
            Py_CLEAR(tickets);
        Py_XDECREF(number);
    }
    return tickets;
}
