/* The shapes of the kernels for narrow weights. Shared by C and NVRTC. */
#pragma once

enum {
    NARROW_WIDTH = 128,      /* columns of a tile */
    NARROW_CHUNK = 32,       /* values of K that a quad of lanes decodes at once, and the shortest group */
    NARROW_FOLD = 128,       /* the most values of K that the tensor cores sum before a scale is applied */
    NARROW_THREADS = 128,    /* on mma.sync */
    NARROW_STAGES = 2,       /* likewise */
    NARROW_BLOCKS = 4,       /* on a multiprocessor, with tiles of up to 16 rows */
    NARROW_RING = 216 << 10, /* on wgmma, the bytes for its stages */
    ROUNDING_ROWS = 256      /* of the tile whose weights are scaled and rounded before they are multiplied */
};

/* A warp's, for the epilogue: see epilogue_turned.cuh. */
#define TURNING_ROWS(columns) ((columns) > 16 ? 32 : 16)
#define TURNING_BYTES(columns) (TURNING_ROWS(columns) * ((columns) + 4) * 4)
