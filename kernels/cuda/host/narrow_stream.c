/* The blocks of narrow_stream.cu, their parts along K, and their time. */
#include <math.h>

#include "kernels/cuda/host/narrow.h"

/* Fitted on an H200 at 16 rows, in cycles. Decoding bounds 4 bits and the memory 8, at about the same rate.
 */
static const double LINE_CYCLES = 8.7;      /* for a multiprocessor, and one column of a stage */
static const double LONE_WARP_SHARE = 0.35; /* more, with no other on its scheduler */
static const double WAVE_CYCLES = 900;
static const double LATE_START_CYCLES = 3500; /* more, if a block cannot start beside the one before */
static const double JOIN_CYCLES = 3400, JOIN_PART_CYCLES = 600; /* of parts that are blocks */

enum { SCHEDULERS = 4, RESERVED_BYTES = 1024 /* of shared memory, with each block */ };

/* Wide warps read a less often, and small blocks fill the GPU with a small layer. */
static const struct stream_block blocks[] = {{.columns = 4, .warps = 4, .teams = 1, .resident = 2},
                                             {.columns = 4, .warps = 2, .teams = 2, .resident = 2},
                                             {.columns = 7, .warps = 4, .teams = 2, .resident = 1}};

static int width_of(const struct stream_block *block) {
    return 8 * block->columns * block->warps;
}

bool can_stream(const struct gpu *gpu, const struct problem *problem) {
    return gpu->arch == 90 && factor_bits(problem, SLOT_A) == 16 && factor_bits(problem, SLOT_B) <= 8 &&
           !problem->scalings[SLOT_A].scale;
}

double stream_cycles(const struct gpu *gpu, const struct problem *problem, const struct stream_block *block,
                     int parts) {
    double stages = ceil(mma_stages(problem) / parts);
    double tiles = (double)problem->batch_count * ceil((double)problem->n / width_of(block));
    double turns = ceil(tiles * parts / block->teams / gpu->multiprocessors);
    double lines = turns * block->teams * width_of(block) * stages;
    bool is_lone = turns * block->teams * block->warps <= SCHEDULERS;
    double wave = WAVE_CYCLES + (block->resident == 1 ? LATE_START_CYCLES : 0) +
                  (parts > block->teams ? JOIN_CYCLES + parts * JOIN_PART_CYCLES : 0);
    return lines * LINE_CYCLES * (is_lone ? 1 + LONE_WARP_SHARE : 1) + ceil(turns / block->resident) * wave;
}

void choose_stream(const struct gpu *gpu, const struct problem *problem, int most_parts,
                   struct narrow_plan *plan) {
    struct blocking *blocking = &plan->blocking;
    const struct stream_block *best = blocks;
    double least = INFINITY;
    for (const struct stream_block *block = blocks; block < blocks + sizeof blocks / sizeof *blocks; block++)
        for (int parts = block->teams; parts <= most_parts && (parts == block->teams || block->teams == 1);
             parts++) {
            double cycles = stream_cycles(gpu, problem, block, parts);
            if (cycles < least && parts == filled_parts(problem, parts)) {
                least = cycles;
                best = block;
                blocking->parts = parts;
            }
        }
    if (blocking->height > STREAM_ROWS)
        return;
    int room = (HOPPER_SHARED_BYTES + RESERVED_BYTES) / best->resident - RESERVED_BYTES - BARRIER_BYTES;
    plan->stream = *best;
    blocking->width = width_of(best);
    blocking->stages = room / best->teams / mma_stage_bytes(problem, blocking->height, blocking->width);
}
