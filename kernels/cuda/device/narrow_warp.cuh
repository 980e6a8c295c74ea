// One warp's share of a product with narrow weights, on mma.sync: b's codes or floats are decoded in
// registers, as they are stored. The product is transposed, so that eight rows of a fill an instruction.
//
// The tensor cores sum one *fold* of K, which lies within a group, and that is scaled and added in f32. A
// sum's bits therefore depend only on where K is split, whatever the tile and the kernel.
#pragma once

#include "kernels/cuda/device/narrow_scales.cuh"

#include "kernels/cuda/device/mma.cuh"

// The values of K in a stage, which has one line of 128 bytes for each column of b.
template <class B> constexpr int STAGE_DEPTH = K_BLOCK_BYTES * 8 / BITS<typename B::Type>;

// A lane has COLUMNS columns, eight apart. LinesA and LinesB know how a stage lies: their read(lines, first,
// chunk) gives this lane's eight elements of a chunk, in its quad's one of the eight lines from `first` on.
template <int ROWS, int COLUMNS, class A, class B, class LinesA, class LinesB> struct NarrowWarp {
    using TypeA = typename A::Type;
    using TypeB = typename B::Type;
    using T = Multiplied<TypeA, TypeB>;
    static constexpr int DEPTH = STAGE_DEPTH<B>;
    static constexpr int FOLD = A::fold(B::fold(DEPTH < NARROW_FOLD ? DEPTH : NARROW_FOLD)),
                         FOLDS = DEPTH / FOLD;
    static_assert(COLUMNS >= 4, "see decode()");
    static constexpr bool APART = BITS<TypeB> == 4, IS_SCALED = A::HAS_SCALES || B::HAS_SCALES;
    using Weights = Eight<TypeB, T, APART, !IS_SCALED>;
    using Inputs = Eight<TypeA, T, APART, !IS_SCALED>;
    using WarpSums = Sums<f32, (COLUMNS + 1) / 2, ROWS / 8>;

    WeightScales<B, COLUMNS, FOLDS, FOLD> scales;
    Table<typename A::Scale, VIEW_A> row_scales;
    u32 first_row, last_row;
    WarpSums sums;

    INLINE NarrowWarp(const tiling &tiling, const device_job &job, const corner &corner)
        : scales(tiling, job, corner), row_scales(tiling, job, job.views[A::SCALE_VIEW], corner.batch),
          first_row(corner.row + lane_index() % 4 * 2), last_row(tiling.rows - 1) {
        sums.clear();
    }

    // 16 columns by 8 rows. The smallest terms go first.
    static INLINE void multiply(f32 *sums, const Weights *weights, const Inputs &inputs) {
#pragma unroll
        for (int term = Weights::COUNT * Inputs::COUNT * 2 - 1; term >= 0; term--) {
            int i = term % 2 * 2, of_b = term / 2 % Weights::COUNT, of_a = term / 2 / Weights::COUNT;
            u32 from_b[4], from_a[2];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                from_b[j] = weights[j % 2].pair(i + j / 2, of_b, of_a);
                from_a[j / 2] = inputs.pair(i + j / 2, of_a, of_b);
            }
            mma<OPERATION_OF<T>>(sums, from_b, from_a);
        }
    }

    static INLINE void decode(const char *b, int chunk, const u32 *biases, Weights *weights) {
        // 4-bit codes lie as swizzled() says, and are loaded for four columns at once.
        u32 words[4], own = swizzled(lane_index(), 0) ^ chunk * 16;
#pragma unroll
        for (int i = 0; i < COLUMNS; i++) {
            if constexpr (APART) {
                int first = min(i / 4 * 4, COLUMNS - 4);
                if (i % 4 == 0)
                    load_matrices<false>(words, shared_address(b) + own + 8 * first * K_BLOCK_BYTES);
                weights[i].template decode<B::HAS_BIAS>({words[i - first]}, biases[i]);
            } else {
                weights[i].template decode<B::HAS_BIAS>(LinesB::read(b, 8 * i, chunk), biases[i]);
            }
        }
        if constexpr (COLUMNS % 2) // the last one's partner is never stored, so any registers will do
            for (u32 &pair : weights[COLUMNS].pairs[0])
                asm volatile("" : "=r"(pair));
    }

    INLINE void add_fold(const char *a, const char *b, u32 k, int fold) {
        f32 row_scale[ROWS / 4];
        if constexpr (A::HAS_SCALES)
#pragma unroll
            for (int i = 0; i < ROWS / 4; i++)
                row_scale[i] = widen(row_scales.at(A::line_of(min(first_row + i / 2 * 8 + i % 2, last_row)),
                                                   A::group_of(min(k + fold * FOLD, scales.last_k))));
        u32 biases[COLUMNS];
#pragma unroll
        for (int i = 0; i < COLUMNS; i++)
            biases[i] = scales.bias(i, fold);
        constexpr u32 ONE = Codes<TypeB, T>::UNIT;
        const Weights ones[] = {{ONE, ONE, ONE, ONE}, {ONE, ONE, ONE, ONE}};
        WarpSums partial;
        f32 row_sums[ROWS / 2] = {}; // of a, for real zero points
        partial.clear();
#pragma unroll
        for (int chunk = fold * FOLD / NARROW_CHUNK; chunk < (fold + 1) * FOLD / NARROW_CHUNK; chunk++) {
            Weights weights[2 * WarpSums::DOWN];
            decode(b, chunk, biases, weights);
#pragma unroll
            for (int row = 0; row < ROWS; row += 8) {
                Inputs inputs;
                inputs.decode(LinesA::read(a, row, chunk));
#pragma unroll
                for (int i = 0; i < COLUMNS; i += 2)
                    multiply(partial.at[i / 2] + row / 2, weights + i, inputs);
                if constexpr (B::HAS_REAL_ZEROS)
                    multiply(row_sums + row / 2, ones, inputs);
            }
        }
#pragma unroll
        for (int i = 0; i < COLUMNS; i++) {
            f32 scale = scales.scale(i, fold), excess = scales.excess(i, fold);
#pragma unroll
            for (int row = 0; row < ROWS / 4; row++) {
                int at = row / 2 * 4 + i % 2 * 2 + row % 2;
                f32 part = partial.at[i / 2][at];
                if constexpr (B::HAS_REAL_ZEROS)
                    part = fma(-excess, row_sums[at], part);
                if constexpr (A::HAS_SCALES)
                    part *= row_scale[row];
                sums.at[i / 2][at] = fma(part, scale, sums.at[i / 2][at]);
            }
        }
    }

    // b starts at the warp's first column.
    INLINE void add_stage(const char *a, const char *b, u32 k) {
#pragma unroll
        for (int fold = 0; fold < FOLDS; fold++)
            add_fold(a, b, k, fold);
    }

    INLINE void end_sums() {
#pragma unroll
        for (auto &block : sums.at)
            Codes<TypeB, T>::restore(block);
    }
};
