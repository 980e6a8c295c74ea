// Products with narrow weights, on mma.sync: b's codes or floats are decoded in registers, as they are
// stored. The product is transposed, so that eight rows of a fill an instruction. With few rows it is bound
// by reading b, and several small blocks share a multiprocessor to keep the memory busy.
//
// A warp has 32 of a tile's columns. The tensor cores sum one *fold* of K, which lies within a group, and
// that is scaled and added in f32.
#include "kernels/cuda/device/narrow_scales.cuh"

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

    // This lane's eight elements of a chunk, in its quad's one of the eight lines from `first` on.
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

template <int ROWS, class A, class B> struct NarrowWarp {
    using TypeA = typename A::Type;
    using TypeB = typename B::Type;
    using T = Multiplied<TypeA, TypeB>;
    static constexpr int DEPTH = K_BLOCK_BYTES * 8 / BITS<TypeB>; // of a stage
    static constexpr int FOLD = A::fold(B::fold(DEPTH < NARROW_FOLD ? DEPTH : NARROW_FOLD)),
                         FOLDS = DEPTH / FOLD;
    static constexpr int COLUMNS = 4; // a lane's
    static constexpr bool APART = BITS<TypeB> == 4, IS_SCALED = A::HAS_SCALES || B::HAS_SCALES;
    using LinesA = Lines<TypeA, ROWS, DEPTH>;
    using LinesB = Lines<TypeB, NARROW_WIDTH, DEPTH>;
    using Weights = Eight<TypeB, T, APART, !IS_SCALED>;
    using Inputs = Eight<TypeA, T, APART, !IS_SCALED>;
    using WarpSums = Sums<f32, COLUMNS / 2, ROWS / 8>;

    WeightScales<B, COLUMNS, FOLDS, FOLD> scales;
    Table<typename A::Scale, VIEW_A> row_scales;
    u32 first_row, last_row;
    WarpSums sums;

    INLINE NarrowWarp(const tiling &tiling, const device_job &job, const corner &corner)
        : scales(tiling, job, corner), row_scales(tiling, job, job.views[A::SCALE_VIEW], corner.batch),
          first_row(corner.row + lane_index() % 4 * 2), last_row(tiling.rows - 1) {
        sums.clear();
    }

    // 16 columns by 8 rows. The smallest terms go first.
    static INLINE void multiply(f32 *sums, const Weights *weights, const Inputs &inputs) {
#pragma unroll
        for (int term = Weights::COUNT * Inputs::COUNT * 2 - 1; term >= 0; term--) {
            int i = term % 2 * 2, of_b = term / 2 % Weights::COUNT, of_a = term / 2 / Weights::COUNT;
            u32 from_b[4], from_a[2];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                from_b[j] = weights[j % 2].pair(i + j / 2, of_b, of_a);
                from_a[j / 2] = inputs.pair(i + j / 2, of_a, of_b);
            }
            mma<OPERATION_OF<T>>(sums, from_b, from_a);
        }
    }

    INLINE void add_fold(const char *a, const char *b, u32 k, int fold) {
        f32 row_scale[ROWS / 4];
        if constexpr (A::HAS_SCALES)
#pragma unroll
            for (int i = 0; i < ROWS / 4; i++)
                row_scale[i] = widen(row_scales.at(A::line_of(min(first_row + i / 2 * 8 + i % 2, last_row)),
                                                   A::group_of(min(k + fold * FOLD, scales.last_k))));
        u32 biases[COLUMNS];
#pragma unroll
        for (int i = 0; i < COLUMNS; i++)
            biases[i] = scales.bias(i, fold);
        constexpr u32 ONE = Codes<TypeB, T>::UNIT;
        const Weights ones[] = {{ONE, ONE, ONE, ONE}, {ONE, ONE, ONE, ONE}};
        WarpSums partial;
        f32 row_sums[ROWS / 2] = {}; // of a, for real zero points
        partial.clear();
#pragma unroll
        for (int chunk = fold * FOLD / NARROW_CHUNK; chunk < (fold + 1) * FOLD / NARROW_CHUNK; chunk++) {
            Weights weights[COLUMNS];
#pragma unroll
            for (int i = 0; i < COLUMNS; i++)
                weights[i].template decode<B::HAS_BIAS>(LinesB::read(b, 8 * i, chunk), biases[i]);
#pragma unroll
            for (int row = 0; row < ROWS; row += 8) {
                Inputs inputs;
                inputs.decode(LinesA::read(a, row, chunk));
#pragma unroll
                for (int i = 0; i < COLUMNS; i += 2)
                    multiply(partial.at[i / 2] + row / 2, weights + i, inputs);
                if constexpr (B::HAS_REAL_ZEROS)
                    multiply(row_sums + row / 2, ones, inputs);
            }
        }
#pragma unroll
        for (int i = 0; i < COLUMNS; i++) {
            f32 scale = scales.scale(i, fold), excess = scales.excess(i, fold);
#pragma unroll
            for (int row = 0; row < ROWS / 4; row++) {
                int at = row / 2 * 4 + i % 2 * 2 + row % 2;
                f32 part = partial.at[i / 2][at];
                if constexpr (B::HAS_REAL_ZEROS)
                    part = fma(-excess, row_sums[at], part);
                if constexpr (A::HAS_SCALES)
                    part *= row_scale[row];
                sums.at[i / 2][at] = fma(part, scale, sums.at[i / 2][at]);
            }
        }
    }
};

template <int ROWS, class A, class B>
INLINE void narrow_product(const tiling &tiling, const device_job &job) {
    using Warp = NarrowWarp<ROWS, A, B>;
    constexpr int WARPS = NARROW_THREADS / 32, WARP_WIDTH = NARROW_WIDTH / WARPS;
    constexpr u32 A_BYTES = Warp::LinesA::BYTES, STAGE_BYTES = A_BYTES + Warp::LinesB::BYTES;
    static_assert(NARROW_STAGES == 2 && WARPS * TURNING_BYTES(WARP_WIDTH) <= 2 * STAGE_BYTES,
                  "the two stages become the staging");
    extern __shared__ __align__(128) char shared[];

    span span = span_at(&tiling, blockIdx.x);
    corner corner = corner_of(&tiling, span.tile);
    u32 start = span.first_k_block * Warp::DEPTH, end = min(start + span.k_blocks * Warp::DEPTH, u32(job.k));
    const operand_layout &of_a = tiling.operands[VIEW_A], &of_b = tiling.operands[VIEW_B];
    typename Warp::LinesA a(of_a, batch_place(tiling, job, corner.batch, of_a.batch_strides), corner.row,
                            tiling.rows, start, end);
    typename Warp::LinesB b(of_b, batch_place(tiling, job, corner.batch, of_b.batch_strides), corner.col,
                            tiling.cols, start, end);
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
#pragma unroll
        for (int fold = 0; fold < Warp::FOLDS; fold++)
            warp.add_fold(shared + stage, shared + stage + A_BYTES + index * WARP_WIDTH * K_BLOCK_BYTES, k,
                          fold);
        __syncthreads();
        if (k + 2 * Warp::DEPTH < end) {
            b.copy(stages + stage + A_BYTES);
            a.copy(stages + stage);
        }
        end_copies();
    }
#pragma unroll
    for (auto &sums : warp.sums.at)
        Codes<typename B::Type, typename Warp::T>::restore(sums);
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
