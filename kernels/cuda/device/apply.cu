// A program with no product. Each thread loads STEPS runs of W elements before it computes any, which keeps
// enough bytes in flight to fill the memory bus. Built ahead of time, it is a plain copy of Bits.
#include "kernels/cuda/abi/apply.h"
#include "kernels/cuda/device/epilogue.cuh"

#ifdef GENERATED_PROGRAM
template <class Bits, int W> struct Step {
    Program::Inputs<f32, W> inputs;

    INLINE void load(const Cursor &at, u32) {
        Program::load(at, inputs);
    }
    INLINE void store(const Cursor &at, u32) const {
        Program::store(at, inputs, Run<f32, W>{});
    }
};
constexpr u32 VIEWS_USED = Program::VIEWS_USED;
#else
template <class Bits, int W> struct Step {
    Run<Bits, W> run;

    INLINE void load(const Cursor &at, u32 target) {
        run = (target ? at.spot(0) : at.spot(1)).load<Bits, W>(at.count);
    }
    INLINE void store(const Cursor &at, u32 target) const {
        (target ? at.spot(1) : at.spot(0)).store(at.count, run);
    }
};
constexpr u32 VIEWS_USED = 3;
#endif

template <int W, class Action>
INLINE void at_step(const device_job &job, const apply_grid &grid, int step, int steps, Action act) {
    u32 lanes = 1 << grid.lanes_shift, lines = APPLY_THREADS >> grid.lanes_shift;
    u32 down = blockIdx.x / grid.blocks_across, across = blockIdx.x - down * grid.blocks_across;
    u32 line = (grid.steps_down ? down * steps + step : down) * lines + (threadIdx.x >> grid.lanes_shift);
    u32 run = (grid.steps_down ? across : across * steps + step) * lanes + (threadIdx.x & (lanes - 1));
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
    act(Cursor{job, matrices, batch, line - batch * u32(job.m), col, job.n - col < W ? int(job.n - col) : W,
               false});
}

template <class Bits, int W, int STEPS> INLINE void apply(const device_job &job, const apply_grid &grid) {
    Step<Bits, W> steps[STEPS];
#pragma unroll
    for (int i = 0; i < STEPS; i++)
        at_step<W>(job, grid, i, STEPS, [&](const Cursor &at) { steps[i].load(at, grid.target); });
#pragma unroll
    for (int i = 0; i < STEPS; i++)
        at_step<W>(job, grid, i, STEPS, [&](const Cursor &at) { steps[i].store(at, grid.target); });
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
