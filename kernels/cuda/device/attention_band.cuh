// A block's share of a launch of attention (abi/attention.h), and where its operands lie.
#pragma once

#include "kernels/cuda/abi/attention.h"
#include "kernels/cuda/device/element.cuh"

// One matrix of an operand. Strides are in bytes.
struct Lines {
    char *data;
    s64 down, along;
    bool is_aligned;
};

struct Band {
    u32 batch, first_row;
    u32 rows, cols; // the segment's
    Lines views[JOB_VIEWS];
    device_job job; // only what a program reads

    INLINE Band(const attention_launch &launch, u32 height) {
        const attention_segment *segment = find_segment(launch);
        const s64 *layout = launch.words + segment->layout;
        const u32 rank = layout[LAYOUT_BATCH_RANK];
        const s64 *sizes = layout + LAYOUT_BATCH_SIZES, *scalars = sizes + rank;
        const s64 *strides = scalars + launch.scalar_count;
        rows = segment->rows;
        cols = segment->cols;
        place(segment == launch.segments ? blockIdx.x + launch.blocks_done : blockIdx.x - segment[-1].end,
              layout[LAYOUT_BATCH_COUNT], height);

        job.first_batch = job.first_row = job.first_col = 0;
#pragma unroll
        for (u32 i = 0; i < JOB_SCALARS; i++)
            job.scalars[i] = i < launch.scalar_count ? scalars[i] : 0;
#pragma unroll
        for (u32 i = 0; i < JOB_VIEWS; i++) {
            const s64 *own = strides + i * (STRIDE_BATCHES + rank);
            views[i] = {reinterpret_cast<char *>(launch.words[segment->addresses + i]), own[STRIDE_DOWN],
                        own[STRIDE_ALONG], (layout[LAYOUT_ALIGNED] >> i & 1) != 0};
        }
#pragma unroll 1
        for (u32 axis = rank, left = batch; axis-- > 0;) {
            const u32 outer = axis ? left / u32(sizes[axis]) : 0, index = left - outer * u32(sizes[axis]);
#pragma unroll
            for (u32 i = 0; i < JOB_VIEWS; i++)
                views[i].data += index * strides[i * (STRIDE_BATCHES + rank) + STRIDE_BATCHES + axis];
            left = outer;
        }
    }

    // How many keys the rows before `end` need.
    INLINE u32 keys_for(u32 end, s64 causal_offset) const {
        return min(max(min(end, rows) + causal_offset, s64(1)), s64(cols));
    }

  private:
    static INLINE const attention_segment *find_segment(const attention_launch &launch) {
        u32 first = 0, last = launch.segment_count - 1;
        while (first < last) {
            const u32 middle = (first + last) / 2;
            if (blockIdx.x < launch.segments[middle].end)
                last = middle;
            else
                first = middle + 1;
        }
        return launch.segments + first;
    }

    // A few matrices run together, so that their keys stay in the cache. Their last bands go first: under a
    // causal bound those are the longest, and the short ones then fill the gaps at the end.
    INLINE void place(u32 block, u32 batch_count, u32 height) {
        constexpr u32 TOGETHER = 8;
        const u32 bands = (rows + height - 1) / height, first = block / (bands * TOGETHER) * TOGETHER;
        const u32 matrices = min(batch_count - first, TOGETHER);
        block -= first * bands;
        batch = first + block % matrices;
        first_row = (bands - 1 - block / matrices) * height;
    }
};
