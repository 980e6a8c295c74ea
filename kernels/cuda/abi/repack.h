/* What the repack kernel copies. Shared by C and nvcc. */
#pragma once

#include "kernels/cuda/abi/divisor.h"
#include "kernels/cuda/abi/job.h"

enum { REPACK_THREADS = 256, REPACK_WORDS = 4 /* a thread's, each 16 bytes of reals */ };

enum repack_mode {
    REPACK_1_BYTE,
    REPACK_2_BYTES,
    REPACK_4_BYTES,
    REPACK_8_BYTES,
    REPACK_SPLIT, /* f32, to pairs of tf32: see OPERATION_SPLIT */
    REPACK_E4M3,  /* to f16 */
    REPACK_E5M2
};

/* Index i along an axis lies at (i >> shift) * stride + (i mod 2^shift), in reals. */
struct repack_axis {
    int64_t stride;
    uint32_t shift, size;
};

/* Makes dense matrices, with a line for each row of a or column of b, contiguous along K. */
struct repack {
    const char *from;
    char *to;
    struct repack_axis line, k;
    int64_t pitch;                         /* of the lines, in bytes */
    int64_t batch_strides[JOB_BATCH_RANK]; /* in reals */
    struct divisor batch_sizes[JOB_BATCH_RANK], matrix_lines;
    uint32_t batch_rank, lines; /* of all the matrices */
    uint32_t mode;
    /* For a complex b, lines come in pairs, and the second has its parts exchanged. Bit 2 * (line % 2) + k %
     * 2 of `negated` changes an element's sign. */
    uint32_t paired, negated;
    /* A block is 2^thread_shift threads along K, and the rest along the lines. */
    struct divisor blocks_along_k;
    uint32_t thread_shift, blocks;
};

struct repacks {
    struct repack of[2];
};
