/* A streamed job's own device memory: its workspace, its carried sums, and tiles for its host operands. */
#ifndef JM_SERVER_BACKENDS_CUDA_ROUTES_SCRATCH_H
#define JM_SERVER_BACKENDS_CUDA_ROUTES_SCRATCH_H

#include "server/backends/cuda/cut.h"
#include "server/backends/cuda/device.h"

/* Enough that the uploads for a row of pieces run while the row before it is computed. */
enum { PIECES_IN_FLIGHT = 8 };

struct tile {
    char *address;
    int64_t last_use; /* the piece's index, from 1 */
    int64_t offset;   /* with `size`, the part of the operand that it holds */
    int64_t size[AXIS_COUNT];
};

struct scratch {
    char *block, *workspace, *carry;
    uint64_t bytes; /* of the block */
    bool is_spoilt; /* a piece failed, so tiles and sums may still hold other clients' data */
    unsigned
        depth; /* pieces in flight; a tile is reused only when that many have started since its last use */
    struct {
        struct tile *tiles;
        int64_t count;
    } operands[MAX_SLOTS];
    struct tile tiles[];
};

uint64_t scratch_most_bytes(const struct cut *cut);

/* The memory is ready in the order of the upload stream. */
jm_status scratch_create(const struct cut *cut, struct scratch **scratch, struct failure *failure);
void scratch_destroy(struct scratch *scratch);

/* Finds the operand's tile for piece `index`. Returns true if it already holds that part of the operand. */
bool scratch_tile(struct scratch *scratch, const struct cut *cut, int slot, int64_t index, char **address);

#endif
