/* How the kernel for products of little depth covers its result. Shared by C, nvcc and NVRTC. */
#pragma once

#include "kernels/cuda/abi/divisor.h"

enum {
    SHALLOW_DEPTH = 16,
    SHALLOW_RUN = 4 /* a thread's columns */,
    SHALLOW_ROWS = 128,
    SHALLOW_THREADS = 128
};

/* A block takes up to `rows` rows that lie `period` apart, and so are aligned alike in the output. Its
 * columns start where that output has a multiple of `alignment` bytes. */
struct shallow {
    struct divisor blocks_across, period, blocks_down;
    uint32_t rows, alignment;
    uint32_t output, output_size; /* its view, and an element's bytes */
};
