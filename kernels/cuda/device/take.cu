// An element-wise program that takes rows from tables. LANES threads share a part of a row.
#include "kernels/cuda/device/part_walk.cuh"

struct Storing {
    template <int W> using Fetched = RowProgram::Inputs<W>;

    template <class At, int W> INLINE void fetch(const At &at, Fetched<W> &inputs) const {
        RowProgram::load<RowProgram::VIEWS_USED>(at, inputs);
    }
    template <class At, int W> INLINE void use(const At &at, const Fetched<W> &inputs) const {
        RowProgram::Values values[W];
        at.evaluate(inputs, {}, values);
        RowProgram::store(at, values);
    }
};

template <u32 THREADS, class Lie, int W, int ROUNDS, u32 LANES>
INLINE void take_rows(const device_job &job, const row_grid &grid, u32 block) {
    Unit unit(job, grid, block * (THREADS / LANES) + threadIdx.x / LANES);
    if (!unit.exists)
        return;
    Storing storing;
    walk_part<W, ROUNDS, LANES>(RowCursor<Lie>{job, grid, unit, unit.group, 0, true}, threadIdx.x % LANES,
                                storing);
    unit.report(grid);
}

#define ENTRY(...) ROW_ENTRY(take_rows, __VA_ARGS__)
