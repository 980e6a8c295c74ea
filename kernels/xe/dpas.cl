/* A sub-group's block of sums on the XMX engine: 4 x 2 tiles of 8 rows by LANES columns. One layer takes 32
 * bytes of K. Lane l holds column l of b and of the sums, and the l-th share of each row of a. */
#include "kernels/xe/epilogue.cl"

enum { TILES_DOWN = 4, TILES_ACROSS = 2, TILES = TILES_DOWN * TILES_ACROSS, LAYER_BYTES = 32 };
enum {
    BLOCK_ROWS = 8 * TILES_DOWN,
    BLOCK_COLS = LANES * TILES_ACROSS,
    BLOCKS_ACROSS = XE_XMX_TILE / BLOCK_COLS
};
_Static_assert(XE_XMX_TILE / BLOCK_ROWS * BLOCKS_ACROSS * LANES == XE_XMX_ITEMS,
               "a sub-group for each block");

#if LANES == 8
typedef int8 signed_a;
typedef uint8 unsigned_a;
#define as_signed_a as_int8
#else
typedef short8 signed_a;
typedef ushort8 unsigned_a;
#define as_signed_a as_short8
#endif

/* cl_intel_subgroup_matrix_multiply_accumulate */
OVERLOADED float8 intel_sub_group_bf16_bf16_matrix_mad_k16(signed_a a, int8 b, float8 sum);
OVERLOADED float8 intel_sub_group_f16_f16_matrix_mad_k16(signed_a a, int8 b, float8 sum);
OVERLOADED int8 intel_sub_group_i8_i8_matrix_mad_k32(signed_a a, int8 b, int8 sum);
OVERLOADED int8 intel_sub_group_i8_u8_matrix_mad_k32(signed_a a, uint8 b, int8 sum);
OVERLOADED int8 intel_sub_group_u8_i8_matrix_mad_k32(unsigned_a a, int8 b, int8 sum);
OVERLOADED int8 intel_sub_group_u8_u8_matrix_mad_k32(unsigned_a a, uint8 b, int8 sum);

#define XMX_KERNEL \
    kernel __attribute__((reqd_work_group_size(XE_XMX_ITEMS, 1, 1), intel_reqd_sub_group_size(LANES))) void

#define ELEMENT_BYTES (SUM_TYPE == JM_F32 ? 2 : 1)

/* Only the array that suits the sum's type survives folding. */
struct block {
    float8 real[TILES];
    int8 integer[TILES];
};

INLINE void clear(private struct block *block) {
#pragma unroll
    for (int i = 0; i < TILES; i++) {
        block->real[i] = 0;
        block->integer[i] = 0;
    }
}

/* The sub-group's place within its group's tile. */
INLINE int block_row(void) {
    return get_sub_group_id() / BLOCKS_ACROSS * BLOCK_ROWS;
}

INLINE int block_col(void) {
    return get_sub_group_id() % BLOCKS_ACROSS * BLOCK_COLS;
}

#define EACH_TILE(sums, types, as_a, as_b)                                                            \
    _Pragma("unroll") for (int i = 0; i < TILES; i++) {                                               \
        sums[i] = intel_sub_group_##types(as_a(a[i % TILES_DOWN]), as_b(b[i / TILES_DOWN]), sums[i]); \
    }

INLINE void multiply_layer(launch_pointer launch, private struct block *block, private const unsigned_a *a,
                           private const uint8 *b) {
    int a_type = launch->views[XE_A].type, b_type = launch->views[XE_B].type;
    if (SUM_TYPE == JM_F32 && a_type == JM_BF16)
        EACH_TILE(block->real, bf16_bf16_matrix_mad_k16, as_signed_a, as_int8)
    else if (SUM_TYPE == JM_F32)
        EACH_TILE(block->real, f16_f16_matrix_mad_k16, as_signed_a, as_int8)
    else if (a_type == JM_S8 && b_type == JM_S8)
        EACH_TILE(block->integer, i8_i8_matrix_mad_k32, as_signed_a, as_int8)
    else if (a_type == JM_S8)
        EACH_TILE(block->integer, i8_u8_matrix_mad_k32, as_signed_a, )
    else if (b_type == JM_S8)
        EACH_TILE(block->integer, u8_i8_matrix_mad_k32, , as_int8)
    else
        EACH_TILE(block->integer, u8_u8_matrix_mad_k32, , )
}

/* Runs the program on one tile of the block whose corner is (top, left), and returns what it stored to the
 * block output. Picking and rotating keep the sums in registers with only one copy of the program. */
INLINE uint8 finish_tile(launch_pointer launch, private const struct block *block, int tile, int top,
                         int left) {
    uint8 bits = 0;
#pragma unroll
    for (int i = 0; i < TILES; i++) {
        if (i == tile)
            bits = SUM_TYPE == JM_F32 ? as_uint8(block->real[i]) : as_uint8(block->integer[i]);
    }
#pragma nounroll
    for (int row = 0; row < 8; row++) {
        struct element at;
        at.batch = get_group_id(2);
        at.row = top + tile % TILES_DOWN * 8 + row;
        at.col = left + tile / TILES_DOWN * LANES + get_sub_group_local_id();
        at.sum[0] = bits.s0;
        at.sum[1] = at.block_bits = 0;
        if (at.row < launch->rows && at.col < launch->cols)
            finish(launch, &at);
        bits = bits.s12345670;
        bits.s7 = at.block_bits;
    }
    return bits;
}
