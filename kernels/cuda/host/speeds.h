/* From a GPU's measured rates to the classes that the cost models use. The models pick kernels, tiles and
 * slices, and so a result's bits: classes lie far apart, so that noise does not move a GPU to another. */
#pragma once

#include "kernels/cuda/host/family.h"

/* Bytes/s, of PCIe 5 x16. Links come in too many speeds for classes, so slices are sized for this one. */
#define FULL_LINK 45e9

/* flop/s on large products, and bytes/s from the host; 0 if not measured. */
struct gpu_rates {
    double f64, f32, bf16, f16, link;
};

/* `stated` is what the driver says of the GPU. Rates that are missing count as full speed. */
struct gpu gpu_classify(struct gpu stated, struct gpu_rates rates);
