/* Moves one operand's part of a piece between its host buffer and its tile on the device. Dense parts are
 * pinned and go by DMA; the rest are gathered through a pinned buffer of the worker's own. No host byte
 * outside the operand is written. Only the feeder calls these, and they may block. */
#ifndef JM_SERVER_BACKENDS_CUDA_ROUTES_TRANSFER_H
#define JM_SERVER_BACKENDS_CUDA_ROUTES_TRANSFER_H

#include "server/backends/cuda/cut.h"
#include "server/backends/cuda/device.h"

struct transfer {
    const struct cut *cut;
    const struct piece *piece;
    int slot;
    struct memory *memory;
    char *host; /* the piece's element 0 */
    char *tile;
    bool uploads;
};

jm_status transfer_open(struct failure *failure);

/* Queues the copies on the upload or the download stream. */
cudaError_t transfer_run(const struct transfer *transfer);

#endif
