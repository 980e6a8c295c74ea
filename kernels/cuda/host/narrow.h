/* The family of products whose b is decoded as it is loaded: codes with scales, or a narrower real type. */
#pragma once

#include <math.h>

#include "kernels/cuda/abi/narrow.h"
#include "kernels/cuda/host/blocking.h"
#include "kernels/cuda/host/operand_layout.h"

/* A block of narrow_stream.cu: each team has `warps` side by side, in which a lane has `columns`. */
struct stream_block {
    uint8_t columns, warps, teams;
    uint8_t resident; /* how many fit on a multiprocessor */
};

/* What choose() leaves in choice->detail. */
struct narrow_plan {
    struct blocking blocking;
    struct format format;       /* of the factor that is repacked, if one is */
    uint8_t layouts[2];         /* enum layout_kind */
    bool portable;              /* on mma.sync, not wgmma */
    struct stream_block stream; /* zeros, unless that is narrow_stream.cu's */
};

enum { NARROW_PRODUCT, NARROW_REPACK }; /* the entries */

enum { STREAM_ROWS = 16 };

extern const struct family narrow_family;

static inline int factor_bits(const struct problem *problem, int slot) {
    jm_type type = problem->operands[slot].type;
    return type_is_4_bit(type) ? 4 : 8 * type_size(type);
}

static inline bool has_real_zeros(const struct problem *problem) {
    const struct scaling *scaling = &problem->scalings[SLOT_B];
    return scaling->zero && type_is_real(problem->operands[scaling->zero].type);
}

/* The values of K in a stage. */
static inline int stage_depth(const struct problem *problem, bool portable) {
    return portable ? K_BLOCK_BYTES * 8 / factor_bits(problem, SLOT_B) : NARROW_FOLD;
}

static inline double mma_stages(const struct problem *problem) {
    return (double)divide_up(problem->k, stage_depth(problem, true));
}

/* Of that many equal parts along K, those that get any stage. */
static inline int filled_parts(const struct problem *problem, int parts) {
    double stages = mma_stages(problem);
    return (int)ceil(stages / ceil(stages / parts));
}

static inline int mma_stage_bytes(const struct problem *problem, int height, int width) {
    return height * stage_depth(problem, true) * factor_bits(problem, SLOT_A) / 8 + width * K_BLOCK_BYTES;
}

/* For the parts of split tiles. Teams need none. */
static inline uint64_t narrow_workspace(const struct narrow_plan *plan) {
    return plan->stream.teams > 1 ? 0 : blocking_workspace(&plan->blocking, sizeof(float));
}

/* NULL if narrow_scales.cuh can read the problem's scales and zero points. */
const char *why_scales_refused(const struct problem *problem);

/* Adds the factor's `Factor` to the entry's arguments. */
void append_factor(const struct problem *problem, int slot, struct entry *entry);

/* The heights that the problem's tiles could have, whatever its rows, least first. Returns their number. */
int narrow_heights(const struct gpu *gpu, const struct problem *problem, bool portable,
                   int heights[MOST_SIBLINGS]);

/* Sets the plan's tile for that height, and its parts as far as they do not depend on the rows. */
void narrow_tile(const struct gpu *gpu, const struct problem *problem, int height, struct narrow_plan *plan);

int narrow_shared_bytes(const struct problem *problem, const struct narrow_plan *plan);

/* Whether tiles of up to STREAM_ROWS would take narrow_stream.cu. */
bool can_stream(const struct gpu *gpu, const struct problem *problem);

/* Sets the parts, which taller tiles share so as to have the same bits. Up to STREAM_ROWS, it sets the block,
 * its width and its stages too. */
void choose_stream(const struct gpu *gpu, const struct problem *problem, int most_parts,
                   struct narrow_plan *plan);

double stream_cycles(const struct gpu *gpu, const struct problem *problem, const struct stream_block *block,
                     int parts);

/* Sets the plan's blocking and stream, and returns the seconds that it should take. */
double narrow_shape(const struct gpu *gpu, const struct problem *problem, struct narrow_plan *plan);

/* Seconds that Hopper's kernels add, so that few rows always take cuda_mma_narrow and keep their bits if
 * merged. */
double few_rows_penalty(const struct gpu *gpu, const struct problem *problem);

CUresult narrow_launch(const struct launch *launch);
