// The unit that a thread works on, in a problem that reduces or takes: see struct row_grid.
#pragma once

#include "kernels/cuda/abi/rows.h"
#include "kernels/cuda/device/overlap.cuh"
#include "kernels/cuda/device/view.cuh"

// The ticket that was last written to the host. It keeps a table of bad indices from flooding the link.
__device__ unsigned long long raised_ticket;

INLINE void raise_alarm(const index_alarm &alarm) {
    if (*static_cast<volatile unsigned long long *>(&raised_ticket) != alarm.ticket &&
        atomicExch(&raised_ticket, alarm.ticket) != alarm.ticket)
        *static_cast<volatile u64 *>(alarm.word) = alarm.ticket;
}

// Making one waits for the earlier kernels, once the parameters have been read. With no VIEWS_USED, the
// problem is known to be unbatched.
template <u32 VIEWS_USED> struct UnitOf {
    bool exists; // or else it repeats the last
    u32 batch, group, part;
    u32 first_col, columns;
    s64 matrices[JOB_VIEWS]; // each view's batch_offset()
    bool met_bad_index = false;

    INLINE UnitOf(const device_job &job, const row_grid &grid, u32 number) : matrices{} {
        exists = number < grid.units;
        group = exists ? number : grid.units - 1;
        part = divide(&group, &grid.groups);
        batch = divide(&part, &grid.parts);
        first_col = part * grid.part_width;
        columns = u32(job.n) - first_col < grid.part_width ? u32(job.n) - first_col : grid.part_width;
        u32 outer = batch;
#pragma unroll 1
        for (int axis = VIEWS_USED ? job.batch_rank - 1 : -1; axis >= 0; axis--) {
            u32 index = outer;
            outer = divide(&index, &grid.batch_sizes[axis]);
#pragma unroll
            for (int i = 0; i < JOB_VIEWS; i++)
                if (VIEWS_USED >> i & 1)
                    matrices[i] += index * job.views[i].batch_strides[axis];
        }
        await_earlier_kernels();
    }

    // The index is a value by now, so the client cannot change it between the check and the use.
    INLINE s64 table_row(const row_grid &grid, int view, s64 index, bool counts) {
        s64 rows = grid.table_rows[view], taken = index < 0 ? index + rows : index;
        bool is_bad = u64(taken) >= u64(rows);
        met_bad_index |= is_bad && counts;
        return is_bad ? 0 : taken;
    }

    // After the thread's last take.
    INLINE void report(const row_grid &grid) const {
        if (met_bad_index)
            raise_alarm(grid.alarm);
    }
};
