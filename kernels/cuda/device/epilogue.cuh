// How sums become results. All arithmetic is a Program's: the built-in one, or one from host/codegen.c. It
// takes runs of W neighbouring sums, each once:
//
//     Program::Inputs<Sum, W> inputs;
//     Program::load(at, inputs); // early, to hide the latency
//     Program::store(at, inputs, sums);
//
// The cursor `at` has the run's job, batch, row and col; `count`, of its elements that lie in the result;
// DOWN, if it goes down a column; and spot(view), which loads and stores as a Spot does. A main loop calls
// finish() of one of the epilogue_*.cuh, which differ only in how they move elements.
#pragma once

#include "kernels/cuda/device/view.cuh"

template <class Sum, int W> INLINE Run<Sum, W> add_runs(Run<Sum, W> x, const Run<Sum, W> &y) {
#pragma unroll
    for (int i = 0; i < W; i++)
        x.at[i] = add(x.at[i], y.at[i]);
    return x;
}

// For a job that is sliced along K: adds the earlier slices' sums, and keeps the total if more are to come.
template <class Place, class Sum, int W>
INLINE Run<Sum, W> carry_sums(const device_job &job, const Place &carry, int count, Run<Sum, W> sums) {
    if (job.resumes)
        sums = add_runs(carry.template load<Sum, W>(count), sums);
    carry.store(job.suspends ? count : 0, sums);
    return sums;
}

// Leaves 16-bit floats as they are, for widen_fetched(), so that nothing has to wait for the loads yet.
template <class Sum, int W, class Place> INLINE Run<Sum, W> fetch_sums(const Place &from, int count) {
    if (from.type == TYPE_CODE<Sum>)
        return from.template load<Sum, W>(count);
    if constexpr (IS_SAME<Sum, f32>) {
        if (from.type == JM_BF16 || from.type == JM_F16)
            return bit_cast<Run<Sum, W>>(convert_run<u32>(from.template load<u16, W>(count)));
    }
    Run<Sum, W> run = {};
#pragma unroll 1
    for (int i = 0; i < W; i++)
        shift_in(run, i < count ? load_any<Sum>(from.data, from.type, from.offset_of(i)) : Sum{});
    return run;
}

template <class Sum, int W> INLINE Run<Sum, W> widen_fetched(Run<Sum, W> run, int type) {
    if constexpr (IS_SAME<Sum, f32>) {
        if (type == JM_BF16) {
#pragma unroll
            for (f32 &x : run.at)
                x = widen(bf16{u16(bit_cast<u32>(x))});
        } else if (type == JM_F16) {
#pragma unroll
            for (f32 &x : run.at)
                x = widen(f16{u16(bit_cast<u32>(x))});
        }
    }
    return run;
}

template <class Sum, int W, class Place> INLINE void store_sums(const Place &to, int count, Run<Sum, W> run) {
    if (to.type == TYPE_CODE<Sum>)
        return to.store(count, run);
    if constexpr (IS_SAME<Sum, f32>) {
        if (to.type == JM_BF16)
            return to.store(count, convert_run<bf16>(run));
        if (to.type == JM_F16)
            return to.store(count, convert_run<f16>(run));
    }
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        store_any(to.data, to.type, to.offset_of(i), run.at[0]);
        shift_in(run, Sum{});
    }
}

// A real factor scales each part by itself, so an infinite part does not make the other NaN.
template <class Sum, int W> INLINE Run<Sum, W> scale_run(const u64 *factor_parts, Run<Sum, W> run) {
#pragma unroll
    for (int i = 0; i < W; i++) {
        Sum &x = run.at[i];
        if constexpr (IS_COMPLEX<Sum>) {
            using Part = decltype(Sum::re);
            Sum factor = {bit_cast<Part>(factor_parts[0]), bit_cast<Part>(factor_parts[1])};
            x = factor_parts[1] == NO_IMAGINARY_PART
                    ? Sum{multiply(factor.re, x.re), multiply(factor.re, x.im)}
                    : multiply(factor, x);
        } else {
            x = multiply(bit_cast<Sum>(factor_parts[0]), x);
        }
    }
    return run;
}

// d = alpha*acc + beta*c. The types of c and d are known only at run time: the common ones move in runs, and
// the rest share one rolled loop, which keeps kernels small.
struct BuiltInProgram {
    static constexpr bool IS_BUILT_IN = true;
    static constexpr u32 VIEWS_USED = 1 << VIEW_D | 1 << VIEW_C;

    template <class Sum, int W> using Inputs = Run<Sum, W>;

    template <class At, class Sum, int W> static INLINE void load(const At &at, Run<Sum, W> &c) {
        if (at.job.adds_c)
            c = fetch_sums<Sum, W>(at.spot(VIEW_C), at.count);
    }

    template <class At, class Sum, int W>
    static INLINE void store(const At &at, const Run<Sum, W> &c, const Run<Sum, W> &sums) {
        Run<Sum, W> result = scale_run(at.job.scalars, sums);
        if (at.job.adds_c)
            result =
                add_runs(result, scale_run(at.job.scalars + 2, widen_fetched(c, at.job.views[VIEW_C].type)));
        store_sums(at.spot(VIEW_D), at.count, result);
    }

    // The same results, for an epilogue that knows d's type, and that the job is real and has no c.
    template <class To, bool ALPHA_IS_ONE = false, class Sum, int W>
    static INLINE Run<To, W> results(u64 alpha, const Run<Sum, W> &sums) {
        return convert_run<To>(ALPHA_IS_ONE ? sums : scale_run(&alpha, sums));
    }
};

#ifdef GENERATED_PROGRAM
#include "kernels/cuda/device/operations.cuh"
#include "program.h"
#else
using Program = BuiltInProgram;
#endif
