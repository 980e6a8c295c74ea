// Reduces each part of each row by itself. Along contiguous rows, a part's lanes are neighbouring threads.
// Where the columns are contiguous, neighbouring threads take neighbouring groups of ROWS rows, and load down
// the columns. A lane folds the same terms in the same order either way, so the layout changes no bit.
#include "kernels/cuda/device/part_walk.cuh"

// A lane's folds for the rows of its group, as one fold.
template <int ROWS> struct GroupFolds {
    Folds<0> of_row[ROWS];

    INLINE void merge(const GroupFolds &other) {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            of_row[i].merge(other.of_row[i]);
    }
};

// ROWS x W elements, as runs in the direction in which they are loaded.
template <bool DOWN, int ROWS, int W> struct Patch {
    static constexpr int RUNS = DOWN ? W : 1;
    RowProgram::Inputs<DOWN ? ROWS : W> runs[RUNS];

    INLINE RowProgram::Element element(int row, int col) const {
        return DOWN ? runs[col][row] : runs[0][col];
    }
};

template <bool DOWN, int ROWS> struct Folding {
    template <int W> using Fetched = Patch<DOWN, ROWS, W>;

    GroupFolds<ROWS> folds;

    template <class At, int W> INLINE void fetch(const At &at, Fetched<W> &patch) const {
#pragma unroll
        for (int i = 0; i < Fetched<W>::RUNS; i++)
            RowProgram::load<RowProgram::EARLY_VIEWS>(at.moved_to(at.col + i), patch.runs[i]);
    }
    template <class At, int W> INLINE void use(const At &at, const Fetched<W> &patch) {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            RowProgram::Values values[W];
#pragma unroll
            for (int i = 0; i < W; i++)
                values[i] = RowProgram::evaluate(at.job, at.unit.batch, s64(at.row) + row, s64(at.col) + i,
                                                 patch.element(row, i), {});
            merge_if(at.counts, folds.of_row[row], Folds<0>::of(values, at.col));
        }
    }
};

// The number of rows is a multiple of ROWS.
template <u32 THREADS, class Lie, int W, int ROUNDS, u32 LANES, int ROWS = 1>
INLINE void reduce_parts(const device_job &job, const row_grid &grid, u32 block) {
    static_assert(Lie::DOWN || ROWS == 1, "only a run down a column has several rows");
    constexpr u32 UNITS = THREADS / LANES, LANE_STEP = Lie::DOWN ? UNITS : 1;
    const u32 lane = threadIdx.x / LANE_STEP % LANES;
    Unit unit(job, grid, block * UNITS + (Lie::DOWN ? threadIdx.x % UNITS : threadIdx.x / LANES));
    const u32 first_row = unit.group * ROWS;

    Folding<Lie::DOWN, ROWS> folding;
#pragma unroll
    for (Folds<0> &folds : folding.folds.of_row)
        folds = Folds<0>::none();
    if (unit.exists)
        walk_part<W, ROUNDS, LANES>(RowCursor<Lie>{job, grid, unit, first_row, 0, true}, lane, folding);
    unit.report(grid);
    fold_threads<THREADS, LANE_STEP, LANE_STEP * LANES>(folding.folds);
    if (!unit.exists || lane != 0)
        return;
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        const RowCursor<AnyLayout> at = {job, grid, unit, first_row + i, unit.part, true};
        RowProgram::Totals totals;
        folding.folds.of_row[i].settle(at, totals);
        RowProgram::store_reduced(at, RowProgram::evaluate(job, unit.batch, at.row, 0, {}, totals));
    }
}

#define ENTRY(...) ROW_ENTRY(reduce_parts, __VA_ARGS__)
