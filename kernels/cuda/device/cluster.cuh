// Blocks of a cluster, which reach one another's shared memory. From sm_90 on.
#pragma once

#include "kernels/cuda/device/element.cuh"

// Every thread of the cluster calls it. It orders no memory.
INLINE void await_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// Likewise, and each then sees what the others wrote before it.
INLINE void cluster_barrier() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same shared variable in the block of this rank, which must have started and not ended.
template <class T> INLINE T *in_cluster_block(T *shared, u32 rank) {
    T *mapped;
    asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(shared), "r"(rank));
    return mapped;
}
