/* Intrusive doubly linked lists. A zeroed link is in no list; a list's head needs list_init or LIST_OF. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct link {
    struct link *previous, *next;
};

#define LIST_OF(head) \
    { &(head), &(head) }
#define OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Goes through a list of `type`s, linked by `member`. The body may remove or free `item`, and no other. */
#define FOR_EACH(item, type, member, head)                                                        \
    for (__typeof__(type) *(item) = list_after(head, head, offsetof(type, member)), *following;   \
         (item) && (following = list_after(head, &(item)->member, offsetof(type, member)), true); \
         (item) = following)

/* The owner of the next link, or NULL at the end. */
static inline void *list_after(const struct link *head, const struct link *link, size_t offset) {
    return link->next == head ? NULL : (char *)link->next - offset;
}

static inline void list_init(struct link *head) {
    head->previous = head->next = head;
}

static inline bool list_is_empty(const struct link *head) {
    return head->next == head;
}

static inline bool is_listed(const struct link *link) {
    return link->next != NULL;
}

static inline void list_insert_after(struct link *place, struct link *link) {
    link->previous = place;
    link->next = place->next;
    place->next->previous = link;
    place->next = link;
}

/* Does nothing to a link that is already listed. */
static inline void list_append(struct link *head, struct link *link) {
    if (!is_listed(link))
        list_insert_after(head->previous, link);
}

/* Does nothing to a link that is not listed. */
static inline void list_remove(struct link *link) {
    if (!is_listed(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->previous = link->next = NULL;
}

/* Removes and returns the first link, or NULL. */
static inline struct link *list_pop(struct link *head) {
    struct link *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    first->next->previous = head;
    first->previous = first->next = NULL;
    return first;
}
