// Products of many 16-bit rows with narrow weights, on wgmma. Only its first factor can come from registers,
// so the product is transposed. Blocks are persistent: one warp loads by TMA, and two groups of four warps
// each decode and multiply 64 of a tile's columns. As in narrow.cu, each fold's sums are scaled and added in
// f32, here while the other group has the tensor cores. The tallest tile has no registers for a fold's sums,
// and scales its weights instead, which rounds them.
#include "kernels/cuda/device/narrow_scales.cuh"

#include "kernels/cuda/device/epilogue_turned.cuh"
#include "kernels/cuda/device/overlap.cuh"
#include "kernels/cuda/device/tma.cuh"
#include "kernels/cuda/device/wgmma.cuh"

struct FactorMaps {
    TensorMap of[2];
};

// Shared memory holds the stages, every warp's staging, and the barriers. A stage has NARROW_FOLD values of
// K: two boxes of a, and one of b.
template <int ROWS, class Code> struct NarrowRing {
    static constexpr u32 BOX = ROWS * K_BLOCK_BYTES, LINE = NARROW_FOLD * BITS<Code> / 8;
    static constexpr u32 STAGE_BYTES = 2 * BOX + NARROW_WIDTH * LINE, STAGES = NARROW_RING / STAGE_BYTES;
    static constexpr u32 BARRIERS = NARROW_RING + CONSUMER_WARPS * TURNING_BYTES(BOX_ROWS);

    u32 first, stage = 0, phase = 0;

    INLINE u32 full(u32 stage) const {
        return first + BARRIERS + stage * 8;
    }
    INLINE u32 empty(u32 stage) const {
        return full(STAGES + stage);
    }
    INLINE u32 turn(u32 group) const {
        return full(2 * STAGES + group);
    }
    INLINE void advance() {
        if (++stage == STAGES) {
            stage = 0;
            phase ^= 1;
        }
    }
};

// Rows that a lacks keep whatever they held, and their sums are never stored.
template <class Ring>
INLINE void produce(Ring ring, const FactorMaps &maps, const tiling &tiling, const device_job &job) {
    const operand_layout &a = tiling.operands[VIEW_A], &b = tiling.operands[VIEW_B];
    u32 bytes = 2 * a.box_extent * K_BLOCK_BYTES + NARROW_WIDTH * Ring::LINE;
#pragma unroll 1
    for (u32 index = blockIdx.x; index < tiling.spans; index += gridDim.x) {
        span span = span_at(&tiling, index);
        corner corner = corner_of(&tiling, span.tile);
        u32 a_matrix = batch_place(tiling, job, corner.batch, a.batch_strides);
        u32 b_matrix = batch_place(tiling, job, corner.batch, b.batch_strides);
#pragma unroll 1
        for (u32 block = span.first_k_block; block < span.first_k_block + span.k_blocks; block++) {
            u32 to = ring.first + ring.stage * Ring::STAGE_BYTES, full = ring.full(ring.stage);
            barrier_wait(ring.empty(ring.stage), ring.phase ^ 1);
            if (is_elected()) {
                barrier_expect(full, bytes);
                load_box(to + 2 * Ring::BOX, maps.of[VIEW_B], block * Ring::LINE, corner.col, b_matrix, full,
                         false);
                for (u32 half = 0; half < 2; half++)
                    load_box(to + half * Ring::BOX, maps.of[VIEW_A], (2 * block + half) * K_BLOCK_BYTES,
                             corner.row, a_matrix, full, false);
            }
            ring.advance();
        }
    }
}

// Left to themselves, the groups would multiply together, and then leave the tensor cores idle together.
struct Turns {
    u32 own, other, phase;
    u32 zero; // which the compiler does not know

    // The wait is made to depend on the weights, or ptxas would put off decoding them until the turn had
    // begun.
    template <int STEPS> INLINE void await(const u32 (&weights)[STEPS][4]) {
        u32 all = 0;
#pragma unroll
        for (const u32(&words)[4] : weights)
            all |= words[0] | words[1] | words[2] | words[3];
        barrier_wait(own, phase ^ (all & zero));
        phase ^= 1;
    }
    INLINE void pass() const {
        if (is_elected())
            barrier_arrive(other);
    }
};

template <int ROWS, class T, class B> struct NarrowGroup {
    using Code = typename B::Type;
    using Ring = NarrowRing<ROWS, Code>;
    static constexpr int FOLD = B::fold(NARROW_FOLD), FOLDS = NARROW_FOLD / FOLD, FOLD_STEPS = FOLD / 16;
    static constexpr int WORD_STEPS = 8 / BITS<Code>; // that 16 bytes of codes feed

    WeightScales<B, 2, FOLDS, FOLD> scales;
    Sums<f32, 1, ROWS / 8> sums;

    // The word for this step, in one of the lane's two columns. TMA swizzles lines of 64 bytes in pairs.
    static INLINE Run<u32, 4> read(const char *codes, int column, int step) {
        u32 line = lane_index() / 4, own = line * Ring::LINE + line * Ring::LINE / K_BLOCK_BYTES * 16;
        return load_wide<4>(
            reinterpret_cast<const u32 *>(codes + (own ^ step / WORD_STEPS * 16) + column * 8 * Ring::LINE));
    }

    // a comes from shared memory in the order of K, so of every eight codes the lane must take one pair.
    static INLINE u32 pair_of(const Run<u32, 4> &words, int eighth) {
        u32 quarter = lane_index() % 4;
        if constexpr (BITS<Code> == 4) // a product, since the units that shift are the busiest
            return __byte_perm(words.at[eighth], 0, 0x4440 + quarter) * 0x1001;
        else
            return __byte_perm(words.at[2 * eighth], words.at[2 * eighth + 1], 0x100 + quarter * 0x202);
    }

    INLINE void decode(const char *codes, int fold, u32 (&weights)[FOLD_STEPS][4]) const {
        const u32 biases[] = {scales.bias(0, fold), scales.bias(1, fold)};
#pragma unroll
        for (int step = 0; step < FOLD_STEPS; step++) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                u32 pair =
                    pair_of(read(codes, i % 2, fold * FOLD_STEPS + step), step % WORD_STEPS * 2 + i / 2);
                weights[step][i] = Codes<Code, T>::template decode<B::HAS_BIAS>(pair, biases[i % 2]);
            }
        }
    }

    static INLINE void release(const Ring &ring) {
        publish_shared();
        __syncwarp();
        if (is_elected())
            barrier_arrive(ring.empty(ring.stage));
    }

    static INLINE u64 describe_a(const Ring &ring, int step) {
        u32 a = ring.first + ring.stage * Ring::STAGE_BYTES;
        return describe<false, ROWS>(place_of(a) + step / 4 * Ring::BOX / 16, step % 4);
    }

    // A code becomes the low bits of a number whose last place is 1. Only its product with the scale rounds.
    INLINE void decode_and_scale(const char *codes, int fold, u32 (*weights)[4]) const {
        using H = Half<T>;
        static_assert(BITS<Code> == 4 && IS_SAME<typename B::Scale, T>, "nothing else may round");
        constexpr u32 BASE = H::template TWO_TO<H::MANTISSA>, NEGATIVE = 0x8000;
#pragma unroll
        for (int column = 0; column < 2; column++) {
            u32 scale = bit_cast<u16>(convert<T>(scales.scale(column, fold))) * BOTH;
            u32 offset = (NEGATIVE | BASE | 8) * BOTH;
            if constexpr (B::HAS_BIAS)
                offset = H::multiply_add(scales.bias(column, fold),
                                         H::template TWO_TO<Codes<Code, T>::LOSS> * BOTH,
                                         (NEGATIVE | BASE) * BOTH);
#pragma unroll
            for (int i = 0; i < 2 * FOLD_STEPS; i++) {
                int step = fold * FOLD_STEPS + i / 2;
                u32 pair = pair_of(read(codes, column, step), step % WORD_STEPS * 2 + i % 2);
                u32 exact = H::add(mask_and_flip(pair, 15, BASE | SIGN_BIT<Code>), offset);
                weights[step][i % 2 * 2 + column] = H::multiply_add(exact, scale, NEGATIVE * BOTH);
            }
        }
    }

    // A stage is long enough for the groups to fall out of step by themselves.
    INLINE void add_rounded_stage(const Ring &ring, const char *first_codes) {
        u32 weights[FOLDS * FOLD_STEPS][4];
        barrier_wait(ring.full(ring.stage), ring.phase);
#pragma unroll
        for (int fold = 0; fold < FOLDS; fold++)
            decode_and_scale(first_codes + ring.stage * Ring::STAGE_BYTES, fold, weights);
        for (u32(&words)[4] : weights) // or they would be decoded between the wgmmas
            for (u32 &word : words)
                asm volatile("" : "+r"(word));
        pin(sums.at[0]);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < FOLDS * FOLD_STEPS; step++)
            wgmma_from_registers<ROWS, OPERATION_OF<T>, false>(sums.at[0], weights[step],
                                                               describe_a(ring, step));
        wgmma_commit();
        wgmma_wait<0>();
        pin(sums.at[0]);
        release(ring);
    }

    INLINE void add_stage(const Ring &ring, const char *first_codes, Turns &turns) {
        barrier_wait(ring.full(ring.stage), ring.phase);
#pragma unroll
        for (int fold = 0; fold < FOLDS; fold++) {
            u32 weights[FOLD_STEPS][4];
            decode(first_codes + ring.stage * Ring::STAGE_BYTES, fold, weights);
            f32 partial[ROWS / 2];
            if constexpr (NEEDS_SET_SUMS) {
                for (f32 &sum : partial)
                    sum = 0;
                pin(partial);
            }
            turns.await(weights);
            wgmma_begin();
#pragma unroll
            for (int i = 0, step = fold * FOLD_STEPS; i < FOLD_STEPS; i++, step++) {
                if (i == FOLD_STEPS - 1) // early, since the other group takes a while to wake
                    turns.pass();
                wgmma_from_registers<ROWS, OPERATION_OF<T>, false>(partial, weights[i],
                                                                   describe_a(ring, step), i > 0);
            }
            wgmma_commit();
            const f32 scale[] = {scales.scale(0, fold), scales.scale(1, fold)};
            wgmma_wait<0>();
            pin(partial);
            if (fold == FOLDS - 1)
                release(ring);
#pragma unroll
            for (int i = 0; i < ROWS / 2; i++)
                sums.at[0][i] = fma(partial[i], scale[i / 2 % 2], sums.at[0][i]);
            pin(sums.at[0]);
        }
    }
};

template <int ROWS, class T, class B>
INLINE void consume(char *shared, const tiling &tiling, const device_job &job, u32 warp) {
    using Group = NarrowGroup<ROWS, T, B>;
    using Ring = typename Group::Ring;
    Ring ring = {shared_address(shared)};
    const char *codes = shared + 2 * Ring::BOX + warp * BOX_ROWS * Ring::LINE;
    Turns turns = {ring.turn(warp / 4), ring.turn(warp / 4 ^ 1), warp / 4 ^ 1, tiling.alternates};
#pragma unroll 1
    for (u32 index = blockIdx.x; index < tiling.spans; index += gridDim.x) {
        span span = span_at(&tiling, index);
        corner corner = corner_of(&tiling, span.tile);
        corner.col += warp * BOX_ROWS;
        Group group = {{tiling, job, corner}};
        u32 start = span.first_k_block * NARROW_FOLD;
        group.scales.fetch(start);
#pragma unroll 1
        for (u32 k = start; k < start + span.k_blocks * NARROW_FOLD; k += NARROW_FOLD) {
            group.scales.template advance<T>(k);
            if constexpr (ROWS == ROUNDING_ROWS)
                group.add_rounded_stage(ring, codes);
            else
                group.add_stage(ring, codes, turns);
            ring.advance();
        }
        if constexpr (ROWS != ROUNDING_ROWS)
            Codes<typename B::Type, T>::restore(group.sums.at[0]);
        u32 slot = (span.tile - tiling.whole_tiles) * CONSUMER_WARPS + warp;
        if (corner.col >= tiling.cols ||
            (index >= tiling.whole_tiles && !join_parts(group.sums, tiling, slot, span.part)))
            continue;
        f32 *staging = reinterpret_cast<f32 *>(shared + NARROW_RING + warp * TURNING_BYTES(BOX_ROWS));
        TurnedEpilogue<decltype(group.sums)>{job, staging}.finish(corner, group.sums);
    }
}

template <int ROWS, class A, class B>
INLINE void narrow_product(const FactorMaps &maps, const tiling &tiling, const device_job &job) {
    extern __shared__ __align__(1024) char shared[];
    NarrowRing<ROWS, typename B::Type> ring = {shared_address(shared)};
    u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0); // tells the compiler that it is uniform
    if (warp == 0) {
        if (lane_index() < ring.STAGES) {
            barrier_init(ring.full(lane_index()), 1);
            barrier_init(ring.empty(lane_index()), CONSUMER_WARPS);
        }
        if (lane_index() < 2)
            barrier_init(ring.turn(lane_index()), CONSUMER_WARPS / 2);
        barrier_publish();
    } else if (warp >= CONSUMER_WARPS && warp - CONSUMER_WARPS <= VIEW_B) {
        prefetch_map(maps.of[warp - CONSUMER_WARPS]);
    }
    __syncthreads();
    await_earlier_kernels();
    if (warp >= CONSUMER_WARPS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (warp == CONSUMER_WARPS)
            produce(ring, maps, tiling, job);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume<ROWS, typename A::Type, B>(shared, tiling, job, warp);
    }
}

#define ENTRY(name, ...)                                                                            \
    extern "C" __global__ void __launch_bounds__(HOPPER_THREADS, 1)                                 \
        name(const __grid_constant__ FactorMaps maps, const __grid_constant__ struct tiling tiling, \
             const __grid_constant__ device_job job) {                                              \
        narrow_product<__VA_ARGS__>(maps, tiling, job);                                             \
    }
