/* Runs a kernel's real source on the processor, to test it where there is no GPU. It says nothing of speed.
 *
 * nvrtc.c stands in for NVRTC: through compile.py, the host's C++ compiler makes a shared library of the
 * source, with builtins.h for CUDA's built-in names and instructions.h for inline PTX. The simulated driver
 * loads that library as a module, and launches it here.
 *
 * Clusters run one after another, with a fiber for each thread. To expose a missing barrier, each warp runs
 * until it must wait, warps and lanes take their turns in changing orders, and asynchronous work happens only
 * when it is waited for. Until then its target holds bytes of 0xff, as new shared memory does. The order of
 * memory accesses is not weakened, so a missing fence goes unnoticed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_PARAMETERS = 16 };

/* A module has one for each kernel, named emulated_NAME. */
struct emulated_kernel {
    void (*call)(void **parameters);
    int parameter_count;
    uint32_t parameter_sizes[MOST_PARAMETERS];
};

struct extent {
    unsigned x, y, z;
};

struct emulated_launch {
    const struct emulated_kernel *kernel;
    struct extent grid, block;
    unsigned cluster; /* blocks along x */
    unsigned shared_bytes;
    void **parameters;
};

/* Returns NULL, or what went wrong: a deadlock, a bad address, or a misused instruction. One at a time. */
const char *emulate(const struct emulated_launch *launch);
