/* The greatest, or the least, of a line of ranges. Where ranges overlap a device may order them either way;
 * where they are points there is one right order, in which the lowest position wins a tie. */
#pragma once

#include "kernels/reference/range.h"

/* An element at one end of its range. Higher scores come first, and NaN has the highest. */
struct entry {
    long double score;
    int64_t position;
};

struct leaders {
    struct entry *entries; /* room for twice the ranking's `kept` */
    int count;
    bool is_full; /* entries[kept - 1] is the one to beat */
};

struct ranking {
    int k, kept;
    bool wants_least;
    int64_t length;
    bool is_exact;                    /* every element was one value */
    struct leaders at_worst, at_best; /* with every element at that end of its range */
};

/* False if there is no memory. It may be closed in any case, as may one of zeros. */
bool ranking_open(struct ranking *ranking, int k, bool wants_least);
void ranking_close(struct ranking *ranking);

/* For each line: start, add its elements in order, finish, and then ask. */
void ranking_start(struct ranking *ranking);
void ranking_add(struct ranking *ranking, struct range element);
void ranking_finish(struct ranking *ranking);

/* The value that comes in this place, from 0, and bounds on its position. */
struct range ranking_value(const struct ranking *ranking, int place);
struct range ranking_position(const struct ranking *ranking, int place);

/* An element that a device has chosen. */
struct choice {
    struct range value;
    int64_t position;
    int place;
};

/* Judges k choices, which it reorders. Returns -1 if they may be right. Otherwise returns a wrong place, and
 * gives the position of an element that should come before that one, or its own if it was chosen twice. */
int ranking_judge(const struct ranking *ranking, struct choice *choices, int64_t *rival);
