/* What is known of each value of a program with reductions: which stage computes it, and whether it is held.
 */
#pragma once

#include "kernels/cpu/listing.h"

struct value {
    struct ir_node node;
    uint8_t level;       /* the stages that must have ended before it is known */
    uint8_t first, last; /* the stages whose sweeps need it; none if first > last */
    bool varies;         /* along the columns; so does a store that a sweep makes */
    bool is_held;        /* else it is computed again wherever it is needed */
    struct held place;
};

struct values {
    int count, stage_count;
    struct value list[];
};

/* Whether some take from this table has an index that varies along the columns. */
bool takes_single_elements(const struct problem *problem, int slot);

/* No logsumexp is left. At most `room` values that vary are held. NULL if out of memory; use free(). */
struct values *values_of(const struct problem *problem, int room);
