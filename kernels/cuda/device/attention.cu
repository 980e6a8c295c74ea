// Attention (abi/attention.h), from sm_80 on. A block keeps its queries in shared memory, and copies keys and
// values into a ring of stages some tiles ahead. No score leaves the registers.
#include "kernels/cuda/device/attention_engines.cuh"
#include "kernels/cuda/device/attention_rows.cuh"
#include "kernels/cuda/device/copier.cuh"
#include "kernels/cuda/device/overlap.cuh"

// As struct attention_plan (host/attention.h). The head's sizes are padded with zeros in shared memory.
template <int OPERATION_, u32 HEIGHT_, u32 KEYS_, u32 STAGES_, u32 DEPTH_, u32 WIDTH_, u32 VALUES_AT_,
          u32 LINE_BYTES, bool UNROLLS_, class Output_>
struct AttentionShape {
    static constexpr int OPERATION = OPERATION_;
    static constexpr u32 HEIGHT = HEIGHT_, KEYS = KEYS_, STAGES = STAGES_, THREADS = 2 * HEIGHT;
    static constexpr u32 DEPTH = DEPTH_, WIDTH = WIDTH_, VALUES_AT = VALUES_AT_;
    static constexpr bool UNROLLS = UNROLLS_;

    using Bits = typename Word<(OPERATION < OPERATION_TF32 ? 2 : 4)>::Type; // of an input
    static constexpr u32 DEPTH_BYTES = (DEPTH * sizeof(Bits) + 31) / 32 * 32,
                         WIDTH_BYTES = LINE_BYTES - VALUES_AT;
    static constexpr u32 QUERY_BYTES =
        (DEPTH_BYTES + K_BLOCK_BYTES - 1) / K_BLOCK_BYTES * K_BLOCK_BYTES * HEIGHT;
    static constexpr u32 STAGE_BYTES =
        (LINE_BYTES + K_BLOCK_BYTES - 1) / K_BLOCK_BYTES * K_BLOCK_BYTES * KEYS;

    using Output = Output_;
    using Scores = Sums<f32, 1, KEYS / 8>;
    using Totals = Sums<f32, 1, WIDTH_BYTES / sizeof(Bits) / 8>;
};

// Copies `lines` lines of COUNT elements to the BYTES at `byte` of a tile's LINES, and zeros to the rest.
template <class Shape, u32 LINES, u32 COUNT, u32 BYTES> struct LineCopier {
    using Bits = typename Shape::Bits;

    const Lines &from;
    const u32 first, lines, tile, byte;

    INLINE void copy() const {
        if (COUNT * sizeof(Bits) % 16 == 0 && from.is_aligned)
            copy_words();
        else
            copy_elements();
    }

    INLINE void copy_words() const {
        constexpr u32 LANES = BYTES > 256   ? 32
                              : BYTES > 128 ? 16
                              : BYTES > 64  ? 8
                                            : 4,
                      STEP = Shape::THREADS / LANES;
        const u32 line = threadIdx.x / LANES, own = threadIdx.x % LANES * 16;
        const s32 left = own < COUNT * sizeof(Bits) ? lines - line : 0;
        const char *word = from.data + (first + line) * from.down + own;
        if (own >= BYTES)
            return;
#pragma unroll
        for (s32 down = 0; down < LINES; down += STEP, word += STEP * from.down) {
            copy_word(place_in<LINES>(tile, line + down % 8, byte + own) + down / 8 * 8 * K_BLOCK_BYTES, word,
                      down < left);
            asm("" : "+l"(word)); // or the compiler keeps an address for each copy
        }
    }

    // Four neighbours at a time, whose loads overlap.
    INLINE void copy_elements() const {
        constexpr u32 RUNS = BYTES / sizeof(Bits) / 4;
        const bool goes_down = from.down == sizeof(Bits);
#pragma unroll 1
        for (u32 i = threadIdx.x; i < LINES * RUNS; i += Shape::THREADS) {
            const u32 line = goes_down ? i % LINES : i / RUNS, at = (goes_down ? i / LINES : i % RUNS) * 4;
            const char *start = from.data + (first + line) * from.down + at * from.along;
            Run<Bits, 4> run;
#pragma unroll
            for (u32 j = 0; j < 4; j++)
                run.at[j] = line < lines && at + j < COUNT
                                ? *reinterpret_cast<const Bits *>(start + j * from.along)
                                : 0;
            const u32 to = place_in<LINES>(tile, line, byte + at * sizeof(Bits));
            store_wide(static_cast<Bits *>(__cvta_shared_to_generic(to)), run);
        }
    }
};

template <class Shape> struct Attention {
    static constexpr u32 KEYS = Shape::KEYS, STAGES = Shape::STAGES;
    using QueryCopier = LineCopier<Shape, Shape::HEIGHT, Shape::DEPTH, Shape::DEPTH_BYTES>;
    using KeyCopier = LineCopier<Shape, KEYS, Shape::DEPTH, Shape::DEPTH_BYTES>;
    using ValueCopier = LineCopier<Shape, KEYS, Shape::WIDTH, Shape::WIDTH_BYTES>;

    const attention_launch &launch;
    const Band &band;
    const u32 queries;

    INLINE u32 stage_of(u32 tile) const {
        return queries + Shape::QUERY_BYTES + tile % STAGES * Shape::STAGE_BYTES;
    }

    // Every call ends a group of copies, so that a tile's is always as many groups back.
    INLINE void copy_tile(u32 tile, u32 keys) const {
        const u32 first = tile * KEYS, lines = band.cols - first;
        if (first < keys) {
            KeyCopier{band.views[VIEW_KEYS], first, lines, stage_of(tile), 0}.copy();
            ValueCopier{band.views[VIEW_VALUES], first, lines, stage_of(tile), Shape::VALUES_AT}.copy();
        }
        end_copies();
    }

#if __CUDA_ARCH__ == 900
    // The fence may wait for every copy in flight, so it comes just before new ones start: a tile is awaited
    // a turn early, while the tensor cores work.
    INLINE void attend_in_groups(AttendingRows<Shape> &rows, u32 keys) const {
        using Engine = WgmmaEngine<Shape>;
        await_own_copies<STAGES - 2>();
        publish_shared();
#pragma unroll 1
        for (u32 tile = 0; tile * KEYS < keys; tile++) {
            __syncthreads();
            typename Shape::Scores scores;
            Engine::start_scores(scores, queries, stage_of(tile));
            await_own_copies<STAGES - 3>();
            publish_shared();
            copy_tile(tile + STAGES - 1, keys);
            Engine::finish_scores(scores);
            rows.weigh(scores, tile * KEYS);
            Engine::add_values(rows.totals, scores, stage_of(tile));
        }
    }
#endif

    INLINE void attend_in_warps(AttendingRows<Shape> &rows, u32 keys) const {
        using Engine =
            typename Either<Shape::OPERATION == OPERATION_F32, FfmaEngine<Shape>, MmaEngine<Shape>>::Type;
        const u32 own_keys =
            rows.first_row < band.rows ? band.keys_for(rows.first_row + 16, launch.causal_offset) : 0;
#pragma unroll 1
        for (u32 tile = 0; tile * KEYS < keys; tile++) {
            await_copies<STAGES - 2>();
            copy_tile(tile + STAGES - 1, keys);
            if (tile * KEYS >= own_keys)
                continue;
            typename Shape::Scores scores;
            Engine::start_scores(scores, queries, stage_of(tile));
            rows.weigh(scores, tile * KEYS);
            Engine::add_values(rows.totals, scores, stage_of(tile));
        }
    }

    INLINE void run() const {
        AttendingRows<Shape> rows(band);
        const u32 keys = band.keys_for(band.first_row + Shape::HEIGHT, launch.causal_offset);
        await_earlier_kernels();
        QueryCopier{band.views[VIEW_QUERIES], band.first_row, band.rows - band.first_row, queries, 0}.copy();
#pragma unroll 1
        for (u32 tile = 0; tile < STAGES - 1; tile++)
            copy_tile(tile, keys);
#if __CUDA_ARCH__ == 900
        if constexpr (Shape::HEIGHT > GROUP_ROWS)
            attend_in_groups(rows, keys);
        else
#endif
            attend_in_warps(rows, keys);
        rows.store(launch.zeroes_void_rows);
    }
};

#define ENTRY(name, RESIDENT, ...)                                                           \
    using Shape = AttentionShape<__VA_ARGS__>;                                               \
    extern "C" __global__ void __launch_bounds__(Shape::THREADS, RESIDENT)                   \
        name(const __grid_constant__ attention_launch launch) {                              \
        extern __shared__ __align__(1024) char shared[];                                     \
        Attention<Shape>{launch, Band(launch, Shape::HEIGHT), shared_address(shared)}.run(); \
    }
