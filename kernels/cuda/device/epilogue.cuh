// How a product's sums reach memory. For each matrix of the batch, a kernel makes an Epilogue and hands it
// every sum once, in runs of W neighbours in a row (W = 1, 2, 4, 8 or 16):
//
//     Epilogue<f32> epilogue(job, batch);
//     auto inputs = epilogue.load<8>(row, col);     // early, and several at once, to hide the latency
//     epilogue.store(row, col, inputs, sums);       // or both: epilogue.finish(row, col, sums)
//
// Runs may cross or lie past the edges. Neighbouring lanes should hold neighbouring runs, and a kernel should
// loop over its runs rather than unroll many calls, since each call is the whole program.
// With `down`, runs go down a column instead, so that a warp's accesses coalesce at any alignment. No operand
// may then be VNNI-packed.
#pragma once

#include "kernels/cuda/device/scale.cuh"

// One run, and the operands' matrices that it lies in.
struct Cursor {
    const device_job &job;
    const s64 (&matrices)[JOB_VIEWS];
    s64 batch, row, col;
    int count;
    bool down;

    INLINE s64 row_of(int i) const {
        return down ? row + i : row;
    }
    INLINE s64 col_of(int i) const {
        return down ? col : col + i;
    }
    INLINE Spot spot(int index) const {
        const view &operand = job.views[index];
        return {operand.data, operand.type, matrices[index] + element_offset(operand, row, col),
                down ? operand.row_stride : operand.col_stride};
    }
    template <class T, int W> INLINE Run<T, W> load(int index) const {
        return spot(index).load<T, W>(count);
    }
    template <class T, int W> INLINE void store(int index, const Run<T, W> &run) const {
        spot(index).store(count, run);
    }
};

#ifdef GENERATED_PROGRAM
#include "kernels/cuda/device/operations.cuh"
#include "program.h"
#else
struct Program {
    static constexpr bool IS_BUILT_IN = true;
    static constexpr u32 VIEWS_USED = 1 << VIEW_D | 1 << VIEW_C;

    template <class Sum, int W> struct Inputs { Run<Sum, W> c; };

    template <class At, class Sum, int W> static INLINE void load(const At &at, Inputs<Sum, W> &in) {
        if (at.job.adds_c)
            in.c = fetch_sums<Sum, W>(at.spot(VIEW_C), at.count);
    }

    template <class At, class Sum, int W>
    static INLINE void store(const At &at, const Inputs<Sum, W> &in, const Run<Sum, W> &sums) {
        Run<Sum, W> result = scale_run(at.job.scalars, sums);
        if (at.job.adds_c)
            result = add_runs(result,
                              scale_run(at.job.scalars + 2, widen_fetched(in.c, at.job.views[VIEW_C].type)));
        store_sums(at.spot(VIEW_D), at.count, result);
    }
};
#endif

// Sum is f32, f64, s32, s64, u64, c64 or c128. `job` should be a const __grid_constant__ parameter.
template <class Sum> struct Epilogue {
    template <int W> using Inputs = Program::Inputs<Sum, W>;

    const device_job &job;
    s64 batch;
    bool down;
    s64 matrices[JOB_VIEWS];

    INLINE Epilogue(const device_job &job, s64 batch, bool down = false)
        : job(job), batch(batch), down(down) {
#pragma unroll
        for (int i = 0; i < JOB_VIEWS; i++)
            matrices[i] = Program::VIEWS_USED >> i & 1 ? batch_offset(job, job.views[i], batch) : 0;
    }

    template <int W> INLINE Cursor cursor(s64 row, s64 col) const {
        s64 left = down ? (col < job.n ? job.m - row : 0) : (row < job.m ? job.n - col : 0);
        return {job, matrices, batch, row, col, left >= W ? W : left > 0 ? int(left) : 0, down};
    }

    template <int W> INLINE Inputs<W> load(s64 row, s64 col) const {
        Inputs<W> inputs = {};
        Cursor at = cursor<W>(row, col);
        if (at.count > 0 && !job.suspends)
            Program::load(at, inputs);
        return inputs;
    }

    template <int W> INLINE void store(s64 row, s64 col, const Inputs<W> &inputs, Run<Sum, W> sums) const {
        Cursor at = cursor<W>(row, col);
        if (at.count == 0)
            return;
        if (job.resumes | job.suspends) {
            Sum *carried = reinterpret_cast<Sum *>(job.carry) + (batch * job.m + row) * job.carry_pitch + col;
            s64 step = down ? job.carry_pitch : 1;
            if (job.resumes)
                sums = add_runs(load_run<W>(carried, step, at.count), sums);
            if (job.suspends)
                return store_run(carried, step, at.count, sums);
        }
        Program::store(at, inputs, sums);
    }

    template <int W> INLINE void finish(s64 row, s64 col, const Run<Sum, W> &sums) const {
        store(row, col, load<W>(row, col), sums);
    }
};
