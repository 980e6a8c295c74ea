/* Chooses what a product prefetches. */
#include "kernels/cpu/nest.h"

void choose_prefetching(struct blocking *blocking, const struct microkernel *kernel,
                        const struct machine *machine, const struct problem *problem) {
    const int threads = blocking->schedule.threads, size = blocking->a.lines.size;
    double footprint = (double)blocking->k * (double)problem->batch_count *
                       ((double)blocking->m + (double)blocking->n) * size;
    footprint += (double)(blocking->m * blocking->n * problem->batch_count) * type_size(problem->sum_type);
    /* With a short K, lists of prefetches cost more than they save until the result is well beyond L2. */
    blocking->has_short_tiles = words_in(&blocking->a, blocking->chunk_depth) <= 16 && blocking->chunks == 1;
    blocking->prefetches =
        footprint > (blocking->has_short_tiles ? 3.0 * (double)machine->l2_bytes : NEAR_BYTES) * threads;
    /* The CPU itself prefetches a batch of tiny matrices, and long rows that are read once. */
    if (blocking->prefetches && (blocking->m + blocking->n) * blocking->chunk_depth * size > 8 * KIB)
        blocking->is_direct = false;
    blocking->streams_a = blocking->a_in_place && rows_are_dense(&blocking->a.lines) &&
                          blocking->block_columns <= 32 && blocking->chunk_depth * size >= 2 * KIB;
    /* Between two uses of a layer's weights, the other layers' pass through the cache. */
    blocking->prefetches |= has_weights(problem) && !blocking->is_direct && !blocking->has_short_tiles;
    blocking->prefetches &= !kernel->decodes; /* which does its own */
    blocking->prefetches &= !blocking->streams_b;
    /* Packing fetches far rows itself. That is enough if it takes little of the time, or else nearly all. */
    const bool hides_packing =
        !uses_tiles(kernel) && blocking->block_rows >= 24 && blocking->block_rows <= 192;
    blocking->lists_b = !blocking->b.looks_ahead || blocking->b_in_place || hides_packing;
}
