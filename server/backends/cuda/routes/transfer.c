#include "server/backends/cuda/routes/transfer.h"

#include <string.h>

#include "server/backends/cuda/memory.h"

#define WINDOW_BYTES ((int64_t)(4 * MIB))

/* Below these, the processor gathers faster than the copy engine starts. */
enum { LEAST_DMA_LINE = 256, LEAST_DMA_BYTES = 32768 };

/* Strides count bytes. */
struct dimension {
    int64_t size, host_stride, tile_stride;
};

/* Contiguous lines, repeated along dimensions that are sorted by their stride in the tile. */
struct box {
    char *host, *tile;
    int64_t line;
    int rank;
    struct dimension dimensions[AXIS_COUNT + 1];
};

/* The pinned stand-in for the tile's bytes from `start` up to `end`. */
struct window {
    char *bytes;
    char *start, *end;
};

/* A box on its way through windows, in the order of the tile's addresses. */
struct walk {
    struct box box; /* at the current line */
    int64_t counts[AXIS_COUNT], done;
    bool has_ended;
};

static char *upload_bytes, *download_bytes;
static int64_t upload_used; /* by copies that may still be running */

jm_status transfer_open(struct failure *failure) {
    if (device_check(cudaHostAlloc((void **)&upload_bytes, 2 * WINDOW_BYTES, 0), "pinning memory", failure))
        return failure->code;
    download_bytes = upload_bytes + WINDOW_BYTES;
    return JM_OK;
}

static void add_dimension(struct box *box, struct dimension added) {
    if (added.size == 1 || added.tile_stride == 0)
        return;
    int at = box->rank++;
    for (; at > 0 && box->dimensions[at - 1].tile_stride > added.tile_stride; at--)
        box->dimensions[at] = box->dimensions[at - 1];
    box->dimensions[at] = added;
}

/* Joins neighbours that are contiguous on both sides. */
static void merge_dimensions(struct box *box) {
    int kept = 0;
    for (int i = 0; i < box->rank; i++) {
        struct dimension next = box->dimensions[i], *last = kept ? &box->dimensions[kept - 1] : NULL;
        if (!last && next.host_stride == box->line && next.tile_stride == box->line)
            box->line *= next.size;
        else if (last && next.host_stride == last->host_stride * last->size &&
                 next.tile_stride == last->tile_stride * last->size)
            last->size *= next.size;
        else
            box->dimensions[kept++] = next;
    }
    box->rank = kept;
}

/* The box of `groups` groups of rows from `first_group` on, with `rows` rows in each. */
static struct box make_box(const struct transfer *transfer, int64_t first_group, int64_t groups, int rows) {
    const struct problem *whole = &transfer->cut->whole;
    int64_t size = type_size(whole->operands[transfer->slot].type);
    struct box box = {transfer->host, transfer->tile, .line = rows * size};
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        struct dimension dimension = {transfer->piece->size[axis],
                                      stride_along(whole, transfer->slot, axis) * size,
                                      staged_stride_along(transfer->cut, transfer->slot, axis) * size};
        if (axis == row_axis(whole, transfer->slot)) {
            dimension.size = groups;
            box.host += first_group * dimension.host_stride;
            box.tile += first_group * dimension.tile_stride;
        }
        add_dimension(&box, dimension);
    }
    merge_dimensions(&box);
    return box;
}

/* Moves to the next place along the dimensions from `first` on. Returns false after the last. */
static bool advance(struct box *box, int first, int64_t counts[AXIS_COUNT]) {
    for (int i = first; i < box->rank; i++) {
        const struct dimension *dimension = &box->dimensions[i];
        int64_t steps = ++counts[i] < dimension->size ? 1 : 1 - dimension->size;
        box->host += steps * dimension->host_stride;
        box->tile += steps * dimension->tile_stride;
        if (steps == 1)
            return true;
        counts[i] = 0;
    }
    return false;
}

static cudaError_t queue_lines(bool uploads, char *host, char *tile, int64_t line,
                               const struct dimension *lines) {
    cudaStream_t stream = device.streams[uploads ? STREAM_UPLOAD : STREAM_DOWNLOAD];
    char *from = uploads ? host : tile, *to = uploads ? tile : host;
    enum cudaMemcpyKind kind = uploads ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    if (!lines || lines->size == 1)
        return cudaMemcpyAsync(to, from, line, kind, stream);
    return cudaMemcpy2DAsync(to, uploads ? lines->tile_stride : lines->host_stride, from,
                             uploads ? lines->host_stride : lines->tile_stride, line, lines->size, kind,
                             stream);
}

static int64_t left_in_section(const struct memory *memory, const char *host) {
    return (int64_t)(SECTION_BYTES - (uint64_t)(host - memory->address) % SECTION_BYTES);
}

/* Each copy stays within one pinned section, so a line that crosses into the next goes in parts. */
static cudaError_t queue_plane(const struct transfer *transfer, const struct box *box,
                               struct dimension plane) {
    cudaError_t result = cudaSuccess;
    for (int64_t row = 0, done = 0; row < plane.size && !result;) {
        char *host = box->host + row * plane.host_stride + done,
             *tile = box->tile + row * plane.tile_stride + done;
        int64_t room = left_in_section(transfer->memory, host), line = box->line - done;
        struct dimension lines = {1, plane.host_stride, plane.tile_stride};
        if (line > room) {
            line = room;
            done += room;
        } else {
            if (done == 0 && plane.size > 1)
                lines.size = (room - line) / plane.host_stride + 1;
            lines.size = lines.size < plane.size - row ? lines.size : plane.size - row;
            row += lines.size;
            done = 0;
        }
        result = queue_lines(transfer->uploads, host, tile, line, &lines);
    }
    return result;
}

static struct dimension first_plane(const struct box *box) {
    return box->rank ? box->dimensions[0] : (struct dimension){1, box->line, box->line};
}

static bool pin_for_dma(const struct transfer *transfer, struct box box) {
    struct dimension plane = first_plane(&box);
    if (box.line < LEAST_DMA_LINE || box.line * plane.size < LEAST_DMA_BYTES ||
        plane.host_stride < box.line || !operand_is_dense(&transfer->cut->whole, transfer->slot) ||
        !memory_deserves_pinning(transfer->memory, transfer->cut->tile_bytes[transfer->slot]))
        return false;
    int64_t counts[AXIS_COUNT] = {0};
    do
        if (!memory_pin(transfer->memory, box.host,
                        box.host + (plane.size - 1) * plane.host_stride + box.line))
            return false;
    while (advance(&box, 1, counts));
    return true;
}

static cudaError_t move_by_dma(const struct transfer *transfer, struct box box) {
    int64_t counts[AXIS_COUNT] = {0};
    cudaError_t result;
    do
        result = queue_plane(transfer, &box, first_plane(&box));
    while (!result && advance(&box, 1, counts));
    return result;
}

static cudaError_t open_window(struct window *window, bool uploads, char *start, const char *tile_end) {
    int64_t size = tile_end - start < WINDOW_BYTES ? tile_end - start : WINDOW_BYTES;
    *window = (struct window){download_bytes, start, start + size};
    if (!uploads) {
        cudaError_t result = queue_lines(false, window->bytes, start, size, NULL);
        stream_drain(STREAM_DOWNLOAD);
        return result;
    }
    if (upload_used + size > WINDOW_BYTES) {
        stream_drain(STREAM_UPLOAD);
        upload_used = 0;
    }
    window->bytes = upload_bytes + upload_used;
    upload_used += size;
    return cudaSuccess;
}

static void walk_window(struct walk *walk, const struct window *window, bool uploads) {
    struct box *box = &walk->box;
    for (char *tile; !walk->has_ended && (tile = box->tile + walk->done) < window->end;) {
        int64_t left = box->line - walk->done, size = left < window->end - tile ? left : window->end - tile;
        char *pinned = window->bytes + (tile - window->start), *host = box->host + walk->done;
        memcpy(uploads ? pinned : host, uploads ? host : pinned, size);
        walk->done = size < left ? walk->done + size : 0;
        walk->has_ended = size == left && !advance(box, 0, walk->counts);
    }
}

static char *end_in_tile(const struct box *box) {
    char *end = box->tile + box->line;
    for (int i = 0; i < box->rank; i++)
        end += (box->dimensions[i].size - 1) * box->dimensions[i].tile_stride;
    return end;
}

/* NULL when all have ended. */
static char *first_left(const struct walk *walks, int count) {
    char *first = NULL;
    for (const struct walk *walk = walks; walk < walks + count; walk++)
        if (!walk->has_ended && (!first || walk->box.tile + walk->done < first))
            first = walk->box.tile + walk->done;
    return first;
}

/* An upload also overwrites the tile's bytes between the lines, so boxes that interleave go together. */
static cudaError_t move_through_windows(bool uploads, struct walk *walks, int count) {
    char *tile_end = end_in_tile(&walks[0].box);
    for (int i = 1; i < count; i++)
        tile_end = end_in_tile(&walks[i].box) > tile_end ? end_in_tile(&walks[i].box) : tile_end;
    cudaError_t result = cudaSuccess;
    for (char *start; !result && (start = first_left(walks, count));) {
        struct window window;
        result = open_window(&window, uploads, start, tile_end);
        for (int i = 0; i < count && !result; i++)
            walk_window(&walks[i], &window, uploads);
        if (uploads)
            result = queue_lines(true, window.bytes, start, window.end - start, NULL);
    }
    return result;
}

/* The last group of a VNNI operand may lack rows, whose places belong to someone else. */
cudaError_t transfer_run(const struct transfer *transfer) {
    const struct problem *whole = &transfer->cut->whole;
    int group = whole->operands[transfer->slot].packed_rows, count = 0;
    int64_t rows = transfer->piece->size[row_axis(whole, transfer->slot)];
    struct box full = make_box(transfer, 0, rows / group, group);
    bool uses_dma = rows >= group && pin_for_dma(transfer, full);
    struct walk walks[2];
    if (rows >= group && !uses_dma)
        walks[count++] = (struct walk){.box = full};
    if (rows % group)
        walks[count++] = (struct walk){.box = make_box(transfer, rows / group, 1, (int)(rows % group))};
    cudaError_t result = count ? move_through_windows(transfer->uploads, walks, count) : cudaSuccess;
    return result || !uses_dma ? result : move_by_dma(transfer, full);
}
