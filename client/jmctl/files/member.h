/* Picks one of the arrays that a file holds. */
#pragma once

#include "client/jmctl/files/matrix_file.h"

struct member_choice {
    const char *wanted; /* NULL for the only one */
    size_t count, matches, listed;
    char list[600];
};

/* Call it for each member. True if this is the one, provided that member_settle() agrees. */
bool member_offer(struct member_choice *choice, const char *name, size_t length);

jm_status member_settle(const struct member_choice *choice, struct failure *failure);
