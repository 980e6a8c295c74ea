// The tiled product for every GPU from sm_75: a block of two rows of warps takes one span of work, copying
// tiles into a ring of swizzled stages. An Engine gives:
//
//     WIDTH                                   of a tile
//     sums                                    the warp's Sums
//     load<OPERATION>(operands, a, b, fragment)  takes a quarter of a stage, from the warp's rows and columns
//     add<OPERATION>(operands, fragment)         adds their product to the sums
//     run(operation, loop)                    calls loop.multiply<OPERATION>(engine) for that operation
#include "kernels/cuda/device/copier.cuh"
#include "kernels/cuda/device/dmma.cuh"
#include "kernels/cuda/device/epilogue_staged.cuh"

template <int OPERATION> constexpr bool IS_B_TRANSPOSED = OPERATION < OPERATION_TF32 &&OPERATION &FLAG_B;

template <class Engine> struct Loop {
    using Sums = decltype(Engine::sums);
    static constexpr int HEIGHT = 2 * Sums::ROWS, WIDTH = Engine::WIDTH, THREADS = PORTABLE_THREADS(WIDTH);
    static constexpr int A_BYTES = HEIGHT * K_BLOCK_BYTES, STAGE_BYTES = A_BYTES + WIDTH * K_BLOCK_BYTES;

    const struct tiling &tiling;
    const device_job &job;
    struct span span;
    struct corner corner;
    u32 shared;

    static INLINE u32 warp_row() {
        return threadIdx.x / 32 % 2 * Sums::ROWS;
    }
    static INLINE u32 warp_col() {
        return threadIdx.x / 64 * Sums::COLS;
    }

    template <int EXTENT, bool TRANSPOSED> INLINE auto copier(int view, u32 first, u32 size, u32 tile) const {
        const operand_layout &layout = tiling.operands[view];
        return Copier<EXTENT, THREADS, TRANSPOSED>(
            layout, batch_place(tiling, job, corner.batch, layout.batch_strides), first, size,
            span.first_k_block * K_BLOCK_BYTES,
            min((span.first_k_block + span.k_blocks) * K_BLOCK_BYTES, tiling.depth), tile);
    }

    // The copies are spread among the multiplications, and each fragment is loaded during the one before it.
    template <int OPERATION> INLINE void multiply(Engine &engine) {
        auto a = copier<HEIGHT, false>(VIEW_A, corner.row, tiling.rows, shared);
        auto b = copier<WIDTH, IS_B_TRANSPOSED<OPERATION>>(VIEW_B, corner.col, tiling.cols, shared + A_BYTES);
        auto copy = [&](u32 stage_offset, int fragment) {
            a.copy(stage_offset, fragment);
            b.copy(stage_offset, fragment);
            if (fragment == FRAGMENTS - 1)
                end_copies();
        };
        u32 filled = 0, used = 0;
#pragma unroll 1
        for (; filled < (STAGES - 1) * STAGE_BYTES; filled += STAGE_BYTES)
#pragma unroll
            for (int fragment = 0; fragment < FRAGMENTS; fragment++)
                copy(filled, fragment);
        typename Engine::Fragment fragments[2];
        auto load = [&](int fragment) {
            engine.template load<OPERATION>(fragments[fragment % 2],
                                            shared + used + warp_row() * K_BLOCK_BYTES,
                                            shared + used + A_BYTES + warp_col() * K_BLOCK_BYTES, fragment);
        };
        await_copies<STAGES - 2>();
        load(0);
#pragma unroll 1
        for (u32 k_block = 0; k_block < span.k_blocks; k_block++) {
#pragma unroll
            for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
                if (fragment + 1 < FRAGMENTS)
                    load(fragment + 1);
                copy(filled, fragment);
                if (fragment + 1 == FRAGMENTS) {
                    filled = used;
                    used = used + STAGE_BYTES < STAGES * STAGE_BYTES ? used + STAGE_BYTES : 0;
                    await_copies<STAGES - 2>();
                    load(0);
                }
                engine.template add<OPERATION>(fragments[fragment % 2], fragment);
            }
        }
        await_copies<0>(); // the stages become the warps' staging
    }
};

template <class T, int N> struct Mma {
    static constexpr int WIDTH = N;
    using Sums = ::Sums<T, 4, 8>;
    Sums sums;

    struct Fragment {
        u32 a[Sums::DOWN][4], b[Sums::ACROSS / 2][4];
    };

    template <int OPERATION> static INLINE void load(Fragment &operands, u32 a, u32 b, int fragment) {
        constexpr bool TRANSPOSED = IS_B_TRANSPOSED<OPERATION>;
        u32 lane = lane_index();
        a += swizzled(lane % 16, lane / 16 * 16);
        b += TRANSPOSED ? swizzled(lane % 16, lane / 16 * 16)
                        : swizzled(lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16);
#pragma unroll
        for (int i = 0; i < Sums::DOWN; i++) {
            constexpr int SIXTEEN_LINES = 16 * K_BLOCK_BYTES;
            load_matrices<false>(operands.a[i], (a ^ fragment * 32) + i * SIXTEEN_LINES);
            load_matrices<TRANSPOSED>(operands.b[i], TRANSPOSED ? (b ^ i * 32) + fragment * SIXTEEN_LINES
                                                                : (b ^ fragment * 32) + i * SIXTEEN_LINES);
        }
    }

    template <int OPERATION> INLINE void add(Fragment &operands, int) {
#pragma unroll
        for (int i = 0; i < Sums::DOWN; i++) {
            round_operands<OPERATION>(operands.a[i]);
            round_operands<OPERATION>(operands.b[i]);
        }
        // Back and forth, so that neighbouring instructions always share an operand.
#pragma unroll
        for (int i = 0; i < Sums::DOWN; i++)
#pragma unroll
            for (int turn = 0; turn < Sums::ACROSS; turn++) {
                int j = i % 2 ? Sums::ACROSS - 1 - turn : turn;
                mma<OPERATION - IS_B_TRANSPOSED<OPERATION> * FLAG_B>(&sums.at[i][4 * j], operands.a[i],
                                                                     &operands.b[j / 2][j % 2 * 2]);
            }
    }

    INLINE void run(u32 operation, Loop<Mma> &loop) {
        auto multiply = [&](auto known) { loop.template multiply<known.VALUE>(*this); };
        if constexpr (IS_INTEGER<T>)
            dispatch<WITH_FLAGS(OPERATION_INT8)>(operation, multiply);
        else if constexpr (HAS_AMPERE)
            dispatch<OPERATION_BF16, OPERATION_BF16 + FLAG_B, OPERATION_F16, OPERATION_F16 + FLAG_B,
                     OPERATION_TF32>(operation, multiply);
        else
            dispatch<OPERATION_F16, OPERATION_F16 + FLAG_B>(operation, multiply);
    }
};

template <class T, int N> struct Dmma {
    static constexpr int WIDTH = N;
    Sums<T, N / 32, N / 16> sums;

    using Fragment = DmmaFragment<decltype(sums)>;

    template <int> static INLINE void load(Fragment &operands, u32 a, u32 b, int fragment) {
        operands.load(TileReader<T, false>(a, 0, 0), TileReader<T, false>(b, 0, 0), fragment);
    }

    template <int> INLINE void add(const Fragment &operands, int) {
        if constexpr (HAS_AMPERE)
            operands.template add_to<false>(sums);
    }

    INLINE void run(u32, Loop<Dmma> &loop) {
        loop.template multiply<OPERATION_F64>(*this);
    }
};

// f32 on the ordinary cores, with the sums laid out as the matrix instructions have them.
template <class T, int N> struct Ffma {
    static constexpr int WIDTH = N;
    using Sums = ::Sums<T, N / 32, N / 16>;
    Sums sums;

    static INLINE Run<T, 4> read(u32 address) {
        return *static_cast<const Run<T, 4> *>(__cvta_shared_to_generic(address));
    }

    // There are no registers for loading ahead.
    struct Fragment {
        u32 a, b;
    };

    template <int> static INLINE void load(Fragment &operands, u32 a, u32 b, int) {
        operands = {a, b};
    }

    template <int> INLINE void add(const Fragment &operands, int fragment) {
        u32 lane = lane_index(), a = operands.a, b = operands.b;
#pragma unroll 1
        for (u32 byte = fragment * 32; byte < fragment * 32 + 32; byte += 16) {
            Run<T, 4> from_a[2 * Sums::DOWN];
#pragma unroll
            for (int i = 0; i < 2 * Sums::DOWN; i++)
                from_a[i] = read(a + i * 8 * K_BLOCK_BYTES + swizzled(lane / 4, byte));
#pragma unroll
            for (int j = 0; j < 2 * Sums::ACROSS; j++) {
                Run<T, 4> from_b = read(b + j / 2 * 8 * K_BLOCK_BYTES + swizzled(lane % 4 * 2 + j % 2, byte));
#pragma unroll
                for (int k = 0; k < 4; k++)
#pragma unroll
                    for (int i = 0; i < 2 * Sums::DOWN; i++) {
                        T &sum = sums.at[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
                        sum = fma(from_a[i].at[k], from_b.at[k], sum);
                    }
            }
        }
        if (fragment == FRAGMENTS - 1)
            __syncthreads(); // the next copies go to this stage
    }

    INLINE void run(u32, Loop<Ffma> &loop) {
        loop.template multiply<OPERATION_F32>(*this);
    }
};

template <class Sum, class Engine, u32 ACCESS = ACCESS_DOWN, int OPERATION = ANY_OPERATION>
INLINE void portable_product(const tiling &tiling, const device_job &job) {
    extern __shared__ __align__(1024) char shared[];
    span span = span_at(&tiling, blockIdx.x);
    corner corner = corner_of(&tiling, span.tile);
    Loop<Engine> loop = {tiling, job, span, corner, shared_address(shared)};
    corner.row += loop.warp_row();
    corner.col += loop.warp_col();
    Engine engine;
    engine.sums.clear();
    engine.run(OPERATION == ANY_OPERATION ? int(tiling.operation) : OPERATION, loop);

    u32 warp = threadIdx.x / 32, slot = (span.tile - tiling.whole_tiles) * (loop.THREADS / 32) + warp;
    if (corner.row >= tiling.rows || corner.col >= tiling.cols)
        return;
    if (blockIdx.x >= tiling.whole_tiles && !join_parts(engine.sums, tiling, slot, span.part))
        return;
    StagedEpilogue<Sum, ACCESS>{tiling, job, shared + warp * STAGING_BYTES}.finish(corner, engine.sums);
}

#define ENTRY(name, Sum, Engine, T, width, ...)                                                          \
    extern "C" __global__ void __launch_bounds__(PORTABLE_THREADS(width), 256 / PORTABLE_THREADS(width)) \
        name(const __grid_constant__ struct tiling tiling, const __grid_constant__ device_job job) {     \
        portable_product<Sum, Engine<T, width>, ##__VA_ARGS__>(tiling, job);                             \
    }

#ifndef __CUDACC_RTC__
ENTRY(Mma_f32_128, f32, Mma, f32, 128)
ENTRY(Mma_c64_128, c64, Mma, f32, 128)
ENTRY(Mma_s32_128, s32, Mma, s32, 128)
ENTRY(Ffma_f32_128, f32, Ffma, f32, 128)
ENTRY(Ffma_c64_128, c64, Ffma, f32, 128)
#if HAS_AMPERE
ENTRY(Mma_f32_256, f32, Mma, f32, 256)
ENTRY(Dmma_f64_64, f64, Dmma, f64, 64)
ENTRY(Dmma_c128_64, c128, Dmma, f64, 64)
#endif
#endif
