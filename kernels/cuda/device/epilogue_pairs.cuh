// The epilogue of a narrow tile in a short product, where only latency counts. A lane keeps the pairs of sums
// that the engine gave it, and its inputs arrive while they are multiplied. Every operand's pairs are
// aligned, and neither the job nor a tile is divided along K.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/sums.cuh"

// A count of 0 stops its store, but not its load.
struct PairSpot {
    char *data;
    s64 offset;
    bool is_broadcast;

    template <class T, int W> INLINE Run<T, W> load(int) const {
        const T *first = reinterpret_cast<const T *>(data) + offset;
        return is_broadcast ? Run<T, W>{*first, *first} : load_wide<W>(first);
    }
    template <class T, int W> INLINE void store(int count, const Run<T, W> &run) const {
        T *first = reinterpret_cast<T *>(data) + offset;
        if constexpr (sizeof run == 4) // with no branch, the pairs' arithmetic is interleaved
            asm volatile(
                "{ .reg .pred stores; setp.ne.b32 stores, %0, 0; @stores st.global.b32 [%1], %2; }" ::"r"(
                    count),
                "l"(first), "r"(bit_cast<u32>(run))
                : "memory");
        else if (count)
            store_wide(first, run);
    }
};

template <u32 ACCESS> struct PairCursor {
    static constexpr bool DOWN = false;

    const device_job &job;
    const s64 (&matrices)[JOB_VIEWS];
    u32 batch, row, col;
    int count;

    INLINE PairSpot spot(int index) const {
        const view &operand = job.views[index];
        bool is_broadcast = ACCESS >> index & 1;
        return {operand.data, matrices[index] + row * operand.row_stride + (is_broadcast ? 0 : col),
                is_broadcast};
    }
};

template <u32 ACCESS, class Sums> struct PairEpilogue {
    using Sum = typename Sums::Type;
    static_assert(Sums::DOWN == 1, "a warp has 16 rows");
    static constexpr int PAIRS = 2 * Sums::ACROSS;

    const struct tiling &tiling;
    const device_job &job;
    struct corner corner; // of the warp's sums, which may lie outside the result
    s64 matrices[JOB_VIEWS];
    Program::Inputs<Sum, 2> inputs[PAIRS];

    // A pair outside the result reads inputs from its edge, which saves a branch.
    INLINE PairCursor<ACCESS> cursor(int pair) const {
        u32 row = corner.row + lane_index() / 4 + pair % 2 * 8;
        u32 col = corner.col + lane_index() % 4 * 2 + pair / 2 * 8;
        return {job,
                matrices,
                corner.batch,
                min(row, tiling.rows - 1),
                min(col, tiling.cols - 2),
                row < tiling.rows && col < tiling.cols ? 2 : 0};
    }

    INLINE void load() {
#pragma unroll
        for (int i = 0; i < JOB_VIEWS; i++)
            if (Program::VIEWS_USED >> i & 1)
                matrices[i] = batch_place(tiling, job, corner.batch, job.views[i].batch_strides);
#pragma unroll
        for (int i = 0; i < PAIRS; i++)
            Program::load(cursor(i), inputs[i]);
    }

    INLINE void finish(const Sums &sums) const {
#pragma unroll
        for (int i = 0; i < PAIRS; i++)
            Program::store(cursor(i), inputs[i], Run<Sum, 2>{sums.at[0][2 * i], sums.at[0][2 * i + 1]});
    }
};

// In its place, for a kernel that has another epilogue.
struct NoPairs {
    const struct tiling &tiling;
    const device_job &job;
    struct corner corner;

    INLINE void load() {}
};
