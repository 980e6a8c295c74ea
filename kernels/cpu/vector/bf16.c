/* bf16 on AVX-512 BF16. Like AMX, its instruction treats denormals as zero. */
#include "kernels/cpu/vector/vector.h"

/* The first `bytes` of the sums, as a store rounds them: none is a denormal, which this would flush too. */
INLINE void store_rounded(char *to, vector sums, int bytes) {
    const __m512 values = (__m512)sums;
    __m256i rounded;
    sums = _mm512_mask_mov_epi32(sums, _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q),
                                 _mm512_set1_epi32(F32_NAN));
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(sums));
    _mm256_mask_storeu_epi16(to, 0xffff >> (VECTOR_BYTES - bytes) / 4, rounded);
}

#define ROUNDS_SUMS true
#include "kernels/cpu/vector/column.h"

INLINE vector add_bf16(vector sum, vector a, vector b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

TILE_OR_COLUMN(multiply_bf16, add_bf16)

const struct microkernel avx512_bf16 =
    OUTER_MICROKERNEL(multiply_bf16, STYLE_OUTER, JM_BF16, 4, 1.5, COLUMN_ROWS);
