/* Which waiting jobs can run together. */
#pragma once

#include "server/worker/schedule/merge/rows.h"

/* In the order of their rows. Those of one queue are in that queue's order. */
struct company {
    struct member *members[MOST_STACKED_ROWS];
    int count, rows;
};

/* The members that have its b and have not started, oldest first. */
struct link *waiting_beside(const struct member *member);

/* The stack of the member's user and plan. NULL if the plan is not ready, or cannot be merged after all. */
struct stack *home_of(struct member *member);

/* Whether they are one job but for their rows. */
bool members_are_alike(struct member *one, struct member *other);

bool is_first_in_queue(const struct run *run);

/* Whether another like it waits anywhere. */
bool has_company(struct member *member);

/* The leader, and those like it that could start now. It sets their first rows. */
void company_gather(struct company *company, struct member *leader, int most_rows);
