/* Moves one operand's part of a slice between its host buffer and its copy on the device. Dense parts are
 * pinned and go by DMA; the rest are gathered through a pinned buffer of the worker's own. No host byte
 * outside the operand is written. Only the feeder calls these, and they may block. */
#pragma once

#include "kernels/slicer/slicing.h"
#include "server/backends/cuda/device.h"

struct transfer {
    const struct slicing *slicing;
    const struct slice *slice;
    int slot;
    struct memory *memory;
    char *data; /* the operand's element 0 */
    char *copy;
    bool uploads;
};

jm_status transfer_open(struct failure *failure);

/* Queues the transfer on the upload or the download stream. */
cudaError_t transfer_run(const struct transfer *transfer);
