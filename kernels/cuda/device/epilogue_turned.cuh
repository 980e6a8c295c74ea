// The epilogue of a warp whose Sums are those of the transposed product. They turn in shared memory, some of
// the result's rows at a time, and go on as runs along those rows.
#pragma once

#include "kernels/cuda/abi/narrow.h"
#include "kernels/cuda/device/epilogue_direct.cuh"
#include "kernels/cuda/device/sums.cuh"

template <class Sums> struct TurnedEpilogue {
    static constexpr int ROWS = Sums::COLS, COLS = Sums::ROWS;
    static constexpr int CHUNK_ROWS = ROWS < TURNING_ROWS(COLS) ? ROWS : TURNING_ROWS(COLS);
    static constexpr int PITCH = TURNING_BYTES(COLS) / TURNING_ROWS(COLS) / sizeof(f32);
    static constexpr int RUN = 8, RUNS = COLS / RUN, PASS_ROWS = 32 / RUNS;

    const device_job &job;
    f32 *staging; // the warp's TURNING_BYTES

    // Registers can only be indexed by constants.
    template <int TOP = 0> INLINE void write_chunk(const Sums &sums, u32 top) const {
        if (top == TOP) {
            f32 *first = staging + lane_index() % 4 * 2 * PITCH + lane_index() / 4;
#pragma unroll
            for (int down = 0; down < Sums::DOWN; down++)
#pragma unroll
                for (int i = 0; i < CHUNK_ROWS / 2; i++)
                    first[(i / 4 * 8 + i % 2) * PITCH + down * 16 + i % 4 / 2 * 8] =
                        sums.at[down][TOP / 2 + i];
        } else if constexpr (TOP + CHUNK_ROWS < ROWS) {
            write_chunk<TOP + CHUNK_ROWS>(sums, top);
        }
    }

    // The sums start at `corner` of the result, which lies inside it.
    INLINE void finish(const corner &corner, const Sums &sums) const {
        DirectEpilogue epilogue(job, corner.batch);
        u32 height = min(u32(job.m) - corner.row, ROWS), col = lane_index() % RUNS * RUN;
#pragma unroll 1
        for (u32 top = 0; top < height; top += PASS_ROWS) {
            if (top % CHUNK_ROWS == 0) {
                __syncwarp();
                write_chunk(sums, top);
                __syncwarp();
            }
            u32 row = top + lane_index() / RUNS;
            epilogue.finish(corner.row + row, corner.col + col,
                            load_wide<RUN>(staging + row % CHUNK_ROWS * PITCH + col));
        }
    }
};
