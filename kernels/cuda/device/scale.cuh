// The built-in program, d = alpha*acc + beta*c. The types of c and d are known only at run time: the common
// ones move in runs, and the rest share one rolled loop, which keeps kernels small.
#pragma once

#include "kernels/cuda/device/view.cuh"

// Where a run of an operand starts.
struct Spot {
    char *data;
    int type;
    s64 offset, step;

    INLINE s64 offset_of(int i) const {
        return offset + i * step;
    }
    template <class T> INLINE T *first() const {
        return reinterpret_cast<T *>(data) + offset;
    }
    template <class T, int W> INLINE Run<T, W> load(int count) const {
        return load_run<W>(first<T>(), step, count);
    }
    template <class T, int W> INLINE void store(int count, const Run<T, W> &run) const {
        store_run(first<T>(), step, count, run);
    }
};

// Moves every element one place down, so that a rolled loop needs no run-time index into registers.
template <class T, int W> INLINE void shift_in(Run<T, W> &run, T last) {
#pragma unroll
    for (int i = 1; i < W; i++)
        run.at[i - 1] = run.at[i];
    run.at[W - 1] = last;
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

template <class Sum, int W> INLINE Run<Sum, W> load_sums(const Spot &from, int count) {
    return widen_fetched(fetch_sums<Sum, W>(from, count), from.type);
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

template <class Sum, int W> INLINE Run<Sum, W> add_runs(Run<Sum, W> x, const Run<Sum, W> &y) {
#pragma unroll
    for (int i = 0; i < W; i++)
        x.at[i] = add(x.at[i], y.at[i]);
    return x;
}
