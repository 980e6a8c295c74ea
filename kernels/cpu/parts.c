#include "kernels/cpu/parts.h"

#include "kernels/cpu/nest.h"

enum {
    NARROWEST_PART = 16 * KIB, /* beside which beginning and ending a fold cost little */
    MOST_PARTS = 256,          /* enough for every thread, and few enough to fold at once */
    COLUMNS_PER_WINNER = 128,  /* so that few of a part's elements beat a top's bar */
    WIDEST_CHAIN = MIB,        /* one thread does the whole row */
    WIDEST_PRODUCT_CHAIN = 32 * KIB,
    LARGEST_CHAINED_B = 64 * KIB /* elements */
};

int64_t choose_part_width(const struct problem *problem) {
    /* Sums last no longer than their strip, so every stage must see the whole part in one. */
    if (problem->is_product && outline_of(problem).stage_count > 1)
        return NARROWEST_WIDE_BLOCK;
    int64_t width = NARROWEST_PART;
    while (width < problem->n / MOST_PARTS || width < COLUMNS_PER_WINNER * problem->part_results)
        width *= 2;
    /* Parts of equal width share out better, and a row a little too long is not worth a second step. */
    int64_t parts = MAX(1, divide_up(problem->n - MIN(problem->n, width / 2), width));
    return round_up(divide_up(problem->n, parts), parts > 1 ? 4 * PART_GRANULE : 1);
}

const char *objection_to(const struct engine *engine, const struct problem *problem) {
    struct outline outline = outline_of(problem);
    int64_t width = MIN(problem->n, problem->part_width);
    if (outline.stage_count > MAX_STAGES || 2 * problem->program->reduction_count > MAX_FOLDS)
        return "the program has too many reductions";
    if (problem->features & FEATURE_CHAIN &&
        width > (problem->is_product ? WIDEST_PRODUCT_CHAIN : WIDEST_CHAIN))
        return "the rows are too long for one thread";
    if (!problem->is_product)
        return NULL;
    if (problem->tile_m)
        return "a named tile does not feed reductions";
    /* The result is stored anyway. With few rows, few threads would have work, and each would read all of b.
     */
    if (problem->features & FEATURE_CHAIN && problem->program->written & ~problem->reduced &&
        (double)problem->k * (double)problem->n > LARGEST_CHAINED_B)
        return "b is too large to be read again for every few rows";
    if (outline.stage_count > 1 && width > widest_block(engine->microkernel, problem))
        return "the rows are too long for a block of sums";
    return NULL;
}
