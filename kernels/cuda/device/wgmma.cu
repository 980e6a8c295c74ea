// Hopper's tiled product on wgmma: 16-bit and 8-bit types, tf32, and f32 split into two tf32 halves.
#include "kernels/cuda/device/hopper.cuh"
#include "kernels/cuda/device/wgmma.cuh"

constexpr int FRAGMENTS = K_BLOCK_BYTES / 32;

// A stage's tiles, as describe() takes them.
struct Places {
    u32 a, b;

    INLINE Places(const Feed &feed, u32 stage)
        : a(place_of(feed.a) + stage * (feed.ring.stage_bytes / 16)),
          b(place_of(feed.b) + stage * (feed.ring.stage_bytes / 16)) {}
};

template <class T, int N> struct WgmmaEngine {
    static constexpr int WIDTH = N;
    Sums<T, 1, N / 8> sums;

    static INLINE u32 row_of(u32 warp) {
        return warp * BOX_ROWS;
    }
    static INLINE u32 col_of(u32) {
        return 0;
    }
};

// The tensor cores hold the sums throughout. A stage is released one K block late, so that they never drain.
template <class T, int N> struct Direct : WgmmaEngine<T, N> {
    static constexpr bool HAS_TIME_TO_SPARE = N >= WIDE_TILE;

    template <int OPERATION> INLINE void start(Places places, bool adds) {
        constexpr bool TRANSPOSED_A = OPERATION < OPERATION_TF32 && (OPERATION & FLAG_A);
        constexpr bool TRANSPOSED_B = OPERATION < OPERATION_TF32 && (OPERATION & FLAG_B);
        wgmma_begin();
#pragma unroll
        for (int fragment = 0; fragment < FRAGMENTS; fragment++)
            wgmma<N, OPERATION>(this->sums.at[0], describe<TRANSPOSED_A, GROUP_ROWS>(places.a, fragment),
                                describe<TRANSPOSED_B, N>(places.b, fragment), adds || fragment > 0);
        wgmma_commit();
    }

    template <class Start, class Meanwhile> INLINE void loop(Feed &feed, Start start, Meanwhile meanwhile) {
        if constexpr (NEEDS_SET_SUMS) {
            this->sums.clear();
            pin(this->sums.at[0]);
        }
        u32 previous = MAX_STAGES;
#pragma unroll 1
        do {
            u32 stage = feed.next();
            start(Places(feed, stage), previous != MAX_STAGES);
            wgmma_wait<1>();
            feed.release(previous, previous != MAX_STAGES);
            previous = stage;
            meanwhile();
        } while (feed.has_more());
        feed.end_span();
        wgmma_wait<0>();
        pin(this->sums.at[0]);
        feed.release(previous);
    }

    template <class Action> static INLINE void with(u32 operation, Action action) {
        if constexpr (IS_INTEGER<T> && TOOLKIT < MIXED_SIGNS_TOOLKIT)
            dispatch<OPERATION_INT8, OPERATION_INT8 + FLAG_A + FLAG_B>(operation, action);
        else if constexpr (IS_INTEGER<T>)
            dispatch<WITH_FLAGS(OPERATION_INT8)>(operation, action);
        else
            dispatch<WITH_FLAGS(OPERATION_BF16), WITH_FLAGS(OPERATION_F16), OPERATION_TF32>(operation,
                                                                                            action);
    }

    // A wide K block is long enough to hide the choice of operation, so one loop serves them all.
    template <class Meanwhile> INLINE void run(u32 operation, Feed &feed, Meanwhile meanwhile) {
        if constexpr (HAS_TIME_TO_SPARE)
            loop(
                feed,
                [&](Places places, bool adds) {
                    with(operation, [&](auto known) { start<known.VALUE>(places, adds); });
                },
                meanwhile);
        else
            with(operation, [&](auto known) {
                loop(
                    feed, [&](Places places, bool adds) { start<decltype(known)::VALUE>(places, adds); },
                    meanwhile);
            });
    }
};

// The tensor cores truncate their sums, to about 14 bits for 8-bit floats. So each stage starts afresh, and
// is added in ordinary f32 while the other group multiplies.
template <class T, int N> struct Promoted : WgmmaEngine<T, N> {
    static constexpr bool HAS_TIME_TO_SPARE = false;
    static constexpr int COLS = N < 128 ? N : 128; // wider would not fit in the registers

    template <int OPERATION> static INLINE void start(f32 *partial, u32 a, u32 b) {
        wgmma_begin();
        if constexpr (OPERATION == OPERATION_SPLIT) {
            // Odd fragments hold the low halves. The small terms go first, and low times low is dropped.
#pragma unroll
            for (int i = 0; i < FRAGMENTS; i++)
                wgmma<COLS, OPERATION_TF32>(partial, describe<false, 0>(a, i), describe<false, 0>(b, i ^ 1),
                                            i > 0);
        }
        constexpr bool IS_SPLIT = OPERATION == OPERATION_SPLIT;
#pragma unroll
        for (int i = 0; i < FRAGMENTS; i += IS_SPLIT ? 2 : 1)
            wgmma<COLS, IS_SPLIT ? OPERATION_TF32 : OPERATION>(partial, describe<false, 0>(a, i),
                                                               describe<false, 0>(b, i), IS_SPLIT || i > 0);
        wgmma_commit();
    }

    template <int OPERATION> INLINE void multiply(Feed &feed) {
#pragma unroll 1
        do {
            u32 stage = feed.next();
            Places places(feed, stage);
#pragma unroll
            for (int first = 0; first < N; first += COLS) {
                f32 partial[COLS / 2];
                start<OPERATION>(partial, places.a, places.b + first * K_BLOCK_BYTES / 16);
                wgmma_wait<0>();
                pin(partial);
                if (first + COLS == N)
                    feed.release(stage);
#pragma unroll
                for (int i = 0; i < COLS / 2; i++)
                    this->sums.at[0][first / 2 + i] += partial[i];
                pin(this->sums.at[0]);
            }
        } while (feed.has_more());
        feed.end_span();
    }

    template <class Meanwhile> INLINE void run(u32 operation, Feed &feed, Meanwhile) {
        this->sums.clear();
        dispatch<WITH_FLAGS(OPERATION_FP8), OPERATION_SPLIT>(
            operation, [&](auto known) { multiply<known.VALUE>(feed); });
    }
};

#ifndef __CUDACC_RTC__
ENTRY(Direct_f32_16, f32, Direct, f32, 16)
ENTRY(Direct_f32_32, f32, Direct, f32, 32)
ENTRY(Direct_f32_64, f32, Direct, f32, 64)
ENTRY(Direct_f32_128, f32, Direct, f32, 128)
ENTRY(Direct_f32_192, f32, Direct, f32, 192)
ENTRY(Direct_f32_256, f32, Direct, f32, 256)
ENTRY(Direct_c64_256, c64, Direct, f32, 256)
ENTRY(Direct_s32_64, s32, Direct, s32, 64)
ENTRY(Direct_s32_256, s32, Direct, s32, 256)
ENTRY(Promoted_f32_64, f32, Promoted, f32, 64)
ENTRY(Promoted_f32_256, f32, Promoted, f32, 256)
ENTRY(Promoted_c64_256, c64, Promoted, f32, 256)
#endif
