#include "server/backends/cuda/routes/transfer.h"

#include "kernels/slicer/stager.h"
#include "server/backends/cuda/memory.h"

#define WINDOW_BYTES ((int64_t)(4 * MIB))

/* Below these, the processor gathers faster than the copy engine starts. */
enum { LEAST_DMA_LINE = 256, LEAST_DMA_BYTES = 32768 };

/* Pinning all that an operand spans is out of proportion if that is so many times its size. */
enum { SPARSE_RATIO = 8 };

static char *upload_bytes, *download_bytes;
static int64_t upload_used; /* by copies that may still be running */

jm_status transfer_open(struct failure *failure) {
    if (device_check(cudaHostAlloc((void **)&upload_bytes, 2 * WINDOW_BYTES, 0), "pinning memory", failure))
        return failure->code;
    download_bytes = upload_bytes + WINDOW_BYTES;
    return JM_OK;
}

static cudaError_t queue_lines(bool uploads, char *host, char *copy, int64_t line,
                               const struct dimension *lines) {
    cudaStream_t stream = device.streams[uploads ? STREAM_UPLOAD : STREAM_DOWNLOAD];
    char *from = uploads ? host : copy, *to = uploads ? copy : host;
    enum cudaMemcpyKind kind = uploads ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    if (!lines || lines->size == 1)
        return cudaMemcpyAsync(to, from, line, kind, stream);
    return cudaMemcpy2DAsync(to, uploads ? lines->copy_stride : lines->host_stride, from,
                             uploads ? lines->host_stride : lines->copy_stride, line, lines->size, kind,
                             stream);
}

static int64_t left_in_section(const struct memory *memory, const char *host) {
    return (int64_t)(SECTION_BYTES - (uint64_t)(host - memory->address) % SECTION_BYTES);
}

/* Each copy stays within one pinned section, so a line that crosses into the next goes in parts. */
static cudaError_t queue_plane(const struct transfer *transfer, const struct lines *lines) {
    const struct dimension plane = lines->dimensions[0];
    cudaError_t result = cudaSuccess;
    for (int64_t row = 0, done = 0; row < plane.size && !result;) {
        char *host = lines->host + row * plane.host_stride + done,
             *copy = transfer->copy + lines->offset + row * plane.copy_stride + done;
        int64_t room = left_in_section(transfer->memory, host), bytes = lines->bytes - done;
        struct dimension part = {1, plane.host_stride, plane.copy_stride};
        if (bytes > room) {
            bytes = room;
            done += room;
        } else {
            if (done == 0)
                part.size = MIN((room - bytes) / plane.host_stride + 1, plane.size - row);
            row += part.size;
            done = 0;
        }
        result = queue_lines(transfer->uploads, host, copy, bytes, &part);
    }
    return result;
}

static bool pin_for_dma(const struct transfer *transfer, struct lines lines) {
    const struct problem *whole = &transfer->slicing->whole;
    struct dimension plane = lines.dimensions[0];
    if (lines.bytes < LEAST_DMA_LINE || lines.bytes * plane.size < LEAST_DMA_BYTES ||
        plane.host_stride < lines.bytes ||
        operand_span(whole, transfer->slot) / SPARSE_RATIO > operand_bytes(whole, transfer->slot) ||
        !memory_deserves_pinning(transfer->memory, transfer->slicing->copy_bytes[transfer->slot]))
        return false;
    do
        if (!memory_pin(transfer->memory, lines.host,
                        lines.host + (plane.size - 1) * plane.host_stride + lines.bytes))
            return false;
    while (lines_advance(&lines, 1));
    return true;
}

static cudaError_t move_by_dma(const struct transfer *transfer, struct lines lines) {
    cudaError_t result;
    do
        result = queue_plane(transfer, &lines);
    while (!result && lines_advance(&lines, 1));
    return result;
}

/* Finds a pinned stand-in for `size` bytes of a copy. For a download, it fetches them. */
static cudaError_t open_window(bool uploads, char *copy, int64_t size, char **window) {
    if (!uploads) {
        *window = download_bytes;
        cudaError_t result = queue_lines(false, *window, copy, size, NULL);
        stream_drain(STREAM_DOWNLOAD);
        return result;
    }
    if (upload_used + size > WINDOW_BYTES) {
        stream_drain(STREAM_UPLOAD);
        upload_used = 0;
    }
    *window = upload_bytes + upload_used;
    upload_used += size;
    return cudaSuccess;
}

/* In the copy: where the lines go on, and where they end. */
static int64_t next_offset(const struct lines *lines) {
    return lines->has_ended ? INT64_MAX : lines->offset + lines->bytes_done;
}

static int64_t end_offset(const struct lines *lines) {
    int64_t end = lines->offset + lines->bytes;
    for (int i = 0; i < lines->rank; i++)
        end += (lines->dimensions[i].size - 1) * lines->dimensions[i].copy_stride;
    return lines->has_ended ? 0 : end;
}

/* An upload also overwrites the copy's bytes between the lines, so both sets of lines go together. */
static cudaError_t move_through_windows(const struct transfer *transfer, struct lines lines[2]) {
    const int64_t end = MAX(end_offset(&lines[0]), end_offset(&lines[1]));
    cudaError_t result = cudaSuccess;
    for (int64_t start; !result && (start = MIN(next_offset(&lines[0]), next_offset(&lines[1]))) < end;) {
        int64_t size = MIN(end - start, WINDOW_BYTES);
        char *window;
        result = open_window(transfer->uploads, transfer->copy + start, size, &window);
        for (int i = 0; i < 2 && !result; i++)
            lines_copy(&lines[i], window, start, start + size, transfer->uploads);
        if (transfer->uploads)
            result = queue_lines(true, window, transfer->copy + start, size, NULL);
    }
    return result;
}

cudaError_t transfer_run(const struct transfer *transfer) {
    struct lines lines[2];
    lines_of(transfer->slicing, transfer->slice, transfer->slot, transfer->data, lines);
    const struct lines whole_groups = lines[0];
    bool uses_dma = !whole_groups.has_ended && pin_for_dma(transfer, whole_groups);
    lines[0].has_ended |= uses_dma;
    cudaError_t result = move_through_windows(transfer, lines);
    return result || !uses_dma ? result : move_by_dma(transfer, whole_groups);
}
