/* Fair order by device time: the user who has had least goes first, with the queue that has had least. */
#pragma once

#include <stdint.h>

#include "proto/list.h"

/* A node of the tree: the root, a user, or a queue. */
struct share {
    struct share *parent;
    struct link link;    /* among its parent's waiting */
    struct link waiting; /* children with work, least used first */
    int64_t used;        /* nanoseconds */
    int64_t pace;        /* the most that a child had used when its turn came */
};

/* A newcomer starts level with the others. The root has no parent. */
void share_init(struct share *share, struct share *parent);

/* Says whether a queue has work to offer. */
void share_wait(struct share *queue);
void share_leave(struct share *queue);

/* The waiting queue whose turn it is, or NULL. */
struct share *share_next(struct share *root);

/* A queue has taken its turn. Call it before charging for that turn. */
void share_served(struct share *queue);

/* A negative time corrects an earlier estimate. */
void share_charge(struct share *queue, int64_t ns);
