// A factor's scales and zero points, on their way to the lanes that need them. Include this first, since it
// makes room for their views.
#pragma once

#ifndef JOB_VIEWS
#define JOB_VIEWS 8
#endif

#include "kernels/cuda/abi/narrow.h"
#include "kernels/cuda/device/narrow_codes.cuh"
#include "kernels/cuda/device/sums.cuh"

// A factor's type, and its struct scaling. A view of 0 is absent, and a group of 0 covers the axis.
template <class Stored, class ScaleType, int SCALES, class ZeroType, int ZEROS, u32 GROUP_K, u32 GROUP_OUTER>
struct Factor {
    using Type = Stored;
    using Scale = ScaleType;
    using Zero = ZeroType;
    static constexpr bool HAS_SCALES = SCALES, HAS_ZEROS = ZEROS;
    static constexpr bool HAS_BIAS = HAS_ZEROS && IS_CODE<Zero>; // which decoding takes off
    static constexpr bool HAS_REAL_ZEROS = HAS_ZEROS && !HAS_BIAS;
    static constexpr int SCALE_VIEW = SCALES, ZERO_VIEW = ZEROS;

    // The longest run of K, up to `most`, that lies in one group.
    static constexpr INLINE int fold(u32 most) {
        return GROUP_K && GROUP_K < most ? GROUP_K : most;
    }
    static INLINE u32 group_of(u32 k) {
        return GROUP_K ? k / GROUP_K : 0;
    }
    static INLINE u32 line_of(u32 outer) {
        return GROUP_OUTER ? outer / GROUP_OUTER : 0;
    }
};

// One matrix of scales or zero points. Offsets within it fit in 32 bits.
template <class T, int FACTOR_VIEW> struct Table {
    const T *data;
    s32 line_stride, group_stride;

    static INLINE s32 along_k(const view &from) {
        return FACTOR_VIEW == VIEW_A ? from.col_stride : from.row_stride;
    }

    INLINE Table(const tiling &tiling, const device_job &job, const view &from, u32 batch)
        : data(reinterpret_cast<const T *>(from.data) + batch_place(tiling, job, batch, from.batch_strides)),
          line_stride(FACTOR_VIEW == VIEW_A ? from.row_stride : from.col_stride),
          group_stride(along_k(from)) {}

    INLINE const T &at(u32 line, u32 group) const {
        return data[s32(line) * line_stride + s32(group) * group_stride];
    }
};

// b's, for FOLDS runs of FOLD values of K. A quad of lanes has COLUMNS columns, eight apart. Its lanes load
// different entries, which touches the fewest lines of the cache, and pass them round.
template <class B, int COLUMNS, int FOLDS, int FOLD> struct WeightScales {
    using Code = typename B::Type;
    using Scale = typename B::Scale;
    using Zero = typename B::Zero;
    using Raw = typename Word<sizeof(Scale)>::Type;
    static constexpr int ENTRIES = COLUMNS * FOLDS, SHARE = (ENTRIES + 3) / 4,
                         PER_BYTE = BITS<Zero> == 4 ? 2 : 1;

    Table<Raw, VIEW_B> scale_table;
    Table<typename Word<sizeof(Zero)>::Type, VIEW_B> zero_table;
    u32 first_column, last_column, last_k;
    u32 fetched_scales[SHARE], fetched_zeros[SHARE], biases[SHARE];
    f32 scales[SHARE], excesses[SHARE]; // the latter of real zero points, over the default

    INLINE WeightScales(const tiling &tiling, const device_job &job, const corner &warp)
        : scale_table(tiling, job, job.views[B::SCALE_VIEW], warp.batch),
          zero_table(tiling, job, job.views[B::ZERO_VIEW], warp.batch),
          first_column(warp.col + lane_index() / 4), last_column(tiling.cols - 1), last_k(job.k - 1) {
        asm("" : "+l"(scale_table.data), "+l"(zero_table.data)); // or each load adds the batch's offset
    }

    static INLINE u32 entry(int i) {
        return 4 * i + lane_index() % (ENTRIES < 4 ? ENTRIES : 4);
    }
    INLINE u32 group(int i, u32 k) const {
        return B::group_of(min(k + entry(i) % FOLDS * FOLD, last_k));
    }

    // Only starts the loads, for the runs from k on.
    INLINE void fetch(u32 k) {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            u32 line = B::line_of(min(first_column + entry(i) / FOLDS * 8, last_column));
            if constexpr (B::HAS_SCALES)
                fetched_scales[i] = __ldca(&scale_table.at(line, group(i, k)));
            if constexpr (B::HAS_ZEROS)
                fetched_zeros[i] = __ldca(&zero_table.at(line, group(i, k) / PER_BYTE));
        }
    }

    // Takes up what was fetched for k, and sends for the runs after those.
    template <class T> INLINE void advance(u32 k) {
#pragma unroll
        for (int i = 0; i < SHARE; i++) {
            if constexpr (B::HAS_SCALES)
                scales[i] = widen(bit_cast<Scale>(fetched_scales[i]));
            if constexpr (B::HAS_REAL_ZEROS)
                excesses[i] =
                    widen(bit_cast<Zero>(fetched_zeros[i])) - (1 << (BITS<Code> - 1) ^ SIGN_BIT<Code>);
            if constexpr (B::HAS_BIAS) {
                u32 zero = fetched_zeros[i] >> group(i, k) % PER_BYTE * 4 & (1 << BITS<Code>)-1;
                biases[i] = Codes<Code, T>::bias_of(zero ^ SIGN_BIT<Code>);
            }
        }
        fetch(k + FOLDS * FOLD);
    }

    template <class T> static INLINE T dealt(const T (&share)[SHARE], int column, int fold) {
        int entry = column * FOLDS + fold;
        return __shfl_sync(~0u, share[entry / 4], entry % 4, 4);
    }
    INLINE f32 scale(int column, int fold) const {
        return B::HAS_SCALES ? dealt(scales, column, fold) : 1;
    }
    INLINE u32 bias(int column, int fold) const {
        return B::HAS_BIAS ? dealt(biases, column, fold) : 0;
    }
    INLINE f32 excess(int column, int fold) const {
        return B::HAS_REAL_ZEROS ? dealt(excesses, column, fold) : 0;
    }
};
