// Batches of matrices that would fill only a corner of a tile: a thread for each element of the result.
#include "kernels/cuda/device/epilogue_direct.cuh"

template <class Stored> INLINE void tiny_products(const device_job &job) {
    using Sum = decltype(widen(Stored{}));
    u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    u32 col = index % u32(job.n), row = index / u32(job.n) % u32(job.m);
    u32 batch = index / u32(job.n) / u32(job.m);
    if (batch >= job.batch_count)
        return;

    const view &a = job.views[VIEW_A], &b = job.views[VIEW_B];
    const Stored *matrix_a = reinterpret_cast<const Stored *>(a.data) + batch_offset(job, a, batch);
    const Stored *matrix_b = reinterpret_cast<const Stored *>(b.data) + batch_offset(job, b, batch);
    Run<Sum, 1> sum = {};
#pragma unroll 4
    for (s64 k = 0; k < job.k; k++)
        sum.at[0] = multiply_add(widen(matrix_a[element_offset(a, row, k)]),
                                 widen(matrix_b[element_offset(b, k, col)]), sum.at[0]);
    DirectEpilogue(job, batch).finish(row, col, sum);
}

#define ENTRY(name, Stored)                                                                          \
    extern "C" __global__ void __launch_bounds__(256) name(const __grid_constant__ device_job job) { \
        tiny_products<Stored>(job);                                                                  \
    }

#ifndef __CUDACC_RTC__
ENTRY(tiny_f64, f64)
ENTRY(tiny_f32, f32)
ENTRY(tiny_f16, f16)
ENTRY(tiny_bf16, bf16)
#endif
