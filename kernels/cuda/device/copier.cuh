// Copies of the factors' tiles into a ring of swizzled stages, for GPUs that have no TMA.
#pragma once

#include "kernels/cuda/device/mma.cuh"

constexpr int STAGES = PORTABLE_STAGES(__CUDA_ARCH__ / 10);
constexpr int FRAGMENTS = 4, WORDS_IN_LINE = K_BLOCK_BYTES / 16;

// Copies a 16-byte word, or else writes zeros.
INLINE void copy_word(u32 to, const char *from, bool is_inside) {
#if HAS_AMPERE
    asm volatile("{ .reg .pred outside; setp.eq.b32 outside, %2, 0;"
                 "cp.async.cg.shared.global [%0], [%1], 16, outside; }" ::"r"(to),
                 "l"(from), "r"(u32(is_inside))
                 : "memory");
#else
    *static_cast<uint4 *>(__cvta_shared_to_generic(to)) =
        is_inside ? *reinterpret_cast<const uint4 *>(from) : uint4{};
#endif
}

INLINE void end_copies() {
#if HAS_AMPERE
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int PENDING> INLINE void await_own_copies() {
#if HAS_AMPERE
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

template <int PENDING> INLINE void await_copies() {
    await_own_copies<PENDING>();
    __syncthreads();
}

// A thread's share of a factor's tiles: one word of every few lines. A transposed tile has 16-bit elements,
// in boxes of 64 x 64 with a line for each K. Lines are whole words, and all that lies past an edge is zero.
template <int EXTENT, int THREADS, bool TRANSPOSED> struct Copier {
    static constexpr int BOX = K_BLOCK_BYTES / 2, WORDS = TRANSPOSED ? EXTENT / 8 : WORDS_IN_LINE;
    static constexpr int LINES_AT_ONCE = THREADS / WORDS, COPIES = EXTENT * WORDS_IN_LINE / THREADS;

    const char *from;
    s64 pitch;
    u32 to;
    s32 lines_left, bytes_left; // from this thread's next word

    // The tile starts at `first` of `size` rows or columns, and takes the bytes of K from `start` to `end`.
    INLINE Copier(const operand_layout &layout, u32 matrix, u32 first, u32 size, u32 start, u32 end, u32 tile)
        : pitch(layout.pitch * LINES_AT_ONCE) {
        u32 line = threadIdx.x / WORDS, byte = threadIdx.x % WORDS * 16;
        to = tile + swizzled(byte / K_BLOCK_BYTES * BOX + line, byte % K_BLOCK_BYTES);
        line += TRANSPOSED ? start / 2 : first;
        s64 offset = byte + (TRANSPOSED ? s64(first) * 2 : start);
        from = layout.data + matrix * layout.matrix_pitch + line * layout.pitch + offset;
        lines_left = (TRANSPOSED ? end / 2 : size) - line;
        bytes_left = TRANSPOSED ? min(size - first, EXTENT) * 2 - byte : end - start - byte;
    }

    // Every fragment must be copied, in order.
    INLINE void copy(u32 stage_offset, int fragment) {
        s32 lines = bytes_left > 0 ? lines_left : 0;
#pragma unroll
        for (int i = fragment * COPIES / FRAGMENTS; i < (fragment + 1) * COPIES / FRAGMENTS; i++) {
            copy_word(to + stage_offset + i * LINES_AT_ONCE * K_BLOCK_BYTES, from, i * LINES_AT_ONCE < lines);
            from += TRANSPOSED || i + 1 < COPIES ? pitch : K_BLOCK_BYTES - (COPIES - 1) * pitch;
            asm("" : "+l"(from)); // or the compiler keeps an address for each copy, and runs out of registers
        }
        if (fragment == FRAGMENTS - 1)
            (TRANSPOSED ? lines_left : bytes_left) -= TRANSPOSED ? BOX : K_BLOCK_BYTES;
    }
};
