// One tile of a product on the ordinary cores, for any types, strides and packing. 256 threads stand in a
// 16 x 16 square, and each sums SIDE x SIDE neighbouring elements, in order of k.
#pragma once

#include "kernels/cuda/device/view.cuh"

enum { TILE_THREADS = 256 };

// The part of a or b that a tile reads. Lines are a's rows or b's columns, and depth runs along k.
struct Factor {
    const char *data; // the matrix
    int type;
    bool conjugate;
    s64 first_line, line_count; // the tile's first, and the matrix's number
    s64 line_stride, depth_stride;
    int line_shift, depth_shift; // of VNNI packing

    INLINE s64 offset(s64 line, s64 depth) const {
        return (line >> line_shift) * line_stride + (depth >> depth_shift) * depth_stride +
               (int(line) & ((1 << line_shift) - 1)) + (int(depth) & ((1 << depth_shift) - 1));
    }
};

// Whether products of this type are summed in Sum.
template <class Stored, class Sum> constexpr bool FEEDS = IS_SAME<Stored, Sum>;
template <class Stored> constexpr bool FEEDS<Stored, f32> = IS_REAL<Stored> && sizeof(Stored) <= 4;
template <> constexpr bool FEEDS<s8, s32> = true;
template <> constexpr bool FEEDS<u8, s32> = true;
template <> constexpr bool FEEDS<s32, s32> = false;
template <> constexpr bool FEEDS<s8, s64> = true;
template <> constexpr bool FEEDS<u8, s64> = true;
template <> constexpr bool FEEDS<s16, s64> = true;
template <> constexpr bool FEEDS<s32, s64> = true;
template <> constexpr bool FEEDS<u16, u64> = true;
template <> constexpr bool FEEDS<u32, u64> = true;
template <> constexpr bool FEEDS<c32, c64> = true;

template <class Sum, int SIDE, int DEPTH> struct GeneralTile {
    static constexpr int LINES = 16 * SIDE, SHARE = LINES * DEPTH / TILE_THREADS;

    // The spare run spreads a column of `at` over the banks.
    struct Slab {
        Run<Sum, SIDE> at[DEPTH][16 + 1];
    };

    // A thread's share of a slab, on its way from memory. Neighbouring threads follow the smaller stride.
    struct Loader {
        const Factor &factor;
        int line, depth, line_gap, depth_gap;
        s64 offset, offset_gap;
        Sum held[SHARE];

        INLINE Loader(const Factor &factor) : factor(factor) {
            bool along_depth =
                llabs(factor.depth_stride) <= llabs(factor.line_stride) && factor.depth_stride != 0;
            line = along_depth ? threadIdx.x / DEPTH : threadIdx.x % LINES;
            depth = along_depth ? threadIdx.x % DEPTH : threadIdx.x / LINES;
            line_gap = along_depth ? TILE_THREADS / DEPTH : 0;
            depth_gap = along_depth ? 0 : TILE_THREADS / LINES;
            offset = factor.offset(factor.first_line + line, depth);
            offset_gap = factor.offset(line_gap, depth_gap);
        }

        template <class Stored> INLINE void fetch_as(s64 depth_left) {
            const Stored *first = reinterpret_cast<const Stored *>(factor.data) + offset;
            s64 lines_left = factor.line_count - factor.first_line;
#pragma unroll
            for (int i = 0; i < SHARE; i++) {
                bool inside = line + i * line_gap < lines_left && depth + i * depth_gap < depth_left;
                held[i] = Sum(widen(inside ? first[i * offset_gap] : Stored{}));
            }
        }

        INLINE void fetch(s64 depth_left) {
#define FETCH_CASE(ID, Stored, ...)   \
    if constexpr (FEEDS<Stored, Sum>) \
        if (factor.type == JM_##ID)   \
            fetch_as<Stored>(depth_left);
            ALL_TYPES(FETCH_CASE)
#undef FETCH_CASE
            offset += factor.offset(0, DEPTH);
        }

        INLINE void deposit(Slab &slab) const {
#pragma unroll
            for (int i = 0; i < SHARE; i++) {
                Sum value = held[i];
                if constexpr (IS_COMPLEX<Sum>)
                    value.im = factor.conjugate ? -value.im : value.im;
                reinterpret_cast<Sum *>(slab.at[depth + i * depth_gap])[line + i * line_gap] = value;
            }
        }
    };
    static_assert(TILE_THREADS / DEPTH % 4 == 0 && TILE_THREADS / LINES % 4 == 0,
                  "gaps keep VNNI groups whole");

    Slab a_slab, b_slab;

    // Calls finish(row, col, run) for each of the thread's runs of sums.
    template <class Finish> INLINE void multiply(const Factor &a, const Factor &b, s64 k, Finish finish) {
        int down = threadIdx.x / 16, across = threadIdx.x % 16;
        Loader a_loader(a), b_loader(b);
        Run<Run<Sum, SIDE>, SIDE> sums = {};
        a_loader.fetch(k);
        b_loader.fetch(k);
        for (s64 left = k; left > 0; left -= DEPTH) {
            a_loader.deposit(a_slab);
            b_loader.deposit(b_slab);
            __syncthreads();
            a_loader.fetch(left - DEPTH);
            b_loader.fetch(left - DEPTH);
#pragma unroll 4
            for (int depth = 0; depth < DEPTH; depth++) {
                Run<Sum, SIDE> from_a = a_slab.at[depth][down], from_b = b_slab.at[depth][across];
#pragma unroll
                for (int i = 0; i < SIDE * SIDE; i++) {
                    Sum &sum = sums.at[i / SIDE].at[i % SIDE];
                    sum = multiply_add(from_a.at[i / SIDE], from_b.at[i % SIDE], sum);
                }
            }
            __syncthreads();
        }
#pragma unroll 1
        for (int i = 0; i < SIDE; i++) {
            finish(a.first_line + down * SIDE + i, b.first_line + across * SIDE, sums.at[0]);
            shift_in(sums, sums.at[0]);
        }
    }
};
