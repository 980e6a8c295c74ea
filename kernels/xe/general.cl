/* Products of any type and layout on the vector units. A group widens a tile of each input into local
 * memory, and each work-item keeps a 4 x 4 block of sums. */
#include "kernels/xe/epilogue.cl"

enum { TILE = XE_GENERAL_TILE, BLOCK = 4, SPREAD = TILE / BLOCK, DEPTH = 8 };
_Static_assert(SPREAD *SPREAD == XE_GENERAL_ITEMS, "a work-item for each block");

/* One field for each type of sum: all but the one in use are folded away. */
struct sum {
    int s32;
    ulong u64;
    float2 f32;
#if FP64
    double2 f64;
#endif
};

/* Each 32-bit word of an element has a plane of its own, so that narrow types touch less. */
struct tile {
    uint words[2][2][DEPTH][TILE];
};

INLINE void put(local struct tile *tile, int part, int k, int line, value v) {
    tile->words[part][0][k][line] = (uint)v;
    if (bits_of(PART_TYPE) == 64)
        tile->words[part][1][k][line] = (uint)(v >> 32);
}

INLINE value get(local const struct tile *tile, int part, int k, int line) {
    if (part && !SUM_IS_COMPLEX)
        return 0;
    return tile->words[part][0][k][line] |
           (bits_of(PART_TYPE) == 64 ? (ulong)tile->words[part][1][k][line] << 32 : 0);
}

/* A line is a row of a or a column of b. Neighbouring work-items read neighbouring addresses. */
INLINE void fill(launch_pointer launch, int slot, local struct tile *tile, int first_line, int first_k) {
    view_pointer view = &launch->views[slot];
    bool is_a = slot == XE_A, k_first = view->order == (is_a ? XE_BY_ROWS : XE_BY_COLUMNS);
    int type = !SUM_IS_COMPLEX ? view->type : view->type == JM_C32 ? JM_F16 : PART_TYPE;
    ulong corner = corner_of(launch, slot, get_group_id(2));
#pragma nounroll
    for (uint i = get_local_id(0); i < TILE * DEPTH; i += get_local_size(0)) {
        int line = k_first ? i / DEPTH : i % TILE, k = k_first ? i % DEPTH : i / TILE;
        value real = 0, imag = 0;
        if (first_line + line < (is_a ? launch->rows : launch->cols) && first_k + k < launch->depth) {
            ulong address = corner + (is_a ? offset_of(view, first_line + line, first_k + k)
                                           : offset_of(view, first_k + k, first_line + line));
            real = load(address, type, 0);
            if (SUM_TYPE == JM_S64)
                real = extended(real, widened_type(type));
            if (SUM_IS_COMPLEX)
                imag = load(address, type, 1);
            if (SUM_IS_COMPLEX && (is_a ? launch->conjugate_a : launch->conjugate_b))
                imag ^= 1ul << (bits_of(PART_TYPE) - 1);
        }
        put(tile, 0, k, line, real);
        if (SUM_IS_COMPLEX)
            put(tile, 1, k, line, imag);
    }
}

#define MULTIPLY_ADD(sum, real_of)                       \
    sum.x = fma(real_of(a.x), real_of(b.x), sum.x);      \
    if (SUM_IS_COMPLEX) {                                \
        sum.x = fma(-real_of(a.y), real_of(b.y), sum.x); \
        sum.y = fma(real_of(a.x), real_of(b.y), sum.y);  \
        sum.y = fma(real_of(a.y), real_of(b.x), sum.y);  \
    }

INLINE void multiply_add(private struct sum *sum, ulong2 a, ulong2 b) {
    if (SUM_TYPE == JM_S32) {
        sum->s32 = (uint)sum->s32 + (short)a.x * (short)b.x;
    } else if (is_integer(SUM_TYPE)) {
        sum->u64 += a.x * b.x;
    } else if (PART_TYPE == JM_F32) {
        MULTIPLY_ADD(sum->f32, f32_of)
#if FP64
    } else {
        MULTIPLY_ADD(sum->f64, as_double)
#endif
    }
}

INLINE value part_of(private const struct sum *sum, int part) {
#if FP64
    if (PART_TYPE == JM_F64)
        return value_of(part ? sum->f64.y : sum->f64.x);
#endif
    if (PART_TYPE == JM_F32)
        return value_of(part ? sum->f32.y : sum->f32.x);
    return SUM_TYPE == JM_S32 ? (uint)sum->s32 : sum->u64;
}

/* Left to itself, the compiler takes a sub-group of 32 and spills the sums. */
kernel __attribute__((reqd_work_group_size(XE_GENERAL_ITEMS, 1, 1), intel_reqd_sub_group_size(LANES))) void
run(launch_pointer launch) {
    local struct tile a_tile, b_tile;
    int top = get_group_id(1) * TILE, left = get_group_id(0) * TILE;
    int row = get_local_id(0) / SPREAD, col = get_local_id(0) % SPREAD;
    bool has_work = top + row < launch->rows && left + col < launch->cols;
    struct sum sums[BLOCK * BLOCK];
#pragma unroll
    for (int i = 0; i < BLOCK * BLOCK; i++) {
        sums[i].s32 = sums[i].u64 = 0;
        sums[i].f32 = 0;
#if FP64
        sums[i].f64 = 0;
#endif
    }

    for (int first_k = 0; first_k < launch->depth; first_k += DEPTH) {
        fill(launch, XE_A, &a_tile, top, first_k);
        fill(launch, XE_B, &b_tile, left, first_k);
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma nounroll
        for (int k = 0; has_work && k < DEPTH; k++) {
            ulong2 a[BLOCK], b[BLOCK];
#pragma unroll
            for (int i = 0; i < BLOCK; i++) {
                a[i] = (ulong2)(get(&a_tile, 0, k, row + i * SPREAD), get(&a_tile, 1, k, row + i * SPREAD));
                b[i] = (ulong2)(get(&b_tile, 0, k, col + i * SPREAD), get(&b_tile, 1, k, col + i * SPREAD));
            }
#pragma unroll
            for (int i = 0; i < BLOCK * BLOCK; i++)
                multiply_add(&sums[i], a[i / BLOCK], b[i % BLOCK]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    /* One copy of the program serves all the sums; picking by comparison keeps them in registers. */
#pragma nounroll
    for (int chosen = 0; chosen < BLOCK * BLOCK; chosen++) {
        struct element at;
        at.batch = get_group_id(2);
        at.row = top + row + chosen / BLOCK * SPREAD;
        at.col = left + col + chosen % BLOCK * SPREAD;
        if (at.row >= launch->rows || at.col >= launch->cols)
            continue;
        at.sum[0] = at.sum[1] = 0;
#pragma unroll
        for (int i = 0; i < BLOCK * BLOCK; i++) {
            at.sum[0] = i == chosen ? part_of(&sums[i], 0) : at.sum[0];
            at.sum[1] = i == chosen ? part_of(&sums[i], 1) : at.sum[1];
        }
        finish(launch, &at);
    }
}
