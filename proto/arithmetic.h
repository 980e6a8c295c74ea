/* Arithmetic on sizes and counts. MIN and MAX come from the C library, and evaluate an argument twice. */
#pragma once

#include <stdint.h>
#include <sys/param.h>

/* How many parts of this size hold the count, which is not negative. A single part costs no division. */
static inline int64_t divide_up(int64_t count, int64_t size) {
    return count <= size ? count > 0 : (count - 1) / size + 1;
}

static inline int64_t round_up(int64_t count, int64_t multiple) {
    return divide_up(count, multiple) * multiple;
}
