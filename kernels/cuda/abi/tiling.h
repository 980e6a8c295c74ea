/* How a tiled kernel covers a product. Shared by C, nvcc and NVRTC.
 *
 * Tiled kernels multiply real matrices only. A complex a is a real one of twice the depth as it lies, and b
 * is repacked to twice the depth and width, so that neighbouring sums are the two parts of one result. */
#pragma once

#include "kernels/cuda/abi/divisor.h"
#include "kernels/cuda/abi/job.h"

enum {
    K_BLOCK_BYTES = 128,           /* of K in a K block, which fills one stage of shared memory */
    GROUP_ROWS = 64,               /* of the sums that a group of four warps holds on Hopper */
    BOX_ROWS = 16,                 /* of the sums that leave a warp together, */
    BOX_BYTES = 2048,              /* and their size when they leave by TMA */
    STAGING_BYTES = 2 * BOX_BYTES, /* a warp's, for its epilogue */
    CONSUMER_WARPS = 8,
    HOPPER_THREADS = 32 * (CONSUMER_WARPS + 4),
    WIDE_TILE = 128, /* columns */
    MAX_STAGES = 16,
    BARRIER_BYTES = 512
};

enum { MIXED_SIGNS_TOOLKIT = 12040 }; /* the first whose wgmma takes s8 with u8 */

#define PORTABLE_THREADS(width) ((width) > 128 ? 256 : 128)
#define PORTABLE_STAGES(arch) ((arch) >= 80 ? 3 : 2)

/* What the engine multiplies. Two flags are added, for a and b: for 8-bit types they mean e5m2 or unsigned,
 * and for the others that the operand is contiguous along M or N. */
enum operation {
    OPERATION_BF16 = 0,
    OPERATION_F16 = 4,
    OPERATION_TF32 = 8,
    OPERATION_SPLIT = 12, /* K alternates between eight high tf32 halves and their eight low ones */
    OPERATION_FP8 = 16,
    OPERATION_INT8 = 20,
    OPERATION_F32 = 24,
    OPERATION_F64 = 28
};
enum { FLAG_B = 1, FLAG_A = 2 };

/* How the lanes of an epilogue meet its operands. Going down a column, they coalesce at any alignment. Going
 * across, each moves ACROSS_RUN elements at once; bit i is then added if view i has one value for each row.
 * It is for ACCESS_PAIRS too, which is epilogue_pairs.cuh's. */
enum { ACCESS_DOWN = 0, ACCESS_ACROSS = 1, ACCESS_PAIRS = 2, ACROSS_RUN = 8 };

/* How Hopper sends the result: see epilogue_tma.cuh. */
enum store_method { STORE_STAGED, STORE_TMA, STORE_WORDS, STORE_HALF_WORDS };

/* An operand's matrices, whose rows, or else columns, are contiguous. A factor's are aligned to 16 bytes. */
struct operand_layout {
    char *data;
    int64_t pitch, matrix_pitch;            /* bytes */
    uint32_t batch_strides[JOB_BATCH_RANK]; /* the matrices that each batch dimension advances by */
    uint32_t matrix_count;
    uint32_t transposed;    /* contiguous along M or N instead of K */
    uint32_t box_extent;    /* how much of M or N one TMA load brings */
    uint32_t extent;        /* and how much there is, as far as loads reach */
    uint32_t has_edge;      /* the last box is shorter */
    uint32_t line_elements; /* in K_BLOCK_BYTES */
};

/* Work is dealt out in spans: first whole tiles, then the last `split_tiles` tiles in `parts` along K. */
struct tiling {
    struct operand_layout operands[3]; /* by view; d's serves the TMA store */
    uint32_t rows, cols;               /* of the real product */
    uint32_t depth;                    /* bytes */
    uint32_t height, width;            /* of a block's tile */
    uint32_t cluster;                  /* blocks that share a factor; their tiles count as one below */
    uint32_t shared_view; /* that factor: a if they lie side by side, and b if one above the other */
    uint32_t cluster_height, cluster_width;
    uint32_t tiles_across, whole_bands;
    struct divisor matrix_tiles, band_tiles, band_heights[2]; /* a whole band's, and the last one's */
    struct divisor split_tiles, stages, batch_sizes[JOB_BATCH_RANK];
    uint32_t whole_tiles, parts, part_k_blocks, spans;
    uint32_t operation;
    uint32_t store_method;
    uint32_t alternates; /* every other span goes backwards along K, to meet what is still in the cache */
    uint32_t frozen;     /* bit i: no kernel writes factor i, so its loads need not wait for earlier ones */
    uint32_t is_independent; /* of the kernel before, which it awaits only at its end */
    char *partials;
    uint32_t *counters;
};

/* A tile, or one part of it along K. */
struct span {
    uint32_t tile, part, first_k_block, k_blocks;
};

SHARED_FUNCTION struct span span_at(const struct tiling *tiling, uint32_t index) {
    struct span span = {index, 0, 0, (tiling->depth + K_BLOCK_BYTES - 1) / K_BLOCK_BYTES};
    if (index >= tiling->whole_tiles) {
        span.tile -= tiling->whole_tiles;
        span.part = divide(&span.tile, &tiling->split_tiles);
        span.tile += tiling->whole_tiles;
        span.first_k_block = span.part * tiling->part_k_blocks;
        span.k_blocks =
            span.part + 1 < tiling->parts ? tiling->part_k_blocks : span.k_blocks - span.first_k_block;
    }
    return span;
}

struct corner {
    uint32_t batch, row, col;
};

/* Tiles go down a band, then across, and back across in the next band, so that the blocks that run together
 * share most of what they read. */
SHARED_FUNCTION struct corner corner_of(const struct tiling *tiling, uint32_t tile) {
    struct corner corner;
    corner.batch = divide(&tile, &tiling->matrix_tiles);
    uint32_t band = divide(&tile, &tiling->band_tiles);
    uint32_t across = divide(&tile, &tiling->band_heights[band == tiling->whole_bands]);
    corner.row = (band * tiling->band_heights[0].value + tile) * tiling->cluster_height;
    corner.col = (band % 2 ? tiling->tiles_across - 1 - across : across) * tiling->cluster_width;
    return corner;
}

#ifdef __CUDACC__
/* The sum of a flattened batch index's coordinates, each times its dimension's stride. */
template <class T>
SHARED_FUNCTION T batch_place(const tiling &tiling, const device_job &job, uint32_t batch,
                              const T (&strides)[JOB_BATCH_RANK]) {
    T place = 0;
#pragma unroll 1
    for (int i = job.batch_rank - 1; i > 0; i--) {
        uint32_t outer = divide(&batch, &tiling.batch_sizes[i]);
        place += batch * strides[i];
        batch = outer;
    }
    return place + batch * strides[0];
}
#endif

/* Where a byte of a 128-byte line lies in shared memory: TMA's 128-byte swizzle. */
SHARED_FUNCTION uint32_t swizzled(uint32_t line, uint32_t byte) {
    return line * K_BLOCK_BYTES + (byte ^ (line % 8 * 16));
}

/* Which of 16 values of K a lane's quarter supplies to the f64 instruction number `fragment`. Any order will
 * do if a and b agree; this one has no bank conflicts for f32 or f64 in either layout. */
SHARED_FUNCTION uint32_t scattered_k(uint32_t quarter, uint32_t fragment) {
    return (quarter % 2 * 3) ^ (quarter / 2 * 13) ^ (fragment % 2) ^ (fragment / 2 * 4);
}
