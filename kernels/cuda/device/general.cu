// The product kernel of last resort: a block for each 64 x 64 tile of each matrix.
#include "kernels/cuda/device/epilogue_direct.cuh"
#include "kernels/cuda/device/general_tile.cuh"

template <class Sum> INLINE void general_product(const device_job &job, u32 tiles_down, u32 tiles_across) {
    using Tile = GeneralTile<Sum, 4, 16>;
    __shared__ Tile tile;
    u32 across = blockIdx.x % tiles_across, down = blockIdx.x / tiles_across % tiles_down;
    u32 batch = blockIdx.x / tiles_across / tiles_down;

    const view &a = job.views[VIEW_A], &b = job.views[VIEW_B];
    Factor a_factor = {a.data, a.type,       job.conjugate_a != 0, s64(down) * Tile::LINES,
                       job.m,  a.row_stride, a.col_stride,         a.pack_shift,
                       0};
    Factor b_factor = {b.data,      b.type,       job.conjugate_b != 0, s64(across) * Tile::LINES,
                       job.n,       b.col_stride, b.row_stride,         0,
                       b.pack_shift};
    a_factor.data += batch_offset(job, a, batch) * element_size(a.type);
    b_factor.data += batch_offset(job, b, batch) * element_size(b.type);

    DirectEpilogue epilogue(job, batch);
    tile.multiply(a_factor, b_factor, job.k,
                  [&](s64 row, s64 col, const Run<Sum, 4> &sums) { epilogue.finish(row, col, sums); });
}

#define ENTRY(name, Sum)                                                                 \
    extern "C" __global__ void __launch_bounds__(TILE_THREADS)                           \
        name(const __grid_constant__ device_job job, u32 tiles_down, u32 tiles_across) { \
        general_product<Sum>(job, tiles_down, tiles_across);                             \
    }

#ifndef __CUDACC_RTC__
ENTRY(general_f32, f32)
ENTRY(general_f64, f64)
ENTRY(general_s32, s32)
ENTRY(general_s64, s64)
ENTRY(general_u64, u64)
ENTRY(general_c64, c64)
ENTRY(general_c128, c128)
#endif
