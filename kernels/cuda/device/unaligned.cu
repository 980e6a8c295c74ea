// 16-bit products whose factors are read element by element, so that nothing need be repacked. A block takes
// one tile, and each of its warps 16 rows.
#include "kernels/cuda/abi/unaligned.h"
#include "kernels/cuda/device/epilogue_staged.cuh"
#include "kernels/cuda/device/mma.cuh"
#include "kernels/cuda/device/overlap.cuh"

constexpr int SIDE = UNALIGNED_SIDE, WARPS = UNALIGNED_THREADS / 32, TILE_BYTES = SIDE * K_BLOCK_BYTES;

// A lane brings two neighbours from every fourth line of a factor's tile. What lies past an edge is zero.
struct PairLoader {
    const u16 *next;
    s32 pitch, lines_left, along_left;
    bool transposed;
    u16 pairs[SIDE / WARPS][2];

    INLINE PairLoader(const tiling &tiling, const device_job &job, u32 batch, int view, u32 first, u32 size)
        : pitch(tiling.operands[view].pitch / 2), transposed(tiling.operands[view].transposed) {
        s32 line = threadIdx.x / 32 + (transposed ? 0 : first),
            along = lane_index() * 2 + (transposed ? first : 0);
        next = reinterpret_cast<const u16 *>(job.views[view].data) +
               batch_place(tiling, job, batch, job.views[view].batch_strides) + s64(line) * pitch + along;
        lines_left = (transposed ? s32(job.k) : size) - line;
        along_left = (transposed ? size : s32(job.k)) - along;
    }

    INLINE void load() {
        const s32 lines[] = {along_left > 0 ? lines_left : 0, along_left > 1 ? lines_left : 0};
#pragma unroll
        for (int i = 0; i < SIDE / WARPS; i++) {
#pragma unroll
            for (int j = 0; j < 2; j++)
                pairs[i][j] = i * WARPS < lines[j] ? __ldca(next + j) : 0;
            next += WARPS * pitch;
            asm("" : "+l"(next)); // or the compiler keeps an offset for each line, and runs out of registers
        }
        next += transposed ? 0 : SIDE - SIDE * pitch;
        lines_left -= transposed ? SIDE : 0;
        along_left -= transposed ? 0 : SIDE;
    }

    INLINE void store(char *tile) const {
#pragma unroll
        for (int i = 0; i < SIDE / WARPS; i++)
            *reinterpret_cast<u32 *>(tile + swizzled(threadIdx.x / 32 + i % 2 * WARPS, lane_index() * 4) +
                                     i / 2 * 2 * WARPS * K_BLOCK_BYTES) = bit_cast<u32>(pairs[i]);
    }
};

template <u32 ACCESS = ACCESS_DOWN>
INLINE void unaligned_product(const tiling &tiling, const device_job &job) {
    static_assert(WARPS * STAGING_BYTES <= 2 * TILE_BYTES, "the tiles become the warps' staging");
    __shared__ __align__(1024) char tiles[2 * TILE_BYTES];
    corner corner = corner_of(&tiling, blockIdx.x);
    PairLoader a(tiling, job, corner.batch, VIEW_A, corner.row, tiling.rows);
    PairLoader b(tiling, job, corner.batch, VIEW_B, corner.col, tiling.cols);
    corner.row += threadIdx.x / 32 * BOX_ROWS;
    Sums<f32, 1, SIDE / 8> sums;
    sums.clear();
    await_earlier_kernels();

    // Each K block is loaded while the one before it is multiplied.
#pragma unroll 1
    for (s32 k = -SIDE; k < s32(job.k); k += SIDE) {
        if (k >= 0) {
            a.store(tiles);
            b.store(tiles + TILE_BYTES);
            __syncthreads();
        }
        if (k + SIDE < s32(job.k)) {
            a.load();
            b.load();
        }
        if (k >= 0 && corner.row < tiling.rows)
            dispatch<WITH_FLAGS(OPERATION_BF16), WITH_FLAGS(OPERATION_F16)>(
                tiling.operation, [&](auto known) {
                    multiply_warp_rows<known.VALUE>(sums.at[0], shared_address(tiles),
                                                    shared_address(tiles) + TILE_BYTES,
                                                    min(s32(job.k) - k, SIDE));
                });
        __syncthreads();
    }
    if (corner.row < tiling.rows)
        StagedEpilogue<f32, ACCESS>{tiling, job, tiles + threadIdx.x / 32 * STAGING_BYTES}.finish(corner,
                                                                                                  sums);
}

#define ENTRY(name, ...)                                                                             \
    extern "C" __global__ void __launch_bounds__(UNALIGNED_THREADS, UNALIGNED_BLOCKS)                \
        name(const __grid_constant__ struct tiling tiling, const __grid_constant__ device_job job) { \
        unaligned_product<__VA_ARGS__>(tiling, job);                                                 \
    }

#ifndef __CUDACC_RTC__
ENTRY(unaligned_f32)
#endif
