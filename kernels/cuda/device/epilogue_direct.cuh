// The epilogue of a thread whose runs go straight to memory. Neighbouring lanes should hold neighbouring runs
// of a row. Loop over them rather than unroll many calls, since each call is the whole program.
#pragma once

#include "kernels/cuda/device/epilogue.cuh"

struct DirectCursor {
    static constexpr bool DOWN = false;

    const device_job &job;
    const s64 (&matrices)[JOB_VIEWS]; // each view's batch_offset()
    s64 batch, row, col;
    int count;

    INLINE Spot spot(int index) const {
        const view &operand = job.views[index];
        return {operand.data, operand.type, matrices[index] + element_offset(operand, row, col),
                operand.col_stride};
    }
};

// For one matrix of the batch, by default the first. `job` should be a const __grid_constant__ parameter.
struct DirectEpilogue {
    const device_job &job;
    s64 batch, matrices[JOB_VIEWS];

    INLINE DirectEpilogue(const device_job &job) : job(job), batch(0), matrices{} {}
    INLINE DirectEpilogue(const device_job &job, s64 batch) : job(job), batch(batch) {
#pragma unroll
        for (int i = 0; i < JOB_VIEWS; i++)
            matrices[i] = Program::VIEWS_USED >> i & 1 ? batch_offset(job, job.views[i], batch) : 0;
    }

    // The run may cross or lie past the edges.
    template <class Sum, int W> INLINE void finish(s64 row, s64 col, Run<Sum, W> sums) const {
        if (row >= job.m || col >= job.n)
            return;
        DirectCursor at = {job, matrices, batch, row, col, job.n - col < W ? int(job.n - col) : W};
        Program::Inputs<Sum, W> inputs = {};
        if (!job.suspends)
            Program::load(at, inputs);
        if (job.resumes | job.suspends)
            sums = carry_sums(job, Spot{job.carry, 0, (batch * job.m + row) * job.carry_pitch + col, 1},
                              at.count, sums);
        if (!job.suspends)
            Program::store(at, inputs, sums);
    }
};
