// One M x N tile of a small bf16 or f16 product. All threads load, by cp.async, since a job has no tensor
// map. Each of the first M / 16 warps sums 16 rows: by wgmma on Hopper and by mma.sync elsewhere, from the
// same shared layout.
#pragma once

#include "kernels/cuda/abi/small.h"
#include "kernels/cuda/device/mma.cuh"
#include "kernels/cuda/device/wgmma.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int SMALL_SHARED = SMALL_HOPPER_SHARED;
#else
constexpr int SMALL_SHARED = SMALL_PORTABLE_SHARED;
#endif

// A stage holds 64 of K, in swizzled lines of 128 bytes. A line runs along K, or, if the operand is
// transposed, along 64 rows of a or columns of b; 64 such lines then make a box.
enum { HALF_DEPTH = 64, HALF_LINE = 128, STAGING_PAD = 8 };

// Each thread brings one 16-byte chunk of every 32nd line. What lies past an edge becomes zero.
struct HalfLoader {
    const u16 *next;
    int pitch, lines_left, along_left;
    bool transposed;

    INLINE HalfLoader(const char *data, int outer_stride, int depth_stride, int first, int count, int k) {
        transposed = depth_stride != 1;
        pitch = transposed ? depth_stride : outer_stride;
        int line = threadIdx.x / 8 + (transposed ? 0 : first),
            along = threadIdx.x % 8 * 8 + (transposed ? first : 0);
        next = reinterpret_cast<const u16 *>(data) + s64(line) * pitch + along;
        lines_left = (transposed ? k : count) - line;
        along_left = (transposed ? count : k) - along;
    }

    template <int EXTENT> INLINE void load(u32 tile) {
        u32 to = tile + swizzled(threadIdx.x / 8, threadIdx.x % 8 * 16);
        int box_lines = transposed ? 0 : 64, box_along = transposed ? 64 : 0;
#pragma unroll
        for (int i = 0; i < EXTENT / 32; i++) {
            int line = i % 2 * 32 + i / 2 * box_lines, along = i / 2 * box_along;
            int bytes = line < lines_left ? 2 * min(max(along_left - along, 0), 8) : 0;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + i * 32 * HALF_LINE),
                         "l"(next + (line * pitch + along)), "r"(bytes)
                         : "memory");
        }
        next += transposed ? HALF_DEPTH * pitch : HALF_DEPTH;
        lines_left -= transposed ? HALF_DEPTH : 0;
        along_left -= transposed ? 0 : HALF_DEPTH;
    }
};

// The shuffle tells the compiler that a warp stays together.
template <int M> INLINE bool has_rows() {
    return M == SMALL_THREADS / 2 || __shfl_sync(~0u, threadIdx.x / 128, 0) == 0;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <int M, int N, int OPERATION, class Meanwhile>
INLINE void multiply_stage(f32 (&sums)[N / 2], u32 a, u32 b, Meanwhile meanwhile) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (!has_rows<M>())
        return meanwhile();
    a += threadIdx.x / 128 * 64 * HALF_LINE;
    pin(sums);
    wgmma_begin();
#pragma unroll
    for (int fragment = 0; fragment < 4; fragment++)
        wgmma<N, OPERATION>(sums, describe<(OPERATION & FLAG_A) != 0, 64>(place_of(a), fragment),
                            describe<(OPERATION & FLAG_B) != 0, N>(place_of(b), fragment), 1);
    wgmma_commit();
    meanwhile();
    wgmma_wait<0>();
    pin(sums);
}
#else
template <int M, int N, int OPERATION, class Meanwhile>
INLINE void multiply_stage(f32 (&sums)[N / 2], u32 a, u32 b, Meanwhile meanwhile) {
    __syncthreads();
    meanwhile();
    if (has_rows<M>())
        multiply_warp_rows<OPERATION>(sums, a, b, HALF_DEPTH);
}
#endif

template <int M, int N> struct HalfTile {
    static constexpr int A_BYTES = M * HALF_LINE, STAGE_BYTES = A_BYTES + N * HALF_LINE;
    static constexpr int STAGES = SMALL_SHARED / STAGE_BYTES < 6 ? SMALL_SHARED / STAGE_BYTES : 6;
    static_assert(STAGES >= 3 && M * (N + STAGING_PAD) * 4 <= SMALL_SHARED, "too little shared memory");

    HalfLoader a, b;
    u32 shared;
    int k_blocks, requested = 0;
    f32 sums[N / 2] = {};

    INLINE HalfTile(const small_job &job, int row, int col, char *memory)
        : a(job.matrices[0].data, job.matrices[0].row_stride, job.matrices[0].col_stride, row, job.m, job.k),
          b(job.matrices[1].data, job.matrices[1].col_stride, job.matrices[1].row_stride, col, job.n, job.k),
          shared(__cvta_generic_to_shared(memory)), k_blocks((job.k - 1) / HALF_DEPTH + 1) {}

    INLINE u32 stage(u32 k_block) const {
        return shared + k_block % STAGES * STAGE_BYTES;
    }

    INLINE void request_stage() {
        if (requested < k_blocks) {
            a.load<M>(stage(requested));
            b.load<N>(stage(requested) + A_BYTES);
        }
        requested++;
        asm volatile("cp.async.commit_group;" ::: "memory");
    }

    template <int OPERATION> INLINE void run_as(int operation) {
        if (operation != OPERATION)
            return;
#pragma unroll 1
        for (int k_block = 0; k_block < k_blocks; k_block++) {
            asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
            multiply_stage<M, N, OPERATION>(sums, stage(k_block), stage(k_block) + A_BYTES,
                                            [&] { request_stage(); });
        }
    }

    template <int FIRST> INLINE void run_layouts(int operation) {
        run_as<FIRST>(operation);
        run_as<FIRST + FLAG_A>(operation);
        run_as<FIRST + FLAG_B>(operation);
        run_as<FIRST + FLAG_A + FLAG_B>(operation);
    }

    // Leaves the sums in `staging`, which overlays the stages, in rows of N + STAGING_PAD.
    INLINE void run(int type, f32 *staging) {
#pragma unroll 1
        while (requested < STAGES - 1)
            request_stage();
        int operation = (type == JM_BF16 ? OPERATION_BF16 : OPERATION_F16) + a.transposed * FLAG_A +
                        b.transposed * FLAG_B;
        run_layouts<OPERATION_BF16>(operation);
        run_layouts<OPERATION_F16>(operation);
        __syncthreads();
        if (!has_rows<M>())
            return;
        f32 *first = staging + (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * (N + STAGING_PAD) +
                     threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < N / 2; i += 2)
            *reinterpret_cast<float2 *>(first + i / 2 % 2 * 8 * (N + STAGING_PAD) +
                                        i / 4 * 8) = {sums[i], sums[i + 1]};
    }
};
