// Products of a few 16-bit rows with narrow weights, on Hopper. TMA streams the weights through deep rings,
// which leaves the other warps only to decode and multiply.
//
// A block has TEAMS teams, each with a ring, a warp that fills it, and WARPS warps side by side. Several
// teams share a tile's parts along K, and join them in shared memory. With one team, a part is a block.
#include "kernels/cuda/device/narrow_warp.cuh"

#include "kernels/cuda/device/epilogue_direct.cuh"
#include "kernels/cuda/device/overlap.cuh"
#include "kernels/cuda/device/tma.cuh"

struct FactorMaps {
    TensorMap of[2];
};

// Boxes of LINES lines, one after another along K.
template <class X, int LINES> struct Boxes {
    static constexpr int LANE_BYTES = BITS<X>;

    // Neighbouring quads read a's rows four apart, whose swizzled chunks lie in different banks.
    static INLINE u32 line_of(u32 quad) {
        return LANE_BYTES == 16 ? quad / 2 + quad % 2 * 4 : quad;
    }

    static INLINE Run<u32, LANE_BYTES / 4> read(const char *boxes, int first, int chunk) {
        u32 own = swizzled(line_of(lane_index() / 4), lane_index() % 4 * LANE_BYTES);
        u32 start = chunk * 4 * LANE_BYTES, line = start / K_BLOCK_BYTES * LINES + first;
        const char *at = boxes + (own ^ start % K_BLOCK_BYTES) + line * K_BLOCK_BYTES;
        return load_wide<LANE_BYTES / 4>(reinterpret_cast<const u32 *>(at));
    }
};

template <int ROWS, int COLUMNS, int WARPS, int TEAMS, class A, class B> struct Team {
    static constexpr u32 WARP_WIDTH = 8 * COLUMNS, DEPTH = STAGE_DEPTH<B>, BOXES = DEPTH * 2 / K_BLOCK_BYTES;
    static constexpr u32 A_BYTES = BOXES * ROWS * K_BLOCK_BYTES, B_BYTES = WARPS * WARP_WIDTH * K_BLOCK_BYTES;
    static constexpr u32 STAGE_BYTES = A_BYTES + B_BYTES;
    static constexpr u32 PITCH = WARP_WIDTH + 4; // of a warp's sums in shared memory, by rows
    using LinesA = Boxes<typename A::Type, ROWS>;
    using Warp = NarrowWarp<ROWS, COLUMNS, A, B, LinesA, Boxes<typename B::Type, 0>>;
    static_assert(TEAMS > 1 || COLUMNS % 2 == 0, "the workspace has no room for an odd column's partner");

    const struct tiling &tiling;
    const device_job &job;
    char *shared; // holds the rings, and then their barriers
    u32 index, stages;
    struct span span;
    struct corner corner;

    // A slice may have fewer parts than teams.
    INLINE Team(const struct tiling &tiling, const device_job &job, char *shared, u32 index)
        : tiling(tiling), job(job), shared(shared), index(index), stages(tiling.stages.value),
          span(span_at(&tiling, blockIdx.x + index * gridDim.x)), corner(corner_of(&tiling, span.tile)) {
        if (index >= tiling.parts)
            span.k_blocks = 0;
    }

    INLINE char *stage_at(u32 stage) const {
        return shared + (index * stages + stage) * STAGE_BYTES;
    }
    INLINE u32 full(u32 stage) const {
        return shared_address(shared) + TEAMS * stages * STAGE_BYTES + (index * stages + stage) * 16;
    }
    INLINE u32 empty(u32 stage) const {
        return full(stage) + 8;
    }
    INLINE void advance(u32 &stage, u32 &phase) const {
        if (++stage == stages) {
            stage = 0;
            phase ^= 1;
        }
    }

    INLINE void init_barriers() const {
        if (lane_index() < stages) {
            barrier_init(full(lane_index()), 1);
            barrier_init(empty(lane_index()), WARPS);
        }
        barrier_publish();
    }

    // Rows that a lacks keep whatever they held, and their sums are never stored.
    INLINE void produce(const FactorMaps &maps) const {
        const operand_layout &a = tiling.operands[VIEW_A], &b = tiling.operands[VIEW_B];
        u32 a_matrix = batch_place(tiling, job, corner.batch, a.batch_strides);
        u32 b_matrix = batch_place(tiling, job, corner.batch, b.batch_strides);
        auto load_b = [&](u32 block, u32 stage) {
            barrier_expect(full(stage), BOXES * a.box_extent * K_BLOCK_BYTES + B_BYTES);
            load_box_once(shared_address(stage_at(stage)) + A_BYTES, maps.of[VIEW_B],
                          (span.first_k_block + block) * K_BLOCK_BYTES, corner.col, b_matrix, full(stage));
        };
        // Only one stage starts early, since a's first load queues behind it.
        bool starts_early = tiling.frozen >> VIEW_B & 1 && span.k_blocks;
        if (starts_early && is_elected())
            load_b(0, 0);
        await_earlier_kernels();
#pragma unroll 1
        for (u32 block = 0, stage = 0, phase = 1; block < span.k_blocks; block++, advance(stage, phase)) {
            barrier_wait(empty(stage), phase);
            if (!is_elected())
                continue;
            if (block || !starts_early)
                load_b(block, stage);
#pragma unroll
            for (u32 box = 0; box < BOXES; box++)
                load_box(shared_address(stage_at(stage)) + box * ROWS * K_BLOCK_BYTES, maps.of[VIEW_A],
                         ((span.first_k_block + block) * BOXES + box) * K_BLOCK_BYTES, corner.row, a_matrix,
                         full(stage), false);
        }
    }

    INLINE void release(u32 stage) const {
        publish_shared();
        __syncwarp();
        if (is_elected())
            barrier_arrive(empty(stage));
    }

    // `place` is the warp's in its team.
    INLINE void consume(u32 place) {
        corner.col += place * WARP_WIDTH;
        Warp warp(tiling, job, corner);
        u32 start = span.first_k_block * DEPTH, end = start + span.k_blocks * DEPTH;
        await_earlier_kernels();
        warp.scales.fetch(start);
#pragma unroll 1
        for (u32 k = start, stage = 0, phase = 0; k < end; k += DEPTH, advance(stage, phase)) {
            if (k > start) // here the fence has no loads to wait for
                release((stage ? stage : stages) - 1);
            warp.scales.template advance<typename Warp::T>(k);
            barrier_wait(full(stage), phase);
            warp.add_stage(stage_at(stage), stage_at(stage) + A_BYTES + place * WARP_WIDTH * K_BLOCK_BYTES,
                           k);
        }
        warp.end_sums();
        meet(); // the rings are free for the sums
        if (TEAMS == 1 && tiling.parts > 1 &&
            !join_parts(warp.sums, tiling, span.tile * WARPS + place, span.part))
            return;
        f32 *staging = reinterpret_cast<f32 *>(shared) + place * TEAMS * ROWS * PITCH;
        turn(warp.sums, staging + index * ROWS * PITCH);
        TEAMS > 1 ? meet() : __syncwarp();
        finish(staging);
    }

    static INLINE void meet() {
        asm volatile("bar.sync 1, %0;" ::"n"(TEAMS * WARPS * 32) : "memory");
    }

    static INLINE void turn(const typename Warp::WarpSums &sums, f32 *to) {
#pragma unroll
        for (int i = 0; i < COLUMNS; i++)
#pragma unroll
            for (int j = 0; j < ROWS / 4; j++) {
                u32 row = j / 2 * 8 + LinesA::line_of(lane_index() % 4 * 2 + j % 2);
                to[row * PITCH + 8 * i + lane_index() / 4] = sums.at[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
            }
    }

    // The warps that have the same columns share out their runs, and add the parts just as join_parts()
    // would.
    INLINE void finish(const f32 *staging) const {
        DirectEpilogue epilogue(job, corner.batch);
        u32 runs = min(tiling.rows - corner.row, ROWS) * COLUMNS;
#pragma unroll 1
        for (u32 run = index * 32 + lane_index(); run < runs; run += TEAMS * 32) {
            u32 row = run / COLUMNS, col = run % COLUMNS * 8;
            Run<f32, 8> total = {};
#pragma unroll
            for (int team = 0; team < TEAMS; team++) {
                Run<f32, 8> part = load_wide<8>(staging + (team * ROWS + row) * PITCH + col);
                total = TEAMS > 1 ? add_runs(total, part) : part;
            }
            epilogue.finish(corner.row + row, corner.col + col, total);
        }
    }
};

template <int ROWS, int COLUMNS, int WARPS, int TEAMS, class A, class B>
INLINE void narrow_product(const FactorMaps &maps, const tiling &tiling, const device_job &job) {
    extern __shared__ __align__(1024) char shared[];
    u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0); // tells the compiler that it is uniform
    bool produces = warp >= TEAMS * WARPS;
    Team<ROWS, COLUMNS, WARPS, TEAMS, A, B> team(tiling, job, shared,
                                                 produces ? warp - TEAMS * WARPS : warp / WARPS);
    if (produces) {
        if (lane_index() <= VIEW_B)
            prefetch_map(maps.of[lane_index()]);
        team.init_barriers();
    }
    __syncthreads();
    if (produces)
        team.produce(maps);
    else
        team.consume(warp % WARPS);
}

#define ENTRY(name, resident, rows, columns, warps, teams, ...)                                     \
    extern "C" __global__ void __launch_bounds__(teams *(warps + 1) * 32, resident)                 \
        name(const __grid_constant__ FactorMaps maps, const __grid_constant__ struct tiling tiling, \
             const __grid_constant__ device_job job) {                                              \
        narrow_product<rows, columns, warps, teams, __VA_ARGS__>(maps, tiling, job);                \
    }
