/* Seeded choices. C leaves the order of a call's arguments open, so no two of them may roll the same dice. */
#pragma once

#include "kernels/reference/random.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define ANY_OF(dice, array) ((array)[roll(dice, COUNT_OF(array))])

struct dice {
    uint64_t seed, rolls;
};

static inline uint64_t roll_bits(struct dice *dice) {
    return random_bits(dice->seed, dice->rolls++);
}

/* From 0 to sides - 1. */
static inline int64_t roll(struct dice *dice, int64_t sides) {
    return sides > 1 ? (int64_t)(roll_bits(dice) % (uint64_t)sides) : 0;
}

static inline int64_t roll_between(struct dice *dice, int64_t low, int64_t high) {
    return low + roll(dice, high - low + 1);
}

static inline bool one_in(struct dice *dice, int sides) {
    return roll(dice, sides) == 0;
}
