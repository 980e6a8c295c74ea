// The f64 tensor instructions, on swizzled tiles of f64 or f32 in shared memory.
#pragma once

#include "kernels/cuda/device/sums.cuh"

enum { DMMA_DEPTH = 16 };

// Where a tile has the element at (row or column, k). A transposed tile is square boxes with a line for each
// K. The offset of a sum of indices that share no bits is the XOR of their offsets.
template <class T, bool TRANSPOSED> INLINE u32 tile_offset(u32 index, u32 k) {
    constexpr u32 LINE = K_BLOCK_BYTES / sizeof(T);
    return TRANSPOSED ? swizzled(index / LINE * LINE + k, index % LINE * sizeof(T))
                      : swizzled(index, k * sizeof(T));
}

// A lane's view of a tile. Most of each address is a constant, so that few registers go on addresses.
template <class T, bool TRANSPOSED> struct TileReader {
    u32 own;

    INLINE TileReader(u32 tile, u32 first, u32 first_k)
        : own(tile + tile_offset<T, TRANSPOSED>(first + lane_index() / 4,
                                                first_k + scattered_k(lane_index() % 4, 0))) {}

    INLINE f64 read(int index, int fragment) const {
        u32 offset = tile_offset<T, TRANSPOSED>(index, scattered_k(0, fragment));
        return *static_cast<const T *>(
            __cvta_shared_to_generic((own ^ offset % 1024) + offset / 1024 * 1024));
    }
};

// 16 x 8 sums from four values of K.
template <bool IS_HOPPER> INLINE void dmma(f64 *sums, const f64 (&a)[2], f64 b) {
    if constexpr (IS_HOPPER) {
        asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, "
            "%3};"
            : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
            : "d"(a[0]), "d"(a[1]), "d"(b));
    } else {
#pragma unroll
        for (int half = 0; half < 2; half++)
            asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
                : "d"(a[half]), "d"(b));
    }
}

// A warp's operands for four values of K.
template <class Sums> struct DmmaFragment {
    static constexpr int DEPTH = 4;
    f64 a[Sums::DOWN][2], b[Sums::ACROSS];

    template <class ReaderA, class ReaderB>
    INLINE void load(const ReaderA &from_a, const ReaderB &from_b, int fragment) {
#pragma unroll
        for (int i = 0; i < Sums::DOWN * 2; i++)
            a[i / 2][i % 2] = from_a.read(i * 8, fragment);
#pragma unroll
        for (int j = 0; j < Sums::ACROSS; j++)
            b[j] = from_b.read(j * 8, fragment);
    }

    template <bool IS_HOPPER> INLINE void add_to(Sums &sums) const {
#pragma unroll
        for (int j = 0; j < Sums::ACROSS; j++)
#pragma unroll
            for (int i = 0; i < Sums::DOWN; i++)
                dmma<IS_HOPPER>(&sums.at[i][4 * j], a[i], b[j]);
    }
};

// The same for eight values, on Hopper. The sums make half as many trips through the registers, which saves
// power.
template <class Sums> struct DoubleFragment {
    static constexpr int DEPTH = 8;
    DmmaFragment<Sums> first, second;

    template <class ReaderA, class ReaderB>
    INLINE void load(const ReaderA &from_a, const ReaderB &from_b, int fragment) {
        first.load(from_a, from_b, 2 * fragment);
        second.load(from_a, from_b, 2 * fragment + 1);
    }

    template <bool> INLINE void add_to(Sums &sums) const {
#pragma unroll
        for (int j = 0; j < Sums::ACROSS; j++)
#pragma unroll
            for (int i = 0; i < Sums::DOWN; i++) {
                f64 *to = &sums.at[i][4 * j];
                asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
                    "{%8, %9}, {%0, %1, %2, %3};"
                    : "+d"(to[0]), "+d"(to[1]), "+d"(to[2]), "+d"(to[3])
                    : "d"(first.a[i][0]), "d"(first.a[i][1]), "d"(second.a[i][0]), "d"(second.a[i][1]),
                      "d"(first.b[j]), "d"(second.b[j]));
            }
    }
};
