/* XMX products with 2D block loads, stores and prefetches, straight between memory and registers. Reads
 * outside a surface give zero and writes there vanish, so edges need no code. a lies by rows; b by rows, by
 * columns or as VNNI. */
#define BLOCK_IO 1
#include "kernels/xe/dpas.cl"

_Static_assert(LANES == 16, "2D block transfers need it");

enum { PREFETCH_BYTES = 64, PREFETCH_AHEAD = 3 * PREFETCH_BYTES };

/* cl_intel_subgroup_2d_block_io */
#define SURFACE global void *base, int width, int height, int pitch, int2 place
OVERLOADED void intel_sub_group_2d_block_read_16b_8r16x1c(SURFACE, private ushort *data);
OVERLOADED void intel_sub_group_2d_block_read_32b_8r16x1c(SURFACE, private uint *data);
OVERLOADED void intel_sub_group_2d_block_read_transform_16b_16r16x1c(SURFACE, private uint *data);
OVERLOADED void intel_sub_group_2d_block_read_transform_8b_32r16x1c(SURFACE, private uint *data);
OVERLOADED void intel_sub_group_2d_block_read_transpose_32b_16r8x1c(SURFACE, private uint *data);
OVERLOADED void intel_sub_group_2d_block_write_16b_8r16x1c(SURFACE, private ushort *data);
OVERLOADED void intel_sub_group_2d_block_write_32b_8r16x1c(SURFACE, private uint *data);
OVERLOADED void intel_sub_group_2d_block_prefetch_16b_8r16x2c(SURFACE);

struct surface {
    global void *base;
    int width, height, pitch, x, y;
};

INLINE void find_surface(launch_pointer launch, int slot, private struct surface *found) {
    constant struct xe_surface *surface = &launch->views[slot].surface;
    found->base = (global void *)(corner_of(launch, slot, get_group_id(2)) - surface->offset);
    found->width = surface->width;
    found->height = surface->height;
    found->pitch = surface->pitch;
    found->x = surface->x;
    found->y = surface->y;
}

/* The arguments for a transfer of `size`-byte elements, `across` bytes and `down` rows from the corner. */
#define AT(s, size, across, down)                   \
    (s)->base, (s)->width, (s)->height, (s)->pitch, \
        (int2)((uint)((s)->x + (across)) / (size), (s)->y + (down))

/* `k` counts bytes of K, here and below. */
INLINE void load_b(private const struct surface *b, int order, uint k, int col, private uint *data) {
    if (order == XE_BY_COLUMNS)
        intel_sub_group_2d_block_read_transpose_32b_16r8x1c(AT(b, 4, k, col), data);
    else if (order == XE_VNNI)
        intel_sub_group_2d_block_read_32b_8r16x1c(AT(b, 4, col * 4, k / 4), data);
    else if (ELEMENT_BYTES == 2)
        intel_sub_group_2d_block_read_transform_16b_16r16x1c(AT(b, 2, col * 2, k / 2), data);
    else
        intel_sub_group_2d_block_read_transform_8b_32r16x1c(AT(b, 1, col, k), data);
}

/* One prefetch covers 8 rows of 64 bytes. The four sub-groups that share an input's tile each fetch a
 * quarter. */
INLINE void prefetch_inputs(private const struct surface *a, private const struct surface *b, int b_order,
                            uint k, int row, int col) {
    int a_share = block_col() / BLOCK_COLS, b_share = block_row() / BLOCK_ROWS;
    intel_sub_group_2d_block_prefetch_16b_8r16x2c(AT(a, 2, k, row + 8 * a_share));
    if (b_order == XE_BY_COLUMNS) {
        intel_sub_group_2d_block_prefetch_16b_8r16x2c(AT(b, 2, k, col + 8 * b_share));
    } else if (b_order == XE_VNNI) {
        intel_sub_group_2d_block_prefetch_16b_8r16x2c(
            AT(b, 2, col * 4 + b_share % 2 * 64, k / 4 + b_share / 2 * 8));
    } else {
#pragma unroll
        for (int i = 0; i < 2 / ELEMENT_BYTES; i++) {
            intel_sub_group_2d_block_prefetch_16b_8r16x2c(
                AT(b, 2, col * ELEMENT_BYTES, k / ELEMENT_BYTES + 8 * b_share + 32 * i));
        }
    }
}

INLINE void store_tile(launch_pointer launch, int row, int col, uint8 bits) {
    struct surface output;
    find_surface(launch, launch->block_output, &output);
    if (launch->views[launch->block_output].size == 4) {
        uint8 words = bits;
        intel_sub_group_2d_block_write_32b_8r16x1c(AT(&output, 4, col * 4, row), (private uint *)&words);
    } else {
        ushort8 halves = convert_ushort8(bits);
        intel_sub_group_2d_block_write_16b_8r16x1c(AT(&output, 2, col * 2, row), (private ushort *)&halves);
    }
}

/* `b_order` is a constant in each call: a branch within the loop would cost a copy of b's registers. */
INLINE void multiply(launch_pointer launch, private struct block *block, int b_order, int top, int left) {
    struct surface a_surface, b_surface;
    find_surface(launch, XE_A, &a_surface);
    find_surface(launch, XE_B, &b_surface);
#pragma nounroll
    for (uint k = 0; k < (uint)launch->depth * ELEMENT_BYTES; k += LAYER_BYTES) {
        if (k % PREFETCH_BYTES == 0)
            prefetch_inputs(&a_surface, &b_surface, b_order, k + PREFETCH_AHEAD, top, left);
        ushort8 a[TILES_DOWN];
        uint8 b[TILES_ACROSS];
#pragma unroll
        for (int i = 0; i < TILES_DOWN; i++)
            intel_sub_group_2d_block_read_16b_8r16x1c(AT(&a_surface, 2, k, top + 8 * i),
                                                      (private ushort *)&a[i]);
#pragma unroll
        for (int i = 0; i < TILES_ACROSS; i++)
            load_b(&b_surface, b_order, k, left + LANES * i, (private uint *)&b[i]);
        multiply_layer(launch, block, a, b);
    }
}

XMX_KERNEL run(launch_pointer launch) {
    int top = get_group_id(1) * XE_XMX_TILE + block_row(), left = get_group_id(0) * XE_XMX_TILE + block_col();
    if (top >= launch->rows || left >= launch->cols)
        return;
    struct block block;
    clear(&block);

    if (launch->views[XE_B].order == XE_BY_COLUMNS)
        multiply(launch, &block, XE_BY_COLUMNS, top, left);
    else if (launch->views[XE_B].order == XE_VNNI)
        multiply(launch, &block, XE_VNNI, top, left);
    else
        multiply(launch, &block, XE_BY_ROWS, top, left);

#pragma nounroll
    for (int tile = 0; tile < TILES; tile++) {
        uint8 bits = finish_tile(launch, &block, tile, top, left);
        if (launch->block_output != XE_NO_SLOT)
            store_tile(launch, top + tile % TILES_DOWN * 8, left + tile / TILES_DOWN * LANES, bits);
    }
}
