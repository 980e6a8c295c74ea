#include "server/backends/cuda/routes/scratch.h"

#include <stdlib.h>
#include <string.h>

#include "server/backends/cuda/memory.h"
#include "server/backends/cuda/plan.h"
#include "server/backends/cuda/pool.h"

enum { MOST_KEPT_TILES = 4096, PLAIN_DEPTH = 4, FRUGAL_DEPTH = 2 };

/* Keeping a row of a's tiles and all of b's lets each cross the link once. */
static int64_t kept_tiles(const struct cut *cut, int slot) {
    if (!cut->tile_bytes[slot] || !is_factor(&cut->whole, slot))
        return 0;
    int64_t kept = cut->parts[AXIS_K] * (slot == SLOT_B ? cut->parts[AXIS_N] : 1);
    bool is_reused = slot == SLOT_B ? cut->piece_count > kept : cut->parts[AXIS_N] > 1;
    return is_reused && kept <= MOST_KEPT_TILES && kept * cut->tile_bytes[slot] <= device.memory / 4 ? kept
                                                                                                     : 0;
}

/* Where uploads of kept tiles are most of the traffic, they come in bursts, and must start well ahead. */
static unsigned choose_depth(const struct cut *cut) {
    uint64_t kept_bytes = 0;
    for (int i = 0; i < cut->whole.operand_count; i++)
        kept_bytes += kept_tiles(cut, i) ? cut->tile_bytes[i] : 0;
    return 2 * kept_bytes > cut->staged_bytes ? PIECES_IN_FLIGHT : PLAIN_DEPTH;
}

static bool varies_along(const struct cut *cut, int slot, int axis) {
    return axis == row_axis(&cut->whole, slot) || stride_along(&cut->whole, slot, axis);
}

static int64_t tile_count(const struct cut *cut, int slot, bool keeps) {
    int64_t distinct = cut->tile_bytes[slot] > 0;
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        if (varies_along(cut, slot, axis))
            distinct *= cut->parts[axis];
    int64_t wanted = keeps ? kept_tiles(cut, slot) + choose_depth(cut) : FRUGAL_DEPTH;
    return wanted < distinct ? wanted : distinct;
}

static uint64_t bytes_needed(const struct cut *cut, bool keeps) {
    uint64_t bytes = 2 * WORKSPACE_ALIGNMENT + cut->choice.workspace + cut->carry_bytes;
    for (int i = 0; i < cut->whole.operand_count; i++)
        bytes += tile_count(cut, i, keeps) * cut->tile_bytes[i];
    return bytes;
}

uint64_t scratch_most_bytes(const struct cut *cut) {
    return bytes_needed(cut, true);
}

static jm_status create(const struct cut *cut, bool keeps, struct scratch **created,
                        struct failure *failure) {
    uint64_t tiles = 0, bytes = bytes_needed(cut, keeps);
    for (int i = 0; i < cut->whole.operand_count; i++)
        tiles += tile_count(cut, i, keeps);
    struct scratch *scratch = calloc(1, sizeof *scratch + tiles * sizeof(struct tile));
    if (!scratch)
        return FAIL_NO_MEMORY(failure);
    jm_status status =
        memory_allocate(bytes, STREAM_UPLOAD, "the job's working memory", &scratch->block, failure);
    if (status) {
        free(scratch);
        return status;
    }

    char *next = align_workspace(scratch->block);
    struct tile *tile = scratch->tiles;
    for (int i = 0; i < cut->whole.operand_count; i++) {
        scratch->operands[i].tiles = tile;
        scratch->operands[i].count = tile_count(cut, i, keeps);
        for (int64_t j = 0; j < scratch->operands[i].count; j++, next += cut->tile_bytes[i])
            tile++->address = next;
    }
    scratch->bytes = bytes;
    scratch->depth = keeps ? choose_depth(cut) : FRUGAL_DEPTH;
    scratch->carry = next;
    scratch->workspace = align_workspace(next + cut->carry_bytes);
    *created = scratch;
    return JM_OK;
}

jm_status scratch_create(const struct cut *cut, struct scratch **scratch, struct failure *failure) {
    jm_status status = create(cut, true, scratch, failure);
    return status == JM_ERROR_NO_MEMORY ? create(cut, false, scratch, failure) : status;
}

void scratch_destroy(struct scratch *scratch) {
    if (scratch)
        pool_free(scratch->block, scratch->bytes, STREAM_UPLOAD);
    free(scratch);
}

bool scratch_tile(struct scratch *scratch, const struct cut *cut, int slot, int64_t index, char **address) {
    struct piece piece = cut_piece(cut, index);
    struct tile wanted = {.last_use = index + 1, .offset = piece_offset(cut, slot, &piece)};
    for (int axis = 0; axis < AXIS_COUNT; axis++)
        if (varies_along(cut, slot, axis))
            wanted.size[axis] = piece.size[axis];

    struct tile *tiles = scratch->operands[slot].tiles, *chosen = tiles;
    bool holds = false;
    for (struct tile *tile = tiles; tile < tiles + scratch->operands[slot].count && !holds; tile++) {
        holds = tile->offset == wanted.offset && memcmp(tile->size, wanted.size, sizeof wanted.size) == 0;
        if (holds || tile->last_use < chosen->last_use)
            chosen = tile;
    }
    *address = wanted.address = chosen->address;
    *chosen = wanted;
    return holds;
}
