/* Describes an operand's matrices to TMA. */
#pragma once

#include <stdbool.h>

#include "kernels/cuda/abi/tiling.h"
#include "kernels/cuda/host/driver.h"

/* What one copy moves: `lines` of `length` elements, which are swizzled in shared memory. */
struct box {
    uint32_t element_size, length, lines;
    bool rounds_to_tf32;
};

/* Each matrix has `lines` of `length` elements. */
CUresult encode_map(CUtensorMap *map, const struct operand_layout *layout, uint32_t length, uint32_t lines,
                    struct box box);
