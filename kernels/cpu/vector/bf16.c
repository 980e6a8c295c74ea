/* bf16 on AVX-512 BF16. Like AMX, its instruction treats denormals as zero. */
#include "kernels/cpu/vector/column.h"

INLINE vector add_bf16(vector sum, vector a, vector b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

static void multiply_bf16(const struct tile_product *tile) {
    multiply_tile_or_column(tile, add_bf16);
}

const struct microkernel avx512_bf16 =
    OUTER_MICROKERNEL(multiply_bf16, STYLE_OUTER, JM_BF16, 4, 1.5, COLUMN_ROWS);
