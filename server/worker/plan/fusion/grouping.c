/* From the last job to the first, each joins the unit that holds all the readers of a value that it stores.
 * That value then never reaches memory. No choice here looks at a size, but to see that two agree. */
#include <string.h>

#include "server/worker/plan/fusion/fuser.h"

enum { MOST_SIBLINGS = 4 };

struct unit *leader_of(struct unit *unit) {
    while (unit->leader)
        unit = unit->leader;
    return unit;
}

static bool scalars_equal(const struct unit_scalar *one, const struct unit_scalar *other) {
    const jm_number *x = &one->place.value, *y = &other->place.value;
    return x->kind == y->kind && x->as.unsigned_integer == y->as.unsigned_integer && x->kind != JM_COMPLEX &&
           strcmp(one->name, other->name) == 0;
}

int unit_find_scalar(const struct unit *unit, const struct unit_scalar *scalar) {
    for (int i = 0; i < unit->scalar_count; i++)
        if (unit->scalars[i] == scalar || scalars_equal(unit->scalars[i], scalar))
            return i;
    return -1;
}

static struct access *find_equal_read(const struct unit *unit, const struct access *read) {
    for (int slot = 0; slot < unit->slot_count && read->role <= ROLE_TABLE; slot++)
        if (unit->slots[slot]->role == read->role && accesses_equal(unit->slots[slot], read))
            return unit->slots[slot];
    return NULL;
}

static void remove_slot(struct unit *unit, const struct access *access) {
    int slot = 0;
    while (unit->slots[slot] != access)
        slot++;
    memmove(&unit->slots[slot], &unit->slots[slot + 1], (--unit->slot_count - slot) * sizeof *unit->slots);
}

static void share_equal_reads(struct unit *unit) {
    for (int slot = unit->slot_count; slot--;) {
        struct access *read = unit->slots[slot], *first = find_equal_read(unit, read);
        if (first && first != read) {
            read->alias = first;
            remove_slot(unit, read);
        }
    }
}

/* The unit's one slot through which all of the value's readers go, or NULL. */
static struct access *sole_load(const struct unit *unit, const struct access *store) {
    struct access *load = NULL;
    if (store->role != ROLE_STORE || !can_forward(store->storage))
        return NULL;
    for (int slot = 0; slot < unit->slot_count; slot++) {
        if (unit->slots[slot]->storage != store->storage)
            continue;
        if (load || unit->slots[slot]->role != ROLE_LOAD)
            return NULL;
        load = unit->slots[slot];
    }
    for (const struct access *reader = store->storage->readers; load && reader; reader = reader->next_reader)
        if (!reader->is_dead && leader_of(reader->job) != unit)
            return NULL;
    return load;
}

/* A top can only be stored. Where a store has one row or column, `row` or `col` is 0, and must stay so. */
static bool can_inline(const struct access *store) {
    const struct unit *job = store->job, *unit = leader_of(store->job);
    for (int axis = AXIS_ROW; axis <= AXIS_COLUMN; axis++)
        if (job->counted_axes >> axis & 1 && store->view.sizes[axis] != unit->domain[axis])
            return false;
    return !ir_is_top(&job->program->nodes[ir_store_of(job->program, store->slot)->arguments[0]]);
}

static struct access *forwarded_load(const struct unit *later, const struct access *store) {
    struct access *load = sole_load(later, store);
    return load && accesses_equal(load, store) && can_inline(store) ? load : NULL;
}

/* Whether the unit writes the read's storage nowhere but at the very elements that are read. */
static bool updates_in_place(const struct unit *unit, const struct access *read) {
    for (int slot = 0; slot < unit->slot_count; slot++) {
        const struct access *store = unit->slots[slot];
        if (store->role == ROLE_STORE && store->storage == read->storage &&
            !(read->role == ROLE_LOAD && accesses_equal(store, read)))
            return false;
    }
    return true;
}

static bool can_wait_for(const struct unit *earlier, const struct unit *later) {
    for (int slot = 0; slot < earlier->slot_count; slot++) {
        const struct access *access = earlier->slots[slot];
        if (access->deadline > later->position)
            continue;
        if (access->role == ROLE_STORE
                ? !forwarded_load(later, access)
                : access->deadline < later->position || !updates_in_place(later, access))
            return false;
    }
    return true;
}

/* Broadcasting repeats the earlier unit's work. That is worth it if it is cheap, or belongs to a row's
 * reduction. */
static bool domains_agree(const struct unit *earlier, const struct unit *later) {
    for (int axis = 0; axis < JM_MAX_RANK; axis++) {
        if (earlier->domain[axis] == later->domain[axis])
            continue;
        const struct unit *smaller = earlier->domain[axis] == 1 ? earlier : later;
        bool repeats_much = smaller == earlier && earlier->is_costly && axis != AXIS_COLUMN &&
                            !(later->domain[AXIS_COLUMN] > 1 && earlier->domain[AXIS_COLUMN] == 1);
        if (smaller->domain[axis] != 1 || smaller->product || smaller->fixed_axes >> axis & 1 || repeats_much)
            return false;
    }
    return true;
}

static bool fit_together(const struct unit *earlier, const struct unit *later) {
    int slots = later->slot_count, scalars = later->scalar_count;
    int reductions = earlier->reduction_count + later->reduction_count;
    for (int slot = 0; slot < earlier->slot_count; slot++) {
        const struct access *access = earlier->slots[slot];
        slots += forwarded_load(later, access) ? -1 : !find_equal_read(later, access);
    }
    for (int i = 0; i < earlier->scalar_count; i++)
        scalars += unit_find_scalar(later, earlier->scalars[i]) < 0;
    return slots + reductions <= MOST_FUSED_SLOTS && reductions <= MOST_FUSED_REDUCTIONS &&
           scalars <= (reductions ? MOST_FUSED_SCALARS : JM_MAX_SCALARS - MOST_FUSED_SCALARS / 2) &&
           earlier->node_count + later->node_count <= MOST_FUSED_NODES;
}

static void absorb(struct unit *later, struct unit *earlier) {
    struct access *kept[MAX_SLOTS];
    int kept_count = 0;
    for (int slot = 0; slot < earlier->slot_count; slot++) {
        struct access *access = earlier->slots[slot], *load = forwarded_load(later, access);
        if (load) {
            load->alias = access;
            remove_slot(later, load);
        } else if (!(access->alias = find_equal_read(later, access))) {
            kept[kept_count++] = access;
        }
    }
    memcpy(later->slots + later->slot_count, kept, kept_count * sizeof *kept);
    later->slot_count += kept_count;
    for (int i = 0; i < earlier->scalar_count; i++)
        if (unit_find_scalar(later, earlier->scalars[i]) < 0)
            later->scalars[later->scalar_count++] = earlier->scalars[i];
    for (int axis = 0; axis < JM_MAX_RANK; axis++)
        later->domain[axis] = MAX(later->domain[axis], earlier->domain[axis]);
    later->product = later->product ? later->product : earlier->product;
    later->fixed_axes |= earlier->fixed_axes;
    later->counted_axes |= earlier->counted_axes;
    later->reduced_axes |= earlier->reduced_axes;
    later->is_costly |= earlier->is_costly;
    later->node_count += earlier->node_count;
    later->reduction_count += earlier->reduction_count;
    later->first_job = MIN(later->first_job, earlier->first_job);
    later->job_count += earlier->job_count;
    earlier->leader = later;
    earlier->is_gone = true;
}

static bool can_meet(const struct unit *earlier, const struct unit *later) {
    return !earlier->is_opaque && !later->is_opaque && !(earlier->product && later->product);
}

static bool try_absorbing(struct unit *later, struct unit *earlier) {
    bool can = can_meet(earlier, later) && domains_agree(earlier, later) && can_wait_for(earlier, later) &&
               fit_together(earlier, later);
    if (can)
        absorb(later, earlier);
    return can;
}

/* Units that load one value in the same way, as a top and an argtop may, become one. Returns the unit of some
 * reader. */
static struct unit *join_readers(const struct access *store) {
    struct unit *units[MOST_SIBLINGS], *last = NULL;
    const struct access *first = NULL;
    int count = 0;
    for (const struct access *reader = store->storage->readers; reader; reader = reader->next_reader) {
        if (reader->is_dead)
            continue;
        const struct access *slot = reader;
        while (slot->alias)
            slot = slot->alias;
        struct unit *unit = leader_of(reader->job);
        first = first ? first : slot;
        int known = 0;
        while (known < count && units[known] != unit)
            known++;
        if (known == MOST_SIBLINGS || slot->role != ROLE_LOAD || !accesses_equal(first, slot))
            return NULL;
        units[known] = unit;
        count += known == count;
    }
    for (int i = 0; i < count; i++)
        last = i == 0 || units[i]->position > last->position ? units[i] : last;
    for (int i = 0; i < count; i++)
        if (count > 1 &&
            (units[i]->product || memcmp(units[i]->domain, last->domain, sizeof last->domain) != 0))
            return NULL;
    for (int i = 0; i < count; i++)
        if (units[i] != last && !try_absorbing(last, units[i]))
            return NULL;
    return last;
}

static int store_count(const struct unit *unit) {
    int count = 0;
    for (int slot = 0; slot < unit->slot_count; slot++)
        count += unit->slots[slot]->role == ROLE_STORE;
    return count;
}

/* Recasts one of the two units, so that the load and the store are one view. A product's axes are best kept.
 */
static bool line_up(struct unit *earlier, const struct access *store, struct unit *later,
                    const struct access *load) {
    if (accesses_equal(load, store))
        return true;
    bool later_may = !later->product && access_elements(load) == access_elements(store);
    bool earlier_may = store_count(earlier) == 1;
    return (later_may && earlier->fixed_axes && unit_recast(later, load, store)) ||
           (earlier_may && unit_recast(earlier, store, load)) ||
           (later_may && unit_recast(later, load, store));
}

/* With a column's reduction, a row's would no longer be one chain, nor be shared by merged runs. */
static bool pools_rows(const struct unit *unit, const struct access *store) {
    return unit->reduced_axes >> AXIS_ROW & 1 && store->storage->follows_row_reduction;
}

static void note_row_reductions(const struct unit *job) {
    bool follows = job->reduced_axes >> AXIS_COLUMN & 1;
    for (const struct access *access = job->accesses; access < job->accesses + job->access_count; access++)
        if (access->role == ROLE_STORE)
            access->storage->follows_row_reduction = follows && !(job->reduced_axes >> AXIS_ROW & 1);
        else if (access->role == ROLE_LOAD && can_forward(access->storage))
            follows |= access->storage->follows_row_reduction;
}

static void find_reader(struct unit *unit) {
    for (int slot = 0; slot < unit->slot_count; slot++) {
        const struct access *store = unit->slots[slot];
        if (store->role != ROLE_STORE || !can_forward(store->storage) || !can_inline(store))
            continue;
        struct unit *later = join_readers(store);
        bool may_join = later && can_meet(unit, later) && !pools_rows(later, store);
        const struct access *load = may_join ? sole_load(later, store) : NULL;
        if (load && line_up(unit, store, later, load) && try_absorbing(later, unit))
            return;
    }
}

void units_group(struct fuser *fuser) {
    for (int i = 0; i < fuser->outline->job_count; i++)
        note_row_reductions(&fuser->jobs[i]);
    for (struct unit *unit = fuser->jobs + fuser->outline->job_count; unit-- > fuser->jobs;) {
        if (unit->is_gone || unit->is_opaque)
            continue;
        share_equal_reads(unit);
        find_reader(unit);
    }
}
