/* The time that device memory needs for a product, for kernels whose own model counts only instructions. */
#ifndef JM_KERNELS_CUDA_HOST_TRAFFIC_H
#define JM_KERNELS_CUDA_HOST_TRAFFIC_H

#include "kernels/cuda/host/operand_layout.h"

static inline double traffic_seconds(const struct gpu *gpu, const struct problem *problem) {
    const double bandwidth_share = 0.7; /* less than the tiled kernels', whose accesses are wider */
    double bytes = 0;
    for (int slot = 0; slot < problem->operand_count; slot++)
        bytes += distinct_bytes(problem, slot);
    return bytes / (gpu->bandwidth * bandwidth_share);
}

#endif
