/* Tells the host that a kernel's work is done, some microseconds before an event would. */
#pragma once

#include <stdint.h>

struct bell {
    uint64_t *word;  /* in host memory */
    uint64_t ticket; /* what the last block writes there */
};
