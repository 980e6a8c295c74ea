/* 8-bit integers on AVX-512 VNNI or AVX-VNNI, whose instruction multiplies unsigned bytes by signed ones. */
#include "kernels/cpu/vector/outer_product.h"

INLINE vector add_unsigned_by_signed(vector sum, vector a, vector b) {
    /* With the intrinsic, GCC copies and spills the sums. */
#if VECTOR_BYTES == 64
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#endif
    return sum;
}

INLINE vector add_signed_by_unsigned(vector sum, vector a, vector b) {
    return add_unsigned_by_signed(sum, b, a);
}

static void multiply_bytes(const struct tile_product *tile) {
    if (tile->b_signed)
        multiply_tile(tile, add_unsigned_by_signed, 4, true);
    else
        multiply_tile(tile, add_signed_by_unsigned, 4, true);
}

const struct microkernel OF_ISA(vnni) = OUTER_MICROKERNEL(multiply_bytes, STYLE_MIXED, JM_S8, 4, 1.7, 0);
