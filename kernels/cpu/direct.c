/* A tiny product takes less time than entering the loop nest, or even than finding its matrices afresh. */
#include "kernels/cpu/nest.h"

static void multiply_directly(const struct nest *nest, struct tile_product *tile, char *const *matrices) {
    const struct blocking *blocking = &nest->blocking;
    const char *a = matrices[blocking->a.slot], *b = matrices[blocking->b.slot];
    for (int r = 0; r < blocking->block_rows; r += blocking->tile_rows) {
        tile->rows = MIN(blocking->tile_rows, blocking->block_rows - r);
        tile->a = a + r * tile->a_pitch;
        for (int c = 0; c < blocking->block_columns; c += blocking->tile_columns) {
            tile->columns = MIN(blocking->tile_columns, blocking->block_columns - c);
            tile->b = b + c * blocking->b.lines.row_stride;
            tile->to = matrices[SLOT_D] + r * tile->to_pitch + c * nest->d.size;
            nest->engine.microkernel->run(tile);
        }
    }
}

void run_directly(const struct work *work, int64_t first, int64_t end) {
    const struct problem *problem = work->nest->problem;
    struct tile_product tile = work->nest->direct_tile;
    char *matrices[SLOT_D + 1];
    int inner = problem->batch_rank - 1;
    for (int64_t batch = first, in_line = 0; batch < end; batch++, in_line--) {
        for (int slot = SLOT_A; slot <= SLOT_D; slot++) {
            const struct operand *operand = &problem->operands[slot];
            matrices[slot] = in_line
                                 ? matrices[slot] + operand->batch_strides[inner] * type_size(operand->type)
                                 : matrix_of(problem, work->arguments, slot, batch);
        }
        if (!in_line && batch + 1 < end)
            in_line = problem->batch_sizes[inner] - batch % problem->batch_sizes[inner];
        multiply_directly(work->nest, &tile, matrices);
    }
}
