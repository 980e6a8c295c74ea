#include "client/blas/level3/offload.h"

#include "client/blas/level3/copy.h"
#include "client/blas/level3/exceptions.h"
#include "client/blas/level3/placed.h"
#include "client/blas/runtime/environment.h"
#include "client/blas/runtime/link.h"
#include "kernels/slicer/slicer.h"

enum {
    SLICES_WANTED = 16,       /* the first's upload and the last's download overlap nothing */
    SLICE_GRAIN = 256,        /* columns; a whole number of any kernel's tiles */
    SMALLEST_SLICE = 4 << 20, /* bytes; less does not repay a job */
};

struct lane {
    jm_ticket ticket;     /* of its unfinished job, or 0 */
    struct range columns; /* of that job's slice; none for an upload */
    struct matrix result;
};

struct pipeline {
    struct library fallback;
    struct product block;
    struct placed resident; /* the block's a; it has no buffer if a goes with the only slice */
    struct lane lanes[LANES];
    int next_lane;
    struct audit audit;
};

/* Layout */

static struct placed stage(struct pipeline *pipeline, jm_buffer *staging, int64_t offset,
                           const struct matrix *source) {
    struct placed staged = place(staging, offset, *source);
    int reach = copy_in(&staged.matrix, source);
    pipeline->audit.reach = MAX(pipeline->audit.reach, reach);
    return staged;
}

/* The rows that a slice has in the block's part of c. */
static struct range slice_rows(const struct product *block, struct range columns) {
    int64_t start = block->part == PART_LOWER ? columns.start : 0;
    int64_t end = block->part == PART_UPPER ? columns.start + columns.count : block->c.rows;
    return (struct range){start, end - start};
}

/* A band across a triangle is a square on the diagonal, and a rectangle before or after it. */
static void split_at_diagonal(struct range band, bool is_before, int64_t side, struct range parts[2]) {
    int64_t end = band.start + band.count;
    parts[0] = band;
    parts[1] = is_before ? (struct range){0, band.start} : (struct range){end, side - end};
}

/* Finishing */

/* Brings a slice of c up to date: from `result`, or if that is NULL by the fallback. */
static void settle(struct pipeline *pipeline, struct range columns, const struct matrix *result) {
    const struct product *block = &pipeline->block;
    struct range rows = slice_rows(block, columns), parts[2] = {rows};
    if (result && columns.count && !audit_slice(&pipeline->audit, rows, columns, result))
        result = NULL;
    if (block->part != PART_ALL)
        split_at_diagonal(columns, block->part == PART_UPPER, block->c.rows, parts);
    for (int i = 0; i < 2 && parts[i].count && columns.count; i++) {
        struct product part = product_block(*block, parts[i], columns);
        if (result) {
            struct range within = {parts[i].start - rows.start, parts[i].count};
            struct matrix values = submatrix(*result, within, (struct range){0, columns.count});
            copy_out(&part, &values);
        } else {
            product_run(pipeline->fallback, part);
        }
    }
}

/* Waits for the next lane's job, and returns that lane. */
static int take_lane(struct pipeline *pipeline) {
    int index = pipeline->next_lane;
    pipeline->next_lane = (index + 1) % LANES;
    struct lane *lane = &pipeline->lanes[index];
    if (lane->ticket) {
        jm_queue *queue = link_queue(index);
        bool succeeded = queue && link_check(jm_wait(queue, lane->ticket, -1, NULL));
        settle(pipeline, lane->columns, succeeded ? &lane->result : NULL);
    }
    *lane = (struct lane){0};
    return index;
}

static void drain(struct pipeline *pipeline) {
    for (int i = 0; i < LANES; i++)
        take_lane(pipeline);
}

/* Starting */

static void upload_a(struct pipeline *pipeline, int64_t lane_bytes) {
    const struct matrix *a = &pipeline->block.a;
    jm_buffer *buffer = link_resident(0, footprint(a));
    if (!buffer)
        return;
    pipeline->resident = place(buffer, 0, *a);
    struct matrix from = a->by_rows ? *a : transposed(*a);
    struct placed to = a->by_rows ? pipeline->resident : placed_transposed(pipeline->resident);
    int64_t height = MAX(1, lane_bytes / padded_bytes(from.columns, from.type));
    for (int64_t row = 0; row < from.rows; row += height) {
        struct range rows = {row, MIN(height, from.rows - row)};
        struct matrix slice = submatrix(from, rows, (struct range){0, from.columns});
        int lane = take_lane(pipeline);
        jm_buffer *staging = link_staging(lane, lane_bytes);
        if (!staging)
            break;
        pipeline->lanes[lane].ticket =
            submit_copy(lane, placed_rows(to, rows), stage(pipeline, staging, 0, &slice));
    }
    drain(pipeline);
}

/* A lane holds a slice's result, then its b, then a if that is not resident. */
static bool start_slice(struct pipeline *pipeline, struct range columns, int64_t lane_bytes) {
    int lane = take_lane(pipeline);
    jm_buffer *staging = link_staging(lane, lane_bytes);
    if (!staging)
        return false;
    struct range rows = slice_rows(&pipeline->block, columns);
    struct product slice = product_block(pipeline->block, rows, columns);
    struct placed d = place(staging, 0, slice.c), a, b;
    bool resident = pipeline->resident.buffer;
    if (resident && pipeline->block.part != PART_ALL) {
        b = placed_transposed(placed_rows(pipeline->resident, columns));
        b.matrix.conjugate = slice.b.conjugate;
    } else {
        b = stage(pipeline, staging, footprint(&slice.c), &slice.b);
    }
    a = resident ? placed_rows(pipeline->resident, rows)
                 : stage(pipeline, staging, footprint(&slice.c) + footprint(&slice.b), &slice.a);
    jm_ticket ticket = submit_product(lane, d, pipeline->block.alpha, a, b, 0, d);
    pipeline->lanes[lane] = (struct lane){ticket, columns, d.matrix};
    return ticket;
}

/* Slicing */

static int64_t slice_bytes(const struct product *block, int64_t width) {
    struct matrix b = block->b, c = block->c;
    b.columns = c.columns = width;
    return footprint(&b) + footprint(&c);
}

static int64_t slice_width(const struct product *block) {
    int64_t width = round_up(MAX(1, block->c.columns / SLICES_WANTED), SLICE_GRAIN);
    while (width < block->c.columns && slice_bytes(block, width) < SMALLEST_SLICE)
        width *= 2;
    while (width > 1 && slice_bytes(block, width) > link_staging_limit())
        width /= 2;
    return MIN(width, block->c.columns);
}

static void run_block(struct library fallback, struct product block) {
    struct pipeline pipeline = {.fallback = fallback, .block = block, .audit.block = &block};
    int64_t width = slice_width(&block), lane_bytes = slice_bytes(&block, width);
    int64_t bytes_with_a = lane_bytes + footprint(&block.a);
    if (width == block.c.columns && bytes_with_a <= link_staging_limit())
        lane_bytes = bytes_with_a;
    else
        upload_a(&pipeline, lane_bytes);
    struct range columns = {0};
    do {
        columns.count = MIN(width, block.c.columns - columns.start);
        if (!start_slice(&pipeline, columns, lane_bytes))
            settle(&pipeline, columns, NULL);
        columns.start += columns.count;
    } while (columns.start < block.c.columns);
    drain(&pipeline);
    audit_end(&pipeline.audit);
}

/* Runs what a block of a gives to c. */
static void run_block_of_a(struct library fallback, struct product product, const struct slice *block) {
    struct range rows = {block->origin[AXIS_ROW], MIN(block->size[AXIS_ROW], product.a.rows)};
    struct range depth = {block->origin[AXIS_COLUMN], MIN(block->size[AXIS_COLUMN], product.a.columns)};
    product.a = submatrix(product.a, (struct range){0, product.c.rows}, depth);
    product.b = submatrix(product.b, depth, (struct range){0, product.c.columns});
    product.beta = depth.start ? 1 : product.beta;
    struct range parts[2] = {{0, product.c.columns}};
    if (product.part != PART_ALL)
        split_at_diagonal(rows, product.part == PART_LOWER, product.c.columns, parts);
    for (int i = 0; i < (parts[1].count ? 2 : 1); i++) {
        struct product part = product_block(product, rows, parts[i]);
        if (link_has_failed())
            product_run(fallback, part);
        else
            run_block(fallback, part);
    }
}

/* Sides this short let a block of a stay on the device, and a line of each operand fit in a lane. */
static enum verdict judge_block(void *context, const struct slicing *slicing, struct slice_cost *cost) {
    (void)context, (void)cost;
    int64_t side = round_up(MAX(slicing->full.m, slicing->full.n), LINE_ALIGNMENT);
    int64_t most_elements = link_resident_limit() / type_size(slicing->full.operands[0].type);
    return side * side <= most_elements ? SLICE_FITS : SLICE_TOO_LARGE;
}

unsigned offload(const struct product *product, struct library fallback) {
    exceptions_take();
    if (product->beta == 0)
        fault_in(&product->c);
    struct product whole = product->c.rows > product->c.columns ? product_transposed(*product) : *product;
    struct slicing blocks = {.whole = {.m = MAX(1, whole.a.rows),
                                       .n = MAX(1, whole.a.columns),
                                       .batch_count = 1,
                                       .operand_count = 1,
                                       .operands = {{whole.a.type, .packed_rows = 1, .on_device = true}}}};
    slicer_run(&(struct slicer){.judge = judge_block}, &blocks);
    for (int64_t i = 0; i < blocks.count; i++) {
        struct slice block = slice_at(&blocks, i);
        run_block_of_a(fallback, whole, &block);
    }
    return exceptions_take();
}
