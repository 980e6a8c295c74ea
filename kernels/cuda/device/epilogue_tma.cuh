// Hopper's epilogue for d = alpha*acc, where d's rows are contiguous. A warp's sums leave in loads of two
// boxes, each 16 rows of 128 bytes. A load is packed into registers, then staged in shared memory, then sent:
// by TMA or, if d is not aligned for that, row by row. The last two loads can wait, and move on while the
// warp multiplies its next tile.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/sums.cuh"
#include "kernels/cuda/device/tma.cuh"

// Keeps the compiler from packing every load before it needs any.
template <class T> INLINE T fresh(T sum) {
    if constexpr (IS_INTEGER<T>)
        asm volatile("" : "+r"(sum));
    else
        asm volatile("" : "+f"(sum));
    return sum;
}

// Addresses made from this are worked out where they are used, not kept in registers throughout.
INLINE u32 fresh_lane_index() {
    u32 lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}

template <class Sum, class Sums> struct TmaEpilogue {
    using T = typename Sums::Type;
    static constexpr bool CAN_SEND =
        Program::IS_BUILT_IN && IS_SAME<Sum, T> && sizeof(Sum) == 4 && Sums::COLS >= 64;
    static constexpr int BOXES = STAGING_BYTES / BOX_BYTES, BOX_WORDS = BOX_BYTES / 4 / 32;

    const TensorMap &map;
    const struct tiling &tiling;
    const device_job &job;
    u32 staging;
    bool is_packed = false, is_staged = false;
    u32 matrix = 0, row = 0, col = 0, end = 0; // of what is yet to be sent
    u32 words[BOXES * BOX_WORDS] = {};

    INLINE u32 box_cols() const {
        return tiling.operands[VIEW_D].line_elements;
    }
    INLINE bool is_narrow() const {
        return !IS_INTEGER<T> && box_cols() == K_BLOCK_BYTES / 2;
    }
    INLINE bool is_busy() const {
        return is_packed || is_staged;
    }

    template <class To, bool ALPHA_IS_ONE, int FIRST> INLINE void pack_from(const Sums &sums, u64 alpha) {
        constexpr int W = 4 / sizeof(To);
#pragma unroll
        for (int i = 0, first = FIRST; i < BOXES * BOX_WORDS; i++, first += W) {
            Run<T, W> run = {};
#pragma unroll
            for (int j = 0; j < W && first < Sums::COLS / 2; j++)
                run.at[j] = fresh(sums.at[0][first + j]);
            auto results = BuiltInProgram::results<To, ALPHA_IS_ONE>(alpha, run);
            words[i] = first < Sums::COLS / 2 ? bit_cast<u32>(results) : 0;
        }
    }

    // Registers can only be indexed by constants.
    template <class To, int LOAD = 0> INLINE void pack(const Sums &sums, u64 alpha, u32 load) {
        constexpr int SUMS = BOXES * BOX_WORDS * 4 / sizeof(To);
        if constexpr ((LOAD + 1) * SUMS < Sums::COLS / 2) {
            if (load != LOAD)
                return pack<To, LOAD + 1>(sums, alpha, load);
        }
        if (sizeof(To) == 2 && bit_cast<T>(alpha) == 1)
            pack_from<To, true, LOAD * SUMS>(sums, alpha);
        else
            pack_from<To, false, LOAD * SUMS>(sums, alpha);
    }

    INLINE void stage() const {
        u32 lane = fresh_lane_index();
        await_stores();
        __syncwarp();
        if (is_narrow()) {
#pragma unroll
            for (int i = 0; i < BOXES * BOX_WORDS; i += 4)
                asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                                 staging + swizzled(lane % 16, i % BOX_WORDS * 8 + lane / 16 * 16) +
                                 i / BOX_WORDS * BOX_BYTES),
                             "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3])
                             : "memory");
        } else {
#pragma unroll
            for (int i = 0; i < BOXES * BOX_WORDS; i += 2)
                asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(
                                 staging + swizzled(lane / 4, i % BOX_WORDS / 4 * 32 + lane % 4 * 8) +
                                 i % 4 * 4 * K_BLOCK_BYTES + i / BOX_WORDS * BOX_BYTES),
                             "r"(words[i]), "r"(words[i + 1])
                             : "memory");
        }
    }

    // Each row goes out whole before the next, so that the parts of a sector reach the cache together.
    template <class Word> INLINE void copy_rows() const {
        constexpr int AT_ONCE = sizeof(Word), SPAN = 32 * sizeof(Word), WORDS = BOXES * K_BLOCK_BYTES / SPAN;
        const operand_layout &d = tiling.operands[VIEW_D];
        u32 size = is_narrow() ? 2 : 4, byte = fresh_lane_index() * sizeof(Word);
        u32 bytes = (end - col) * size, rows = min(tiling.rows - row, BOX_ROWS);
        char *to = d.data + matrix * d.matrix_pitch + row * d.pitch + u64(col) * size + byte;
#pragma unroll 1
        for (u32 top = 0; top < rows; top += AT_ONCE) {
            Word copies[AT_ONCE][WORDS];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
#pragma unroll
                for (int j = 0; j < WORDS; j++)
                    copies[i][j] = *static_cast<Word *>(__cvta_shared_to_generic(
                        staging + swizzled(top + i, byte + j * SPAN % K_BLOCK_BYTES) +
                        j * SPAN / K_BLOCK_BYTES * BOX_BYTES));
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++, to += d.pitch)
#pragma unroll
                for (int j = 0; j < WORDS; j++)
                    if (top + i < rows && byte + j * SPAN < bytes)
                        *reinterpret_cast<Word *>(to + j * SPAN) = copies[i][j];
        }
    }

    INLINE void send() {
        if (tiling.store_method == STORE_TMA) {
            publish_shared();
            __syncwarp();
            if (is_elected()) {
#pragma unroll
                for (int box = 0; box < BOXES; box++)
                    if (col + box * box_cols() < end)
                        store_box(map, col + box * box_cols(), row, matrix, staging + box * BOX_BYTES);
                commit_stores();
            }
        } else {
            __syncwarp();
            if (!IS_INTEGER<T> && tiling.store_method == STORE_HALF_WORDS)
                copy_rows<u16>();
            else
                copy_rows<u32>();
        }
        col += BOXES * box_cols();
    }

    // Moves one load on by one stage.
    INLINE void advance() {
        if (is_staged) {
            send();
        } else {
            stage();
            is_packed = false;
        }
        is_staged = !is_staged;
    }

    // The zeros tell the compiler that the registers are free.
    INLINE void drain() {
#pragma unroll 1
        while (is_busy())
            advance();
#pragma unroll
        for (u32 &word : words)
            word = 0;
    }

    // Nothing may be waiting. Afterwards, advance() or drain() must send the last loads.
    INLINE void finish(const corner &corner, const Sums &sums) {
        u64 alpha = job.scalars[0];
        matrix = batch_place(tiling, job, corner.batch, tiling.operands[VIEW_D].batch_strides);
        row = corner.row;
        col = corner.col;
        end = min(col + Sums::COLS, tiling.cols);
#pragma unroll 1
        for (u32 load = 0; corner.col + load * BOXES * box_cols() < end; load++) {
#pragma unroll 1
            while (is_packed)
                advance();
            if (!is_narrow())
                pack<T>(sums, alpha, load);
            else if constexpr (!IS_INTEGER<T>)
                job.views[VIEW_D].type == JM_BF16 ? pack<bf16>(sums, alpha, load)
                                                  : pack<f16>(sums, alpha, load);
            is_packed = true;
        }
    }
};
