// Makes many small copies in one launch. Either side may be pinned host memory.
#include "kernels/cuda/abi/moves.h"
#include "kernels/cuda/device/element.cuh"
#include "kernels/cuda/device/overlap.cuh"

// The ring of pinned memory is reused, and an overlapped launch may find its old bytes in L1.
template <class Word> INLINE void move_words(const move &move, u32 first, u32 step) {
    u32 row_words = move.row_words, count = move.rows * row_words;
    for (u32 word = first; word < count; word += step) {
        u32 row = word / row_words, column = word - row * row_words;
        reinterpret_cast<Word *>(move.to + row * move.to_stride)[column] =
            __ldcg(reinterpret_cast<const Word *>(move.from + row * move.from_stride) + column);
    }
}

INLINE void move_listed(const moves &list) {
    const move &move = list.of[blockIdx.x / list.blocks_each];
    u32 first = blockIdx.x % list.blocks_each * MOVE_THREADS + threadIdx.x,
        step = list.blocks_each * MOVE_THREADS;
    await_earlier_kernels();
    if (move.word_shift == 4)
        move_words<uint4>(move, first, step);
    else if (move.word_shift == 2)
        move_words<u32>(move, first, step);
    else
        move_words<u8>(move, first, step);
}

#define ENTRY(name)                                                                                       \
    extern "C" __global__ void __launch_bounds__(MOVE_THREADS) name(const __grid_constant__ moves list) { \
        move_listed(list);                                                                                \
    }

#ifndef __CUDACC_RTC__
ENTRY(move_rows)
#endif
