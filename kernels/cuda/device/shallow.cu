// f32 products with K up to 16, whose cost is all in writing the result. A sector that two stores each write
// a part of costs more than two whole ones, so blocks shift their columns to match the alignment of their
// rows. A thread keeps its columns of b in registers, and the block's rows of a wait in shared memory.
#include "kernels/cuda/abi/shallow.h"
#include "kernels/cuda/device/epilogue_direct.cuh"

using Line = Run<f32, SHALLOW_DEPTH>;

INLINE Line load_line(const view &factor, s64 offset, s64 stride, int depth) {
    return load_run<SHALLOW_DEPTH>(reinterpret_cast<const f32 *>(factor.data) + offset, stride, depth);
}

INLINE void shallow_product(const shallow &cover, const device_job &job) {
    __shared__ Line from_a[SHALLOW_ROWS];
    u32 across = blockIdx.x, phase = divide(&across, &cover.blocks_across);
    u32 down = divide(&phase, &cover.period), batch = divide(&down, &cover.blocks_down);
    u32 period = cover.period.value, top = down * cover.rows * period + phase;
    if (top >= job.m)
        return;
    u32 rows = min(cover.rows, (u32(job.m) - top - 1) / period + 1);

    const view &a = job.views[VIEW_A], &b = job.views[VIEW_B], &output = job.views[cover.output];
    s64 start = batch_offset(job, output, batch) + top * output.row_stride;
    u32 shift = u32(u64(output.data) + start * cover.output_size) & (cover.alignment - 1);
    s64 end = s64(across * blockDim.x + threadIdx.x + 1) * SHALLOW_RUN - shift / cover.output_size;
    s64 col = end > SHALLOW_RUN ? end - SHALLOW_RUN : 0, left = (end < job.n ? end : job.n) - col;
    int count = left > 0 ? int(left) : 0;

    s64 matrix_a = batch_offset(job, a, batch), matrix_b = batch_offset(job, b, batch);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < rows; i += blockDim.x)
        from_a[i] = load_line(a, matrix_a + (top + i * period) * a.row_stride, a.col_stride, job.k);
    Run<Line, SHALLOW_RUN> from_b = {};
#pragma unroll 1
    for (int i = 0; i < SHALLOW_RUN; i++)
        shift_in(from_b,
                 load_line(b, matrix_b + (col + i) * b.col_stride, b.row_stride, i < count ? job.k : 0));
    __syncthreads();
    if (count == 0)
        return;

    // K is never sliced, so the program is called directly, and its loads go before the arithmetic.
    DirectEpilogue epilogue(job, batch);
#pragma unroll 1
    for (u32 i = 0, row = top; i < rows; i++, row += period) {
        DirectCursor at = {job, epilogue.matrices, batch, row, col, count};
        Program::Inputs<f32, SHALLOW_RUN> inputs = {};
        Program::load(at, inputs);
        Line line = from_a[i];
        Run<f32, SHALLOW_RUN> sums = {};
#pragma unroll
        for (int k = 0; k < SHALLOW_DEPTH; k++)
#pragma unroll
            for (int j = 0; j < SHALLOW_RUN; j++)
                sums.at[j] = fma(line.at[k], from_b.at[j].at[k], sums.at[j]);
        Program::store(at, inputs, sums);
    }
}

#define ENTRY(name)                                                                           \
    extern "C" __global__ void __launch_bounds__(SHALLOW_THREADS, 4)                          \
        name(const __grid_constant__ shallow cover, const __grid_constant__ device_job job) { \
        shallow_product(cover, job);                                                          \
    }

#ifndef __CUDACC_RTC__
ENTRY(shallow_f32)
#endif
