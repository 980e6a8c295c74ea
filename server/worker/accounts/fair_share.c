#include "server/worker/accounts/fair_share.h"

#include "proto/clock.h"

/* How far behind the pace an idle share may stay: enough to go ahead of a few slices, and no hoard. */
#define MAX_CREDIT ((int64_t)(10 * MILLISECOND))

void share_init(struct share *share, struct share *parent) {
    *share = (struct share){.parent = parent, .used = parent ? parent->pace : 0};
    list_init(&share->waiting);
}

/* From the back, where a share that was just served nearly always belongs. */
static void insert_in_order(struct share *share) {
    struct link *head = &share->parent->waiting, *place = head->previous;
    while (place != head && OWNER(place, struct share, link)->used > share->used)
        place = place->previous;
    list_insert_after(place, &share->link);
}

void share_wait(struct share *queue) {
    for (struct share *share = queue; share->parent && !is_listed(&share->link); share = share->parent) {
        if (share->used < share->parent->pace - MAX_CREDIT)
            share->used = share->parent->pace - MAX_CREDIT;
        insert_in_order(share);
    }
}

void share_leave(struct share *queue) {
    for (struct share *share = queue; is_listed(&share->link) && list_is_empty(&share->waiting);
         share = share->parent)
        list_remove(&share->link);
}

struct share *share_next(struct share *root) {
    struct share *share = root;
    while (!list_is_empty(&share->waiting))
        share = OWNER(share->waiting.next, struct share, link);
    return share == root ? NULL : share;
}

void share_served(struct share *queue) {
    for (struct share *share = queue; share->parent; share = share->parent)
        if (share->used > share->parent->pace)
            share->parent->pace = share->used;
}

void share_charge(struct share *queue, int64_t ns) {
    for (struct share *share = queue; share->parent; share = share->parent) {
        share->used += ns;
        if (is_listed(&share->link)) {
            list_remove(&share->link);
            insert_in_order(share);
        }
    }
}
