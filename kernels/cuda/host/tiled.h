/* The family of tiled products: all that run on tensor cores, and f32 on the ordinary cores. */
#pragma once

#include "kernels/cuda/host/blocking.h"
#include "kernels/cuda/host/operand_layout.h"

enum engine_name {
    ENGINE_DIRECT,
    ENGINE_PROMOTED,
    ENGINE_DMMA,
    ENGINE_PORTABLE_MMA,
    ENGINE_PORTABLE_DMMA,
    ENGINE_PORTABLE_FFMA
};

/* What choose() leaves in choice->detail. */
struct tiled_plan {
    struct blocking blocking;
    struct format format;
    uint8_t layouts[2]; /* enum layout_kind, of a and b */
    uint8_t operation;  /* enum operation, with its flags */
    uint8_t sum_size;
    bool portable;
};

enum { TILED_PRODUCT, TILED_REPACK }; /* the entries */

extern const struct family tiled_family;

/* How the staged epilogue should meet the problem's operands: see ACCESS_DOWN. */
uint32_t access_of(const struct problem *problem);

CUresult tiled_launch(const struct launch *launch);
