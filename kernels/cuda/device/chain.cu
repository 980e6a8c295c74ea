// Reductions that feed one another and element-wise stores, such as softmax. A row is read once and stays in
// the registers of LANES threads, each of which holds RUNS runs of W elements; W divides the row's length,
// and only a lane's last run may lie past it. The lanes are a part of a block, a whole one, or the blocks of
// a cluster. Either way their folds are merged in pairs, by the lowest bit of the lane's number first.
#include "kernels/cuda/device/cluster.cuh"
#include "kernels/cuda/device/shelf.cuh"

constexpr u32 MOVER = WARP_LANES; // the thread that fills and empties the shelf

template <int STAGE = 0> constexpr u32 most_fold_words() {
    if constexpr (STAGE == RowProgram::STAGES)
        return 0;
    else
        return sizeof(Folds<STAGE>) / 4 > most_fold_words<STAGE + 1>() ? sizeof(Folds<STAGE>) / 4
                                                                       : most_fold_words<STAGE + 1>();
}

template <u32 THREADS, u32 LANES> struct RowFolder {
    static constexpr u32 BLOCKS = LANES > THREADS ? LANES / THREADS : 1, WARPS = LANES / BLOCKS / WARP_LANES;

    Exchange<BLOCKS, most_fold_words()> exchange;

    // Every lane gets the row's folds. Each stage has its own shared memory, which saves a barrier. In a
    // cluster, the second warp has time for meanwhile(STAGE) between two barriers.
    template <int STAGE, class Meanwhile> INLINE void fold(Folds<STAGE> &folds, Meanwhile meanwhile) {
        fold_lanes<1, (LANES < WARP_LANES ? LANES : WARP_LANES)>(folds);
        if constexpr (WARPS > 1) {
            __shared__ Folds<STAGE> of_warps[THREADS / WARP_LANES], of_cluster;
            const u32 warp = threadIdx.x / WARP_LANES;
            if (threadIdx.x % WARP_LANES == 0)
                of_warps[warp] = folds;
            __syncthreads();
            if (BLOCKS == 1 || warp == 0) {
                folds = of_warps[warp / WARPS * WARPS + threadIdx.x % WARPS];
                fold_lanes<1, WARPS>(folds);
            }
            if constexpr (BLOCKS > 1) {
                if (warp == 0) {
                    folds = exchange.swap(folds);
                    fold_lanes<1, BLOCKS>(folds);
                } else if (threadIdx.x == MOVER) {
                    meanwhile(STAGE);
                }
                if (threadIdx.x == 0)
                    of_cluster = folds;
                __syncthreads();
                folds = of_cluster;
            }
        }
    }
};

template <u32 THREADS, class Lie, int W, int RUNS, u32 LANES, class OwnShelf> struct HeldRow {
    static constexpr u32 LATE_VIEWS = RowProgram::VIEWS_USED & ~RowProgram::EARLY_VIEWS;
    static constexpr bool IS_CLUSTER = LANES > THREADS;

    const RowCursor<Lie> start;
    const u32 lane;
    RowProgram::Inputs<W> inputs[RUNS];
    RowProgram::Totals totals;

    INLINE u32 col_of(int run) const {
        return (lane + run * LANES) * W;
    }
    INLINE bool is_inside(int run) const {
        return run < RUNS - 1 || col_of(run) < u32(start.job.n);
    }
    INLINE typename OwnShelf::template Cursor<Lie> at_run(int run) const {
        return {start.moved_to(is_inside(run) ? col_of(run) : 0, is_inside(run)), run};
    }

    INLINE void load() {
#pragma unroll
        for (int i = 0; i < RUNS; i++)
            RowProgram::load<RowProgram::EARLY_VIEWS>(at_run(i), inputs[i]);
        if constexpr (!IS_CLUSTER)
            RowProgram::load<LATE_VIEWS>(at_run(0), inputs[0]);
    }

    // The compiler sees which values the stages share, and keeps those.
    template <int STAGE = 0, class Meanwhile>
    INLINE void fold(RowFolder<THREADS, LANES> &folder, Meanwhile meanwhile) {
        if constexpr (STAGE < RowProgram::STAGES) {
            Folds<STAGE> folds = Folds<STAGE>::none();
#pragma unroll
            for (int i = 0; i < RUNS; i++) {
                const RowCursor<Lie> at = at_run(i);
                RowProgram::Values values[W];
                at.evaluate(inputs[i], totals, values);
                merge_if(is_inside(i), folds, Folds<STAGE>::of(values, at.col));
            }
            folder.fold(folds, meanwhile);
            folds.settle(start, totals);
            fold<STAGE + 1>(folder, meanwhile);
        }
    }

    // Inputs that no reduction needs are loaded only one run ahead, which saves registers. The shelf is near
    // enough to need no lead at all.
    INLINE void store() {
#pragma unroll
        for (int i = 0; i < RUNS; i++) {
            if (int next = IS_CLUSTER ? i : i + 1; next < RUNS)
                RowProgram::load<LATE_VIEWS>(at_run(next), inputs[next]);
            RowProgram::Values values[W];
            at_run(i).evaluate(inputs[i], totals, values);
            RowProgram::store(at_run(i), values);
            if (i == 0)
                RowProgram::store_reduced(start.moved_to(0, lane == 0), values[0]);
        }
    }
};

// So few clusters fit on the device that memory would idle while they compute. So each takes many rows in
// turn, while its shelf fetches the next and sends the last. SAME_VIEWS are fetched once, for all rows.
template <u32 THREADS, class Lie, int W, int RUNS, u32 LANES, u64 SHELVED, u32 SAME_VIEWS, u32 OUTPUTS>
INLINE void chain_in_cluster(const device_job &job, const row_grid &grid, u32 block) {
    using OwnShelf = Shelf<THREADS, W, RUNS, LANES, SHELVED, OUTPUTS>;
    RowFolder<THREADS, LANES> folder;
    const u32 first_lane = block % folder.BLOCKS * THREADS;
    auto share_of = [&](Unit &&unit) {
        return RowCursor<Lie>{job, grid, unit, unit.group, first_lane * W, true};
    };
    u32 number = block / folder.BLOCKS;
    if (threadIdx.x == MOVER) {
        barrier_init(OwnShelf::barrier(), 1);
        publish_shared();
    }
    folder.exchange.begin_opening();
    if (threadIdx.x == MOVER)
        OwnShelf::template fetch<~0u>(share_of({job, grid, number}));
    __syncwarp();
    folder.exchange.end_opening();
    for (u32 phase = 0; number < grid.units; phase ^= 1) {
        Unit unit(job, grid, number);
        number += grid.units_at_once;
        HeldRow<THREADS, Lie, W, RUNS, LANES, OwnShelf> row = {{job, grid, unit, unit.group, 0, true},
                                                               first_lane + threadIdx.x};
        barrier_wait(OwnShelf::barrier(), phase);
        row.load();
        row.fold(folder, [&](int stage) {
            if (stage == 0 && number < grid.units) {
                publish_shared();
                OwnShelf::template fetch<~SAME_VIEWS>(share_of({job, grid, number}));
            }
            if (stage == RowProgram::STAGES - 1)
                await_stores();
        });
        row.store();
        if constexpr (OUTPUTS) {
            publish_shared();
            __syncthreads();
            if (threadIdx.x == MOVER)
                OwnShelf::send(row.start.moved_to(first_lane * W));
        }
        unit.report(grid);
    }
    await_stores();
}

template <u32 THREADS, class Lie, int W, int RUNS, u32 LANES, u64... SHELF>
INLINE void chain_rows(const device_job &job, const row_grid &grid, u32 block) {
    if constexpr (LANES > THREADS) {
        chain_in_cluster<THREADS, Lie, W, RUNS, LANES, SHELF...>(job, grid, block);
    } else {
        admit_next_kernel();
        Unit unit(job, grid, block * (THREADS / LANES) + threadIdx.x / LANES);
        HeldRow<THREADS, Lie, W, RUNS, LANES, Shelf<THREADS, W, RUNS, LANES, 0, 0>> row = {
            {job, grid, unit, unit.group, 0, unit.exists}, threadIdx.x % LANES};
        RowFolder<THREADS, LANES> folder;
        row.load();
        row.fold(folder, [](int) {});
        row.store();
        unit.report(grid);
    }
}

#define ENTRY(...) ROW_ENTRY(chain_rows, __VA_ARGS__)
