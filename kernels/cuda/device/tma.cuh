// Hopper's asynchronous copies and the barriers that track them. Addresses are those of shared memory.
#pragma once

#include "kernels/cuda/device/element.cuh"

struct alignas(64) TensorMap {
    u64 words[16];
};

INLINE void prefetch_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

INLINE void cluster_sync() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

INLINE void barrier_init(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

INLINE void barrier_publish() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Returns once the phase with this parity is over. A new barrier counts as having ended an odd one.
INLINE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;"
                 "@!over bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

INLINE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// The same address in another block of the cluster.
INLINE u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

// `barrier` comes from in_block().
INLINE void barrier_arrive_if(bool arrives, u32 barrier) {
    asm volatile("{ .reg .pred arrives; setp.ne.b32 arrives, %1, 0;"
                 "@arrives mbarrier.arrive.shared::cluster.b64 _, [%0]; }" ::"r"(barrier),
                 "r"(u32(arrives))
                 : "memory");
}

// True in one lane of the warp, always the same. Unlike a test of the lane's number, this lets the compiler
// issue a copy without a loop around it.
INLINE bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred is; elect.sync _|is, ~0; selp.b32 %0, 1, 0, is; }" : "=r"(elected));
    return elected;
}

INLINE void barrier_expect(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// x is the contiguous coordinate. With `to_pair`, both blocks of the cluster get the box and the signal.
INLINE void load_box(u32 to, const TensorMap &map, u32 x, u32 y, u32 matrix, u32 barrier, bool to_pair) {
#define LOAD_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
    if (to_pair)
        asm volatile(LOAD_BOX ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to), "l"(&map),
                     "r"(x), "r"(y), "r"(matrix), "r"(barrier), "h"(u16(3))
                     : "memory");
    else
        asm volatile(LOAD_BOX " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to), "l"(&map), "r"(x), "r"(y),
                     "r"(matrix), "r"(barrier)
                     : "memory");
}

// For a box that nothing else will read, which should not push other things out of L2.
INLINE void load_box_once(u32 to, const TensorMap &map, u32 x, u32 y, u32 matrix, u32 barrier) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile(LOAD_BOX ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to), "l"(&map), "r"(x),
                 "r"(y), "r"(matrix), "r"(barrier), "l"(policy)
                 : "memory");
#undef LOAD_BOX
}

// Orders this thread's loads and stores of shared memory before TMA's. A barrier alone does not: an arrival
// may overtake loads that are still queued, and TMA then overwrites what they have yet to read.
INLINE void publish_shared() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void store_box(const TensorMap &map, u32 x, u32 y, u32 matrix, u32 from) {
    asm volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.tile.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
        "r"(x), "r"(y), "r"(matrix), "r"(from)
        : "memory");
}

INLINE void commit_stores() {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Returns once this thread's stores have read their shared memory.
INLINE void await_stores() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
