// A program with no product. Each thread loads ROUNDS runs of W elements before it computes any, which keeps
// enough bytes in flight to fill the memory bus. Built ahead of time, it is a plain copy of Bits.
#include "kernels/cuda/abi/apply.h"
#include "kernels/cuda/device/epilogue_direct.cuh"
#include "kernels/cuda/device/overlap.cuh"

struct CopyProgram {
    static constexpr u32 VIEWS_USED = 3;
    template <class Bits, int W> using Inputs = Run<Bits, W>;

    u32 target;

    template <class Bits, int W> INLINE void load(const DirectCursor &at, Run<Bits, W> &run) const {
        run = (target ? at.spot(0) : at.spot(1)).load<Bits, W>(at.count);
    }
    template <class Run> INLINE void store(const DirectCursor &at, const Run &run, const Run &) const {
        (target ? at.spot(1) : at.spot(0)).store(at.count, run);
    }
};

template <u32 VIEWS_USED, int W, class Action>
INLINE void at_round(const device_job &job, const apply_grid &grid, int round, int rounds, Action act) {
    u32 lanes = 1 << grid.lanes_shift, lines = APPLY_THREADS >> grid.lanes_shift;
    u32 down = blockIdx.x / grid.blocks_across, across = blockIdx.x - down * grid.blocks_across;
    u32 line = (grid.goes_down ? down * rounds + round : down) * lines + (threadIdx.x >> grid.lanes_shift);
    u32 run = (grid.goes_down ? across : across * rounds + round) * lanes + (threadIdx.x & (lanes - 1));
    s64 col = s64(run) * W;
    if (line >= grid.lines || col >= job.n)
        return;

    u32 batch = 0;
    s64 matrices[JOB_VIEWS] = {};
    if (job.batch_count > 1) {
        batch = line / u32(job.m);
#pragma unroll
        for (int i = 0; i < JOB_VIEWS; i++)
            if (VIEWS_USED >> i & 1)
                matrices[i] = batch_offset(job, job.views[i], batch);
    }
    int count = job.n - col < W ? int(job.n - col) : W;
    act(DirectCursor{job, matrices, batch, line - batch * u32(job.m), col, count});
}

// The count wraps to zero at the last block. Each fence follows a barrier, and so covers its whole block's
// stores.
INLINE void ring_when_all_end(const apply_grid &grid) {
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    __threadfence();
    if (gridDim.x > 1) {
        if (atomicInc(grid.ended, gridDim.x - 1) != gridDim.x - 1)
            return;
        __threadfence();
    }
    *static_cast<volatile u64 *>(grid.bell.word) = grid.bell.ticket;
}

template <class Bits, int W, int ROUNDS> INLINE void apply(const device_job &job, const apply_grid &grid) {
#ifdef GENERATED_PROGRAM
    Program program;
#else
    CopyProgram program = {grid.target};
#endif
    typename decltype(program)::template Inputs<Bits, W> inputs[ROUNDS];
    await_earlier_kernels();
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        at_round<program.VIEWS_USED, W>(job, grid, i, ROUNDS,
                                        [&](const DirectCursor &at) { program.load(at, inputs[i]); });
#pragma unroll
    for (int i = 0; i < ROUNDS; i++)
        at_round<program.VIEWS_USED, W>(job, grid, i, ROUNDS,
                                        [&](const DirectCursor &at) { program.store(at, inputs[i], {}); });
    if (grid.bell.word)
        ring_when_all_end(grid);
}

#define ENTRY(name, ...)                                                                        \
    extern "C" __global__ void __launch_bounds__(APPLY_THREADS)                                 \
        name(const __grid_constant__ device_job job, const __grid_constant__ apply_grid grid) { \
        apply<__VA_ARGS__>(job, grid);                                                          \
    }

#ifndef __CUDACC_RTC__
ENTRY(copy_1, u8, 16, 2)
ENTRY(copy_2, u16, 8, 2)
ENTRY(copy_4, u32, 4, 2)
ENTRY(copy_8, u64, 2, 2)
ENTRY(copy_16, c128, 1, 2)
#endif
