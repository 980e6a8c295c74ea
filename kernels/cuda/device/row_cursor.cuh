// Where a thread is in a problem that reduces or takes, and how it reaches the operands from there.
//
// A run is always whole and in bounds. A thread that has run out of work repeats a place that is, and drops
// the result. So no load waits behind a branch, and all of a thread's are in flight together.
#pragma once

#include "kernels/cuda/abi/rows.h"
#include "kernels/cuda/device/row_program.cuh"

// What the host knows of the operands, along the direction of a run. Bit i is view i.
template <u32 CONTIGUOUS_VIEWS, u32 ALIGNED_VIEWS, u32 REPEATED_VIEWS, bool GOES_DOWN> struct Layout {
    static constexpr bool DOWN = GOES_DOWN;
    template <int VIEW> static constexpr bool CONTIGUOUS = CONTIGUOUS_VIEWS >> VIEW & 1;
    template <int VIEW> static constexpr bool ALIGNED = ALIGNED_VIEWS >> VIEW & 1; // and contiguous
    template <int VIEW> static constexpr bool REPEATED = REPEATED_VIEWS >> VIEW & 1;
};

using AnyLayout = Layout<0, 0, 0, false>;

// The ticket that was last written to the host. It keeps a table of bad indices from flooding the link.
__device__ unsigned long long raised_ticket;

INLINE void raise_alarm(const index_alarm &alarm) {
    if (*static_cast<volatile unsigned long long *>(&raised_ticket) != alarm.ticket &&
        atomicExch(&raised_ticket, alarm.ticket) != alarm.ticket)
        *static_cast<volatile u64 *>(alarm.word) = alarm.ticket;
}

struct Unit {
    bool exists; // or else it repeats the last
    u32 batch, group, part;
    u32 first_col, columns;
    s64 matrices[JOB_VIEWS]; // each view's batch_offset()
    bool met_bad_index = false;

    INLINE Unit(const device_job &job, const row_grid &grid, u32 number) : matrices{} {
        exists = number < grid.units;
        group = exists ? number : grid.units - 1;
        part = divide(&group, &grid.groups);
        batch = divide(&part, &grid.parts);
        first_col = part * grid.part_width;
        columns = u32(job.n) - first_col < grid.part_width ? u32(job.n) - first_col : grid.part_width;
        u32 outer = batch;
#pragma unroll 1
        for (int axis = job.batch_rank - 1; axis >= 0; axis--) {
            u32 index = outer;
            outer = divide(&index, &grid.batch_sizes[axis]);
#pragma unroll
            for (int i = 0; i < JOB_VIEWS; i++)
                if (RowProgram::VIEWS_USED >> i & 1)
                    matrices[i] += index * job.views[i].batch_strides[axis];
        }
    }

    // After the thread's last take.
    INLINE void report(const row_grid &grid) const {
        if (met_bad_index)
            raise_alarm(grid.alarm);
    }
};

template <class Lie> struct RowCursor {
    const device_job &job;
    const row_grid &grid;
    Unit &unit;
    u32 row, col;
    bool counts; // it is not a repeat

    INLINE RowCursor moved_to(u32 to_col, bool to_counts = true) const {
        return {job, grid, unit, row, to_col, counts && to_counts};
    }

    // Element i of a run that starts in `first_row`.
    template <class T, int VIEW> INLINE T *address(s64 first_row, int i) const {
        const view &operand = job.views[VIEW];
        T *matrix = reinterpret_cast<T *>(operand.data) + unit.matrices[VIEW];
        if constexpr (Lie::template CONTIGUOUS<VIEW> && Lie::DOWN)
            return matrix + first_row + col * operand.col_stride + i;
        else if constexpr (Lie::template CONTIGUOUS<VIEW>)
            return matrix + first_row * operand.row_stride + col + i;
        else if constexpr (Lie::template REPEATED<VIEW>)
            return matrix + (Lie::DOWN ? col * operand.col_stride : first_row * operand.row_stride);
        else
            return matrix + element_offset(operand, first_row + Lie::DOWN * i, s64(col) + !Lie::DOWN * i);
    }

    template <class T, int W, int VIEW> INLINE Run<T, W> load_from(s64 first_row) const {
        if constexpr (Lie::template ALIGNED<VIEW>)
            return load_wide<W>(address<T, VIEW>(first_row, 0));
        Run<T, W> run;
#pragma unroll
        for (int i = 0; i < W; i++)
            run.at[i] = *address<T, VIEW>(first_row, i);
        return run;
    }

    template <class T, int W, int VIEW> INLINE Run<T, W> load() const {
        return load_from<T, W, VIEW>(row);
    }

    // The index is a value by now, so the client cannot change it between the check and the use.
    template <class T, int W, int VIEW> INLINE Run<T, W> take(s64 index) const {
        static_assert(!Lie::DOWN, "a run has one index");
        s64 rows = grid.table_rows[VIEW], taken = index < 0 ? index + rows : index;
        bool is_bad = u64(taken) >= u64(rows);
        unit.met_bad_index |= is_bad && counts;
        return load_from<T, W, VIEW>(is_bad ? 0 : taken);
    }

    template <int VIEW, class T, int W> INLINE void store(const Run<T, W> &run) const {
        if (!counts)
            return;
        if constexpr (Lie::template ALIGNED<VIEW>)
            return store_wide(address<T, VIEW>(row, 0), run);
#pragma unroll
        for (int i = 0; i < W; i++)
            *address<T, VIEW>(row, i) = run.at[i];
    }

    template <int W>
    INLINE void evaluate(const RowProgram::Inputs<W> &inputs, const RowProgram::Totals &totals,
                         RowProgram::Values (&values)[W]) const {
#pragma unroll
        for (int i = 0; i < W; i++)
            values[i] = RowProgram::evaluate(job, unit.batch, row, s64(col) + i, inputs[i], totals);
    }
};

// RESIDENT is how many blocks must fit on a multiprocessor, which bounds the registers.
#define ROW_ENTRY(body, name, THREADS, RESIDENT, CONTIGUOUS, ALIGNED, REPEATED, DOWN, ...)    \
    extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)                           \
        name(const __grid_constant__ device_job job, const __grid_constant__ row_grid grid) { \
        body<THREADS, Layout<CONTIGUOUS, ALIGNED, REPEATED, DOWN>, __VA_ARGS__>(job, grid);   \
    }
