/* Lets a pass pause when it takes longer than planned, as denormals and page faults make it.
 *
 * A pass is a fixed sequence of actions, such as tiles, and asks before each. To resume, it goes through the
 * same sequence with the same scratch, and the actions that are done are not admitted again. So a pause
 * changes no arithmetic. */
#pragma once

#include "kernels/cpu/matrix.h"

/* Denormals make arithmetic up to 150 times slower, and a fault takes a few microseconds. */
enum {
    CLOCK_CYCLES = 32768,   /* the estimated work between two looks at the clock */
    ACTION_CYCLES = 131072, /* the most in one action, where an action can be divided */
    FAULT_CYCLES = 128,     /* what a page that may fault counts for */
    MAX_ACTION_FAULTS = 2048
};

struct pace {
    int64_t credit;       /* cycles until the next look at the clock */
    int64_t actions_met;  /* in this call */
    int64_t actions_done; /* before this call, or else before the pause */
    uint64_t allowed_ns, deadline;
    bool is_paused;
};

static inline struct pace pace_from(int64_t actions_done, uint64_t allowed_ns) {
    return (struct pace){actions_done ? 0 : CLOCK_CYCLES, .actions_done = actions_done,
                         .allowed_ns = allowed_ns};
}

bool pace_decide(struct pace *pace, int64_t cycles);

/* Whether to do the next action now. At least one is done in every call of a pass. */
static inline bool pace_admits(struct pace *pace, int64_t cycles) {
    pace->actions_met++;
    return (pace->credit -= cycles) > 0 || pace_decide(pace, cycles);
}

/* The most page faults that this much of an operand can take, in each of so many batches. One that clears a
 * huge page counts as many, but for the first, which neighbouring regions are likely to share. */
double faults_in(const struct problem *problem, int slot, int64_t rows, int64_t columns, int64_t batches);

/* Reads from each page of a region, a few hundred to an action. */
void touch_pages(struct pace *pace, const struct layout *layout, const char *matrix, struct region region);
