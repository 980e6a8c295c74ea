// A warp's sums, and the joining of the parts of a tile that was split along K. Warps join without waiting
// for each other.
#pragma once

#include "kernels/cuda/abi/tiling.h"
#include "kernels/cuda/device/view.cuh"

INLINE u32 lane_index() {
    return threadIdx.x % 32;
}

INLINE u32 shared_address(const void *pointer) {
    return u32(__cvta_generic_to_shared(pointer));
}

// DOWN x ACROSS blocks of 16 x 8, as every matrix instruction lays them out: of each block's four values, a
// lane has columns 2 * (lane % 4) and the next, in row lane / 4 and then in the row eight below.
template <class T, int DOWN_BLOCKS, int ACROSS_BLOCKS> struct Sums {
    using Type = T;
    static constexpr int DOWN = DOWN_BLOCKS, ACROSS = ACROSS_BLOCKS, ROWS = DOWN * 16, COLS = ACROSS * 8;

    T at[DOWN][ACROSS * 4];

    INLINE void clear() {
#pragma unroll
        for (int i = 0; i < DOWN * ACROSS * 4; i++)
            at[i / (ACROSS * 4)][i % (ACROSS * 4)] = 0;
    }
};

template <int OPERATION> struct Known { static constexpr int VALUE = OPERATION; };

// Calls action(Known<OPERATION>()) for the one of the listed operations that is asked for. Only inner loops
// are compiled for each, which keeps kernels few.
template <int OPERATION, int... OTHERS, class Action> INLINE void dispatch(u32 operation, Action action) {
    if constexpr (sizeof...(OTHERS) > 0) {
        if (operation != OPERATION)
            return dispatch<OTHERS...>(operation, action);
    }
    action(Known<OPERATION>());
}

// A kernel that is compiled for one program is compiled for one operation too, which is quicker.
constexpr int ANY_OPERATION = -1;

#define WITH_FLAGS(operation) operation, operation + FLAG_B, operation + FLAG_A, operation + FLAG_A + FLAG_B

// Leaves this part's sums in the workspace. The warp that arrives last gets the total, added in the order of
// K whatever the order of arrival, and true. `slot` numbers the warps of all split tiles.
template <class Sums> INLINE bool join_parts(Sums &sums, const tiling &tiling, u32 slot, u32 part) {
    using T = typename Sums::Type;
    constexpr int W = 16 / sizeof(T), PER_ROW = Sums::ACROSS * 4 / W, WORDS = Sums::DOWN * PER_ROW;
    uint4 *parts = reinterpret_cast<uint4 *>(tiling.partials) + u64(slot) * tiling.parts * WORDS * 32;
    parts += lane_index();
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
        Run<T, W> run;
#pragma unroll
        for (int j = 0; j < W; j++)
            run.at[j] = sums.at[i / PER_ROW][i % PER_ROW * W + j];
        *reinterpret_cast<Run<T, W> *>(parts + (part * WORDS + i) * 32) = run;
    }
    __syncwarp();
    u32 earlier = 0;
    if (lane_index() == 0) // the counter wraps to zero at the last arrival
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(earlier)
                     : "l"(tiling.counters + slot), "r"(tiling.parts - 1)
                     : "memory");
    __syncwarp();
    if (__shfl_sync(~0u, earlier, 0) != tiling.parts - 1)
        return false;
    sums.clear();
    constexpr int AT_ONCE = WORDS < 8 ? 8 / WORDS : 1;
#pragma unroll AT_ONCE
    for (u32 left = tiling.parts; left > 0; left--, parts += WORDS * 32) {
#pragma unroll
        for (int i = 0; i < WORDS; i++) {
            Run<T, W> run = bit_cast<Run<T, W>>(__ldcg(parts + i * 32));
#pragma unroll
            for (int j = 0; j < W; j++) {
                T &sum = sums.at[i / PER_ROW][i % PER_ROW * W + j];
                sum = add(sum, run.at[j]);
            }
        }
    }
    return true;
}
