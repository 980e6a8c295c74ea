/* How the apply kernel's blocks cover a problem. The rows of all batches are counted as one column of lines.
 */
#pragma once

#include "kernels/cuda/abi/bell.h"

enum { APPLY_THREADS = 256 };

struct apply_grid {
    uint32_t lines;
    uint32_t blocks_across;
    uint32_t lanes_shift; /* log2 of the threads that lie side by side in a line */
    uint32_t goes_down;   /* a thread's several runs lie one under another, not side by side */
    uint32_t target;      /* the view that a plain copy writes */
    struct bell bell;
    uint32_t *ended; /* a zero, which counts blocks for the bell */
};
