/* The loop nest, as set up for one problem. blocking.c and pacing.c choose; product.c, apply.c and
 * reduce.c follow. */
#pragma once

#include "kernels/cpu/pace.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/stages.h"
#include "kernels/cpu/work.h"

enum { NEAR_BYTES = 512 * KIB }; /* for each thread: so much stays in L2 from one job to the next */

/* Sizes count elements. If `transposed`, the nest computes the transposed product, and everything here calls
 * the problem's b "a", and its columns "rows".
 *
 * The result is divided into blocks, and K into chunks. For each chunk of a block, b is packed once, and
 * stays in L2. It is multiplied by strips of a, each in the micro-kernel's tiles.
 *
 * With reductions, the blocks that make up one part of some rows are consecutive, and belong to one item. */
struct blocking {
    bool transposed, reduces;
    int64_t m, n, k;
    struct packer a, b;
    bool a_in_place, b_in_place; /* read without packing, in each chunk that is whole words */
    bool is_direct;              /* each product is one block, read and written in place */
    bool prefetches, streams_a, lists_b, sums_leave_cache;
    bool streams_b;       /* in place, a few long rows at a time, with no prefetches */
    bool has_short_tiles; /* too short for the micro-kernel to do all the prefetching */
    bool pads_tiles;      /* to whole ones of AMX. The sums then never go straight to d. */
    bool rounds_sums;     /* with alpha 1, the micro-kernel stores them in d as bf16 */
    int scaled_run;       /* see narrow.h */
    int tile_rows, tile_columns;
    int strip_rows, block_rows, block_columns, chunk_depth;
    int64_t row_blocks, column_blocks, chunks;
    int64_t blocks;          /* in all batches */
    int64_t blocks_per_item; /* if above 1, a whole item is one pass, unless it reduces */
    int k_parts;             /* if above 1, threads share each block's K, and its sums are added in order */
    int64_t part_rows, part_columns; /* which blocks divide evenly: m and n, or one is a part's width */
    int64_t blocks_per_part;         /* 1 without reductions */
    int64_t blocks_per_pass;         /* with reductions; 0 if a pass is a single step */
    ptrdiff_t a_pitch, b_pitch, sums_pitch; /* of the packed forms, in bytes */
    ptrdiff_t kept_pitch;                   /* from one kept sliver to the next */
    struct schedule schedule;
};

/* The actions between which a pass may pause, and what each counts for. */
struct pacing {
    int program_rows, program_columns;
    int program_cycles, b_cycles, strip_cycles, tile_cycles;
    int ending_rows, ending_cycles; /* whose folds end in one action, and the cycles for each */
    bool touches_a, touches_b;      /* a strip of a, or a chunk of b, lies on too many pages for one action */
    bool is_direct;                 /* the blocking is, and a whole item is little enough for one action */
};

struct nest {
    const struct problem *problem;
    struct engine engine;
    struct blocking blocking;
    struct pacing pacing;
    struct interpreter *interpreter; /* or, with reductions: */
    struct stages *stages;
    struct tile_product tile;        /* the fields that never change */
    struct tile_product direct_tile; /* and those that do not change if the blocking is direct */
    bool may_skip_program;           /* with alpha 1, it only converts the sums to dense rows of d */
    struct layout d;
    struct cast sums_to_d;
};

struct block {
    int64_t index, batch;
    struct region region;
};

/* As some are in a last part that is narrower than the others. */
static inline bool block_is_empty(const struct block *block) {
    return block->region.rows <= 0 || block->region.columns <= 0;
}

/* An item that reduces is a sequence of steps, a few to each block. These are one pass's. */
struct steps {
    int64_t first_block;
    int64_t first, end, total;
};

/* The sums of one part of a block, in whole grains of the widest type. */
static inline ptrdiff_t part_bytes_of(const struct blocking *blocking) {
    return round_up(blocking->block_rows * blocking->sums_pitch, VECTOR_GRAIN * sizeof(double));
}

/* Whether b is likely to be a layer's weights: used again and again, by jobs that may be merged. Then its
 * packing is taken to be kept, and no choice that changes a sum depends on the rows. */
bool has_weights(const struct problem *problem);

void block_product(struct blocking *blocking, const struct engine *engine, const struct machine *machine,
                   const struct problem *problem);
void block_reduction(struct blocking *blocking, const struct machine *machine, const struct problem *problem);
void block_apply(struct blocking *blocking, const struct machine *machine, const struct problem *problem);

/* The most columns that a block of a product may have. Only a costly program leaves fewer than these. */
enum { NARROWEST_WIDE_BLOCK = 512 };
int64_t widest_block(const struct microkernel *kernel, const struct problem *problem);

/* Under a shortcut. A single column counts as dense. */
struct layout layout_of_d(const struct problem *problem, bool transposed);

void choose_prefetching(struct blocking *blocking, const struct microkernel *kernel,
                        const struct machine *machine, const struct problem *problem);
void choose_pacing(struct nest *nest);

struct block block_at(const struct blocking *blocking, int64_t index);

/* Runs the program over a region of a block. `sums` is NULL without a product. */
void run_program(const struct work *work, struct pace *pace, int64_t batch, struct region region,
                 const char *sums, struct scratch *scratch);

double apply_pass(const struct work *work, int64_t item, struct pace *pace, struct scratch *scratch);

struct steps steps_of_pass(const struct blocking *blocking, const struct cursor *cursor, int64_t per_block);

/* Moves the cursor on unless the pass has paused, and returns the share of the item that is done. */
double end_of_pass(const struct steps *steps, struct cursor *cursor, const struct pace *pace);

/* Runs every stage over a region of a product's block. */
void reduce_sums(const struct work *work, const struct cursor *cursor, struct pace *pace,
                 const struct block *block, struct region region, const char *sums, struct scratch *scratch);

double reduce_pass(const struct work *work, struct cursor *cursor, struct pace *pace,
                   struct scratch *scratch);

void product_prepare(struct nest *nest);
double product_pass(const struct work *work, struct cursor *cursor, struct pace *pace,
                    struct scratch *scratch);

/* The products of these batches, with a direct blocking. */
void run_directly(const struct work *work, int64_t first, int64_t end);
