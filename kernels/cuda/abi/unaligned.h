/* The shape of the kernel for unaligned factors. Shared by C, nvcc and NVRTC. */
#pragma once

enum {
    UNALIGNED_SIDE = 64, /* of a tile, along M, N and K */
    UNALIGNED_THREADS = 128,
    UNALIGNED_BLOCKS = 4 /* on a multiprocessor */
};
