/* XMX products with plain loads, for any layout. The group copies 64 bytes of K of its rows and columns into
 * local memory, arranged so that each lane fetches a DPAS operand as one vector. */
#include "kernels/xe/dpas.cl"

enum { LAYERS = 2, WORDS = LAYERS * LAYER_BYTES / 4 };

struct inputs {
    unsigned_a a[LAYERS * LANES]
                [XE_XMX_TILE / 8 + 1]; /* the spare vector staggers the lanes over the banks */
    uint8 b[LAYERS][XE_XMX_TILE];
};

/* Four bytes along K, from k, of a row of a or a column of b. Whatever lies outside the slice is zero. */
INLINE uint load_word(launch_pointer launch, int slot, ulong corner, int line, int k) {
    view_pointer view = &launch->views[slot];
    if (line >= (slot == XE_A ? launch->rows : launch->cols))
        return 0;
    if (view->whole_words && k + 4 / ELEMENT_BYTES <= launch->depth)
        return read_bits(corner + (slot == XE_A ? offset_of(view, line, k) : offset_of(view, k, line)), 32);
    uint word = 0;
    for (int i = 0; i < 4 / ELEMENT_BYTES && k + i < launch->depth; i++) {
        long offset = slot == XE_A ? offset_of(view, line, k + i) : offset_of(view, k + i, line);
        word |= (uint)read_bits(corner + offset, 8 * ELEMENT_BYTES) << 8 * ELEMENT_BYTES * i;
    }
    return word;
}

/* Neighbouring work-items read neighbouring addresses. */
INLINE void fill(launch_pointer launch, int slot, local struct inputs *inputs, int first_line, int first_k) {
    bool k_first = launch->views[slot].order == (slot == XE_A ? XE_BY_ROWS : XE_BY_COLUMNS);
    ulong corner = corner_of(launch, slot, get_group_id(2));
#pragma nounroll
    for (uint i = get_local_id(0); i < XE_XMX_TILE * WORDS; i += XE_XMX_ITEMS) {
        uint line = k_first ? i / WORDS : i % XE_XMX_TILE, place = k_first ? i % WORDS : i / XE_XMX_TILE;
        uint word = load_word(launch, slot, corner, first_line + line, first_k + place * 4 / ELEMENT_BYTES);
        if (slot == XE_B) {
            ((local uint *)&inputs->b[place / 8][line])[place % 8] = word;
        } else if (LANES == 8) {
            ((local uint *)inputs->a[place])[line] = word;
        } else {
            ((local ushort *)inputs->a[2 * place])[line] = (ushort)word;
            ((local ushort *)inputs->a[2 * place + 1])[line] = (ushort)(word >> 16);
        }
    }
}

XMX_KERNEL run(launch_pointer launch) {
    local struct inputs inputs;
    int top = get_group_id(1) * XE_XMX_TILE, left = get_group_id(0) * XE_XMX_TILE;
    int lane = get_sub_group_local_id(), row = block_row(), col = block_col();
    bool has_work = top + row < launch->rows && left + col < launch->cols;
    struct block block;
    clear(&block);

    for (int k = 0; k < launch->depth; k += LAYERS * LAYER_BYTES / ELEMENT_BYTES) {
        fill(launch, XE_A, &inputs, top, k);
        fill(launch, XE_B, &inputs, left, k);
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma nounroll
        for (int layer = 0; has_work && layer < LAYERS; layer++) {
            unsigned_a a[TILES_DOWN];
            uint8 b[TILES_ACROSS];
#pragma unroll
            for (int i = 0; i < TILES_DOWN; i++)
                a[i] = inputs.a[layer * LANES + lane][row / 8 + i];
#pragma unroll
            for (int i = 0; i < TILES_ACROSS; i++)
                b[i] = inputs.b[layer][col + i * LANES + lane];
            multiply_layer(launch, &block, a, b);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

#pragma nounroll
    for (int tile = 0; has_work && tile < TILES; tile++)
        finish_tile(launch, &block, tile, top + row, left + col);
}
