/* What the Intel GPU kernels need to know of a device. */
#pragma once

#include "proto/types.h"

struct xe_gpu {
    int lanes; /* the products' sub-group size, 8 or 16: the device's smallest, as DPAS needs */
    bool xmx, fp64;
    double clock;      /* Hz */
    double lane_count; /* f32 lanes in all the vector units */

    /* As the worker measured them, or 0: flop/s on large products of each type, and bytes/s from the host. */
    double flops[TYPE_END], link;
};

struct xe_architecture {
    const char *name;
    uint8_t major, minor; /* of the IP version */
    bool xmx, block_io;
};

/* By the IP version or, where an older driver gives 0 for that, by the PCI device id. Never NULL. */
const struct xe_architecture *xe_architecture_of(uint32_t ip_version, uint32_t pci_id);

/* The strictest of the rules that the generations have for 2D block transfers. */
extern const jm_block_io xe_block_rules;
