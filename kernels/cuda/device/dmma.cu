// Hopper's tiled product on the f64 tensor instructions. They outrun its f32 cores, so f32 comes here too.
#include "kernels/cuda/device/dmma.cuh"
#include "kernels/cuda/device/hopper.cuh"

template <class T, int N> struct Dmma {
    static constexpr int WIDTH = N, BASE = IS_SAME<T, f64> ? OPERATION_F64 : OPERATION_F32;
    static constexpr bool HAS_TIME_TO_SPARE = false;
    static constexpr int WARPS_ACROSS = N >= WIDE_TILE ? 2 : 1;
    Sums<f64, WARPS_ACROSS, N / WARPS_ACROSS / 8> sums;

    static INLINE u32 row_of(u32 warp) {
        return warp / WARPS_ACROSS * decltype(sums)::ROWS;
    }
    static INLINE u32 col_of(u32 warp) {
        return warp % WARPS_ACROSS * decltype(sums)::COLS;
    }

    // Each fragment is loaded while the one before it is multiplied, from one stage into the next too.
    template <int OPERATION> INLINE void multiply(Feed &feed) {
        constexpr u32 STAGE_DEPTH = K_BLOCK_BYTES / sizeof(T);
        using ReaderA = TileReader<T, (OPERATION & FLAG_A) != 0>;
        using ReaderB = TileReader<T, (OPERATION & FLAG_B) != 0>;
        u32 warp = threadIdx.x / 32 % 4, k = 0;
        s32 left = feed.bytes_left / sizeof(T);
        u32 stage = feed.next(), used = MAX_STAGES;
        auto reader_a = [&] { return ReaderA(feed.a + stage * feed.ring.stage_bytes, row_of(warp), k); };
        auto reader_b = [&] { return ReaderB(feed.b + stage * feed.ring.stage_bytes, col_of(warp), k); };
        using Fragment = typename Either<IS_SAME<T, f64>, DoubleFragment<decltype(sums)>,
                                         DmmaFragment<decltype(sums)>>::Type;
        Fragment fragments[2];
        fragments[0].load(reader_a(), reader_b(), 0);
#pragma unroll 1
        do {
            feed.release_after_loads(used, used != MAX_STAGES); // here the fence has no loads to wait for
#pragma unroll
            for (int fragment = 1; fragment < DMMA_DEPTH / Fragment::DEPTH; fragment++) {
                fragments[fragment % 2].load(reader_a(), reader_b(), fragment);
                fragments[1 - fragment % 2].template add_to<true>(sums);
            }
            left -= DMMA_DEPTH;
            k = (k + DMMA_DEPTH) % STAGE_DEPTH;
            used = k == 0 ? stage : MAX_STAGES;
            if (left > 0) {
                if (k == 0)
                    stage = feed.next();
                fragments[0].load(reader_a(), reader_b(), 0);
            }
            fragments[1].template add_to<true>(sums);
        } while (left > 0);
        feed.release_after_loads(stage);
        feed.end_span();
    }

    template <class Meanwhile> INLINE void run(u32 operation, Feed &feed, Meanwhile) {
        sums.clear();
        dispatch<WITH_FLAGS(BASE)>(operation, [&](auto known) { multiply<known.VALUE>(feed); });
    }
};

// A complex b is always repacked, and a complex a is only ever read along K.
template <class T, int N> struct ComplexDmma : Dmma<T, N> {
    template <class Meanwhile> INLINE void run(u32, Feed &feed, Meanwhile) {
        this->sums.clear();
        this->template multiply<Dmma<T, N>::BASE>(feed);
    }
};

#ifndef __CUDACC_RTC__
ENTRY(Dmma_f64_32, f64, Dmma, f64, 32)
ENTRY(Dmma_f64_128, f64, Dmma, f64, 128)
ENTRY(Dmma_f32_32, f32, Dmma, f32, 32)
ENTRY(Dmma_f32_128, f32, Dmma, f32, 128)
ENTRY(ComplexDmma_c128_32, c128, ComplexDmma, f64, 32)
ENTRY(ComplexDmma_c128_128, c128, ComplexDmma, f64, 128)
ENTRY(ComplexDmma_c64_32, c64, ComplexDmma, f32, 32)
ENTRY(ComplexDmma_c64_128, c64, ComplexDmma, f32, 128)
#endif
