// Hopper's tiled product: persistent blocks, in which two warps load the tiles of a and b by TMA into a ring
// of stages, and two groups of four warps multiply them.
//
// A tile of 128 rows is shared by the groups, which reads the least. Tiles of 64 rows go to each group in
// turn, so that one's epilogue hides under the other's multiplication. An Engine gives:
//
//     WIDTH                            of a tile
//     sums                             the warp's Sums, at row_of(warp) and col_of(warp) in its group's rows
//     run(operation, feed, meanwhile)  sets them from the feed's stages
//     HAS_TIME_TO_SPARE                whether it calls meanwhile() at each stage, with registers to spare
#pragma once

#include "kernels/cuda/device/epilogue_pairs.cuh"
#include "kernels/cuda/device/epilogue_staged.cuh"
#include "kernels/cuda/device/epilogue_tma.cuh"
#include "kernels/cuda/device/overlap.cuh"

struct TensorMaps {
    TensorMap of[3];    // by view
    TensorMap edges[2]; // for a's last box and b's, if they are shorter
};

// Shared memory holds the stages, each a's tile and then b's; every warp's staging; and the barriers.
struct Ring {
    u32 first, stage_bytes, stages, staging, barriers;

    INLINE Ring(u32 shared, const tiling &tiling)
        : first(shared), stage_bytes((tiling.height + tiling.width) * K_BLOCK_BYTES),
          stages(tiling.stages.value), staging(first + stages * stage_bytes),
          barriers(staging + CONSUMER_WARPS * STAGING_BYTES) {}

    INLINE u32 full(u32 stage) const {
        return barriers + stage * 8;
    }
    INLINE u32 empty(u32 stage) const {
        return full(MAX_STAGES + stage);
    }
    INLINE u32 turn(u32 group) const {
        return full(2 * MAX_STAGES + group);
    }
};

// A place in the ring. The phase flips with each lap.
struct Position {
    u32 stage = 0, phase = 0;

    INLINE void advance(const Ring &ring) {
        if (++stage == ring.stages) {
            stage = 0;
            phase ^= 1;
        }
    }
    INLINE void skip(const tiling &tiling, u32 k_blocks) {
        stage += k_blocks;
        phase ^= divide(&stage, &tiling.stages) % 2;
    }
};

INLINE bool groups_take_turns(const tiling &tiling) {
    return tiling.height == GROUP_ROWS;
}

INLINE void await_inputs(const tiling &tiling) {
    if (!tiling.is_independent)
        await_earlier_kernels();
}

INLINE u32 cluster_rank(const tiling &tiling) {
    return blockIdx.x & (tiling.cluster - 1);
}

// From the corner of the cluster's tiles to this block's, along a's rows or b's columns.
INLINE u32 offset_in_cluster(const tiling &tiling, u32 view) {
    return view == tiling.shared_view
               ? 0
               : cluster_rank(tiling) * (view == VIEW_A ? tiling.height : tiling.width);
}

INLINE u32 in_clusters(const tiling &tiling, u32 blocks) {
    return blocks >> (tiling.cluster - 1);
}

INLINE void init_barriers(const Ring &ring, const tiling &tiling) {
    u32 lane = lane_index();
    if (lane < ring.stages) {
        barrier_init(ring.full(lane), 2);
        barrier_init(ring.empty(lane), tiling.height / BOX_ROWS * tiling.cluster);
    }
    if (lane < 2)
        barrier_init(ring.turn(lane), CONSUMER_WARPS / 2);
    barrier_publish();
}

// Loads one factor's tiles. Blocks that share them load every other box for both.
// TMA is slow to fill in what lies past an edge, so that keeps whatever it held: its sums are never stored.
// With two WARPS for a factor, each has every other stage.
template <u32 WARPS>
INLINE void produce(const Ring &ring, const TensorMaps &maps, const tiling &tiling, const device_job &job,
                    u32 view, u32 own) {
    const operand_layout &from = tiling.operands[view];
    bool shares = view == tiling.shared_view && tiling.cluster > 1;
    u32 first_box = shares ? cluster_rank(tiling) * from.box_extent : 0;
    u32 box_stride = shares ? 2 * from.box_extent : from.box_extent;
    u32 tile = ring.first + (view == VIEW_B ? tiling.height * K_BLOCK_BYTES : 0);
    bool transposed = from.transposed, starts_early = tiling.frozen >> view & 1;
    Position at;
    u32 count = 0;
#pragma unroll 1
    for (u32 index = in_clusters(tiling, blockIdx.x); index < tiling.spans;
         index += in_clusters(tiling, gridDim.x), count++) {
        span span = span_at(&tiling, index);
        corner corner = corner_of(&tiling, span.tile);
        u32 matrix = batch_place(tiling, job, corner.batch, from.batch_strides);
        u32 start = (view == VIEW_B ? corner.col : corner.row) + offset_in_cluster(tiling, view);
        u32 extent =
            min(from.extent - min(start, from.extent), view == VIEW_B ? tiling.width : tiling.height);
        const TensorMap &map =
            from.has_edge && first_box + from.box_extent > extent ? maps.edges[view] : maps.of[view];
        u32 k_stride = from.line_elements, k = span.first_k_block * k_stride;
        if (count & tiling.alternates) {
            k += (span.k_blocks - 1) * k_stride;
            k_stride = -k_stride;
        }
        // As late as possible, since the first reading of each parameter is slow.
        if (count == 0 && !starts_early)
            await_inputs(tiling);
#pragma unroll 1
        for (u32 left = span.k_blocks; left > 0; left--, k += k_stride, at.advance(ring)) {
            if (WARPS > 1 && at.stage % WARPS != own)
                continue;
            u32 to = tile + at.stage * ring.stage_bytes, full = ring.full(at.stage);
            barrier_wait(ring.empty(at.stage), at.phase ^ 1);
            if (is_elected())
                barrier_expect(full, extent * K_BLOCK_BYTES);
#pragma unroll 1
            for (u32 box = first_box; box < extent; box += box_stride) {
                if (is_elected())
                    load_box(to + box * K_BLOCK_BYTES, map, transposed ? start + box : k,
                             transposed ? k : start + box, matrix, full, shares);
            }
        }
        if (count == 0 && starts_early) // the next kernel may be waiting for this warp's word
            await_inputs(tiling);
    }
}

// A warp's side of the ring: the stages of one span, in order.
struct Feed {
    const Ring &ring;
    u32 a, b;     // in the first stage: the group's rows of a, and b
    u32 empty;    // the first stage's barrier, in the block that this lane signals
    bool signals; // whether there is such a block
    u32 group, turn_phase;
    bool takes_turns; // the groups have spans of their own
    Position at;
    s32 bytes_left; // of K in this span

    INLINE Feed(const Ring &ring, const tiling &tiling, u32 group)
        : ring(ring), a(ring.first + (groups_take_turns(tiling) ? 0 : group * GROUP_ROWS * K_BLOCK_BYTES)),
          b(ring.first + tiling.height * K_BLOCK_BYTES),
          empty(in_block(ring.empty(0), lane_index() & (tiling.cluster - 1))),
          signals(lane_index() < tiling.cluster), group(group), turn_phase(group ^ 1),
          takes_turns(groups_take_turns(tiling)) {}

    INLINE bool has_more() const {
        return bytes_left > 0;
    }

    // Waits for the next stage, and returns its number.
    INLINE u32 next() {
        u32 stage = at.stage;
        barrier_wait(ring.full(stage), at.phase);
        at.advance(ring);
        bytes_left -= K_BLOCK_BYTES;
        return stage;
    }

    INLINE void release(u32 stage, bool is_due = true) const {
        barrier_arrive_if(signals && is_due, empty + stage * 8);
    }

    // For a stage that the lanes have read themselves.
    INLINE void release_after_loads(u32 stage, bool is_due = true) const {
        publish_shared();
        __syncwarp();
        release(stage, is_due);
    }

    INLINE void await_turn() {
        barrier_wait(ring.turn(group), turn_phase);
        turn_phase ^= 1;
    }

    // An engine calls this once it has its last stage.
    INLINE void end_span() const {
        if (takes_turns && lane_index() == 0)
            barrier_arrive(ring.turn(group ^ 1));
    }
};

// An engine that must know where its sums lie overloads this.
template <class Engine>
INLINE void aim(Engine &, const tiling &, const device_job &, const corner &, const span &) {}

template <class Sum, class Engine, u32 ACCESS, int OPERATION>
INLINE void consume(const Ring &ring, const TensorMaps &maps, const tiling &tiling, const device_job &job,
                    u32 warp) {
    using Tma = TmaEpilogue<Sum, decltype(Engine::sums)>;
    using Pairs = PairEpilogue<ACCESS, decltype(Engine::sums)>;
    constexpr bool HAS_PAIRS = ACCESS & ACCESS_PAIRS;
    constexpr bool DEFERS = Tma::CAN_SEND && Engine::HAS_TIME_TO_SPARE;
    u32 group = warp / 4, rank = cluster_rank(tiling), count = 0;
    bool turns = groups_take_turns(tiling);
    u32 warp_in_tile = turns ? warp % 4 : warp;
    u32 top = offset_in_cluster(tiling, VIEW_A) + warp_in_tile / 4 * GROUP_ROWS + Engine::row_of(warp % 4);
    u32 staging = ring.staging + warp * STAGING_BYTES;
    Feed feed(ring, tiling, group);
    Tma tma = {maps.of[VIEW_D], tiling, job, staging};
#pragma unroll 1
    for (u32 index = in_clusters(tiling, blockIdx.x); index < tiling.spans;
         index += in_clusters(tiling, gridDim.x), count++) {
        span span = span_at(&tiling, index);
        if (turns && count % 2 != group) {
            feed.at.skip(tiling, span.k_blocks);
            continue;
        }
        corner corner = corner_of(&tiling, span.tile);
        corner.row += top;
        corner.col += offset_in_cluster(tiling, VIEW_B) + Engine::col_of(warp % 4);
        if (count < 2)
            await_inputs(tiling);
        typename Either<HAS_PAIRS, Pairs, NoPairs>::Type pairs = {tiling, job, corner};
        pairs.load();
        Engine engine;
        aim(engine, tiling, job, corner, span);
        if (turns)
            feed.await_turn();
        feed.bytes_left =
            min(span.k_blocks * K_BLOCK_BYTES, tiling.depth - span.first_k_block * K_BLOCK_BYTES);
        u32 operation = OPERATION == ANY_OPERATION ? int(tiling.operation) : OPERATION;
        if constexpr (DEFERS) {
            // The warps take turns, or their stores would hold up the loads that TMA has next.
            s32 due = feed.bytes_left - feed.bytes_left / (CONSUMER_WARPS * 3 / 2) * warp;
            engine.run(operation, feed, [&] {
                if (tma.is_busy() && feed.bytes_left <= due)
                    tma.advance();
            });
            tma.drain();
        } else {
            engine.run(operation, feed, [] {});
        }

        if (corner.row >= tiling.rows || corner.col >= tiling.cols)
            continue;
        if (!HAS_PAIRS && index >= tiling.whole_tiles) {
            u32 block = (span.tile - tiling.whole_tiles) * tiling.cluster + rank;
            if (!join_parts(engine.sums, tiling, block * (tiling.height / BOX_ROWS) + warp_in_tile,
                            span.part))
                continue;
        }
        if constexpr (Tma::CAN_SEND) { // nvcc 13.0 hangs if this choice is made inside TmaEpilogue
            if (tiling.store_method != STORE_STAGED) {
                tma.finish(corner, engine.sums);
                DEFERS && !turns ? tma.advance() : tma.drain();
                continue;
            }
        }
        if constexpr (HAS_PAIRS)
            pairs.finish(engine.sums);
        else
            StagedEpilogue<Sum, ACCESS>{tiling, job, __cvta_shared_to_generic(staging)}.finish(corner,
                                                                                               engine.sums);
    }
    if constexpr (DEFERS)
        tma.drain();
    await_stores();
}

template <class Sum, class Engine, u32 ACCESS = ACCESS_DOWN, int OPERATION = ANY_OPERATION>
INLINE void hopper_product(const TensorMaps &maps, const tiling &tiling, const device_job &job) {
    extern __shared__ __align__(1024) char shared[];
    constexpr bool IS_WIDE = Engine::WIDTH >= WIDE_TILE; // the consumers need the producers' registers
    // Warps for each factor. A narrow tile leaves little time to ask for each stage.
    constexpr u32 LOADERS = ACCESS & ACCESS_PAIRS ? 2 : 1;
    if (tiling.is_independent)
        admit_next_kernel();
    Ring ring(shared_address(shared), tiling);
    u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0); // tells the compiler that it is uniform
    u32 view = warp - CONSUMER_WARPS;
    if (view <= VIEW_D && (view != VIEW_D || tiling.store_method == STORE_TMA))
        prefetch_map(maps.of[view]);
    else if (warp == 0)
        init_barriers(ring, tiling);
    __syncthreads();
    if (tiling.cluster > 1)
        cluster_sync();

    if (warp >= CONSUMER_WARPS) {
        if constexpr (IS_WIDE)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (view > VIEW_B && tiling.operands[view % 2].has_edge)
            prefetch_map(maps.edges[view % 2]);
        if (view < 2 * LOADERS)
            produce<LOADERS>(ring, maps, tiling, job, view % 2, view / 2);
    } else {
        if constexpr (IS_WIDE)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume<Sum, Engine, ACCESS, OPERATION>(ring, maps, tiling, job, warp);
    }
    // The next kernel awaits only this one, which must therefore outlive those that it ran beside.
    if (tiling.is_independent)
        await_earlier_kernels();
    // A block must outlive the signals that its partner sends it.
    if (tiling.cluster > 1)
        cluster_sync();
}

#define ENTRY(name, Sum, Engine, T, width, ...)                                                     \
    extern "C" __global__ void __launch_bounds__(HOPPER_THREADS, 1)                                 \
        name(const __grid_constant__ TensorMaps maps, const __grid_constant__ struct tiling tiling, \
             const __grid_constant__ device_job job) {                                              \
        hopper_product<Sum, Engine<T, width>, ##__VA_ARGS__>(maps, tiling, job);                    \
    }
