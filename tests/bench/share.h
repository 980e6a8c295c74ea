/* What the parts of the `share` suite have in common. */
#pragma once

#include "tests/bench/clients.h"

#define SHARED_GPU "cuda:0"

static inline struct workload bf16_cube(int side) {
    return (struct workload){JM_BF16, true, side, side, 1, 1};
}

/* What a new process pays in time and device memory. */
void share_newcomers(void);

/* A small job's latency while other clients are busy in other ways. */
void share_neighbours(void);

/* Likewise on the CPU, beside denormals and page faults. */
void share_slow_neighbours(void);
