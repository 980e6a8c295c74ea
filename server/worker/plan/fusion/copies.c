/* A copy to a temporary goes if all who read it can read its input instead. Otherwise grouping.c may still
 * fold it into the store of the unit before it. */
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

/* An upload stays, so that the bytes cross the link once. */
void copies_read_through(struct fuser *fuser) {
    for (struct unit *unit = fuser->jobs; unit < fuser->jobs + fuser->outline->job_count; unit++) {
        if (unit->is_gone || unit->is_opaque || unit->description->problem.shortcut != SHORTCUT_COPY)
            continue;
        struct access *load = &unit->accesses[0], *store = &unit->accesses[1];
        if (can_forward(store->storage) && reaches(fuser, load) && can_bypass(load, store))
            bypass(load, store);
    }
}
