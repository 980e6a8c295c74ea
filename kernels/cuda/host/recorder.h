/* A family's launches, as they are handed to something other than a stream. */
#pragma once

#include <stdbool.h>

#include "kernels/cuda/host/driver.h"

struct kernel_call {
    CUfunction function;
    unsigned blocks, threads, cluster, shared_bytes;
    void **parameters;
    bool overlaps; /* it may start while the kernel before it runs */
};

/* Takes calls in place of the stream. Their parameters last only until it returns. */
struct recorder {
    CUresult (*take)(struct recorder *recorder, const struct kernel_call *call);
};
