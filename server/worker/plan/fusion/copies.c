/* A copy to a temporary goes if all who read it can read its input instead. Otherwise grouping.c may still
 * fold it into the store of the unit before it. Arithmetic that also transposes leaves the transposing to its
 * readers. */
#include <string.h>

#include "server/worker/plan/fusion/fuser.h"

/* Kernels read a factor or a table well only along its rows or its columns. */
static bool has_unit_stride(const struct operand_view *view) {
    return view->strides[AXIS_ROW] == 1 || view->strides[AXIS_COLUMN] == 1 || view->sizes[AXIS_ROW] == 1 ||
           view->sizes[AXIS_COLUMN] == 1;
}

static bool can_bypass(const struct access *load, const struct access *store) {
    for (const struct access *reader = store->storage->readers; reader; reader = reader->next_reader) {
        struct access trial = *reader;
        if (reader->job->is_opaque || reader->job->position >= load->deadline ||
            !access_read_through(load, store, &trial) ||
            (reader->role != ROLE_LOAD && !has_unit_stride(&trial.view)))
            return false;
    }
    return true;
}

static void bypass(struct access *load, const struct access *store) {
    for (struct access *reader = store->storage->readers, *next; reader; reader = next) {
        next = reader->next_reader;
        access_read_through(load, store, reader);
        reader->next_reader = load->storage->readers;
        load->storage->readers = reader;
    }
    load->is_dead = load->job->is_gone = true;
}

/* The job's first load of a value with the sizes of its store; or NULL. */
static const struct access *main_load(const struct unit *job, const struct access *store) {
    for (const struct access *load = job->accesses; load < store; load++)
        if (load->role == ROLE_LOAD && can_forward(load->storage) &&
            memcmp(load->view.sizes, store->view.sizes, sizeof store->view.sizes) == 0)
            return load;
    return NULL;
}

/* Stores densely, with the axes in the order in which they are loaded, so that the job can join the one
 * before. */
static void follow_load(const struct unit *job, struct access *store) {
    const struct access *load = main_load(job, store);
    if (!load || memcmp(load->view.strides, store->view.strides, sizeof store->view.strides) == 0)
        return;
    struct access relaid = *store;
    relaid.offset = store->storage->low;
    relaid.deadline = NEVER;
    view_make_dense(&relaid.view, load->view.strides);
    if (!can_bypass(&relaid, store))
        return;
    for (struct access *reader = store->storage->readers; reader; reader = reader->next_reader)
        access_read_through(&relaid, store, reader);
    store->view = relaid.view;
    store->offset = relaid.offset;
}

/* An upload stays, so that the bytes cross the link once. */
void copies_read_through(struct fuser *fuser) {
    for (struct unit *unit = fuser->jobs; unit < fuser->jobs + fuser->outline->job_count; unit++) {
        if (unit->is_gone || unit->is_opaque || unit->product || unit->reduction_count)
            continue;
        struct access *load = unit->accesses, *store = &unit->accesses[unit->access_count - 1];
        if (store->is_dead || !can_forward(store->storage))
            continue;
        if (unit->description->problem.shortcut != SHORTCUT_COPY)
            follow_load(unit, store);
        else if (reaches(fuser, load) && can_bypass(load, store))
            bypass(load, store);
    }
}
