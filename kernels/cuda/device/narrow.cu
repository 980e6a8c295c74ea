// Products with narrow weights, of any types and on any GPU from sm_80 on. A warp has 32 of a tile's columns.
// Several small blocks share a multiprocessor, to keep the memory busy.
#include "kernels/cuda/device/narrow_warp.cuh"

#include "kernels/cuda/device/copier.cuh"
#include "kernels/cuda/device/epilogue_turned.cuh"
#include "kernels/cuda/device/overlap.cuh"

// Copies the first `size` bytes of a word, and writes zeros for the rest.
INLINE void copy_bytes(u32 to, const char *from, u32 size) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size) : "memory");
}

// A factor's part of a stage: LINES lines of DEPTH values of K. What lies past an edge is zero.
template <class X, int LINES, int DEPTH> struct Lines {
    static constexpr int LINE = DEPTH * BITS<X> / 8, BYTES = LINES * LINE, LANE_BYTES = BITS<X>;
    static constexpr int WORDS = LINE / 16, AT_ONCE = NARROW_THREADS / WORDS;

    const char *from;
    s64 pitch;
    s32 lines_left, bytes_left; // from this thread's first word

    // The lines that one access to shared memory serves lie in different banks.
    static INLINE u32 place(u32 line, u32 byte) {
        u32 flips = LANE_BYTES == 32 ? line % 2 * 16 : line * 4 * LANE_BYTES % 128;
        return line * LINE + (byte ^ flips);
    }

    INLINE Lines(const operand_layout &layout, u32 matrix, u32 first, u32 size, u32 start, u32 end)
        : pitch(layout.pitch * AT_ONCE) {
        u32 line = first + threadIdx.x / WORDS, byte = start * BITS<X> / 8 + threadIdx.x % WORDS * 16;
        from = layout.data + matrix * layout.matrix_pitch + line * layout.pitch + byte;
        lines_left = size - line;
        bytes_left = (end * BITS<X> + 7) / 8 - byte;
    }

    // A size that varies costs a dozen instructions a word, so only a line's last word has one.
    INLINE void copy(u32 to) {
        to += place(threadIdx.x / WORDS, threadIdx.x % WORDS * 16);
        if (AT_ONCE <= LINES || threadIdx.x < LINES * WORDS) {
            if (bytes_left >= 16)
                copy_lines<true>(to);
            else
                copy_lines<false>(to);
        }
        bytes_left -= LINE;
    }

    template <bool IS_WHOLE> INLINE void copy_lines(u32 to) {
#pragma unroll
        for (int line = 0; line < LINES; line += AT_ONCE) {
            if constexpr (IS_WHOLE)
                copy_word(to + line * LINE, from, line < lines_left);
            else
                copy_bytes(to + line * LINE, from, line < lines_left ? max(bytes_left, 0) : 0);
            from += line + AT_ONCE < LINES ? pitch : LINE - line / AT_ONCE * pitch;
            asm("" : "+l"(from)); // or the compiler keeps an address for each copy
        }
    }

    static INLINE Run<u32, LANE_BYTES / 4> read(const char *lines, int first, int chunk) {
        constexpr int WIDE = LANE_BYTES < 16 ? LANE_BYTES / 4 : 4;
        Run<u32, WIDE> words[LANE_BYTES / 4 / WIDE];
#pragma unroll
        for (int i = 0; i < LANE_BYTES / 4 / WIDE; i++) {
            u32 start = chunk * 4 * LANE_BYTES + i * 16,
                own = place(lane_index() / 4, lane_index() % 4 * LANE_BYTES);
            const char *at = lines + (own ^ start % 128) + (first * LINE + start / 128 * 128);
            words[i] = load_wide<WIDE>(reinterpret_cast<const u32 *>(at));
        }
        return bit_cast<Run<u32, LANE_BYTES / 4>>(words);
    }
};

template <int ROWS, class A, class B>
INLINE void narrow_product(const tiling &tiling, const device_job &job) {
    constexpr int WARPS = NARROW_THREADS / 32, WARP_WIDTH = NARROW_WIDTH / WARPS;
    using LinesA = Lines<typename A::Type, ROWS, STAGE_DEPTH<B>>;
    using LinesB = Lines<typename B::Type, NARROW_WIDTH, STAGE_DEPTH<B>>;
    using Warp = NarrowWarp<ROWS, WARP_WIDTH / 8, A, B, LinesA, LinesB>;
    constexpr u32 A_BYTES = LinesA::BYTES, STAGE_BYTES = A_BYTES + LinesB::BYTES;
    static_assert(NARROW_STAGES == 2 && WARPS * TURNING_BYTES(WARP_WIDTH) <= 2 * STAGE_BYTES,
                  "the two stages become the staging");
    extern __shared__ __align__(128) char shared[];

    span span = span_at(&tiling, blockIdx.x);
    corner corner = corner_of(&tiling, span.tile);
    u32 start = span.first_k_block * Warp::DEPTH, end = min(start + span.k_blocks * Warp::DEPTH, u32(job.k));
    const operand_layout &of_a = tiling.operands[VIEW_A], &of_b = tiling.operands[VIEW_B];
    LinesA a(of_a, batch_place(tiling, job, corner.batch, of_a.batch_strides), corner.row, tiling.rows, start,
             end);
    LinesB b(of_b, batch_place(tiling, job, corner.batch, of_b.batch_strides), corner.col, tiling.cols, start,
             end);
    u32 index = threadIdx.x / 32, stages = shared_address(shared);
    corner.col += index * WARP_WIDTH;
    Warp warp(tiling, job, corner);

    bool starts_early = tiling.frozen >> VIEW_B & 1;
    if (!starts_early)
        await_earlier_kernels();
    b.copy(stages + A_BYTES);
    b.copy(stages + STAGE_BYTES + A_BYTES);
    if (starts_early)
        await_earlier_kernels();
    warp.scales.fetch(start);
    a.copy(stages);
    end_copies();
    a.copy(stages + STAGE_BYTES);
    end_copies();

    // A stage is refilled as soon as it is used, before the wait for the other. Blocks keep in step, so the
    // memory would otherwise run out of requests at each wait.
#pragma unroll 1
    for (u32 k = start, stage = 0; k < end; k += Warp::DEPTH, stage = STAGE_BYTES - stage) {
        await_copies<1>();
        warp.scales.template advance<typename Warp::T>(k);
        warp.add_stage(shared + stage, shared + stage + A_BYTES + index * WARP_WIDTH * K_BLOCK_BYTES, k);
        __syncthreads();
        if (k + 2 * Warp::DEPTH < end) {
            b.copy(stages + stage + A_BYTES);
            a.copy(stages + stage);
        }
        end_copies();
    }
    warp.end_sums();
    await_copies<0>(); // a lone stage's partner is filled with zeros
    if (corner.col >= tiling.cols ||
        (tiling.parts > 1 && !join_parts(warp.sums, tiling, span.tile * WARPS + index, span.part)))
        return;
    f32 *staging = reinterpret_cast<f32 *>(shared + index * TURNING_BYTES(WARP_WIDTH));
    TurnedEpilogue<typename Warp::WarpSums>{job, staging}.finish(corner, warp.sums);
}

#define ENTRY(name, rows, ...)                                                                       \
    extern "C" __global__ void __launch_bounds__(NARROW_THREADS, rows <= 16 ? NARROW_BLOCKS : 2)     \
        name(const __grid_constant__ struct tiling tiling, const __grid_constant__ device_job job) { \
        narrow_product<rows, __VA_ARGS__>(tiling, job);                                              \
    }
