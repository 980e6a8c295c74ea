// Copies operands that a tiled kernel cannot read as they lie. One launch does both a and b.
#include "kernels/cuda/abi/repack.h"
#include "kernels/cuda/device/overlap.cuh"
#include "kernels/cuda/device/view.cuh"

INLINE s64 along(const repack_axis &axis, u32 index) {
    return (index >> axis.shift) * axis.stride + (index & ((1 << axis.shift) - 1));
}

INLINE f32 nearest_tf32(f32 x) {
    return bit_cast<f32>((bit_cast<u32>(x) + 0x1000) & ~0x1fffu);
}

// An infinity goes in the low half, beside a high half of 1, so that only a real zero turns it into NaN.
INLINE void split(f32 x, f32 &high, f32 &low) {
    high = nearest_tf32(x);
    if (!isfinite(high))
        high = bit_cast<f32>(bit_cast<u32>(x) & ~0x1fffu);
    low = nearest_tf32(x - high);
    if (!isfinite(x)) {
        high = copysignf(1, x);
        low = x != x ? bit_cast<f32>(0x7fc00000) : x;
    }
}

template <int MODE, class T, int W> INLINE void store_word(char *line, u32 word, const Run<T, W> &run) {
    if constexpr (MODE == REPACK_SPLIT) {
        Run<f32, W> high, low;
#pragma unroll
        for (int i = 0; i < W; i++)
            split(bit_cast<f32>(run.at[i]), high.at[i], low.at[i]);
        uint4 *to = reinterpret_cast<uint4 *>(line) + word / 2 * 4 + word % 2;
        to[0] = bit_cast<uint4>(high);
        to[2] = bit_cast<uint4>(low);
    } else if constexpr (MODE >= REPACK_E4M3) {
        using Bytes = Run<typename Either<MODE == REPACK_E4M3, e4m3, e5m2>::Type, W>;
        reinterpret_cast<uint4 *>(line)[word] = bit_cast<uint4>(convert_run<f16>(bit_cast<Bytes>(run)));
    } else {
        reinterpret_cast<uint4 *>(line)[word] = bit_cast<uint4>(run);
    }
}

// Elements past the end of K are zero.
template <int W, class T> INLINE Run<T, W> load_word(const repack &repack, const T *line, u32 word) {
    u32 first = word * W;
    const T *from = line + along(repack.k, first);
    Run<T, W> run;
#pragma unroll
    for (int i = 0; i < W; i++)
        run.at[i] = first + i < repack.k.size ? from[along(repack.k, i)] : T(0);
    return run;
}

// No branch comes between a thread's loads, so they are all under way together.
template <class T, int W>
INLINE void load_words(Run<T, W> (&runs)[REPACK_WORDS], const repack &repack, const T *line, u32 first) {
    u32 shift = repack.thread_shift;
    bool is_whole = (first + ((REPACK_WORDS - 1) << shift) + 1) * W <= repack.k.size && repack.k.shift == 0;
    is_whole = __all_sync(__activemask(), is_whole);
    const T *from = line + first * W * repack.k.stride;
    if (is_whole && is_wide<W>(from, repack.k.stride, W)) {
#pragma unroll
        for (int i = 0; i < REPACK_WORDS; i++)
            runs[i] = load_wide<W>(from + (i * W << shift));
    } else if (is_whole) {
#pragma unroll
        for (int i = 0; i < REPACK_WORDS * W; i++)
            runs[i / W].at[i % W] = from[((i / W * W << shift) + i % W) * repack.k.stride];
    } else {
#pragma unroll
        for (int i = 0; i < REPACK_WORDS; i++)
            runs[i] = load_word<W>(repack, line, first + (i << shift));
    }
}

template <class T, int W> INLINE void arrange_complex(const repack &repack, u32 line, Run<T, W> &run) {
    constexpr T SIGN = T(1) << (8 * sizeof(T) - 1);
    bool second = line & repack.paired;
    u32 negated = repack.negated >> 2 * second;
#pragma unroll
    for (int i = 0; i < W; i += 2) {
        T even = run.at[i], odd = run.at[i + 1];
        run.at[i] = (second ? odd : even) ^ (negated & 1 ? SIGN : 0);
        run.at[i + 1] = (second ? even : odd) ^ (negated & 2 ? SIGN : 0);
    }
}

template <int MODE, class T> INLINE void repack_block(const repack &repack, u32 block) {
    constexpr int W = MODE >= REPACK_E4M3 ? 8 : 16 / sizeof(T);
    u32 shift = repack.thread_shift, words = repack.pitch / (MODE == REPACK_SPLIT ? 32 : 16);
    u32 line = divide(&block, &repack.blocks_along_k) * (REPACK_THREADS >> shift) + (threadIdx.x >> shift);
    u32 first = (block * REPACK_WORDS << shift) + threadIdx.x % (1 << shift);
    bool is_spare = line >= repack.lines;
    char *to = repack.to + line * repack.pitch;
    u32 matrix = divide(&line, &repack.matrix_lines);
    const T *from = reinterpret_cast<const T *>(repack.from) + along(repack.line, line >> repack.paired);
#pragma unroll 1
    for (int i = repack.batch_rank - 1; i >= 0; i--) {
        u32 outer = divide(&matrix, &repack.batch_sizes[i]);
        from += matrix * repack.batch_strides[i];
        matrix = outer;
    }
    await_earlier_kernels();
    if (is_spare)
        return;
    Run<T, W> runs[REPACK_WORDS];
    load_words(runs, repack, from, first);
#pragma unroll
    for (int i = 0; i < REPACK_WORDS; i++) {
        if (sizeof(T) > 1 && repack.negated)
            arrange_complex(repack, line, runs[i]);
        if (first + (i << shift) < words)
            store_word<MODE>(to, first + (i << shift), runs[i]);
    }
}

INLINE void repack_either(const repacks &both) {
    bool is_second = blockIdx.x >= both.of[0].blocks;
    const repack &repack = both.of[is_second];
    u32 block = blockIdx.x - (is_second ? both.of[0].blocks : 0);
    switch (repack.mode) {
    case REPACK_1_BYTE:
        return repack_block<REPACK_1_BYTE, u8>(repack, block);
    case REPACK_2_BYTES:
        return repack_block<REPACK_2_BYTES, u16>(repack, block);
    case REPACK_4_BYTES:
        return repack_block<REPACK_4_BYTES, u32>(repack, block);
    case REPACK_8_BYTES:
        return repack_block<REPACK_8_BYTES, u64>(repack, block);
    case REPACK_SPLIT:
        return repack_block<REPACK_SPLIT, u32>(repack, block);
    case REPACK_E4M3:
        return repack_block<REPACK_E4M3, u8>(repack, block);
    case REPACK_E5M2:
        return repack_block<REPACK_E5M2, u8>(repack, block);
    }
}

#define ENTRY(name)                                                 \
    extern "C" __global__ void __launch_bounds__(REPACK_THREADS, 3) \
        name(const __grid_constant__ repacks both) {                \
        repack_either(both);                                        \
    }

#ifndef __CUDACC_RTC__
ENTRY(repack_operands)
#endif
