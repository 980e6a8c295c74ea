// The mma.sync instruction, and the loading of its operands from swizzled tiles.
#pragma once

#include "kernels/cuda/abi/tiling.h"
#include "kernels/cuda/device/element.cuh"

#if __CUDA_ARCH__ >= 800
#define HAS_AMPERE 1
#else
#define HAS_AMPERE 0
#endif

// Four matrices of 8 lines x 16 bytes; each lane names one line.
template <bool TRANSPOSES> INLINE void load_matrices(u32 (&words)[4], u32 line) {
#define LOAD_MATRICES(option)                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])             \
                 : "r"(line)                                                                  \
                 : "memory")
    if constexpr (TRANSPOSES)
        LOAD_MATRICES(".trans");
    else
        LOAD_MATRICES("");
#undef LOAD_MATRICES
}

// 16 x 8 sums from 32 bytes of K. Turing's instructions are smaller, and it lacks bf16 and tf32.
template <int OPERATION, class T> INLINE void mma(T *sums, const u32 (&a)[4], const u32 *b) {
#define MMA(operation, kind, types)                                            \
    if constexpr (OPERATION == (operation))                                    \
        asm("mma.sync.aligned.m16n8" types                                     \
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])       \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#if HAS_AMPERE
#define MMA_INT8(flags, types) MMA(OPERATION_INT8 + (flags), "+r", "k32.row.col.s32" types ".s32")
    MMA(OPERATION_BF16, "+f", "k16.row.col.f32.bf16.bf16.f32")
    MMA(OPERATION_F16, "+f", "k16.row.col.f32.f16.f16.f32")
    MMA(OPERATION_TF32, "+f", "k8.row.col.f32.tf32.tf32.f32")
#else
#define MMA_INT8(flags, types)                                                                      \
    if constexpr (OPERATION == OPERATION_INT8 + (flags))                                            \
        for (int i = 0; i < 4; i++)                                                                 \
            asm("mma.sync.aligned.m8n8k16.row.col.s32" types ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" \
                : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])                                  \
                : "r"(a[i]), "r"(b[i / 2]));
    if constexpr (OPERATION == OPERATION_F16)
        for (int i = 0; i < 2; i++)
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6},"
                "{%0, %1, %2, %3};"
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
#endif
    MMA_INT8(0, ".s8.s8")
    MMA_INT8(FLAG_B, ".s8.u8")
    MMA_INT8(FLAG_A, ".u8.s8")
    MMA_INT8(FLAG_A + FLAG_B, ".u8.u8")
#undef MMA_INT8
#undef MMA
}

// The instruction would truncate.
template <int OPERATION, int COUNT> INLINE void round_operands(u32 (&words)[COUNT]) {
#if HAS_AMPERE
    if constexpr (OPERATION == OPERATION_TF32)
#pragma unroll
        for (u32 &word : words)
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(bit_cast<f32>(word)));
#endif
}

// Four 8 x 8 blocks of the 16 x 16 at (outer, depth): the second is 8 further out, and the third 8 deeper.
template <bool TRANSPOSED> INLINE void load_blocks(u32 (&blocks)[4], u32 tile, u32 outer, u32 depth) {
    u32 lane = threadIdx.x % 32;
    outer += lane & 8;
    depth += lane / 16 * 8;
    load_matrices<TRANSPOSED>(
        blocks, tile + (TRANSPOSED ? swizzled(outer / 64 * 64 + depth + lane % 8, outer % 64 * 2)
                                   : swizzled(outer + lane % 8, depth * 2)));
}

// Adds the product of a warp's 16 rows of a and all of b, in one stage of 16-bit elements.
template <int OPERATION, int SUMS>
INLINE void multiply_warp_rows(f32 (&sums)[SUMS], u32 a, u32 b, int depth) {
#pragma unroll 1
    for (int k = 0; k < depth; k += 16) {
        u32 from_a[4], from_b[4];
        load_blocks<(OPERATION & FLAG_A) != 0>(from_a, a, threadIdx.x / 32 * 16, k);
#pragma unroll
        for (int i = 0; i < SUMS / 4; i++) {
            if (i % 2 == 0)
                load_blocks<(OPERATION & FLAG_B) != 0>(from_b, b, i * 8, k);
            const u32 halves[] = {from_b[i % 2], from_b[i % 2 + 2]};
            mma<OPERATION & ~(FLAG_A | FLAG_B)>(sums + 4 * i, from_a, halves);
        }
    }
}
