/* Finds the values that each temporary holds in turn or side by side, and who reads each. Where it cannot
 * tell that a read finds only written bytes, the value starts as zeros. */
#include <stdlib.h>

#include "server/worker/plan/fusion/fuser.h"

enum { MOST_COMPARED_WRITES = 64, BASE_ALIGNMENT = 64 };

/* What has been stored to the value that some bytes of a temporary now hold. */
struct contents {
    struct storage *value;
    int64_t low, high;
    double bytes; /* at least so many of those are written */
    int count;
    const struct access *writes[MOST_COMPARED_WRITES];
};

static int64_t low_of(const struct access *access) {
    return access->offset + access->extent.low;
}

static int64_t high_of(const struct access *access) {
    return access->offset + access->extent.high;
}

static double bytes_of(const struct access *store) {
    return access_elements(store) * type_size(store->view.type);
}

static bool is_written(const struct contents *contents, const struct access *read) {
    if (contents->bytes == (double)(contents->high - contents->low) && low_of(read) >= contents->low &&
        high_of(read) <= contents->high)
        return true;
    for (int i = MIN(contents->count, MOST_COMPARED_WRITES); i--;)
        if (access_holds(contents->writes[i], read))
            return true;
    return false;
}

static bool replaces(const struct contents *contents, struct access *store) {
    store->storage = contents->value;
    bool is_dense = bytes_of(store) == (double)(high_of(store) - low_of(store));
    return !store->is_also_read &&
           (contents->count == 0 || (contents->count == 1 && access_holds(store, contents->writes[0])) ||
            (is_dense && low_of(store) <= contents->low && high_of(store) >= contents->high));
}

static bool is_apart(const struct contents *contents, const struct access *store) {
    if (high_of(store) <= contents->low || low_of(store) >= contents->high)
        return true;
    if (contents->count > MOST_COMPARED_WRITES)
        return false;
    struct footprint own = footprint_of_view(&store->view, store->offset);
    int budget = 4 * MOST_COMPARED_WRITES;
    for (int i = 0; i < contents->count; i++) {
        struct footprint other = footprint_of_view(&contents->writes[i]->view, contents->writes[i]->offset);
        if (overlap_between(&own, &other, &budget) != DISJOINT)
            return false;
    }
    return true;
}

static void note_store(struct contents *contents, const struct access *store) {
    contents->bytes += is_apart(contents, store) ? bytes_of(store) : 0;
    contents->low = contents->count ? MIN(contents->low, low_of(store)) : low_of(store);
    contents->high = MAX(contents->high, high_of(store));
    if (contents->count < MOST_COMPARED_WRITES)
        contents->writes[contents->count] = store;
    contents->count++;
    contents->value->write_count++;
}

/* For accesses that overlap none but one another, listed in order. */
static void follow(struct fuser *fuser, struct access *list) {
    struct contents contents = {0};
    for (struct access *access = list; access; access = access->next) {
        bool stores = access->role == ROLE_STORE;
        if (!contents.value || (stores && replaces(&contents, access))) {
            if (!(contents.value = value_new(fuser)))
                return;
            contents.low = contents.high = contents.count = 0;
            contents.bytes = 0;
            contents.value->first = access;
            contents.value->low = INT64_MAX;
        }
        struct storage *value = access->storage = contents.value;
        value->low = MIN(value->low, low_of(access) / BASE_ALIGNMENT * BASE_ALIGNMENT);
        value->high = MAX(value->high, high_of(access));
        value->widest = MAX(value->widest, type_size(access->view.type));
        if (stores)
            note_store(&contents, access);
        else
            value->needs_zeros = value->needs_zeros || !is_written(&contents, access);
    }
}

static int compare_lows(const void *one, const void *other) {
    int64_t x = low_of(*(struct access *const *)one), y = low_of(*(struct access *const *)other);
    return (x > y) - (x < y);
}

static int compare_times(const void *one, const void *other) {
    const struct access *x = *(struct access *const *)one, *y = *(struct access *const *)other;
    return x->job != y->job ? x->job->position - y->job->position : (int)(x - y);
}

static void divide_into_regions(struct fuser *fuser, struct access *list, size_t count) {
    struct access **sorted = fuser_allocate(fuser, count + 1, sizeof *sorted);
    if (!sorted)
        return;
    for (size_t i = 0; list; list = list->next)
        sorted[i++] = list;
    qsort(sorted, count, sizeof *sorted, compare_lows);
    for (size_t first = 0, end; first < count; first = end) {
        int64_t high = high_of(sorted[first]);
        for (end = first + 1; end < count && low_of(sorted[end]) < high; end++)
            high = MAX(high, high_of(sorted[end]));
        qsort(sorted + first, end - first, sizeof *sorted, compare_times);
        for (size_t i = first; i < end; i++)
            sorted[i]->next = i + 1 < end ? sorted[i + 1] : NULL;
        follow(fuser, sorted[first]);
    }
}

void values_find(struct fuser *fuser) {
    for (int i = fuser->outline->job_count; i--;)
        for (int j = fuser->jobs[i].access_count; j--;) {
            struct access *access = &fuser->jobs[i].accesses[j];
            if (!access->extent.high && access->storage->source == TEMPORARY) {
                access->storage = value_new(fuser);
                access->offset = 0;
                continue;
            }
            access->next = access->storage->first;
            access->storage->first = access;
        }
    for (int i = 0; i < fuser->outline->source_count && !fuser->status; i++) {
        struct access *first = fuser->sources[i].first;
        if (fuser->sources[i].source != TEMPORARY)
            continue;
        size_t count = 0;
        bool is_one_region = true;
        for (const struct access *access = first; access; access = access->next, count++)
            is_one_region &= low_of(access) < high_of(first) && low_of(first) < high_of(access);
        if (is_one_region)
            follow(fuser, first);
        else
            divide_into_regions(fuser, first, count);
    }
}

static bool is_needed(struct unit *unit) {
    bool has_live_store = false;
    for (struct access *store = unit->accesses; store < unit->accesses + unit->access_count; store++) {
        if (store->role != ROLE_STORE)
            continue;
        bool is_read = store->storage->source != TEMPORARY || store->storage->readers;
        store->is_dead = !is_read && !unit->is_opaque;
        has_live_store |= is_read;
    }
    return has_live_store;
}

static void trace(struct unit *unit) {
    struct access *end = unit->accesses + unit->access_count;
    for (struct access *access = unit->accesses; access < end; access++)
        access->deadline =
            access->role == ROLE_STORE ? access->storage->next_use : access->storage->next_write;
    for (struct access *access = unit->accesses; access < end; access++) {
        struct storage *storage = access->storage;
        if (access->is_dead)
            continue;
        storage->next_use = unit->position;
        if (access->role == ROLE_STORE) {
            storage->next_write = unit->position;
        } else {
            access->next_reader = storage->readers;
            storage->readers = access;
        }
    }
    int kept = 0;
    for (int slot = 0; slot < unit->slot_count; slot++)
        if (!unit->slots[slot]->is_dead)
            unit->slots[kept++] = unit->slots[slot];
    unit->slot_count = kept;
}

static void fill_with_zeros(struct fuser *fuser, struct storage *value) {
    value->high = value->low + round_up(value->high - value->low, sizeof(uint32_t));
    value->widest = MAX(value->widest, type_size(JM_U32));
    struct access whole = {
        {JM_U32, 1, .on_device = true, .sizes = {1, 1, 1, 1, 1, 1, 1, 1}}, value->low, .storage = value};
    whole.view.sizes[AXIS_COLUMN] = (value->high - value->low) / (int64_t)sizeof(uint32_t);
    whole.view.strides[AXIS_COLUMN] = 1;
    view_tidy(&whole.view);
    unit_add_copy(fuser, NULL, &whole, value->first->job->position);
}

void values_trace(struct fuser *fuser) {
    for (struct unit *unit = fuser->jobs + fuser->outline->job_count; unit-- > fuser->jobs;)
        if (!(unit->is_gone = !is_needed(unit)))
            trace(unit);
    for (struct storage *value = fuser->values; value && !fuser->status; value = value->next)
        if (value->needs_zeros && value->readers)
            fill_with_zeros(fuser, value);
}
