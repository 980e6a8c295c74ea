// Reductions that feed one another and element-wise stores, such as softmax. A row is read once and stays in
// the registers of LANES threads, each of which holds RUNS runs of W elements; W divides the row's length.
// The lanes are a part of a block, a whole one, or the blocks of a cluster.
#include "kernels/cuda/device/cluster.cuh"
#include "kernels/cuda/device/row_cursor.cuh"

// Every lane gets the row's folds. Each stage has its own shared memory, and so needs only one barrier.
template <u32 THREADS, u32 LANES, int STAGE> INLINE void fold_row(Folds<STAGE> &folds, u32 lane) {
    fold_lanes<1, (LANES < WARP_LANES ? LANES : WARP_LANES)>(folds);
    if constexpr (LANES > WARP_LANES) {
        constexpr u32 WARPS = LANES / WARP_LANES, BLOCKS = LANES / THREADS;
        __shared__ Folds<STAGE> of_warps[BLOCKS ? 1 : THREADS / LANES][WARPS];
        Folds<STAGE> *of_warp = of_warps[threadIdx.x / LANES];
        const u32 warp = lane / WARP_LANES, in_warp = lane % WARP_LANES;
        if constexpr (BLOCKS > 1) {
            if (in_warp < BLOCKS)
                *in_cluster_block(&of_warp[warp], in_warp) = folds;
            cluster_barrier();
        } else {
            if (in_warp == 0)
                of_warp[warp] = folds;
            __syncthreads();
        }
        folds = of_warp[in_warp % WARPS];
#pragma unroll
        for (u32 first = WARP_LANES; first < WARPS; first += WARP_LANES)
            folds.merge(of_warp[first + in_warp]);
        fold_lanes<1, (WARPS < WARP_LANES ? WARPS : WARP_LANES)>(folds);
    }
}

template <u32 THREADS, class Lie, int W, int RUNS, u32 LANES> struct HeldRow {
    static constexpr u32 LATE_VIEWS = RowProgram::VIEWS_USED & ~RowProgram::EARLY_VIEWS;

    const RowCursor<Lie> start;
    const u32 lane;
    RowProgram::Inputs<W> inputs[RUNS];
    RowProgram::Totals totals;

    INLINE RowCursor<Lie> at_run(int run) const {
        u32 col = (lane + run * LANES) * W;
        bool is_inside = col < u32(start.job.n);
        return start.moved_to(is_inside ? col : 0, is_inside);
    }

    INLINE void load() {
#pragma unroll
        for (int i = 0; i < RUNS; i++)
            RowProgram::load<RowProgram::EARLY_VIEWS>(at_run(i), inputs[i]);
        RowProgram::load<LATE_VIEWS>(at_run(0), inputs[0]);
    }

    // The compiler sees which values the stages share, and keeps those.
    template <int STAGE> INLINE void fold_from() {
        if constexpr (STAGE < RowProgram::STAGES) {
            Folds<STAGE> folds = Folds<STAGE>::none();
#pragma unroll
            for (int i = 0; i < RUNS; i++) {
                const RowCursor<Lie> at = at_run(i);
                RowProgram::Values values[W];
                at.evaluate(inputs[i], totals, values);
                merge_if(at.counts, folds, Folds<STAGE>::of(values, at.col));
            }
            fold_row<THREADS, LANES>(folds, lane);
            folds.settle(start, totals);
            fold_from<STAGE + 1>();
        }
    }

    // Inputs that no reduction needs are loaded only one run ahead, which saves registers.
    INLINE void store() {
#pragma unroll
        for (int i = 0; i < RUNS; i++) {
            if (i + 1 < RUNS)
                RowProgram::load<LATE_VIEWS>(at_run(i + 1), inputs[i + 1]);
            RowProgram::Values values[W];
            at_run(i).evaluate(inputs[i], totals, values);
            RowProgram::store(at_run(i), values);
            if (i == 0)
                RowProgram::store_reduced(start.moved_to(0, lane == 0), values[0]);
        }
    }
};

template <u32 THREADS, class Lie, int W, int RUNS, u32 LANES>
INLINE void chain_rows(const device_job &job, const row_grid &grid, u32 block) {
    const u64 thread = u64(block) * THREADS + threadIdx.x;
    Unit unit(job, grid, u32(thread / LANES));
    HeldRow<THREADS, Lie, W, RUNS, LANES> row = {{job, grid, unit, unit.group, 0, unit.exists},
                                                 u32(thread % LANES)};
    row.load();
    if constexpr (LANES > THREADS)
        await_cluster();
    row.template fold_from<0>();
    row.store();
    unit.report(grid);
}

#define ENTRY(...) ROW_ENTRY(chain_rows, __VA_ARGS__)
