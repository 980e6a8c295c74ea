/* The packed form of a whole operand, kept from run to run. Each sliver has all of K, so that any blocking
 * can read it, whatever its number of rows. It starts as zeros, and threads fill in what they are first to
 * need. */
#pragma once

#include "kernels/cpu/matrix.h"

struct nest;
struct block;
struct blocking;

/* Nests whose forms have equal bytes can share a packing. It has no padding. */
struct kept_form {
    const struct microkernel *kernel;
    int64_t n, k, line_stride, depth_stride, batch_sizes[MAX_BATCH_RANK], batch_strides[MAX_BATCH_RANK];
    int32_t type, packed_rows, slot, tile_columns, word_grain, conjugates;
};

struct kept_form kept_form_of(const struct nest *nest);

/* Sets the schedule's kept_slot and kept_bytes, and the blocking's kept_pitch. */
void size_kept_packing(struct blocking *blocking, const struct problem *problem);

/* The block's first sliver from `k` on, if all have `depth` more; otherwise NULL. Given the operand's matrix,
 * it first packs what is missing, unless another thread is doing so. */
const char *kept_chunk(const struct nest *nest, char *kept, const struct block *block, int64_t k, int depth,
                       const char *matrix);
