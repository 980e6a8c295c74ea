#include "kernels/cpu/kept.h"

#include "kernels/cpu/nest.h"

/* The slivers are followed by a mark for each: how much of K it has, or this while a thread adds to it. */
enum { BEING_PACKED = -1 };

/* Beyond this, the back end would have no room. */
#define MOST_KEPT_BYTES 0x1p30

static int64_t matrices_in(const struct problem *problem, int slot) {
    return differs_by_batch(problem, slot) ? problem->batch_count : 1;
}

static int64_t slivers_in_matrix(const struct blocking *blocking) {
    return divide_up(blocking->n, blocking->tile_columns);
}

struct kept_form kept_form_of(const struct nest *nest) {
    const struct problem *problem = nest->problem;
    const struct blocking *blocking = &nest->blocking;
    const struct packer *b = &blocking->b;
    const struct operand *operand = &problem->operands[b->slot];
    struct kept_form form = {.kernel = nest->engine.microkernel,
                             .n = blocking->n,
                             .k = blocking->k,
                             .line_stride = b->lines.row_stride,
                             .depth_stride = b->lines.column_stride,
                             .type = operand->type,
                             .packed_rows = operand->packed_rows,
                             .slot = b->slot,
                             .tile_columns = blocking->tile_columns,
                             .word_grain = b->word_grain,
                             .conjugates = b->conjugate_own + 2 * b->conjugate_other};
    for (int i = 0; i < problem->batch_rank && differs_by_batch(problem, b->slot); i++) {
        form.batch_sizes[i] = problem->batch_sizes[i];
        form.batch_strides[i] = operand->batch_strides[i];
    }
    return form;
}

/* Of the words before `k`, a multiple of the grain, in one sliver. */
static ptrdiff_t bytes_before(const struct blocking *blocking, int64_t k) {
    return (k >> blocking->b.group_shift) * blocking->b.parts * blocking->b_pitch;
}

void size_kept_packing(struct blocking *blocking, const struct problem *problem) {
    const struct packer *b = &blocking->b;
    const int64_t grain = b->word_grain << b->group_shift;
    const double slivers = (double)matrices_in(problem, b->slot) * (double)slivers_in_matrix(blocking);
    const bool chunks_adjoin = !b->splits && (blocking->chunks == 1 || blocking->chunk_depth % grain == 0);
    if (!chunks_adjoin || slivers * (double)blocking->k * (double)blocking->b_pitch > 4 * MOST_KEPT_BYTES)
        return;
    /* Slivers must not all fall in the same sets of the cache. */
    const ptrdiff_t bytes = bytes_before(blocking, round_up(blocking->k, grain));
    blocking->kept_pitch = bytes % (64 * KIB) ? bytes : bytes + 12 * KIB;
    blocking->schedule.kept_slot = b->slot;
    blocking->schedule.kept_bytes = (int64_t)slivers * (blocking->kept_pitch + (int64_t)sizeof(int64_t));
}

const char *kept_chunk(const struct nest *nest, char *kept, const struct block *block, int64_t k, int depth,
                       const char *matrix) {
    const struct blocking *blocking = &nest->blocking;
    const int width = blocking->tile_columns;
    const int64_t matrices = matrices_in(nest->problem, blocking->b.slot),
                  across = slivers_in_matrix(blocking);
    const int64_t first = (matrices > 1 ? block->batch * across : 0) + block->region.column / width;
    _Atomic int64_t *mark = (_Atomic int64_t *)(kept + matrices * across * blocking->kept_pitch) + first;
    char *const start = kept + first * blocking->kept_pitch, *sliver = start;
    const int64_t end = k + depth;
    for (int c = 0; c < block->region.columns; c += width, mark++, sliver += blocking->kept_pitch) {
        int64_t packed = atomic_load(mark);
        if (packed >= end)
            continue;
        if (!matrix || packed < k || !atomic_compare_exchange_strong(mark, &packed, BEING_PACKED))
            return NULL;
        struct region lines = {block->region.column + c, packed, MIN(width, block->region.columns - c),
                               (int)(end - packed)};
        pack_slivers(&blocking->b, matrix, lines, width, sliver + bytes_before(blocking, packed),
                     blocking->b_pitch);
        atomic_store(mark, end);
    }
    return start + bytes_before(blocking, k);
}
