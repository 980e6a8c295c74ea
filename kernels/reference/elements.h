/* Elements of every type, read and written in plain arithmetic. Addresses need no alignment. */
#pragma once

#include <string.h>

#include "proto/types.h"

/* Exact. Unsigned types and bool give JM_UNSIGNED, and signed ones JM_INTEGER. */
jm_number element_read(jm_type type, const void *address);

/* Rounds once, as a store does. A type that is not complex takes the real part. */
void element_write(jm_type type, void *address, jm_number value);

/* element_read and element_write over two dense arrays. */
void elements_convert(jm_type to_type, void *to, jm_type from_type, const void *from, uint64_t count);

/* A long double holds every element that is not complex, and each half of those that are. */
long double element_value(jm_type type, const void *address);
long double element_rounded(jm_type type, long double value); /* what a store and a load would leave */

/* Constant sizes let the compiler turn each copy into one move. */
static inline void copy_element(void *to, const void *from, int size) {
    if (size == 1)
        memcpy(to, from, 1);
    else if (size == 2)
        memcpy(to, from, 2);
    else if (size == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, 8);
}
